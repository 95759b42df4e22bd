"""What a server's rate-limit headers say is left."""

import datetime
import re
import time
from collections.abc import Mapping

_HEADERS = {
    "requests": [
        ("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"),
        ("anthropic-ratelimit-requests-remaining", "anthropic-ratelimit-requests-reset"),
        ("x-ratelimit-remaining", "x-ratelimit-reset"),
        ("ratelimit-remaining", "ratelimit-reset"),
    ],
    "tokens": [
        ("x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"),
        ("anthropic-ratelimit-tokens-remaining", "anthropic-ratelimit-tokens-reset"),
    ],
}
_DURATION = re.compile(r"(?:([\d.]+)h)?(?:([\d.]+)m(?!s))?(?:([\d.]+)s)?(?:([\d.]+)ms)?")
_LONGEST_WAIT = 60.0
"""A budget refills bit by bit, so after this long a request is worth trying whatever the reset time."""


class Allowance:
    """Counts requests or tokens against the server's latest word, until that word's reset time."""

    def __init__(self, unit: str) -> None:
        self._headers = _HEADERS[unit]
        self.spent = 0
        self._ceiling = 0.0
        self._expires = 0.0
        self._heard_at = -1

    def ready_at(self, amount: int) -> float:
        return self._expires if self.spent + amount > self._ceiling else 0

    def hear(self, headers: Mapping[str, str], spent_then: int, now: float) -> None:
        """`spent_then` is `spent` just after this reply's request went: the server had seen none of the later ones."""
        for remaining, reset in self._headers:
            if remaining in headers and spent_then > self._heard_at:
                try:
                    left, wait = float(headers[remaining]), _seconds_until(headers.get(reset, ""))
                except (ValueError, OverflowError):
                    continue
                if left >= 0 and wait >= 0:
                    self._heard_at, self._ceiling = spent_then, spent_then + left
                    self._expires = now + min(wait, _LONGEST_WAIT)
                    return


def _seconds_until(reset: str) -> float:
    """From a duration like "6m0s", a number of seconds, a Unix time, or an RFC 3339 time. Raises ValueError."""
    if reset[-1:].islower() and (parts := _DURATION.fullmatch(reset)):
        return sum(float(part or 0) * unit for part, unit in zip(parts.groups(), (3600, 60, 1, 0.001), strict=True))
    if ":" in reset:
        return datetime.datetime.fromisoformat(reset).timestamp() - time.time()
    number = float(reset)
    return number / 1000 - time.time() if number > 1e12 else number - time.time() if number > 1e9 else number
