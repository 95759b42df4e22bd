"""Responses that ask the engine while they are being sent, and stop it when the client hangs up."""

import asyncio
import contextlib
import functools
import operator
import time
from collections.abc import Iterable
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from infermux import (
    BulkError,
    ChatCompletionResponse,
    ChatMessage,
    InferEngine,
    InferError,
    OutputError,
    UsageInfo,
)
from infermux_serve import schemas, shapes
from infermux_serve.asks import Ask, EmbeddingAsk
from infermux_serve.documents import GONE, dumps
from infermux_serve.events import ChatEvents, TextEvents, error_event
from infermux_serve.failures import report

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx gathers the events
]


class Reply(Response):
    """The request's body must have been read. Once it is sent, its attributes say how that went."""

    def __init__(self, engine: InferEngine, model: str | None) -> None:
        self.status_code = 200
        """For a stream that failed midway, the status that the error would have had."""
        self.usage = UsageInfo()
        self.first_chunk_at: float | None = None
        """A reading of `time.monotonic`."""
        self.raw_headers = []
        self.background = None
        self._engine = engine
        self._model = model or engine.model or engine.name
        self._started = self._complete = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def deliver(message: Message) -> None:
            try:
                await send(message)
            except OSError as error:  # how some servers report a disconnect
                raise ClientDisconnect from error

        try:
            async with asyncio.timeout(None) as patience:
                watcher = asyncio.create_task(self._watch(receive, patience))
                try:
                    await self._answer(deliver)
                finally:
                    watcher.cancel()
        except Exception as error:
            if patience.expired() or isinstance(error, ClientDisconnect):
                self.status_code = GONE
                if not self._started:  # nobody reads it, but FastAPI's middleware raises if there is no response
                    with contextlib.suppress(OSError):
                        await Response(status_code=GONE)(scope, receive, send)
            else:
                await self._fail(error, scope, receive, send)
        if self.background is not None:
            await self.background()

    async def _watch(self, receive: Receive, patience: asyncio.Timeout) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not self._complete:  # servers also report a disconnect once the response has ended
            patience.reschedule(0)

    async def _fail(self, error: Exception, scope: Scope, receive: Receive, send: Send) -> None:
        failure = report(error)
        self.status_code = failure.status
        with contextlib.suppress(OSError):
            if self.first_chunk_at is not None:
                await self._end(send, error_event(failure))
            else:
                response = failure.response()
                response.raw_headers += self.raw_headers
                await response(scope, receive, send)

    async def _answer(self, send: Send) -> None:
        raise NotImplementedError

    async def _start(self, send: Send, headers: list[tuple[bytes, bytes]], dropped: Iterable[str]) -> None:
        if names := ", ".join(dict.fromkeys(dropped)):
            headers = [*headers, (b"x-infermux-dropped", names.encode())]
        self._started = True
        await send({"type": "http.response.start", "status": 200, "headers": [*headers, *self.raw_headers]})

    async def _end(self, send: Send, body: bytes) -> None:
        self._complete = True
        await send({"type": "http.response.body", "body": body})

    async def _send_whole(self, send: Send, document: shapes.Document, dropped: Iterable[str] = ()) -> None:
        body = dumps(document)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._start(send, headers, dropped)
        await self._end(send, body)


def respond(engine: InferEngine, ask: Ask) -> Response:
    """The response to return from a Starlette or FastAPI route: the answer, its stream, or an error."""
    return _Streamed(engine, ask) if ask.stream else _Whole(engine, ask)


class _Generation(Reply):
    def __init__(self, engine: InferEngine, ask: Ask) -> None:
        super().__init__(engine, ask.model)
        self._ask = ask
        self._is_chat = ask.requests[0].prompt is None


class _Whole(_Generation):
    async def _answer(self, send: Send) -> None:
        await schemas.check_off_the_loop(self._ask.requests[0])
        started = time.monotonic()
        responses = await self._responses()
        self.usage = functools.reduce(operator.add, [response.usage for response in responses])
        if self._is_chat:
            document = shapes.chat(responses[0], self._model, self._ask.policy)
        else:
            document = shapes.completion(responses, self._model)
        if usage := shapes.usage(self.usage, time.monotonic() - started):
            document["usage"] = usage
        await self._send_whole(send, document, [*self._ask.dropped, *responses[0].dropped])

    async def _responses(self) -> list[ChatCompletionResponse]:
        requests = self._ask.requests
        try:
            if len(requests) == 1:
                return [await self._engine.infer_async(requests[0])]
            return await self._engine.infer_async(requests, use_tqdm=False)
        except OutputError as error:
            results: list[Any] = [error]
        except BulkError as error:
            results = error.results
        return [shapes.answer_in(result) if isinstance(result, InferError) else result for result in results]


class _Streamed(_Generation):
    async def _answer(self, send: Send) -> None:
        ask = self._ask
        await schemas.check_off_the_loop(ask.requests[0])
        writer = (ChatEvents if self._is_chat else TextEvents)(self._model, ask.include_usage, ask.policy)
        streams = [self._engine.stream_async(request) for request in ask.requests]
        async with contextlib.aclosing(writer.of(streams)) as events:
            async for event in events:
                # The status waits for the first output, so that an error before it still gets its own.
                if self.first_chunk_at is None:
                    await self._start(send, _EVENT_HEADERS, [*ask.dropped, *streams[0].partial.dropped])
                    self.first_chunk_at = time.monotonic()
                self.usage = writer.usage
                await send({"type": "http.response.body", "body": event, "more_body": True})
        await self._end(send, b"")


class EmbeddingReply(Reply):
    def __init__(self, engine: InferEngine, ask: EmbeddingAsk) -> None:
        super().__init__(engine, ask.model)
        self._ask = ask

    async def _answer(self, send: Send) -> None:
        ask = self._ask
        response = await self._engine.embed_async(ask.texts, dimensions=ask.dimensions)
        self.usage = response.usage
        await self._send_whole(send, shapes.embeddings(response, self._model, as_base64=ask.as_base64), ask.dropped)


class CountReply(Reply):
    def __init__(self, engine: InferEngine, model: str, conversation: str | list[ChatMessage]) -> None:
        super().__init__(engine, model)
        self._conversation = conversation

    async def _answer(self, send: Send) -> None:
        counted = await self._engine.count_tokens_async(self._conversation)
        await self._send_whole(send, {"model": self._model, "count": counted.count, "exact": counted.exact})
