"""`redo`: sending some rows of a run again, with other settings or to another engine."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from infermux.backends.http.secrets import MASK
from infermux.bulk.execution import Ending, Execution, now
from infermux.bulk.input.arms import Arm, are_priced, key_to_ask_again
from infermux.bulk.input.described import described_settings, without_secrets
from infermux.bulk.input.engines import Engines, connected
from infermux.bulk.input.plan import describe_engine
from infermux.bulk.input.recipe import Recipe, variant_of
from infermux.bulk.journal import redone
from infermux.bulk.journal.batches import BatchBook
from infermux.bulk.journal.entries import Plan, ResultRow
from infermux.bulk.journal.journal import Journal
from infermux.bulk.journal.opening import writing
from infermux.bulk.journal.packing import unpack
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.options import RunOptions, SendOptions, check
from infermux.bulk.output.files import refuse_foreign
from infermux.bulk.output.long import Long
from infermux.bulk.output.selection import Where, as_test
from infermux.bulk.output.stored import Stored
from infermux.bulk.summary import RunSummary, group_errors
from infermux.engine.base import InferEngine
from infermux.errors import ConfigError, InferError
from infermux.options.settings import ConfigLike, merge, settings_of
from infermux.protocol import RequestConfig, jsontext
from infermux.protocol.record import unknown_name

# The config is among them since a schema's class, and the keys in an extra_body, are not in the journal.
_INHERITED = ("config", "one_of", "max_cost", "outage_wait", "group_prefixes", "mark_prefixes", "use_tqdm")
_INHERITED_WITH_THE_ENGINE = ("concurrency", "rpm", "tpm", "pause", "price")


class Redoer:
    """What a summary needs for a redo. It may hold keys, so a pickle or a copy has none of it."""

    def __init__(self, engines: Engines | None = None, options: RunOptions | None = None) -> None:
        self._engines, self._options = engines, options

    def __reduce__(self) -> tuple[type["Redoer"], tuple[()]]:
        return Redoer, ()

    def __call__(
        self, stored: Stored, where: Where, config: ConfigLike | None, engines: Engines | None, options: SendOptions
    ) -> RunSummary:
        return self.redo(stored, where, config, engines, options).or_raise()

    def redo(
        self,
        stored: Stored,
        where: Where,
        config: ConfigLike | None,
        engines: Engines | None,
        given: SendOptions,
        *,
        prints_notes: bool = False,
    ) -> Ending:
        if (chosen := self._engines if engines is None else engines) is None:
            raise ConfigError("a journal keeps no keys, so this redo needs an engine. Pass engine=.")
        if where is None:
            raise ConfigError('a redo needs to know which rows. Give where, such as "truncated".')
        options = self._options_for(stored, given, keeps_engine=engines is None)
        execution, has_output = Execution(options, prints_notes=prints_notes), stored.keeper is None
        with stored.opened() as (_, plan):
            recipe = Recipe.of(plan).with_options(options)
        with (
            connected(chosen, options) as named,
            contextlib.closing(execution.progress),
            writing(stored.output, execution.progress.warn) as journal,
        ):
            if has_output and not options.get("overwrite"):
                refuse_foreign(journal, stored.output)
            by_name = _by_arms_names(plan, named)
            arms = _arms(plan, recipe, by_name, settings_of(config))
            given_arms = {number: arm for number, arm in enumerate(arms) if arm.engine_name in by_name}
            with journal.transaction():
                plan = journal.find_plan("digest = (SELECT digest FROM runs WHERE number = ?)", plan.number) or plan
                plan = redone.merge(journal, plan)
                if new_keys := _new_keys(RunRows(journal, plan.number), plan, given_arms, where):
                    plan = _run_of_the_redo(journal, plan, _describe(where, config, given_arms.values()))
                asked = redone.note(RunRows(journal, plan.number), new_keys)
                to_send = _as_sent(plan, arms)
                are_priced(arms, to_send, or_raise=options.get("max_cost") is not None)
            rows, before = RunRows(journal, plan.number), execution.send(asked, to_send, arms)
            with journal.transaction():
                redone.merge(journal, plan)
                after, waiting, notes = asked.totals(), BatchBook(asked).waiting_rows, list(_notes(asked))
                asked.clear()
            summary = execution.summarise(rows, plan, stored._replace(plan_id=plan.id), self)
            summary.resumed, summary.waiting = summary.succeeded - (after.succeeded - before.succeeded), waiting
            others = [name for name in plan.engines if name not in by_name]
            summary.notes += [*notes, *(f"The rows of {name} were left as they are." for name in others)]
            if has_output:
                execution.write(rows, plan, summary, stored.output)
            return execution.end(summary)

    def _options_for(self, stored: Stored, given: SendOptions, *, keeps_engine: bool) -> RunOptions:
        for name in given.keys() - SendOptions.__annotations__:
            raise ConfigError(unknown_name("keyword of redo", name, SendOptions.__annotations__))
        names = (*_INHERITED, *(_INHERITED_WITH_THE_ENGINE if keeps_engine else ()))
        inherited = {name: value for name, value in (self._options or {}).items() if name in names}
        check(options := {**inherited, **given, "output": stored.output})
        return cast(RunOptions, options)


def _as_sent(plan: Plan, arms: Sequence[Arm]) -> Plan:
    pairs = zip(arms, plan.models, strict=True)
    models = [list({arm.engine.model or arm.only_model or model for model in old}) for arm, old in pairs]
    return dataclasses.replace(plan, models=models, warnings=[])


def _arms(plan: Plan, recipe: Recipe, engines: Mapping[str, InferEngine], overrides: dict[str, Any]) -> list[Arm]:
    """An arm whose engine was not given has another's, and none of its rows is sent."""
    if _has_a_mask(merge(recipe.settings, overrides).get("extra_body")):
        raise ConfigError("the journal has this run's extra_body with its keys masked. Give it again in the config.")
    arms, first = [], next(iter(engines.values()))
    for one in plan.arms:
        engine, recorded = engines.get(one["engine"], first), plan.engines[one["engine"]]
        defaults = {name: value for name, value in recorded["config"].items() if not _has_a_mask(value)}
        if defaults and (engine.name, engine.model or recorded["model"]) == (recorded["provider"], recorded["model"]):
            own = merge(settings_of(defaults), settings_of(engine.options.config))
            engine = engine.with_options(config=RequestConfig(**own))
        arms.append(Arm(engine, one["engine"], recipe, one["template"], overrides))
        arms[-1].check_job()
    return arms


def _by_arms_names(plan: Plan, engines: Mapping[str, InferEngine]) -> Mapping[str, InferEngine]:
    """In a comparison, one model's answer must not stand in another's arm unless that is asked for by name."""
    if len(plan.engines) == len(engines) == 1:
        return dict(zip(plan.engines, engines.values(), strict=True))
    if not engines.keys() <= plan.engines.keys():
        raise ConfigError(
            f"this run's engines are named {', '.join(plan.engines)}. Give the redo's under those names, "
            "as a dict or as --compare NAME=SPEC."
        )
    return engines


def _has_a_mask(value: Any) -> bool:
    return MASK.encode() in jsontext.dumps(value)


def _new_keys(rows: RunRows, plan: Plan, arms: Mapping[int, Arm], where: Where) -> list[tuple[int, bytes]]:
    """By number, for the chosen rows that have an outcome, are in no batch, and were not redone in this way before."""
    long, keys = Long(rows, plan), []
    is_chosen, has_had = as_test(where if rows else None, long.table.names), redone.has_had(rows, plan)
    for row in rows.results():
        if row.key and row.record and row.arm in arms and any(map(is_chosen, long.dicts_of(row))):
            key = _new_key(rows, row, arms[row.arm])
            keys += [] if has_had(row.number, key) or rows.is_in_a_batch(row) else [(row.number, key)]
    return keys


def _run_of_the_redo(journal: Journal, plan: Plan, redo: dict[str, Any]) -> Plan:
    """The same redo again goes on in the same run."""
    if redo != plan.redo:
        plan = dataclasses.replace(redone.copy_run(journal, plan), redo=redo, started=now(), finished=None)
    journal.keep_plan(plan)
    return plan


def _describe(where: Where, config: ConfigLike | None, arms: Iterable[Arm]) -> dict[str, Any]:
    return {
        "where": where if isinstance(where, str) else "a function",
        "config": jsontext.plain(without_secrets(described_settings(settings_of(config)))),
        "engines": {arm.engine_name: describe_engine(arm) for arm in arms},
    }


def _new_key(rows: RunRows, row: ResultRow, arm: Arm) -> bytes:
    data = unpack(row.input)
    try:
        work = arm.prepare(data, variant_of(row))
        if work.asks[0].call.model is None and arm.find_model():
            work = arm.prepare(data, variant_of(row))
    except InferError as error:
        error.message = f"row {row.source} cannot be sent that way, and nothing was sent: {error.message}"
        raise
    key = arm.key(work, row.sample)
    return key_to_ask_again(key) if key == redone.first_key(rows, row.number) else key


def _notes(asked: RunRows) -> Iterator[str]:
    totals = asked.totals()
    if not totals.rows:
        yield "No row was chosen that had not been redone in this way already, so nothing was sent."
        return
    yield f"{totals.succeeded:,} of the {totals.rows:,} rows that were chosen have a new answer."
    for group in group_errors(asked)[:3]:
        yield f"{group.count:,} rows keep what they had. Row {group.first_row} got {group.type}: {group.message}"
