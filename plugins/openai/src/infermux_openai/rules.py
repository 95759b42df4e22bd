"""A family's facts, applied: to a model alone as capabilities, and to one call as refusals."""

import functools

from infermux import Call, Capabilities, Support
from infermux_openai.families import Family

_MOST_STOPS = 4
_SAMPLING = (
    *("temperature", "top_p", "presence_penalty", "frequency_penalty"),
    *("logit_bias", "suppress_tokens", "logprobs", "top_logprobs"),
)
_NEEDS_RESPONSES = "it needs the Responses API, and this provider speaks Chat Completions"

ANY_MODEL = Capabilities(
    yes=["max_tokens", "seed", "user", "extra_body"],
    unknown=["completions", "tools", "tool_choice", "reasoning_effort", "stop", "n", *_SAMPLING],
)


@functools.cache
def capabilities(family: Family) -> Capabilities:
    """Yes means with the right effort."""
    if not family.chat:
        return Capabilities(no=["chat"])
    known = {
        "stop": family.stop,
        "n": family.n,
        "reasoning_effort": Support.NO if family.reasons == "never" else Support.YES,
        **dict.fromkeys(["tools", "tool_choice"], Support.NO if family.tools == "never" else Support.YES),
        **dict.fromkeys(_SAMPLING, Support.NO if family.reasons == "always" else Support.YES),
    }
    return ANY_MODEL.replace(
        yes=[name for name, support in known.items() if support is Support.YES],
        no=[name for name, support in known.items() if support is Support.NO],
    )


def refusals(call: Call, family: Family | None) -> dict[str, str]:
    problems = {}
    if len(call.settings.get("stop", ())) > _MOST_STOPS:
        problems["stop"] = f"OpenAI takes at most {_MOST_STOPS} stop strings"
    if call.request.prompt is not None:
        if "reasoning_effort" in call.settings:
            problems["reasoning_effort"] = "it applies to chat, and this is a raw prompt"
    elif family is not None:
        problems |= _by_family(call, family)
    return problems


def _by_family(call: Call, family: Family) -> dict[str, str]:
    if not family.chat:
        return {"chat": _NEEDS_RESPONSES}
    problems = {}
    effort = call.settings.get("reasoning_effort")
    if effort in family.refused_efforts:
        problems["reasoning_effort"] = f"on Chat Completions the model has no effort {effort!r}"
        effort = None  # if it is dropped, the rest must hold for the model's default
    if call.tools and not family.takes_tools(effort):
        conditional = 'they need reasoning_effort="none"'
        problems["tools"] = _NEEDS_RESPONSES if family.tools == "never" else conditional
    if family.is_reasoning(effort):
        reason = "the model always reasons" if family.reasons == "always" else 'it needs reasoning_effort="none"'
        problems |= {name: reason for name in _SAMPLING if name in call.settings}
    return problems
