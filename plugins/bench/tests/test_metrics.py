import asyncio
import dataclasses
import statistics

import pytest

from infermux import Capabilities, InferEngine, ServerError
from infermux.testing import HANG, Pause, Reply
from infermux_bench import Limits, Rate, cautions
from infermux_bench.results import stats
from plugins.bench.tests.scripts import ending, one_run, piece, warned

WAIT = Pause(0.03)
CALL = {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("thought", "answer"),
    [
        (piece(reasoning_content="hm"), piece(content="yes")),
        (piece(content="<think>hm"), piece(content="</think>yes")),
        (piece(reasoning_content="hm"), piece(tool_calls=[CALL])),
    ],
    ids=["field", "tags", "tool call"],
)
def test_reasoning_is_a_first_token_and_a_role_is_not(engine, server, thought, answer):
    server.script(Reply(piece(role="assistant", content=""), WAIT, thought, WAIT, answer, WAIT, ending()))
    run = one_run(engine)
    assert (run.samples[0].chunks, run.itl_ms.count) == (2, 1)
    assert run.ttft_ms.p50 >= 30
    assert run.ttfat_ms.p50 >= 60
    assert run.ttfat_ms.p50 == pytest.approx(run.ttft_ms.p50 + run.itl_ms.p50, abs=0.01)
    assert run.latency_ms.p50 >= 90


def test_what_a_reply_does_not_show_is_null(engine, server):
    server.script(Reply(piece(reasoning_content="hm"), ending("length", prompt_tokens=4, completion_tokens=9)))
    run = one_run(engine)
    assert run.ttft_ms is not None
    assert [run.ttfat_ms, run.itl_ms, run.tpot_ms, run.reasoning_tokens, run.cached_tokens] == [None] * 5
    assert [run.goodput_per_s, run.attainment, run.meets_limits, run.client.slip_ms] == [None] * 4
    assert warned(run, "one chunk")


@pytest.mark.parametrize("hidden", [0, 100])
def test_gaps_are_between_chunks_and_tpot_is_over_the_tokens_shown(engine, server, hidden):
    details = {"reasoning_tokens": hidden}
    end = ending(prompt_tokens=9, completion_tokens=11 + hidden, completion_tokens_details=details)
    server.script(Reply([[piece(content="a few"), Pause(0.01)]] * 3, end))
    run = one_run(engine, requests=2)
    assert (run.itl_ms.count, run.ttfat_ms, run.tokens_estimated) == (4, run.ttft_ms, False)
    assert run.tpot_ms.mean == pytest.approx(run.itl_ms.mean * 2 / 10, abs=0.002)
    assert (run.prompt_tokens.mean, run.asked_prompt_tokens) == (9, 4)
    assert (run.output_tokens.mean, run.asked_output_tokens) == (11 + hidden, 3)
    rates = (run.requests_per_s, run.prompt_tokens_per_s, run.output_tokens_per_s)
    assert [rate * run.duration_s for rate in rates] == pytest.approx([2, 18, 22 + 2 * hidden], rel=0.01)


@pytest.mark.parametrize("usage", [{}, {"prompt_tokens": 0, "completion_tokens": 0}], ids=["none", "zeros"])
@pytest.mark.parametrize(("text", "tokens"), [(" word", 2), ("x" * 40, 20)])
def test_counts_that_the_server_lacks_are_marked_estimates(engine, server, usage, text, tokens):
    server.script(Reply([piece(content=text)] * 2, ending(**usage)))
    run = one_run(engine, prompts=["y" * 79])
    assert (run.tokens_estimated, run.output_tokens.mean, run.prompt_tokens.mean) == (True, tokens, 20)
    assert warned(run, "estimates")


def test_short_answers_and_cached_prompts_are_pointed_out(engine, server):
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 8}}
    server.script(Reply(piece(content="a"), ending(**usage)))
    run = one_run(engine)
    assert warned(run, "not 3: the server did not honour ignore_eos")
    assert warned(run, "80% of the prompts' tokens from its cache")


def test_the_tokens_of_a_request_that_was_cut_off_count_toward_throughput_alone(engine, server):
    server.script(Reply([piece(content="a")] * 5, HANG))
    runs = (one_run(engine, duration=seconds) for seconds in (0.05, 1, 20))
    run = next(run for run in runs if run.samples[0].chunks == 5)
    assert run.output_tokens_per_s * run.duration_s == pytest.approx(5, rel=0.01)
    assert (run.output_tokens, run.ttft_ms, run.samples[0].tokens_estimated) == (None, None, True)


@pytest.mark.parametrize(
    ("limits", "good", "met"),
    [
        (Limits(ttft_ms=1e6, itl_ms=1e6), 3, False),
        (Limits(ttft_ms=1e6, attainment=0.75), 3, True),
        (Limits(ttft_ms=4, attainment=0.75), 0, False),
        (Limits(itl_ms=4, attainment=0.75), 0, False),
    ],
)
def test_goodput_counts_the_successes_within_the_limits(limits, good, met):
    class Paced(InferEngine):
        """On the client's own loop, so that each chunk is read before the wait for the next begins."""

        async def generate(self, call):
            if call.messages[-1].text == "fail":
                raise ServerError("down")
            for word in "ab":
                await asyncio.sleep(0)
                await asyncio.sleep(0.005)
                yield word

    run = one_run(Paced(), prompts=["fail", "a", "b", "c"], requests=4, limits=limits)
    assert (run.attainment, run.meets_limits) == (good / 4, met)
    assert run.goodput_per_s * run.duration_s == pytest.approx(good, abs=0.01)


@pytest.mark.parametrize(("limit", "attainment"), [(10, 0), (1e6, None)])
def test_a_request_that_was_cut_off_misses_only_a_limit_that_it_has_passed(engine, server, limit, attainment):
    server.script(Reply(HANG))
    assert one_run(engine, duration=0.2, limits=Limits(ttft_ms=limit)).attainment == attainment


@pytest.mark.parametrize(("max_tokens", "attainment"), [(2, 0), (10**9, None)])
def test_a_silence_at_the_cut_is_a_miss_only_if_the_rest_could_not_make_up_for_it(max_tokens, attainment):
    class Silent(InferEngine):
        supports = Capabilities(yes=["max_tokens"])

        async def generate(self, call):
            yield "a"
            await asyncio.Future()

    options = {"limits": Limits(itl_ms=0.001), "config": {"max_tokens": max_tokens}}
    runs = (one_run(Silent(), duration=seconds, **options) for seconds in (0.05, 1, 20))
    assert next(run for run in runs if run.samples[0].chunks).attainment == attainment


def test_percentiles_agree_with_the_standard_library():
    values = [number**2 / 7 for number in range(37, 0, -1)]
    found, cuts = stats([None, *values]), statistics.quantiles(values, n=100, method="inclusive")
    expected = (37, statistics.mean(values), min(values), *(cuts[n - 1] for n in (50, 90, 95, 99)), max(values))
    assert dataclasses.astuple(found) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("cpu", "stalled", "slip", "words"),
    [(0.9, 0, 1, "90% of a core"), (0.1, 0.2, 1, "stalled for 20%"), (0.1, 0, 50, "50 ms late"), (0.6, 0.04, 9, None)],
)
def test_each_sign_of_a_busy_client_is_named(engine, cpu, stalled, slip, words):
    run = one_run(engine, Rate(1))
    run.client = dataclasses.replace(run.client, cpu_share=cpu, stalled_share=stalled, slip_ms=stats([slip]))
    found = [warning for warning in cautions.about(run, repeats=0, warmup_errors=0) if "bottleneck" in warning]
    assert [words in warning for warning in found] == [True] * bool(words)


def test_a_loop_that_spins_on_failures_does_not_blame_the_client(engine, server):
    server.script(Reply.error(503))
    run = one_run(engine, requests=3)
    run.client, run.stopped_by = dataclasses.replace(run.client, cpu_share=1, stalled_share=0.5), "duration"
    [warning] = cautions.about(run, repeats=0, warmup_errors=0)
    assert warning.startswith("Most requests failed")
