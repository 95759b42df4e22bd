"""What each family of OpenAI's models accepts on Chat Completions.

A name must match a pattern in full. Variants of one model differ too much to guess from a prefix, and a model that
is not here has everything sent to it.
"""

import functools
import re
from dataclasses import dataclass, replace
from typing import Literal

from infermux import Support


@dataclass(frozen=True, kw_only=True)
class Family:
    reasons: Literal["never", "on request", "by default", "always"]
    refused_efforts: tuple[str, ...] = ()
    tools: Literal["always", "without reasoning", "without an effort", "never"] = "always"
    stop: Support = Support.UNKNOWN
    n: Support = Support.UNKNOWN
    chat: bool = True

    def is_reasoning(self, effort: str | None) -> bool:
        if self.reasons in ("never", "always"):
            return self.reasons == "always"
        return self.reasons == "by default" if effort is None else effort != "none"

    def takes_tools(self, effort: str | None) -> bool:
        if self.tools == "without reasoning":
            return not self.is_reasoning(effort)
        if self.tools == "without an effort":
            return effort in (None, "none")
        return self.tools == "always"


# "minimal" ended with gpt-5, and "max" exists only in the Responses API.
_GPT_5_1 = Family(reasons="on request", refused_efforts=("minimal", "max"))
_GPT_5_6 = replace(_GPT_5_1, reasons="by default", tools="without reasoning")
_GPT_6 = Family(reasons="always", refused_efforts=("none", "minimal", "max"), tools="never")
_RESPONSES_ONLY = Family(reasons="always", chat=False)

_FAMILIES = {
    r"gpt-4o(-mini)?|gpt-4\.1(-mini|-nano)?": Family(reasons="never", stop=Support.YES, n=Support.YES),
    r"o1|o3(-mini)?|o4-mini": Family(reasons="always", refused_efforts=("none", "minimal", "xhigh", "max")),
    r"gpt-5(-mini|-nano)?": Family(reasons="always", refused_efforts=("none", "xhigh", "max")),
    r"gpt-5\.[123]": _GPT_5_1,
    r"gpt-5\.4(-mini|-nano)?": replace(_GPT_5_1, tools="without reasoning"),
    r"gpt-5\.5": replace(_GPT_5_1, reasons="by default", tools="without an effort"),
    r"gpt-5\.6(-sol|-terra|-luna)?|gpt-6-sol|gpt-6\.1-terra": _GPT_5_6,
    r"gpt-6-luna": replace(_GPT_5_6, stop=Support.NO),
    r"gpt-6-astra|gpt-6\.1-sol|gpt-6\.2-(astra|sol)": _GPT_6,
    r"gpt-6\.3-astra": replace(_GPT_6, stop=Support.NO),
    r"(gpt-.+|o\d.*)-(pro|codex.*|deep-research|healthcare)": _RESPONSES_ONLY,
    r"gpt-daybreak-.+|gpt-.*rosalind.*|computer-use-preview": _RESPONSES_ONLY,
}


@functools.lru_cache(maxsize=256)
def family_of(model: str | None) -> Family | None:
    """A snapshot (`NAME-2025-04-14`) and a fine-tune (`ft:NAME:owner:suffix:id`) follow the model they come from."""
    base = (model or "").removeprefix("ft:").partition(":")[0]
    base = re.sub(r"-\d{4}-\d\d-\d\d$", "", base)
    return next((family for pattern, family in _FAMILIES.items() if re.fullmatch(pattern, base)), None)
