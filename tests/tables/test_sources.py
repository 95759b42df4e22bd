import gzip
import io
import itertools
import sys
from datetime import datetime
from pathlib import Path

import pytest

from infermux.errors import ConfigError
from infermux.protocol import ChatMessage
from infermux.tables import decoding, jsonrows, read_rows


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.fixture
def pipe(monkeypatch):
    return lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(data))) or "-"


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (b'{"a": 1}\n', [{"a": 1}]),
        (gzip.compress(b'[{"a": 1}]'), [{"a": 1}]),
        (b"id;review\n1;x\n", [{"id": "1", "review": "x"}]),
        (b"review\nGood, cheap\n", [{"review": "Good, cheap"}]),
        (b"Read, review, reply\n\n[INST] Hi\n", [{"prompt": "Read, review, reply"}, {"prompt": "[INST] Hi"}]),
        (b"{name} is a placeholder\n", [{"prompt": "{name} is a placeholder"}]),
        (b'// From May\n{"a": 1}\n', [{"a": 1}]),
        (b'id, review\n1, "a, b"\n', [{"id": "1", "review": "a, b"}]),
        (b"", []),
    ],
    ids=range(9),
)
def test_stdin_is_known_by_its_content(read, pipe, content, rows):
    assert read(pipe(content), wanted=["review"]).good == rows


def test_content_wins_over_the_extension_but_not_over_the_flag(read):
    assert read('{"a": 1}\n', "a.csv").good == [{"a": 1}]
    assert read('{"a": 1}\n', "a.csv", format="txt").good == [{"prompt": '{"a": 1}'}]
    assert read("id\treview\r\n1\tx\r\n".encode("utf-16"), "a.TXT", wanted=["review"]).columns == ["id", "review"]


def test_windows_1252_is_found_late_in_a_pipe(read, pipe):
    got = read(pipe(f"{'x' * 999}\n".encode() * 2000 + "café\n".encode("cp1252")))
    assert got.good[-1] == {"prompt": "café"}
    assert "Windows-1252" in got.notes


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
@pytest.mark.parametrize("order", [1, -1])
def test_one_bad_byte_in_utf8_spoils_only_its_row(read, name, order):
    form = b'{"prompt": "%s"}\n' if name == "a.jsonl" else b"%s\n"
    texts = [b"caf\xe9", *[b"x" * 999] * 100, "thé".encode()][::order]
    got = read((b"prompt\n" if name == "a.csv" else b"") + b"".join(form % text for text in texts), name)
    [bad] = got.bad
    assert {"prompt": "thé"} in got.good
    assert f"Line {bad.line} has a byte (0xE9)" in bad.error
    assert r"caf\xe9" in next(iter(bad.data.values()))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("очень хорошо", "cp1251"),
        ("日本語の商品説明、配送も早い", "shift-jis"),
        ("café très bon", "mac-roman"),
        ("für Bär", "cp850"),
    ],
)
def test_other_code_pages_are_not_guessed(read, text, encoding):
    with pytest.raises(ConfigError, match="--encoding cp1252"):
        read(f"review\n{text}\n".encode(encoding), "a.csv")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a.xls", "old Excel"),
        (b"<html><table>", "a.xls", "web page"),
        (b"version https://git-lfs", "a.parquet", "git lfs pull"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "a.csv", "not text"),
        ("a,b\n1,2\n".encode("utf-32-le"), "a.csv", "--encoding"),
        (gzip.compress(b"a,b\n" * 100)[:-9], "a.csv.gz", "to its end"),
        (b"", "a.xlsx", "not in the xlsx format"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_named(read, content, name, message):
    with pytest.raises(ConfigError, match=message):
        read(content, name)


@pytest.mark.parametrize("form", ["{}°C", "£{}.99", "{} €", "{}: Não", "{}: Kyllä", "{} MÜLLER", "{}… OK"])
def test_short_cells_in_windows_1252(read, form):
    cells = [form.format(number) for number in range(100)]
    content = "id,cell\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate(cells))
    assert [row["cell"] for row in read(content.encode("cp1252"), "a.csv").good] == cells


def test_mixed_encodings_are_not_misread(read):
    got = read(b"a\n" + (b"caf\xe9" + b" au lait" * 100 + b"\n") * 200 + "thé\n".encode(), "a.csv")
    assert (got.good, len(got.bad)) == ([{"a": "thé"}], 200)
    assert "--encoding" in got.bad[0].error


def test_a_pair_of_bytes_that_is_utf8_by_chance(read):
    assert read("Das ist „Spaß“\n".encode("cp1252"), "a.txt").good == [{"prompt": "Das ist „Spaß“"}]


def test_paths_that_are_not_files(read, tmp_path):
    with pytest.raises(ConfigError, match="has no tables or documents"):
        read(tmp_path)
    with pytest.raises(ConfigError, match="no file"):
        read(str(tmp_path / "a.csv"))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_row_past_the_limit_is_refused(read, monkeypatch, name):
    for module in decoding, jsonrows:
        monkeypatch.setattr(module, "MAX_ROW", 100_000)
    with pytest.raises(ConfigError, match="row on line 2"):
        read('"a"\n"' + "x" * 400_000 + '"\n', name)


def test_an_iterable_is_read_lazily():
    with read_rows({"n": n} for n in itertools.count()) as rows:
        assert [(row.line, row.data) for row in itertools.islice(rows, 2)] == [(1, {"n": 0}), (2, {"n": 1})]


def test_items_of_every_kind(read):
    got = read(
        ["Hi", 5, {"a": "kept", "b": {1}}, {0: Path("a.png")}, {"messages": [ChatMessage(role="user", content="Hi")]}]
    )
    assert got.good == [{"prompt": "Hi"}, {"0": "a.png"}, {"messages": [{"role": "user", "content": "Hi"}]}]
    assert [row.data for row in got.bad] == [{"raw": "5"}, {"a": "kept", "b": "{1}"}]
    with pytest.raises(ConfigError, match="iterable of dicts"):
        read({"prompt": "Hi"})


def test_a_dataframe_gives_pythons_values(read):
    pandas, numpy = pytest.importorskip("pandas"), pytest.importorskip("numpy")
    frame = pandas.DataFrame(
        {
            "id": ["a", "b"],
            "x": [1.5, numpy.nan],
            "n": pandas.array([7, None], "Int64"),
            "at": pandas.to_datetime(["2024-03-01", None]),
            0: [numpy.array([1, 2]), numpy.True_],
        }
    )
    got = read(frame.set_index("id"))
    assert got.columns == ["id", "x", "n", "at", "0"]
    assert repr(got.good) == repr(
        [
            {"id": "a", "x": 1.5, "n": 7, "at": datetime(2024, 3, 1), "0": [1, 2]},
            {"id": "b", "x": None, "n": None, "at": None, "0": True},
        ]
    )


def test_items_are_converted_first(read):
    assert read(range(2), convert=lambda n: {"n": n}).good == [{"n": 0}, {"n": 1}]
