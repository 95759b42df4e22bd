"""How many requests to keep with a server that queues them.

As in BBR, the size is a gain times what the server works on at once. That number is the load times the base pace over
the present pace, where a pace is in seconds a token, and the base is the pace with no queue. So the size multiplies
each round trip while latency is flat, and stops when throughput is.

The base starts as the best pace seen. That is too hopeful of a server that batches, is noisy or has changed. So each
round of answers is compared with an earlier one at another size, and the throughputs correct the base.
"""

import math
from dataclasses import dataclass

_START = 16
_GAIN, _MOST_GAIN = 3, 4.5
"""Between the two, the size stays as it is."""
_LEAST_GAIN = 1.15
"""Even near a time limit. With no margin, any error in the base would shrink the size for ever."""
_HARMLESS_WAIT = 0.05
"""Seconds of queue on top of the gain, since the client itself has such delays."""
_LONGEST_LATENCY = 400.0
"""Well within the default time limit."""
_LEAST_ROUND = 22


@dataclass(slots=True)
class _Answers:
    count: float = 0
    seconds: float = 0
    tokens: float = 0
    loads: float = 0

    def add(self, seconds: float, tokens: float, load: int, kept: float = 1) -> None:
        self.count = self.count * kept + 1
        self.seconds = self.seconds * kept + seconds
        self.tokens = self.tokens * kept + tokens
        self.loads = self.loads * kept + load

    @property
    def pace(self) -> float:
        return self.seconds / self.tokens

    @property
    def load(self) -> float:
        return self.loads / self.count


class QueueLimit:
    def __init__(self) -> None:
        self.size: float = _START
        self.latency = 0.0
        self._base_pace = math.inf
        self._longest_latency = _LONGEST_LATENCY
        self._timed_out_at = -math.inf
        self._recent, self._round, self._round_size = _Answers(), _Answers(), _LEAST_ROUND
        self._earlier_round: _Answers | None = None

    def answered(self, latency: float, tokens: float, load: int, places: int, *, is_full: bool) -> None:
        recent, latency = self._recent, max(latency, 1e-6)  # a coarse clock can give zero
        recent.add(latency, tokens, load, kept=1 - 1 / max(places / 4, _LEAST_ROUND))
        self.latency, pace = recent.seconds / recent.count, recent.pace
        self._base_pace = min(self._base_pace, pace * (1 + 0.3 / recent.count))  # the first to answer are the quickest
        self._round.add(latency, tokens, load)
        if self._round.count >= self._round_size:
            self._end_round(self._round)
            self._round, self._round_size = _Answers(), max(places, _LEAST_ROUND)

        share = self._base_pace / pace
        working, unqueued_latency = max(max(load, recent.load) * share, 1), self.latency * share
        extra, safe_gain = _HARMLESS_WAIT / unqueued_latency, max(self._longest_latency / unqueued_latency, _LEAST_GAIN)
        if self.size > working * min(_MOST_GAIN + extra, safe_gain):
            self.size = max(self.size - 0.6, 1)
        elif self.size < working * min(_GAIN + extra, safe_gain) and is_full and recent.count > 4:
            self.size += _GAIN - 1  # not after the very first answers, in which a queue does not show yet

    def timed_out(self, now: float, latency: float, places: int) -> None:
        if now - latency >= self._timed_out_at:  # or else it was sent before the last cut, and is of the same burst
            self.size, self._timed_out_at, self._longest_latency = max(places / 2, 1), now, latency / 3

    def _end_round(self, latest: _Answers) -> None:
        self._longest_latency = min(self._longest_latency * 1.01, _LONGEST_LATENCY)
        self._compare(latest)
        self._base_pace = max(self._base_pace, latest.pace / latest.load)  # it works on one at least
        if latest.load <= _MOST_GAIN and 2 * self.latency < self._longest_latency:
            # The size cannot halve again, so only a larger one can show whether there is a queue.
            self._base_pace = max(self._base_pace, latest.pace / 2)

    def _compare(self, latest: _Answers) -> None:
        earlier = self._earlier_round = self._earlier_round or latest
        narrow, wide = sorted((earlier, latest), key=lambda answers: answers.load)
        if wide.load < 1.4 * narrow.load:
            return
        speedup = (wide.load / wide.pace) / (narrow.load / narrow.pace)
        if speedup > 1 + 1.3 / math.sqrt(min(narrow.count, wide.count)):  # more than chance would give
            self._base_pace = narrow.pace
        elif narrow is latest:  # shrinking has cost little, so the size halves again
            self._base_pace = min(self._base_pace, narrow.pace / (2 * _MOST_GAIN))
            if speedup > 1:
                return  # the next round is compared with the same one, so that small losses add up
        self._earlier_round = latest
