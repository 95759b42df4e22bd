"""Where vLLM's server departs from OpenAI's protocol."""

from collections.abc import Callable, Mapping
from typing import Any

from infermux import AuthenticationError, Call, ChatMessage, InferError, Model, OpenAICodec

KEY_VARIABLE = "VLLM_API_KEY"


def searches_beams(call: Call) -> bool:
    return bool(call.settings.get("num_beams", 1) > 1)


class VLLMCodec(OpenAICodec):
    def body(self, call: Call) -> dict[str, Any]:
        body = super().body(call)
        beams = body.pop("num_beams", 1)
        if searches_beams(call):
            # There is no field for the width: `n` is both that and the number of choices.
            body |= {"use_beam_search": True, "n": beams}
        return body

    def message(self, message: ChatMessage) -> dict[str, Any]:
        wire = super().message(message)
        if "reasoning_content" in wire and message.origin is None:
            # Some versions read only this key. A server's own reply goes back under the key that it came in.
            wire["reasoning"] = wire.pop("reasoning_content")
        return wire

    def decoder(self, call: Call) -> Callable[[Any, str], Any]:
        decode = super().decoder(call)
        if not searches_beams(call):
            return decode
        wanted = call.settings.get("n", 1)

        def best_beams(payload: Any, event: str) -> Any:
            # Every beam comes back, numbered from the best.
            payload["choices"] = [choice for choice in payload["choices"] if choice["index"] < wanted]
            return decode(payload, event)

        return best_beams

    def decode_models(self, payload: Any) -> tuple[list[Model], str | None]:
        models, cursor = super().decode_models(payload)
        lengths = {model.id: model.context_length for model in models}
        for model in models:
            if parent := model.extra.get("parent"):  # a LoRA adapter, listed with no length of its own
                model.context_length = model.context_length or lengths.get(parent)
        return models, cursor

    def error(self, status: int, payload: Any, headers: Mapping[str, str]) -> InferError:
        # The key is optional, so only this reply, which says nothing more, shows that one is missing.
        if status == 401 and payload == {"error": "Unauthorized"}:
            return AuthenticationError(
                f"the server wants the key that it was started with. Set {KEY_VARIABLE} to it, or pass api_key=."
            )
        return super().error(status, payload, headers)
