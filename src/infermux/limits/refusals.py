"""The limit that a server's refusals reveal, on either the requests in flight or their rate.

Refusals come in spells. A spell holds requests back until one that was sent after its start is answered. Then:

- If the server held as many requests as in the spells before, it limits those, and that number becomes the cap.
- Otherwise it limits the rate. Starts are spaced, and each spell lowers their rate toward what has been accepted.
- If it refuses a rate well below one that it has accepted, load is not the cause, and such refusals are ignored.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from infermux.limits.ceiling import Ceiling

_SAME_LOAD = 0.9, 1.045
"""A count of what the server holds is seldom too high, and more often too low."""
_SURE = 3
"""So many votes make a cap sure."""
_RATE_CUT, _LEAST_RATE = 0.975, 0.5
_RATE_SPELLS = 4
"""The accepted rate is measured over so many spells."""
_MOST_CREDIT = 7


class _Counts(NamedTuple):
    time: float
    starts: int
    refusals: int


@dataclass(slots=True)
class _Spell:
    began: _Counts
    first_load: int
    least_load: int
    least_in_flight: int
    refusals: int = 0
    wait: float = 0

    @property
    def held(self) -> int:
        return max(self.least_load, self.least_in_flight) - 1


class RefusalLimits:
    def __init__(self) -> None:
        self._cap, self._rate = Ceiling(), Ceiling()
        self._spell: _Spell | None = None
        self._starts = self._refusals = 0
        self._held = self._votes = 0
        """What the server held in a spell, and the balance of the spells for and against that being its cap."""
        self._rate_spells: deque[_Counts] = deque(maxlen=_RATE_SPELLS)
        self._best_rate, self._falls = 0.0, 0
        self._noise = self._credit = 0.0
        """Each start earns `_noise` of credit, and a whole credit excuses a refusal."""

    @property
    def places(self) -> float:
        return self._cap.value if self._spell is None else max(0.9 * self._spell.least_in_flight, 1)

    def started(self, now: float, *, is_full: bool) -> float:
        self._starts += 1
        self._credit = min(self._credit + self._noise, _MOST_CREDIT)
        self._noise *= 1 - 1 / 50_000  # it is forgotten in time
        if self._spell is None and not is_full:
            self._rate.passed(now)
        return 1 / self._rate.value

    def refused(self, now: float, wait: float, load: int, in_flight: int) -> None:
        self._refusals += 1
        if self._credit >= 1:
            self._credit -= 1
            return
        spell = self._spell = self._spell or _Spell(_Counts(now, self._starts, self._refusals), load, load, in_flight)
        spell.least_load, spell.least_in_flight = min(spell.least_load, load), min(spell.least_in_flight, in_flight)
        spell.refusals, spell.wait = spell.refusals + 1, max(spell.wait, wait)

    def answered(self, now: float, sent: float, latency: float, load: int, *, is_full: bool) -> None:
        if (spell := self._spell) is None:
            if is_full:
                self._cap.passed(now)
            if self._rate.is_set and load > _SAME_LOAD[1] * self._held:  # so that number was no cap
                self._votes = 0
        elif sent >= spell.began.time:
            self._spell, self._credit = None, min(150 * self._noise, _MOST_CREDIT)
            self._judge(now, spell, latency)

    def _judge(self, now: float, spell: _Spell, latency: float) -> None:
        cap, is_paced = self._cap, self._rate.is_set
        if not (cap.is_set or is_paced or self._noise):
            self._held = spell.held
        if _SAME_LOAD[0] * self._held <= spell.held <= _SAME_LOAD[1] * self._held:
            is_against = cap.is_set and not cap.before_step  # a true cap is not met while it rests
            self._votes = min(self._votes + (-1 if is_against else 1), _SURE + 1)
        elif self._votes >= _SURE and cap.is_set:  # a sure cap outlasts an odd spell, such as an outage
            self._votes -= 2
            return
        else:
            self._held, self._votes = spell.held, 0 if is_paced else -1
        # A server that allows no burst also holds only one of two requests that come together.
        if spell.held and self._votes >= (_SURE if is_paced or spell.held == 1 else 0):
            self._rate = Ceiling()
            cap.cut(spell.held, now, spell.wait)
        elif is_paced:
            self._lower_rate(now, spell)
        else:
            rate = max(spell.held or spell.first_load, 2) / latency
            self._cap, self._rate, self._best_rate = Ceiling(), Ceiling(rate), 0
            self._rate_spells = deque([spell.began], _RATE_SPELLS)

    def _lower_rate(self, now: float, spell: _Spell) -> None:
        rate, first, last = self._rate, self._rate_spells[0], spell.began
        self._rate_spells.append(last)
        starts, refusals = last.starts - first.starts, last.refusals - first.refusals
        if rate.value < 0.85 * self._best_rate and refusals < starts / 3:
            self._rate, self._noise, self._credit = Ceiling(), min(3 * refusals / starts, 0.5), _MOST_CREDIT
            return
        accepted = (starts - refusals) / max(last.time - first.time, 1e-6)
        if len(self._rate_spells) == _RATE_SPELLS:
            self._best_rate = max(self._best_rate, accepted)
        # Cuts in a row go ever deeper. Pauses lower the accepted rate, so with those it is approached more slowly.
        self._falls = 0 if rate.before_step else self._falls + 1
        deepest = rate.value * _RATE_CUT ** (spell.refusals * self._falls ** (1 if spell.wait else 2))
        wanted = rate.before_step or max(accepted * _RATE_CUT, deepest)
        rate.cut(max(min(wanted, rate.value * _RATE_CUT), _LEAST_RATE), now, spell.wait)
