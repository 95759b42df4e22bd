"""Somebody's providers, hook and command."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, assert_type

import attrs
import click

from infermux import (
    Call,
    Capabilities,
    ChatMessage,
    Codec,
    Decoder,
    EmbedCall,
    Finish,
    HttpEngine,
    HttpOptions,
    HttpRequest,
    InferClient,
    InferEngine,
    Model,
    OpenAICodec,
    Operation,
    Output,
    RequestConfig,
    Steps,
    hookimpl,
)
from infermux.cli import with_config, with_engine
from infermux.testing import FakeEngine, FakeServer, Received, Reply


class Shout(InferEngine):
    supports = Capabilities(yes=["count_tokens", "embeddings"])

    def generate(self, call: Call) -> Iterator[Output]:
        assert_type(call.messages, list[ChatMessage])
        assert_type(call.config, RequestConfig)
        assert_type(call.time_left, float | None)
        yield call.messages[-1].text.upper()
        yield Finish("length")

    def count(self, call: Call) -> int:
        return len(call.messages)

    def embeddings(self, call: EmbedCall) -> list[list[float]]:
        return [[len(text)] for text in call.texts]


class Whisper(InferEngine):
    async def generate(self, call: Call) -> AsyncIterator[str]:
        yield call.messages[-1].text.lower()

    async def count(self, call: Call) -> int | None:
        return None

    async def list_models(self) -> list[str]:
        return ["whisper"]


@attrs.frozen(kw_only=True)
class AcmeOptions(HttpOptions):
    region: str = "eu"


class Acme(InferClient):
    options_class = AcmeOptions
    options: AcmeOptions
    codec = OpenAICodec(rename={"seed": "random_seed"})

    def authorize(self, request: HttpRequest, key: str | None) -> None:
        assert_type(request.body, bytes)
        request.headers["x-region"] = self.options.region


class Lines(Codec):
    framing = "ndjson"

    def encode(self, call: Call) -> Operation:
        return Operation(endpoint="chat", path="/talk", body={"text": call.messages[-1].text})

    def decoder(self, call: Call) -> Decoder:
        return lambda payload, event: [payload["text"]]

    def decode_models(self, payload: Any) -> tuple[list[Model], str | None]:
        return [Model(id=name) for name in payload], None

    def count(self, call: Call) -> Steps[int | None]:
        payload = yield Operation(endpoint="tokens", path="/count")
        return int(payload["count"])


class Mistaken(HttpEngine):
    codec = Codec()  # type: ignore[abstract]
    supports = ("tools",)  # type: ignore[assignment]

    def generate(self, call: Call) -> Iterator[int]:  # type: ignore[override]
        yield 1

    def count(self, call: Call) -> str:  # type: ignore[override]
        return "1"


class Tenant:
    @hookimpl
    def infermux_call_start(self, call: Call) -> None:
        call.headers["x-tenant"] = 7  # type: ignore[assignment]


@click.command()
@with_engine
@with_config
def greet(engine: InferEngine, config: RequestConfig) -> None:
    print(engine.infer("Hello", config).text)


def its_tests() -> None:
    assert_type(greet, click.Command)
    assert_type(FakeEngine("Hello").calls, list[Call])
    with FakeServer(Reply.error(429), "Hello") as server:
        assert_type(server.url, str)
        assert_type(server.requests, list[Received])
    Tenant().infermux_call_start("call")  # type: ignore[arg-type]
