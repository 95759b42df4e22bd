"""The providers' published prices, from the data that genai-prices ships. Nothing is fetched."""

import functools
from datetime import UTC, datetime
from typing import Any

from infermux.prices.price import Price, Terms, Units

_USUAL = frozenset({"auto", "default", "standard", "standard_only", "on_demand", "unspecified", "flex", "batch"})
"""The tiers and speeds that cost no more than the base rates."""
_RATES = {"cached_input": "cache_read", "cache_write": "cache_write", "cache_write_1h": "cache_write_1h"}
_MEDIA = ("audio", "image", "video")


def published_price(provider: str, address: str | None, model: str) -> Price | None:
    if address is None or (provider == "compatible" and not address.startswith("https:")):
        return None
    # With neither, genai-prices would guess the provider from the model, and price a local model as a hosted one.
    seller = ("provider_api_url", address) if provider == "compatible" else ("provider_id", provider)
    if (found := _look_up(seller, model)) is None:
        return None
    rates = found.model_price
    price = Price(
        input=_base(rates.input_mtok) or 0.0,
        output=_base(rates.output_mtok) or 0.0,
        web_search=_base(rates.web_searches_kcount),
        _published=functools.partial(_cost, seller, model),
        **{ours: _base(getattr(rates, f"{theirs}_mtok")) for ours, theirs in _RATES.items()},
    )
    return price if price.input or price.output else None


@functools.lru_cache(maxsize=1024)
def _look_up(seller: tuple[str, str], model: str) -> Any:
    try:
        import genai_prices

        return genai_prices.calc_price(genai_prices.Usage(), model, **dict([seller]))  # type: ignore[call-overload]
    except (ImportError, LookupError):
        return None


def _base(rate: Any) -> float | None:
    return None if rate is None else float(getattr(rate, "base", rate))


def _cost(seller: tuple[str, str], model: str, units: Units, terms: Terms) -> float | None:
    # Prices change on the minute at the earliest, and a run has many rows with the same counts.
    return _cost_by_the_minute(seller, model, tuple(units.items()), Terms(terms.time // 60 * 60, *terms[1:]))


@functools.lru_cache(maxsize=8192)
def _cost_by_the_minute(
    seller: tuple[str, str], model: str, counts: tuple[tuple[str, int], ...], terms: Terms
) -> float | None:
    if (found := _look_up(seller, model)) is None:
        return None
    import genai_prices

    when, units = datetime.fromtimestamp(terms.time, UTC), _with_overlaps(dict(counts))

    def has_rates_for(name: str, value: str) -> bool:
        is_own = any(found.model is one for one in found.provider.models)  # and not those of the model's maker
        return is_own and any(variant.when.get(name) == value for variant in found.model.price_variants or ())

    context = {name: value for name in ("service_tier", "speed") if (value := getattr(terms, name))}
    if not all(value in _USUAL or has_rates_for(name, value) for name, value in context.items()):
        return None
    if not all(name.endswith("_tokens") or getattr(found.model_price, f"{name}_kcount", None) for name in units):
        return None
    factor = terms.batch_factor
    if factor is not None and has_rates_for("processing", "batch"):
        context, factor = {"processing": "batch"}, None
    try:
        usage = genai_prices.Usage(**units)
        priced = found.model.calc_price(usage, found.provider, genai_request_timestamp=when, price_context=context)
    except ValueError:  # the counts contradict each other
        return None
    of_tokens = float(priced.input_price + priced.output_price)
    return float(priced.total_price) + of_tokens * (terms.surcharge * (1 if factor is None else factor) - 1)


def _with_overlaps(units: Units) -> Units:
    """Where the usage does not say how much of a medium was cached, it is the least that the counts allow."""
    for medium in _MEDIA if "cache_read_tokens" in units else ():
        if count := units.get(f"input_{medium}_tokens"):
            least = count + units["cache_read_tokens"] - units["input_tokens"]
            units.setdefault(f"cache_{medium}_read_tokens", max(least, 0))
    return units
