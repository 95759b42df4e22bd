"""One way to write a test for both runtimes: the `caller` fixture is each of these in turn."""

import asyncio
import contextlib
import time


class _Caller:
    def collect(self, engine, *args, **kwargs):
        """Read a whole stream: its chunks, and its response."""
        with self.stream(engine, *args, **kwargs) as stream:
            return list(stream), stream.response

    def streamed(self, engine, *args, **kwargs):
        return self.collect(engine, *args, **kwargs)[1]


class SyncCaller(_Caller):
    name = "sync"

    def call(self, target, method, *args, **kwargs):
        return getattr(target, method)(*args, **kwargs)

    def infer(self, engine, *args, **kwargs):
        return engine.infer(*args, **kwargs)

    def stream(self, engine, *args, **kwargs):
        return engine.stream(*args, **kwargs)

    def wait(self, seconds):
        time.sleep(seconds)

    def close(self):
        pass


class AsyncCaller(_Caller):
    """Keeps one loop for the whole test, so that connections can be reused."""

    name = "async"

    def __init__(self):
        self._runner = asyncio.Runner()

    def run(self, awaitable):
        async def settle():
            try:
                return await awaitable
            finally:
                await asyncio.sleep(0)  # the loop closes a socket on its next turn

        return self._runner.run(settle())

    def call(self, target, method, *args, **kwargs):
        """Await the `_async` twin of a method or of a module's function."""
        return self.run(getattr(target, f"{method}_async")(*args, **kwargs))

    def infer(self, engine, *args, **kwargs):
        return self.call(engine, "infer", *args, **kwargs)

    @contextlib.contextmanager
    def stream(self, engine, *args, **kwargs):
        stream = engine.stream_async(*args, **kwargs)
        self.run(stream.__aenter__())
        try:
            yield _Stepped(self, stream)
        finally:
            self.run(stream.__aexit__(None, None, None))

    def wait(self, seconds):
        """With the loop running."""
        self.run(asyncio.sleep(seconds))

    def close(self):
        self._runner.close()


class _Stepped:
    def __init__(self, caller, stream):
        self._caller, self._stream = caller, stream

    def __iter__(self):
        return self

    def __next__(self):
        chunk = self._caller.run(anext(self._stream, None))
        if chunk is None:
            raise StopIteration
        return chunk

    def __getattr__(self, name):
        return getattr(self._stream, name)
