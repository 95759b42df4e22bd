"""The thread that owns a model, and the way from a caller to it and back.

All of torch's work is done in this one thread. Callers therefore share batches and can leave at any moment, and a
forked child, which starts a thread of its own, does not wait on the OpenMP threads that only its parent has.
"""

import copy
import os
import queue
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from infermux import (
    Call,
    ChatCompletionResponseStreamChoice,
    ChatCompletionStreamResponse,
    IncompleteResponseError,
    InferError,
    UsageInfo,
)
from infermux_local.embedded.options import TransformersOptions

_POLL = 0.05
"""Seconds between looks at what has no signal of its own."""


@dataclass(eq=False)
class Job:
    """One call, as its caller and the worker share it."""

    call: Call
    think_tag: str
    """What opens the reasoning in a reply, or nothing."""
    outputs: queue.SimpleQueue[ChatCompletionResponseStreamChoice | Exception] = field(
        default_factory=queue.SimpleQueue
    )
    prompt_tokens: int = 0
    completion_tokens: int = 0
    ended: bool = False

    @property
    def wanted(self) -> bool:
        return not (self.ended or self.call.cancelled)

    def fail(self, error: Exception) -> None:
        self.ended = True
        self.outputs.put(error)


class Worker:
    def __init__(self, model: str, options: TransformersOptions) -> None:
        self.failure: Exception | None = None
        """What ended the thread, if it was not `close`."""
        self._inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._downloading = threading.Event()
        # A daemon, since Python waits for other threads before it runs the exit hook that closes the engine.
        self._thread = threading.Thread(target=self._work, args=(model, options), name="infermux-model", daemon=True)
        self._thread.start()

    def run(self, job: Job) -> Iterator[ChatCompletionStreamResponse]:
        call = job.call
        id, created = f"chatcmpl-{os.urandom(12).hex()}", int(time.time())
        unfinished = call.settings.get("n", 1)
        try:
            self._inbox.put(job)
            while unfinished:
                piece = self._next_output(job)
                unfinished -= piece.finish_reason is not None
                chunk = ChatCompletionStreamResponse(id=id, created=created, model=call.model, choices=[piece])
                if not unfinished:
                    chunk.usage = UsageInfo(
                        prompt_tokens=job.prompt_tokens,
                        completion_tokens=job.completion_tokens,
                        total_tokens=job.prompt_tokens + job.completion_tokens,
                    )
                yield chunk
        finally:
            job.ended = True

    def close(self) -> None:
        self._closing.set()
        self._inbox.put(None)
        # Python aborts if it exits while a thread is inside torch. A download is safe to leave, and may take hours.
        while self._thread.is_alive() and not self._downloading.is_set():
            if self._thread is threading.current_thread():
                return  # the garbage collector closed the engine from here
            self._thread.join(_POLL)

    def _next_output(self, job: Job) -> ChatCompletionResponseStreamChoice:
        while True:
            last_look = job.call.cancelled or self._closing.is_set() or not self._thread.is_alive()
            try:
                output = job.outputs.get(block=not last_look, timeout=_POLL)
            except queue.Empty:
                if not last_look:
                    continue
                output = self.failure or IncompleteResponseError(
                    "the model was stopped before the end of the reply.", retryable=False
                )
            if not isinstance(output, Exception):
                return output
            # Many calls may share one failure, and each writes its own details on it.
            raise copy.copy(output) if isinstance(output, InferError) else output

    def _work(self, name: str, options: TransformersOptions) -> None:
        try:
            from infermux_local.embedded.loading import load
            from infermux_local.embedded.scheduler import Scheduler

            if self._closing.is_set():
                return
            scheduler = Scheduler(load(name, options, self._downloading), options.batch_size, self._closing)
            while not self._closing.is_set():
                if scheduler.busy and self._inbox.empty():
                    scheduler.step()
                elif (job := self._inbox.get()) is not None:
                    scheduler.add(job)
        except Exception as error:
            self.failure = error
