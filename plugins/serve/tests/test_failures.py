"""What a caller is told when the provider or its reply fails."""

import json
import socket

import openai
import pytest

from infermux import BadRequestError, Capabilities, ConfigError, InferClient, InferEngine
from infermux.testing import DROP, FakeEngine, Reply
from infermux_serve import error_response
from plugins.serve.tests.serving import HELLO

both_ways = pytest.mark.parametrize("stream", [False, True])
SCHEMA = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "object", "required": ["a"]}}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


def scripted(message, reason):
    def reply(request):
        if request.json().get("stream"):
            return Reply({"choices": [{"delta": message, "finish_reason": reason}]}, "data: [DONE]\n\n")
        return Reply.json({"choices": [{"message": message, "finish_reason": reason}]})

    return reply


def outcome(answer, stream):
    """The message and the finish reason."""
    assert answer.status == 200
    if not stream:
        (choice,) = answer.json()["choices"]
        return choice["message"], choice["finish_reason"]
    *chunks, done = answer.events
    choices = [chunk["choices"][0] for chunk in chunks]
    names = [name for choice in choices for name in choice["delta"]]
    assert (done, len(names)) == ("[DONE]", len(set(names)))
    return {name: value for one in choices for name, value in one["delta"].items()}, choices[-1]["finish_reason"]


@both_ways
def test_the_providers_errors_get_their_status_and_tell_nothing_of_it(site, server, stream, caplog):
    said = f"key sk-upstream-secret at {server.url}/v1, 10.1.2.3, gpu7.internal:8000 and /srv/models/x"
    for reply, status, code in [
        (Reply.error(400, said), 400, "invalid_request"),
        (Reply.error(400, f"past the context length: {said}"), 400, "context_length_exceeded"),
        (Reply.error(401, said), 502, "upstream_refused"),
        (Reply.error(403, said), 502, "upstream_refused"),
        (Reply.error(404, said), 502, "upstream_missing"),
        (Reply.error(408, said), 504, "upstream_timeout"),
        (Reply.error(429, said, code="insufficient_quota"), 502, "upstream_quota"),
        (Reply.error(500, said), 502, "upstream_error"),
        (Reply.error(503, said), 503, "upstream_error"),
        (Reply({"error": {"message": said}}), 502, "upstream_error"),
        (Reply(f"<html>{said}"), 502, "upstream_error"),
        (Reply.error(429, said, retry_after=6.5), 429, "rate_limit_exceeded"),
    ]:
        server.script(reply)
        answer = site.chat(stream=stream)
        assert (answer.status, answer.error["code"]) == (status, code)
        for secret in ("sk-upstream-secret", "127.0.0.1", "10.1.2.3", "gpu7", "/srv"):
            assert secret not in answer.text
        assert answer.headers["x-should-retry"] == "false" or code != "upstream_refused"
    assert answer.headers["retry-after"] == "7"
    assert "AuthenticationError" in caplog.text
    assert "sk-upstream-secret" not in caplog.text


def test_the_operators_mistakes_are_not_the_callers(serve, server):
    server.models = ["a", "b"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = InferClient("m", port=deaf.getsockname()[1], max_retries=0)
        site = serve({"vague": InferClient(base_url=server.url), "down": down})
        answers = [site.chat(model="vague"), site.chat(model="down")]
    assert [(one.status, one.error["code"]) for one in answers] == [
        (500, "misconfigured"),
        (502, "upstream_unreachable"),
    ]
    assert not any("127.0.0.1" in one.text for one in answers)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ConfigError("the setting of this server's device is wrong."), 500),
        (ConfigError("a seed must be even.", code="invalid_setting"), 400),
    ],
)
def test_a_config_error_is_the_callers_by_its_code_and_not_its_words(serve, error, status):
    answer = serve({"m": FakeEngine(error)}).chat()
    assert (answer.status, error.message in answer.text) == (status, status == 400)


def test_the_callers_mistakes_are_named(site, server):
    broken = {"type": "json_schema", "json_schema": {"schema": {"type": "thing"}}}
    for path, body, words in [
        ("chat/completions", {"messages": HELLO, "top_p": 2}, "top_p must be from 0 to 1"),
        ("chat/completions", {"messages": HELLO, "n": "two"}, "expected an integer"),
        ("chat/completions", {"messages": HELLO, "response_format": broken, "stream": True}, "schema cannot be used"),
        ("chat/completions", {"messages": [{"role": "robot", "content": "x"}]}, "unknown role"),
        ("chat/completions", {"messages": []}, "empty"),
        ("chat/completions", {}, "messages must be a list"),
        ("chat/completions", b"{", "not JSON"),
        ("chat/completions", b"[]", "not a JSON object"),
        ("completions", {"prompt": ["a", "b"], "top_p": 2}, "top_p must be"),
        ("completions", {"prompt": [1, 2]}, "Token ids"),
        ("completions", {"prompt": []}, "list of texts"),
        ("embeddings", {"input": "a", "dimensions": 0}, "dimensions must"),
        ("embeddings", {"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ("embeddings", {"input": ["a", ""]}, "text 1 is empty"),
        ("count_tokens", {"conversation": 3}, "conversation must be"),
    ]:
        answer = site.call(f"/v1/{path}", body)
        assert answer.status == 400
        assert words in answer.error["message"]
    assert not server.requests


def test_any_value_in_any_place_is_answered_or_refused(serve):
    site = serve(FakeEngine('{"a": 1}'))
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    parts = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"detail": "low"}}]
    body = {
        "model": "fake",
        "messages": [
            {"role": "assistant", "tool_calls": [call], "provider_state": "x"},
            {"role": "user", "content": parts},
        ],
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "response_format": SCHEMA,
        "stream_options": {"include_usage": True},
        "logit_bias": {"1": 1},
        "stop": ["a"],
    }

    def variants(node):
        yield from (None, 1, "é", [[]], {"a": {}})
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            for value in variants(node[key]):
                changed = node.copy()
                changed[key] = value
                yield changed

    for variant in variants(body):
        answer = site.call("/v1/chat/completions", json.dumps(variant).encode())
        assert answer.status in (200, 400, 404) or answer.error["code"] in ("ignored_parameter", "invalid_output"), (
            variant
        )


@both_ways
def test_an_unsupported_setting_is_refused_or_reported(serve, stream):
    class Plain(InferEngine):
        supports = Capabilities()

        def generate(self, call):
            yield "hi"

    site = serve({"strict": Plain(), "lax": Plain(on_unsupported="drop")})
    refused = site.chat(model="strict", seed=1, stream=stream)
    assert (refused.status, refused.error["code"]) == (400, "unsupported_parameter")
    assert "on_unsupported" not in refused.text
    answer = site.chat(model="lax", seed=1, metadata={"a": "b"}, parallel_tool_calls=True, stream=stream)
    assert answer.headers["x-infermux-dropped"] == "metadata, seed"


def test_a_stream_that_breaks_ends_with_an_error(site, server):
    server.script(Reply({"choices": [{"delta": {"content": "half"}}]}, DROP))
    first, last = site.chat(stream=True).events
    assert (first["choices"][0]["delta"]["content"], last["error"]["code"]) == ("half", "upstream_incomplete")
    with site.sdk() as sdk, pytest.raises(openai.APIError, match="stopped before its end"):
        list(sdk.chat.completions.create(model="m", messages=HELLO, stream=True))


@both_ways
@pytest.mark.parametrize("config", [None, {"repair_attempts": 1}], ids=["relayed", "withheld"])
def test_what_openai_answers_with_200_is_a_200(serve, server, upstream, stream, config):
    site = serve({"m": upstream.with_options(config=config)})
    call = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{oops"}}
    server.script(scripted({"content": '{"a'}, "length"))
    message, reason = outcome(site.chat(response_format=SCHEMA, stream=stream), stream)
    assert (message["content"], reason) == ('{"a', "length")
    server.script(scripted({"refusal": "no"}, "stop"))
    assert outcome(site.chat(response_format=SCHEMA, stream=stream), stream)[0]["refusal"] == "no"
    server.script(scripted({"tool_calls": [call]}, "tool_calls"))
    message, reason = outcome(site.chat(tools=TOOLS, stream=stream), stream)
    assert (message["tool_calls"][0]["function"], reason) == (call["function"], "tool_calls")


def test_a_broken_promise_is_an_error(site, server):
    server.script(scripted({"content": "{}"}, "stop"))
    for fields, code in [({"response_format": SCHEMA}, "invalid_output"), ({"n": 2}, "ignored_parameter")]:
        answer = site.chat(**fields)
        assert (answer.status, answer.error["code"], answer.headers["x-should-retry"]) == (502, code, "false")
        chunk, last = site.chat(**fields, stream=True).events
        assert (chunk["choices"][0]["finish_reason"], last["error"]["code"]) == (None, code)


def test_one_failed_prompt_fails_the_list(site, server):
    server.script(lambda request: Reply.error(400, "not that") if request.json()["prompt"] == "b" else "fine")
    answer = site.call("/v1/completions", {"prompt": ["a", "b"]})
    assert (answer.status, answer.error["message"]) == (400, "not that")


@pytest.mark.parametrize(
    "name",
    [
        r"C:\models\a.gguf",
        f"org-{'a1' * 12}",
        f"proj_{'a1' * 12}",
        "projects/acme/locations/eu",
        "arn:aws:iam::1:role/a",
    ],
)
def test_a_400_names_no_account_of_the_operators(name):
    response = error_response(BadRequestError(f"bad value for {name} here"))
    assert json.loads(response.body)["error"]["message"] == "bad value for [hidden] here"
