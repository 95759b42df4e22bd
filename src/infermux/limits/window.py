"""How hard to press a server that has not said what it can take. No I/O and no clock: the time is passed in.

A server that is sent too much either queues it or refuses it. `QueueLimit` follows the first and `RefusalLimits` the
second, and the window is the least that they allow. Their constants are tuned on the tests' simulated servers.
"""

from infermux.limits.queueing import QueueLimit
from infermux.limits.refusals import RefusalLimits


class Window:
    """`in_flight` always counts the request in question, and `load` is what `in_flight` was when it started."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._queue, self._refusals = QueueLimit(), RefusalLimits()
        self._update()

    def started(self, now: float, *, in_flight: int) -> float:
        """The seconds to leave before the next start."""
        return self._refusals.started(now, is_full=in_flight >= self.places)

    def answered(self, now: float, latency: float, tokens: float, *, load: int, in_flight: int) -> None:
        is_full = in_flight >= self.places  # a window that is not full proves nothing
        self._queue.answered(latency, tokens, load, self.places, is_full=is_full)
        self._refusals.answered(now, now - latency, self._queue.latency, load, is_full=is_full)
        self._update()

    def refused(self, now: float, wait: float | None, *, load: int, in_flight: int) -> None:
        self._refusals.refused(now, wait or 0, load, in_flight)
        self._update()

    def timed_out(self, now: float, latency: float) -> None:
        self._queue.timed_out(now, latency, self.places)
        self._update()

    def _update(self) -> None:
        self.places = int(min(self._queue.size, self._refusals.places, self.most))
