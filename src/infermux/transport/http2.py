"""The transport of `http2=True`, over httpx, with one pool for each event loop.

httpx opens each connection, through a proxy if there is one, and speaks HTTP/1.1 on it. When the TLS handshake agrees
on HTTP/2, the connection passes to a `Multiplexer`.
"""

import asyncio
import copy
import ssl
import threading
import time
from collections.abc import Collection
from typing import Any, Self

import httpx

from infermux.errors import InferError
from infermux.runtime.base import NEVER
from infermux.runtime.loop_local import LoopLocal
from infermux.transport import failures
from infermux.transport.base import HttpRequest, Reply, Transport, split_origin
from infermux.transport.multiplex import WINDOW, Multiplexer, Stream
from infermux.transport.network import Network, Route
from infermux.transport.wire import Http2Agreed, Wire


class HttpxTransport(Transport):
    def __init__(self, network: Network) -> None:
        self._network = network
        self._routes: dict[str, Route] = {}
        self._tls_lock = threading.Lock()
        self._pools = LoopLocal(_Pool, _Pool.abandon)

    async def send(self, request: HttpRequest, until: float, connect_limit: float) -> Reply:
        pool = await self._pools.get()
        origin = split_origin(request.url)[0]
        if origin not in self._routes:
            self._routes[origin] = self._network.route(origin)
        fresh = not request.repeatable
        while True:
            async with _limit(until - time.monotonic()):
                link = await pool.find(origin, connect_limit, fresh=fresh)
            reused = link is not None
            link = link or pool.add(origin, _Link(self._routes[origin], connect_limit, self._tls_lock))
            stream = Stream(request)
            try:
                link.carry(stream)
                await stream.await_headers(until)
                return stream
            except InferError:
                if fresh or not (stream.unanswered and (reused or stream.refused)):
                    raise
            except BaseException:
                stream.close()
                raise
            fresh = True

    def close(self) -> None:
        self._pools.close()

    async def close_here(self) -> None:
        await self._pools.close_here()


def _limit(seconds: float) -> asyncio.Timeout:
    return asyncio.timeout(None if seconds == NEVER else seconds)


class _Pool:
    """One loop's connections. httpx's own pool would queue requests behind a full one, and cannot give a new one."""

    async def __aenter__(self) -> Self:
        self._links: dict[str, list[_Link]] = {}
        self._closed = False
        return self

    async def find(self, origin: str, connect_limit: float, *, fresh: bool) -> "_Link | None":
        """A connection with room, or None if the caller is to open one."""
        links = self._links.setdefault(origin, [])
        links[:] = [link for link in links if not link.finished]
        old = {link for link in links if link.settled.is_set()} if fresh else set()
        for link in old:
            if link.idle:
                link.close()
        while not self._closed:
            for link in links:
                if link.has_room and link not in old:
                    return link
            opening = _worth_awaiting(links, connect_limit) if origin.startswith("https:") else None
            if opening is None:
                return None
            await opening.settled.wait()
            if opening.failure is not None:
                raise copy.copy(opening.failure)
        raise failures.cut_off()

    def add(self, origin: str, link: "_Link") -> "_Link":
        self._links[origin].append(link)
        return link

    def _close(self) -> list["_Link"]:
        links = self._take_all()
        for link in links:
            link.close()
        return links

    def _take_all(self) -> list["_Link"]:
        self._closed = True
        links, self._links = self._links, {}
        return [link for group in links.values() for link in group]

    async def __aexit__(self, *_: object) -> None:
        if tasks := [link.task for link in self._close() if link.task is not None]:
            await asyncio.wait(tasks)
        await asyncio.sleep(0)  # the loop closes a socket on its next turn

    def abandon(self) -> None:
        for link in self._take_all():
            link.wire.abandon()


def _worth_awaiting(links: Collection["_Link"], connect_limit: float) -> "_Link | None":
    """A connection that is being opened and may turn out to carry many requests."""
    if any(link.speaks_http1 for link in links):
        return None
    return next((link for link in links if not link.settled.is_set() and link.connect_limit == connect_limit), None)


class _Link:
    """One connection, from before it is opened. It is the carrier of its stream unless it comes to speak HTTP/2."""

    def __init__(self, route: Route, connect_limit: float, tls_lock: threading.Lock) -> None:
        self.wire = Wire()
        self.connect_limit = connect_limit
        self.settled = asyncio.Event()
        """Set once it is open or has failed to open."""
        self.failure: InferError | None = None
        self.speaks_http1 = False
        self.task: asyncio.Task[None] | None = None
        self._proxied = route.proxy is not None
        self._client = _client(route, self.wire, tls_lock)
        self._shared: Multiplexer | None = None
        self._stream: Stream | None = None

    @property
    def idle(self) -> bool:
        return self._stream is None and (self._shared is None or self._shared.idle)

    @property
    def has_room(self) -> bool:
        if self._stream is not None or self.wire.closed:
            return False
        return self._shared.has_room if self._shared else not self.wire.unread

    @property
    def finished(self) -> bool:
        return self.wire.closed and self.idle and (self.task is None or self.task.done())

    def carry(self, stream: Stream) -> None:
        if self._shared is not None:
            self._shared.carry(stream)
        else:
            self._stream, stream.carrier = stream, self
            self.task = asyncio.create_task(self._run(stream), name="infermux")
            self.task.add_done_callback(lambda task: self.close() if task.cancelled() else None)

    def taken(self, stream: Stream, count: int) -> None:
        self.wire.wanted.set()

    def drop(self, stream: Stream) -> None:
        self.close()

    def retire(self) -> None:
        """Dropping the stream will close the connection."""

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None and self.task is not None:
            stream.end(failures.cut_off())
            self.task.cancel()
        if self._shared is not None:
            self._shared.close()
        self.wire.hang_up()
        self.settled.set()

    async def _run(self, stream: Stream) -> None:
        try:
            async with _limit(NEVER if self.speaks_http1 else self.connect_limit) as self._connecting:
                try:
                    await self._exchange(stream)
                    stream.end()
                except Http2Agreed:
                    shared = self._shared = Multiplexer(self.wire.send, self.wire.hang_up)
                    self.wire.hand_over(shared)
                    await shared.greeted.wait()
                    shared.carry(stream)
        except Exception as error:
            self._fail(stream, error)
            self.wire.hang_up()
        self._stream = None
        self.settled.set()

    async def _exchange(self, stream: Stream) -> None:
        request = stream.request
        response = await self._client.handle_async_request(
            httpx.Request(
                request.method,
                request.url,
                headers=request.headers,
                content=request.body,
                extensions={"trace": self._trace},
            )
        )
        stream.begin(response.status_code, response.headers.raw)
        async for data in response.aiter_raw():
            stream.feed(data)
            if len(stream.unread) >= WINDOW:
                # Not a wait here: a cancellation outside httpx's generators would leave them to the collector.
                self.wire.wanted.clear()
        self.wire.wanted.set()

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event == "http11.send_request_headers.started" and details["request"].method != b"CONNECT":
            self._connecting.reschedule(None)
            self.speaks_http1 = True
            self.settled.set()
        elif not event.endswith(".started"):
            details.clear()  # httpcore logs them next, and a reply's headers may echo the key

    def _fail(self, stream: Stream, error: Exception) -> None:
        url = stream.request.url
        in_http = self.speaks_http1 or isinstance(error, httpx.RemoteProtocolError)
        if in_http and self.wire.answered and not stream.status:
            failure = failures.not_http(url)
        elif self.speaks_http1:
            stream.lose(error)
            return
        elif isinstance(error, TimeoutError):
            failure = failures.connect_timed_out(url, self.connect_limit)
        elif isinstance(error, httpx.ProxyError):
            failure = failures.proxy_refused(url, int(str(error).split()[0]))
        else:
            failure = failures.unreachable(error, url, proxied=self._proxied, connected=False)
        self.failure = failure
        stream.end(copy.copy(failure))


def _client(route: Route, wire: Wire, tls_lock: threading.Lock) -> httpx.AsyncHTTPTransport:
    def offering(*protocols: str) -> ssl.SSLContext | None:
        return route.tls and _Offer(route.tls, protocols, tls_lock)

    proxy = None
    if route.proxy is not None:
        secure = route.proxy.lower().startswith("https:")
        proxy = httpx.Proxy(route.proxy, ssl_context=offering("http/1.1") if secure else None)
    client = httpx.AsyncHTTPTransport(
        verify=offering("h2", "http/1.1") or False, proxy=proxy, limits=httpx.Limits(keepalive_expiry=None)
    )
    client._pool._network_backend = wire  # an option of httpcore's that httpx does not pass on
    return client


class _Offer(ssl.SSLContext):
    """Lends a context a list of ALPN protocols for one handshake. It may be the caller's, and serve other clients."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, context: ssl.SSLContext, protocols: Collection[str], lock: threading.Lock) -> None:
        self._context = context
        self._protocols = protocols
        self._lock = lock

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        with self._lock:
            self._context.set_alpn_protocols(self._protocols)
            try:
                return self._context.wrap_bio(*args, **kwargs)
            finally:
                self._context.set_alpn_protocols(["http/1.1"])
