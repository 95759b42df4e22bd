"""How requests arrive, and what a good answer is."""

import math
from dataclasses import KW_ONLY, dataclass

from infermux import ConfigError

MOST_IN_FLIGHT = 65_536
"""One address has no more ports to connect from."""
MOST_RATE = 1e6


@dataclass(frozen=True, slots=True)
class Concurrency:
    """A closed loop: this many requests at once, each replaced as it ends. With 1, one at a time."""

    streams: int

    def __post_init__(self) -> None:
        check_count("the concurrency", self.streams, most=MOST_IN_FLIGHT)


@dataclass(frozen=True, slots=True)
class Throughput:
    """Full throughput: a closed loop that is meant to be wider than the server, so that it always has work waiting."""

    streams: int = 512

    def __post_init__(self) -> None:
        check_count("the streams of a throughput load", self.streams, most=MOST_IN_FLIGHT)


@dataclass(frozen=True, slots=True)
class Rate:
    """An open loop: requests start on a schedule, however many are still in flight."""

    per_second: float
    _: KW_ONLY
    poisson: bool = False
    """Whether the gaps are random, as those between independent users are, or all equal."""

    def __post_init__(self) -> None:
        check_number("the rate", self.per_second, most=MOST_RATE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sweep:
    """A search for the highest `Rate` that meets the `Limits`."""

    poisson: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """A request is good if it succeeds within these. A run meets them if `attainment` of its requests are good."""

    ttft_ms: float | None = None
    itl_ms: float | None = None
    """On the mean of a request's gaps."""
    attainment: float = 0.95

    def __post_init__(self) -> None:
        if self.ttft_ms is None and self.itl_ms is None:
            raise ConfigError("there is no limit. Give one on the time to first token, or on the inter-token latency.")
        for what, limit in (("time to first token", self.ttft_ms), ("inter-token latency", self.itl_ms)):
            if limit is not None:
                check_number(f"the limit on the {what}", limit)
        check_number("the attainment", self.attainment, most=1)


Load = Concurrency | Throughput | Rate


def check_count(what: str, value: object, *, least: int = 1, most: int | None = None) -> None:
    if type(value) is not int or value < least or (most is not None and value > most):
        allowed = f"{least} or more" if most is None else f"from {least} to {most:,}"
        raise ConfigError(f"{what} must be a whole number, {allowed}; not {value!r}.")


def check_number(what: str, value: object, *, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= most or value == math.inf:
        allowed = "" if most == math.inf else f" and at most {most:,.0f}"
        raise ConfigError(f"{what} must be a number above 0{allowed}; not {value!r}.")
