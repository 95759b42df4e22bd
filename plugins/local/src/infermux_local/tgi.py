"""Hugging Face's Text Generation Inference."""

from collections.abc import Mapping
from typing import Any

from infermux import Call, Capabilities, InferClient, OpenAICodec
from infermux_local.common import chat_only


class TGICodec(OpenAICodec):
    def body(self, call: Call) -> dict[str, Any]:
        body = super().body(call)
        if body.get("top_p") == 1:
            del body["top_p"]  # the server refuses 1, which is what it does unasked
        return body


class TGI(InferClient):
    name = "tgi"
    codec = TGICodec(finish_reasons={"eos_token": "stop", "stop_sequence": "stop"})
    default_base_url = "http://127.0.0.1:3000/v1"
    # Not presence_penalty: the server adds 2 to it and applies that as a repetition penalty.
    supports = Capabilities(
        yes=[
            *("completions", "tools", "tool_choice", "max_tokens", "temperature", "top_p", "stop", "seed"),
            *("repetition_penalty", "frequency_penalty", "logprobs", "top_logprobs", "extra_body"),
        ]
    )

    def unsupported(self, call: Call) -> Mapping[str, str]:
        if call.request.prompt is None and "repetition_penalty" in call.settings:
            return {"repetition_penalty": "the server reads it only with a raw prompt"}
        return chat_only(call, "logprobs", "top_logprobs")
