"""What comes back: whole responses, the chunks of a stream, and model lists."""

from dataclasses import dataclass, field
from typing import Any

from infermux.protocol import jsontext
from infermux.protocol.messages import ChatMessage, DeltaMessage, DeltaToolCall, ToolCall
from infermux.protocol.record import LOCAL, Record


@dataclass(slots=True, kw_only=True)
class UsageInfo(Record):
    """Token counts. One that the server did not give is None."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    """The part of `prompt_tokens` that was read from a cache."""
    reasoning_tokens: int | None = None
    """The part of `completion_tokens` that was spent on reasoning."""
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class TopLogprob(Record):
    token: str = ""
    logprob: float | None = None
    bytes: list[int] | None = None
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class ChoiceLogprobs(Record):
    content: list[TokenLogprob] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class Timings(Record):
    """Seconds from the start of the call, by a monotonic clock. Retries count."""

    latency: float = 0.0
    time_to_first_token: float | None = None
    inter_token_latency: float | None = None
    """The mean gap between `chunk_times`."""
    chunk_times: list[float] = field(default_factory=list, repr=False)
    """When each chunk with text, reasoning or a tool call was read."""
    attempts: int = 1


@dataclass(slots=True, kw_only=True)
class SentRequest(Record):
    """An HTTP request as it went out, with keys masked."""

    method: str
    url: str
    headers: dict[str, str]
    body: str

    def json(self) -> Any:
        return jsontext.loads(self.body.encode())


@dataclass(slots=True, kw_only=True)
class ChatCompletionResponseChoice(Record):
    index: int = 0
    message: ChatMessage
    finish_reason: str | None = None
    logprobs: ChoiceLogprobs | None = None
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class ChatCompletionResponse(Record):
    """A complete answer. The shortcuts read the first choice."""

    id: str | None = None
    object: str = "chat.completion"
    created: int | None = None
    model: str | None = None
    choices: list[ChatCompletionResponseChoice] = field(default_factory=list)
    usage: UsageInfo = field(default_factory=UsageInfo)
    provider: str | None = None
    request_id: str | None = field(default=None, compare=False)
    """The server's id for the HTTP request, to quote to its support."""
    dropped: list[str] = field(default_factory=list)
    """The settings left out under `on_unsupported="drop"`."""
    timings: Timings = field(default_factory=Timings, compare=False)
    metadata: dict[str, Any] | None = None
    """The request's `metadata`."""
    custom_id: str | None = None
    """The request's `id`."""
    parsed: Any = field(default=None, metadata=LOCAL)
    sent: SentRequest | None = field(default=None, compare=False, repr=False, metadata=LOCAL)
    headers: dict[str, str] = field(default_factory=dict, compare=False, repr=False, metadata=LOCAL)
    """The reply's HTTP headers, with names in lower case."""
    extra: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def message(self) -> ChatMessage:
        """The reply, ready to be appended to the history."""
        return self.choices[0].message if self.choices else ChatMessage(role="assistant")

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def reasoning(self) -> str | None:
        return self.message.reasoning_content

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.message.tool_calls or []

    @property
    def finish_reason(self) -> str | None:
        return self.choices[0].finish_reason if self.choices else None


@dataclass(slots=True, kw_only=True)
class ChatCompletionResponseStreamChoice(Record):
    index: int = 0
    delta: DeltaMessage = field(default_factory=DeltaMessage)
    finish_reason: str | None = None
    logprobs: ChoiceLogprobs | None = None
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class ChatCompletionStreamResponse(Record):
    """One chunk of a stream. The shortcuts read the choice with index 0, and are empty if the chunk lacks it."""

    id: str | None = None
    object: str = "chat.completion.chunk"
    created: int | None = None
    model: str | None = None
    choices: list[ChatCompletionResponseStreamChoice] = field(default_factory=list)
    usage: UsageInfo | None = None
    extra: dict[str, Any] = field(default_factory=dict, compare=False)

    def _first(self) -> ChatCompletionResponseStreamChoice:
        for choice in self.choices:
            if choice.index == 0:
                return choice
        return ChatCompletionResponseStreamChoice()

    @property
    def text(self) -> str:
        for choice in self.choices:
            if choice.index == 0:
                return choice.delta.content or ""
        return ""

    @property
    def reasoning(self) -> str | None:
        return self._first().delta.reasoning_content

    @property
    def tool_calls(self) -> list[DeltaToolCall]:
        return self._first().delta.tool_calls or []

    @property
    def finish_reason(self) -> str | None:
        return self._first().finish_reason


@dataclass(slots=True, kw_only=True)
class Model(Record):
    id: str
    object: str = "model"
    created: int | None = None
    owned_by: str | None = None
    context_length: int | None = None
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class ModelList(Record):
    object: str = "list"
    data: list[Model] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def ids(self) -> list[str]:
        return [model.id for model in self.data]
