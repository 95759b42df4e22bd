"""The `openai` provider against the Responses API of llama.cpp, Ollama and vLLM."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest

from infermux import ChatMessage, InferRequest, OutputError, RequestConfig, connect
from tests.live import models, servers
from tests.live.conftest import llama_provider
from tests.support.turns import user, weather_talk

_KEYS = {"llamacpp": servers.LLAMA_KEY, "vllm": os.environ.get("INFERMUX_TEST_VLLM_KEY")}
_SERVERS = ["llamacpp", "ollama", *(["vllm"] if os.environ.get("INFERMUX_TEST_VLLM_URL") else [])]
_TEMPLATE = Path(__file__).parent / "templates" / "chat.jinja"
_TEXT_OF_PARTS = """{%- macro text_of(turn) -%}
  {%- if turn.content is string -%}{{- turn.content -}}
  {%- else -%}{%- for part in turn.content or [] -%}{{- part.text -}}{%- endfor -%}{%- endif -%}
{%- endmacro -%}"""

pytestmark = [
    pytest.mark.live,
    pytest.mark.timeout(600, func_only=True),
    pytest.mark.parametrize("provider", _SERVERS, indirect=True, scope="session"),
]


QUESTION = [user("What is the capital of France?")]


@contextlib.contextmanager
def through_responses(native):
    with connect(
        f"openai:{native.model or native.get_model_list().ids[0]}",
        base_url=native.base_url.removesuffix("/").removesuffix("/api").removesuffix("/v1"),
        api_key=_KEYS.get(native.name) or "unused",
        api="responses",
        config=RequestConfig(temperature=0, max_tokens=40),
        proxy=False,
    ) as engine:
        yield engine


@pytest.fixture
def engine(provider):
    with through_responses(provider.engine) as engine:
        yield engine


@pytest.fixture(scope="module")
def tooled_llamacpp(store):
    """llama.cpp's Responses API gives a template each text as a list of parts."""
    template = store / "parts.jinja"
    template.write_text(_TEXT_OF_PARTS + _TEMPLATE.read_text().replace("message.content", "text_of(message)"))
    with llama_provider(store, models.exact_gguf(servers.HUB_MODEL), "--chat-template-file", template) as served:
        yield served.engine


@pytest.fixture
def able(request, provider):
    """With a template that has tools and reasoning. The model needs examples to use either."""
    name = provider.engine.name
    if name == "vllm":
        pytest.skip("the server's own template has no place for them")
    with through_responses(request.getfixturevalue("tooled_llamacpp" if name == "llamacpp" else "tooled")) as engine:
        yield engine


def outcome(response):
    return response.text, response.finish_reason, response.usage.prompt_tokens, response.usage.completion_tokens


def test_a_cut_reply_is_the_same_whole_streamed_and_on_chat(engine, caller):
    """llama.cpp and Ollama call it completed."""
    asked, short = [user("Tell a long story about a dragon.")], {"max_tokens": 16}
    whole = caller.infer(engine, asked, short)
    chunks, streamed = caller.collect(engine, asked, short)
    assert whole.sent.url.endswith("/v1/responses")
    assert (whole.finish_reason, whole.usage.completion_tokens) == ("length", 16)
    assert outcome(streamed) == outcome(whole)
    assert sum(bool(chunk.text) for chunk in chunks) > 8
    # Ollama ignores max_completion_tokens.
    on_chat = caller.infer(engine.with_options(api="chat", extra_body=short), asked, short)
    assert outcome(on_chat) == outcome(whole)


def test_a_reply_goes_back_from_a_dict(engine):
    first = engine.infer(QUESTION)
    assert "Paris" in first.text
    second = engine.infer([*QUESTION, ChatMessage.from_dict(first.message.to_dict()), user("And of Spain?")])
    assert "Madrid" in second.text
    assert second.usage.prompt_tokens > first.usage.total_tokens


@dataclass
class Capital:
    city: Literal["Paris", "Rome"]


@pytest.mark.parametrize(
    ("settings", "parsed"), [({"schema": Capital}, Capital("Paris")), ({"one_of": ["Paris", "Rome"]}, "Paris")]
)
def test_a_constraint_is_met_or_reported(ask, provider, engine, settings, parsed):
    if provider.engine.name == "llamacpp":  # it ignores text.format
        with pytest.raises(OutputError, match="does not follow"):
            ask(engine, QUESTION, settings)
    else:
        assert ask(engine, QUESTION, settings).parsed == parsed


def test_logprobs_come_or_are_reported(ask, provider, engine):
    if provider.engine.name == "vllm":
        response = ask(engine, QUESTION, {"top_logprobs": 2, "max_tokens": 16})
        tokens = response.choices[0].logprobs.content
        assert "".join(token.token for token in tokens).startswith(response.text)
        assert {len(token.top_logprobs) for token in tokens} == {2}
    else:
        with pytest.raises(OutputError, match="asked for logprobs and got none"):
            ask(engine, QUESTION, {"logprobs": True, "max_tokens": 16})


def get_weather(city: str) -> str:
    """The weather in a city."""


def test_a_tool_round_trip(ask, able):
    history = weather_talk()
    first = ask(able, InferRequest(history, tools=[get_weather]))
    [call] = first.tool_calls
    assert (call.function.name, call.parsed, first.finish_reason) == ("get_weather", {"city": "Paris"}, "tool_calls")

    history += [first.message.to_dict(), ChatMessage.tool_result(call, "foggy")]
    second = ask(able, InferRequest(history, tools=[get_weather]))
    assert (second.text.strip(), second.finish_reason) == ("It is foggy.", "stop")


def test_a_reasoning_item_comes_and_goes_back(ask, able):
    history = [
        user("Capital of Italy?"),
        {"role": "assistant", "content": "<think>I know Italy.</think>Rome"},
        user("Capital of Spain?"),
        {"role": "assistant", "content": "<think>I know Spain.</think>Madrid"},
        user("Capital of France?"),
    ]
    able = able.with_options(reasoning_tags=None)  # the server must be the one that splits it
    first = ask(able, history)
    assert (first.reasoning, first.text) == ("I know France.", "Paris")

    second = ask(able, [*history, first.message.to_dict(), user("Capital of Japan?")])
    assert [item["type"] for item in second.sent.json()["input"][-3:]] == ["reasoning", "message", "message"]
    assert (second.reasoning, second.text) == ("I know Japan.", "Tokyo")
