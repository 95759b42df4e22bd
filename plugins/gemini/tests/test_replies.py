import json
import math

import pytest

from infermux import (
    AuthenticationError,
    BadRequestError,
    ContextLengthError,
    IncompleteResponseError,
    InferRequest,
    NotFoundError,
    OutputError,
    ProtocolError,
    QuotaError,
    RateLimitError,
    RequestConfig,
    ServerError,
    UsageInfo,
)
from infermux.testing import DROP, Reply
from plugins.gemini.tests.documents import WEATHER, answering, call, candidate, document, either, error

BEGUN = document(candidate({"text": "Once"}))


def test_a_stream_equals_the_whole_reply(server, engine, caller):
    ratings = [{"category": "HARM_CATEGORY_HARASSMENT", "probability": "NEGLIGIBLE"}]
    parts = [{"text": "Hm", "thought": True}, {"text": "m.", "thought": True}, {"text": "Sé"}, {"text": "e."}]
    parts += [call("Oslo", "a", thoughtSignature="s1"), {"functionCall": {"name": "now", "id": "b"}}]
    events = [document(candidate(part, safetyRatings=ratings)) for part in parts]
    last = document(candidate({"text": ""}, reason="STOP"))
    server.script(either(document(candidate(*parts, reason="STOP", safetyRatings=ratings)), [*events, last]))
    whole, streamed = caller.infer(engine, "Hi"), caller.streamed(engine, "Hi")
    assert streamed == whole
    assert streamed.choices[0].to_dict() == whole.choices[0].to_dict()
    assert (whole.reasoning, whole.text, whole.finish_reason) == ("Hmm.", "Sée.", "tool_calls")
    assert [one.function.arguments for one in whole.tool_calls] == ['{"city": "Oslo"}', "{}"]
    assert whole.choices[0].extra == {"finishReason": "STOP", "safetyRatings": ratings}


def test_equal_calls_without_ids_stay_apart(server, older, ask):
    server.script(answering(call("Oslo"), call("Oslo")))
    calls = ask(older, InferRequest([{"role": "user", "content": "Hi"}], tools=[WEATHER])).tool_calls
    assert [one.parsed for one in calls] == [{"city": "Oslo"}] * 2
    assert len({one.id for one in calls}) == 2


def test_several_candidates(server, older, ask):
    first, second = candidate({"text": "a"}, reason="STOP"), candidate(call("Oslo"), reason="STOP", index=1)
    server.script(either(document(first, second), [document(second), document(first)]))
    choices = ask(older, "Hi", RequestConfig(n=2)).choices
    assert [(choice.message.text, choice.finish_reason) for choice in choices] == [("a", "stop"), ("", "tool_calls")]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {"promptTokenCount": 9, "thoughtsTokenCount": 5, "totalTokenCount": 14},
            UsageInfo(prompt_tokens=9, completion_tokens=5, total_tokens=14, reasoning_tokens=5),
        ),
        (
            {"promptTokenCount": 9, "toolUsePromptTokenCount": 20, "candidatesTokenCount": 1, "totalTokenCount": 30},
            UsageInfo(prompt_tokens=29, completion_tokens=1, total_tokens=30),
        ),
        (None, UsageInfo()),
    ],
)
def test_usage(server, engine, ask, given, expected):
    server.script(answering({"text": "a"}, usage=given))
    assert ask(engine, "Hi").usage == expected


def test_logprobs_add_up_over_events(server, older, caller):
    def event(token, logprob, reason=None):
        result = {"chosenCandidates": [{"token": token, "logProbability": logprob}]}
        return document(candidate({"text": token}, reason=reason, logprobsResult=result))

    server.script(Reply(event("a", 0), event("b", "-Infinity", "STOP")))
    tokens = caller.streamed(older, "Hi", RequestConfig(logprobs=True)).choices[0].logprobs.content
    assert [(token.token, token.logprob) for token in tokens] == [("a", 0), ("b", -math.inf)]


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("MAX_TOKENS", "length"),
        ("CONTINUATION", "length"),
        *((reason, "content_filter") for reason in ("SAFETY", "RECITATION", "SPII", "IMAGE_SAFETY")),
    ],
)
@pytest.mark.parametrize("content", [{}, {"content": {"role": "model"}}], ids=["no content", "no parts"])
def test_endings(server, engine, ask, reason, expected, content):
    server.script(either(document({**content, "finishReason": reason})))
    response = ask(engine, "Hi")
    assert (response.text, response.finish_reason, response.choices[0].extra["finishReason"]) == ("", expected, reason)


@pytest.mark.parametrize(
    ("reason", "kind", "retryable"),
    [
        ("MALFORMED_FUNCTION_CALL", IncompleteResponseError, True),
        ("OTHER", IncompleteResponseError, True),
        ("TOO_MANY_TOOL_CALLS", IncompleteResponseError, False),
        ("SOMETHING_NEW", IncompleteResponseError, False),
        ("MISSING_THOUGHT_SIGNATURE", BadRequestError, False),
        ("PUP_LIMITED_DISABLED", AuthenticationError, False),
    ],
)
def test_failed_endings(server, engine, ask, reason, kind, retryable):
    server.script(answering({"text": "Once"}, reason=reason, finishMessage="It went wrong."))
    with pytest.raises(kind, match=f"{reason}.*It went wrong") as caught:
        ask(engine, "Hi")
    assert (caught.value.code, caught.value.retryable) == (reason, retryable)
    assert (caught.value.partial.text, caught.value.partial.usage.total_tokens) == ("Once", 13)


def test_a_blocked_prompt(server, older, ask):
    server.script(either({"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 9}}))
    response = ask(older, "Hi", RequestConfig(n=2))
    assert [choice.finish_reason for choice in response.choices] == ["content_filter"] * 2
    assert response.choices[0].extra["filter_reason"] == "Gemini blocked the prompt (SAFETY)."
    assert (response.extra["promptFeedback"], response.usage.prompt_tokens) == ({"blockReason": "SAFETY"}, 9)
    with pytest.raises(OutputError, match="SAFETY") as caught:
        ask(older, "Hi", RequestConfig(one_of=["a", "b"]))
    assert caught.value.reason == "refused"


@pytest.mark.parametrize(
    "end",
    [(), DROP, 'data: {"candidates": [{"finishReason": "ST', document(candidate(reason="FINISH_REASON_UNSPECIFIED"))],
    ids=["cleanly", "dropped", "inside an event", "unspecified"],
)
def test_a_cut_stream(server, engine, caller, end):
    server.script(Reply(BEGUN, end))
    with pytest.raises(IncompleteResponseError) as caught:
        caller.streamed(engine, "Hi")
    assert (caught.value.partial.text, caught.value.partial.usage.total_tokens) == ("Once", 13)


def test_a_stream_cut_after_one_of_two_candidates(server, older, caller):
    server.script(Reply(document(candidate({"text": "a"}, reason="STOP"), candidate({"text": "b"}, index=1))))
    with pytest.raises(IncompleteResponseError):
        caller.streamed(older, "Hi", RequestConfig(n=2))


def test_a_whole_reply_needs_a_finish_reason(server, engine):
    server.script(Reply.json(BEGUN))
    with pytest.raises(IncompleteResponseError, match="no finish reason"):
        engine.infer("Hi")


OVERLOADED = error(503, "UNAVAILABLE", "The model is overloaded.")


def test_an_error_in_mid_stream_is_not_retried(server, engine, caller):
    server.script(Reply(BEGUN, OVERLOADED))
    with pytest.raises(ServerError, match="overloaded") as caught:
        caller.streamed(engine.with_options(max_retries=2), "Hi")
    assert (caught.value.partial.text, caught.value.status, len(server.requests)) == ("Once", 503, 1)


@pytest.mark.parametrize("ending", ["", "\n", "\n\n"], ids=repr)
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (OVERLOADED, ServerError),
        (error(429, "RESOURCE_EXHAUSTED", "Slow {down}.", {"retryDelay": "33s"}), RateLimitError),
    ],
)
def test_an_error_in_mid_stream_may_be_bare_json(server, engine, caller, body, kind, indent, ending):
    """Google's SDK also gathers the lines that belong to no event."""
    server.script(Reply(BEGUN, json.dumps(body, indent=indent) + ending))
    with pytest.raises(kind) as caught:
        caller.streamed(engine, "Hi")
    assert (caught.value.status, caught.value.server_message) == (body["error"]["code"], body["error"]["message"])
    assert caught.value.partial.text == "Once"


def test_a_bare_error_that_is_cut_still_fails_the_stream(server, engine, caller):
    server.script(Reply(BEGUN, json.dumps(OVERLOADED, indent=2)[:-20]))
    with pytest.raises(IncompleteResponseError) as caught:
        caller.streamed(engine, "Hi")
    assert caught.value.partial.text == "Once"


def quota(id):
    return {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": id}]}


@pytest.mark.parametrize("in_array", [False, True])
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (error(400, "INVALID_ARGUMENT", "API key expired.", {"reason": "API_KEY_INVALID"}), AuthenticationError),
        (error(400, "INVALID_ARGUMENT", "The count exceeds the maximum number of tokens."), ContextLengthError),
        (error(400, "FAILED_PRECONDITION", "User location is not supported."), BadRequestError),
        (error(404, "NOT_FOUND", "models/x is not found."), NotFoundError),
        (error(429, "RESOURCE_EXHAUSTED", "Check your billing.", quota("RequestsPerMinute")), RateLimitError),
        (error(429, "RESOURCE_EXHAUSTED", "Check your billing.", quota("RequestsPerDay")), QuotaError),
        (OVERLOADED, ServerError),
    ],
)
def test_errors(server, engine, body, kind, in_array):
    facts = body["error"]
    server.script(Reply.json([body] if in_array else body, status=facts["code"]))
    with pytest.raises(kind) as caught:
        engine.infer("Hi")
    assert (type(caught.value), caught.value.status, caught.value.server_message) == (
        kind,
        facts["code"],
        facts["message"],
    )


def test_the_wait_is_read_from_the_body(server, engine):
    server.script(Reply.json(error(429, "RESOURCE_EXHAUSTED", "Slow down.", {"retryDelay": "33s"}), status=429))
    with pytest.raises(RateLimitError) as caught:
        engine.infer("Hi")
    assert caught.value.retry_after == 33


@pytest.mark.parametrize(
    "body",
    [
        {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]},
        document(candidate({"text": 5}, reason="STOP")),
        document(candidate({"functionCall": {"args": {}}}, reason="STOP")),
        document("text"),
    ],
)
def test_replies_of_another_shape(server, engine, ask, body):
    server.script(either(body))
    with pytest.raises(ProtocolError):
        ask(engine, "Hi")
