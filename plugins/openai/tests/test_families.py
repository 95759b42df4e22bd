"""The rules of the model families: a call is sent whole, or refused before anything is sent."""

import pytest

from infermux import Call, InferRequest, Support, UnsupportedError, connect

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"name": "weather"}]


@pytest.fixture
def engine(server):
    with connect("openai", base_url=server.url, api_key="sk-test") as engine:
        yield engine


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("gpt-4o-mini", {"temperature": 0, "stop": ["a", "b", "c", "d"], "n": 2}),
        ("ft:gpt-4.1-2025-04-14:acme:my-pro:abc123", {"temperature": 0}),
        ("gpt-5", {"reasoning_effort": "minimal", "seed": 1}),
        ("gpt-5.1", {"temperature": 0}),
        ("gpt-5.5", {"temperature": 0, "reasoning_effort": "none"}),
        ("gpt-6-astra", {"reasoning_effort": "xhigh"}),
        # What is not known for sure is left to the server.
        ("o3", {"stop": ["X"], "n": 2}),
        ("gpt-5.5", {"reasoning_effort": "an effort yet to come"}),
        ("gpt-5-chat-latest", {"temperature": 0}),
        ("gpt-5.10", {"temperature": 0, "reasoning_effort": "max"}),
        ("gpt-6.2-astra-law", {"temperature": 0}),
        ("gemini-2.5-pro", {"temperature": 0}),
    ],
)
def test_settings_that_are_sent(caller, server, engine, model, settings):
    caller.infer(engine, HELLO, settings, model=model)
    assert server.requests[0].json() == {"model": model, "messages": HELLO, **settings}


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("gpt-4o", {"reasoning_effort": "low"}, "reasoning_effort is not"),
        ("gpt-4o", {"stop": list("abcde")}, "at most 4 stop strings"),
        ("gpt-4o", {"schema": {"type": "object"}}, "schema is not"),
        ("gpt-7", {"min_p": 0.1}, "min_p is not"),
        ("o3-2025-04-16", {"temperature": 1}, "temperature is not"),
        ("ft:o4-mini-2025-04-16:acme::abc123", {"top_p": 0.5}, "top_p is not"),
        ("gpt-5-nano", {"reasoning_effort": "none"}, "no effort 'none'"),
        ("gpt-5.1", {"reasoning_effort": "minimal"}, "no effort 'minimal'"),
        ("gpt-5.2", {"reasoning_effort": "low", "logprobs": True}, 'logprobs .* needs reasoning_effort="none"'),
        ("gpt-5.5", {"suppress_tokens": [1]}, 'suppress_tokens .* needs reasoning_effort="none"'),
        ("gpt-6-astra", {"reasoning_effort": "max"}, "no effort 'max'"),
        ("gpt-6-luna", {"stop": "X"}, "stop is not"),
        ("gpt-6.3-astra", {"stop": "X"}, "stop is not"),
    ],
)
def test_settings_that_are_refused(caller, server, engine, model, settings, message):
    with pytest.raises(UnsupportedError, match=message):
        caller.infer(engine, HELLO, settings, model=model)
    assert not server.requests


@pytest.mark.parametrize(
    ("model", "works_with"),
    [
        ("gpt-5.2", [None, "none", "high"]),
        ("gpt-5.4-mini", [None, "none"]),
        ("gpt-5.5", [None, "none"]),
        ("gpt-5.6-sol", ["none"]),
        ("gpt-6.2-sol", []),
    ],
)
def test_tools_depend_on_the_effort(caller, server, engine, model, works_with):
    for effort in (None, "none", "high"):
        arguments = (engine, InferRequest(HELLO, tools=TOOLS), {"reasoning_effort": effort})
        if effort in works_with:
            caller.infer(*arguments, model=model)
        else:
            with pytest.raises(UnsupportedError):
                caller.infer(*arguments, model=model)
    assert [request.json().get("reasoning_effort") for request in server.requests] == works_with


@pytest.mark.parametrize(
    "model",
    [
        *("o1-pro", "gpt-5.5-pro-2026-04-23", "gpt-5.1-codex-max", "o4-mini-deep-research", "computer-use-preview"),
        *("gpt-daybreak-red-latest", "gpt-6-luna-healthcare", "gpt-rosalind-research"),
    ],
)
def test_a_model_of_the_responses_api_is_refused_even_when_dropping(caller, server, engine, model):
    with pytest.raises(UnsupportedError, match=f"chat is not supported for {model}"):
        caller.infer(engine.with_options(on_unsupported="drop"), HELLO, model=model)
    assert not server.requests
    call = Call(request=InferRequest(HELLO), settings={}, model=model, stream=False)
    assert "Responses API" in engine.unsupported(call)["chat"]


@pytest.mark.parametrize(
    ("model", "dropped"), [("gpt-5.1", ["reasoning_effort"]), ("gpt-5.5", ["reasoning_effort", "temperature"])]
)
def test_once_an_effort_is_dropped_the_models_default_decides(caller, server, engine, model, dropped):
    settings = {"reasoning_effort": "minimal", "temperature": 0}
    response = caller.infer(engine.with_options(on_unsupported="drop"), HELLO, settings, model=model)
    assert response.dropped == dropped
    assert server.requests[0].json().keys() & settings.keys() == settings.keys() - dropped


def test_a_raw_prompt_has_no_effort(caller, engine):
    with pytest.raises(UnsupportedError, match="raw prompt"):
        caller.infer(engine, InferRequest(prompt="Once"), {"reasoning_effort": "low"}, model="base")


def test_capabilities_follow_the_model(engine):
    def support(name):
        return [engine.capabilities(model)[name] for model in ("gpt-4o", "gpt-6.3-astra", "gpt-7")]

    assert support("temperature") == support("stop") == support("tools") == [Support.YES, Support.NO, Support.UNKNOWN]
    assert support("top_k") == [Support.NO] * 3
    assert engine.with_options(model="o3").capabilities()["temperature"] is Support.NO
