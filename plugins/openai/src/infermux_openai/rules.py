"""A family's facts, applied: to a model alone as capabilities, and to one call as a choice of API and as refusals.

A call goes to Chat Completions, unless the Responses API can honour something that chat cannot.
"""

import functools
from collections.abc import Iterable

from infermux import BadRequestError, Call, Capabilities, HistoryRules, Maxima, Support, ToolDefinition
from infermux_openai import media
from infermux_openai.families import Family, family_named, family_of
from infermux_openai.options import Api
from infermux_openai.responses.history import ITEMS

_MOST_STOPS = 4
_FEWEST_OUTPUT_TOKENS = 16
_CALL_IDS = {"chat": ".{1,40}", "responses": ".{1,64}"}
_CHAT_SAMPLING = ("presence_penalty", "frequency_penalty", "logit_bias", "suppress_tokens")
_SAMPLING = ("temperature", "top_p", "logprobs", "top_logprobs", *_CHAT_SAMPLING)
_CHAT_ONLY = ("stop", "seed", "n", *_CHAT_SAMPLING)
_CONSTRAINTS = ("schema", "one_of", "regex")
_OF_TEXT_MODELS = ("tools", "tool_choice", "parallel_tool_calls", "json_mode", "count_tokens", *_CONSTRAINTS)
_OF_THE_SERVICE = ("service_tier", "prompt_cache", "prompt_cache_key")
_NOT_FOR_A_PROMPT = ("reasoning_effort", "verbosity", "json_mode", *_OF_THE_SERVICE)
_OVERRULE = "(model_rules=False overrules this)"
_NEEDS_RESPONSES = 'the Responses API is needed, and the option api is "chat"'

NEUTRAL_VALUES = {"temperature": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "verbosity": "medium"}
MAXIMA = Maxima(top_logprobs=20, embedding_texts=2048, embedding_tokens=300_000)
ANY_MODEL = Capabilities(
    yes=["max_tokens", "seed", "user", "extra_body", *_OF_THE_SERVICE],
    unknown=[
        *("completions", "embeddings", "reasoning_effort", "verbosity", "stop", "n", "images", "audios", "documents"),
        *_OF_TEXT_MODELS,
        *_SAMPLING,
    ],
)


@functools.lru_cache(maxsize=256)
def capabilities(family: Family, api: str) -> Capabilities:
    """Yes means with the right effort, and on one of the APIs that the option `api` allows."""
    if family.makes == "embeddings":
        return Capabilities(yes=["embeddings", "token_ids"], no=["chat"])
    if api == "chat" and not family.on_chat:
        return Capabilities(no=["chat"])
    known = _facts(family)
    if api == "chat" and not family.chat_audio:
        known["audios"] = Support.NO
    if family.makes == "text":
        known |= dict.fromkeys(_OF_TEXT_MODELS, Support.YES if family.on_chat else Support.UNKNOWN)
        known["embeddings"] = Support.NO
    if family.reasons != "unknown":
        known |= dict.fromkeys(_SAMPLING, Support.NO if family.reasons == "always" else Support.YES)
    if api == "responses" or not family.on_chat:
        known |= dict.fromkeys(["completions", *_CHAT_ONLY], Support.NO)
    elif api == "chat" and family.chat_tools == "never":
        known |= dict.fromkeys(["tools", "tool_choice"], Support.NO)
    return ANY_MODEL.replace(
        yes=[name for name, support in known.items() if support is Support.YES],
        no=[name for name, support in known.items() if support is Support.NO],
    )


def _facts(family: Family) -> dict[str, Support]:
    """What holds on both APIs, and at any effort."""
    effort = {"never": Support.NO, "unknown": Support.UNKNOWN}.get(family.reasons, Support.YES)
    settings = {"stop": family.stop, "n": family.n, "verbosity": family.verbosity, "reasoning_effort": effort}
    return settings | {"images": family.vision, "documents": family.vision, "audios": family.audio}


@functools.lru_cache(maxsize=256)
def _lacking(family: Family) -> list[str]:
    return [name for name, support in _facts(family).items() if support is Support.NO]


def api_for(call: Call, family: Family | None = None) -> Api:
    """The same before and after the core has dropped what `refusals` names."""
    if call.request.prompt is not None or call.options.api == "chat":
        return "chat"
    family = family or family_of(call)
    if call.options.api == "responses" or not family.on_chat:
        return "responses"
    if family.reasons != "never" and (call.options.reasoning_summary or _continues_responses(call)):
        return "responses"
    if not (call.tools or "reasoning_effort" in call.settings or family.prefers_responses or media.used(call.messages)):
        return "chat"  # nothing else can stand in the way of chat alone
    on_chat = obstacles(call, "chat", family).keys()
    # A guess about an unknown model is never a reason to refuse something.
    is_likelier = family.prefers_responses or (
        family.makes == "unknown" and call.settings.get("reasoning_effort") == "max"
    )
    if not (on_chat or is_likelier):
        return "chat"
    on_responses = obstacles(call, "responses", family).keys()
    return "responses" if on_chat - on_responses or (is_likelier and on_responses <= on_chat) else "chat"


def api_by_name(call: Call) -> Api:
    """For a model that may not be what its name suggests. The guess is never a reason to refuse something."""
    if api_for(call, family_named(call.model)) == "chat":
        return "chat"
    neutral = NEUTRAL_VALUES | {"n": 1}
    lost = [name for name in obstacles(call, "responses") if (name, call.settings.get(name)) not in neutral.items()]
    return "chat" if lost else "responses"


def _continues_responses(call: Call) -> bool:
    return any(ITEMS in message.extra for message in call.messages)


def history_rules(call: Call) -> HistoryRules:
    return HistoryRules(
        call_id=_CALL_IDS[api_for(call)],
        tool_name="[A-Za-z0-9_-]{1,64}",
        results_required=_has_a_cut_call(call),
        takes_custom_calls=True,
        takes_refusals=True,
    )


def _has_a_cut_call(call: Call) -> bool:
    """Nobody can run such a call. The result of any other is the caller's to give, as OpenAI's error says."""
    try:
        for message in call.messages:
            for past in message.tool_calls or ():
                past.function.arguments_as_dict()
    except BadRequestError:
        return True
    return False


def refusals(call: Call) -> dict[str, str]:
    if call.request.prompt is None:
        family = family_of(call)
        return obstacles(call, api_for(call, family), family)
    problems = _over_limits(call)
    if call.options.api == "responses":
        problems["completions"] = "the Responses API takes only messages"
    elif not family_of(call).on_chat:
        problems["completions"] = f"the model needs the Responses API, which takes only messages {_OVERRULE}"
    problems |= dict.fromkeys(_given(call, _NOT_FOR_A_PROMPT), "it applies to chat, and this is a raw prompt")
    return problems | dict.fromkeys(_given(call, _CONSTRAINTS), "OpenAI constrains chat, and this is a raw prompt")


def obstacles(call: Call, api: Api, family: Family | None = None) -> dict[str, str]:
    """What one API cannot honour of a call that has messages."""
    family = family or family_of(call)
    kinds = media.used(call.messages)
    problems = _of_the_family(call, family, api, kinds)
    for name in problems:
        problems[name] += f" {_OVERRULE}"
    problems |= _over_limits(call)
    if kinds:
        problems |= media.refusals(call.messages, api)
    if api == "responses":
        return problems | _on_responses(call, family)
    if not all(map(_is_for_chat, call.tools)):
        problems["tools"] = f"for a built-in tool {_NEEDS_RESPONSES}"
    return problems


def _of_the_family(call: Call, family: Family, api: Api, kinds: set[str | None]) -> dict[str, str]:
    if family.makes != "text":
        return {"chat": "the model makes embeddings"} if family.makes == "embeddings" else {}
    if api == "chat" and not family.on_chat:
        return {"chat": _NEEDS_RESPONSES}
    effort = call.settings.get("reasoning_effort")
    problems = {
        name: "the model does not take it" for name in _lacking(family) if name in call.settings or name in kinds
    }
    if effort in family.refused_efforts:
        problems["reasoning_effort"] = f"the model has no effort {effort!r}"
    elif effort == "max" and api == "chat":
        problems.setdefault("reasoning_effort", f"for the effort 'max' {_NEEDS_RESPONSES}")
    if "reasoning_effort" in problems:
        effort = None  # if it is dropped, the rest must hold for the model's default
    if family.is_reasoning(effort):
        reason = "the model always reasons" if family.reasons == "always" else 'it needs reasoning_effort="none"'
        problems |= dict.fromkeys(_given(call, _SAMPLING), reason)
    if api == "responses":
        return problems
    if "audios" in kinds and not family.chat_audio:
        problems["audios"] = _NEEDS_RESPONSES
    if call.settings.get("parallel_tool_calls") is False and not family.chat_parallel_tool_calls:
        problems["parallel_tool_calls"] = _NEEDS_RESPONSES
    if call.tools and not family.takes_tools_on_chat(effort):
        condition = "" if family.chat_tools == "never" else 'without reasoning_effort="none" '
        problems["tools"] = f"{condition}{_NEEDS_RESPONSES}"
    return problems


def _on_responses(call: Call, family: Family) -> dict[str, str]:
    where = "this call goes to the Responses API"
    if call.options.api == "auto" and not family.on_chat:
        where += f" {_OVERRULE}"
    problems = dict.fromkeys(_given(call, _CHAT_ONLY), f"{where}, which has no such field")
    if call.settings.get("max_tokens", _FEWEST_OUTPUT_TOKENS) < _FEWEST_OUTPUT_TOKENS:
        problems["max_tokens"] = f"{where}, where it must be {_FEWEST_OUTPUT_TOKENS} or more"
    # A tool's result is tied to its call by id, so its name says nothing more.
    if any(message.name and message.role != "tool" for message in call.messages):
        problems["name"] = f"{where}, where a message cannot have a name"
    return problems


def _is_for_chat(tool: ToolDefinition) -> bool:
    return tool.function is not None or "custom" in tool.extra


def _over_limits(call: Call) -> dict[str, str]:
    problems = {}
    if len(call.settings.get("stop", ())) > _MOST_STOPS:
        problems["stop"] = f"OpenAI takes at most {_MOST_STOPS} stop strings"
    if call.settings.get("top_logprobs", 0) > MAXIMA.top_logprobs:
        problems["top_logprobs"] = f"OpenAI gives at most {MAXIMA.top_logprobs}"
    return problems


def _given(call: Call, names: Iterable[str]) -> list[str]:
    return [name for name in names if name in call.settings]
