"""`bench` on real servers and the embedded model."""

import pytest

from infermux_bench import Concurrency, Rate, Synthetic, bench

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]


def test_every_provider_is_measured_with_its_own_counts(engine):
    [run] = bench(engine, Concurrency(2), Synthetic(prompt_tokens=16, output_tokens=6), requests=2).runs
    assert (run.successes, run.peak_in_flight, run.tokens_estimated) == (2, 2, False)
    assert run.prompt_tokens.min > 16  # the chat template's are among them
    assert run.output_tokens.max <= 6
    assert run.output_tokens.min == 6 or not engine.capabilities()["ignore_eos"]
    assert 0 < run.ttft_ms.mean < run.latency_ms.mean


def test_synthetic_prompts_have_their_length_and_miss_the_cache(llamacpp):
    prompts = Synthetic(prompt_tokens=24, output_tokens=4, raw=True)
    [run] = bench(llamacpp.engine, Rate(5), prompts, requests=4, seed=0).runs
    assert 24 <= run.prompt_tokens.min <= run.prompt_tokens.max <= 25  # a first word has no space, and may split
    assert (run.successes, run.output_tokens.mean, run.cached_tokens.max) == (4, 4, 0)


def test_a_repeated_prompt_is_seen_to_hit_the_cache(llamacpp):
    config = {"max_tokens": 2}
    [run] = bench(llamacpp.engine, Concurrency(1), ["Why is the sky blue?"], config=config, requests=2, warmup=1).runs
    assert [warning for warning in run.warnings if "from its cache" in warning]
