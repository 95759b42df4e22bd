"""From a row to its calls, and from their results to the journal: the same online and in a batch.

A row with several calls keeps each answer as a step, so a rerun goes on from the middle of it. Its first error ends it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from infermux.bulk.input.arms import Arm
from infermux.bulk.journal.entries import Outcome, PendingRow, StoredStep
from infermux.bulk.journal.journal import Journal
from infermux.bulk.output import records
from infermux.bulk.output.records import Mode, Tally
from infermux.bulk.progress import Progress
from infermux.bulk.send.cache import SharedAnswers
from infermux.calls.spending import Spending
from infermux.errors import InferError, OutputError
from infermux.generation.play import Play
from infermux.prepare.checked import ChatCall
from infermux.protocol import ChatCompletionResponse, jsontext
from infermux.replies import checks
from infermux.runtime.base import run_blocking

_LARGE_ROW = 100_000
_BYTES_TO_A_COMMIT = 2**22


@dataclass(slots=True)
class _Task:
    seed: int | None
    prefix_key: str | None = None
    play: Play[Any] = field(init=False)
    tally: Tally = field(default_factory=Tally)


class Step(NamedTuple):
    """One call to send."""

    row: PendingRow
    call: ChatCall
    number: int = 0
    task: _Task | None = None

    @property
    def is_wanted(self) -> bool:
        return self.task is None or self.task.play.outcome is None


class Recorder:
    """Nothing is in the journal until `commit`."""

    def __init__(self, journal: Journal, arms: Sequence[Arm], progress: Progress, shared: SharedAnswers | None) -> None:
        self.settled_lines: list[int] = []
        """The ids of the batch lines that the next commit takes the place of."""
        self._journal = journal
        self._arms = arms
        self._progress = progress
        self._shared = shared
        self._rows: list[PendingRow] = []
        self._outcomes: list[Outcome] = []
        self._steps: list[StoredStep] = []
        self._spent = 0.0
        self._repeats = self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._bytes >= _BYTES_TO_A_COMMIT

    def begin(self, row: PendingRow) -> list[Step]:
        """The calls that the row needs now. None if it has ended without any."""
        try:
            work = self._arms[row.arm].work_for(row)
        except InferError as error:
            self._close(row, records.record_of(error, None, "online"))
            return []
        if len(row.input) > _LARGE_ROW and self._shared is None:
            row = row._replace(input=b"")  # only a cache's key needs it again, and it would double what is in flight
        if work.script is None:
            return [Step(row, work.asks[0].call)]
        task = _Task(work.asks[-1].call.settings.get("seed"))
        task.play = Play(work.script(), functools.partial(self._recall, row, self._journal.steps_of(row), task.tally))
        return self._advance(row, task)

    def _recall(
        self, row: PendingRow, stored: dict[int, StoredStep], tally: Tally, number: int, call: ChatCall
    ) -> ChatCompletionResponse | None:
        step = stored.get(number)
        if step is None or step.request != self._arms[row.arm].key_of_call(call):
            return None
        response = ChatCompletionResponse.from_dict(jsontext.loads(step.response))
        try:
            checks.check_reply(call, response)  # for `parsed`
        except OutputError:
            return None
        tally.add(response, step.cost, step.mode)
        return response

    def end(self, step: Step, result: ChatCompletionResponse | InferError, mode: Mode) -> tuple[Spending, list[Step]]:
        """What the call is taken to have cost, and the row's next calls."""
        row, call, number, task = step
        arm = self._arms[row.arm]
        response, spending = records.paid_for(result), arm.prices.spending(call, result, mode)
        cost, charge = spending.cost, spending.counted
        self._spent += charge or 0
        estimate = charge if cost is None and arm.prices.is_known(call.model) else None
        if task is None:
            self._close(row, records.record_of(result, cost, mode, estimate), response, call.settings.get("seed"))
            return spending, []
        following, came_late = [], not step.is_wanted
        if not came_late:
            task.tally.add(response, cost, mode, estimate)
            task.play.answer(number, result)
            following = self._advance(row, task)
        # An answer that the script itself has rejected is not kept, or a rerun would reject it again.
        is_of_use = came_late or (
            isinstance(task.play.outcome, InferError | None) and not isinstance(task.play.outcome, OutputError)
        )
        if is_of_use and not isinstance(result, InferError):
            key, data = arm.key_of_call(call), jsontext.dumps(result.to_dict())
            self._steps.append(StoredStep(row.key, row.occurrence, number, key, mode, cost, data))
        return spending, following

    def _advance(self, row: PendingRow, task: _Task) -> list[Step]:
        calls = run_blocking(task.play.advance(self._arms[row.arm].stack.blocking))
        if task.play.outcome is not None:
            self._close(row, records.record_of_script(task.play.outcome, task.tally), task.tally.last, task.seed)
        return [Step(row, call, number, task) for number, call in calls]

    def _close(
        self,
        row: PendingRow,
        record: dict[str, Any],
        response: ChatCompletionResponse | None = None,
        seed: int | None = None,
    ) -> None:
        message = fingerprint = None
        if response is not None:
            fingerprint = response.extra.get("system_fingerprint")
            if response.choices and response.message.origin and record.keys().isdisjoint(("turns", "probabilities")):
                message = jsontext.dumps(response.message.to_dict())
        address = self._arms[row.arm].stack.base_url
        self._rows.append(row)
        outcome = records.outcome_of(row, record, message, seed=seed, fingerprint=fingerprint, address=address)
        self._outcomes.append(outcome)
        self._repeats += row.failed_in_this_run
        self._bytes += len(row.input) + len(outcome.record)

    def commit(self) -> None:
        if self._outcomes or self._steps or self._spent or self.settled_lines:
            self._journal.save(self._outcomes, self._spent, self._steps, self.settled_lines)
            self._progress.saved(self._outcomes, self._repeats)
            rows, outcomes = self._rows, self._outcomes
            self._rows, self._outcomes, self._steps, self.settled_lines = [], [], [], []
            self._spent, self._repeats, self._bytes = 0.0, 0, 0
            if self._shared is not None:
                self._shared.keep(zip(rows, outcomes, strict=True))
