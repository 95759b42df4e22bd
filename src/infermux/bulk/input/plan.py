"""From the input's rows to a run's: one for each arm, sample and order, with the key of its request.

A row's `details` have what cannot be made again from its input alone, or not without its engine: `messages` for
`--conversations`, what a template function has `rendered`, the options as `shown`, and a DataFrame's `index`.
"""

import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from infermux import __version__
from infermux.bulk.input import prefixes
from infermux.bulk.input.arms import Arm, Work
from infermux.bulk.input.described import described_settings, without_secrets
from infermux.bulk.input.prompts import Variant
from infermux.bulk.input.reading import Input
from infermux.bulk.input.recipe import Recipe
from infermux.bulk.journal import redone
from infermux.bulk.journal.entries import Plan, PlannedRow, Source
from infermux.bulk.journal.journal import Journal
from infermux.bulk.journal.packing import pack, unpack
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.output import records
from infermux.bulk.output.wide import AnswerColumns
from infermux.errors import BadRequestError, ConfigError, InferError
from infermux.protocol import jsontext

_FILE_NAMES_CHECKED = 3


class Planner:
    def __init__(self, journal: Journal, input: Input, recipe: Recipe, arms: Sequence[Arm]) -> None:
        self._journal = journal
        self._input = input
        self._recipe = recipe
        self._arms = arms
        self._keeps_messages = recipe.options.get("conversations", False)
        self._answers = AnswerColumns()
        self._models: list[set[str | None]] = [set() for _ in arms]
        self._seen: Counter[str] = Counter()
        self._first_problems: dict[int, str] = {}

    def plan(self, about_input: dict[str, Any], now: str, on_row: Callable[[], None]) -> Plan:
        """A job that the journal has had before is that run again, with its redos."""
        journal, plan, digest, shortcut = self._journal, None, None, None
        if not any(prompter.function for prompter in self._recipe.prompters.values()):
            first = list(itertools.islice(self._input.sources, 1))
            first_keys = [row.key for row in self._planned(first, lambda: None)]
            plan = journal.find_plan("shortcut = ?", shortcut := self._shortcut(first_keys))
        if plan is None:
            known_models = [arm.only_model for arm in self._arms]
            plan, digest = self._plan_rows(on_row)
            shortcut = shortcut if self._follows_from_its_input(known_models) else None
        plan.engines = {arm.engine_name: describe_engine(arm) for arm in self._arms}
        plan.input, plan.started = about_input, plan.started or now
        journal.keep_plan(plan, digest, shortcut)
        return redone.merge(journal, plan)

    def _job(self) -> bytes:
        input = self._input
        labels = [[arm.engine_name, arm.template_name] for arm in self._arms]
        return jsontext.dumps([input.digest, list(input.columns), input.schema, self._recipe.describe(), labels])

    def _shortcut(self, first_keys: list[bytes | None]) -> bytes:
        """All that the keys follow from, so that a job which has not changed need not be planned again."""
        engines = [
            [type(arm.engine), arm.engine.options, arm.stack.preparer.defaults, arm.identity, arm.only_model]
            for arm in self._arms
        ]
        return hashlib.sha256(self._job() + ascii([__version__, engines, first_keys]).encode()).digest()

    def _follows_from_its_input(self, known_models: list[str | None]) -> bool:
        """A file may have changed by the next time, and so may a server's model that the shortcut does not cover."""
        has_asked_late = known_models != [arm.only_model for arm in self._arms]
        has_read_files = any(prompter.media.has_read_files for prompter in self._recipe.prompters.values())
        return not (self._first_problems or has_read_files or has_asked_late)

    def _plan_rows(self, on_row: Callable[[], None]) -> tuple[Plan, bytes]:
        rows, digest = RunRows(self._journal, self._journal.next_run), hashlib.sha256(self._job())

        def hashed(row: PlannedRow) -> PlannedRow:
            digest.update(row.key or row.problem or b"")
            return row

        self._seen.clear()
        rows.add(map(hashed, self._planned(self._input.sources, on_row)))
        # If the rows are only a part of a job, it is no mistake of the job's that all of them are bad.
        for number, problem in self._first_problems.items() if self._recipe.options.get("cache") is None else ():
            if not self._models[number]:
                where = f" for {arm_label(self._arms[number], self._arms)['arm']}" if len(self._arms) > 1 else ""
                raise ConfigError(f"no row of {self._input.name} gives a request{where}. {problem}")
        if (earlier := self._journal.find_plan("digest = ?", digest.digest())) is not None:
            rows.clear()
        return earlier or self._new_plan(rows), digest.digest()

    def _new_plan(self, rows: RunRows) -> Plan:
        input, options, arms = self._input, self._recipe.options, self._arms
        has_new_shape = any(
            options.get(name) for name in ("layout", "samples", "option_order", "into", "explode", "draw")
        )
        shows_options = self._seen["lettered"] or options.get("method") in ("labels", "json", "reasoned", "stated")
        if options.get("option_order") and input.count and not shows_options:
            raise ConfigError("the model would not see the order of the options. Put {options} in the template.")
        if options.get("explode") and input.count and not self._seen["constrained"]:
            raise ConfigError("--explode needs a list to take apart. Give a --schema that has one.")
        return Plan(
            id=os.urandom(8).hex(),
            number=rows.run,
            columns=list(input.columns),
            schema=input.schema,
            index=input.index,
            conversations=self._keeps_messages,
            is_long=has_new_shape or len(arms) > 1 or bool(self._seen["lettered"]),
            **self._answers.facts(),
            keywords=without_secrets(self._recipe.describe()),
            arms=[arm_label(arm, arms) for arm in arms],
            version=__version__,
            models=[list(models) for models in self._models],
            repairs=bool(self._seen["repairs"]),
            has_prefixes=bool(self._seen["prefixes"]),
            warnings=list(self._warnings(rows)),
        )

    def _planned(self, sources: Iterable[Source], on_row: Callable[[], None]) -> Iterator[PlannedRow]:
        samples = range(self._recipe.options.get("samples") or 1)
        for source in sources:
            on_row()
            data = unpack(source.input)
            for number, arm in enumerate(self._arms):
                for sample, order in itertools.product(samples, range(_count_orders(arm, data))):
                    yield self._plan_row(source, data, number, Variant(sample, order))

    def _plan_row(self, source: Source, data: dict[str, Any], number: int, variant: Variant) -> PlannedRow:
        arm, details = self._arms[number], unpack(source.label) if source.label else {}
        problem = prefix = key = None
        try:
            if source.error is not None:
                raise BadRequestError(source.error)
            work = arm.prepare(data, variant)
            key, prefix = arm.key(work, variant.sample), prefixes.chain_of(work.asks[0].call)
        except InferError as error:
            error.message = source.error or f"{source.place}: {error.message}"
            self._first_problems.setdefault(number, error.message)
            problem = jsontext.dumps(records.failure_record(records.error_fields(error)))
        else:
            if work.asks[0].call.model is None and arm.find_model():
                return self._plan_row(source, data, number, variant._replace(rendered=work.prompt.rendered))
            details |= self._details(work)
            self._note(source, work, number, prefix)
        packed = pack(details) if details else None
        return PlannedRow(source.number, number, *variant[:2], source.id, source.digest, packed, problem, prefix, key)

    def _details(self, work: Work) -> dict[str, Any]:
        prompt = work.prompt
        details = {"rendered": prompt.rendered, "shown": [list(one) for one in prompt.shown]}
        details["messages"] = prompt.conversation if self._keeps_messages else None
        return {name: value for name, value in details.items() if value}

    def _note(self, source: Source, work: Work, number: int, prefix: bytes | None) -> None:
        seen, call = self._seen, work.asks[0].call
        self._models[number].add(call.model)
        if prefix is not None:
            seen["prefixes"] += 1
        if "seed" in call.settings and call.settings.get("temperature") != 0 and not self._arms[number].varies_seed:
            seen["seeded"] += 1
        if call.messages and call.messages[-1].role == "assistant" and "continue_final_message" not in call.settings:
            seen["answered"] += 1
        if source.number <= _FILE_NAMES_CHECKED and call.messages and _names_a_file(call.messages[-1].text):
            seen["file names"] += 1
        if work.script is not None or call.expected is not None or "n" in call.settings:
            seen["constrained"] += any("schema" in ask.call.settings for ask in work.asks)
            seen["repairs"] += any("repair_attempts" in ask.call.settings for ask in work.asks)
            seen["lettered"] += any(shown.is_lettered for shown in work.prompt.shown)
            self._answers.add(work)

    def _warnings(self, rows: RunRows) -> Iterator[str]:
        seen, options, count = self._seen, self._recipe.options, self._input.count
        for prompter in self._recipe.prompters.values():
            if prompter.template and prompter.wanted.keys() <= {options.get("id_column")} and count > 1:
                yield (
                    f"The template uses no column, so every row is sent {prompter.template.text!r:.100}. "
                    "Name a column in braces. To read the template from a file, use --template-file."
                )
            if prompter.system and (doubled := prompter.system.doubled_column(self._input.columns)):
                yield f"--system has {doubled!r} in double braces, so that word is sent. Its cell is {{{doubled}}}."
        if seen["file names"] >= min(count, _FILE_NAMES_CHECKED) > 0:
            yield "The prompts are the names of files. To send what is in them, give the folder or a glob as the input."
        if seen["answered"]:
            yield (
                f"{seen['answered']:,} rows end with an assistant's message, which is sent to the model. If that is "
                "the reference answer, set it aside with --reference-column NAME."
            )
        if seen["seeded"] and (equal := rows.equal_requests):
            yield (
                f"{equal:,} rows repeat another's request with the same seed, so they may get the same answer. "
                "For a seed of their own, add --vary-seed."
            )
        samples_differ = options.get("option_order") == "shuffle" or options.get("draw")
        if (options.get("samples") or 0) > 1 and self._recipe.settings.get("temperature") == 0 and not samples_differ:
            yield "At temperature 0 the samples of a row will be alike. Raise it, or ask for one."


def _count_orders(arm: Arm, data: dict[str, Any]) -> int:
    try:
        return arm.prompter.count_orders(data)
    except InferError:  # which preparing the row reports
        return 1


def _names_a_file(text: str) -> bool:
    return "." in text[-9:] and os.path.isfile(text)


def arm_label(arm: Arm, arms: Sequence[Arm]) -> dict[str, str]:
    several = len({one.engine_name for one in arms}) > 1
    name = " / ".join(filter(None, [arm.engine_name if several else None, arm.template_name])) or arm.engine_name
    return {"arm": name, "engine": arm.engine_name, "template": arm.template_name}


def describe_engine(arm: Arm) -> dict[str, Any]:
    engine, stack = arm.engine, arm.stack
    facts = {"provider": engine.name, "model": engine.model or arm.only_model, "address": stack.base_url}
    options = {name: value for name, value in stack.backend.identity().items() if name != "provider"}
    described: dict[str, Any] = jsontext.plain(
        facts | {"options": options, "config": described_settings(stack.preparer.defaults)}
    )
    return dict(without_secrets(described))
