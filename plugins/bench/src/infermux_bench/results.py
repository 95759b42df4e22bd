"""What was measured. The fields are those of the JSON and the CSV, where they are only ever added to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from infermux_bench.loads import Limits

LoadKind = Literal["concurrency", "throughput", "constant", "poisson"]
Ending = Literal["requests", "duration", "errors", "interrupt"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """A distribution. Percentiles lie between the two nearest values, in proportion."""

    count: int
    mean: float
    min: float
    p50: float
    p90: float
    p95: float
    p99: float
    max: float


@dataclass(slots=True, kw_only=True)
class Sample:
    """One request. Its times count from when it was due, and what is not known is None."""

    index: int
    id: str | None = None
    outcome: Literal["success", "error", "unfinished"]
    start_s: float
    """When it was due, from the start of its run."""
    slip_ms: float
    """How much later than that the client sent it."""
    latency_ms: float
    """Until it ended, failed or was cut off."""
    ttft_ms: float | None = None
    ttfat_ms: float | None = None
    itl_ms: float | None = None
    """The mean of its gaps."""
    tpot_ms: float | None = None
    chunks: int = 0
    """Those with output."""
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None
    tokens_estimated: bool = False
    asked_prompt_tokens: int | None = None
    asked_output_tokens: int | None = None
    good: bool | None = None
    """None with no limits, or if it was cut off while still within them."""
    finish_reason: str | None = None
    attempts: int = 1
    provider: str | None = None
    request_id: str | None = None
    error: str | None = None
    status: int | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ErrorKind:
    """The failures of one type and HTTP status, with the message of the first."""

    type: str
    status: int | None
    count: int
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientLoad:
    """How hard the client itself worked."""

    cpu_share: float
    """Of one core, in the thread that sends and reads."""
    stalled_share: float
    """Of the run's time, in which that thread was more than 10 ms late."""
    loop_lag_ms: Stats | None
    slip_ms: Stats | None
    """None in a closed loop, which has no schedule."""


@dataclass(slots=True, kw_only=True)
class Run:
    """One load on one target. Distributions are over the successes, and None if those gave no value."""

    target: str
    provider: str
    model: str | None
    base_url: str | None
    started_at: str
    load: LoadKind
    concurrency: int | None
    rate: float | None
    sweep: bool
    """Whether a sweep chose the load."""
    warmup: int
    seed: int
    stopped_by: Ending
    duration_s: float
    requests: int
    successes: int
    errors: int
    unfinished: int
    peak_in_flight: int
    requests_per_s: float | None
    prompt_tokens_per_s: float | None
    output_tokens_per_s: float | None
    limits: Limits | None
    goodput_per_s: float | None
    attainment: float | None
    meets_limits: bool | None
    latency_ms: Stats | None
    ttft_ms: Stats | None
    ttfat_ms: Stats | None
    itl_ms: Stats | None
    tpot_ms: Stats | None
    prompt_tokens: Stats | None
    output_tokens: Stats | None
    reasoning_tokens: Stats | None
    cached_tokens: Stats | None
    tokens_estimated: bool
    """Whether the server gave no counts for some of the successes."""
    asked_prompt_tokens: int | None
    asked_output_tokens: int | None
    """None if no limit was sent, or the requests had different ones."""
    ignore_eos: bool
    error_kinds: list[ErrorKind]
    client: ClientLoad
    warnings: list[str]
    samples: list[Sample] = field(default_factory=list, repr=False, compare=False)
    """Left out of the JSON."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepResult:
    target: str
    highest_rate: float | None
    """The highest that met the limits."""
    missed_rate: float | None
    """The lowest that missed them. If None, the server may take more than `highest_rate`."""


def stats(values: Iterable[float | None]) -> Stats | None:
    known = sorted(value for value in values if value is not None)
    if not known:
        return None

    def at(share: float) -> float:
        place = share * (len(known) - 1)
        below, above = known[math.floor(place)], known[math.ceil(place)]
        return round(below + (above - below) * (place % 1), 3)

    mean = round(math.fsum(known) / len(known), 3)
    return Stats(
        count=len(known), mean=mean, min=at(0), p50=at(0.5), p90=at(0.9), p95=at(0.95), p99=at(0.99), max=at(1)
    )
