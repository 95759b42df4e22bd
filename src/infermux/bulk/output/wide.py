"""The wide layout: one line for each row of the input, with an answer of several parts spread over columns."""

from collections.abc import Callable, Iterator
from typing import Any

from infermux.bulk.input.arms import Work
from infermux.bulk.journal.entries import Plan
from infermux.bulk.journal.packing import as_json, unpack
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.output import records
from infermux.bulk.output.naming import Table
from infermux.tables import as_text

# Columns that a table has only if some row needs them, each with what its record's JSON then holds.
_RARE = {
    "reasoning": b'"reasoning":"',
    "refusal": b'"refusal":"',
    "tool_calls": b'"tool_calls":[',
    "logprobs": b'"logprobs":[',
    "prompt_logprobs": b'"prompt_logprobs":',
    "dropped": b'"dropped":["',
    "mode": b'"mode":"batch"',
}
_OF_A_CHOICE = ("text", "reasoning", "refusal", "tool_calls", "logprobs", "finish_reason")

_MOST_SPREAD = 500
"""Columns for options and for a schema's fields. Beyond that, they stay together as JSON."""
_FIELD_TYPES = {"integer": int, "number": float}

_Getter = Callable[[dict[str, Any]], Any]
_Column = tuple[str, type, _Getter]


def json_lines(rows: RunRows) -> Iterator[bytes]:
    for row in rows.results():
        redo = b"" if row.redo is None else b'"redo":%d,' % row.redo
        yield b'{"id":%b,"input":%b,%b%b\n' % (row.id, as_json(row.input), redo, (row.record or records.NOT_SENT)[1:])


class AnswerColumns:
    """What the rows of a plan show of the columns that their answers will need."""

    def __init__(self) -> None:
        self._choices = 1
        self._turns = 0
        self._options: dict[int, dict[str, None]] = {}
        """By turn from 1, and under 0 for the rows that are no conversations."""
        self._fields: dict[str, str] = {}
        self._last_schema: Any = None

    def add(self, work: Work) -> None:
        is_conversation, settings = work.prompt.turns is not None, work.asks[-1].call.settings
        if work.script is None:
            self._choices = max(self._choices, settings.get("n", 1))
        else:
            self._turns = max(self._turns, len(work.asks) * is_conversation)
            for turn, ask in enumerate(work.asks, is_conversation):
                if ask.options and len(known := self._options.setdefault(turn, {})) <= _MOST_SPREAD:
                    known.update(dict.fromkeys(ask.options))
        if (schema := settings.get("schema")) is not self._last_schema and len(self._fields) <= _MOST_SPREAD:
            self._last_schema = schema
            for name, node in (schema or {}).get("properties", {}).items():
                kind = str(node.get("type")) if isinstance(node, dict) else ""
                self._fields[name] = kind if self._fields.get(name, kind) == kind else ""

    def facts(self) -> dict[str, Any]:
        spreads = sum(map(len, self._options.values())) <= _MOST_SPREAD
        return {
            "choices": self._choices,
            "turns": self._turns,
            "options": {str(turn): list(options) if spreads else [] for turn, options in self._options.items()},
            "fields": self._fields if len(self._fields) <= _MOST_SPREAD else {},
        }


def table(rows: RunRows, plan: Plan) -> Table:
    columns = list(_columns(rows, plan))

    def lines() -> Iterator[list[Any]]:
        for row in rows.results():
            data, record = unpack(row.input), records.read(row)
            yield [*map(data.get, plan.columns), *(get(record) for _, _, get in columns)]

    return Table.of(plan.columns, [(name, kind) for name, kind, _ in columns], lines)


def most_added_columns(plan: Plan) -> int:
    return len(_OF_A_CHOICE) * plan.choices + 10 + len(list(_spread(plan)))


def _columns(rows: RunRows, plan: Plan) -> Iterator[_Column]:
    choices, found = plan.choices, rows.fragments_in_records(list(_RARE.values()))
    absent = {name for name, is_found in zip(_RARE, found, strict=True) if not is_found}
    for index in range(choices):
        for name in _OF_A_CHOICE:
            if name not in absent:
                yield f"{name}_{index + 1}" if index else name, str, _of_choice(index, name)
    yield from _spread(plan)
    for name in ("prompt_logprobs", "dropped", "mode"):
        if name not in absent:
            yield name, str, _of_choice(0, name)
    yield "prompt_tokens", int, lambda record: (record["usage"] or {}).get("prompt_tokens")
    yield "completion_tokens", int, lambda record: (record["usage"] or {}).get("completion_tokens")
    yield "cost", float, lambda record: record["cost"]
    yield "latency", float, lambda record: record["latency"]
    yield "model", str, lambda record: record["model"]
    if rows.redos:
        yield "redo", int, lambda record: record.get("redo")
    yield "error", str, records.error_text


def _spread(plan: Plan) -> Iterator[_Column]:
    """A column for each of a schema's fields, each turn and each option."""
    for name, kind in plan.fields.items():
        yield _at(f"parsed_{name}", _FIELD_TYPES.get(kind, str), "parsed", name)
    for turn in range(plan.turns + 1):
        prefix, path = (f"turn_{turn}_", ("turns", turn - 1)) if turn else ("", ())
        if turn:
            yield _at(f"turn_{turn}", str, *path, "text")
        if (options := plan.options.get(str(turn))) is not None:
            yield from (_at(f"{prefix}p_{option}", float, *path, "probabilities", option) for option in options)
            if not options:
                yield _at(f"{prefix}probabilities", str, *path, "probabilities")
            yield _at(f"{prefix}coverage", float, *path, "coverage")
            yield _at(f"{prefix}method", str, *path, "method")


def _at(name: str, kind: type, *path: str | int) -> _Column:
    def get(value: Any) -> Any:
        try:
            for step in path:
                value = value[step]
            return None if value is None else as_text(value) if kind is str else kind(value)
        except (LookupError, TypeError, ValueError):
            return None

    return name, kind, get


def _of_choice(index: int, name: str) -> _Getter:
    def get(record: dict[str, Any]) -> str | None:
        choices = record.get("choices", ())
        value = (choices[index] if index < len(choices) else {}).get(name) if index else record.get(name)
        return None if value is None or value == [] else as_text(value)

    return get
