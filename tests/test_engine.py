"""InferEngine, through small providers of each kind."""

import asyncio
import contextlib
import itertools
import pickle
import threading
import time

import attrs
import pytest

from infermux import (
    OMIT,
    BadRequestError,
    BulkError,
    Capabilities,
    ChatMessage,
    ConfigError,
    Finish,
    InferEngine,
    InferRequest,
    InferStats,
    InferTimeoutError,
    NotFoundError,
    Options,
    RateLimitError,
    RequestConfig,
    ServerError,
    Support,
    UnsupportedError,
    UsageInfo,
)
from infermux.testing import FakeEngine
from tests.support.wire import eventually


class Shout(InferEngine):
    def generate(self, call):
        yield call.request.messages[-1].text.upper()


def plain(outputs):
    """An engine whose plain generator gives what the function does."""

    class Plain(InferEngine):
        def generate(self, call):
            yield from outputs(call)

    return Plain


def asynchronous(outputs):
    class Async(InferEngine):
        async def generate(self, call):
            with contextlib.closing(outputs(call)) as given:
                for output in given:
                    await asyncio.sleep(0)
                    yield output

    return Async


@pytest.fixture(params=[plain, asynchronous])
def provider(request):
    engines = []

    def make(outputs, **options):
        engines.append(request.param(outputs)(**options))
        return engines[-1]

    yield make
    for engine in engines:
        engine.close()


def test_the_least_provider(caller):
    chunks, streamed = caller.collect(Shout(), "hi")
    response = caller.infer(Shout(), "hi")
    assert (response.text, response.finish_reason, response.provider) == ("HI", "stop", "shout")
    assert response.usage == UsageInfo()
    assert streamed == response
    assert [(chunk.text, chunk.finish_reason) for chunk in chunks] == [("HI", None), ("", "stop")]


def test_finish_gives_the_reason_and_usage(caller, provider):
    def outputs(call):
        yield from ["a", "", "b", Finish("length", UsageInfo(prompt_tokens=1, completion_tokens=2))]

    chunks, response = caller.collect(provider(outputs), "hi")
    assert (response.text, response.finish_reason, response.usage.total_tokens) == ("ab", "length", 3)
    assert len(chunks) == 3


def test_generate_may_return_its_answer(caller):
    class Coroutine(InferEngine):
        async def generate(self, call):
            return "whole"

    with Coroutine() as engine:
        assert caller.infer(engine, "hi").text == "whole"


def test_retry_only_before_the_first_chunk(caller, provider):
    attempts = itertools.count(1)

    def outputs(call):
        if next(attempts) > 1:
            yield "a"
        raise RateLimitError("slow down", retry_after=0)

    with pytest.raises(RateLimitError) as raised:
        caller.streamed(provider(outputs, max_retries=5), "hi")
    assert (raised.value.partial.text, next(attempts)) == ("a", 3)


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: 5, lambda: None])
def test_a_providers_bug_is_a_typed_error(caller, provider, fault):
    with pytest.raises(ServerError, match="the provider") as raised:
        caller.infer(provider(lambda call: (step() for step in [lambda: "a", fault])), "hi")
    assert (raised.value.retryable, raised.value.partial.text) == (False, "a")


def test_leaving_closes_the_generator_and_it_does_not_run_ahead(caller, provider):
    made, closed = itertools.count(), threading.Event()

    def outputs(call):
        try:
            yield from map(str, made)
        finally:
            closed.set()

    with caller.stream(provider(outputs), "hi") as stream:
        next(stream)
        caller.wait(0.05)
    assert closed.wait(5)
    assert next(made) < 40


def test_time_limit_interrupts_a_plain_generator(caller):
    calls = []

    def outputs(call):
        calls.append((call, call.time_left))
        yield "a"
        eventually(lambda: call.cancelled)

    with pytest.raises(InferTimeoutError) as raised:
        caller.infer(plain(outputs)(timeout=0.3), "hi")
    ((call, time_left),) = calls
    assert (raised.value.partial.text, call.cancelled) == ("a", True)
    assert 0 < time_left <= 0.3


def test_plain_generator_does_not_block_the_loop():
    released = threading.Event()

    async def main():
        asyncio.get_running_loop().call_later(0.01, released.set)
        return await plain(lambda call: [str(released.wait(5))])().infer_async("hi")

    assert asyncio.run(main()).text == "True"


@attrs.frozen(kw_only=True)
class HolderOptions(Options):
    log: list[str]


class PlainHolder(InferEngine):
    options_class = HolderOptions

    @classmethod
    @contextlib.contextmanager
    def resource(cls, options):
        options.log.append("open")
        yield "held"
        options.log.append("close")

    def generate(self, call):
        yield call.resource


class AsyncHolder(InferEngine):
    options_class = HolderOptions

    @classmethod
    @contextlib.asynccontextmanager
    async def resource(cls, options):
        options.log.append("open")
        yield "held"
        options.log.append("close")

    async def generate(self, call):
        yield call.resource


@pytest.mark.parametrize("holder", [PlainHolder, AsyncHolder])
def test_resource_is_opened_once_and_closed_with_the_engine(caller, holder):
    log = []
    engine = holder(log=log)
    assert not log
    assert [response.text for response in caller.infer(engine, ["a"] * 5)] == ["held"] * 5
    with engine.with_options(max_retries=0) as derived:
        caller.infer(derived, "b")
    assert log == ["open"]
    caller.call(engine, "close")
    assert log == ["open", "close"]


def test_async_resource_belongs_to_its_loop():
    log = []
    engine = AsyncHolder(log=log)
    asyncio.run(engine.infer_async("a"))
    asyncio.run(engine.infer_async("a"))
    assert log == ["open", "close"] * 2


def test_missing_option_of_a_provider():
    with pytest.raises(ConfigError, match="log"):
        PlainHolder()


USER = {"role": "user", "content": "a"}


@pytest.mark.parametrize(
    "given", ["a", [USER], (USER,), USER, [ChatMessage(**USER)], InferRequest([USER]), {"messages": [USER]}]
)
def test_ways_to_write_one_request(caller, given):
    assert caller.infer(FakeEngine(), given).text == "a"


def test_ways_to_write_a_list(caller):
    requests = ["a", [USER], InferRequest(prompt="a"), {"prompt": "a"}]
    assert [response.text for response in caller.infer(FakeEngine(), iter(requests))] == ["a"] * 4
    assert caller.infer(FakeEngine(), []) == []


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([{"role": "usr", "content": "a"}], r"messages\[0\].role.*'usr'.*'user'"),
        ([{"role": "user", "contnet": "a"}], "'contnet'.*'content'"),
        ([{"rol": "user", "content": "a"}], "'rol'.*'role'"),
        ([{"role": "user", "content": None}], r"messages\[0\].content"),
        ([{"role": "user", "content": 5}], r"messages\[0\].content"),
        ([{**USER, "nmae": "b"}], "'nmae'.*'name'"),
        ([USER, "b"], r"messages\[1\]"),
        (InferRequest("a"), "prompt="),
        (InferRequest([]), "empty"),
        (InferRequest([USER], prompt="a"), "one or the other"),
        (InferRequest([USER], tools=[{"function": {}}]), r"tools\[0\].*name"),
        ({"messages": [USER], "temperature": 1}, "'config'"),
        (None, "not None"),
        (["a", "b", 5], "request 2 of the list"),
    ],
)
def test_bad_request_is_named_before_anything_is_sent(caller, given, message):
    engine = FakeEngine()
    with pytest.raises(BadRequestError, match=message):
        caller.infer(engine, given)
    assert not engine.calls


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"temprature": 1}, "'temprature'.*'temperature'"),
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_tokens": 1.5}, "max_tokens must be an integer"),
        ({"seed": True}, "seed"),
        ({"n": 0}, "n must be 1 or more"),
        ({"top_p": 2}, "from 0 to 1"),
        ({"stop": [1]}, "stop"),
        ("fast", "RequestConfig"),
    ],
)
def test_bad_setting(caller, config, message):
    with pytest.raises(ConfigError, match=message):
        caller.infer(FakeEngine(), "hi", config)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_retrys": 1}, "'max_retries'"),
        ({"temperature": 1}, "config=RequestConfig"),
        ({"max_retries": -1}, "0 or more"),
        ({"max_retries": "2"}, "an integer"),
        ({"timeout": 0}, "above 0"),
        ({"timeout": {"idel": 1}}, "'idle'"),
        ({"on_unsupported": "ignore"}, "'raise' or 'drop'"),
        ({"reasoning_tags": ["<a>"]}, "reasoning_tags"),
        ({"config": {"sed": 1}}, "'seed'"),
    ],
)
def test_bad_option(options, message):
    with pytest.raises(ConfigError, match=message):
        Shout(**options)


def test_configs_merge_field_by_field(caller):
    engine = FakeEngine(config=RequestConfig(temperature=1, seed=1, top_k=1, extra_body={"a": {"x": 1}}))
    request = InferRequest([USER], config=RequestConfig(seed=3, top_k=OMIT, extra_body={"a": {"y": 2}}))
    caller.infer(engine.with_options(config={"stop": "."}), request, RequestConfig(temperature=0, seed=2))
    expected = RequestConfig(temperature=0, seed=3, stop=["."], extra_body={"a": {"x": 1, "y": 2}})
    assert engine.calls[0].config == expected


def test_undeclared_is_unsupported(caller):
    assert (Shout().capabilities()["chat"], Shout().capabilities()["seed"]) == (Support.YES, Support.NO)
    with pytest.raises(UnsupportedError, match=r"shout: seed.*on_unsupported"):
        caller.infer(Shout(), "hi", {"seed": 0})
    assert caller.infer(Shout(), "hi", {"n": 1, "logprobs": False, "stop": []}).dropped == []


def test_dropped_settings_are_listed(caller):
    class Seeded(Shout):
        supports = Capabilities(yes=["seed"], unknown=["top_k", "top_p"])

        def unsupported(self, call):
            return {"top_p": "not with top_k"} if {"top_p", "top_k"} <= call.settings.keys() else {}

        def generate(self, call):
            yield " ".join(sorted(call.settings))

    config = {"seed": 1, "top_k": 1, "top_p": 1, "n": 2}
    engine = Seeded(on_unsupported="drop")
    response = caller.streamed(engine, "hi", config)
    assert (response.text, response.dropped) == ("seed top_k", ["n", "top_p"])
    for request in (InferRequest(prompt="a"), InferRequest([USER], tools=[{"name": "f"}])):
        with pytest.raises(UnsupportedError):
            caller.infer(engine, request)


def test_list_keeps_its_order_and_its_concurrency(caller):
    lock, running, most = threading.Lock(), set(), []

    def reply(call):
        with lock:
            running.add(prompt := call.messages[0].text)
            most.append(len(running))
        time.sleep(0.1 if prompt == "0" else 0.01)
        running.remove(prompt)
        return prompt

    prompts = [str(number) for number in range(20)]
    assert [response.text for response in caller.infer(FakeEngine(reply), prompts, concurrency=4)] == prompts
    assert 1 < max(most) <= 4


def test_failures_in_a_list_lose_nothing(caller):
    engine = FakeEngine(lambda call: BadRequestError("no") if call.messages[0].text == "b" else "one two")
    stats = InferStats()
    with pytest.raises(BulkError, match=r"1 of 3.*position 1") as raised:
        caller.infer(engine, ["a", "b", "c"], metrics=[stats])
    error = pickle.loads(pickle.dumps(raised.value))
    assert [getattr(result, "text", None) for result in error.results] == ["one two", None, "one two"]
    assert list(error.errors) == [1]
    figures = stats.compute()
    assert (figures["num_samples"], figures["num_prompt_tokens"], figures["num_generated_tokens"]) == (2, 2, 4)
    assert figures["tokens/s"] == 2 * figures["samples/s"] == 4 / figures["runtime"]


@pytest.mark.parametrize(("use_tqdm", "shown"), [(True, True), (False, False), (None, False)])
def test_progress_bar(caller, capsys, use_tqdm, shown):
    caller.infer(FakeEngine(), ["a", "b"], use_tqdm=use_tqdm)
    output = capsys.readouterr()
    assert ("2/2" in output.err, output.out) == (shown, "")


def test_timings(caller):
    def outputs(call):
        for piece in "abc":
            time.sleep(0.03)
            yield piece

    timings = caller.streamed(plain(outputs)(), "hi").timings
    first, _, last = timings.chunk_times
    assert 0.03 <= timings.time_to_first_token == first <= last <= timings.latency
    assert last >= 0.09
    assert timings.inter_token_latency == (last - first) / 2
    whole = caller.infer(plain(outputs)(), "hi").timings
    assert (whole.latency >= 0.09, whole.time_to_first_token) == (True, None)


def test_model_list_and_check(caller):
    class Listed(Shout):
        async def list_models(self):
            return ["a", "b"]

    with Listed("a") as engine:
        assert caller.call(engine, "get_model_list").ids == ["a", "b"]
        caller.call(engine, "check")
        with pytest.raises(NotFoundError, match=r"'c'.*a, b"):
            caller.call(engine.with_options(model="c"), "check")


def test_pickle(caller):
    engine = Shout("m", timeout=5)
    caller.infer(engine, ["a", "b"])
    copy = pickle.loads(pickle.dumps(engine))
    assert (copy.options, caller.infer(copy, "a").text) == (engine.options, "A")


def test_what_a_generator_returns_is_output(caller):
    class Returns(InferEngine):
        def generate(self, call):
            yield "a"
            return Finish("length")

    assert caller.infer(Returns(), "hi").finish_reason == "length"


def test_malformed_output_fails_only_its_own_request(caller):
    engine = FakeEngine(lambda call: [Finish("stop", {"total_tokens": 3})] if call.messages[0].text == "b" else "ok")
    with pytest.raises(BulkError) as raised:
        caller.infer(engine, ["a", "b"])
    assert (raised.value.results[0].text, type(raised.value.results[1])) == ("ok", ServerError)


def test_sync_call_inside_the_engines_own_loop_is_refused():
    class Nested(InferEngine):
        async def generate(self, call):
            yield self.infer("inner").text

    with Nested() as engine, pytest.raises(ConfigError, match="never end"):
        engine.infer("outer")
