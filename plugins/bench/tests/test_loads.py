import asyncio
import itertools
import statistics
import threading
import time

import pytest

import infermux_bench
from infermux import ConfigError, ConnectError, InferClient, InferEngine, Router, UnsupportedError
from infermux.testing import DROP, HANG, FakeServer, Reply
from infermux_bench import Concurrency, Limits, Rate, Sweep, Synthetic, Throughput, bench, bench_async
from plugins.bench.tests.scripts import ONE, SHORT, bodies, ending, one_run, piece, together, warned


def test_each_load_goes_to_each_target(caller, engine, server):
    targets = {"a": engine, "b": engine.with_options(model="other")}
    report = caller.call(infermux_bench, "bench", targets, [ONE, Rate(500)], SHORT, requests=3)
    found = [(run.target, run.load, run.concurrency, run.rate, run.successes, run.stopped_by) for run in report.runs]
    loads = [("concurrency", 1, None), ("constant", None, 500)]
    assert found == [(name, *load, 3, "requests") for name in "ab" for load in loads]
    assert [body["model"] for body in bodies(server)] == ["fake"] * 6 + ["other"] * 6


@pytest.mark.parametrize(
    ("load", "at_once"), [(ONE, 1), (Concurrency(4), 4), (Throughput(), 120), (Rate(1e4), 120)], ids=repr
)
def test_the_load_reaches_the_server_whatever_the_engines_limits(engine, server, load, at_once):
    server.script(together(at_once))
    run = one_run(engine.with_options(concurrency=2, rpm=1, pause=60), load, requests=max(at_once, 8))
    assert (run.successes, run.peak_in_flight) == (run.requests, at_once)
    assert warned(run, "(concurrency=2, rpm=1, pause=60) were lifted")


@pytest.mark.parametrize("wrap", [lambda engine: engine, lambda engine: Router([engine])], ids=["plain", "router"])
def test_a_429_is_neither_retried_nor_waited_out(engine, server, wrap):
    server.script(Reply.error(429, retry_after=100), Reply.error(500), "fine")
    run = one_run(wrap(engine), requests=4, duration=30)
    assert [sample.error for sample in run.samples] == ["RateLimitError", "ServerError", None, None]
    assert len(bodies(server)) == 4
    assert {(kind.type, kind.status) for kind in run.error_kinds} == {("RateLimitError", 429), ("ServerError", 500)}


def test_a_routers_failover_is_reported(engine):
    with FakeServer(Reply.error(500)) as bad, InferClient("fake", base_url=bad.url) as broken:
        run = one_run(Router([broken], fallbacks=[engine]))
    assert (run.successes, run.samples[0].attempts) == (1, 2)
    assert warned(run, "several attempts")
    assert warned(run, "A router is measured whole")


def test_constant_arrivals_are_even_and_never_early(engine, server):
    began = time.monotonic()
    run = one_run(engine, Rate(100), requests=6)
    assert [sample.start_s for sample in run.samples] == pytest.approx([n / 100 for n in range(6)], abs=1e-6)
    assert max(request.time for request in server.requests) - began >= 0.05


def test_poisson_arrivals_have_exponential_gaps_that_follow_the_seed():
    class Instant(InferEngine):
        async def generate(self, call):
            yield "done"

    def gaps(seed, requests):
        samples = one_run(Instant(), Rate(2000, poisson=True), requests=requests, seed=seed).samples
        return [(later.start_s - earlier.start_s) * 2000 for earlier, later in itertools.pairwise(samples)]

    many = gaps(1, 300)
    assert (statistics.mean(many), statistics.stdev(many)) == pytest.approx((1, 1), abs=0.15)
    assert gaps(1, 4) == pytest.approx(many[:3], abs=1e-4)
    assert gaps(2, 4) != pytest.approx(many[:3], abs=1e-4)


@pytest.mark.parametrize(("requests", "warns"), [(3, True), (4, False)])
def test_a_concurrency_that_too_few_requests_cannot_reach_is_pointed_out(engine, requests, warns):
    assert warned(one_run(engine, Concurrency(4), requests=requests), "could be in flight, not 4") is warns


@pytest.mark.parametrize(
    ("rate", "options", "warns"),
    [
        (50, {"duration": 0.2, "seed": 937470437}, True),  # its first gap is ten times the mean
        (1000, {"requests": 3, "seed": 937470437}, True),
        (1000, {"requests": 60, "seed": 4}, False),
    ],
)
def test_poisson_arrivals_that_fell_far_from_the_rate_are_pointed_out(engine, rate, options, warns):
    assert warned(one_run(engine, Rate(rate, poisson=True), **options), "By chance") is warns


def test_an_open_loop_counts_from_the_schedule_and_owns_up_to_being_late():
    class Stalls(InferEngine):
        async def generate(self, call):
            time.sleep(0.03)  # holds the client's loop
            yield "late"

    run = one_run(Stalls(), Rate(50), requests=12)
    assert run.samples[-1].ttft_ms >= 12 * 30 - 11 * 20
    assert run.client.slip_ms.max >= 10
    assert warned(run, "The client was a bottleneck")
    assert warned(run, "stalled for")


def test_time_cuts_off_what_is_in_flight(engine, server):
    server.script(Reply(HANG))
    run = one_run(engine, Concurrency(3), duration=0.1)
    assert (run.stopped_by, run.successes, run.errors, run.unfinished) == ("duration", 0, 0, 3)
    assert run.duration_s >= 0.099
    assert (run.latency_ms, run.ttft_ms, run.requests_per_s) == (None, None, 0)
    assert warned(run, "3 of 3 requests were cut off")


def test_an_open_loop_lasts_its_whole_time(engine):
    run = one_run(engine, Rate(10), duration=0.1)
    assert (run.requests, run.stopped_by) == (1, "duration")
    assert run.duration_s >= 0.099


def test_a_warm_up_counts_toward_nothing(engine, server):
    server.script(Reply.error(500), "cold", "warm and long")
    run = one_run(engine, requests=3, warmup=2)
    assert (len(bodies(server)), run.warmup, run.requests, run.errors, run.output_tokens.min) == (5, 2, 3, 0, 3)
    assert warned(run, "1 of the warm-up requests failed")


def test_a_run_after_a_cut_waits_for_the_backlog(engine, server):
    server.script(Reply(HANG))
    assert [run.warmup for run in bench(engine, [ONE, ONE], SHORT, duration=0.03).runs] == [0, 1]


@pytest.mark.parametrize(
    ("replies", "rate", "expected"),
    [
        (["fine", Reply.error(500)], 0, (1, 1, "errors")),
        ([Reply.error(500)], 0.5, (0, 6, "errors")),
        ([*["fine"] * 15, Reply.error(500)], 0.25, (15, 6, "errors")),
        ([Reply.error(500)], None, (0, 30, "requests")),
        ([Reply.error(401)], None, (0, 20, "errors")),
        ([Reply.error(401)], 1, (0, 30, "requests")),
        (["fine", Reply.error(400)], None, (1, 29, "requests")),
    ],
)
def test_errors_stop_a_run(engine, server, replies, rate, expected):
    server.script(*replies)
    run = one_run(engine, requests=30, max_error_rate=rate)
    assert (run.successes, run.errors, run.stopped_by) == expected


def test_a_stream_that_breaks_is_an_error_and_in_no_figure(engine, server):
    server.script(Reply(piece(content="a"), piece(content="b"), DROP), Reply(piece(content="c"), ending()))
    run = one_run(engine, requests=2)
    assert (run.samples[0].error, run.samples[0].chunks) == ("IncompleteResponseError", 2)
    assert (run.ttft_ms.count, run.itl_ms) == (1, None)
    assert run.output_tokens_per_s == pytest.approx(1 / run.duration_s, rel=0.01)


def test_cancelling_keeps_what_was_measured(engine, server):
    kept, third = [], threading.Event()
    server.script("fine", "fine", lambda _: third.set() or Reply(HANG))

    async def cancel():
        task = asyncio.create_task(bench_async(engine, ONE, SHORT, requests=9, on_run=kept.append))
        await asyncio.to_thread(third.wait, 30)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert [(run.successes, run.unfinished, run.stopped_by) for run in kept] == [(2, 1, "interrupt")]
    assert server.requests[-1].abandoned.wait(30)


def test_the_sync_call_works_inside_a_loop(engine):
    async def inside():
        return one_run(engine)

    assert asyncio.run(inside()).successes == 1


def test_a_plugin_that_takes_no_settings_is_measured():
    class Shout(InferEngine):
        def generate(self, call):
            yield from call.messages[-1].text.upper().split()

    run = one_run(Shout(), Concurrency(2), requests=4)
    assert (run.target, run.successes, run.output_tokens.mean, run.asked_output_tokens) == ("shout", 4, 4, None)
    assert warned(run, "No max_tokens was sent")
    with pytest.raises(UnsupportedError, match="raw prompt"):
        one_run(Shout(), prompts=Synthetic(raw=True))


def test_the_only_model_is_found_once_and_before_the_load(server):
    with InferClient(base_url=server.url) as engine:
        assert one_run(engine, Concurrency(4), requests=4).model == "fake"
        assert [request.method for request in server.requests] == ["GET", *["POST"] * 4]
        server.models = ["a", "b"]
        with pytest.raises(ConfigError, match="Choose one of: a, b"):
            one_run(engine)


@pytest.mark.parametrize("path", ["", "/elsewhere"], ids=["empty", "404"])
def test_a_server_that_lists_no_model_needs_its_name(server, path):
    server.models = []
    with InferClient(base_url=server.url + path) as engine, pytest.raises(ConfigError, match="lists none"):
        one_run(engine)


def test_no_target_is_loaded_if_one_is_down(engine, server):
    with FakeServer() as gone:
        down = InferClient("fake", base_url=gone.url)
    with pytest.raises(ConnectError):
        bench({"up": engine, "down": down}, ONE, requests=1)
    assert bodies(server) == []


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda _: Concurrency(0), "concurrency must be"),
        (lambda _: Concurrency(10**9), "to 65,536"),
        (lambda _: Rate(float("nan")), "rate must be"),
        (lambda _: Limits(), "no limit"),
        (lambda _: Limits(ttft_ms=1, attainment=95), "at most 1"),
        (lambda _: Synthetic(prompt_tokens=0), "prompt's tokens"),
        (lambda engine: bench(engine, 4), "must be a Concurrency"),
        (lambda engine: bench(engine, Sweep()), "needs limits"),
        (lambda engine: bench(engine, ONE, requests=0), "number of requests"),
        (lambda engine: bench(engine, ONE, duration=float("inf")), "duration"),
        (lambda engine: bench(engine, ONE, max_error_rate=5), "share"),
        (lambda engine: bench(engine, ONE, "prompts.jsonl"), "read_requests"),
        (lambda engine: bench(engine, ONE, []), "no prompts"),
        (lambda engine: bench(engine, ONE, config={"n": 2}), "Leave n out"),
        (lambda _: bench("vllm", ONE), "connect"),
    ],
)
def test_a_mistake_is_refused_before_any_load(engine, server, mistake, words):
    with pytest.raises(ConfigError, match=words):
        mistake(engine)
    assert bodies(server) == []
