"""SGLang's server."""

from collections.abc import Mapping

from infermux import Call, Capabilities, InferClient
from infermux_local.common import chat_only


class SGLang(InferClient):
    name = "sglang"
    default_base_url = "http://127.0.0.1:30000/v1"
    supports = Capabilities(
        yes=[
            *("completions", "max_tokens", "temperature", "top_p", "top_k", "min_p", "stop", "n", "user"),
            *("repetition_penalty", "presence_penalty", "frequency_penalty", "logit_bias", "suppress_tokens"),
            *("logprobs", "top_logprobs", "ignore_eos", "continue_final_message", "extra_body"),
        ],
        # These depend on the server's flags or on the model's chat template.
        unknown=["seed", "tools", "tool_choice", "chat_template_kwargs", "reasoning_effort"],
    )

    def unsupported(self, call: Call) -> Mapping[str, str]:
        return chat_only(call, "continue_final_message", "reasoning_effort")
