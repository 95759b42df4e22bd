"""How many requests to keep in flight when nobody has said. No I/O and no clock: the time is passed in.

- It grows by half each round, until the server refuses or its answers slow to a third of their best pace.
- Each refusal takes one place away, so a burst of them leaves exactly the number that the server accepted.
- After that it tries one place more only about once in a hundred answers, and faster again if that works.
- Below one place it spaces requests out, for a rate limit that is tighter than one request at a time.
- Refusals that go on at the same low rate while it shrinks are not about load. It learns that rate and ignores it.
"""

import math

_START = 16
_FAST = 0.5
_SLOWDOWN = 3
_QUIET_ANSWERS = 100
_QUIET_PAUSES = 25
"""A try that may pause everyone waits this many times the length of that pause."""
_LONGEST_QUIET = 300.0
_LONGEST_GAP = 1.0


class Window:
    def __init__(self, most: int) -> None:
        self.size: float = min(_START, most)
        self._most = most
        self._quick_below = math.inf
        """Growth is fast below this size."""
        self._streak = 0
        self._quiet_until = 0.0
        self._latency = 0.0
        self._pace = _Pace()
        self._noise = _Noise(self.size)

    @property
    def places(self) -> int:
        return max(int(self.size), 1)

    @property
    def gap(self) -> float:
        """Seconds to leave between one request's end and the next one's start."""
        return 0 if self.size >= 1 else self._latency * (1 / self.size - 1)

    def answered(self, now: float, latency: float, tokens: int, *, was_full: bool) -> None:
        self._latency += (latency - self._latency) * (0.1 if self._latency else 1)
        self._pace.add(latency, tokens, self.places)
        self._noise.answered()
        self._streak += 1
        if not was_full or self._pace.slowed:
            return
        spare_answers = self._streak - max(_QUIET_ANSWERS, self.places)
        if self.size < self._quick_below:
            step = _FAST
        elif spare_answers <= 0:
            return
        elif now < self._quiet_until:
            self._streak -= 1
            return
        else:
            rounds = spare_answers / max(self.size, 8)
            step = min(2 ** min(rounds, 20) / max(self.size, 8), _FAST)
        self.size = min(self.size + step * min(self.size, 1), self._most)
        self._noise.restart(self.size)

    def refused(self, now: float, wait: float | None, *, is_rate_limit: bool) -> None:
        if self._noise.explains_refusal():
            return
        if self._streak or self._quick_below == math.inf:
            self._quick_below = self.size / 2  # if the refusals cut deeper than this, it climbs straight back
        self._streak = 0
        self._quiet_until = now + min((wait or 0) * _QUIET_PAUSES, _LONGEST_QUIET)
        least = self._latency / (self._latency + _LONGEST_GAP) if is_rate_limit and self._latency else 1
        self.size = max(self.size - 1, self.size * 0.85, min(least, self.size))
        self.size = self._noise.refused(self.size)


class _Pace:
    """Seconds per token, now and at its best. A server that queues what it cannot take shows it only here."""

    def __init__(self) -> None:
        self._seconds = self._tokens = 0.0
        self._count = 0
        self._best = math.inf
        self.slowed = False

    def add(self, latency: float, tokens: int, places: int) -> None:
        kept = 1 - 1 / max(places / 2, _START)
        self._seconds = self._seconds * kept + latency
        self._tokens = self._tokens * kept + tokens + 10  # the prompt takes time too
        self._count += 1
        if self._count >= _START:
            self._best = min(self._best, self._seconds / self._tokens)
            self.slowed = places >= _START and self._seconds / self._tokens > self._best * _SLOWDOWN


class _Noise:
    """Refusals that have nothing to do with load. Under a real limit, shrinking makes them stop."""

    def __init__(self, size: float) -> None:
        self._share = 0.0
        self._allowance = 0.0
        self.restart(size)

    def restart(self, size: float) -> None:
        self._size, self._answers, self._refusals = size, 0, 0

    def answered(self) -> None:
        self._answers += 1
        if self._share:
            self._allowance = min(self._allowance + 2 * self._share, 5)
            self._share *= 0.999  # forgotten in time, in case the guess was wrong

    def explains_refusal(self) -> bool:
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def refused(self, size: float) -> float:
        """The size to go on with: the one before the cuts, if they have proved useless."""
        self._refusals += 1
        if self._answers < 3 * (self._refusals - 1):
            self.restart(size)
        elif self._refusals >= 6 and size <= 0.7 * self._size:
            self._share, self._allowance = self._share * 2 + self._refusals / self._answers, 5
            self._share, size = min(self._share, 0.5), self._size
            self.restart(size)
        return size
