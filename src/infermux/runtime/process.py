"""Values that belong to one process."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class ProcessLocal(Generic[T]):
    """A value that is made on first use, and made again in a forked child and after `close`.

    It is released when closed, when this holder is dropped, or at exit. Neither function may refer to the holder.
    """

    def __init__(self, make: Callable[[], T], release: Callable[[T], object]) -> None:
        self._make = make
        self._release = release
        self._held: tuple[int, T, Callable[[], object]] | None = None
        self._locks: dict[int, threading.Lock] = {}

    def get(self) -> T:
        held = self._held
        if held is None or held[0] != os.getpid():
            held = self._open()
        return held[1]

    def peek(self) -> T | None:
        """The value, if this process has made it."""
        held = self._held
        return held[1] if held is not None and held[0] == os.getpid() else None

    def close(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            held[2]()

    def _open(self) -> tuple[int, T, Callable[[], object]]:
        pid = os.getpid()
        # A lock for each process, since a fork copies a held lock but not the thread that holds it.
        with self._locks.setdefault(pid, threading.Lock()):
            held = self._held
            if held is None or held[0] != pid:
                value = self._make()
                held = self._held = (pid, value, weakref.finalize(self, release_in, pid, self._release, value))
            return held


def release_in(pid: int, release: Callable[[T], object], value: T) -> None:
    """Release a value in the process that made it. Any other keeps it for ever.

    A child shares its parent's sockets and epoll set, so even a destructor there would break the parent's calls.
    """
    if os.getpid() == pid:
        release(value)
    else:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
