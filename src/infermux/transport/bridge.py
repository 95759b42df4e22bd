"""A transport that needs an event loop, for a sync caller."""

from infermux.runtime.base import Runtime
from infermux.runtime.channel import call_on_loop
from infermux.transport import failures
from infermux.transport.base import HttpRequest, Reply, Transport


class Bridge(Transport):
    def __init__(self, transport: Transport, runtime: Runtime) -> None:
        self._transport = transport
        self._runtime = runtime

    async def send(self, request: HttpRequest, until: float, connect_limit: float) -> Reply:
        opened: list[Reply] = []
        gone = False

        async def open_reply() -> Reply:
            opened.append(await self._transport.send(request, until, connect_limit))
            if gone:
                opened[0].close()
            return opened[0]

        try:
            reply = await call_on_loop(self._runtime, open_reply)
        except ConnectionAbortedError:
            raise failures.cut_off() from None
        except BaseException:
            # Ctrl-C may come just as the reply does, too late to cancel the sending. Whoever is last closes it.
            gone = True
            for reply in opened:
                reply.close()
            raise
        return _BridgedReply(reply, self._runtime)

    def close(self) -> None:
        """The transport belongs to the engine."""


class _BridgedReply(Reply):
    def __init__(self, reply: Reply, runtime: Runtime) -> None:
        self._reply = reply
        self._runtime = runtime
        self.status = reply.status
        self.headers = reply.headers

    async def read(self, until: float) -> bytes:
        try:
            return await call_on_loop(self._runtime, lambda: self._reply.read(until))
        except ConnectionAbortedError:
            raise failures.cut_off() from None

    def close(self) -> None:
        self._reply.close()
