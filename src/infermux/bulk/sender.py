"""Sending a journal's unanswered rows.

A row keeps its place in the pipeline until its outcome is committed, so a kill loses only rows that were in flight.
A failure is a row's own, and the run goes on, unless every row would meet it.
"""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Iterator

from infermux.bulk import records
from infermux.bulk.budget import Budget
from infermux.bulk.interrupts import Interrupts
from infermux.bulk.journal import Journal, Outcome, PendingRow
from infermux.bulk.plan import Requests
from infermux.bulk.prices import Prices
from infermux.bulk.progress import Progress
from infermux.engine import estimate
from infermux.engine.call import Call
from infermux.engine.pipeline import Pipeline
from infermux.errors import (
    AuthenticationError,
    ConfigError,
    ConnectError,
    InferError,
    NotFoundError,
    ProtocolError,
    QuotaError,
    RateLimitError,
)
from infermux.protocol import ChatCompletionResponse, jsontext
from infermux.runtime.base import NEVER, run_blocking

_POLL = 0.2
_GRACE = 2.0
"""Seconds that answers in flight get after a signal, if nobody is there to send a second."""
_SUSPICIOUS = (AuthenticationError, ConnectError, NotFoundError, ProtocolError, RateLimitError)
_MOST_IN_A_ROW = 20
"""Failures of those kinds, with no answer between them, that show the fault to be the job's."""
_OUTAGE = 30.0
"""Seconds to go on trying a server that has answered before, as after a laptop wakes."""
_WORTH_ANOTHER_PASS = ("ConnectError", "RateLimitError")

_Tag = tuple[PendingRow, Call, float]


class Sender:
    def __init__(
        self,
        journal: Journal,
        requests: Requests,
        prices: Prices,
        budget: Budget,
        interrupts: Interrupts,
        progress: Progress,
    ) -> None:
        self.fault: InferError | None = None
        """What stopped the run early."""
        self.out_of_budget = False
        self._journal = journal
        self._requests = requests
        self._prices = prices
        self._budget = budget
        self._interrupts = interrupts
        self._progress = progress
        self._in_a_row = 0
        self._most_open = NEVER
        self._answered_at = -NEVER
        self._failures: Counter[str] = Counter()

    def run(self, concurrency: int | None) -> None:
        self._most_open, mark = self._journal.keep_reserve(), self._journal.mark
        retries = self._requests.engine.options.max_retries > 0
        began = time.monotonic()
        self._pass(self._journal.pending(), concurrency)
        while retries and not (self.out_of_budget or self._interrupts.count or self._journal.disk_is_full):
            if self.fault is not None:
                again = self.fault.retryable and time.monotonic() < self._answered_at + _OUTAGE
            else:
                again = self._answered_at >= began and any(self._failures[name] for name in _WORTH_ANOTHER_PASS)
            if not again:
                return
            self.fault, self._in_a_row, began = None, 0, time.monotonic()
            self._failures.clear()
            self._pass(self._journal.pending(mark, _WORTH_ANOTHER_PASS), concurrency)

    def _pass(self, rows: Iterator[PendingRow], concurrency: int | None) -> None:
        engine = self._requests.engine
        pipeline: Pipeline[_Tag] = Pipeline(engine, engine._blocking, concurrency)
        held: tuple[PendingRow, Call] | None = None
        give_up_at, told = NEVER, False
        self._budget.forget_reservations()
        with contextlib.closing(pipeline):
            while True:
                if self.fault or self._interrupts.count or self._journal.disk_is_full:
                    pipeline.withdraw_waiting()
                else:
                    held = self._fill(pipeline, rows, held)
                    self.out_of_budget = held is not None and not pipeline
                if self._interrupts.count > 1:
                    give_up_at = 0
                elif self._interrupts.count and not told:
                    told = True
                    give_up_at = NEVER if self._progress.tell_of_wait() else time.monotonic() + _GRACE
                last_look = time.monotonic() >= give_up_at
                if not pipeline:
                    return
                self._save(run_blocking(pipeline.take(0 if last_look else time.monotonic() + _POLL)))
                if last_look:
                    return

    def _fill(
        self, pipeline: Pipeline[_Tag], rows: Iterator[PendingRow], held: tuple[PendingRow, Call] | None
    ) -> tuple[PendingRow, Call] | None:
        """Returns the row that the budget holds back, if any."""
        while pipeline.has_room and len(pipeline) < self._most_open:
            if held is None:
                row = next(rows, None)
                if row is None:
                    return None
                try:
                    held = row, self._requests.call_for(row)
                except InferError as error:
                    self._write([self._outcome(row, error, None)], 0, [row])
                    continue
            row, call = held
            reserved = self._budget.reserve(call)
            if reserved is None:
                return held
            pipeline.submit((row, call, reserved), call)
            held = None
        return held

    def _save(self, ended: list[tuple[_Tag, ChatCompletionResponse | InferError]]) -> None:
        outcomes, spent = [], 0.0
        for (row, call, reserved), result in ended:
            response, cost, charge = records.paid_for(result), None, None
            if response is not None:
                usage, price = response.usage, functools.partial(self._prices.cost, call.model)
                charge = cost = price(usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens)
                if cost is None and self._prices.of(call.model):
                    charge = price(estimate.prompt_tokens(call), 0, estimate.written_tokens(response))
            self._budget.settle(reserved, charge)
            spent += charge or 0
            outcomes.append(self._outcome(row, result, cost))
            self._judge(row, result)
        if outcomes:
            self._write(outcomes, spent, [tag[0] for tag, _ in ended])

    def _write(self, outcomes: list[Outcome], spent: float, rows: list[PendingRow]) -> None:
        self._journal.save(outcomes, spent)
        self._progress.saved(outcomes, sum(row.failed_in_this_run for row in rows))

    @staticmethod
    def _outcome(row: PendingRow, result: ChatCompletionResponse | InferError, cost: float | None) -> Outcome:
        record = jsontext.dumps(records.record_of(result, cost))
        failure = type(result).__name__ if isinstance(result, InferError) else None
        response = records.paid_for(result)
        if response is None:
            return Outcome(row.key, row.occurrence, failure, None, None, None, record, None)
        usage, reply = response.usage, response.message
        message = jsontext.dumps(reply.to_dict()) if reply.origin else None
        counts = (
            None if count is None else min(count, 2**53) for count in (usage.prompt_tokens, usage.completion_tokens)
        )
        return Outcome(row.key, row.occurrence, failure, next(counts), next(counts), cost, record, message)

    def _judge(self, row: PendingRow, result: ChatCompletionResponse | InferError) -> None:
        if not isinstance(result, InferError):
            self._in_a_row, self._answered_at = 0, time.monotonic()
            return
        self._failures[type(result).__name__] += 1
        # A row that fails as it did before has a reason of its own, and so has one too large for a rate limit.
        own = not result.retryable and (row.failure == type(result).__name__ or isinstance(result, RateLimitError))
        if isinstance(result, _SUSPICIOUS) and not own:
            self._in_a_row += 1
        hopeless = isinstance(result, QuotaError | ConfigError) or result.status == 401
        if hopeless or (isinstance(result, _SUSPICIOUS) and self._in_a_row >= _MOST_IN_A_ROW):
            self.fault = result if hopeless else self.fault or result
