"""The runtime of sync callers."""

from __future__ import annotations

import sys
import threading
import time
from typing import TYPE_CHECKING

from infermux.runtime.base import Cancel, Job, Runtime, Waiter, run_blocking
from infermux.runtime.process import ProcessLocal

if TYPE_CHECKING:
    from infermux.runtime.loop_thread import LoopThread


class BlockingRuntime(Runtime):
    blocking = True

    def __init__(self) -> None:
        self._loop_thread = ProcessLocal(_new_loop_thread, lambda thread: thread.stop())

    def waiter(self) -> Waiter:
        return _LockWaiter()

    def start_on_loop(self, job: Job) -> Cancel:
        # Such jobs keep connections on the loop, so it stays up between them.
        return self._loop_thread.get().start(job, keep_loop=True)

    def start(self, job: Job) -> Cancel:
        monkey = sys.modules.get("gevent.monkey")
        if monkey is not None and monkey.is_module_patched("threading"):
            # Patched threads share one real thread, which can run only one loop.
            greenlet = sys.modules["gevent"].spawn(run_blocking, job(self))
            return lambda: greenlet.kill(block=False)
        return self._loop_thread.get().start(job, keep_loop=False)

    def close(self) -> None:
        self._loop_thread.close()


def _new_loop_thread() -> LoopThread:
    from infermux.runtime.loop_thread import LoopThread

    return LoopThread()


class _LockWaiter:
    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def wake(self) -> None:
        try:  # noqa: SIM105 - on the path of every hand-over between threads
            self._lock.release()
        except RuntimeError:
            pass

    async def wait(self, until: float) -> None:
        self._lock.acquire(timeout=min(max(until - time.monotonic(), 0), threading.TIMEOUT_MAX))
