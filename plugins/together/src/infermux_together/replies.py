"""Together's replies, rewritten in place to OpenAI's shape.

Logprobs come in three shapes: OpenAI's `content` list; parallel lists of tokens, values and ids; and in a stream one
bare number for the chunk's token. The alternatives are a map from token to value, or a list of such maps.
"""

from typing import Any


def move_into_choices(chunk: dict[str, Any], *, with_logprobs: bool) -> None:
    """A chunk of a raw completion has its finish reason and its token beside the choices."""
    reason, token = chunk.pop("finish_reason", None), chunk.pop("token", None) or {}
    if reason and not chunk.get("choices"):
        chunk["choices"] = [{"index": 0}]
    for choice in filter(None, chunk.get("choices") or ()):
        choice["finish_reason"] = choice.get("finish_reason") or reason
        delta = choice["delta"] = choice.get("delta") or {}
        delta["content"] = delta.get("content") or choice.get("text")
        delta.setdefault("token_id", token.get("id"))
        if with_logprobs and choice.get("logprobs") is None:
            choice["logprobs"] = token.get("logprob")


def reshape_choice(choice: dict[str, Any]) -> None:
    delta = choice.get("delta") or {}
    # Left in the delta, the id would end up in the message, and go back to the server with the history.
    if (token_id := delta.pop("token_id", None)) is not None:
        choice["token_id"] = token_id
    logprobs = choice.get("logprobs")
    if isinstance(logprobs, int | float):
        token = delta.get("content") or delta.get("reasoning") or delta.get("reasoning_content") or choice.get("text")
        logprobs = choice["logprobs"] = {"tokens": [token], "token_logprobs": [logprobs], "token_ids": [token_id]}
    if logprobs and logprobs.get("tokens") and not logprobs.get("content"):
        if not logprobs.get("top_logprobs"):
            logprobs["top_logprobs"] = choice.pop("top_logprobs", None)
        _join_lists(logprobs)


def _join_lists(logprobs: dict[str, Any]) -> None:
    tokens, tops = logprobs.pop("tokens"), logprobs.pop("top_logprobs")
    if isinstance(tops, dict) and len(tokens) > 1:
        logprobs["top_logprobs"], tops = tops, None  # nothing says which token it is for, so it stays in `extra`
    content = logprobs["content"] = [{"token": token} for token in tokens]
    for entry, value in zip(content, logprobs.pop("token_logprobs", None) or (), strict=False):
        entry["logprob"] = value
    for entry, token_id in zip(content, logprobs.pop("token_ids", None) or (), strict=False):
        if token_id is not None:
            entry["token_id"] = int(token_id)
    for entry, top in zip(content, [tops] if isinstance(tops, dict) else tops or (), strict=False):
        entry["top_logprobs"] = [{"token": token, "logprob": value} for token, value in (top or {}).items()]
