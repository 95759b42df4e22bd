"""OpenAI's address, headers and dialect."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

import attrs

from infermux import Call, Capabilities, HttpOptions, InferClient, OpenAICodec
from infermux_openai import rules
from infermux_openai.families import family_of


@attrs.frozen(kw_only=True)
class OpenAIOptions(HttpOptions):
    per_call: ClassVar[frozenset[str]] = HttpOptions.per_call | {"organization", "project"}

    organization: str | None = None
    project: str | None = None


class _Codec(OpenAICodec):
    def body(self, call: Call) -> dict[str, Any]:
        body = super().body(call)
        # Reasoning models refuse the old name, and raw completions never got the new one.
        if "max_tokens" in body and call.request.prompt is None:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if body.get("n") == 1:
            del body["n"]  # newer models refuse the field, whatever its value
        return body


class OpenAI(InferClient):
    """OpenAI, through Chat Completions."""

    name = "openai"
    default_base_url = "https://api.openai.com/v1"
    base_url_env = "OPENAI_BASE_URL"
    default_api_key_env = "OPENAI_API_KEY"
    requires_key = True
    options_class = OpenAIOptions
    codec = _Codec()
    supports = rules.ANY_MODEL

    options: OpenAIOptions

    def default_headers(self) -> Mapping[str, str]:
        organization, project = self.options.organization, self.options.project
        headers = {
            "OpenAI-Organization": os.environ.get("OPENAI_ORG_ID") if organization is None else organization,
            "OpenAI-Project": os.environ.get("OPENAI_PROJECT_ID") if project is None else project,
        }
        return {name: value for name, value in headers.items() if value}

    def capabilities(self, model: str | None = None) -> Capabilities:
        family = family_of(model or self.model)
        return self.supports if family is None else rules.capabilities(family)

    def unsupported(self, call: Call) -> Mapping[str, str]:
        return rules.refusals(call, family_of(call.model))
