"""What reaches Together: compared with what its own SDK sends, and with its specification."""

import copy

import pytest

from infermux import BadRequestError, ConfigError, InferRequest, RequestConfig, UnsupportedError, connect
from infermux.testing import Reply
from tests.support.specs import assert_valid
from tests.support.wire import DONE

HELLO = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
PENALTIES = {"repetition_penalty": 1.1, "presence_penalty": 1, "frequency_penalty": 1}
SAMPLING = {"max_tokens": 9, "temperature": 0, "top_p": 0.5, "top_k": 5, "min_p": 0.1, "seed": 0, "n": 2, **PENALTIES}


def tool_turns(call):
    turns = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"},
    ]
    return {"messages": HELLO["messages"] + turns, "tools": TOOLS, "tool_choice": "auto"}


# Each case: our request, our settings, and what the SDK must be given on top of that request.
CASES = {
    "bare": (HELLO, {}, {}),
    "sampling": (HELLO, SAMPLING, SAMPLING),
    "one stop": (HELLO, {"stop": "X"}, {"stop": ["X"]}),
    "logprobs": (HELLO, {"logprobs": True}, {"logprobs": 1}),
    "no logprobs": (HELLO, {"logprobs": False}, {}),
    "top logprobs": (HELLO, {"top_logprobs": 3}, {"logprobs": 3}),
    "bias": (HELLO, {"logit_bias": {7: 5}, "suppress_tokens": [8]}, {"logit_bias": {"7": 5, "8": -100}}),
    "effort": (HELLO, {"reasoning_effort": "high"}, {"reasoning_effort": "high"}),
    "no reasoning": (HELLO, {"reasoning_effort": "none"}, {"reasoning": {"enabled": False}}),
    "template": ({**HELLO, "chat_template_kwargs": {"thinking": False}}, {}, {}),
    "tools": (tool_turns(CALL), {}, tool_turns({**CALL, "index": 0})),
    "raw": ({"prompt": "Once"}, {**SAMPLING, "top_logprobs": 2}, {**SAMPLING, "logprobs": 2}),
}


def full_answer(request):
    """Two choices with logprobs, which satisfies every case."""
    logprobs = {"tokens": ["Hi"], "token_logprobs": [-0.5]}
    part = "delta" if request.json().get("stream") else "message"
    choices = [{"index": i, part: {"content": "Hi"}, "logprobs": logprobs, "finish_reason": "eos"} for i in (0, 1)]
    return Reply({"choices": choices}, DONE) if part == "delta" else Reply.json({"choices": choices})


def send(caller, server, engine, case, stream):
    request, settings, _ = CASES[case]
    server.script(full_answer)
    (caller.streamed if stream else caller.infer)(engine, InferRequest(**request), settings)
    return server.requests[-1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_request_equals_the_sdks(caller, server, monkeypatch, case, stream):
    together = pytest.importorskip("together")
    monkeypatch.setenv("TOGETHER_BASE_URL", f"{server.url}/gateway")
    monkeypatch.setenv("TOGETHER_API_KEY", "test-key")
    ours = send(caller, server, connect("together:m"), case, stream)

    request, _, arguments = CASES[case]
    with together.Together() as sdk:
        create = (sdk.completions if "prompt" in request else sdk.chat.completions).create
        if stream:
            list(create(model="m", **request | arguments, stream=True))
        else:
            create(model="m", **request | arguments)
    _, theirs = server.requests

    assert (ours.method, ours.path, ours.json()) == (theirs.method, theirs.path, theirs.json())
    assert type(ours.json().get("logprobs")) is type(theirs.json().get("logprobs"))  # True == 1
    for header in ("authorization", "content-type"):
        assert ours.headers[header] == theirs.headers[header]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_request_fits_the_specification(caller, server, engine, case, stream):
    schema = "CompletionRequest" if case == "raw" else "ChatCompletionRequest"
    assert_valid("together", schema, send(caller, server, engine, case, stream).json())


def test_no_setting_is_lost_and_the_callers_objects_are_unchanged(caller, server, engine):
    request = InferRequest(**copy.deepcopy(tool_turns(CALL)))
    config = RequestConfig(temperature=0, seed=0, stop=["X"], top_k=5)
    before = copy.deepcopy((request, config))
    caller.infer(engine, request, config)
    assert server.requests[0].json().items() >= {"temperature": 0, "seed": 0, "stop": ["X"], "top_k": 5}.items()
    assert (request, config) == before


@pytest.mark.parametrize(
    ("given", "settings"),
    [
        (HELLO, {"user": "u1"}),
        (HELLO, {"num_beams": 2}),
        (HELLO, {"regex": "a+"}),
        ({"prompt": "Once"}, {"reasoning_effort": "low"}),
    ],
)
def test_a_setting_with_no_field_is_refused(caller, server, engine, given, settings):
    with pytest.raises(UnsupportedError, match=f"{next(iter(settings))} is not supported"):
        caller.infer(engine, InferRequest(**given), settings)
    assert not server.requests


def test_there_is_no_developer_role(caller, engine):
    with pytest.raises(BadRequestError, match=r"messages\[0\].role"):
        caller.infer(engine, [{"role": "developer", "content": "Be brief."}])


def test_a_missing_key_names_its_variable(caller, server):
    with pytest.raises(ConfigError, match="TOGETHER_API_KEY"):
        caller.infer(connect("together:m", base_url=server.url), "Hello")
    assert not server.requests


@pytest.mark.parametrize(
    ("suffix", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/gateway/", "/gateway/v1/chat/completions"),
        ("/gateway/v1", "/gateway/v1/chat/completions"),
        ("/gateway?team=a", "/gateway/v1/chat/completions?team=a"),
    ],
)
def test_the_address_variable_works_with_and_without_v1(caller, server, monkeypatch, suffix, path):
    monkeypatch.setenv("TOGETHER_BASE_URL", server.url + suffix)
    caller.infer(connect("together:m", api_key="test-key"), "Hello")
    assert server.requests[0].path == path


def test_other_addresses_follow_the_usual_rule(monkeypatch):
    assert connect("together").base_url == "https://api.together.ai/v1"
    monkeypatch.setenv("TOGETHER_BASE_URL", "http://127.0.0.1:9/gateway")
    assert connect("together", base_url="http://127.0.0.1:9/gateway").base_url == "http://127.0.0.1:9/gateway"
    monkeypatch.setenv("TOGETHER_BASE_URL", "")
    with pytest.raises(ConfigError, match="TOGETHER_BASE_URL"):
        connect("together")
