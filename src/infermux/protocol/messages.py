"""Messages, their streamed pieces, and tools."""

from dataclasses import dataclass, field
from typing import Any

from infermux.protocol.record import Record


@dataclass(slots=True, kw_only=True)
class FunctionCall(Record):
    name: str = ""
    arguments: str = ""
    """JSON text, as the model wrote it."""


@dataclass(slots=True, kw_only=True)
class ToolCall(Record):
    id: str = ""
    type: str = "function"
    function: FunctionCall = field(default_factory=FunctionCall)
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class DeltaToolCall(ToolCall):
    """A piece of a tool call. Pieces with one `index` form one call, and the first has its id."""

    index: int | None = None


@dataclass(slots=True, kw_only=True)
class ChatMessage(Record):
    role: str
    content: str | list[dict[str, Any]] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[ToolCall] | None = None
    origin: str | None = field(default=None, compare=False)
    """Who issued the reasoning and the `extra` fields of a reply. They are sent back to that provider alone."""
    extra: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def text(self) -> str:
        """The content's text, without any other parts."""
        if isinstance(self.content, list):
            return "".join(part.get("text") or "" for part in self.content if part.get("type") == "text")
        return self.content or ""


@dataclass(slots=True, kw_only=True)
class DeltaMessage(Record):
    role: str | None = None
    content: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[DeltaToolCall] | None = None
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(slots=True, kw_only=True)
class FunctionDefinition(Record):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """A JSON Schema for the arguments."""
    strict: bool | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class ToolDefinition(Record):
    type: str = "function"
    function: FunctionDefinition | None = None
    """None for a tool that is built into the provider."""
    extra: dict[str, Any] = field(default_factory=dict)
