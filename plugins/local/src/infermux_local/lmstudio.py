"""LM Studio's server."""

from typing import Any

from infermux import Call, Capabilities, InferClient, OpenAICodec
from infermux_local.common import narrow_to_named_tool


class LMStudioCodec(OpenAICodec):
    def body(self, call: Call) -> dict[str, Any]:
        body = super().body(call)
        narrow_to_named_tool(body)
        return body


class LMStudio(InferClient):
    name = "lmstudio"
    codec = LMStudioCodec(rename={"repetition_penalty": "repeat_penalty"})
    default_base_url = "http://127.0.0.1:1234/v1"
    default_api_key_env = "LM_API_TOKEN"
    supports = Capabilities(
        yes=[
            *("completions", "tools", "tool_choice", "max_tokens", "temperature", "top_p", "top_k", "stop", "seed"),
            *("repetition_penalty", "presence_penalty", "frequency_penalty", "logit_bias", "suppress_tokens"),
            "extra_body",
        ],
        # Undocumented, but a reply that ignores one of these shows it, and is refused.
        unknown=["n", "logprobs", "top_logprobs"],
    )
