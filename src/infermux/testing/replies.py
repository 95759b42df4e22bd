"""What a FakeServer receives, and the scripts of its replies."""

import enum
import json
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Self

from infermux.testing.fake_engine import words


@dataclass(frozen=True)
class Pause:
    """A step: wait this long, or until the client hangs up."""

    seconds: float


class _Drop(enum.Enum):
    DROP = enum.auto()


HANG: Final = Pause(math.inf)
"""A step: say nothing more, and keep the connection open."""
DROP: Final = _Drop.DROP
"""A step: close the connection without ending the reply."""


@dataclass
class Received:
    method: str
    path: str
    """With any query."""
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes
    connection: int
    """Counted from 1."""
    time: float
    """A reading of `time.monotonic`."""
    abandoned: threading.Event = field(default_factory=threading.Event, repr=False)
    """Set if the client hangs up before the reply's end."""

    def json(self) -> Any:
        return json.loads(self.body)


class Reply:
    """A reply as steps, each of which is one write to the socket.

    A step is bytes or a str, written as it is; a dict, written as an SSE event; a `Pause`, `HANG` or `DROP`; or an
    iterable of steps, which may be endless. The body is chunked, unless the headers give its length or close the
    connection.
    """

    def __init__(self, *steps: Any, status: int = 200, headers: Mapping[str, str] | None = None, delay: float = 0):
        self.steps = steps
        self.status: int | None = status
        self.headers = {"content-type": "text/event-stream"} | {k.lower(): v for k, v in (headers or {}).items()}
        self.delay = delay
        """Seconds before the headers."""

    @classmethod
    def json(cls, data: Any, *, status: int = 200, headers: Mapping[str, str] | None = None, delay: float = 0) -> Self:
        body = json.dumps(data).encode()
        headers = {"content-type": "application/json", "content-length": str(len(body)), **(headers or {})}
        return cls(body, status=status, headers=headers, delay=delay)

    @classmethod
    def error(
        cls, status: int, message: str = "", *, code: str | None = None, retry_after: float | None = None
    ) -> Self:
        """A refusal in OpenAI's shape."""
        headers = None if retry_after is None else {"retry-after": str(retry_after)}
        return cls.json(
            {"error": {"message": message or f"error {status}", "code": code}}, status=status, headers=headers
        )

    @classmethod
    def raw(cls, *steps: Any) -> Self:
        """The steps alone, with no status line, headers or chunking. The connection closes after them."""
        reply = cls(*steps)
        reply.status = None
        return reply


def answer(text: str, request: Received) -> Reply:
    """A correct OpenAI-style reply: a chat or a completion, streamed or not, as the request asks."""
    body = request.json()
    is_chat, indices, tokens = "messages" in body, range(body.get("n", 1)), words(text)
    head = {"id": "fake-1", "created": 1, "model": body.get("model")}
    prompt_tokens, completion_tokens = len(words(last_text(request))), len(tokens) * len(indices)
    usage = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }

    def choice(index: int, key: str, content: str, reason: str | None) -> dict[str, Any]:
        said = {key: {"role": "assistant", "content": content}} if is_chat else {"text": content}
        return {"index": index, **said, "finish_reason": reason}

    if not body.get("stream"):
        choices = [choice(index, "message", text, "stop") for index in indices]
        return Reply.json({**head, "choices": choices, "usage": usage})
    pieces = [*((token, None) for token in tokens), ("", "stop")]
    events = [{**head, "choices": [choice(index, "delta", *piece)]} for piece in pieces for index in indices]
    return Reply(events, {**head, "choices": [], "usage": usage}, "data: [DONE]\n\n")


def last_text(request: Received) -> str:
    body = request.json()
    return str(body["messages"][-1].get("content") if "messages" in body else body.get("prompt"))
