"""Rows as conversations: with `--conversations` all of them, and in a fine-tuning file those that are fit for it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from infermux.bulk.input.described import described_tools
from infermux.bulk.input.recipe import Recipe, variant_of
from infermux.bulk.input.template import Template, is_in
from infermux.bulk.journal.entries import Plan, ResultRow
from infermux.bulk.journal.packing import as_json, unpack
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.output import records
from infermux.bulk.output.long import Long, labels_of, record_with_draw
from infermux.bulk.output.selection import Where, as_test
from infermux.errors import ConfigError
from infermux.protocol import jsontext
from infermux.protocol.record import unknown_name


def conversation_lines(rows: RunRows, plan: Plan) -> Iterator[bytes]:
    for row in rows.results():
        data, record = jsontext.loads(as_json(row.input)), record_with_draw(row, plan)
        line = {"conversation_id" if "conversation_id" in data else "id": jsontext.loads(row.id)}
        details = jsontext.loads(as_json(row.details)) if row.details else {}
        line["messages"] = record.get("messages") or details.get("messages") or data.get("messages")
        line["metadata"] = data.get("metadata") or {}
        if "messages" not in record and record["error"] is None:
            first, *others = map(_reply, record.get("choices") or [record])
            line["messages"].append(jsontext.loads(row.message) if row.message else first)
            line |= {"other_replies": others} if others else {}
        line["finish_reason"] = "length" if records.is_truncated(record) else record["finish_reason"]
        line |= labels_of(row, plan) | {name: record[name] for name in ("redo", "error") if record.get(name)}
        yield jsontext.dumps(line) + b"\n"


def _reply(choice: dict[str, Any]) -> dict[str, Any]:
    keys = {"reasoning_content": "reasoning", "refusal": "refusal", "tool_calls": "tool_calls"}
    rest = {name: choice[key] for name, key in keys.items() if choice.get(key)}
    return {"role": "assistant", "content": choice["text"], **rest}


class FineTuning:
    """A line has only `messages` and any `tools`, as trainers want it. `templates` are by role."""

    def __init__(self, rows: RunRows, plan: Plan, where: Where | None, templates: Mapping[str, str]) -> None:
        if templates and not templates.keys() >= {"user", "assistant"}:
            raise ConfigError("a conversation of your own needs a template for both the user and the assistant.")
        self._rows, self._plan, self._long = rows, plan, Long(rows, plan)
        columns = self._long.table.names
        self._is_wanted = as_test(where if rows else None, columns)
        self._templates = {role: Template(text) for role, text in templates.items()}
        self._recipe = None if templates else Recipe.of(plan)
        self._counts: Counter[str] = Counter()
        for name in (name for template in self._templates.values() for name in template.names):
            if rows and not is_in(columns, name):  # with no rows, the columns are not known
                raise ConfigError(unknown_name("column", name, columns[:50]))

    def lines(self) -> Iterator[bytes]:
        for row in self._rows.results():
            record, names = record_with_draw(row, self._plan), self._long.names
            lines = [
                line
                for line in self._long.dicts_of(row)
                if line[names["error"]] is None and line.get(names.get("item", ""), True) is not None
            ]
            if not lines or record["error"] is not None or records.is_truncated(record):
                self._counts["unfit"] += 1
                continue
            wanted = list(filter(self._is_wanted, lines))
            self._counts["unwanted"] += not wanted
            if self._recipe is None:
                examples = list(map(self._from_templates, wanted))
            else:
                choices = dict.fromkeys(line.get(names.get("choice", "")) or 1 for line in wanted)
                examples = [self._own(row, (record.get("choices") or [record])[n - 1], self._recipe) for n in choices]
            for example in examples:
                self._counts["written"] += 1
                yield jsontext.dumps(example) + b"\n"

    def _from_templates(self, line: dict[str, Any]) -> dict[str, Any]:
        return {"messages": [{"role": role, "content": one.render(line)} for role, one in self._templates.items()]}

    def _own(self, row: ResultRow, record: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
        """The row's request, without the run's examples, and its reply, without the reasoning."""
        prompter = recipe.prompters[self._plan.arms[row.arm]["template"]]
        if "messages" in record:
            messages = [{"role": one["role"], "content": one.get("content")} for one in record["messages"]]
            examples = [{"role": one["role"], "content": one.get("content")} for one in prompter.examples]
            starts = (at for at in range(len(messages)) if messages[at : at + len(examples)] == examples)
            start = next(starts, len(messages))
            return {"messages": messages[:start] + messages[start + len(examples) :]}
        prompt = prompter.make(unpack(row.input), variant_of(row))
        example = {"messages": [*prompt.conversation, _reply(record | {"reasoning": None})]}
        return example | ({"tools": tools} if (tools := described_tools(prompt.request.tools)) else {})

    @property
    def notes(self) -> list[str]:
        counts = self._counts
        left_out = {
            "unwanted": "that the rule did not choose",
            "unfit": "that failed, were cut at the token limit or had an empty list",
        }
        rest = [f"{counts[kind]:,} rows {why}" for kind, why in left_out.items() if counts[kind]]
        return [f"Wrote {counts['written']:,} conversations{', and left out ' * bool(rest)}{' and '.join(rest)}."]
