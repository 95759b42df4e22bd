"""A real HTTP/2 server on loopback (hypercorn) that plays FakeServer's scripts, and a proxy that tunnels."""

import asyncio
import contextlib
import itertools
import socket
import threading
import time
from dataclasses import dataclass

from h2.errors import ErrorCodes
from hypercorn.asyncio import serve
from hypercorn.config import Config
from hyperframe.frame import GoAwayFrame

from infermux.testing import DROP, Pause, Received, Reply
from infermux.testing.replies import answer, last_text
from tests.support.wire import event


@dataclass
class Reset:
    """A step: reset the stream."""

    code: int = ErrorCodes.INTERNAL_ERROR


@dataclass
class GoAway:
    """A step: announce the end of the connection, with or without this stream among those that will be finished."""

    accepted: bool


@dataclass
class Until:
    """A step: wait for a condition."""

    holds: object


@dataclass
class Frames:
    """A step: write bytes to the connection as they are."""

    data: bytes


class _OnThread:
    """Runs `self._serve(listener, stop)` on a loop of its own."""

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = listener.getsockname()[1]
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._loop.set_exception_handler(lambda *_: None)  # clients hang up in every way
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)
        self._thread.start()
        self.thread_id = self._thread.ident
        return self

    def _run(self, listener):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener, self._stop))

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(10)


class Http2Server(_OnThread):
    """A `Reply.raw` sends no headers. ASGI cannot reset a stream or see a window, so this reaches into hypercorn."""

    def __init__(self, pem, *, streams=100):
        self.requests = []
        self.sent = 0
        """Bytes of bodies that flow control has let through."""
        self._pem, self._streams = pem, streams
        self._connections = []
        self.script()

    @property
    def url(self):
        return f"https://127.0.0.1:{self.port}"

    @property
    def connections(self):
        return len(self._connections)

    @property
    def open_connections(self):
        return sum(not protocol.closed for protocol in self._connections)

    def script(self, *replies):
        replies = replies or (last_text,)
        self._replies = itertools.chain(replies, itertools.repeat(replies[-1]))

    def drop_connections(self):
        async def drop():
            for protocol in self._connections:
                _transport(protocol).abort()
            await asyncio.sleep(0.01)

        asyncio.run_coroutine_threadsafe(drop(), self._loop).result()

    async def _serve(self, listener, stop):
        config = Config()
        config.bind = [f"fd://{listener.detach()}"]
        config.certfile = config.keyfile = str(self._pem)
        config.h2_max_concurrent_streams = self._streams
        config.errorlog, config.graceful_timeout, config.keep_alive_timeout = None, 0.1, 60

        async def stopping():
            await stop.wait()
            for protocol in self._connections:
                _transport(protocol).abort()

        await serve(self._app, config, shutdown_trigger=stopping, mode="asgi")

    async def _app(self, scope, receive, send):
        if scope["type"] != "http":
            return
        assert scope["http_version"] == "2"
        protocol, stream_id = send.__self__.send.__self__, send.__self__.stream_id
        if protocol not in self._connections:
            self._connections.append(protocol)
        body, message = bytearray(), {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
        if message["type"] == "http.disconnect":
            return
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        path = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
        number = self._connections.index(protocol) + 1
        request = Received(scope["method"], path, headers, bytes(body), number, time.monotonic())
        self.requests.append(request)

        reply = next(self._replies)
        reply = reply(request) if callable(reply) else reply
        reply = reply if isinstance(reply, Reply) else answer(reply, request)
        playing = asyncio.create_task(self._play(reply, send, protocol, stream_id))
        try:
            await receive()
            if not playing.done():
                request.abandoned.set()
        finally:
            playing.cancel()

    async def _play(self, reply, send, protocol, stream_id):
        await asyncio.sleep(reply.delay)
        if reply.status is not None:
            headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        for step in _flattened(reply.steps):
            if step is DROP:
                _transport(protocol).abort()
                return
            if isinstance(step, Reset):
                protocol.connection.reset_stream(stream_id, step.code)
                await protocol._flush()
                return
            if isinstance(step, GoAway):
                last = stream_id if step.accepted else max(stream_id - 2, 0)
                _transport(protocol).write(GoAwayFrame(last_stream_id=last).serialize())
            elif isinstance(step, Frames):
                _transport(protocol).write(step.data)
            elif isinstance(step, Pause):
                await asyncio.sleep(min(step.seconds, 3600))
            elif isinstance(step, Until):
                while not step.holds():
                    await asyncio.sleep(0.02)
            else:
                await send({"type": "http.response.body", "body": step, "more_body": True})
                await protocol.stream_buffers[stream_id].drain()
                self.sent += len(step)
        await send({"type": "http.response.body"})


def _transport(protocol):
    return protocol.send.__self__.writer.transport


def _flattened(steps):
    for step in steps:
        if isinstance(step, dict):
            yield event(step)
        elif isinstance(step, str):
            yield step.encode()
        elif hasattr(step, "__iter__") and not isinstance(step, bytes):
            yield from _flattened(step)
        else:
            yield step


class Tunnel(_OnThread):
    """A proxy that joins every CONNECT to one loopback port."""

    def __init__(self, target_port, tls=None):
        self.heads = []
        self._target_port, self._tls = target_port, tls

    async def _serve(self, listener, stop):
        server = await asyncio.start_server(self._join, sock=listener, ssl=self._tls)
        await stop.wait()
        server.close()

    async def _join(self, reader, writer):
        self.heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    try:
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
    finally:
        writer.transport.abort()
