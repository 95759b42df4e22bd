"""The way from an engine to the server that keeps its batch jobs and files."""

import functools
from typing import BinaryIO, TypeVar, cast

from infermux.backends.http.backend import HttpBackend
from infermux.backends.http.codec import Operation, Steps
from infermux.backends.http.operations import HttpOperations
from infermux.backends.http.refusals import REMEDIES
from infermux.calls.answer import Answer
from infermux.engine.base import InferEngine
from infermux.engine.stack import stack_of
from infermux.engine.wrapper import WrapperBackend, WrapperEngine
from infermux.errors import InferError, NotFoundError, UnsupportedError
from infermux.middleware.base import Middleware, needs_asyncio, overrides, takes_batches
from infermux.middleware.layers import prepared
from infermux.prepare.checked import ChatCall
from infermux.provider.call import BaseCall, EmbedCall
from infermux.runtime.base import Runtime, run_blocking
from infermux.runtime.channel import call_on_loop

T = TypeVar("T")
C = TypeVar("C", bound=BaseCall)


def engines_down_to_server(engine: InferEngine) -> list[InferEngine]:
    """The engine, and in turn each one that a wrapper stands in for."""
    backend = stack_of(engine).backend
    is_stand_in = isinstance(engine, WrapperEngine) and isinstance(backend, WrapperBackend) and backend.has_one_engine
    return [engine, *engines_down_to_server(cast(WrapperEngine, engine).engines[0])] if is_stand_in else [engine]


class Access:
    def __init__(self, engine: InferEngine) -> None:
        """The last of the engines down to the server must be an `HttpEngine`."""
        self._engines = engines_down_to_server(engine)
        self._outer = stack_of(engine)
        self.blocking = self._outer.blocking
        self._stack = stack_of(self._engines[-1])
        self._operations = cast(HttpOperations, self._stack.operations)
        self.origin, self.seller = self._stack.preparer.origin, self._stack.seller

    async def ask(self, runtime: Runtime, steps: Steps[T]) -> T:
        try:
            return await self._operations.flows.follow(steps, self._answer(runtime), by_status=True)
        except NotFoundError as error:
            error.message = error.message.replace(REMEDIES[NotFoundError], "Check the id, the key and the base URL.")
            raise

    async def download(self, runtime: Runtime, request: Operation, file: BinaryIO) -> None:
        await self._operations.flows.download(request, file, self._answer(runtime))

    def _answer(self, runtime: Runtime) -> Answer:
        return self._stack.begin(BaseCall(), Answer(runtime))

    def check_middleware(self) -> None:
        """Raise if a batch would pass by any middleware."""
        for engine in self._engines:
            if refusing := [one for one in _middleware_of(engine) if not takes_batches(one)]:
                raise UnsupportedError(
                    f"a batch job would pass by {type(refusing[0]).__name__}, since it runs only the prepare method of "
                    "middleware. Send the requests online, or set allows_batches = True on that class.",
                    provider=engine.name,
                )

    def request_for(self, call: ChatCall | EmbedCall) -> tuple[str | None, Operation]:
        """The model and the request that a call would have online, after the `prepare` of every middleware."""
        call.model = call.model or run_blocking(self._outer.only_model(self.blocking))
        call.scope = self._outer.scope
        for depth, engine in enumerate(self._engines):
            call = stack_of(engine).adopt(call) if depth else call
            for middleware in _middleware_of(engine):
                call = self._prepared(middleware, call, engine) if overrides(middleware, "prepare") else call
        if call.headers:
            raise UnsupportedError(
                "middleware has added a header, which a line of a batch cannot have. Send it online."
            )
        server = cast(HttpBackend, self._stack.backend).server
        if isinstance(call, EmbedCall):
            request = next(server.provider.codec.embeddings(call))
            return call.model, server.requests.with_extras(request, None, general=False)
        run_blocking(self._operations.look_up_model(call, self._answer(self.blocking)))
        request = server.provider.codec.encode(call.for_provider())
        return call.model, server.requests.with_extras(request, call.settings.get("extra_body"))

    def _prepared(self, middleware: Middleware, call: C, engine: InferEngine) -> C:
        work = functools.partial(prepared, middleware, call, stack_of(engine).preparer.revise)
        try:
            return cast(C, run_blocking(call_on_loop(self.blocking, work) if needs_asyncio(middleware) else work()))
        except InferError as error:
            error.provider = error.provider or engine.name
            raise

    def in_servers_terms(self, call: ChatCall) -> ChatCall:
        """The call that a result is read and checked by."""
        for engine in self._engines[1:]:
            call = stack_of(engine).preparer.adopt(call)
        return call


def _middleware_of(engine: InferEngine) -> list[Middleware]:
    return [*stack_of(engine).middleware, *([engine] if isinstance(engine, WrapperEngine) else [])]
