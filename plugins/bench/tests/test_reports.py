import csv
import dataclasses
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from infermux import ConfigError, InferClient, InferRequest
from infermux.testing import Reply
from infermux_bench import Concurrency, Limits, Report, Sample, bench
from plugins.bench.tests.scripts import ONE, SHORT

MARKUP = '=1+1"><script>alert(1)</script>\x1b[2J&amp;'
KEY = "sk-not-for-any-file-123456"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


@pytest.fixture
def report(engine):
    return bench({"a": engine, "b": engine}, [ONE, Concurrency(2)], SHORT, requests=2, limits=Limits(ttft_ms=1e4))


@pytest.fixture
def odd(server):
    server.script(Reply.error(400, f"{MARKUP} \ud800 {KEY}"), "fine")
    with InferClient(MARKUP, base_url=f"{server.url}/v1?api_key={KEY}", api_key=KEY) as engine:
        return bench(engine, ONE, [InferRequest(prompt="a", id="@SUM(A1)"), InferRequest(prompt="b", id=" -2+3")])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_json_loads_as_it_was(report, tmp_path, encoding):
    report.save(path := tmp_path / "a.json")
    path.write_text(path.read_text(), encoding=encoding)  # as a Windows shell redirects it
    assert Report.load(path) == report
    assert list(tmp_path.iterdir()) == [path]


def test_a_report_of_format_1_opens():
    report = Report.load(Path(__file__).with_name("report-1.json"))
    assert (report.runs[0].ttft_ms.count, report.runs[0].limits.ttft_ms) == (2, 500)
    assert report.runs[0].error_kinds[0].status == 429


def test_targets_of_one_name_in_two_files_stay_apart(report, tmp_path):
    report.save(tmp_path / "before.json")
    Report(report.runs[:1]).save(tmp_path / "after.json")
    both = Report.load(tmp_path / "before.json", tmp_path / "after.json")
    assert [run.target for run in both.runs] == ["a (before)", "a (before)", "b", "b", "a (after)"]
    with pytest.raises(ConfigError, match="no single requests"):
        both.save(tmp_path / "both.csv")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "Upgrade infermux-bench"),
        ('"version": 1,', "", "no version"),
        ('"successes": 2', '"successes": "2"', "runs.successes"),
        ('"successes": 2,', "", "runs.successes"),
        ('"successes": 2', '"successes": NaN', "NaN is not a possible figure"),
        ('"successes": 2', '"successes": 1e999', "not a possible figure"),
        ('"attainment": 0.95', '"attainment": 95', "not a report: the attainment"),
        ('"runs": [', '"runs": [1, ', "not a report"),
        ("{", "[" * 100_000, "not a report"),
        ("{", " " * 2**24 + "{", "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_report_is_refused(report, tmp_path, old, new, words):
    report.save(path := tmp_path / "a.json")
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ConfigError, match=words):
        Report.load(path)


def test_the_csv_has_a_row_for_each_request_and_no_formula(odd, tmp_path):
    odd.save(path := tmp_path / "a.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        failed, answered = csv.DictReader(file)
    assert list(failed)[6:] == [column.name for column in dataclasses.fields(Sample)]
    assert (failed["outcome"], failed["status"], failed["ttft_ms"], failed["output_tokens"]) == ("error", "400", "", "")
    assert float(answered["ttft_ms"]) == pytest.approx(odd.runs[0].ttft_ms.p50, abs=0.001)
    assert (failed["id"], answered["id"], failed["target"]) == ("'@SUM(A1)", "' -2+3", f"'{MARKUP}")


def test_text_stays_text_and_no_output_has_the_key(odd, tmp_path):
    for name in ("a.html", "a.json", "a.csv"):
        odd.save(tmp_path / name)
        assert KEY not in (tmp_path / name).read_text(encoding="utf-8")
    page = Page(tmp_path / "a.html")
    assert not page.all("script")
    for shown in (page.text, str(odd)):
        assert MARKUP.replace("\x1b", r"\x1b") in shown
        assert "1 failed with BadRequestError" in shown
        assert "\x1b" not in shown
        assert KEY not in shown
    assert json.loads((tmp_path / "a.json").read_text())["runs"][0]["target"] == MARKUP


def test_the_page_plots_each_run_and_fetches_nothing(report, tmp_path):
    for place, run in enumerate(report.runs, 1):
        run.output_tokens_per_s = 100 * place
        run.latency_ms = dataclasses.replace(run.latency_ms, p50=10 * place, p99=50)
    report.save(path := tmp_path / "a.html")
    page = Page(path)
    assert len(page.all("polyline")) == 3 * 2 * 2
    # The last chart's medians. Its axes run from 0 to 400 tokens/s, and from 0 to 50 ms.
    assert [line["points"] for line in page.all("polyline")[-2:]] == [
        "124.0,175.2 196.0,134.4",
        "268.0,93.6 340.0,52.8",
    ]
    assert "b, concurrency 2: p50 40 ms at 400 tokens/s" in page.text
    assert not re.search(r"\b(src|href)=|url\(|@import", path.read_text(encoding="utf-8"))


def test_a_run_with_no_success_is_shown_without_figures(engine, server, tmp_path):
    server.script(Reply.error(500))
    report = bench(engine, ONE, SHORT, requests=1)
    report.save(path := tmp_path / "a.html")
    assert Page(path).text.count("No request gave this figure.") == 3
    assert re.search(r"Time to first token, ms( +-){6}\n", str(report))
