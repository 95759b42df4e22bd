"""Who charges for a request, and the record of one charge.

A pickled response holds both, so their fields may only be added to, with defaults.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from infermux.prices.price import Price, Terms, as_price, cost_at
from infermux.protocol import UsageInfo, billing

_TICKS_IN_A_DOLLAR = 1e10


@dataclass(slots=True)
class Seller:
    provider: str
    address: str | None
    given: Price | None
    _found: dict[tuple[str | None, str | None], Price | None] = field(default_factory=dict)

    def price(self, model: str | None, answered_by: str | None = None) -> Price | None:
        """The engine's option, or else the config file's, or else the published one."""
        if self.given is not None:
            return self.given
        if (model, answered_by) not in self._found:
            self._found[model, answered_by] = self._find(model, answered_by)
        return self._found[model, answered_by]

    def _find(self, model: str | None, answered_by: str | None) -> Price | None:
        from infermux.config_file import load_config
        from infermux.prices.published import published_price

        names = [name for one in (model, answered_by) if one for name in (one, one.removeprefix("models/"))]
        configured = load_config().prices
        for key in (*(key for name in names for key in (f"{self.provider}:{name}", name)), self.provider):
            if key in configured:
                return as_price(configured[key], f"the config file's price of {key}")
        # A deployment or an alias may have any name, so the model that answered comes first.
        return next(filter(None, (published_price(self.provider, self.address, name) for name in names[::-1])), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Seller, (self.provider, self.address, self.given)


class Charge(NamedTuple):
    seller: Seller
    model: str | None
    answered_by: str | None
    usage: UsageInfo
    time: float
    service_tier: Any = None
    speed: Any = None
    batch_factor: float | None = None

    def cost(self, price: Price | None = None) -> float | None:
        extra = self.usage.extra
        if extra and (stated := _stated_cost(extra)) is not None:
            return stated
        # Some servers send zeros for what they have not counted.
        if not self.usage.prompt_tokens or not (price := price or self.seller.price(self.model, self.answered_by)):
            return None
        tier, speed = _lowered(self.service_tier), _lowered(self.speed)
        surcharge = max(factor, 1) if type(factor := extra.get("price_factor")) is float else 1
        return cost_at(price, self.usage, Terms(self.time, tier, speed, self.batch_factor, surcharge))


def _lowered(value: Any) -> str | None:
    return str(value).lower() if value else None


def charge_for_chat(
    seller: Seller, response: Any, model: str | None, asked: Mapping[str, Any], batch_factor: float | None = None
) -> None:
    """The tier that the reply names counts, or else the one that was asked for."""
    usage = response.usage
    counts = UsageInfo(
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        total_tokens=usage.total_tokens,
        cached_tokens=usage.cached_tokens,
        reasoning_tokens=usage.reasoning_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        billable=usage.billable,
        extra=usage.extra,
    )
    tier = usage.extra.get("service_tier") or response.extra.get("service_tier") or asked.get("service_tier")
    speed = usage.extra.get("speed") or asked.get("speed")
    billing.bill(usage, (Charge(seller, model, response.model, counts, time.time(), tier, speed, batch_factor),))


def charge_for_input(seller: Seller, result: Any, model: str | None, batch_factor: float | None = None) -> None:
    """For embeddings and rankings, in which the model writes nothing."""
    usage = result.usage
    tokens = usage.total_tokens if usage.prompt_tokens is None else usage.prompt_tokens
    counts = UsageInfo(prompt_tokens=tokens, completion_tokens=0, billable=usage.billable, extra=usage.extra)
    billing.bill(usage, (Charge(seller, model, result.model, counts, time.time(), batch_factor=batch_factor),))


def _stated_cost(usage: Mapping[str, Any]) -> float | None:
    """As OpenRouter, Perplexity or xAI states it. With the caller's own key upstream, OpenRouter's is only its fee."""
    stated, ticks, details = usage.get("cost"), usage.get("cost_in_usd_ticks"), usage.get("cost_details")
    amounts: list[Any] = [stated.get("total_cost") if isinstance(stated, dict) else stated]
    if stated is None and type(ticks) is int:
        amounts = [ticks / _TICKS_IN_A_DOLLAR]
    if usage.get("is_byok"):
        amounts.append(details.get("upstream_inference_cost") if isinstance(details, dict) else None)
    is_sound = all(type(amount) in (int, float) and 0 <= amount < math.inf for amount in amounts)
    return billing.total(amounts) if is_sound else None
