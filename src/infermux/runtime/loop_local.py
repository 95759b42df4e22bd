"""Values that belong to one event loop."""

import asyncio
import contextlib
import functools
import os
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

from infermux.runtime.base import run_blocking
from infermux.runtime.process import release_in

T = TypeVar("T")


class LoopLocal(Generic[T]):
    """An async context manager's value, entered once on each loop that asks and left as that loop shuts down.

    `abandon` is the last resort, for a value whose loop ended without running the exit.
    """

    def __init__(
        self, enter: Callable[[], AbstractAsyncContextManager[T]], abandon: Callable[[T], None] = lambda _: None
    ) -> None:
        self._enter = enter
        self._abandon = abandon
        self._slots: dict[asyncio.AbstractEventLoop, _Slot[T]] = {}

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        slot = self._slots.get(loop)
        if slot is None:
            for ended in [other for other in list(self._slots) if other.is_closed()]:
                self._close_on(ended)
            slot = self._slots[loop] = _Slot()
        if not slot.entered:
            await slot.enter(self._enter, self._abandon)
        return slot.value

    def close(self) -> None:
        """Ask each loop to leave its value."""
        for loop in list(self._slots):
            self._close_on(loop)

    async def close_here(self) -> None:
        """Leave the running loop's value, and wait for that."""
        slot = self._slots.pop(asyncio.get_running_loop(), None)
        if slot is not None:
            await slot.close()

    def _close_on(self, loop: asyncio.AbstractEventLoop) -> None:
        slot = self._slots.pop(loop, None)
        if slot is not None:
            try:
                loop.call_soon_threadsafe(slot.start_closing)
            except RuntimeError:
                slot.abandon()


class _Slot(Generic[T]):
    value: T

    def __init__(self) -> None:
        self.entered = False
        self.abandon: Callable[[], object] = lambda: None
        self._lock = asyncio.Lock()
        self._exits = contextlib.AsyncExitStack()

    async def enter(self, enter: Callable[[], AbstractAsyncContextManager[T]], abandon: Callable[[T], None]) -> None:
        async with self._lock:
            if self.entered:
                return
            self.value = await _UnseenByTheLoop(self._exits.enter_async_context(enter()))
            self.entered = True
            last_resort = functools.partial(_unless_running, asyncio.get_running_loop(), abandon)
            self.abandon = self._finalizer = weakref.finalize(self, release_in, os.getpid(), last_resort, self.value)
            self._parked = self._park()
            await anext(self._parked)

    async def _park(self) -> AsyncGenerator[None, None]:
        """A loop's only notice of its shutdown is that it closes the async generators it has seen."""
        try:
            yield
        finally:
            await self._leave()

    def start_closing(self) -> None:
        if self.entered:
            self._closing = asyncio.create_task(self.close(), name="infermux")

    async def close(self) -> None:
        if self.entered:
            try:
                await self._leave()
            finally:
                run_blocking(self._parked.aclose())

    async def _leave(self) -> None:
        if self.entered:
            self.entered = False
            await self._exits.aclose()
            self._finalizer.detach()


def _unless_running(loop: asyncio.AbstractEventLoop, abandon: Callable[[T], None], value: T) -> None:
    """At exit, a loop may still run in another thread, and is then the one to clean up."""
    if not loop.is_running():
        abandon(value)


class _UnseenByTheLoop(Generic[T]):
    """Awaits a coroutine without the loop adopting the async generators that it starts.

    A loop that shuts down would tear down the one behind an `@asynccontextmanager` before its exit could run.
    """

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, Any, T]:
        coroutine = self._coroutine
        step: Callable[[Any], Any] = coroutine.send
        value: Any = None
        while True:
            hooks = sys.get_asyncgen_hooks()
            sys.set_asyncgen_hooks(None, None)
            try:
                awaited = step(value)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                sys.set_asyncgen_hooks(*hooks)
            try:
                step, value = coroutine.send, (yield awaited)
            except BaseException as error:
                step, value = coroutine.throw, error
