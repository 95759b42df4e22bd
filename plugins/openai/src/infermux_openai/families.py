"""What each family of OpenAI's models accepts.

A name must match a pattern in full. Variants of one model differ too much to guess from a prefix, and a model that
is not here has everything sent to it.
"""

import functools
import re
from dataclasses import dataclass, replace
from typing import Literal

from infermux import BaseCall, Support


@dataclass(frozen=True, kw_only=True, eq=False)  # a cache finds it by identity, which is much quicker
class Family:
    makes: Literal["text", "embeddings", "unknown"] = "text"
    reasons: Literal["never", "on request", "by default", "always", "unknown"] = "unknown"
    refused_efforts: tuple[str, ...] = ()
    on_chat: bool = True
    """Whether Chat Completions serves it. The Responses API serves all that make text."""
    prefers_responses: bool = False
    """For an unknown name that looks like those which only the Responses API serves."""
    chat_tools: Literal["always", "without reasoning", "without an effort", "never"] = "always"
    chat_audio: bool = True
    chat_parallel_tool_calls: bool = True
    """Whether chat takes the field."""
    cache_breakpoints: bool = False
    verbosity: Support = Support.UNKNOWN
    stop: Support = Support.UNKNOWN
    n: Support = Support.UNKNOWN
    vision: Support = Support.UNKNOWN
    audio: Support = Support.UNKNOWN

    def is_reasoning(self, effort: str | None) -> bool:
        """Whether it is known to reason."""
        if self.reasons in ("never", "always", "unknown"):
            return self.reasons == "always"
        return self.reasons == "by default" if effort is None else effort != "none"

    def takes_tools_on_chat(self, effort: str | None) -> bool:
        if self.chat_tools == "without reasoning":
            return not self.is_reasoning(effort)
        if self.chat_tools == "without an effort":
            return effort in (None, "none")
        return self.chat_tools == "always"


_GPT_4 = Family(
    reasons="never", verbosity=Support.NO, stop=Support.YES, n=Support.YES, vision=Support.YES, audio=Support.NO
)
_SINCE_GPT_5 = Family(verbosity=Support.YES, vision=Support.YES)
_GPT_5 = replace(_SINCE_GPT_5, reasons="always", refused_efforts=("none", "xhigh", "max"), audio=Support.NO)
_O_SERIES = replace(
    _GPT_5, refused_efforts=("none", "minimal", "xhigh", "max"), verbosity=Support.NO, chat_parallel_tool_calls=False
)
# "minimal" ended with gpt-5.
_GPT_5_1 = replace(_SINCE_GPT_5, reasons="on request", refused_efforts=("minimal",))
_GPT_5_6 = replace(_GPT_5_1, reasons="by default", chat_tools="without reasoning", cache_breakpoints=True)
_GPT_6 = replace(_GPT_5_6, reasons="always", refused_efforts=("none", "minimal"), chat_tools="never")
_PRO = replace(_SINCE_GPT_5, reasons="always", refused_efforts=("none", "minimal", "low", "max"), on_chat=False)

_FAMILIES = {
    r"gpt-4o(-mini)?|gpt-4\.1(-mini|-nano)?": _GPT_4,
    r"o1|o3|o4-mini": _O_SERIES,
    r"o3-mini": replace(_O_SERIES, vision=Support.NO),
    r"o[13]-pro|(o3|o4-mini)-deep-research": replace(_O_SERIES, on_chat=False),
    r"gpt-5(-mini|-nano)?": _GPT_5,
    r"gpt-5-pro": replace(_GPT_5, refused_efforts=(*_PRO.refused_efforts, "medium", "xhigh"), on_chat=False),
    r"gpt-5\.[245]-pro": _PRO,
    r"gpt-5\.[123]": _GPT_5_1,
    r"gpt-5\.4(-mini|-nano)?": replace(_GPT_5_1, chat_tools="without reasoning"),
    r"gpt-5\.5": replace(_GPT_5_1, reasons="by default", chat_tools="without an effort"),
    r"gpt-5\.6(-sol|-terra|-luna)?|gpt-6-sol|gpt-6\.1-terra": _GPT_5_6,
    r"gpt-6-luna": replace(_GPT_5_6, stop=Support.NO),
    r"gpt-6-astra|gpt-6\.1-sol|gpt-6\.2-(astra|sol)": _GPT_6,
    r"gpt-6\.3-astra": replace(_GPT_6, stop=Support.NO, audio=Support.YES, chat_audio=False),
    r"gpt-5(\.[123])?-codex(-max|-mini)?|codex-mini-latest|computer-use-preview": Family(on_chat=False),
    r"gpt-daybreak-(blue|red)-latest|gpt-rosalind-research": Family(on_chat=False),
    r"gpt-6-(cyber|rosalind)": Family(on_chat=False, cache_breakpoints=True),
    r"text-embedding-(3-small|3-large|ada-002)": Family(makes="embeddings"),
}
_FOR_A_FIELD = "-(healthcare|law|cyber)"
"""Such a variant has its model's rules, and only the Responses API serves it."""
_LIKE_RESPONSES_ONLY = r"(gpt-|o\d).*\b(pro|deep-research|codex|healthcare|law|cyber|daybreak|rosalind)\b.*"
_SINCE_GPT_5_6 = r"gpt-(5\.([6-9]|\d\d)|[6-9])\b.*"


def family_of(call: BaseCall) -> Family:
    return family_named(call.options.model_for_rules(call.model))


@functools.lru_cache(maxsize=256)
def family_named(model: str | None) -> Family:
    """A snapshot (`NAME-2025-04-14`) and a fine-tune (`ft:NAME:owner:suffix:id`) follow the model they come from."""
    name = (model or "").removeprefix("ft:").partition(":")[0]
    name = re.sub(r"-\d{4}-\d\d-\d\d$", "", name)
    for pattern, family in _FAMILIES.items():
        if re.fullmatch(pattern, name):
            return family
        if re.fullmatch(f"({pattern}){_FOR_A_FIELD}", name):
            return replace(family, on_chat=False)
    return Family(
        makes="unknown",
        prefers_responses=bool(re.fullmatch(_LIKE_RESPONSES_ONLY, name)),
        cache_breakpoints=bool(re.fullmatch(_SINCE_GPT_5_6, name)),
    )
