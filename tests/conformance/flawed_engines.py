"""Flawed generators, each with the check that must catch it and words of that check's complaint."""

import asyncio
import logging
import os
import threading

import pytest

from infermux import (
    Capabilities,
    ChatCompletionStreamResponse,
    DeltaMessage,
    Finish,
    InferEngine,
    ServerError,
    UsageInfo,
)
from infermux.protocol import TokenLogprob, TopLogprob
from infermux.testing.conformance.effects import CHECKS
from tests.conformance import toy
from tests.conformance.toy_engine import Toy, chunk, draws

FLAWED = []


def caught_by(check, words, *more):
    def register(kind):
        FLAWED.extend(pytest.param(kind, one, words, id=f"{one}-{kind.__name__}") for one in (check, *more))
        return kind

    return register


@caught_by("sync", "is empty", "async", "stream", "async_stream")
class Mute(Toy):
    def read(self, call):
        return " "


@caught_by("sync", "'eos'")
class OwnFinishReason(Toy):
    def finish(self, call, said):
        return Finish("eos")


@caught_by("sync", "text in parts")
class TakesContentForText(Toy):
    def read(self, call):
        return call.messages[-1].content.strip()


@caught_by("async", "second event loop")
class KeepsItsLoop(Toy):
    async def generate(self, call):
        vars(self).setdefault("loop", asyncio.get_running_loop()).call_soon(int)
        yield "hello"


@caught_by("stream", "the chunks join to", "async_stream")
class ReusesItsChunk(Toy):
    def generate(self, call):
        yield (one := chunk(DeltaMessage(content="first")))
        for _ in range(20):  # more than is read ahead
            yield "."
        one.choices[0].delta.content = "changed"


@caught_by("streamed_equals_unstreamed", "the text is")
class StreamsItsTextSoFar(Toy):
    def generate(self, call):
        yield from ["one", "one two"] if call.stream else ["one two"]


@caught_by("streamed_equals_unstreamed", "usage.prompt_tokens is")
class VariesAndHasNoUsageInStreams(Toy):
    def generate(self, call):
        yield f"answer {next(draws)}"
        yield Finish(usage=None if call.stream else UsageInfo(prompt_tokens=3))


@caught_by("usage", "usage.prompt_tokens is 0")
class ZeroForUnknown(Toy):
    def finish(self, call, said):
        return Finish(usage=UsageInfo(prompt_tokens=0, completion_tokens=0))


@caught_by("usage", "do not add up")
class CacheBesideThePrompt(Toy):
    def finish(self, call, said):
        return Finish(usage=UsageInfo(prompt_tokens=2, cached_tokens=9, completion_tokens=5))


@caught_by("usage", "one that goes on from it")
class MadeUpUsage(Toy):
    def finish(self, call, said):
        return Finish(usage=UsageInfo(prompt_tokens=10, completion_tokens=5))


@caught_by("model_list", "check() failed")
class ListsOtherNames(Toy):
    def list_models(self):
        return ["models/toy"]


@caught_by("model_list", "comes twice")
class ListsTwice(Toy):
    def list_models(self):
        return ["toy", "toy"]


@caught_by("unsupported_settings", "not UnsupportedError")
class SwallowsSettings(Toy):
    def infer(self, requests, config=None):
        return super().infer(requests, {name: value for name, value in config.items() if self.supports[name]})


@caught_by("unchanged_inputs", "changed call.settings")
class PopsSettings(Toy):
    def generate(self, call):
        call.settings.pop("temperature")
        yield "hello"


@caught_by("unchanged_inputs", "the caller's request was changed")
class WritesInMetadata(Toy):
    def read(self, call):
        call.request.metadata["seen"] = True
        return "hello"


@caught_by("hidden_keys", "repr(engine)")
class ShowsItsKey(Toy):
    def __repr__(self):
        return f"Toy({self.options.token})"


@caught_by("hidden_keys", "the log")
class LogsItsKey(Toy):
    def read(self, call):
        logging.getLogger("toy").debug("calling with %s", self.options.token)
        return "hello"


@caught_by("hidden_keys", "pickle")
class KeepsAKeyFromTheEnvironment(Toy):
    def __init__(self, **options):
        super().__init__(**options)
        self.key = os.environ["TOY_API_KEY"]


@caught_by("cancellation", "goes on after a closed stream")
class WillNotStop(Toy):
    def generate(self, call):
        try:
            yield from ["word "] * 30
        except GeneratorExit:
            yield Finish()


@caught_by("cancellation", "the call after a closed stream")
class KeepsItsLock(Toy):
    lock = threading.Lock()

    def generate(self, call):
        if not self.lock.acquire(timeout=0.2):
            raise ServerError("busy", retryable=False)
        yield from ["word "] * 30
        self.lock.release()


@caught_by("cancellation", "some of the abandoned one")
@caught_by("threads", "among other calls")
class SharesABuffer(Toy):
    def __init__(self, **options):
        super().__init__(**options)
        self.buffer = []

    def generate(self, call):
        self.buffer += toy.tokens_of(self.read(call)) * 8
        while self.buffer:
            yield self.buffer.pop(0)


@caught_by("threads", "among other calls")
class SharesACount(Toy):
    def generate(self, call):
        self.prompt_tokens = self.count(call)
        yield from ["word "] * 30
        yield Finish(usage=UsageInfo(prompt_tokens=self.prompt_tokens))


@caught_by("pickling", "the engine cannot be pickled")
class MakesALockOnFirstUse(Toy):
    def read(self, call):
        self.lock = threading.Lock()
        return "hello"


@caught_by("pickling", "a response cannot be pickled")
class GivesLiveObjects(Toy):
    def generate(self, call):
        yield "hello"
        yield ChatCompletionStreamResponse(extra={"handle": threading.Lock()})


@caught_by("closing", "after close()")
class ClosesForGood(Toy):
    def close(self):
        self.read = None


@caught_by("max_tokens", "a cut answer ends with 'stop'")
class HidesTheCut(Toy):
    def finish(self, call, said):
        return Finish()


@caught_by("stop", "it goes on after")
class OnlyDeletesTheStop(Toy):
    def generate(self, call):
        yield self.read(call).replace(call.settings.get("stop", [""])[0], "")


@caught_by("logprobs", "not logarithms")
class GivesProbabilities(Toy):
    def scored(self, token, settings):
        return TokenLogprob(token=token, logprob=0.8)


@caught_by("logprobs", "the tokens spell")
class GivesTokenIds(Toy):
    def scored(self, token, settings):
        return TokenLogprob(token="17", logprob=-1.0)


@caught_by("top_logprobs", "one distribution")
class IsSureOfEverything(Toy):
    def scored(self, token, settings):
        return TokenLogprob(token=token, logprob=0.0, top_logprobs=[TopLogprob(token=one, logprob=0.0) for one in "ab"])


@caught_by("tools", "a call with it failed", "images", "completions")
class ReadsOnlyPlainChats(Toy):
    def read(self, call):
        return call.messages[0].role + "".join(message.content for message in call.messages)


@caught_by("embeddings", "at position 2")
class ReversesVectors(Toy):
    def embeddings(self, call):
        return super().embeddings(call)[::-1]


@caught_by("embeddings", "no embeddings method")
@caught_by("count_tokens", "estimate")
class OnlyDeclares(InferEngine):
    supports = Capabilities(yes=["embeddings", "count_tokens"])


@caught_by("count_tokens", "usage says")
class CountsLetters(Toy):
    def count(self, call):
        return len(self.read(call))


@caught_by("sync", "capabilities() gave list")
class DeclaresInAList(Toy):
    supports = list(CHECKS)  # noqa: RUF012
