"""What every provider does, whatever is behind it."""

import asyncio
import time

import pytest

from infermux import (
    AuthenticationError,
    BulkError,
    ContextLengthError,
    InferRequest,
    InferStats,
    InferTimeoutError,
    NotFoundError,
    RequestConfig,
    UnsupportedError,
)

pytestmark = [pytest.mark.live, pytest.mark.timeout(600, func_only=True)]

QUESTION = "What is the capital of France?"
SENTENCE = InferRequest(prompt="The capital of France is")
COUNTING = InferRequest(prompt="1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,")
TOO_LONG = "one two three " * 4000
BOTH_KINDS = pytest.mark.parametrize("asked", [QUESTION, SENTENCE], ids=["chat", "prompt"])
BOTH_WAYS = pytest.mark.parametrize("way", ["infer", "streamed"])


def greedy(max_tokens=8, **settings):
    return RequestConfig(temperature=0, max_tokens=max_tokens, **settings)


def counts(usage):
    return usage.prompt_tokens, usage.completion_tokens, usage.total_tokens


@BOTH_KINDS
def test_a_whole_answer_and_a_stream_are_the_same(caller, engine, asked):
    whole = caller.infer(engine, asked, greedy(6))
    chunks, streamed = caller.collect(engine, asked, greedy(6))

    assert "Paris" in whole.text
    assert (whole.provider, whole.finish_reason) == (engine.name, "length")
    assert whole.model
    assert streamed.choices == whole.choices
    assert counts(streamed.usage) == counts(whole.usage)
    assert "".join(chunk.text for chunk in chunks) == whole.text
    assert sum(bool(chunk.text) for chunk in chunks) > 1
    assert 0 < streamed.timings.time_to_first_token <= streamed.timings.latency


def test_a_prompt_gets_no_chat_template(caller, engine):
    response = caller.infer(engine, SENTENCE, greedy(2))
    assert response.text.startswith(" Paris")
    assert counts(response.usage) == (5, 2, 7)


def test_an_answer_ends_by_itself(caller, engine):
    history = [
        {"role": "user", "content": "What is the capital of Italy?"},
        {"role": "assistant", "content": "Rome."},
        {"role": "user", "content": QUESTION},
    ]
    response = caller.infer(engine, history, greedy(60))
    assert (response.text.strip(" ."), response.finish_reason) == ("Paris", "stop")


def test_a_reply_can_be_appended_to_the_history(caller, engine):
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]
    first = caller.infer(engine, history, greedy(4))
    second = caller.infer(engine, [*history, first.message, {"role": "user", "content": "And Italy?"}], greedy(1))
    assert second.usage.prompt_tokens > first.usage.total_tokens


@BOTH_WAYS
def test_no_part_of_a_stop_string_is_shown(caller, engine, way):
    response = getattr(caller, way)(engine, COUNTING, greedy(30, stop=["never", "3, 14"]))
    assert (response.text, response.finish_reason) == (" 12, 1", "stop")


def test_a_seed_repeats_a_draw(caller, engine):
    def draw(seed):
        return caller.infer(engine, "Invent a name.", RequestConfig(temperature=1.5, max_tokens=8, seed=seed)).text

    draw(0)  # a server rounds differently once it has the prompt in its cache
    first = draw(0)
    assert draw(0) == first
    assert any(draw(seed) != first for seed in (1, 2, 3))


def test_a_top_k_of_one_is_greedy(caller, engine):
    drawn = caller.infer(engine, COUNTING, RequestConfig(temperature=2, top_k=1, max_tokens=4))
    assert drawn.text == " 12,"


@BOTH_KINDS
@BOTH_WAYS
def test_logprobs(caller, engine, asked, way):
    response = getattr(caller, way)(engine, asked, greedy(2, top_logprobs=3))
    entries = response.choices[0].logprobs.content
    assert "".join(entry.token for entry in entries) == response.text
    for entry in entries:
        best = max(entry.top_logprobs, key=lambda top: top.logprob)
        assert len(entry.top_logprobs) == 3
        assert (best.token, best.logprob) == (entry.token, pytest.approx(entry.logprob))
        assert -5 < entry.logprob < 0


@BOTH_WAYS
def test_n_is_honoured_or_refused(caller, engine, way):
    config = RequestConfig(n=2, temperature=1, seed=1, max_tokens=3)
    if not engine.capabilities()["n"]:
        with pytest.raises(UnsupportedError, match="n is not supported"):
            getattr(caller, way)(engine, COUNTING, config)
        return
    response = getattr(caller, way)(engine, COUNTING, config)
    assert [(choice.index, choice.finish_reason) for choice in response.choices] == [(0, "length"), (1, "length")]
    assert response.usage.completion_tokens in (6, None)


@BOTH_WAYS
def test_a_final_message_is_continued_or_refused(caller, engine, way):
    history = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": "The capital of France is"}]
    config = greedy(1, continue_final_message=True)
    if not engine.capabilities()["continue_final_message"]:
        with pytest.raises(UnsupportedError, match="continue_final_message"):
            getattr(caller, way)(engine, history, config)
        return
    assert getattr(caller, way)(engine, history, config).text == " Paris"


def test_a_list_keeps_its_order(caller, engine):
    runs = {"Monday, Tuesday, Wednesday,": " Thursday", "a b c d e f": " g", "one, two, three, four,": " five"}
    stats = InferStats()
    responses = caller.infer(engine, [InferRequest(prompt=prompt) for prompt in runs], greedy(1), metrics=[stats])
    assert [response.text for response in responses] == list(runs.values())
    assert stats.compute()["num_generated_tokens"] == 3


def test_one_bad_request_leaves_the_rest_of_a_list(caller, engine):
    with pytest.raises(BulkError) as caught:
        caller.infer(engine, [SENTENCE, TOO_LONG, SENTENCE], greedy(1))
    first, failed, last = caught.value.results
    assert (first.text, type(failed), last.text) == (" Paris", ContextLengthError, " Paris")


def test_the_model_list_has_the_model(caller, engine):
    [model] = caller.call(engine, "get_model_list").ids
    caller.call(engine, "check")
    assert caller.infer(engine, SENTENCE, greedy(1), model=model).text == " Paris"


def test_an_unknown_model(caller, provider):
    engine = provider.engine.with_options(model=provider.unknown_model)
    with pytest.raises(NotFoundError, match="no-such-model"):
        caller.call(engine, "check")
    if provider.answers_to_any_model:
        assert caller.infer(engine, SENTENCE, greedy(1)).model in provider.engine.get_model_list().ids
    else:
        with pytest.raises(NotFoundError, match="no-such-model"):
            caller.infer(engine, SENTENCE, greedy(1))


@BOTH_WAYS
@pytest.mark.parametrize("asked", [TOO_LONG, InferRequest(prompt=TOO_LONG)], ids=["chat", "prompt"])
def test_a_prompt_over_the_context_is_refused(caller, engine, asked, way):
    with pytest.raises(ContextLengthError) as caught:
        getattr(caller, way)(engine, asked, greedy())
    assert (caught.value.provider, caught.value.retryable) == (engine.name, False)


def test_a_bad_key(caller, provider):
    if not provider.has_key:
        pytest.skip("this provider has no keys")
    with pytest.raises(AuthenticationError) as caught:
        caller.infer(provider.engine.with_options(api_key="CANARY123"), QUESTION, greedy())
    assert "CANARY123" not in f"{caught.value} {caught.value.sent}"


def assert_free(infer, engine):
    """Work that went on would hold the server's few slots for 900 tokens each. The limit is a third of that time."""
    began = time.monotonic()
    response = infer(engine, COUNTING, greedy(10))
    waited = time.monotonic() - began
    began = time.monotonic()
    infer(engine, COUNTING, greedy(10))
    assert response.text.startswith(" 12,")
    assert waited < 30 * (time.monotonic() - began)


def test_leaving_a_stream_frees_the_model(caller, engine):
    for _ in range(2):
        with caller.stream(engine, COUNTING, greedy(900)) as stream:
            assert next(chunk.text for chunk in stream if chunk.text)
    assert_free(caller.infer, engine)


def test_a_time_limit_frees_the_model(caller, engine):
    with pytest.raises(InferTimeoutError) as caught:
        caller.infer(engine.with_options(timeout=0.5), COUNTING, greedy(900))
    assert caught.value.limit == "total"
    assert_free(caller.infer, engine)


def test_cancelling_tasks_frees_the_model(engine):
    async def start_and_cancel():
        tasks = [asyncio.create_task(engine.infer_async(COUNTING, greedy(900))) for _ in range(2)]
        await asyncio.sleep(0.5)
        for task in tasks:
            task.cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert [type(outcome) for outcome in asyncio.run(start_and_cancel())] == [asyncio.CancelledError] * 2
    assert_free(type(engine).infer, engine)
