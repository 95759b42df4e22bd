"""A row's outcome as the JSON object that the journal stores and a JSONL output shows."""

from typing import Any

from infermux.errors import InferError, OutputError
from infermux.protocol import ChatCompletionResponse, ChatCompletionResponseChoice

_ANSWER = dict.fromkeys(("text", "reasoning", "parsed", "tool_calls", "finish_reason", "usage", "cost", "latency"))
NOT_SENT = {"type": "NotSent", "message": "the run stopped before this row. Run it again to go on."}


def paid_for(outcome: ChatCompletionResponse | InferError) -> ChatCompletionResponse | None:
    """Whatever the model wrote, also if the call then failed."""
    if isinstance(outcome, InferError):
        return outcome.response if isinstance(outcome, OutputError) else outcome.partial
    return outcome


def error_fields(error: InferError) -> dict[str, Any]:
    return {"type": type(error).__name__, "message": error.message, "status": error.status}


def failure_record(error: dict[str, Any]) -> dict[str, Any]:
    return {**_ANSWER, "dropped": [], "model": None, "error": {"status": None, **error}}


def record_of(outcome: ChatCompletionResponse | InferError, cost: float | None) -> dict[str, Any]:
    response = paid_for(outcome)
    error = error_fields(outcome) if isinstance(outcome, InferError) else None
    if response is None or not response.choices:
        return failure_record(error or {})
    usage, choices = response.usage, [_choice(choice) for choice in response.choices]
    record = {
        **_ANSWER,
        **choices[0],
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
            "cached_tokens": usage.cached_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
        },
        "cost": cost,
        "latency": round(response.timings.latency, 4),
        "dropped": response.dropped,
        "model": response.model,
        "error": error,
    }
    if len(choices) > 1:
        record["choices"] = choices
    if "prompt_logprobs" in response.extra or "prompt_logprobs" in response.choices[0].extra:
        whole = response.to_dict()
        record["prompt_logprobs"] = whole.get("prompt_logprobs") or whole["choices"][0].get("prompt_logprobs")
    return record


def _choice(choice: ChatCompletionResponseChoice) -> dict[str, Any]:
    message = choice.message
    fields = {
        "text": message.text,
        "reasoning": message.reasoning_content,
        "tool_calls": [call.to_dict() for call in message.tool_calls] if message.tool_calls else None,
        "finish_reason": choice.finish_reason,
    }
    if message.refusal:
        fields["refusal"] = message.refusal
    if choice.logprobs is not None and choice.logprobs.content:
        fields["logprobs"] = [token.to_dict() for token in choice.logprobs.content]
    return fields
