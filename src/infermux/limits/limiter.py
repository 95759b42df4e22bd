"""The gate that an engine's requests pass, from any mix of threads and loops, first come first served."""

import contextlib
import sys
import threading
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from infermux.errors import InferError, InferTimeoutError, RateLimitError
from infermux.limits.allowance import Allowance
from infermux.limits.window import Window
from infermux.protocol import ChatCompletionResponse
from infermux.runtime.base import NEVER, Runtime, Waiter

_OVERLOADED = (503, 529)
_MOST_IN_FLIGHT = 2048
_CATCH_UP = 0.01
"""Seconds of a timer's lateness that later requests may make up for."""
_FORGET_AFTER = 120.0


class Limits(NamedTuple):
    concurrency: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    pause: float | None = None


@dataclass(slots=True, eq=False)
class Ticket:
    """One attempt's place: first in the queue, and then in flight."""

    tokens: int
    adaptive: bool
    same_account: bool = True
    """False if the request goes with another key, so that what the server says of this one does not apply to it."""
    waiter: Waiter | None = None
    wake_at: float = NEVER
    granted_at: float | None = None
    returned: bool = False
    load: int = 0
    """How many were in flight once it was granted."""
    requests_then: int = 0
    tokens_then: int = 0


class Limiter:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.window = Window(_most_in_flight())
        self.paused_until = self.answered_at = 0.0
        self.has_answered = False
        """Whether any bulk call has been answered, so that the server is worth waiting for."""
        self._holds_everyone = limits != Limits()
        # Reentrant, because the finalizer of a dropped stream returns its ticket wherever the collector runs.
        self._lock = threading.RLock()
        self._admitting = False
        # A single call must not wait behind a bulk run that only the window holds back, nor a call with another key
        # behind those that the server has paused. So each kind has a queue.
        self._queues: tuple[deque[Ticket], ...] = deque(), deque(), deque()
        self._in_flight: set[Ticket] = set()
        self._next_start = self._next_adaptive_start = self._tokens_paid_at = 0.0
        self._refunded = 0.0
        self._requests_left, self._tokens_left = Allowance("requests"), Allowance("tokens")
        self._last_used = time.monotonic()

    @property
    def holds_single_calls(self) -> bool:
        return self._holds_everyone or self.paused_until > time.monotonic()

    @property
    def forgettable(self) -> bool:
        idle_since = max(self._last_used, self.paused_until, self._next_start, self._tokens_paid_at)
        return not self._in_flight and not any(self._queues) and time.monotonic() > idle_since + _FORGET_AFTER

    ticket = Ticket

    async def acquire(self, runtime: Runtime, ticket: Ticket, until: float, *, ahead: bool) -> None:
        """Wait for the ticket's turn. However this ends, the ticket must be released. Raises TimeoutError."""
        queue = self._queues[ticket.adaptive if ticket.same_account else 2]
        with self._lock:
            queue.appendleft(ticket) if ahead else queue.append(ticket)
        while True:
            with self._lock:
                ticket.waiter = None
                self._admit()
                if ticket.granted_at is not None or ticket.returned:
                    return
                waiter = ticket.waiter = runtime.waiter()
            now = time.monotonic()
            if ticket.same_account and self.paused_until > until > now:
                raise RateLimitError(
                    "the server has asked for a pause that outlasts this call's time limit. Try again after it.",
                    retry_after=self.paused_until - now,
                )
            if now >= until:
                raise TimeoutError
            await waiter.wait(min(ticket.wake_at, until))

    def release(self, ticket: Ticket, outcome: ChatCompletionResponse | InferError | None) -> None:
        """`outcome` is None if the attempt was cancelled. A second call completes one that Ctrl-C cut short."""
        with self._lock:
            is_first, ticket.returned = not ticket.returned, True
            if is_first and ticket.granted_at is not None:
                now = self._last_used = time.monotonic()
                if outcome is not None:
                    self._learn(ticket, outcome, now - ticket.granted_at, now)
                if self.limits.pause and len(self._in_flight) == 1:
                    self._next_start = max(self._next_start, now + self.limits.pause)
            elif ticket.waiter is not None:
                ticket.waiter.wake()
            self._in_flight.discard(ticket)
            self._admit()

    def pause(self, seconds: float) -> None:
        with self._lock:
            self.paused_until = max(self.paused_until, time.monotonic() + seconds)

    def _learn(self, ticket: Ticket, outcome: ChatCompletionResponse | InferError, took: float, now: float) -> None:
        if ticket.same_account:
            self._requests_left.hear(outcome.headers, ticket.requests_then, now)
            self._tokens_left.hear(outcome.headers, ticket.tokens_then, now)
        self._settle(ticket, tokens_used(outcome))
        if ticket.adaptive:
            self._adapt(ticket, outcome, took, now)

    def _adapt(self, ticket: Ticket, outcome: ChatCompletionResponse | InferError, took: float, now: float) -> None:
        window, in_flight = self.window, len(self._in_flight)
        if isinstance(outcome, ChatCompletionResponse):
            self.answered_at = now
            if window.places == window.most < _MOST_IN_FLIGHT:
                window.most = _most_in_flight(raise_limit=True)
            window.answered(now, took, _work(outcome), load=ticket.load, in_flight=in_flight)
        elif isinstance(outcome, InferTimeoutError) and outcome.limit != "connect":
            window.timed_out(now, took)
        elif isinstance(outcome, InferTimeoutError) or is_refusal(outcome):
            window.refused(now, outcome.retry_after, load=ticket.load, in_flight=in_flight)

    def _settle(self, ticket: Ticket, used: int | None) -> None:
        tpm = self.limits.tpm
        if tpm is None or used is None:
            return
        self._tokens_paid_at += (used - ticket.tokens) * 60 / tpm
        # Time that was waited out for tokens that were never used is kept, up to a point, for later requests.
        overpaid = min((time.monotonic() - self._tokens_paid_at) * tpm / 60, ticket.tokens - used)
        if overpaid > 0:
            self._refunded = min(self._refunded + overpaid, max(tpm / 10, ticket.tokens))

    def _admit(self) -> None:
        if self._admitting:
            return
        self._admitting = True
        try:
            # Again after any progress, since a ticket may have come back in the middle.
            has_moved = True
            while has_moved:
                has_moved = False
                for queue in self._queues:
                    has_moved |= bool(queue) and self._admit_first(queue)
        finally:
            self._admitting = False

    def _admit_first(self, queue: deque[Ticket]) -> bool:
        """A ticket leaves the queue last of all, so that this can be done again if Ctrl-C cuts it short."""
        ticket, now = queue[0], time.monotonic()
        if ticket.granted_at is None and not ticket.returned:
            if (ready_at := self._ready_at(ticket)) > now:
                # Only the first in a queue keeps a timer.
                if ready_at < ticket.wake_at and ticket.waiter is not None:
                    ticket.waiter.wake()
                ticket.wake_at = ready_at
                return False
            self._grant(ticket, now)
        if ticket.waiter is not None:
            ticket.waiter.wake()
        queue.popleft()
        return True

    def _ready_at(self, ticket: Ticket) -> float:
        most = self.window.places if ticket.adaptive else self.limits.concurrency
        if most is not None and len(self._in_flight) >= most and ticket not in self._in_flight:
            return NEVER
        if not ticket.same_account:
            return max(self._next_start, self._tokens_paid_at)
        return max(
            self.paused_until,
            self._next_start,
            self._next_adaptive_start if ticket.adaptive else 0,
            self._tokens_paid_at,
            self._requests_left.ready_at(1),
            self._tokens_left.ready_at(ticket.tokens),
        )

    def _grant(self, ticket: Ticket, now: float) -> None:
        limits = self.limits
        self._in_flight.add(ticket)
        ticket.granted_at, ticket.load = now, len(self._in_flight)
        if ticket.same_account:
            ticket.requests_then = self._requests_left.spent = self._requests_left.spent + 1
            ticket.tokens_then = self._tokens_left.spent = self._tokens_left.spent + ticket.tokens
        # Evenly spaced, because servers enforce a limit for a minute over much shorter stretches.
        if limits.rpm is not None:
            self._next_start = _on_time(self._next_start, now) + 60 / limits.rpm
        if ticket.adaptive:
            gap = self.window.started(now, in_flight=ticket.load)
            self._next_adaptive_start = _on_time(self._next_adaptive_start, now) + gap
        if limits.pause is not None:
            self._next_start = max(self._next_start, now + limits.pause)
        if limits.tpm is not None:
            covered = min(self._refunded, ticket.tokens)
            self._refunded -= covered
            self._tokens_paid_at = _on_time(self._tokens_paid_at, now) + (ticket.tokens - covered) * 60 / limits.tpm


class Limiters:
    """An engine's limiters: one for each key, so that one tenant's refusal does not pause the rest."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Limiter] = {}
        self._sweep_at = 64

    def get(self, key: Hashable, limits: Limits) -> Limiter:
        limiter = self._by_key.get(key)
        if limiter is None:
            if len(self._by_key) >= self._sweep_at:
                for old in [old for old, limiter in list(self._by_key.items()) if limiter.forgettable]:
                    self._by_key.pop(old, None)
                self._sweep_at = max(64, 2 * len(self._by_key))
            limiter = self._by_key.setdefault(key, Limiter(limits))
        return limiter


def tokens_used(outcome: ChatCompletionResponse | InferError | None) -> int | None:
    """None if that is not known, so that the estimate stands."""
    if isinstance(outcome, InferError):
        return 0 if outcome.partial is None and (outcome.status or 0) >= 400 else None
    return None if outcome is None else outcome.usage.total_tokens


def is_refusal(error: InferError) -> bool:
    """Whether the server says that it has too much to do."""
    return isinstance(error, RateLimitError) or error.status in _OVERLOADED


def _work(response: ChatCompletionResponse) -> float:
    """Roughly what an answer took, in output tokens. Reading is much quicker, and every request has an overhead."""
    return (response.usage.completion_tokens or 0) + (response.usage.prompt_tokens or 0) / 50 + 10


def _on_time(due: float, now: float) -> float:
    return due if now - due < _CATCH_UP else now


def _most_in_flight(*, raise_limit: bool = False) -> int:
    """Half of the open-file limit, which is often a legacy 1,024 that a process is free to raise."""
    if sys.platform == "win32":
        return _MOST_IN_FLIGHT
    import resource

    open_files, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * _MOST_IN_FLIGHT if hard_limit < 0 else min(2 * _MOST_IN_FLIGHT, hard_limit)
    if raise_limit and 0 <= open_files < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard_limit))
            open_files = wanted
    return _MOST_IN_FLIGHT if open_files < 0 else max(min(_MOST_IN_FLIGHT, open_files // 2), 1)
