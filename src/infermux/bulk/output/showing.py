"""`show`: a run's first rows as conversations."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from infermux.bulk.input.arms import Arm
from infermux.bulk.input.recipe import variant_of
from infermux.bulk.journal.entries import ResultRow
from infermux.bulk.journal.packing import unpack
from infermux.bulk.journal.rows import RunRows
from infermux.errors import InferError
from infermux.protocol import jsontext
from infermux.protocol.transcript import shown


def first_rows(rows: RunRows, arms: Sequence[Arm], count: int) -> str:
    texts = []
    for row in itertools.islice(rows.results(), count):
        record = jsontext.loads(row.record) if row.record else {}
        lines = [*_turns(record)] if "messages" in record else [*_question(arms[row.arm], row), *_answer(record)]
        if error := record.get("error"):
            lines.append("error: {type}: {message}".format_map(error))
        texts.append("\n".join([f"--- row {row.source} ---", *lines, "", ""]))
    return "".join(texts)


def _turns(record: dict[str, Any]) -> Iterator[str]:
    answers = {turn["message"]: turn for turn in record["turns"]}
    for position, message in enumerate(record["messages"]):
        yield shown(message["role"], message.get("content"), answers.get(position, {}))


def _question(arm: Arm, row: ResultRow) -> list[str]:
    try:
        call = arm.prepare(unpack(row.input), variant_of(row)).asks[0].call
    except InferError:
        return []
    if call.request.prompt is not None:
        return [shown("prompt", call.request.prompt, {})]
    return [shown(message.role, message.content, {}) for message in call.messages]


def _answer(record: dict[str, Any]) -> list[str]:
    if record.get("text") is None:
        return []
    calls = ["{name}({arguments})".format_map(call["function"]) for call in record.get("tool_calls") or ()]
    return [shown("assistant", "\n".join(filter(None, [record["text"], *calls])), record)]
