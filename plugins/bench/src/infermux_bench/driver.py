"""Puts one load on one target, and keeps what it sees."""

import asyncio
import datetime
import itertools
import math
import random
import time
from array import array
from collections.abc import Callable, Iterator

from infermux_bench.loads import Load, Rate
from infermux_bench.plan import Plan
from infermux_bench.results import Ending, Sample
from infermux_bench.target import Target
from infermux_bench.timing import Stopwatch

_TICK = 0.01
_MOST_STARTS_AT_ONCE = 64
"""A schedule that is behind catches up in bursts of this size, so that replies are still read in between."""
_FEWEST_TO_JUDGE = 10
_HOPELESS = 20
"""After this many errors that no retry would mend, and no success, more load would only repeat them."""


class Driver:
    """Runs once. However `run` ends, each request that was sent then has a sample."""

    def __init__(self, target: Target, load: Load, plan: Plan, requests: int | None) -> None:
        self.target, self.load, self.plan = target, load, plan
        self.samples: list[Sample] = []
        self.gaps = array("d")
        """Between the chunks of the successes, in ms."""
        self.lags = array("d")
        """How late the loop was for each tick, in ms."""
        self.stopped_by: Ending = "requests"
        self.started_at = datetime.datetime.now(datetime.UTC)
        self.seconds = self.cpu_seconds = 0.0
        self.started = self.errors = self.peak = self.repeats = 0
        self._requests = math.inf if requests is None else requests
        self._successes = self._lasting_errors = 0

    async def run(self, on_tick: Callable[[], object]) -> None:
        cpu, repeats = time.thread_time(), self.target.feed.repeats
        self._on_tick, self._began = on_tick, time.monotonic()
        self._wait_for_tick()
        try:
            async with asyncio.timeout(self.plan.duration) as self._deadline, asyncio.TaskGroup() as tasks:
                if isinstance(self.load, Rate):
                    await self._keep_schedule(self.load, tasks)
                else:
                    for _ in range(int(min(self.load.streams, self._requests))):
                        tasks.create_task(self._keep_busy())
        except TimeoutError:
            self.stopped_by = "errors" if self.stopped_by == "errors" else "duration"
        except BaseException as failure:
            self.stopped_by = "interrupt"
            if isinstance(failure, BaseExceptionGroup):
                raise failure.exceptions[0] from None
            raise
        finally:
            self._ticker.cancel()
            self._note_lag()
            self.seconds, self.cpu_seconds = time.monotonic() - self._began, time.thread_time() - cpu
            self.repeats = self.target.feed.repeats - repeats
            self.samples.sort(key=lambda sample: sample.index)

    async def _keep_busy(self) -> None:
        while self.started < self._requests:
            await self._send(None)
            # A request can fail without waiting for anything, and the deadline needs a turn of the loop.
            await asyncio.sleep(0)

    async def _keep_schedule(self, rate: Rate, tasks: asyncio.TaskGroup) -> None:
        for count, offset in enumerate(_arrivals(rate, self.plan.seed)):
            if count >= self._requests:
                return
            if offset >= (self.plan.duration or math.inf):
                await asyncio.Future()  # until the deadline
            due = self._began + offset
            if (wait := due - time.monotonic()) > 0 or count % _MOST_STARTS_AT_ONCE == _MOST_STARTS_AT_ONCE - 1:
                await asyncio.sleep(wait)
            tasks.create_task(self._send(due))

    async def _send(self, due: float | None) -> None:
        request, index = self.target.feed.take(), self.started
        self.started += 1
        self.peak = max(self.peak, self.started - len(self.samples))
        watch = Stopwatch(self.target, request, time.monotonic() if due is None else due)
        try:
            await watch.run()
        finally:
            self.samples.append(watch.sample(index, self._began, self.plan.limits))
        if watch.error is None:
            self._successes += 1
            self.gaps.extend(watch.gaps())
            return
        self.errors += 1
        self._lasting_errors += not watch.error.retryable
        if self._has_too_many_errors() and not self._deadline.expired():
            self.stopped_by, self._requests = "errors", 0
            self._deadline.reschedule(0)

    def _has_too_many_errors(self) -> bool:
        if self.plan.max_error_rate is None:
            return self._lasting_errors >= _HOPELESS and not self._successes
        # Out of those started, since errors end sooner than answers and would outweigh them at first.
        return self.errors > self.plan.max_error_rate * max(self.started, _FEWEST_TO_JUDGE)

    def _wait_for_tick(self) -> None:
        self._tick_due = time.monotonic() + _TICK
        self._ticker = asyncio.get_running_loop().call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._note_lag()
        self._wait_for_tick()
        self._on_tick()

    def _note_lag(self) -> None:
        if (lag := time.monotonic() - self._tick_due) >= 0:
            self.lags.append(lag * 1000)


def _arrivals(rate: Rate, seed: int) -> Iterator[float]:
    """Seconds from the start. Every rate gets the same pattern, scaled, so that two runs differ in rate alone."""
    chance = random.Random(seed)
    gaps = (chance.expovariate(1) if rate.poisson else 1.0 for _ in itertools.count())
    return (offset / rate.per_second for offset in itertools.accumulate(gaps, initial=0.0))
