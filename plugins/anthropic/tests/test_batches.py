"""What is particular to Message Batches."""

import dataclasses
import json
import pickle
from datetime import UTC, datetime, timedelta

import pytest

from infermux import (
    AuthenticationError,
    BadRequestError,
    Batches,
    ContextLengthError,
    Files,
    IncompleteResponseError,
    InferError,
    InferRequest,
    NotFoundError,
    OutputError,
    ProtocolError,
    QuotaError,
    RateLimitError,
    RequestConfig,
    ServerError,
    UnsupportedError,
)
from infermux.protocol import BatchCounts
from infermux.testing import DROP, FakeServer, Reply
from tests.support.batch_servers.anthropic import MODEL, MOST_TOKENS, AnthropicServer, refusal
from tests.support.batch_servers.base import KEY
from tests.support.batches import once, results, texts

PROMPTS = ["a", 'b",\n]}', "ç", "d"]
ANSWERS = [f"re: {prompt}" for prompt in PROMPTS]
REQUESTS = [InferRequest(messages=[{"role": "user", "content": prompt}]) for prompt in PROMPTS]


@pytest.fixture
def service():
    with AnthropicServer() as server:
        yield server


@pytest.fixture
def batches(service):
    with service.engine(max_retries=1) as engine:
        yield Batches(engine)


@pytest.fixture
def client(service):
    import anthropic

    options = {"max_retries": 0, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=service.url, api_key=KEY, **options) as client:
        yield client.messages.batches


def job(state="ended", counts=None, **fields):
    return Reply.json({"id": "x", "processing_status": state, "request_counts": counts, **fields})


def ended_with(service, result):
    line = json.dumps({"custom_id": "request-0", "result": result})
    service.before = {"get": job(), "download": Reply(line)}.get
    return "x"


def items():
    messages = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    bodies = [{"model": MODEL, "max_tokens": 9, "messages": turns} for turns in messages]
    return [{"custom_id": f"request-{position}", "params": body} for position, body in enumerate(bodies)]


def test_a_job_from_start_to_end(service, batches, caller):
    service.looks_until_done = 2
    service.answer = lambda prompt: (400, "Bad block.") if prompt == "d" else f"re: {prompt}"
    made = caller.call(batches, "create", REQUESTS)
    assert (made.id, made.status, made.provider_status) == ("msgbatch_01", "in_progress", "in_progress")
    assert (made.endpoint, made.completion_window, made.label) == ("/v1/messages", "24h", None)
    assert made.counts == BatchCounts(total=4, completed=0, failed=0)
    assert (made.created_at, made.ended_at) == (datetime.fromtimestamp(service.jobs[0].created, UTC), None)
    assert made.expires_at - made.created_at == timedelta(hours=24)
    assert made.model == MODEL
    listed = dataclasses.replace(made, model=None)  # the server does not say which model a job has
    assert caller.call(batches, "list").data == [listed] == [caller.call(batches, "get", made.id)]

    ended = caller.call(batches, "wait", made)
    assert (ended.status, ended.provider_status, ended.has_errors) == ("completed", "ended", True)
    assert ended.counts == BatchCounts(total=4, completed=3, failed=1)
    assert ended.ended_at - ended.created_at == timedelta(seconds=60)
    *answered, failed = results(caller, batches, ended, REQUESTS)
    assert texts(answered) == ANSWERS[:3]
    assert (answered[0].response.model, answered[0].response.usage.total_tokens) == (MODEL, 15)
    assert (type(failed.error), failed.error.server_message) == (BadRequestError, "Bad block.")


def test_the_sdk_sends_and_reads_the_same(service, batches, client):
    service.answer = lambda prompt: (529, "Overloaded") if prompt == "a" else f"re: {prompt}"
    service.looks_until_done = None

    def sent():
        requests = service.http.requests
        names = ("anthropic-version", "anthropic-beta")
        seen = [(one.method, one.path, *map(one.headers.get, names), one.body and one.json()) for one in requests]
        requests.clear()
        return seen

    theirs = client.create(requests=items())
    assert client.retrieve(theirs.id).request_counts.processing == 4
    assert client.list(limit=5).data == [theirs]
    assert client.cancel(theirs.id).processing_status == "canceling"
    their_results = {line.custom_id: line.result for line in client.results(theirs.id)}
    their_requests = sent()

    service.jobs.clear()
    ours = batches.create(REQUESTS, {"max_tokens": 9})
    batches.get(ours)
    batches.list(limit=5)
    batches.cancel(ours)
    failed, answered, *cancelled = batches.results(ours, REQUESTS)
    assert sent() == their_requests

    error = their_results[failed.id].error
    assert (failed.error.code, failed.error.request_id) == (error.error.type, error.request_id)
    assert answered.response.text == their_results[answered.id].message.content[0].text
    assert [their_results[result.id].type for result in cancelled] == ["canceled", "canceled"]
    ours, theirs = batches.get(ours), client.retrieve(ours.id)
    for name in ("created_at", "ended_at", "expires_at"):
        assert getattr(ours, name) == getattr(theirs, name)


def test_the_list_is_paged_as_the_sdk_pages_it(service, batches, client, caller):
    assert caller.call(batches, "list").data == []
    for _ in range(41):
        service.add([("a", {})])
    service.http.requests.clear()
    assert [batch.id for batch in batches.iterate()] == [batch.id for batch in client.list()]
    paths = [request.path for request in service.http.requests]
    assert (len(paths), paths[:3]) == (6, paths[3:])
    page = caller.call(batches, "list", after="msgbatch_04", limit=2)
    assert ([batch.id for batch in page.data], page.has_more) == (["msgbatch_03", "msgbatch_02"], True)
    last = caller.call(batches, "list", after=page.cursor)
    assert ([batch.id for batch in last.data], last.has_more, last.cursor) == (["msgbatch_01"], False, None)


@pytest.mark.parametrize(
    "bad",
    [
        [],
        items()[:1] * 2,
        [{**items()[0], "custom_id": "a b"}],
        [{"custom_id": "a", "params": {**items()[0]["params"], "stream": True}}],
    ],
)
def test_the_server_refuses_a_bad_batch(service, client, bad):
    import anthropic

    with pytest.raises(anthropic.BadRequestError):
        client.create(requests=bad)
    assert not service.jobs


def test_the_server_refuses_a_wrong_key(service):
    with service.engine(api_key="wrong") as engine, pytest.raises(AuthenticationError):
        Batches(engine).list()


def test_online_calls_have_the_same_answers(service, ask):
    with service.engine() as engine:
        response = ask(engine, REQUESTS[0])
    assert (response.text, response.usage.total_tokens, service.online) == (ANSWERS[0], 15, PROMPTS[:1])


def test_a_line_is_the_online_request_and_its_reply_is_checked(service, batches, caller):
    config = RequestConfig(one_of=["yes", "no"], extra_body={"service_tier": "auto"})
    with service.engine(max_retries=0) as engine, pytest.raises(OutputError):
        engine.infer(REQUESTS[0], config)
    online = service.http.requests[-1].json()
    batch = caller.call(batches, "create", REQUESTS[:1], config)
    assert service.jobs[0].lines == [("request-0", online)]
    assert online["max_tokens"] == MOST_TOKENS
    (result,) = results(caller, batches, batch, REQUESTS[:1], config)
    assert isinstance(result.error, OutputError)


def test_a_line_has_no_headers_so_the_job_has_its_version(service, batches, caller):
    for config in ({"temperature": 0.5}, {"extra_body": {"top_k": 3}}, {}):
        assert texts(results(caller, batches, caller.call(batches, "create", REQUESTS, config), REQUESTS)) == ANSWERS
    assert [job.facts["version"] for job in service.jobs] == ["2023-06-01", "2023-06-01", "2026-10-21"]


def test_a_version_that_is_forced_can_fail_the_lines(service):
    with service.engine(headers={"anthropic-version": "2026-10-21"}) as engine:
        batches = Batches(engine)
        (result,) = batches.results(batches.create(REQUESTS[:1], {"temperature": 0.5}))
    assert isinstance(result.error, BadRequestError)
    assert "temperature" in result.error.message


def test_the_options_headers_go_with_every_step(service):
    with service.engine(headers={"anthropic-workspace-id": "w1"}) as engine:
        batches = Batches(engine)
        assert texts(batches.results(batches.create(REQUESTS), REQUESTS)) == ANSWERS
    assert {request.headers["anthropic-workspace-id"] for request in service.http.requests} == {"w1"}


def test_a_body_of_many_blocks(service, batches, caller):
    prompts = [f"{number} {'é' * 20_000}" for number in range(10)]
    caller.call(batches, "create", [InferRequest(messages=[{"role": "user", "content": text}]) for text in prompts])
    assert service.batched == prompts


@pytest.mark.parametrize("field", [{"stream": True}, {"speed": "fast"}, {"max_tokens": 0}])
def test_what_only_works_online_is_reported(service, batches, field):
    with pytest.raises(UnsupportedError, match=f"{next(iter(field))}=.*online"):
        batches.create(REQUESTS, {"max_tokens": 9, "extra_body": field})
    assert not service.http.requests


def test_what_the_api_lacks_is_reported(service, batches):
    with pytest.raises(UnsupportedError, match="metadata"):
        batches.create(REQUESTS, metadata={"a": "b"})
    with pytest.raises(UnsupportedError, match="24h"):
        batches.create(REQUESTS, completion_window="1h")
    with pytest.raises(UnsupportedError, match="embeddings"):
        batches.create_embeddings(["a"])
    with service.engine() as engine, pytest.raises(UnsupportedError, match="files"):
        Files(engine)
    assert not service.http.requests


@pytest.mark.parametrize(
    ("state", "tallies", "status", "counts"),
    [
        ("in_progress", {"processing": 3}, "in_progress", (3, 0, 0)),
        ("canceling", {"processing": 3}, "cancelling", (3, 0, 0)),
        ("ended", {"succeeded": 3, "canceled": 0, "expired": 0}, "completed", (3, 3, 0)),
        ("ended", {"errored": 3}, "completed", (3, 0, 3)),
        ("ended", {"succeeded": 1, "errored": 1, "canceled": 1}, "cancelled", (3, 1, 2)),
        ("ended", {"succeeded": 2, "expired": 1}, "expired", (3, 2, 1)),
        ("ended", {"canceled": 2, "expired": 1}, "cancelled", (3, 0, 3)),
        ("ended", None, "completed", (None, None, None)),
        ("paused", {"processing": 3}, "unknown", (3, 0, 0)),
    ],
)
def test_statuses_and_counts(service, batches, caller, state, tallies, status, counts):
    service.before = once("get", job(state, tallies, cancel_initiated_at="2026-01-01T00:00:00Z"))
    batch = caller.call(batches, "get", "x")
    assert (batch.status, batch.provider_status, batch.is_terminal) == (status, state, state == "ended")
    assert (batch.counts.total, batch.counts.completed, batch.counts.failed) == counts


@pytest.mark.parametrize("reply", [{}, [], {"id": "x"}, {"id": "", "processing_status": "ended"}])
def test_a_reply_that_is_no_batch(service, batches, reply):
    service.before = lambda step: Reply.json(reply)
    with pytest.raises(ProtocolError):
        batches.get("x")
    with pytest.raises(ProtocolError):
        batches.list()


def test_an_id_is_text_in_the_path(service, batches):
    with pytest.raises(NotFoundError):
        batches.get("a/results?b")
    assert service.http.requests[0].path == "/v1/messages/batches/a%2Fresults%3Fb"


@pytest.mark.parametrize("state", ["cancelled", "expired"])
def test_a_job_that_ends_early_keeps_its_answers(service, batches, caller, state):
    batch = caller.call(batches, "create", REQUESTS)
    if state == "cancelled":
        assert caller.call(batches, "cancel", batch).status == "cancelling"
    else:
        service.end(service.jobs[0], state, finished=2)
    ended = caller.call(batches, "wait", batch)
    assert (ended.status, ended.completion_percentage) == (state, 100)
    found = results(caller, batches, batch, REQUESTS)
    assert texts(found[:2]) == ANSWERS[:2]
    assert [(type(one.error), state in one.error.message) for one in found[2:]] == [(IncompleteResponseError, True)] * 2


def test_cancelling_a_job_that_has_ended_gives_it_as_it_is(service, batches, caller):
    ended = batches.wait(batches.create(REQUESTS))
    assert caller.call(batches, "cancel", ended) == ended


def test_a_cancellation_whose_reply_is_lost(service, batches, caller):
    service.after = once("cancel", Reply.raw(DROP))
    assert caller.call(batches, "cancel", batches.create(REQUESTS)).status == "cancelled"


def test_a_refused_cancellation_of_a_running_job_is_raised(service, batches, caller):
    service.looks_until_done, service.before = None, once("cancel", refusal(400, "Not now"))
    with pytest.raises(BadRequestError, match="Not now"):
        caller.call(batches, "cancel", batches.create(REQUESTS))


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 409, 413, 429, 500, 504, 529])
def test_a_failed_request_has_the_error_that_it_has_online(service, batches, status):
    service.answer = lambda prompt: (status, "No.")
    with service.engine(max_retries=0) as engine, pytest.raises(InferError) as online:
        engine.infer("a")
    (result,) = batches.results(batches.create(REQUESTS[:1]))
    assert (type(result.error), result.error.status) == (type(online.value), status)
    for name in ("code", "retryable", "server_message", "request_id"):
        assert getattr(result.error, name) == getattr(online.value, name)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"error": {"type": "invalid_request_error", "message": "prompt is too long"}}, ContextLengthError),
        ({"error": {"type": "novel_error", "message": "Odd."}}, ServerError),
        ({"type": "permission_error", "message": "Not wrapped."}, AuthenticationError),
    ],
)
def test_other_errors(service, batches, error, kind):
    (result,) = batches.results(ended_with(service, {"type": "errored", "error": error}))
    assert (type(result.error), result.error.server_message) == (kind, error.get("error", error)["message"])


def test_a_result_of_an_unknown_type_keeps_its_id(service, batches):
    (result,) = batches.results(ended_with(service, {"type": "deferred"}), REQUESTS[:1])
    assert (result.id, type(result.error)) == ("request-0", ProtocolError)


def test_thinking_and_calls_go_back_as_those_of_an_online_reply(service, batches, api):
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "s1"},
        {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {"x": 1}},
    ]
    batch = ended_with(service, {"type": "succeeded", "message": api.message(content, "tool_use")})
    (result,) = batches.results(batch)
    message = result.response.message
    turns = [*REQUESTS[0].messages, message, {"role": "tool", "tool_call_id": "toolu_1", "content": "2"}]
    batches.create([InferRequest(messages=turns)])
    assert service.jobs[0].lines[0][1]["messages"][1]["content"] == content


def test_results_on_another_host_are_fetched_without_the_key(service, caller):
    with (
        FakeServer(lambda request: service.results_file(service.jobs[0]), models=None) as storage,
        service.engine(headers={"anthropic-workspace-id": "w1"}) as engine,
    ):
        service.results_url = f"{storage.url}/files/{{id}}.jsonl?signature=a%2Bb"
        batches = Batches(engine)
        assert texts(results(caller, batches, batches.create(REQUESTS), REQUESTS)) == ANSWERS
    (request,) = storage.requests
    assert request.path == "/files/msgbatch_01.jsonl?signature=a%2Bb"
    assert KEY not in repr(request)
    assert not [name for name in request.headers if name.startswith("anthropic")]


def test_a_redirect_of_the_results_does_not_take_the_key_along(service, batches, caller):
    with FakeServer(lambda request: service.results_file(service.jobs[0]), models=None) as storage:
        service.before = once("download", Reply(status=307, headers={"location": f"{storage.url}/file"}))
        assert texts(results(caller, batches, batches.create(REQUESTS), REQUESTS)) == ANSWERS
    (request,) = storage.requests
    assert KEY not in repr(request)


@pytest.mark.parametrize("url", ["{upstream}/v1/messages/batches/{{id}}/results", ""])
def test_behind_a_gateway_the_results_come_through_it(service, batches, caller, url):
    with FakeServer(refusal(401, "x-api-key header is required"), models=None) as upstream:
        service.results_url = url.format(upstream=upstream.url)
        assert texts(results(caller, batches, batches.create(REQUESTS), REQUESTS)) == ANSWERS
    assert not upstream.requests


def test_archived_results_are_an_error_and_not_missing_rows(service, batches, caller):
    service.before = once("get", job(archived_at="2026-01-30T00:00:00Z"))
    with pytest.raises(NotFoundError, match="29 days"):
        results(caller, batches, "x", REQUESTS)


@pytest.mark.parametrize("reply", [Reply.raw(DROP), refusal(500, "Oops"), refusal(529, "Overloaded"), Reply("{")])
def test_a_create_is_never_repeated(service, batches, caller, reply):
    service.after = once("create", reply)
    with pytest.raises(InferError, match="may exist") as raised:
        caller.call(batches, "create", REQUESTS)
    assert len(service.jobs) == 1
    assert KEY.encode() not in pickle.dumps(raised.value)


def test_a_full_queue_is_not_a_spent_account(service):
    service.most_running = 0
    with service.engine(max_retries=0) as engine:
        with pytest.raises(RateLimitError) as full:
            Batches(engine).create(REQUESTS)
        service.before = once("create", refusal(429, "You have reached your specified API usage limits."))
        with pytest.raises(QuotaError) as spent:
            Batches(engine).create(REQUESTS)
    assert [engine.batch_dialect.is_queue_full(raised.value) for raised in (full, spent)] == [True, False]
    assert not service.jobs
