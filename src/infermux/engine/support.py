"""A setting is honoured or reported."""

import operator
from collections.abc import Mapping

from infermux.engine.call import Call
from infermux.engine.capabilities import REQUEST_PARTS, Capabilities, Support
from infermux.errors import OutputError, UnsupportedError
from infermux.protocol import ChatCompletionResponse

# Values that ask for nothing, so that every provider honours them.
_NEUTRAL = {
    "n": 1,
    "num_beams": 1,
    "logprobs": False,
    "ignore_eos": False,
    "continue_final_message": False,
    "repair_attempts": 0,
    "stop": [],
    "suppress_tokens": [],
    "logit_bias": {},
    "extra_body": {},
}
# Without one of these the model would answer another question, so they are never dropped.
_ESSENTIAL = frozenset({"chat", "completions", "tools", "images", "audios", "videos"})
_read_parts = operator.attrgetter(*REQUEST_PARTS)
_NO_PARTS = (None,) * len(REQUEST_PARTS)


def undeclared(call: Call, capabilities: Capabilities) -> list[str]:
    """What the call uses and the provider lacks."""
    request = call.request
    used = ["chat" if request.prompt is None else "completions", *call.settings]
    if (parts := _read_parts(request)) != _NO_PARTS:
        used += [name for name, part in zip(REQUEST_PARTS, parts, strict=True) if part is not None]
    return [name for name in used if capabilities[name] is Support.NO]


def refuse_or_drop(call: Call, problems: Mapping[str, str], *, drop: bool) -> None:
    """`problems` has a reason, which may be empty, for each feature or setting that cannot be honoured."""
    for name, reason in problems.items():
        if name in call.settings and name in _NEUTRAL and call.settings[name] == _NEUTRAL[name]:
            del call.settings[name]
        elif not drop or name in _ESSENTIAL:
            raise UnsupportedError(_refusal(name, reason, call.model))
        elif name in REQUEST_PARTS:
            setattr(call.request, name, None)
            call.dropped.append(name)
        elif call.settings.pop(name, None) is not None:
            call.dropped.append(name)


def _refusal(name: str, reason: str, model: str | None) -> str:
    feature = {"completions": "a raw prompt", "chat": "chat"}.get(name, name)
    cause = f"{feature} is not supported{f' for {model}' if model else ''}{f': {reason}' if reason else ''}"
    if name in _ESSENTIAL:
        return f"{cause.rstrip('.')}. Use another model or provider."
    return f'{cause.rstrip(".")}. Change it or leave it out, or pass on_unsupported="drop" to send the rest.'


def check_reply(call: Call, response: ChatCompletionResponse) -> None:
    """Servers answer 200 to much that they ignore."""
    wanted = call.settings.get("n", 1)
    if len(response.choices) < wanted:
        raise OutputError(
            f"asked for {wanted} choices and got {len(response.choices)}: the server ignores n. "
            f"Send the request {wanted} times.",
            response=response,
        )
    if call.settings.get("logprobs") and any(
        choice.message.content and not (choice.logprobs and choice.logprobs.content) for choice in response.choices
    ):
        raise OutputError(
            "asked for logprobs and got none: the server ignores them. Leave them out or use another provider.",
            response=response,
        )
