import itertools

import pytest

from infermux import BadRequestError, InferRequest, RequestConfig
from infermux.testing import Reply
from infermux_bench import Concurrency, Synthetic, bench
from plugins.bench.tests.scripts import ONE, SHORT, bodies, one_run, prompts_sent, warned


@pytest.mark.parametrize("raw", [False, True])
def test_synthetic_requests_have_the_lengths_asked_for(engine, server, raw):
    run = one_run(engine, prompts=Synthetic(prompt_tokens=50, output_tokens=7, raw=raw))
    [body] = bodies(server)
    assert server.requests[-1].path == ("/v1/completions" if raw else "/v1/chat/completions")
    assert (len(prompts_sent(server)[0].split()), body["max_tokens"], body["ignore_eos"]) == (50, 7, True)
    assert (run.asked_prompt_tokens, run.asked_output_tokens, run.ignore_eos) == (50, 7, True)


@pytest.mark.parametrize("config", [{"ignore_eos": False}, {"regex": ".*"}])
def test_ignore_eos_can_stay_unsent(engine, server, config):
    assert not one_run(engine, config=config).ignore_eos
    assert "ignore_eos" not in bodies(server)[0]


@pytest.mark.parametrize(("message", "warns"), [("unknown field: ignore_eos", True), ("too long", False)])
def test_a_refusal_of_ignore_eos_gets_its_remedy(engine, server, message, warns):
    server.script(Reply.error(400, message))
    assert warned(one_run(engine), "--set ignore_eos=false") is warns


def test_no_two_prompts_share_a_first_word_across_warm_ups_and_runs(engine, server):
    bench(engine, [ONE, Concurrency(2)], SHORT, requests=40, warmup=10)
    assert len({prompt.split()[0] for prompt in prompts_sent(server)}) == 100


def test_prompts_are_new_for_each_call_and_target_unless_seeded(engine, server):
    prompts = Synthetic(prompt_tokens=16)
    seed = bench({"a": engine, "b": engine}, ONE, prompts, requests=1).runs[0].seed
    one_run(engine, prompts=prompts)
    one_run(engine, prompts=prompts, seed=seed)
    first, other_target, unseeded, seeded = prompts_sent(server)
    assert len({first, other_target, unseeded}) == 3
    assert seeded == first


def test_given_prompts_go_once_as_they_are(engine, server):
    given = ["a", [{"role": "user", "content": "b"}], InferRequest(prompt="c", config=RequestConfig(max_tokens=2))]
    given += [{"role": "user", "content": "d"}, {"prompt": "e", "config": {"max_tokens": 3}}]
    [run] = bench(engine, ONE, given, config={"max_tokens": 5}).runs
    assert prompts_sent(server) == list("abcde")
    assert [sample.asked_output_tokens for sample in run.samples] == [5, 5, 2, 5, 3]
    assert (run.asked_output_tokens, run.asked_prompt_tokens, run.ignore_eos) == (None, None, False)
    assert not warned(run, "sent before")


def test_prompts_that_run_out_start_again_with_a_warning(engine, server):
    first, second = bench(engine, [ONE, ONE], list("abcd"), requests=2, warmup=1).runs
    assert "".join(prompts_sent(server)) == "abcdab"
    assert not warned(first, "sent before")
    assert warned(second, "2 of the prompts had been sent before")


def test_no_more_is_read_than_the_runs_need(engine):
    endless = map(str, itertools.count())
    assert one_run(engine, prompts=endless, requests=3, warmup=1).successes == 3
    assert next(endless) == "4"


def test_a_bad_prompt_is_found_before_the_load(engine, server):
    with pytest.raises(BadRequestError, match=r"prompt 2: .*role"):
        bench(engine, ONE, ["fine", [{"role": "usr", "content": "b"}]])
    with pytest.raises(BadRequestError, match="read_requests"):
        bench(engine, ONE, [{"question": "a"}])
    assert bodies(server) == []
