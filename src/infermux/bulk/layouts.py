"""A journal's results in each shape that they are written in."""

from collections.abc import Callable, Iterator
from typing import Any

from infermux.bulk import records
from infermux.bulk.journal import Journal
from infermux.protocol import jsontext
from infermux.tables import as_json, as_text, fold_name, unpack

_NOT_SENT = jsontext.dumps(records.failure_record(records.NOT_SENT))
_PREFIX = "infermux_"
# Columns that a table has only if some row needs them, each with what its record's JSON then holds.
_RARE = {
    "reasoning": b'"reasoning":"',
    "refusal": b'"refusal":"',
    "tool_calls": b'"tool_calls":[',
    "logprobs": b'"logprobs":[',
    "prompt_logprobs": b'"prompt_logprobs":',
    "dropped": b'"dropped":["',
}
_OF_A_CHOICE = ("text", "reasoning", "refusal", "tool_calls", "logprobs", "finish_reason")

_Getter = Callable[[dict[str, Any]], Any]


def json_lines(journal: Journal) -> Iterator[bytes]:
    for id, packed, record, _, _ in journal.results():
        yield b'{"id":%b,"input":%b,%b\n' % (id, as_json(packed), (record or _NOT_SENT)[1:])


def conversation_lines(journal: Journal) -> Iterator[bytes]:
    for id, packed, stored, conversation, message in journal.results():
        row, record = jsontext.loads(as_json(packed)), jsontext.loads(stored or _NOT_SENT)
        line = {"conversation_id" if "conversation_id" in row else "id": jsontext.loads(id)}
        line["messages"] = jsontext.loads(as_json(conversation))["messages"] if conversation else row.get("messages")
        line["metadata"] = row.get("metadata") or {}
        if record["error"] is None:
            first, *others = (_reply(choice) for choice in record.get("choices") or [record])
            line["messages"].append(jsontext.loads(message) if message else first)
            line |= {"other_replies": others} if others else {}
        else:
            line["error"] = record["error"]
        yield jsontext.dumps(line) + b"\n"


def _reply(choice: dict[str, Any]) -> dict[str, Any]:
    keys = {"reasoning_content": "reasoning", "refusal": "refusal", "tool_calls": "tool_calls"}
    rest = {name: choice[key] for name, key in keys.items() if choice.get(key)}
    return {"role": "assistant", "content": choice["text"], **rest}


class Table:
    """The user's columns, and then flat ones for the answer."""

    def __init__(self, journal: Journal, plan: dict[str, Any]) -> None:
        self._journal = journal
        self.kept: list[str] = plan["columns"]
        self.added: dict[str, type] = {}
        self._getters: list[_Getter] = []
        taken = {fold_name(name) for name in self.kept}
        for name, kind, getter in _columns(journal, plan["choices"]):
            while fold_name(name) in taken:
                name = _PREFIX + name
            self.added[name] = kind
            self._getters.append(getter)

    def rows(self) -> Iterator[list[Any]]:
        for _, packed, stored, _, _ in self._journal.results():
            row, record = unpack(packed), jsontext.loads(stored or _NOT_SENT)
            yield [*map(row.get, self.kept), *(getter(record) for getter in self._getters)]


def most_added_columns(choices: int) -> int:
    return len(_OF_A_CHOICE) * choices + 8


def _columns(journal: Journal, choices: int) -> Iterator[tuple[str, type, _Getter]]:
    absent = {name for name, fragment in _RARE.items() if not journal.some_record_has(fragment)}
    for index in range(choices):
        for name in _OF_A_CHOICE:
            if name not in absent:
                yield f"{name}_{index + 1}" if index else name, str, _of_choice(index, name)
    for name in ("prompt_logprobs", "dropped"):
        if name not in absent:
            yield name, str, _of_choice(0, name)
    yield "prompt_tokens", int, lambda record: (record["usage"] or {}).get("prompt_tokens")
    yield "completion_tokens", int, lambda record: (record["usage"] or {}).get("completion_tokens")
    yield "cost", float, lambda record: record["cost"]
    yield "latency", float, lambda record: record["latency"]
    yield "model", str, lambda record: record["model"]
    yield "error", str, lambda record: record["error"] and "{type}: {message}".format_map(record["error"])


def _of_choice(index: int, name: str) -> _Getter:
    def get(record: dict[str, Any]) -> str | None:
        choices = record.get("choices", ())
        value = (choices[index] if index < len(choices) else {}).get(name) if index else record.get(name)
        return None if value is None or value == [] else as_text(value)

    return get
