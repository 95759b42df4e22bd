"""A limit that rests after a cut, and then rises in ever larger steps, as in CUBIC.

Each time that a rise ends in a cut to about the same value, it trusts that value more, and rests for longer.
"""

import math

_LEAST_STEP, _MOST_STEP = 0.007, 0.8
_LEAST_TRUST = 0.06
_REST_REQUESTS, _REST_PAUSES, _MOST_REST_SECONDS = 300, 36, 300.0
"""The rest at full trust. A step that may pause everyone waits for many times the length of that pause."""


class Ceiling:
    def __init__(self, value: float = math.inf) -> None:
        self.value = value
        self.before_step: float | None = None
        """The value before the last step, if there has been one since the last cut."""
        self._step, self._trust, self._cut_to = _MOST_STEP, _LEAST_TRUST, math.inf
        self._requests = self._rests_until = 0.0

    @property
    def is_set(self) -> bool:
        return self.value < math.inf

    def cut(self, value: float, now: float, wait: float) -> None:
        if abs(value / self._cut_to - 1) > 0.3:
            self._trust = _LEAST_TRUST
        elif self.before_step:
            self._trust = min(3 * self._trust, 1)
        self.value = self._cut_to = value
        self.before_step, self._step = None, max(self._step / 6, _LEAST_STEP)
        self._requests = -self._trust * _REST_REQUESTS
        self._rests_until = now + min(self._trust * _REST_PAUSES * wait, _MOST_REST_SECONDS)

    def passed(self, now: float) -> None:
        """A request has gone at this limit. A step comes after each round trip of a cap, and each second of a rate."""
        self._requests += 1
        if self._requests >= max(self.value, 3) and now >= self._rests_until:
            self.before_step, self.value = self.value, self.value * (1 + self._step)
            self._requests, self._step = 0, min(1.1 * self._step, _MOST_STEP)
