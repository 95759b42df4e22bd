"""Together's address, and what it honours."""

import os
import re
from collections.abc import Mapping

from infermux import Call, Capabilities, InferClient
from infermux_together.codec import TogetherCodec

_URL_VARIABLE = "TOGETHER_BASE_URL"


class Together(InferClient):
    """Together AI: its serverless models and dedicated endpoints."""

    name = "together"
    default_base_url = "https://api.together.ai/v1"
    base_url_env = _URL_VARIABLE
    default_api_key_env = "TOGETHER_API_KEY"
    requires_key = True
    codec = TogetherCodec()
    roles = InferClient.roles - {"developer"}
    supports = Capabilities(
        yes=[
            *("max_tokens", "temperature", "top_p", "top_k", "min_p", "stop", "seed", "n", "extra_body"),
            *("repetition_penalty", "presence_penalty", "frequency_penalty"),
        ],
        # The API has a field for each of these, and whether it works depends on the model.
        unknown=[
            *("completions", "tools", "tool_choice", "chat_template_kwargs", "reasoning_effort"),
            *("logprobs", "top_logprobs", "logit_bias", "suppress_tokens"),
        ],
    )

    def address(self) -> str | None:
        address = super().address()
        if not address or self.options.base_url is not None or address != os.environ.get(_URL_VARIABLE):
            return address
        # The variable is shared with Together's SDKs: the present one adds /v1 to it, and older ones expect it there.
        url, mark, query = address.strip().partition("?")
        return address if re.search(r"/v1(/|$)", url) else f"{url.rstrip('/')}/v1{mark}{query}"

    def unsupported(self, call: Call) -> Mapping[str, str]:
        if call.request.prompt is not None and "reasoning_effort" in call.settings:
            return {"reasoning_effort": "it applies to chat, and this is a raw prompt"}
        return {}
