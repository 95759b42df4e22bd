"""Where vLLM's server departs from OpenAI's protocol."""

from typing import Any

from infermux import Call, ChatMessage, Decoder, Model, OpenAICodec


def lacks_token_limit(call: Call) -> bool:
    return call.request.prompt is not None and "max_tokens" not in call.settings


def searches_beams(call: Call) -> bool:
    return bool(call.settings.get("num_beams", 1) > 1)


class VLLMCodec(OpenAICodec):
    def body(self, call: Call) -> dict[str, Any]:
        body = super().body(call)
        if lacks_token_limit(call) and call.model_info is not None and call.model_info.context_length:
            # No limit, and null too, means 16 tokens. The server lowers this one to what the prompt leaves.
            body["max_tokens"] = call.model_info.context_length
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

    def decoder(self, call: Call) -> Decoder:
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
