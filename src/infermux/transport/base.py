"""The transport interface. Deadlines are readings of `time.monotonic`."""

import socket
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from infermux.transport.upload import Sending

READ_SIZE = 64 * 1024

# Without probes, a NAT box forgets a connection that is silent while a model thinks.
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in [("TCP_KEEPIDLE", 60), ("TCP_KEEPALIVE", 60), ("TCP_KEEPINTVL", 20), ("TCP_KEEPCNT", 6)]
        if hasattr(socket, name)
    ),
]


@dataclass(slots=True)
class HttpRequest:
    """One attempt, as it goes on the wire. Header names are in lower case."""

    method: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    body: bytes = field(default=b"", repr=False)
    repeatable: bool = True
    """Whether it may be sent again when a kept-alive connection turns out to be closed."""
    _upload: Sending | None = field(default=None, repr=False)
    """In place of `body`, for the blocking transport alone."""


class Reply(ABC):
    """A reply whose headers have arrived."""

    __slots__ = ()

    status: int
    headers: dict[str, str]
    """With names in lower case."""

    @abstractmethod
    async def read(self, until: float) -> bytes:
        """The next bytes of the body, or none at its end. Raises TimeoutError or IncompleteResponseError."""

    @abstractmethod
    def close(self) -> None:
        """Hang up, unless the body was read to its end. Safe from any thread, and more than once."""


class Transport(ABC):
    @abstractmethod
    async def send(self, request: HttpRequest, until: float, connect_limit: float) -> Reply:
        """Raises TimeoutError at the deadline, and an InferError for any other failure."""

    @abstractmethod
    def close(self) -> None: ...

    async def close_here(self) -> None:  # noqa: B027 - only a transport on a loop has anything to wait for
        """Close the running loop's connections, and wait for that."""


def split_origin(url: str) -> tuple[str, str]:
    """An absolute URL's scheme and authority, and the rest."""
    slash = url.find("/", url.index("//") + 2)
    return (url, "/") if slash < 0 else (url[:slash], url[slash:])
