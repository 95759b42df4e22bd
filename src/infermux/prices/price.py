"""A model's price, and what a usage costs at it."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from infermux.errors import ConfigError
from infermux.protocol import UsageInfo
from infermux.protocol.record import unknown_name

Units = dict[str, int]
"""What was used, under the names that genai-prices has."""

_WRITE_FACTOR, _HOUR_WRITE_FACTOR = 1.25, 2
"""Over the price of input. Both Anthropic and OpenAI charge no more than this."""


class Terms(NamedTuple):
    """What a price depends on, apart from the usage."""

    time: float
    service_tier: str | None = None
    speed: str | None = None
    batch_factor: float | None = None
    """For a request in a batch: the provider's usual discount."""
    surcharge: float = 1
    """A factor on the published price, such as that for a region."""


@dataclass(frozen=True, kw_only=True)
class Price:
    """In US dollars for a million tokens. A published price shows its base rates, and `cost` knows the others too."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    web_search: float | None = None
    """For a thousand searches."""
    batch_factor: float | None = None
    """The share of the price that a request in a batch costs."""
    _published: Callable[[Units, Terms], float | None] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in _RATES:
            rate = getattr(self, name)
            is_left_out = rate is None and name not in ("input", "output")
            if not is_left_out and (type(rate) not in (int, float) or not 0 <= rate < math.inf):
                raise ConfigError(f"price: {name} must be a number, 0 or more.")

    def cost(self, usage: UsageInfo, *, service_tier: str | None = None) -> float | None:
        """Of one request, or None if the usage lacks a count or has something that this price does not cover."""
        return cost_at(self, usage, Terms(time.time(), service_tier))


_RATES = [one.name for one in dataclasses.fields(Price) if one.repr]


def as_price(given: Any, what: str = "price") -> Price | None:
    if given is None or isinstance(given, Price):
        return given
    if not isinstance(given, Mapping) or not {"input", "output"} <= given.keys():
        raise ConfigError(f"{what} needs input and output, in dollars for each million tokens.")
    if unknown := [name for name in given if name not in _RATES]:
        raise ConfigError(f"{what}: {unknown_name('rate', unknown[0], _RATES)}")
    try:
        return Price(**given)
    except ConfigError as error:
        raise ConfigError(error.message.replace("price", what, 1)) from None


def cost_at(price: Price, usage: UsageInfo, terms: Terms) -> float | None:
    if (units := _units(usage)) is None:
        return None
    if price._published is not None:
        return price._published(units, terms)
    if (usual := _at_own_rates(price, units)) is None or terms.batch_factor is None:
        return usual
    return usual * (terms.batch_factor if price.batch_factor is None else price.batch_factor)


def _units(usage: UsageInfo) -> Units | None:
    prompt, completion = usage.prompt_tokens, usage.completion_tokens
    if prompt is None or (completion is None and usage.total_tokens is None):
        return None
    # Tokens that only the total has are output, which is how Gemini's OpenAI-style API reports its thinking.
    output, cached = max(completion or 0, (usage.total_tokens or 0) - prompt), min(usage.cached_tokens or 0, prompt)
    units = {"input_tokens": prompt, "output_tokens": output}
    if not (cached or usage.cache_write_tokens or usage.reasoning_tokens or usage.billable):
        return units
    parts = {
        "cache_read_tokens": cached,
        "cache_write_tokens": min(usage.cache_write_tokens or 0, prompt - cached),
        "output_reasoning_tokens": min(usage.reasoning_tokens or 0, output),
        **(usage.billable or {}),
    }
    return units | {name: count for name, count in parts.items() if count}


def _at_own_rates(price: Price, units: Units) -> float | None:
    others = {name for name in units if not name.endswith("_tokens")}
    if others - ({"web_searches"} if price.web_search is not None else set()):
        return None
    read, written = units.get("cache_read_tokens", 0), units.get("cache_write_tokens", 0)
    for_an_hour = min(units.get("cache_write_1h_tokens", 0), written)
    rated = [
        (units["input_tokens"] - read - written, price.input, 1),
        (read, price.cached_input, 1),
        (written - for_an_hour, price.cache_write, _WRITE_FACTOR),
        (for_an_hour, price.cache_write_1h, _HOUR_WRITE_FACTOR),
        (units["output_tokens"], price.output, 1),
        (units.get("web_searches", 0) * 1000, price.web_search, 0),
    ]
    return sum(count * (price.input * factor if rate is None else rate) for count, rate, factor in rated) / 1e6
