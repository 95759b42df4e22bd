"""OpenAI's text-completion shapes, for people who write servers. Engines answer in the chat shapes alone."""

from dataclasses import dataclass, field
from itertools import accumulate, chain, repeat
from typing import Any, Self

from infermux.protocol.messages import ChatMessage, DeltaMessage
from infermux.protocol.record import Record
from infermux.protocol.response import (
    ChatCompletionResponse,
    ChatCompletionResponseChoice,
    ChatCompletionResponseStreamChoice,
    ChatCompletionStreamResponse,
    ChoiceLogprobs,
    TokenLogprob,
    TopLogprob,
    UsageInfo,
)


@dataclass(slots=True, kw_only=True)
class CompletionLogprobs(Record):
    """Log probabilities as parallel lists, one entry per token."""

    tokens: list[str] = field(default_factory=list)
    token_logprobs: list[float | None] = field(default_factory=list)
    top_logprobs: list[dict[str, float] | None] = field(default_factory=list)
    text_offset: list[int] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def from_chat(cls, logprobs: ChoiceLogprobs, offset: int = 0) -> Self:
        """`offset` is the length of the text that comes before the first token."""
        entries = logprobs.content
        return cls(
            tokens=[entry.token for entry in entries],
            token_logprobs=[entry.logprob for entry in entries],
            top_logprobs=[
                {top.token: top.logprob for top in entry.top_logprobs if top.logprob is not None} for entry in entries
            ],
            text_offset=list(accumulate((len(entry.token) for entry in entries), initial=offset))[:-1],
        )

    def to_chat(self) -> ChoiceLogprobs:
        values, tops = chain(self.token_logprobs, repeat(None)), chain(self.top_logprobs, repeat(None))
        content = [
            TokenLogprob(
                token=token,
                logprob=value,
                top_logprobs=[TopLogprob(token=other, logprob=logprob) for other, logprob in (top or {}).items()],
            )
            for token, value, top in zip(self.tokens, values, tops, strict=False)
        ]
        return ChoiceLogprobs(content=content, extra=dict(self.extra))


@dataclass(slots=True, kw_only=True)
class CompletionChoice(Record):
    index: int = 0
    text: str = ""
    finish_reason: str | None = None
    logprobs: CompletionLogprobs | None = None
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class _Completion(Record):
    id: str | None = None
    object: str = "text_completion"
    created: int | None = None
    model: str | None = None
    choices: list[CompletionChoice] = field(default_factory=list)
    usage: UsageInfo | None = None
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class CompletionResponse(_Completion):
    @classmethod
    def from_chat(cls, response: ChatCompletionResponse) -> Self:
        choices = [_text_choice(choice, choice.message.text) for choice in response.choices]
        return cls(choices=choices, usage=response.usage, **_identity(response))

    def to_chat(self) -> ChatCompletionResponse:
        choices = [
            ChatCompletionResponseChoice(message=ChatMessage(role="assistant", content=choice.text), **_ending(choice))
            for choice in self.choices
        ]
        return ChatCompletionResponse(choices=choices, usage=self.usage or UsageInfo(), **_identity(self))


@dataclass(slots=True, kw_only=True)
class CompletionStreamResponse(_Completion):
    @classmethod
    def from_chat(cls, chunk: ChatCompletionStreamResponse) -> Self:
        choices = [_text_choice(choice, choice.delta.content or "") for choice in chunk.choices]
        return cls(choices=choices, usage=chunk.usage, **_identity(chunk))

    def to_chat(self) -> ChatCompletionStreamResponse:
        choices = [
            ChatCompletionResponseStreamChoice(delta=DeltaMessage(content=choice.text), **_ending(choice))
            for choice in self.choices
        ]
        return ChatCompletionStreamResponse(choices=choices, usage=self.usage, **_identity(self))


def _identity(reply: _Completion | ChatCompletionResponse | ChatCompletionStreamResponse) -> dict[str, Any]:
    return {"id": reply.id, "created": reply.created, "model": reply.model, "extra": dict(reply.extra)}


def _ending(choice: CompletionChoice) -> dict[str, Any]:
    logprobs = choice.logprobs.to_chat() if choice.logprobs else None
    return {"index": choice.index, "finish_reason": choice.finish_reason, "logprobs": logprobs, "extra": choice.extra}


def _text_choice(
    choice: ChatCompletionResponseChoice | ChatCompletionResponseStreamChoice, text: str
) -> CompletionChoice:
    logprobs = CompletionLogprobs.from_chat(choice.logprobs) if choice.logprobs else None
    return CompletionChoice(
        index=choice.index, text=text, finish_reason=choice.finish_reason, logprobs=logprobs, extra=choice.extra
    )
