"""Rows in, requests and output rows out."""

import asyncio
import base64
import csv
import datetime
import json

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

import infermux
from infermux import ConfigError, RequestConfig, UnsupportedError
from infermux.testing import FakeEngine, Reply
from tests.support.turns import user
from tests.support.wire import text, whole

PNG = b"\x89PNG\r\n\x1a\n" + bytes(9)
PNG_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(PNG).decode()}}


def test_output_row(job):
    summary = job(job.file("in.csv", "Code,Review\r\n007,good film\r\n"), template="Say {review}", id_column="code")
    (line,) = job.lines
    assert line.pop("latency") > 0
    assert line == {
        "id": "007",
        "input": {"Code": "007", "Review": "good film"},
        "text": "Say good film",
        "reasoning": None,
        "parsed": None,
        "tool_calls": None,
        "finish_reason": "stop",
        "usage": {
            "prompt_tokens": 3,
            "completion_tokens": 3,
            "total_tokens": 6,
            "cached_tokens": None,
            "reasoning_tokens": None,
        },
        "cost": None,
        "dropped": [],
        "model": "m",
        "error": None,
        "mode": "online",
    }
    assert (summary.rows, summary.succeeded, summary.completion_tokens, summary.output) == (1, 1, 3, job.output)
    assert sorted(path.name for path in job.folder.iterdir()) == ["in.csv", "out.jsonl", "out.jsonl.journal"]


def test_a_cell_is_never_a_template(job):
    job([{"a": "{b} {{x}} {0.__class__}", "b": "secret"}], template="{{{a}}}", system="{ A }")
    cell = "{b} {{x}} {0.__class__}"
    assert job.bodies[0]["messages"] == [{"role": "system", "content": cell}, user(f"{{{cell}}}")]


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "{reveiw}"}, "'reveiw'.*'review'"),
        ({"template": 'As {"a": 1}: {review}'}, "write {{"),
        ({"template": "{review}", "system": "{tone}"}, "--system.*'tone'"),
        ({"template": "{review}", "id_column": "key"}, "--id-column"),
        ({}, r"neither 'messages' nor 'prompt'.*\{review\}"),
        ({"templat": "x"}, "'template'"),
        ({"temperature": 0}, "config="),
        ({"limit": -1}, "limit"),
        ({"template": "{review}", "output": "answers.txt"}, "jsonl"),
    ],
)
def test_mistake_in_the_job_sends_and_leaves_nothing(job, name, options, message):
    path = job.file(name, "n,review\n1,good\n" if name == "in.csv" else '{"n": 1, "review": "good"}\n')
    with pytest.raises(ConfigError, match=message):
        job(path, **options)
    assert (job.sent, list(job.folder.iterdir())) == ([], [path])


def test_unsupported_setting_fails_the_job_at_once(job):
    with pytest.raises(UnsupportedError):
        job(["a"], config={"grammar": "a"})


def test_kinds_of_row(job):
    line = {"custom_id": "c", "method": "POST", "url": "/v1/chat/completions"}
    rows = [
        {"messages": [user("one")], "tools": [{"name": "f"}], "id": 7},
        {"Prompt": "two", "temperature": 9, "config": {"seed": 2}},
        {**line, "body": {"model": "other", "messages": [user("three")], "max_completion_tokens": 3, "store": True}},
        {"conversation_id": "o", "messages": [{"id": "m1", **user([{"type": "text", "content": "four"}])}]},
        {"only": "five"},
    ]
    job(rows, config=RequestConfig(seed=1), concurrency=1)
    assert [line["id"] for line in job.lines] == [7, 2, "c", "o", 5]
    assert [line["input"] for line in job.lines] == rows
    assert job.bodies == [
        {
            "model": "m",
            "seed": 1,
            "messages": [user("one")],
            "tools": [{"type": "function", "function": {"name": "f"}}],
        },
        {"model": "m", "seed": 2, "messages": [user("two")]},
        {"model": "m", "seed": 1, "messages": [user("three")], "max_tokens": 3, "store": True},
        {"model": "m", "seed": 1, "messages": [user([{"type": "text", "text": "four"}])]},
        {"model": "m", "seed": 1, "messages": [user("five")]},
    ]
    job(rows[2:3], engine={"model": None})
    assert job.bodies[0]["model"] == "other"


def test_raw_and_limit(job):
    job(job.file("in.txt", "one\n\ntwo\nthree\n"), raw=True, limit=2, concurrency=1)
    assert job.bodies == [{"model": "m", "prompt": "one"}, {"model": "m", "prompt": "two"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("e.csv", "review,label\nfine,yes\n"),
        ("e.csv", "user,assistant\nIs fine good?,yes\n"),
        ("e.jsonl", json.dumps(user("Is fine good?")) + '\n{"role": "assistant", "content": "yes"}'),
        ("e.json", json.dumps([{"messages": [user("Is fine good?"), {"role": "assistant", "content": "yes"}]}])),
    ],
)
def test_examples(job, name, content):
    job([{"review": "bad"}], template="Is {review} good?", system="s", examples=job.file(name, content))
    assert [message["content"] for message in job.bodies[0]["messages"]] == [
        "s",
        "Is fine good?",
        "yes",
        "Is bad good?",
    ]


def test_examples_with_no_answer(job):
    with pytest.raises(ConfigError, match=r"line 2.*no answer"):
        job(["a"], examples=job.file("e.csv", "review,stars\nfine,5\n"))


def test_images_come_only_from_under_the_root(job):
    (root := job.folder / "media").mkdir()
    (root / "a.jpg").write_bytes(PNG)
    (root / "notes.png").write_text("not a picture")
    (root / "link.png").symlink_to(outside := job.file("outside.png", PNG))
    names = ["a.jpg", "../outside.png", str(outside), "link.png", "absent.png", "notes.png", "."]
    job([{"prompt": "what?", "image": name} for name in names], image_column="image", media_root=root)
    assert job.bodies == [{"model": "m", "messages": [user([PNG_PART, {"type": "text", "text": "what?"}])]}]
    assert [line["error"] is None for line in job.lines] == [True] + [False] * 6

    oumi = [{"messages": [user([{"type": "image_path", "content": "a.jpg"}])]}, {"prompt": "other"}]
    job(oumi)
    assert "--media-root" in job.lines[0]["error"]["message"]
    job(oumi, media_root=root)
    assert job.bodies == [{"model": "m", "messages": [user([PNG_PART])]}]
    (root / "a.jpg").write_bytes(PNG + b"edited")
    assert job(oumi, media_root=root).resumed == 1


def test_every_choice_and_logprobs(tmp_path):
    engine, config = FakeEngine("<think>r</think>a"), {"n": 2, "logprobs": True}
    summary = infermux.run(engine, ["x"], output=tmp_path / "o.jsonl", config=config)
    line = json.loads(summary.output.read_text())
    assert [(choice["text"], choice["reasoning"]) for choice in line["choices"]] == [("a", "r")] * 2
    assert line["logprobs"][0]["logprob"] == 0
    (record,) = summary.records()
    assert (record["text_2"], record["reasoning_2"], json.loads(record["logprobs_2"])) == ("a", "r", line["logprobs"])


@pytest.mark.parametrize("reply", [Reply(text("paid for")), Reply.json(whole({"content": "paid for"}))])
def test_error_row_keeps_what_was_written(job, reply):
    job.server.script(reply)
    job(["a"], config={"n": 2})
    assert (job.lines[0]["text"], job.lines[0]["error"] is not None) == ("paid for", True)


def read_table(path):
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.iter_rows()
        assert all(cell.data_type != "f" for row in rows for cell in row)
        return [{name.value: cell.value for name, cell in zip(header, row, strict=True)} for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet"])
def test_tables_keep_the_users_columns(job, extension):
    job.server.script("=1+1")
    summary = job(
        job.file("in.csv", "code,Text,error\n007,é,none\n"), template="{text}", output=job.folder / f"o.{extension}"
    )
    (row,) = read_table(summary.output)
    assert list(row.items())[:3] == [("code", "007"), ("Text", "é"), ("error", "none")]
    assert row["infermux_text"] == ("'=1+1" if extension == "csv" else "=1+1")
    assert (int(row["completion_tokens"]), row["infermux_error"] or None) == (1, None)


def test_parquet_keeps_its_types(job):
    table = pyarrow.table({"n": pyarrow.array([7], pyarrow.int8()), "day": [datetime.date(2020, 1, 2)]})
    pyarrow.parquet.write_table(table, job.folder / "in.parquet")
    summary = job(job.folder / "in.parquet", template="{n} {day}", output=job.folder / "out.parquet")
    written = pyarrow.parquet.read_table(summary.output)
    assert written.select(["n", "day"]).equals(table)
    assert written["text"].to_pylist() == ["7 2020-01-02"]


def test_data_frame_in_and_out_with_no_output(caller):
    frame = pandas.DataFrame({"word": ["a", "b"], "n": [1, None]})
    arguments = FakeEngine(), frame
    summary = caller.call(infermux, "run", *arguments, template="{word}{n}")
    assert list(pandas.DataFrame(summary.records())["text"]) == ["a1", "b"]
    folder = summary._stored[0].parent
    del summary
    caller.wait(0.01)
    assert not folder.exists()


def test_run_inside_a_running_loop(job):
    async def main():
        return job(["a"]).succeeded

    assert asyncio.run(main()) == 1


def test_conversations(job):
    row = {"conversation_id": "c", "messages": [user("hi")], "metadata": {"k": 1}}
    job([row, {"prompt": "two"}, {"prompt": ""}], conversations=True)
    first, second, third = job.lines
    assert first == {**row, "messages": [user("hi"), {"role": "assistant", "content": "hi"}], "finish_reason": "stop"}
    reply = {"role": "assistant", "content": "two"}
    assert second == {"id": 2, "messages": [user("two"), reply], "metadata": {}, "finish_reason": "stop"}
    assert "empty" in third["error"]["message"]


def test_a_value_that_cannot_be_stored_fails_only_its_row(job):
    loop = {"prompt": "loop"}
    loop["self"] = loop
    summary = job([{"prompt": "kept", "tags": {1}}, loop, {"prompt": "fine"}])
    first, second, third = job.lines
    assert (summary.failed, job.sent, third["text"]) == (2, ["fine"], "fine")
    assert first["input"] == {"prompt": "kept", "tags": "{1}"}
    assert "Item 1 cannot be read: a value of type set" in first["error"]["message"]
    assert "nested deeper" in second["error"]["message"]


def test_empty_input(job):
    assert (job([]).rows, job.lines) == (0, [])


def test_no_part_of_a_row_is_ignored(job):
    rows = [
        {"Prompt": "a", "Config": '{"seed": 1}', "Tools": '[{"name": "f"}]'},
        {"prompt": [user("b")]},
        {"prompt": "c", "images": ["c.png"]},
        {"messages": []},
        {"custom_id": "e", "body": {"prompt": "e"}},
    ]
    job(rows, system="s", concurrency=1)
    assert [line["error"] is None for line in job.lines] == [True, True, False, False, False]
    first, second = job.bodies
    assert (first["seed"], first["tools"][0]["function"], second["messages"][1]) == (1, {"name": "f"}, user("b"))
