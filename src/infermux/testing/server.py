"""A real HTTP/1.1 server on loopback, written on bare sockets so that a script decides every byte."""

import contextlib
import json
import socket
import ssl
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Self

from infermux.testing.replies import DROP, Pause, Received, Reply, answer, last_text


class FakeServer:
    """Gives its replies in turn, and then the last one again and again. With none, it echoes the last message.

    A reply is a `Reply`; a str, which becomes a correct OpenAI-style answer; or a function from the `Received` request
    to either. A GET of `/models` lists `models` and takes no turn, unless `models` is None.
    """

    def __init__(
        self, *replies: Any, models: Sequence[str] | None = ("fake",), tls: ssl.SSLContext | None = None, port: int = 0
    ) -> None:
        self.models = models
        self.requests: list[Received] = []
        self.connections = 0
        """How many there have been."""
        self._tls = tls
        self._lock = threading.Lock()
        self._open: dict[threading.Thread, socket.socket] = {}
        self._closing = False
        self.script(*replies)
        self._listener = socket.create_server(("127.0.0.1", port), backlog=2048)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._acceptor = threading.Thread(target=self._accept, name="FakeServer", daemon=True)
        self._acceptor.start()

    def script(self, *replies: Any) -> None:
        """Replace the replies that are still to come."""
        with self._lock:
            self._replies = list(replies) or [last_text]

    @property
    def open_connections(self) -> int:
        return len(self._open)

    def drop_connections(self) -> None:
        """Close every connection, as a server does with those that have been idle."""
        with self._lock:
            serving = dict(self._open)
            for sock in serving.values():
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
        for thread in serving:
            thread.join(5)

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            # Closing a listener does not wake `accept` on every platform; a connection does.
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", self.port), 5).close()
            self._acceptor.join(5)
            self._listener.close()
            self.drop_connections()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        while True:
            sock, _ = self._listener.accept()
            if self._closing:
                sock.close()
                return
            with self._lock:
                self.connections += 1
                thread = threading.Thread(target=self._serve, args=(self.connections,), name="FakeServer", daemon=True)
                self._open[thread] = sock
                thread.start()

    def _serve(self, number: int) -> None:
        plain = self._open[threading.current_thread()]
        try:
            with contextlib.suppress(OSError), contextlib.ExitStack() as exits:
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # TLS takes over the socket it is given, and `drop_connections` needs the plain one.
                sock = exits.enter_context(self._tls.wrap_socket(plain.dup(), server_side=True)) if self._tls else plain
                reader = exits.enter_context(sock.makefile("rb"))
                while (request := _read_request(reader, number)) and _play(self._reply_to(request), request, sock):
                    pass
        finally:
            with self._lock:
                del self._open[threading.current_thread()]
                with contextlib.suppress(OSError):
                    plain.shutdown(socket.SHUT_RDWR)
                plain.close()

    def _reply_to(self, request: Received) -> Reply:
        self.requests.append(request)
        if self.models is not None and request.method == "GET" and request.path.partition("?")[0].endswith("/models"):
            return Reply.json({"object": "list", "data": [{"id": name, "object": "model"} for name in self.models]})
        with self._lock:
            reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        reply = reply(request) if callable(reply) else reply
        return reply if isinstance(reply, Reply) else answer(reply, request)


def _read_request(reader: BinaryIO, connection: int) -> Received | None:
    start = reader.readline().decode("latin-1").split()
    if len(start) != 3:
        return None
    headers = {}
    while line := reader.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    length = int(headers.get("content-length", 0))
    body = reader.read(length)
    return Received(start[0], start[1], headers, body, connection, time.monotonic()) if len(body) == length else None


def _play(reply: Reply, request: Received, sock: socket.socket) -> bool:
    """Whether the connection can carry another request."""
    closes = reply.status is None or reply.headers.get("connection") == "close"
    chunked = not closes and "content-length" not in reply.headers
    try:
        if reply.delay:
            _wait(sock, reply.delay)
        if reply.status is not None:
            headers = {**reply.headers, "transfer-encoding": "chunked"} if chunked else reply.headers
            lines = [f"HTTP/1.1 {reply.status} -", *(f"{name}: {value}" for name, value in headers.items())]
            sock.sendall("\r\n".join([*lines, "", ""]).encode())
        for step in _flattened(reply.steps):
            if step is DROP:
                return False
            if isinstance(step, Pause):
                _wait(sock, step.seconds)
            elif step:
                sock.sendall(b"%x\r\n%b\r\n" % (len(step), step) if chunked else step)
        if chunked:
            sock.sendall(b"0\r\n\r\n")
    except OSError:
        request.abandoned.set()
        return False
    return not closes


def _flattened(steps: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        if isinstance(step, dict):
            yield f"data: {json.dumps(step)}\n\n".encode()
        elif isinstance(step, str):
            yield step.encode()
        elif isinstance(step, Iterable) and not isinstance(step, bytes):
            yield from _flattened(step)
        else:
            yield step


def _wait(sock: socket.socket, seconds: float) -> None:
    """A client that awaits a reply sends nothing, so anything readable means that it has gone."""
    sock.settimeout(min(max(seconds, 1e-6), 86400))
    try:
        sock.recv(1)
    except TimeoutError:
        return
    finally:
        sock.settimeout(None)
    raise ConnectionResetError
