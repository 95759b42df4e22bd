"""`read_requests` gives what a run would send."""

import pytest

from infermux import BadRequestError, ConfigError, infer_iter, read_requests, run
from infermux.testing import FakeEngine


def test_the_requests_are_those_of_a_run(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_bytes("id;Review\r\na;Très bon\r\n;Bad\r\n".encode("utf-8-sig"))
    wording = {"template": "Label: {review}", "system": "Be brief."}

    requests = list(read_requests(path, **wording))

    assert [(request.id, request.metadata["Review"]) for request in requests] == [("a", "Très bon"), ("2", "Bad")]
    preview = run(FakeEngine(), path, dry_run=True, **wording).preview
    assert [request.to_dict()["messages"] for request in requests] == [sent.to_dict()["messages"] for sent in preview]
    results = list(infer_iter(FakeEngine(), requests))
    assert [result.response.custom_id for result in results] == ["a", "2"]


def test_rows_are_read_only_as_they_are_asked_for():
    def rows():
        yield {"prompt": "first", "config": {"max_tokens": 3}}
        raise AssertionError("read too far")

    request = next(read_requests(rows(), raw=True))

    assert (request.prompt, request.config.max_tokens) == ("first", 3)


@pytest.mark.parametrize(
    ("line", "cause"), [('{"prompt": ""}', "empty"), ('{"turns": ["a", "b"]}', "several requests"), ("{oops", "JSON")]
)
def test_a_bad_row_is_named_by_its_line(tmp_path, line, cause):
    path = tmp_path / "rows.jsonl"
    path.write_text(f'{{"prompt": "fine"}}\n{line}\n{{"prompt": "also"}}\n')

    with pytest.raises(BadRequestError, match=rf"rows.jsonl: Line 2.*{cause}"):
        list(read_requests(path))


def test_a_misspelt_column_is_refused_before_any_row(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("review,stars\nGood,5\n")

    with pytest.raises(ConfigError, match="Did you mean 'review'"):
        next(read_requests(path, template="{reveiw}"))
