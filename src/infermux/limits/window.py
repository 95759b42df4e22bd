"""How hard to press a server that has not said what it can take. No I/O and no clock: the time is passed in.

A server limits requests in flight, or their rate, or it queues them; and some refuse at random.

- The window grows by half each round, until there is a refusal or answers slow to 2.5 times their best.
- A refusal takes one place away, so a burst of them leaves exactly the number that the server accepted.
- If refusals go on after that, the limit is a rate. What the server accepted from one spell of refusals to the next is
  then the rate to keep to.
- More is tried only after a quiet stretch, a little at first, and faster while it works.
- Lone refusals that no such try explains are not about load. Their share is learnt and then ignored.
"""

import math

_START = 16
_FAST = 0.5
_SLOWDOWN = 2.5
_QUIET_ANSWERS = 100
_QUIET_PER_PAUSE = 25
"""A try that may pause everyone waits this many times the length of that pause."""
_MOST_QUIET_SECONDS = 300.0
_LEAST_RATE = 0.5


class Window:
    def __init__(self, most: int) -> None:
        self._size: float = min(_START, most)
        self._most = most
        self._quick_below = math.inf
        self._rate = math.inf
        self._accepted = _AcceptedRate()
        self._pace = _Pace()
        self._noise = _Noise()
        self._cut_at = self._judged_at = -math.inf
        self._refusals = 0
        """In the present spell."""
        self._streak = 0
        """Answers to requests that were sent since the last refusal."""
        self._busiest = 0
        """The most that were in flight at any of those answers."""
        self._proven = 0.0
        """The same over a long time."""
        self._quiet_until = 0.0
        self._tries = 0
        """Steps beyond what is known to work."""
        self._widened = True
        self._quickened = False
        """Whether the window, and the rate, have risen since the last refusal."""

    @property
    def places(self) -> int:
        return int(self._size)

    def started(self) -> float:
        """The seconds to leave before the next start."""
        self._accepted.count += 1
        self._noise.started()
        return 1 / self._rate

    def answered(self, now: float, latency: float, tokens: int, *, in_flight: int) -> None:
        """`in_flight` counts this request."""
        self._pace.add(latency, tokens, self.places)
        if now - latency >= self._cut_at:
            self._streak += 1
            self._busiest = max(self._busiest, in_flight)
        self._proven = max(self._proven * 0.9995, in_flight)
        may_try = self._streak > _QUIET_ANSWERS and now >= self._quiet_until
        if self._rate < math.inf:
            self._raise_rate(may_try)
        if in_flight >= self.places and not self._pace.slowed:
            self._widen(may_try and self._streak > self.places)

    def _widen(self, may_try: bool) -> None:
        before = self.places
        if self._size < self._quick_below:
            self._size = min(self._size + _FAST, self._quick_below, self._most)
        elif may_try:
            self._tries += 1
            scale = max(self._size, 8)
            self._size = min(self._size + min(2 ** min(self._tries / scale, 20) / scale, _FAST), self._most)
        self._widened |= self.places > before

    def _raise_rate(self, may_try: bool) -> None:
        known = self._accepted.rate
        safe = 0.98 * known if known < math.inf else self._quick_below / self._pace.latency
        if self._rate < safe and self._streak:
            self._rate, self._quickened = min(self._rate * 2, safe), True
        elif may_try:
            self._tries += 1
            self._rate *= 1 + min(2 ** min(self._tries / 25, 20) / 10_000, 0.03)
        if self._rate * self._pace.latency > 2 * self._size:
            self._rate = math.inf  # the window is what holds requests back

    def refused(self, now: float, latency: float, wait: float | None, *, in_flight: int, is_rate_limit: bool) -> None:
        self._accepted.count -= 1
        if in_flight <= self._proven + 0.5 and self._noise.explains_refusal():
            return
        provoked = self._tries > 0 or bool(wait) or (self._rate < math.inf and in_flight > self._busiest > 0)
        if self._noise.proves_noise(provoked=provoked, since_cut=now - latency >= self._cut_at):
            self._size, self._rate, self._accepted = max(self._size, self._proven), math.inf, _AcceptedRate()
            self._streak, self._refusals = _QUIET_ANSWERS, 0
            return
        if self._streak >= 3 or self._quickened or not self._refusals:
            self._accepted.spell(now)
            self._refusals = 0
        if self._widened or not self._refusals:
            self._quick_below = self._size // 2  # if the spell cuts deeper than this, it climbs straight back
            # A wider window is the first suspect, so the rate is left alone until a later request is refused too.
            self._judged_at = now if self._widened and self._rate == math.inf else -math.inf
        if self._streak >= 10 and in_flight > self._busiest:
            self._size, self._rate = min(self._size, in_flight), math.inf  # only this many at once was too many
        elif is_rate_limit and self._pace.latency and now - latency >= self._judged_at:
            rate = min(self._rate, self._size / self._pace.latency)
            self._rate = max(rate * (0.7 if self._refusals else 0.9), min(rate, _LEAST_RATE))
            self._judged_at = now
        needed = 1 if self._rate == math.inf else 1.2 * self._rate * self._pace.latency + 1
        self._size = max(self.places - 1, min(needed, self._size))
        self._refusals += 1
        self._cut_at, self._streak, self._busiest, self._tries = now, 0, 0, 0
        self._widened = self._quickened = False
        self._quiet_until = now + min((wait or 0) * _QUIET_PER_PAUSE, _MOST_QUIET_SECONDS)


class _AcceptedRate:
    """A server's budget is empty whenever a spell of refusals begins, so what it took in between is its rate."""

    def __init__(self) -> None:
        self.count = 0
        self.rate = math.inf
        self._since: float | None = None
        self._requests = self._seconds = 0.0

    def spell(self, now: float) -> None:
        if self._since is not None and now > self._since:
            self._requests = self._requests / 4 + max(self.count, 0)
            self._seconds = self._seconds / 4 + now - self._since
            self.rate = max(self._requests / self._seconds, _LEAST_RATE)
        self._since, self.count = now, 0


class _Pace:
    """Seconds per token, now and at its best. A server that queues what it cannot take shows it only here."""

    def __init__(self) -> None:
        self.latency = 0.0
        self.slowed = False
        self._seconds = self._tokens = self._weight = 0.0
        self._count = 0
        self._best = math.inf

    def add(self, latency: float, tokens: int, places: int) -> None:
        kept = 1 - 1 / max(places / 2, _START)
        self._seconds = self._seconds * kept + latency
        self._tokens = self._tokens * kept + tokens + 10  # the prompt takes time too
        self._weight = self._weight * kept + 1
        self.latency = self._seconds / self._weight
        self._count += 1
        if self._count >= _START:
            self._best = min(self._best, self._seconds / self._tokens)
            self.slowed = places >= _START and self._seconds / self._tokens > self._best * _SLOWDOWN


class _Noise:
    """Refusals that have nothing to do with load."""

    def __init__(self) -> None:
        self._share = self._allowance = 0.0
        self._evidence = self._starts = self._refusals = self._since_last = 0

    def started(self) -> None:
        self._starts += 1
        self._since_last += 1
        if self._share:
            self._allowance = min(self._allowance + 2 * self._share, 8)
            self._share *= 0.9998  # forgotten in time, in case the guess was wrong

    def explains_refusal(self) -> bool:
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def proves_noise(self, *, provoked: bool, since_cut: bool) -> bool:
        """Weigh one more refusal."""
        alone, self._since_last = self._since_last >= 3, 0
        if not self._evidence:
            self._starts = self._refusals = 0
        self._refusals += 1
        self._evidence = max(self._evidence + (-1 if provoked or not alone else since_cut), 0)
        if self._evidence < 6:
            return False
        self._share = min(self._share + self._refusals / self._starts, 0.25)
        self._evidence, self._allowance = 0, 8
        return True
