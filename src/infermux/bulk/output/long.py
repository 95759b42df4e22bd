"""The long layout: a line for each row, arm, sample, order, turn, choice and item, with real lists and objects.

Tokens, cost and latency stand on the last line of a row's answer, so that their sums are right.
"""

from collections.abc import Iterator
from typing import Any

from infermux.bulk.input import choices
from infermux.bulk.input.choices import Shown
from infermux.bulk.input.shapes import structured
from infermux.bulk.journal.entries import Plan, ResultRow
from infermux.bulk.journal.packing import unpack
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.output import records
from infermux.bulk.output.naming import Table

Line = dict[str, Any]

COLUMNS: dict[str, type] = {
    "row": int,
    "index": object,
    "arm": str,
    "engine": str,
    "template": str,
    "sample": int,
    "order": int,
    "turn": object,
    "choice": int,
    "item": int,
    "into": object,
    "text": str,
    "parsed": object,
    "options": object,
    "answer_index": int,
    "position": int,
    "probability": float,
    "probabilities": object,
    "coverage": float,
    "method": str,
    "reasoning": str,
    "refusal": str,
    **dict.fromkeys(("tool_calls", "citations", "logprobs", "prompt_logprobs", "dropped"), object),
    "finish_reason": str,
    "seed": int,
    "prompt_tokens": int,
    "cached_tokens": int,
    "completion_tokens": int,
    "cost": float,
    "latency": float,
    "model": str,
    "mode": str,
    "redo": int,
    "error": str,
}
ALWAYS = (
    "row",
    "finish_reason",
    "prompt_tokens",
    "cached_tokens",
    "completion_tokens",
    "cost",
    "latency",
    "model",
    "error",
)
"""The others are there only if some line has a value for them."""
_OF_AN_ANSWER = ("text", "parsed", "coverage", "method", "reasoning", "refusal", "finish_reason")
_LISTS = ("tool_calls", "citations", "logprobs", "prompt_logprobs")


class Long:
    def __init__(self, rows: RunRows, plan: Plan) -> None:
        keywords = plan.keywords
        self._rows, self._plan = rows, plan
        self._into, self._explode = keywords.get("into", ""), keywords.get("explode")
        self._one_of = keywords.get("config", {}).get("one_of")
        used = {*ALWAYS, "into" if self._into else "text", *(["item"] if self._explode else [])}
        for row in rows.results():
            used.update(name for line in self.lines_of(row) for name, value in line.items() if value is not None)
        used -= set() if "option_order" in keywords else {"position"}
        self._used = [name for name in COLUMNS if name in used]
        wanted = [(self._into if name == "into" else name, COLUMNS[name]) for name in self._used]
        self.table = Table.of(plan.columns, wanted, self._cells)
        self.names = dict(zip(self._used, self.table.added, strict=True))
        """What each of the added columns is called in this table."""

    def _cells(self) -> Iterator[list[Any]]:
        return (cells for row in self._rows.results() for cells in self._cells_of(row))

    def _cells_of(self, row: ResultRow) -> Iterator[list[Any]]:
        own = list(map(unpack(row.input).get, self._plan.columns))
        return ([*own, *map(line.get, self._used)] for line in self.lines_of(row))

    def dicts_of(self, row: ResultRow) -> list[Line]:
        """The row's lines as the user sees them."""
        return [dict(zip(self.table.names, cells, strict=True)) for cells in self._cells_of(row)]

    def lines_of(self, row: ResultRow) -> list[Line]:
        record, details = record_with_draw(row, self._plan), unpack(row.details) if row.details else {}
        shown = [Shown(*one) for one in details.get("shown", ())]
        answers = self._turns(record, shown) if "turns" in record else self._choices(row, record, shown)
        shared = labels_of(row, self._plan) | {"row": row.source, "seed": row.seed, "redo": row.redo}
        shared |= {"model": record["model"], "dropped": record["dropped"] or None}
        shared |= {"mode": "batch" if record["mode"] == "batch" else None}
        if self._plan.index is not None and None in self._plan.index:
            shared["index"] = details.get("index")
        lines = [shared | line for answer in answers for line in self._items(answer)]
        usage = record["usage"] or {}
        lines[-1] |= {name: usage.get(name) for name in ("prompt_tokens", "cached_tokens", "completion_tokens")}
        lines[-1] |= {"cost": record["cost"], "latency": record["latency"]}
        return lines

    def _choices(self, row: ResultRow, record: dict[str, Any], shown: list[Shown]) -> Iterator[Line]:
        options = record["parsed"] is not None and not shown and (_own_options(row) or self._one_of)
        one_of = Shown(options, list(range(len(options))), is_lettered=False) if options else None
        for number, choice in enumerate(record.get("choices") or [record], 1):
            line = _answer(choice, shown[0] if shown else one_of if "probabilities" not in choice else None)
            yield line | {"choice": number if "choices" in record else None, "error": records.error_text(record)}

    def _turns(self, record: dict[str, Any], shown: list[Shown]) -> Iterator[Line]:
        """A turn is named by the user's message that it answers, or else numbered."""
        messages, start = record["messages"], 0
        arranged = iter(shown if self._plan.keywords.get("option_order") else ())
        failed = [record | {"message": len(messages)}] if record["error"] else []
        for number, turn in enumerate([*record["turns"], *failed], 1):
            names = [
                one["name"] for one in messages[start : turn["message"]] if one["role"] == "user" and "name" in one
            ]
            line = _answer(turn, next(arranged, None) if "probabilities" in turn else None)
            yield line | {"turn": names[-1] if names else number, "error": records.error_text({"error": None} | turn)}
            start = turn["message"] + 1

    def _items(self, line: Line) -> list[Line]:
        if line["error"] is not None or not (self._into or self._explode):
            return [line]
        value, name = line["text"] if line["parsed"] is None else line["parsed"], "into" if self._into else "parsed"
        rest = line | {"text": None, "parsed": None}
        if not self._explode:
            return [rest | {name: value}]
        if (items := _list_in(value, self._explode)) is None:
            return [line | {"error": "OutputError: there is no single list to explode. Name a field that is a list."}]
        return [rest | {"item": number, name: item} for number, item in enumerate(items, 1)] or [rest]


def record_with_draw(row: ResultRow, plan: Plan) -> dict[str, Any]:
    """A single answer is drawn only now, so that another seed sends nothing."""
    record = records.read(row)
    if plan.keywords.get("draw") and record.get("probabilities") and "turns" not in record:
        seed = [plan.keywords.get("random_seed", 0), row.key and row.key.hex(), row.occurrence]
        record["text"] = record["parsed"] = choices.draw(record["probabilities"], seed)
    return record


def _own_options(row: ResultRow) -> Any:
    config = structured(unpack(row.input), "config")
    return config.get("one_of") if isinstance(config, dict) else None


def labels_of(row: ResultRow, plan: Plan) -> Line:
    """What tells the row apart from the others that the same input row has given."""
    labels: Line = {}
    if len(plan.arms) > 1:
        is_a_grid = all(len({arm[name] for arm in plan.arms}) > 1 for name in ("engine", "template"))
        labels |= plan.arms[row.arm] if is_a_grid else {"arm": plan.arms[row.arm]["arm"]}
    labels |= {"sample": row.sample + 1} if "samples" in plan.keywords else {}
    return labels | ({"order": row.order + 1} if "option_order" in plan.keywords else {})


def _answer(answer: dict[str, Any], shown: Shown | None) -> Line:
    line = {name: answer.get(name) for name in _OF_AN_ANSWER} | {name: answer.get(name) or None for name in _LISTS}
    probabilities = answer.get("probabilities")
    if shown is None and probabilities:
        shown = Shown(list(probabilities), list(range(len(probabilities))), is_lettered=False)
    if not shown:
        return line
    line["options"], said = shown.options, shown.answers
    if probabilities:  # of two equal options that have no letters, the first has it all
        by_index = {shown.order[said.index(one)]: share for one, share in probabilities.items() if one in said}
        line["probabilities"] = [by_index.get(index, 0.0) for index in range(len(said))]
    if line["parsed"] in said:
        position = said.index(line["parsed"])
        line["answer_index"] = index = shown.order[position]
        line["position"] = position
        line["probability"] = probabilities and probabilities[line["parsed"]]
        line["text"] = line["parsed"] = shown.options[index]
    return line


def _list_in(value: Any, field: bool | str) -> list[Any] | None:
    """With no field named: the answer itself, or the only list among its fields."""
    if isinstance(value, dict):
        lists = (
            [value.get(field)] if isinstance(field, str) else [one for one in value.values() if isinstance(one, list)]
        )
        value = lists[0] if len(lists) == 1 else None
    return value if isinstance(value, list) else None
