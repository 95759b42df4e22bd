"""An engine, made ready to be measured: nothing in it retries or holds a request back, and its first call is paid."""

from dataclasses import dataclass
from typing import Any

from infermux import (
    OMIT,
    BadRequestError,
    ConfigError,
    ConnectError,
    HttpEngine,
    InferEngine,
    InferError,
    InferRequest,
    NotFoundError,
    Router,
)
from infermux_bench.plan import Plan
from infermux_bench.prompts import Feed, Synthetic

_OWN_LIMITS = ("concurrency", "rpm", "tpm", "pause")
_CONSTRAINTS = ("schema", "one_of", "regex", "grammar")
_MOST_NAMED = 20


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    engine: InferEngine
    feed: Feed
    asked_prompt_tokens: int | None
    warnings: list[str]
    """Those that hold for each of its runs."""


async def prepare(name: str, engine: InferEngine, plan: Plan, seed: str) -> Target:
    """Raises if nothing could be measured. No request that generates is sent."""
    warnings = _about_limits(engine)
    # With no retry wait, a router does not pause a member after a 429 either.
    engine = engine.with_options(max_retries=0, max_retry_wait=0, **dict.fromkeys(_OWN_LIMITS))
    feed, prompts = Feed(plan.prompts, seed), plan.prompts
    if isinstance(prompts, Synthetic):
        engine = engine.with_options(config=_lengths(engine, prompts))
    engine = engine.with_options(config=plan.config or {})
    engine = engine.with_options(config=_needless(engine, plan))
    for number, request in enumerate([feed.next] if isinstance(prompts, Synthetic) else prompts, 1):
        _check(engine, request, number)
    asked = prompts.prompt_tokens if isinstance(prompts, Synthetic) else None
    return Target(name, await _reached(engine), feed, asked, warnings)


def setting(engine: InferEngine, request: InferRequest | None, name: str) -> Any:
    """The request's own value, else the engine's."""
    for config in (request and request.config, engine.options.config):
        if (value := getattr(config, name, None)) is not None:
            return None if value is OMIT else value
    return None


def _check(engine: InferEngine, request: InferRequest, number: int) -> None:
    try:
        engine.stream_async(request).close()  # it sends nothing until it is read
    except BadRequestError as error:
        raise BadRequestError(f"prompt {number}: {error.message}", provider=error.provider) from None
    if (setting(engine, request, "n") or 1) > 1:
        raise ConfigError("with n above 1, the gaps between the tokens of one answer are lost. Leave n out.")


def _about_limits(engine: InferEngine) -> list[str]:
    warnings = []
    if own := [f"{name}={value:g}" for name in _OWN_LIMITS if (value := getattr(engine.options, name))]:
        warnings.append(f"The engine's own limits ({', '.join(own)}) were lifted, so that the load is as stated.")
    if isinstance(engine, Router):
        warnings.append("A router is measured whole: any wait for a member's own limits is in the figures.")
    return warnings


def _lengths(engine: InferEngine, prompts: Synthetic) -> dict[str, Any]:
    wanted = {"max_tokens": prompts.output_tokens, "ignore_eos": True}
    return {name: value for name, value in wanted.items() if engine.capabilities()[name]}


def _needless(engine: InferEngine, plan: Plan) -> dict[str, Any]:
    """A server that refuses `ignore_eos` refuses it when false too, and nothing can follow a constrained answer."""
    is_constrained = isinstance(plan.prompts, Synthetic) and any(setting(engine, None, name) for name in _CONSTRAINTS)
    return {"ignore_eos": OMIT} if is_constrained or not setting(engine, None, "ignore_eos") else {}


async def _reached(engine: InferEngine) -> InferEngine:
    """Load the transport and find the model now, or the first requests would be timed doing so."""
    try:
        if engine.model is not None or not isinstance(engine, HttpEngine):
            await engine.check_async()
            return engine
        names = (await engine.get_model_list_async()).ids
    except InferError as error:
        if isinstance(error, ConnectError | ConfigError):
            raise
        if engine.model is not None or not isinstance(engine, HttpEngine):
            return engine  # a server may answer for a model that it does not list, or have no list
        if not isinstance(error, NotFoundError):
            raise
        names = []
    if not names:
        raise ConfigError(f"no model was named, and {engine.base_url} lists none. Name one, or check the base URL.")
    if len(names) > 1:
        listed = ", ".join(names[:_MOST_NAMED])
        raise ConfigError(f"no model was named, and {engine.base_url} has {len(names)}. Choose one of: {listed}.")
    return engine.with_options(model=names[0])
