"""The transport of asyncio callers, over aiohttp, with one session for each event loop."""

import asyncio
import contextlib
import functools
import io
import math
import socket
import time
import weakref
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from infermux.errors import InferError
from infermux.runtime.aio import call_on, close_without_loop
from infermux.runtime.base import NEVER
from infermux.runtime.loop_local import LoopLocal
from infermux.transport import failures
from infermux.transport.base import READ_SIZE, SOCKET_OPTIONS, HttpRequest, Reply, Transport, split_origin
from infermux.transport.network import Network

_LONGEST_HEADER = 64 * 1024
"""As in `http.client`."""


class AiohttpTransport(Transport):
    def __init__(self, network: Network) -> None:
        self._network = network
        self._routes: dict[str, dict[str, Any]] = {}
        self._pools = LoopLocal(_Pool, _Pool.abandon)

    async def send(self, request: HttpRequest, until: float, connect_limit: float) -> Reply:
        pool = await self._pools.get()
        route = self._route(split_origin(request.url)[0])
        attempt = _Attempt(fresh=not request.repeatable)
        while True:
            token = _ATTEMPT.set(attempt)
            try:
                async with asyncio.timeout(None if until == NEVER else until - time.monotonic()):
                    try:
                        response = await pool.session.request(
                            request.method,
                            URL(request.url, encoded=True),
                            data=_payload(request.body),
                            headers=request.headers,
                            allow_redirects=False,
                            timeout=_limits(connect_limit),
                            **route,
                        )
                        return _Reply(response, pool.replies)
                    except (aiohttp.ClientError, OSError) as error:
                        if not (attempt.reused and _never_answered(error)):
                            raise _failure(error, request.url, attempt, "proxy" in route, connect_limit) from None
            finally:
                _ATTEMPT.reset(token)
            attempt = _Attempt(fresh=True)

    def _route(self, origin: str) -> dict[str, Any]:
        arguments = self._routes.get(origin)
        if arguments is None:
            route = self._network.route(origin)
            given = {"proxy": route.proxy and URL(route.proxy), "ssl": route.tls}
            arguments = self._routes[origin] = {name: value for name, value in given.items() if value is not None}
        return arguments

    def close(self) -> None:
        self._pools.close()

    async def close_here(self) -> None:
        await self._pools.close_here()


def _payload(body: bytes) -> Any:
    # aiohttp warns of more than a mebibyte in one piece.
    return io.BytesIO(body) if len(body) > 2**20 else body or None


@functools.lru_cache(maxsize=16)
def _limits(connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=None if connect == NEVER else connect, ceil_threshold=math.inf)


def _never_answered(error: Exception) -> bool:
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return isinstance(error.message, str)  # otherwise it is the part of the reply that came
    return isinstance(error, aiohttp.ClientConnectionError | OSError)


def _failure(error: Exception, url: str, attempt: "_Attempt", proxied: bool, connect_limit: float) -> InferError:
    if isinstance(error, TimeoutError) and not attempt.connected:
        return failures.connect_timed_out(url, connect_limit)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return failures.proxy_refused(url, error.status)
    if isinstance(error, aiohttp.ClientResponseError):
        return failures.not_http(url)
    return failures.unreachable(error, url, proxied=proxied, connected=attempt.connected)


@dataclass(slots=True)
class _Attempt:
    """What one request shares with the connector."""

    fresh: bool
    connected: bool = False
    reused: bool = False


_ATTEMPT: ContextVar[_Attempt] = ContextVar("infermux_attempt")


class _Connector(aiohttp.TCPConnector):
    """Tells a new connection from a reused one, and gives a new one when asked."""

    def __init__(self) -> None:
        super().__init__(limit=0)
        self.sockets: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    async def connect(self, *args: Any, **kwargs: Any) -> Any:
        attempt = _ATTEMPT.get()
        attempt.connected = attempt.reused = False
        while True:
            connection = await super().connect(*args, **kwargs)
            reused = connection.protocol in self.sockets
            if not (reused and attempt.fresh):
                break
            connection.close()
        if not reused and connection.transport is not None:
            sock = self.sockets[connection.protocol] = connection.transport.get_extra_info("socket")
            with contextlib.suppress(OSError, AttributeError):  # it may be closed already
                for option in SOCKET_OPTIONS:
                    sock.setsockopt(*option)
        attempt.connected, attempt.reused = True, reused
        return connection

    def __del__(self, *_: Any) -> None:
        """The pool closes it, with or without a loop."""


class _Pool:
    """One loop's connections."""

    async def __aenter__(self) -> "_Pool":
        self.replies: set[_Reply] = set()
        self._connector = _Connector()
        self.session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
            read_bufsize=READ_SIZE,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        for reply in list(self.replies):
            reply.close()
        # A polite TLS shutdown takes more turns than a loop that is ending has left.
        for protocol in list(self._connector.sockets):
            if protocol.transport is not None:
                protocol.transport.abort()
        await self.session.close()
        await asyncio.sleep(0)

    def abandon(self) -> None:
        """Close the sockets without the loop's help."""
        self.session.detach()
        for reply in list(self.replies):
            reply.forget()
        for protocol, wrapper in list(self._connector.sockets.items()):
            with contextlib.suppress(OSError, AttributeError):
                wrapper.shutdown(socket.SHUT_RDWR)
            close_without_loop(protocol.transport)


class _Reply(Reply):
    """One timer watches all the reads, since a timer for each would double the cost of a chunk."""

    __slots__ = ("_alarm", "_content", "_loop", "_open", "_response", "_seen", "_timer", "_until", "headers", "status")

    def __init__(self, response: aiohttp.ClientResponse, open_replies: set["_Reply"]) -> None:
        self._response = response
        self._content = response.content
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._alarm = self._until = NEVER
        self._seen = 0
        self._open = open_replies
        open_replies.add(self)
        self.status = response.status
        self.headers = {name.lower(): value for name, value in response.headers.items()}
        if len(self.headers) < len(response.headers):
            self.headers = {name: ", ".join(response.headers.getall(name)) for name in self.headers}

    async def read(self, until: float) -> bytes:
        content = self._content
        if time.monotonic() >= until:
            raise TimeoutError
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
        self._set_alarm(NEVER)
        connection = self._response.connection
        if connection is not None and connection.transport is not None and not self._content.is_eof():
            connection.transport.abort()
        self._response.close()
        self._open.discard(self)

    def forget(self) -> None:
        """Keep aiohttp from warning of a connection whose loop has gone."""
        self._open.discard(self)
        if self._response.connection is not None:
            self._response.connection._protocol = None
        self._response._closed = True


class _Expired(Exception):
    pass
