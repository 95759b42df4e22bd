"""HttpEngine: an engine made of an address, a key and a codec."""

import os
import time
from collections.abc import Mapping
from typing import Any, ClassVar

from infermux.client.address import parse_base_url, with_host_and_port
from infermux.client.attempt import Attempt
from infermux.client.builder import RequestBuilder
from infermux.client.codec import Codec
from infermux.client.connections import Connections
from infermux.client.options import HttpOptions
from infermux.client.source import DECODING_ERRORS, HttpSource
from infermux.engine.base import InferEngine, listed
from infermux.engine.call import Call
from infermux.engine.exchange import DEFAULT_TIMEOUT, timed_out
from infermux.engine.options import Options
from infermux.engine.retry import retry_delay
from infermux.engine.source import Source
from infermux.errors import ConfigError, ConnectError, InferError, NotFoundError, ProtocolError
from infermux.protocol import Model, ModelList
from infermux.protocol.record import unknown_name
from infermux.runtime.base import NEVER, Runtime
from infermux.runtime.channel import sleep
from infermux.transport.base import HttpRequest

_MOST_PAGES = 1000


class HttpEngine(InferEngine):
    """A provider sets `codec` and the facts below, and may override `address`, `default_headers` and `authorize`."""

    options_class: ClassVar[type[Options]] = HttpOptions
    codec: Codec
    default_base_url: ClassVar[str | None] = None
    default_path: ClassVar[str] = "/v1"
    """What a base URL that is a bare host gets."""
    base_url_env: ClassVar[str | None] = None
    default_api_key_env: ClassVar[str | None] = None
    requires_key: ClassVar[bool] = False

    options: HttpOptions
    _RUNTIME_STATE = (*InferEngine._RUNTIME_STATE, "_address", "_connections", "_requests", "_listed")

    def address(self) -> str | None:
        """The base URL as it was given: by the options, else by the environment, else the default."""
        options = self.options
        if options.host is not None or options.port is not None:
            if options.base_url is not None:
                raise ConfigError("give either base_url, or host and port.", provider=self.name)
            return with_host_and_port(self.default_base_url, options.host, options.port)
        if options.base_url is not None:
            return options.base_url
        return os.environ.get(self.base_url_env, self.default_base_url) if self.base_url_env else self.default_base_url

    def default_headers(self) -> Mapping[str, str]:
        """The provider's own headers. The `headers` option replaces or removes them."""
        return {}

    def authorize(self, request: HttpRequest, key: str | None) -> None:
        """Add the key to an attempt. The request is otherwise final, so it can be signed."""
        if key is not None:
            request.headers.setdefault("authorization", f"Bearer {key}")

    def wants_model_info(self, call: Call) -> bool:
        """Whether the codec needs `call.model_info` for this call. The model list is then fetched, once."""
        return False

    @property
    def base_url(self) -> str:
        """Without any query or password."""
        return str(self._address)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r}, base_url={self.base_url!r})"

    def _start(self) -> None:
        super()._start()
        text, options = self.address(), self.options
        if text is None:
            raise ConfigError("there is no address. Pass base_url=.", provider=self.name)
        from_options = (options.base_url, options.host, options.port) != (None, None, None)
        source = "base_url" if options.base_url is not None else "host or port" if from_options else self.base_url_env
        self._address = parse_base_url(text, self.default_path, source or "base_url")
        self._connections = Connections(options)

    def _configure(self) -> None:
        super()._configure()
        for endpoint in self.options.endpoints or ():
            if endpoint not in self.codec.endpoints:
                raise ConfigError(unknown_name("endpoint", endpoint, self.codec.endpoints), provider=self.name)
        self._origin = f"{self.name}@{self._address.origin.partition('://')[2]}"
        self._requests = RequestBuilder(self.options, self._address, self.default_headers())
        self._limiter_key = (self._limits, self._requests.credentials)
        self._listed: ModelList | None = None

    def _source(self, call: Call, runtime: Runtime) -> Source:
        return HttpSource(self, call, runtime)

    def _needs_models(self, call: Call) -> bool:
        return call.model is None or (call.model_info is None and self.wants_model_info(call))

    async def _consult_models(self, call: Call, runtime: Runtime) -> None:
        models = self._listed = self._listed or await self._model_list(runtime, call.deadline)
        if call.model is None:
            if len(models.data) != 1:
                self._listed = None
                raise ConfigError(
                    f"no model was named, and {self.base_url} has {len(models.data)}. Choose one of: {listed(models)}.",
                    provider=self.name,
                )
            call.model = models.data[0].id
            self._check_support(call)
        call.model_info = next((model for model in models.data if model.id == call.model), Model(id=call.model))

    def _failed(self, error: InferError) -> None:
        if isinstance(error, NotFoundError | ConnectError):
            self._listed = None  # the server may have been restarted with another model or context length

    async def _model_list(self, runtime: Runtime, deadline: float = NEVER) -> ModelList:
        deadline = min(deadline, time.monotonic() + ((self.options.timeout or DEFAULT_TIMEOUT).total or NEVER))
        models: list[Model] = []
        cursors: list[str | None] = [None]
        while len(cursors) <= _MOST_PAGES:
            page, cursor = await self._model_page(runtime, cursors[-1], deadline)
            models += page
            if cursor is None:
                return ModelList(data=models)
            if cursor in cursors:
                break
            cursors.append(cursor)
        raise ProtocolError(
            f"the model list of {self.base_url} does not end. Report it to its operator.", provider=self.name
        )

    async def _model_page(self, runtime: Runtime, cursor: str | None, deadline: float) -> Any:
        limits = self.options.timeout or DEFAULT_TIMEOUT
        attempts = 0
        while True:
            attempts += 1
            attempt = Attempt(self, runtime)
            try:
                until = min(deadline, time.monotonic() + (limits.first_token or NEVER))
                payload, data = await attempt.fetch(self.codec.list_models(cursor), until)
                try:
                    return self.codec.decode_models(payload)
                except DECODING_ERRORS:
                    raise attempt.not_understood("is not a list of models", data) from None
            except TimeoutError:
                error: InferError = timed_out("total" if time.monotonic() >= deadline else "first_token", limits)
            except InferError as failure:
                error = failure
            finally:
                attempt.close()
            error.provider = self.name
            attempt.describe(error)
            if (delay := retry_delay(error, attempts, self.options, deadline)) is None:
                raise error
            await sleep(runtime, delay)

    def _release(self) -> None:
        super()._release()
        self._connections.close()

    async def _release_here(self) -> None:
        await self._connections.close_here()
        await super()._release_here()
