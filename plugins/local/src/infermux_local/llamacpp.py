"""llama.cpp's `llama-server`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from infermux import (
    Call,
    Capabilities,
    ChatCompletionStreamResponse,
    Finish,
    InferClient,
    ModelList,
    OpenAICodec,
    UnsupportedError,
)
from infermux_local.common import chat_only, narrow_to_named_tool

_Output = str | ChatCompletionStreamResponse | Finish


class LlamaCppCodec(OpenAICodec):
    def body(self, call: Call) -> dict[str, Any]:
        body = super().body(call)
        narrow_to_named_tool(body)
        if prefill := _prefill(call):
            body["messages"][-1]["content"] = prefill  # the server would put blank lines between its parts
        return body

    def decoder(self, call: Call) -> Callable[[Any, str], Any]:
        decode = super().decoder(call)
        # A whole reply starts with the text that it continues, and a stream does not.
        repeated = "" if call.stream else _prefill(call)
        several = call.settings.get("n", 1) > 1
        if not (repeated or several):
            return decode
        generated = 0

        def mend(payload: Any, event: str) -> Iterator[_Output]:
            nonlocal generated
            for chunk in decode(payload, event):
                if isinstance(chunk, ChatCompletionStreamResponse):
                    for choice in chunk.choices:
                        choice.delta.content = choice.delta.content and choice.delta.content.removeprefix(repeated)
                    if several and chunk.usage is not None:
                        # Usage counts one choice. A stream has it for each, and a whole reply only for the first.
                        generated += chunk.usage.completion_tokens or 0
                        chunk.usage.completion_tokens = generated if call.stream else None
                        chunk.usage.total_tokens = None
                yield chunk

        return mend


class LlamaCpp(InferClient):
    name = "llamacpp"
    codec = LlamaCppCodec(rename={"repetition_penalty": "repeat_penalty"})
    default_base_url = "http://127.0.0.1:9931/v1"
    default_api_key_env = "LLAMA_API_KEY"
    supports = Capabilities(
        yes=[
            *("completions", "max_tokens", "temperature", "top_p", "top_k", "min_p", "stop", "seed", "n"),
            *("repetition_penalty", "presence_penalty", "frequency_penalty", "logit_bias", "suppress_tokens"),
            *("logprobs", "top_logprobs", "ignore_eos", "continue_final_message", "extra_body"),
        ],
        # The model's chat template decides these.
        unknown=["tools", "tool_choice", "chat_template_kwargs"],
    )

    def unsupported(self, call: Call) -> Mapping[str, str]:
        settings = call.settings
        if _prefill(call) and settings.get("continue_final_message") is False:
            raise UnsupportedError(
                "llama.cpp continues a final assistant message, whatever continue_final_message says. "
                "End the history with a user message."
            )
        problems = chat_only(call, "continue_final_message")
        if settings.get("max_tokens") == 0:
            problems["max_tokens"] = "the server writes at least one token"
        if call.stream and call.tools:
            reason = "the server refuses them in a stream with tools"
            problems |= {name: reason for name in ("logprobs", "top_logprobs") if name in settings}
        return problems

    def has_model(self, model: str, models: ModelList) -> bool:
        return any(model == listed.id or model in (listed.extra.get("aliases") or ()) for listed in models.data)


def _prefill(call: Call) -> str:
    """The text of a final assistant message, which the server continues."""
    return call.messages[-1].text if call.messages and call.messages[-1].role == "assistant" else ""
