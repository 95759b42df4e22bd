"""Reading the whole input into the journal before anything is sent, so that a mistake in the job costs nothing."""

import base64
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from infermux.bulk import identity, records
from infermux.bulk.journal import Journal, PendingRow, PlannedRow
from infermux.bulk.prompts import Prompt, Prompter
from infermux.bulk.template import find_column
from infermux.engine.base import InferEngine
from infermux.engine.call import Call
from infermux.errors import BadRequestError, ConfigError, InferError
from infermux.protocol import InferRequest, jsontext
from infermux.protocol.record import unknown_name
from infermux.runtime.base import run_blocking
from infermux.tables import Row, Rows, pack, unpack

_MOST_COLUMNS = 20_000


class Requests:
    """Makes a row's call, the same way when it is planned and when it is sent."""

    def __init__(self, engine: InferEngine, prompter: Prompter, settings: dict[str, Any], *, vary_seed: bool) -> None:
        self.engine = engine
        self.prompter = prompter
        self.may_ask_server = True
        self._settings = {"seed": 0, **settings} if vary_seed and "seed" not in engine._defaults else settings
        self._vary_seed = vary_seed
        self._identity = identity.engine_identity(engine) | ({"vary_seed": True} if vary_seed else {})
        self._only_model: str | None = None

    def check_job(self) -> None:
        """Raise for a mistake that every row would share."""
        prompter = self.prompter
        request = InferRequest(prompt="?") if prompter.raw else [*prompter.examples, {"role": "user", "content": "?"}]
        try:
            self.engine._prepare(request, self._settings, None, stream=False)
        except BadRequestError as error:
            raise ConfigError(f"the examples: {error.message}") from None

    def prepare(self, row: Mapping[str, Any]) -> tuple[Prompt, Call]:
        prompt = self.prompter.make(row)
        model = self.engine.model or prompt.model or self._only_model
        return prompt, self.engine._prepare(prompt.request, self._settings, model, stream=False)

    def find_model(self, call: Call) -> None:
        """A server's only model is part of the key, so that another one is not taken for it."""
        if self.may_ask_server and self.engine._needs_models(call):
            run_blocking(self.engine._consult_models(call, self.engine._blocking))
            self._only_model = call.model

    def key(self, call: Call) -> bytes:
        return identity.request_key(self._identity, call, identity.content_of(call))

    def model_of(self, row: PendingRow) -> str | None:
        return self.engine.model or self.prepare(unpack(row.input))[1].model

    def call_for(self, row: PendingRow) -> Call:
        call = self.prepare(unpack(row.input))[1]
        if not self._vary_seed and not any(isinstance(message.content, list) for message in call.messages):
            return call
        content = identity.content_of(call)
        if identity.request_key(self._identity, call, content) != row.key:
            raise BadRequestError("a file that the row names has changed since the run began. Run it again.")
        if self._vary_seed and "seed" in call.settings:
            call.settings["seed"] = identity.varied_seed(call.settings["seed"], content, row.occurrence)
        return call


class Planner:
    def __init__(self, requests: Requests, *, conversations: bool) -> None:
        self._requests = requests
        self._conversations = conversations
        self._columns: dict[str, None] = {}
        self._first_problem: str | None = None
        self._choices = 1
        self.models: set[str | None] = set()

    def write(self, journal: Journal, rows: Rows, limit: int | None, on_row: Callable[[], None]) -> dict[str, Any]:
        """Inside a transaction, which must be rolled back if this raises. Returns the plan's facts."""
        self._requests.check_job()
        if rows.columns:
            self._columns = dict.fromkeys(rows.columns)
            self._check_columns(rows.name)
        had_rows = journal.has_rows
        journal.replace_rows(self._planned(rows, limit, on_row))
        if had_rows and not journal.has_rows:
            raise ConfigError(f"no rows were read from {rows.name}, so the earlier output is kept. Check the input.")
        if self._columns:
            self._check_columns(rows.name)
        if self._first_problem is not None and not self.models:
            raise ConfigError(f"no row of {rows.name} gives a request. {self._first_problem}")
        plan = {
            "id": os.urandom(8).hex(),
            "columns": list(self._columns),
            "choices": self._choices,
            "conversations": self._conversations,
            "schema": rows.schema and base64.b64encode(rows.schema).decode(),
        }
        journal.set_plan(plan)
        return plan

    def _planned(self, rows: Rows, limit: int | None, on_row: Callable[[], None]) -> Iterator[PlannedRow]:
        for number, row in enumerate(itertools.islice(_read(rows), limit), 1):
            on_row()
            if not row.data.keys() <= self._columns.keys() and len(self._columns) < _MOST_COLUMNS:
                self._columns.update(dict.fromkeys(row.data))
            yield self._plan_row(number, row)

    def _plan_row(self, number: int, row: Row) -> PlannedRow:
        requests = self._requests
        id, packed = jsontext.dumps(requests.prompter.id_of(row.data, number)), pack(row.data)
        try:
            if row.error is not None:
                raise BadRequestError(row.error)
            prompt, call = requests.prepare(row.data)
            key = requests.key(call)
        except InferError as error:
            error.message = row.error or f"Line {row.line}: {error.message}"
            self._first_problem = self._first_problem or error.message
            problem = jsontext.dumps(records.failure_record(records.error_fields(error)))
            return PlannedRow(number, id, packed, None, problem, None)
        if call.model is None:
            requests.find_model(call)
            key = requests.key(call)
        self.models.add(call.model)
        self._choices = max(self._choices, call.settings.get("n", 1))
        conversation = pack({"messages": prompt.conversation}) if self._conversations else None
        return PlannedRow(number, id, packed, conversation, None, key)

    def _check_columns(self, source: str) -> None:
        for name, flag in self._requests.prompter.wanted.items():
            if find_column(self._columns, name) is None:
                braces = "" if flag.endswith("column") else " For a brace that is only text, write {{ or }}."
                raise ConfigError(
                    f"{flag}, for {source}: {unknown_name('column', name, list(self._columns)[:50])}{braces}"
                )


def _read(rows: Rows) -> Iterator[Row]:
    """So that a failure of the caller's own files is not taken for one of the journal."""
    try:
        yield from rows
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"reading {rows.name} failed, and nothing was sent: {error}") from error
