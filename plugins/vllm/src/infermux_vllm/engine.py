"""What a vLLM server honours. It answers 200 to any field that it has no use for, so the client has to know."""

from collections.abc import Mapping

from infermux import Call, Capabilities, InferClient
from infermux_vllm.codec import VLLMCodec, lacks_token_limit, searches_beams

_CHAT_ONLY = ("continue_final_message", "reasoning_effort")
_NOT_WITH_BEAMS = (
    *("top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"),
    *("stop", "logit_bias", "suppress_tokens", "prompt_logprobs"),
)


class VLLM(InferClient):
    """A vLLM server. A LoRA adapter is a model like any other, named as the server lists it."""

    name = "vllm"
    default_base_url = "http://127.0.0.1:8000/v1"
    default_api_key_env = "VLLM_API_KEY"
    codec = VLLMCodec()
    supports = Capabilities(
        yes=[
            *("completions", "max_tokens", "temperature", "seed", "n", "logprobs", "top_logprobs", "ignore_eos"),
            *("num_beams", "length_penalty", "continue_final_message", "chat_template_kwargs", "extra_body"),
            *_NOT_WITH_BEAMS,
        ],
        # These depend on the server's flags and on the model's chat template.
        unknown=["tools", "tool_choice", "reasoning_effort", "user"],
    )

    def unsupported(self, call: Call) -> Mapping[str, str]:
        problems = _beam_problems(call)
        if call.stream and "prompt_logprobs" in call.settings:
            problems["prompt_logprobs"] = "vLLM leaves them out of a stream"
        if call.request.prompt is not None:
            reason = "it applies to chat, and this is a raw prompt"
            problems |= {name: reason for name in _CHAT_ONLY if name in call.settings}
        return problems

    def wants_model_info(self, call: Call) -> bool:
        return lacks_token_limit(call)


def _beam_problems(call: Call) -> dict[str, str]:
    settings, problems = call.settings, {}
    if searches_beams(call):
        if call.stream and call.request.prompt is not None:
            problems["num_beams"] = "vLLM cannot stream a beam search from a raw prompt"
        elif settings.get("n", 1) > settings["num_beams"]:
            problems["num_beams"] = "there must be at least n beams"
        else:
            return _ignored_by_beams(call)
    if settings.get("length_penalty", 1) != 1:
        problems["length_penalty"] = "vLLM uses it only in a beam search"
    return problems


def _ignored_by_beams(call: Call) -> dict[str, str]:
    settings = call.settings
    ignored = [name for name in _NOT_WITH_BEAMS if name in settings]
    if call.request.tool_choice not in (None, "auto", "none"):
        ignored.append("tool_choice")
    problems = dict.fromkeys(ignored, "vLLM's beam search ignores it")
    if settings.get("top_logprobs", 0) > 2 * settings["num_beams"]:
        problems["top_logprobs"] = "vLLM's beam search gives at most twice num_beams"
    return problems
