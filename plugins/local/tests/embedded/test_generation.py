"""The sampling loop, against transformers' own `generate` and against itself."""

import copy
import math
import threading
from collections import Counter

import pytest

from infermux import (
    BadRequestError,
    BulkError,
    ContextLengthError,
    InferRequest,
    InferTimeoutError,
    RequestConfig,
    ServerError,
    UnsupportedError,
)
from tests.live.servers import package
from tests.support.wire import eventually

pytestmark = pytest.mark.live

END = 256
LONG = {"max_tokens": 4000, "ignore_eos": True}


def ask(prompt="hello", **settings):
    config = RequestConfig(**{"max_tokens": 12, "logprobs": True, "suppress_tokens": [END], **settings})
    return InferRequest(prompt=prompt, config=config)


def tokens(choice):
    return [entry.extra["id"] for entry in choice.logprobs.content]


def written(response):
    return tokens(response.choices[0])


def only(tokenizer, characters):
    """Settings under which the model can write nothing else."""
    return {"suppress_tokens": sorted(set(range(END + 1)) - set(tokenizer.encode(characters)))}


def reference(module, tokenizer, prompt, count, **settings):
    given = tokenizer(prompt, return_tensors="pt")
    output = module.generate(**given, max_new_tokens=count, do_sample=False, suppress_tokens=[END], **settings)
    return output[0, -count:].tolist()


def watch(module):
    """The tokens of each pass through the model, as it is made."""
    passes = []
    module.register_forward_pre_hook(lambda _, __, given: passes.append(given["input_ids"]), with_kwargs=True)
    return passes


def test_rows_that_join_and_leave_write_what_generate_writes(embed, make_module, tokenizer, architecture):
    module = make_module(architecture)
    cases = [("a", 30), ("a much longer prompt than that", 5), ("hello", 17), ("xyz" * 200, 9), ("b c", 1), ("go", 20)]
    expected = [reference(module, tokenizer, prompt, count) for prompt, count in cases]
    passes = watch(module)
    responses = embed(module, batch_size=3).infer([ask(prompt, max_tokens=count) for prompt, count in cases])
    assert [written(response) for response in responses] == expected
    assert max(map(len, passes)) == (1 if architecture in ("lfm2", "bloom") else 3)


def test_a_seed_gives_the_same_alone_and_among_other_settings(caller, embed):
    engine = embed()
    requests = [
        ask("one", temperature=1, seed=0),
        ask("one", temperature=1, seed=-1),
        ask("number two", temperature=0.7, top_p=0.8, seed=2**70, max_tokens=20),
        ask("3", temperature=2, top_k=5, min_p=0.1, frequency_penalty=1, seed=0, n=3),
    ]
    alone = [[tokens(choice) for choice in caller.infer(engine, request).choices] for request in requests]
    assert [[tokens(choice) for choice in response.choices] for response in caller.infer(engine, requests)] == alone
    assert len({tuple(choice) for choices in alone for choice in choices}) == 6


def test_draws_with_no_seed_differ_and_leave_the_global_generator_alone(embed):
    torch, engine = package("torch"), embed()
    state = torch.get_rng_state()
    assert written(engine.infer(ask(temperature=2))) != written(engine.infer(ask(temperature=2)))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, 4), ({"top_k": 2}, 2), ({"top_k": 0}, 4), ({"top_p": 0.75}, 2), ({"top_p": 0}, 1), ({"min_p": 0.2}, 3)],
)
def test_draws_follow_the_filtered_distribution(embed, module, settings, kept):
    module.lm_head.weight.data.zero_()
    shares = [0.5, 0.3, 0.15, 0.05]
    bias = {token: 0.5 * math.log(share) + 50 for token, share in enumerate(shares)}
    response = embed().infer(ask(temperature=0.5, logit_bias=bias, n=30, max_tokens=40, seed=0, **settings))
    drawn = Counter(token for choice in response.choices for token in tokens(choice))
    assert set(drawn) == set(range(kept))
    expected = [share / sum(shares[:kept]) for share in shares[:kept]]
    assert [drawn[token] / 1200 for token in range(kept)] == pytest.approx(expected, abs=0.04)


def test_penalties(embed, module, tokenizer):
    engine = embed()
    penalised = written(engine.infer(ask(max_tokens=60, repetition_penalty=1.5)))
    assert penalised == reference(module, tokenizer, "hello", 60, repetition_penalty=1.5)
    assert penalised != written(engine.infer(ask(max_tokens=60)))
    module.lm_head.weight.data.zero_()
    biased = {"logit_bias": {"0": 10, "1": 8.5}, "max_tokens": 5}
    assert written(engine.infer(ask(presence_penalty=2, **biased))) == [0, 1, 0, 0, 0]
    assert written(engine.infer(ask(frequency_penalty=1, **biased))) == [0, 0, 1, 0, 1]


def test_the_models_own_defaults_apply_until_they_are_replaced(embed, module):
    engine = embed()
    drawn, greedy = (written(engine.infer(ask(seed=0, **given))) for given in ({"temperature": 3}, {}))
    module.generation_config.update(do_sample=True, temperature=3.0)
    assert written(engine.infer(ask(seed=0))) == drawn != greedy
    assert written(engine.infer(ask(temperature=0))) == greedy


def test_logprobs_are_the_models_own(embed, module, tokenizer):
    expected = module(**tokenizer("hello", return_tensors="pt")).logits[0, -1].detach().log_softmax(0)
    [entry] = embed().infer(ask(max_tokens=1, top_logprobs=3, temperature=5, top_k=9)).choices[0].logprobs.content
    assert entry.logprob == pytest.approx(float(expected[entry.extra["id"]]), abs=1e-4)
    assert [top.logprob for top in entry.top_logprobs] == pytest.approx(expected.topk(3).values.tolist(), abs=1e-4)


def test_a_stop_string_is_in_neither_the_text_nor_the_logprobs(caller, embed, tokenizer):
    engine, settings = embed(), {"temperature": 50, "seed": 0, "max_tokens": 60, **only(tokenizer, "abc")}
    expected, stop, _ = engine.infer(ask(**settings)).text.partition("cab")
    request = ask(stop=["cab"], **settings)
    before = copy.deepcopy(request)
    response = caller.streamed(engine, request)
    assert (response.text, response.finish_reason) == (expected, "stop")
    assert tokenizer.decode(written(response)) == expected
    assert response.usage.completion_tokens == len(expected + stop)
    assert request == before


def test_a_character_of_several_tokens_comes_whole(caller, embed, module, tokenizer):
    module.lm_head.weight.data.zero_()
    in_turn = {token: 50 - place for place, token in enumerate(tokenizer.encode("€"))}
    chunks, _ = caller.collect(embed(), ask(logit_bias=in_turn, frequency_penalty=5, max_tokens=8))
    assert [chunk.text for chunk in chunks] == ["€", "€", ""]


def test_the_ways_to_end(embed):
    def outcome(request, **options):
        response = embed(**options).infer(request)
        return response.finish_reason, response.usage.completion_tokens

    eager = {"logit_bias": {END: 100}, "suppress_tokens": None}
    assert outcome(ask(**eager)) == ("stop", 1)
    assert outcome(ask(**eager, ignore_eos=True)) == ("length", 12)
    assert outcome(ask(max_tokens=0)) == ("length", 0)
    assert outcome(ask(max_tokens=None), context_length=9) == ("length", 4)
    with pytest.raises(ContextLengthError, match="5 tokens"):
        outcome(ask(), context_length=5)


def test_bad_requests_fail_alone(caller, embed):
    engine = embed()
    bad = [ask(""), ask("\ud800"), ask(stop=[""]), ask(logit_bias={999: 1}), ask(repetition_penalty=0)]
    with pytest.raises(BulkError) as caught:
        caller.infer(engine, [ask(), ask(suppress_tokens=list(range(END + 1))), *bad])
    good, *errors = caught.value.results
    assert written(good) == written(engine.infer(ask()))
    assert [type(error) for error in errors] == [ServerError] + [BadRequestError] * len(bad)


def test_the_engine_outlives_a_failure_of_the_model(caller, embed, module):
    def fail(*_):
        raise RuntimeError("out of memory")

    engine = embed()
    with module.register_forward_pre_hook(fail), pytest.raises(ServerError, match="out of memory"):
        caller.infer(engine, ask())
    assert len(written(caller.infer(engine, ask()))) == 12


def test_a_caller_that_leaves_stops_the_work(caller, embed, module):
    engine, passes = embed(batch_size=1), watch(module)
    with caller.stream(engine, InferRequest(prompt="hello"), LONG) as stream:
        next(iter(stream))
    caller.infer(engine, ask())  # the one place in the batch is free
    assert len(passes) < 2000


def test_a_time_limit_stops_a_long_prompt_between_passes(caller, embed, module):
    engine, passes, gate = embed(), watch(module), threading.Event()
    with module.register_forward_hook(lambda *_: gate.wait(30) and None):
        with pytest.raises(InferTimeoutError):
            caller.infer(engine.with_options(timeout=0.5), ask("x" * 3000))
        assert eventually(lambda: passes)
        gate.set()
    engine.infer(ask(max_tokens=1))
    assert [each.shape[1] for each in passes] == [512, 5]


@pytest.mark.parametrize(
    ("template", "parts", "kind", "words"),
    [
        (None, {}, UnsupportedError, "no chat template"),
        ("{{ messages[-1].content }}", {}, UnsupportedError, "drops system"),
        ("{{ messages }}", {"chat_template_kwargs": {"enable_thinking": False}}, UnsupportedError, "enable_thinking"),
        ("{{ raise_exception('roles must alternate') }}", {}, BadRequestError, "roles must alternate"),
    ],
)
def test_what_a_template_would_lose_is_reported(embed, tokenizer, template, parts, kind, words):
    tokenizer.chat_template = template
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
    with pytest.raises(kind, match=words):
        embed().infer(InferRequest(history, **parts), {"max_tokens": 1})


@pytest.mark.parametrize(("thinks", "expected"), [(True, ("aaa", "")), (False, (None, "aaa"))])
def test_reasoning_that_the_template_opens(embed, tokenizer, thinks, expected):
    tokenizer.chat_template += "{{ '<think>\n' if enable_thinking }}"
    request = InferRequest([{"role": "user", "content": "hi"}], chat_template_kwargs={"enable_thinking": thinks})
    response = embed().infer(request, {"max_tokens": 3, **only(tokenizer, "a")})
    assert (response.reasoning, response.text) == expected


def test_spaces_that_belong_to_the_next_word(embed):
    tokenizers = package("tokenizers")
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"▁a": 0, "▁word": 1}, unk_token="▁a"))
    backend.pre_tokenizer, backend.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    tokenizer = package("transformers").PreTrainedTokenizerFast(tokenizer_object=backend, chat_template="a")
    engine = embed(tokenizer=tokenizer, config={"max_tokens": 2, "logit_bias": {1: 100}})
    assert (engine.infer("a").text, engine.infer(InferRequest(prompt="a")).text) == ("word word", " word word")
