"""The transport of asyncio callers, over aiohttp, with one pool for each event loop.

It uses aiohttp's connector and parser directly. A ClientSession's requests, responses and writer task cost a quarter
of a call, and all that they add (redirects, cookies, default headers, decompression) would have to be switched off.
"""

import asyncio
import base64
import contextlib
import functools
import math
import socket
import time
import weakref
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from aiohttp.streams import EofStream
from yarl import URL

from infermux.errors import ConfigError, InferError
from infermux.runtime.aio import call_on, close_without_loop
from infermux.runtime.base import NEVER
from infermux.runtime.loop_local import LoopLocal
from infermux.transport import failures
from infermux.transport.base import READ_SIZE, SOCKET_OPTIONS, HttpRequest, Reply, Transport, split_origin
from infermux.transport.network import Network, Route

_LONGEST_HEADER = 64 * 1024
"""As in `http.client`."""


class AiohttpTransport(Transport):
    def __init__(self, network: Network) -> None:
        self._pools = LoopLocal(functools.partial(_Pool, network), _Pool.abandon)

    async def send(self, request: HttpRequest, until: float, connect_limit: float) -> Reply:
        pool = await self._pools.get()
        origin, path = split_origin(request.url)
        target = pool.target(origin)
        data = target.head(request, path) + request.body
        fresh = not request.repeatable
        async with asyncio.timeout(None if until == NEVER else until - time.monotonic()):
            while True:
                connection, reused = None, False
                try:
                    connection, reused = await pool.connect(target, connect_limit, fresh=fresh)
                    return _Reply(connection, *await _ask(connection, data), pool.replies)
                except BaseException as error:
                    if connection is not None:
                        _hang_up(connection)
                    if not isinstance(error, aiohttp.ClientError | HttpProcessingError | EofStream | OSError):
                        raise
                    if not (reused and _never_answered(error)):
                        raise _failure(error, request.url, connection is not None, target, connect_limit) from None
                fresh = True

    def close(self) -> None:
        self._pools.close()

    async def close_here(self) -> None:
        await self._pools.close_here()


async def _ask(connection: Connection, data: bytes) -> tuple[RawResponseMessage, aiohttp.StreamReader]:
    protocol, transport = connection.protocol, connection.transport
    if protocol is None or transport is None:
        raise aiohttp.ServerDisconnectedError
    protocol.set_response_params(
        read_until_eof=True,
        auto_decompress=False,
        read_bufsize=READ_SIZE,
        max_line_size=_LONGEST_HEADER,
        max_field_size=_LONGEST_HEADER,
    )
    transport.write(data)
    while True:
        message, content = await protocol.read()
        if not 100 <= message.code < 200:
            return message, content


def _hang_up(connection: Connection) -> None:
    if connection.transport is not None:
        connection.transport.abort()
    connection.close()


def _never_answered(error: Exception) -> bool:
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return isinstance(error.message, str)  # otherwise it is the part of the reply that came
    return isinstance(error, aiohttp.ClientConnectionError | EofStream | OSError)


def _failure(error: Exception, url: str, connected: bool, target: "_Target", connect_limit: float) -> InferError:
    if isinstance(error, TimeoutError) and not connected:
        return failures.connect_timed_out(url, connect_limit)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return failures.proxy_refused(url, error.status)
    if isinstance(error, aiohttp.ClientResponseError | HttpProcessingError):
        return failures.not_http(url)
    return failures.unreachable(error, url, proxied=target.proxied, connected=connected)


@functools.lru_cache(maxsize=16)
def _limits(connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=None if connect == NEVER else connect, ceil_threshold=math.inf)


class _Target:
    """One origin: what the connector needs to reach it, and how its requests begin."""

    def __init__(self, origin: str, route: Route) -> None:
        proxy = URL(route.proxy) if route.proxy else None
        self.proxied = proxy is not None
        self.request = aiohttp.ClientRequest(
            "GET", URL(origin, encoded=True), loop=asyncio.get_running_loop(), proxy=proxy, ssl=route.tls or True
        )
        self._headers = {"host": origin.partition("://")[2]}
        self._prefix = ""
        if proxy is not None and origin.startswith("http:"):
            self._prefix = origin
            if proxy.user is not None:
                credentials = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
                self._headers["proxy-authorization"] = f"Basic {credentials}"

    def head(self, request: HttpRequest, path: str) -> bytes:
        headers = self._headers | request.headers
        if request.method != "GET":
            headers["content-length"] = str(len(request.body))
        head = "\r\n".join(
            [f"{request.method} {self._prefix}{path} HTTP/1.1", *map(": ".join, headers.items()), "\r\n"]
        )
        if not head.count("\n") == head.count("\r") == len(headers) + 2:
            raise ConfigError("a header or the path has a line break in it. Mend the provider that adds it.")
        return head.encode()


class _Connector(aiohttp.TCPConnector):
    def __del__(self, *_: Any) -> None:
        """The pool closes it, with or without a loop."""


class _Pool:
    """One loop's connections."""

    def __init__(self, network: Network) -> None:
        self.replies: set[_Reply] = set()
        self._network = network
        self._targets: dict[str, _Target] = {}
        self._sockets: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    async def __aenter__(self) -> "_Pool":
        self._connector = _Connector(limit=0)
        return self

    def target(self, origin: str) -> _Target:
        target = self._targets.get(origin)
        if target is None:
            target = self._targets[origin] = _Target(origin, self._network.route(origin))
        return target

    async def connect(self, target: _Target, connect_limit: float, *, fresh: bool) -> tuple[Connection, bool]:
        """A connection, and whether it has been used before."""
        while True:
            connection = await self._connector.connect(target.request, [], _limits(connect_limit))
            if connection.protocol not in self._sockets:
                break
            if not fresh:
                return connection, True
            _hang_up(connection)
        if connection.transport is not None:
            sock = self._sockets[connection.protocol] = connection.transport.get_extra_info("socket")
            with contextlib.suppress(OSError, AttributeError):  # it may be closed already
                for option in SOCKET_OPTIONS:
                    sock.setsockopt(*option)
        return connection, False

    async def __aexit__(self, *_: object) -> None:
        for reply in list(self.replies):
            reply.close()
        # A polite TLS shutdown takes more turns than a loop that is ending has left.
        for protocol in list(self._sockets):
            if protocol.transport is not None:
                protocol.transport.abort()
        await self._connector.close()
        await asyncio.sleep(0)

    def abandon(self) -> None:
        """Close the sockets without the loop's help."""
        for reply in list(self.replies):
            reply.forget()
        for protocol, wrapper in list(self._sockets.items()):
            with contextlib.suppress(OSError, AttributeError):
                wrapper.shutdown(socket.SHUT_RDWR)
            close_without_loop(protocol.transport)


class _Reply(Reply):
    """One timer watches all the reads, since a timer for each would double the cost of a chunk."""

    def __init__(
        self,
        connection: Connection,
        message: RawResponseMessage,
        content: aiohttp.StreamReader,
        open_replies: set["_Reply"],
    ) -> None:
        self._connection = connection
        self._content = content
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._alarm = self._until = NEVER
        self._seen = 0
        self._open = open_replies
        open_replies.add(self)
        self.status = message.code
        self.headers = {name.lower(): value for name, value in message.headers.items()}
        if len(self.headers) < len(message.headers):
            self.headers = {name: ", ".join(message.headers.getall(name)) for name in self.headers}

    async def read(self, until: float) -> bytes:
        content = self._content
        if time.monotonic() >= until:
            raise TimeoutError
        if content.at_eof():
            return b""
        self._until, self._seen = until, content.total_bytes
        if until < self._alarm and not content.is_eof():
            self._set_alarm(until)
        try:
            return await content.readany()
        except Exception as error:
            # aiohttp raises ahead of the bytes that came before the failure.
            if data := b"".join(content._buffer)[content._buffer_offset :]:
                content._buffer.clear()
                return data
            raise TimeoutError if isinstance(error, _Expired) else failures.cut_off() from None
        finally:
            self._until = NEVER

    def _set_alarm(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._alarm = when
        self._timer = None if when == NEVER else self._loop.call_later(when - time.monotonic(), self._ring)

    def _ring(self) -> None:
        if self._content.total_bytes != self._seen or self._content.is_eof():
            self._set_alarm(NEVER)
        elif time.monotonic() < self._until:
            self._set_alarm(self._until)
        else:
            self._content.set_exception(_Expired())

    def close(self) -> None:
        if self in self._open:
            call_on(self._loop, self._close)

    def _close(self) -> None:
        self._open.discard(self)
        if self._timer is not None:
            self._set_alarm(NEVER)
        transport = self._connection.transport
        # A server may answer before it has read all of the request.
        if self._content.is_eof() and transport is not None and not transport.get_write_buffer_size():
            self._connection.release()
        else:
            _hang_up(self._connection)
            if not self._content.is_eof() and self._content.exception() is None:
                self._content.set_exception(ConnectionAbortedError())

    def forget(self) -> None:
        """Keep aiohttp from warning of a connection whose loop has gone."""
        self._open.discard(self)
        self._connection._protocol = None


class _Expired(Exception):
    pass
