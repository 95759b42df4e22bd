"""Hugging Face's Text Generation Inference."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from infermux import (
    Call,
    Capabilities,
    InferClient,
    Maxima,
    Model,
    NotFoundError,
    OpenAICodec,
    Operation,
    Schema,
    SchemaRules,
    Steps,
)
from infermux_local.common import CONSTRAINTS, chat_only, constraint_with_tools, media_in, server_root, text_regex


class TGICodec(OpenAICodec):
    def __init__(self, root: str = "") -> None:
        super().__init__(finish_reasons={"eos_token": "stop", "stop_sequence": "stop"})
        self._root = root

    def body(self, call: Call) -> dict[str, Any]:
        body = super().body(call)
        if body.get("top_p") == 1:
            del body["top_p"]  # the server refuses 1, which is what it does unasked
        if (pattern := text_regex(call.settings)) is not None:
            del body["one_of" if "one_of" in body else "regex"]
            body["response_format"] = {"type": "regex", "value": pattern}
        if body.get("tool_choice") == "none" and "response_format" in body:
            body.pop("tools", None)  # the server refuses the two together
        return body

    def response_format(self, schema: Schema) -> dict[str, Any]:
        return {"response_format": {"type": "json", "value": schema.json}}

    def describe_model(self, model: Model) -> Steps[Model]:
        try:
            info = yield Operation(endpoint="models", path=f"{self._root}/info")
        except NotFoundError:
            return model  # a proxy may pass on only OpenAI's routes
        return dataclasses.replace(model, extra=model.extra | {"pipeline_tag": info.get("model_pipeline_tag")})

    def count(self, call: Call) -> Steps[int | None]:
        if (text := call.request.prompt) is not None:
            tokens = yield Operation(endpoint="tokens", path=f"{self._root}/tokenize", body={"inputs": text})
            return sum(token["stop"] > 0 for token in tokens)  # those that the server adds cover none of the text
        reply = yield Operation(endpoint="tokens", path=f"{self._root}/chat_tokenize", body=self.body(call))
        return len(reply["tokenize_response"])


def _obstacle(schema: dict[str, Any]) -> str | None:
    return None if "properties" in schema else "the server takes only an object that lists its properties"


class TGI(InferClient):
    """A Text Generation Inference server."""

    name = "tgi"
    codec = TGICodec()
    default_base_url = "http://127.0.0.1:3000/v1"
    schema_rules = SchemaRules(object_root=True, obstacle=_obstacle)
    maxima = Maxima(top_logprobs=5)  # the default of --max-top-n-tokens
    # Not presence_penalty: the server adds 2 to it and applies that as a repetition penalty.
    supports = Capabilities(
        yes=[
            *("completions", "tools", "tool_choice", "max_tokens", "temperature", "top_p", "stop", "seed"),
            *("repetition_penalty", "frequency_penalty", "logprobs", "top_logprobs", "extra_body"),
            *("schema", "one_of", "regex"),
        ],
        unknown=["images", "count_tokens"],  # these depend on the model and its tokenizer
    )

    def __init__(self, model: str | None = None, **options: Any) -> None:
        super().__init__(model, **options)
        self.codec = TGICodec(server_root(self.base_url))

    def wants_model_info(self, call: Call) -> bool:
        return bool(media_in(call))

    def unsupported(self, call: Call) -> Mapping[str, str]:
        problems = chat_only(call, "logprobs", "top_logprobs", *CONSTRAINTS) | constraint_with_tools(call)
        if call.request.prompt is None and "repetition_penalty" in call.settings:
            problems["repetition_penalty"] = "the server reads it only with a raw prompt"
        if media_in(call) and call.model_info and call.model_info.extra.get("pipeline_tag") == "text-generation":
            problems["images"] = "the model reads only text, and would be shown each image's URL"
        return problems
