"""Sending the unanswered rows of one engine.

A row keeps its place in the pump until its outcome is committed, so a kill loses only rows that were in flight.
"""

import functools
import time
from collections import deque

from infermux.bulk.input import prefixes
from infermux.bulk.interrupts import Interrupts
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.options import RunOptions
from infermux.bulk.progress import Progress
from infermux.bulk.send.budget import Budget
from infermux.bulk.send.groups import Placed
from infermux.bulk.send.judge import Judge
from infermux.bulk.send.queues import SMALL_GROUP, Queue
from infermux.bulk.send.recorder import Recorder, Step
from infermux.engine.base import InferEngine
from infermux.engine.pump import Pump
from infermux.engine.stack import stack_of
from infermux.errors import InferError
from infermux.prepare.checked import ChatCall
from infermux.protocol import ChatCompletionResponse
from infermux.provider.capabilities import Support
from infermux.runtime.base import NEVER, run_blocking

_POLL = 0.2
_GATHER_FOR_EACH, _LONGEST_GATHER = 0.0001, 0.025
"""Answers gather for so many seconds for each call under way, since a commit and a change of thread have a cost."""
_GRACE = 2.0
"""Seconds that answers in flight get after a signal, if nobody is there to send a second."""
_THROTTLED = 30.0
"""Seconds to go on trying a server that has answered before, and now refuses every request."""
_WORTH_ANOTHER_PASS = ("ConnectError", "RateLimitError", "ServerError")

_Tag = tuple[Step, float]


class Sender:
    def __init__(
        self,
        rows: RunRows,
        engine: InferEngine,
        recorder: Recorder,
        budget: Budget,
        judge: Judge,
        interrupts: Interrupts,
        progress: Progress,
        options: RunOptions,
    ) -> None:
        self.out_of_budget = False
        self.outlasted: float | None = None
        """The seconds that an outage was waited out for in vain."""
        self._rows, self._journal = rows, rows.journal
        self._engine, self._stack = engine, stack_of(engine)
        self._recorder = recorder
        self._budget = budget
        self._judge = judge
        self._interrupts = interrupts
        self._progress = progress
        self._options = options
        self._ready: deque[Step] = deque()
        self._most_open = NEVER

    @property
    def _must_stop(self) -> bool:
        return bool(self._judge.invalid or self.outlasted or self._interrupts.count or self._journal.disk_is_full)

    def run(self, queue: Queue) -> None:
        """Rows that failed for a passing reason get further passes, as long as each makes progress."""
        judge, began, answered_at = self._judge, self._journal.mark, -NEVER
        self._most_open = self._journal.keep_reserve()
        self._pass(queue)
        while self._stack.options.max_retries and not (self.out_of_budget or self._must_stop):
            answered_at = time.monotonic() if judge.answers else answered_at
            if judge.fault is not None:
                again = judge.fault.retryable and time.monotonic() < answered_at + _THROTTLED
            else:
                again = judge.answers > 0 and any(judge.failures[name] for name in _WORTH_ANOTHER_PASS)
            if not again:
                return
            judge.begin_pass()
            self._pass(Queue(self._rows.pending(began, _WORTH_ANOTHER_PASS)))

    def _pass(self, queue: Queue) -> None:
        stack, judge = self._stack, self._judge
        concurrency, on_wait = self._options.get("concurrency"), self._progress.on_wait
        pump = Pump(stack, stack.blocking, concurrency, on_wait=on_wait, is_run=True, witness_of=self._witness_of)
        feed, give_up_at, told = functools.partial(self._next_call, pump, queue), NEVER, False
        self._ready.clear()
        self._budget.forget_reservations()
        try:
            while True:
                if pump.outage.gave_up is not None:
                    judge.fault, self.outlasted = pump.outage.gave_up, pump.outage.patience
                if judge.fault or self._must_stop:
                    pump.withdraw_waiting()
                else:
                    run_blocking(pump.fill(feed))
                    self.out_of_budget = bool(self._ready) and not pump
                if self._interrupts.count > 1:
                    give_up_at = 0
                elif self._interrupts.count and not told:
                    told = True
                    give_up_at = NEVER if self._progress.tell_of_wait() else time.monotonic() + _GRACE
                last_look = time.monotonic() >= give_up_at
                if not pump:
                    return
                if not last_look:
                    time.sleep(min(len(pump) * _GATHER_FOR_EACH, _LONGEST_GATHER))
                self._save(queue, run_blocking(pump.take(0 if last_look else time.monotonic() + _POLL)))
                if last_look:
                    return
        finally:
            run_blocking(pump.close())

    async def _next_call(self, pump: Pump[_Tag], queue: Queue) -> tuple[_Tag, ChatCall] | None:
        """Rows under way go ahead of new ones. What the budget holds back stays ready."""
        ready = self._ready
        while self._most_open == NEVER or len(pump) < self._most_open:
            if not ready:
                if (row := queue.next(pump.places, is_a_probe=pump.outage.cause is not None)) is None:
                    return None
                ready += self._recorder.begin(row)
                if not ready:
                    queue.ended(row, None)
                    self._recorder.commit()
            elif not ready[0].is_wanted:
                ready.popleft()
            elif (reserved := self._budget.reserve(ready[0].call)) is None:
                return None
            else:
                row, call, _, task = step = ready.popleft()
                if row.occurrence or row.sample:
                    call.sample = (row.occurrence, row.sample) if row.sample else (row.occurrence,)
                if (placed := queue.group_of(row)) is not None:
                    self._mark(call, placed, is_plain=task is None)
                if task is not None:  # all the calls of a conversation go to one replica
                    call.prefix_key = task.prefix_key = task.prefix_key or call.prefix_key
                return (step, reserved), call
        return None

    def _mark(self, call: ChatCall, placed: Placed, *, is_plain: bool) -> None:
        """The row's key was made before this, so it does not change."""
        name = f"infermux-{(prefixes.chain_of(call) or b'')[: placed.shared * prefixes.LINK_BYTES][-8:].hex()}"
        if placed.size <= SMALL_GROUP:
            call.prefix_key = name
        if self._options.get("mark_prefixes") and is_plain:
            capabilities = self._engine.capabilities(call.model)
            if capabilities["prompt_cache_key"] is Support.YES:
                call.settings.setdefault("prompt_cache_key", name)
            if capabilities["prompt_cache"] is Support.YES and call.settings.setdefault("prompt_cache", True):
                prefixes.split_after(call, prefixes.LENGTHS[placed.shared])

    def _save(self, queue: Queue, ended: list[tuple[_Tag, ChatCompletionResponse | InferError]]) -> None:
        for (step, reserved), result in ended:
            was_wanted = step.is_wanted
            spending, following = self._recorder.end(step, result, "online")
            self._ready += following
            self._budget.settle(reserved, spending)
            self._judge.hear(step.row, result)
            if step.task is None or (was_wanted and not step.is_wanted):
                self._judge.row_ended(step.row, result if step.task is None else step.task.play.outcome)
            queue.ended(step.row, None if isinstance(result, InferError) or result.cached else result.usage)
        self._recorder.commit()
        self._journal.checkpoint()

    def _witness_of(self, tag: _Tag, error: InferError) -> int | None:
        row = tag[0].row
        return None if self._judge.expects(row, error) else row.source
