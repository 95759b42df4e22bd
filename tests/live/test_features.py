"""A constraint, a tool or a count means the same on every provider, or is refused.

The model is too small to follow instructions, so it is shown examples. Both runtimes are in test_providers.py.
"""

import io
import math
import os
import re
from dataclasses import dataclass
from typing import Literal

import pytest

from infermux import (
    BadRequestError,
    ChatMessage,
    ContextLengthError,
    InferRequest,
    OutputError,
    RequestConfig,
    UnsupportedError,
)
from tests.live import models, servers
from tests.live.conftest import llama_provider
from tests.support.callers import SyncCaller
from tests.support.turns import user, weather_talk

pytestmark = [pytest.mark.live, pytest.mark.timeout(600, func_only=True)]

QUESTION = "What is the capital of France?"
SENTENCE = InferRequest(prompt="The capital of France is")
BOTH_KINDS = pytest.mark.parametrize("asked", [QUESTION, SENTENCE], ids=["chat", "prompt"])
THREE_WAYS = pytest.mark.parametrize(
    ("ask", "asked"),
    [("infer", QUESTION), ("streamed", QUESTION), ("infer", SENTENCE)],
    ids=["chat", "stream", "prompt"],
    indirect=["ask"],
)


def greedy(max_tokens=60, **settings):
    return RequestConfig(temperature=0, max_tokens=max_tokens, **settings)


def picture(colour):
    file = io.BytesIO()
    servers.package("PIL.Image").new("RGB", (64, 64), colour).save(file, "PNG")
    return file.getvalue()


@dataclass
class Capital:
    city: Literal["Paris", "Rome"]
    large: bool


@THREE_WAYS
def test_a_schema_gives_an_instance(ask, engine, asked):
    parsed = ask(engine, asked, greedy(schema=Capital)).parsed
    assert parsed in [Capital(city, large) for city in ("Paris", "Rome") for large in (True, False)]


def test_a_schema_whose_root_is_not_an_object(engine):
    schema = {"type": "array", "items": {"enum": [7, 8]}, "minItems": 2, "maxItems": 2}
    response = engine.infer(QUESTION, greedy(schema=schema))
    assert response.parsed in ([7, 7], [7, 8], [8, 7], [8, 8])
    assert response.text.lstrip().startswith("[")


def test_a_schema_with_references_and_a_pattern(engine):
    schema = {
        "type": "object",
        "properties": {"pattern": {"$ref": "#/$defs/outer"}},
        "required": ["pattern"],
        "additionalProperties": False,
        "$defs": {
            "outer": {"type": "array", "items": {"$ref": "#/$defs/code"}, "minItems": 1, "maxItems": 1},
            "code": {"type": "string", "pattern": r"^(?:FR|IT)-\d{2}$", "maxLength": 5000},
        },
    }
    [code] = engine.infer(QUESTION, greedy(schema=schema)).parsed["pattern"]
    assert re.fullmatch(r"(FR|IT)-\d\d", code)


def test_a_schema_that_is_cut_off_says_so(ask, engine):
    with pytest.raises(OutputError) as caught:
        ask(engine, QUESTION, greedy(3, schema=Capital))
    assert (caught.value.reason, caught.value.response.finish_reason) == ("truncated", "length")


@THREE_WAYS
def test_one_of_gives_the_bare_option(ask, engine, asked):
    options = ["Strongly agree", "Strongly disagree"]
    response = ask(engine, asked, greedy(one_of=options))
    assert response.text in options
    assert response.parsed == response.text


def test_an_option_may_be_any_text(engine):
    option = 'a "b" \\n [c]|\n# é 東'
    assert engine.infer(QUESTION, greedy(one_of=[option])).text == option


@pytest.mark.parametrize("pattern", [r"\d{3}-\w{2}\s[^\W\d]", r'^"(?:a|b)\\[\]"^-]{2}"\.é?$', r"(?i)no|yes(, sir)?"])
def test_a_regex(engine, pattern):
    if engine.name == "vllm" and pattern.startswith("(?i)"):
        with pytest.raises(UnsupportedError, match="flags"):
            engine.infer(QUESTION, greedy(regex=pattern))
    else:
        assert re.fullmatch(pattern, engine.infer(QUESTION, greedy(regex=pattern)).text)


@BOTH_KINDS
def test_a_regex_in_a_stream(engine, asked):
    chunks, response = SyncCaller().collect(engine, asked, greedy(regex=r"\d{4}"))
    assert re.fullmatch(r"\d{4}", response.text)
    assert "".join(chunk.text for chunk in chunks) == response.text


@THREE_WAYS
def test_a_grammar_is_enforced_or_refused(ask, engine, asked):
    config = greedy(grammar='root ::= "<" digit digit ">"\ndigit ::= [0-9]')
    if engine.capabilities()["grammar"] == "yes":
        assert re.fullmatch(r"<\d\d>", ask(engine, asked, config).text)
    else:
        with pytest.raises(UnsupportedError, match="grammar"):
            ask(engine, asked, config)


@pytest.mark.parametrize("grammar", ["root ::= (", "root ::= missing"])
def test_a_broken_grammar_is_never_passed_over(engine, grammar):
    with pytest.raises((BadRequestError, UnsupportedError), match=r"(?i)grammar"):
        engine.infer(QUESTION, greedy(2, grammar=grammar))


def test_as_many_logprobs_as_the_provider_declares(ask, engine):
    most = engine.maxima.top_logprobs
    [entry] = ask(engine, SENTENCE, greedy(1, top_logprobs=most)).choices[0].logprobs.content
    assert (entry.token, entry.logprob) == (" Paris", pytest.approx(-0.76, abs=0.05))
    assert 0.9 * most < len(entry.top_logprobs) <= most  # a mapping by text joins tokens that are spelt alike
    assert 0.7 < sum(math.exp(top.logprob) for top in entry.top_logprobs) <= 1.001


def get_weather(city: str) -> str:
    """The weather in a city."""


def test_a_tool_round_trip(ask, tooled):
    history = weather_talk()
    first = ask(tooled, InferRequest(history, tools=[get_weather]), greedy())
    [call] = first.tool_calls
    assert (call.function.name, call.parsed, first.finish_reason) == ("get_weather", {"city": "Paris"}, "tool_calls")

    history += [first.message, ChatMessage.tool_result(call, "foggy")]
    second = ask(tooled, InferRequest(history, tools=[get_weather]), greedy())
    assert (second.text.strip(), second.finish_reason) == ("It is foggy.", "stop")


def test_a_named_tool_is_called_or_refused(tooled):
    choice = {"type": "function", "function": {"name": "get_weather"}}
    request = InferRequest(weather_talk(), tools=[{"name": "get_time"}, get_weather], tool_choice=choice)
    if tooled.name == "ollama":
        with pytest.raises(UnsupportedError, match="tool_choice"):
            tooled.infer(request, greedy())
    else:
        assert [call.function.name for call in tooled.infer(request, greedy()).tool_calls] == ["get_weather"]


def test_a_constraint_goes_with_tools_that_may_not_be_called(tooled):
    request = InferRequest([user(QUESTION)], tools=[get_weather], tool_choice="none")
    assert tooled.infer(request, greedy(one_of=["Paris"], reasoning_effort="none")).text == "Paris"


def test_tools_that_the_template_would_drop_are_refused(engine):
    if engine.name == "vllm":
        pytest.skip("vLLM does not say what its template reads")
    with pytest.raises(UnsupportedError, match="tools"):
        engine.infer(InferRequest([user(QUESTION)], tools=[get_weather]), greedy(1))


THOUGHTFUL = [
    user("Capital of Italy?"),
    {"role": "assistant", "content": "<think>I know Italy.</think>Rome"},
    user("Capital of Spain?"),
    {"role": "assistant", "content": "<think>I know Spain.</think>Madrid"},
    user("Capital of France?"),
]


def test_reasoning_is_apart_from_the_answer(ask, tooled):
    response = ask(tooled, THOUGHTFUL, greedy(reasoning_effort="low"))
    assert (response.reasoning, response.text) == ("I know France.", "Paris")


def test_reasoning_in_tags_that_the_template_does_not_know(ask, engine):
    response = ask(engine, THOUGHTFUL, greedy())
    assert (response.reasoning, response.text) == ("I know France.", "Paris")


def test_a_reply_that_is_cut_off_while_reasoning(ask, tooled):
    response = ask(tooled, THOUGHTFUL, greedy(5))
    assert (response.reasoning, response.text, response.finish_reason) == ("I know", "", "length")


def test_reasoning_can_be_turned_off(tooled):
    response = tooled.infer(THOUGHTFUL, greedy(reasoning_effort="none"))
    assert (response.reasoning or "", response.text) == ("", "Paris")


def test_embeddings(embedder):
    texts = ["A cat sleeps on the sofa.", "Interest rates rose again.", "A kitten naps on the couch."]
    response = embedder.embed(texts)
    cat, rates, kitten = response.vectors
    assert [len(vector) for vector in response.vectors] == [384] * 3
    assert math.hypot(*cat) == pytest.approx(1, abs=0.001)
    assert math.dist(cat, kitten) < 0.8 < 1.3 < math.dist(cat, rates)
    assert embedder.embed(texts[1]).vectors == [pytest.approx(rates, abs=0.002)]
    assert response.usage.prompt_tokens > 20


def test_a_text_too_long_to_embed_is_not_cut(embedder):
    with pytest.raises(ContextLengthError):
        embedder.embed("one two three " * 300)


def test_a_count_is_exact_or_says_that_it_is_not(tooled):
    can_count = bool(tooled.capabilities()["count_tokens"])
    for request in (SENTENCE, [user(QUESTION)], InferRequest([user(QUESTION)], tools=[get_weather])):
        counted, used = tooled.count_tokens(request), tooled.infer(request, greedy(1)).usage.prompt_tokens
        assert counted.exact == can_count
        assert counted.count == used if can_count else used / 3 < counted.count < used * 3


def test_an_image_for_a_text_model_is_refused(ask, engine):
    refusal = BadRequestError if engine.name == "vllm" else UnsupportedError  # vLLM says so only when it is sent one
    with pytest.raises(refusal):
        ask(engine, InferRequest([user("What is this?")], images=[picture("red")]), greedy(1))


@pytest.mark.parametrize("name", ["num_beams", "prompt_logprobs", "suppress_tokens"])
def test_what_the_capabilities_deny_is_refused(engine, name):
    if engine.capabilities()[name]:
        pytest.skip("this provider has it")
    with pytest.raises(UnsupportedError, match=name):
        engine.infer(QUESTION, greedy(1, **{name: [2] if name == "suppress_tokens" else 2}))


@pytest.mark.skipif(not os.environ.get("INFERMUX_TEST_VISION"), reason="set INFERMUX_TEST_VISION=1; it is slow")
def test_a_model_sees_an_image(store):
    flags = ("--mmproj", models.projector(models.SEER), "--flash-attn", "off")  # it is slower on a CPU
    with llama_provider(store, models.exact_gguf(models.SEER), *flags) as served:
        request = InferRequest([user("<image>What colour is this image?")], images=[picture("red")])
        assert "red" in served.engine.infer(request, greedy(12)).text.lower()
