"""The arguments of `bench`, checked before anything is sent."""

import itertools
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from infermux import ConfigError, ConfigLike, InferEngine, InferRequest, RequestLike
from infermux_bench.loads import Limits, Load, Sweep, check_count, check_number
from infermux_bench.prompts import Synthetic, as_request
from infermux_bench.results import Run

USUAL_SECONDS = 30.0
MOST_PROMPTS = 100_000
"""Prompts are read before the load starts, so that no reading is measured, and all of them are held in memory."""

Engines = InferEngine | Mapping[str, InferEngine]
Loads = Load | Sequence[Load] | Sweep
Prompts = Synthetic | Iterable[RequestLike]


class BenchOptions(TypedDict, total=False):
    """The keyword arguments of `bench`."""

    config: ConfigLike | None
    requests: int | None
    """A run starts this many, and waits for them."""
    duration: float | None
    """A run ends after this many seconds, and cuts off what is in flight."""
    warmup: int
    """Requests ahead of each run, under its load, that count toward nothing."""
    max_error_rate: float | None
    """A run ends once more than this share of its requests have failed."""
    limits: Limits | None
    seed: int | None
    """For synthetic prompts and Poisson arrivals. Without it, they are new each time."""
    on_run: Callable[[Run], object] | None
    """Given each run as it ends, and so also the one that an interrupt cuts short."""
    use_tqdm: bool


@dataclass(slots=True, kw_only=True)
class Plan:
    engines: Mapping[str, InferEngine]
    loads: Sequence[Load] | Sweep
    prompts: Synthetic | Sequence[InferRequest] = field(default_factory=Synthetic)
    config: ConfigLike | None = None
    requests: int | None = None
    duration: float | None = None
    warmup: int = 0
    max_error_rate: float | None = None
    limits: Limits | None = None
    seed: int = field(default_factory=lambda: random.SystemRandom().getrandbits(32))
    on_run: Callable[[Run], object] | None = None
    use_tqdm: bool = False

    def __post_init__(self) -> None:
        if self.requests is not None:
            check_count("the number of requests", self.requests)
        if self.duration is not None:
            check_number("the duration", self.duration)
        if self.max_error_rate not in (None, 0):
            check_number("the error rate, which is a share,", self.max_error_rate, most=1)
        check_count("the warm-up", self.warmup, least=0)
        if type(self.seed) is not int:
            raise ConfigError(f"the seed must be a whole number; not {self.seed!r}.")
        if not isinstance(self.limits, Limits | None):
            raise ConfigError("limits must be a Limits, like Limits(ttft_ms=500).")
        if isinstance(self.loads, Sweep) and self.limits is None:
            raise ConfigError("a sweep needs limits. Give one on the time to first token or the inter-token latency.")


def make_plan(engines: Engines, loads: Loads, prompts: Prompts | None, options: BenchOptions) -> Plan:
    """This reads `prompts`, and so may block."""
    for name in options.keys() - BenchOptions.__optional_keys__:
        raise TypeError(f"bench has no argument {name!r}. Use one of: {', '.join(BenchOptions.__annotations__)}.")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    plan = Plan(engines=_named(engines), loads=_listed(loads), **given)
    if prompts is not None:
        plan.prompts = prompts if isinstance(prompts, Synthetic) else _read(prompts, plan)
    if plan.requests is None and plan.duration is None:
        plan.duration = USUAL_SECONDS
        if not isinstance(plan.prompts, Synthetic) and not isinstance(plan.loads, Sweep):
            plan.requests = len(plan.prompts)
    return plan


def _named(engines: Engines) -> Mapping[str, InferEngine]:
    if isinstance(engines, InferEngine):
        return {engines.model or engines.name: engines}
    if isinstance(engines, Mapping) and engines and all(isinstance(one, InferEngine) for one in engines.values()):
        return {str(name): engine for name, engine in engines.items()}
    raise ConfigError("there is no engine to measure. Give one from connect(), or a dict of them by name.")


def _listed(loads: Loads) -> Sequence[Load] | Sweep:
    if isinstance(loads, Sweep):
        return loads
    listed = list(loads) if isinstance(loads, Iterable) else [loads]
    if not listed or not all(isinstance(load, Load) for load in listed):
        raise ConfigError("the load must be a Concurrency, a Rate, a Throughput, a list of those, or one Sweep.")
    return listed


def _read(prompts: Iterable[RequestLike], plan: Plan) -> list[InferRequest]:
    if isinstance(prompts, str | bytes | os.PathLike | Mapping) or not isinstance(prompts, Iterable):
        raise ConfigError("prompts must be a Synthetic or a list of requests. For a file, pass read_requests(path).")
    most = MOST_PROMPTS
    if plan.requests is not None and not isinstance(plan.loads, Sweep):
        most = min((plan.requests + max(plan.warmup, 1)) * len(plan.loads), most)
    if requests := [as_request(prompt) for prompt in itertools.islice(prompts, most)]:
        return requests
    raise ConfigError("there are no prompts. Give at least one, or leave them out for synthetic ones.")
