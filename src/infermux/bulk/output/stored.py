"""What can be had of a run from its journal alone."""

import contextlib
import dataclasses
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from infermux.bulk.input.recipe import Recipe, variant_of
from infermux.bulk.journal import redone
from infermux.bulk.journal.entries import Plan, ResultRow
from infermux.bulk.journal.opening import PathLike, reading
from infermux.bulk.journal.packing import unpack
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.output import records
from infermux.bulk.output.files import Layout, Shape, checked_path, write_output
from infermux.bulk.output.long import Long
from infermux.bulk.output.selection import Where
from infermux.errors import BadRequestError, ConfigError
from infermux.options.settings import merge, resolve, settings_of
from infermux.prepare import intake
from infermux.protocol import InferRequest, RequestConfig
from infermux.protocol.record import unknown_name

_ROLES = ("system", "user", "assistant")


class ExportOptions(TypedDict, total=False):
    layout: Layout | None
    """"long", or "chat" for a fine-tuning file. By default, the run's own."""
    where: Where | None
    system: str | None
    user: str | None
    assistant: str | None
    """Templates for the messages of a fine-tuning file. Without them, it has each row's request and reply."""


class Stored(NamedTuple):
    journal: Path
    plan_id: str
    keeper: object = None
    """Whatever keeps a temporary journal from being deleted."""

    @property
    def output(self) -> Path:
        return self.journal.with_suffix("")

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[RunRows, Plan]]:
        with reading(self.output) as journal:
            plan = next((plan for plan in journal.plans() if plan.id == self.plan_id), None)
            if plan is None:
                raise ConfigError(f"{self.journal} has been replaced, and no longer has this run. Run it again.")
            yield RunRows(journal, plan.number), plan

    def export(self, to: PathLike, options: ExportOptions, *, overwrite: bool) -> list[str]:
        given: dict[str, Any] = dict(options)
        for name in given.keys() - ExportOptions.__annotations__:
            raise ConfigError(unknown_name("keyword of export", name, ExportOptions.__annotations__))
        templates = {role: given[role] for role in _ROLES if given.get(role) is not None}
        layout = options.get("layout") or ("chat" if templates else None)
        if layout not in (None, "long", "chat") or (templates and layout != "chat"):
            raise ConfigError('layout is "long" or "chat", and only "chat" takes templates for its messages.')
        target, shape = checked_path(to, conversations=layout == "chat"), Shape(layout, options.get("where"), templates)
        with self.opened() as (rows, plan):
            if plan.redo is not None:  # it may have been killed with answers that it had not merged
                with rows.journal.transaction():
                    redone.merge(rows.journal, plan)
            return write_output(rows.journal, plan, target, overwrite=overwrite, shape=shape)

    def lines(self) -> Iterator[dict[str, Any]]:
        with self.opened() as (rows, plan), rows.journal.transaction(keep=False):
            yield from Long(rows, plan).table.dicts()

    def to_pandas(self) -> Any:
        try:
            pandas = importlib.import_module("pandas")
        except ImportError:
            raise ConfigError("to_pandas needs pandas. Install it with: pip install pandas") from None
        with self.opened() as (rows, plan), rows.journal.transaction(keep=False):
            long = Long(rows, plan)
            labels = [_label(row, plan) for row in rows.results() for _ in long.lines_of(row)]
            frame = pandas.DataFrame(list(long.table.rows()), columns=long.table.names)
        if plan.index is None:
            return frame.set_axis(pandas.Index(labels))
        named = [name for name in plan.index if name is not None]  # those were read as the first columns
        frame = frame.drop(columns=[*plan.columns[: len(named)], *filter(None, [long.names.get("index")])])
        if len(plan.index) > 1:
            return frame.set_axis(pandas.MultiIndex.from_tuples(labels, names=plan.index))
        return frame.set_axis(pandas.Index(labels, name=plan.index[0], tupleize_cols=False))

    def request(self, source: int, arm: str | None, sample: int, order: int) -> InferRequest:
        with self.opened() as (rows, plan):
            recipe, names = Recipe.of(plan), [one["arm"] for one in plan.arms]
            if arm is not None and arm not in names:
                raise ConfigError(unknown_name("arm", arm, names))
            wanted = names.index(arm) if arm else 0, sample - 1, order - 1
            row = next((row for row in list(rows.results(source)) if (row.arm, row.sample, row.order) == wanted), None)
            if row is None:
                raise ConfigError(f"this run has no row {source} with that sample and order. They count from 1.")
            redo = rows.journal.find_plan("number = ?", row.redo)
        if row.key is None:
            raise BadRequestError(f"row {source} gave no request. {records.read(row)['error']['message']}")
        return _request(row, plan, recipe, redo.redo if redo else None)


def _label(row: ResultRow, plan: Plan) -> Any:
    label = unpack(row.details)["index"] if plan.index is not None and row.details else row.source - 1
    return tuple(label) if isinstance(label, list) else label


def _last_turn(turns: list[dict[str, Any]], record: dict[str, Any]) -> list[dict[str, Any]]:
    """The user's turn that the last request answers, with any partial answer after it."""
    roles = [turn.get("role", "user") for turn in turns]
    is_given = [role == "assistant" and not turn.get("partial") for role, turn in zip(roles, turns, strict=True)]
    asked = [place for place, role in enumerate(roles) if role == "user" and not any(is_given[place + 1 : place + 2])]
    place = asked[: len(record.get("turns", ())) + bool(record["error"])][-1:]
    return [turn for at in place for turn in turns[at : at + 2] if turn is turns[at] or turn.get("partial")]


def _request(row: ResultRow, plan: Plan, recipe: Recipe, redo: dict[str, Any] | None) -> InferRequest:
    arm, record = plan.arms[row.arm], records.read(row)
    prompt = recipe.prompters[arm["template"]].make(unpack(row.input), variant_of(row))
    request, engine = prompt.request, (plan.engines | (redo or {}).get("engines", {}))[arm["engine"]]
    if prompt.turns is not None:
        if "messages" not in record:
            raise ConfigError(f"row {row.source} is a conversation, whose requests follow from its answers. Run it.")
        end = len(record["messages"]) if record["error"] else record["turns"][-1]["message"]
        request.messages = record["messages"][:end]
    layers = (
        engine["config"],
        plan.keywords.get("config"),
        request.config,
        *(turn.get("config") for turn in _last_turn(prompt.turns or [], record)),
        (redo or {}).get("config"),
        {"seed": row.seed},
    )
    settings = resolve(merge(*map(settings_of, layers)))
    config = RequestConfig(**{name: value for name, value in settings.items() if name not in record["dropped"]})
    return dataclasses.replace(
        intake.normalised(request, (*_ROLES, "developer", "tool"), intake.ANY_ORIGIN), config=config
    )
