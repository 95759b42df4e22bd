"""What is particular to Together's batch jobs."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from infermux import (
    AuthenticationError,
    BadRequestError,
    Batches,
    ContextLengthError,
    IncompleteResponseError,
    InferError,
    InferRequest,
    InferTimeoutError,
    NotFoundError,
    ProtocolError,
    QuotaError,
    RateLimitError,
    RequestConfig,
    ServerError,
    UnsupportedError,
)
from infermux.protocol import BatchCounts
from infermux.testing import DROP, Reply
from tests.support.batch_servers.together import MODEL
from tests.support.batches import results

PROMPTS = ["a", "b", "ç", "d"]
ANSWERS = [f"re: {prompt}" for prompt in PROMPTS]


@pytest.fixture
def batches(together):
    with together.engine(max_retries=1) as engine:
        yield Batches(engine)


def test_a_job_from_upload_to_results(together, batches, caller):
    together.looks_until_done = 2
    job = caller.call(batches, "create", PROMPTS, RequestConfig(max_tokens=9, top_k=3))
    assert (job.status, job.provider_status, job.label) == ("validating", "VALIDATING", None)
    assert job.input_file_id in together.files
    assert caller.call(batches, "get", job).status == "in_progress"
    job = caller.call(batches, "wait", job, poll_interval=0.01)
    assert (job.status, job.model, job.endpoint) == ("completed", MODEL, "/v1/chat/completions")
    assert (job.counts, job.completion_percentage, job.has_errors) == (BatchCounts(), 100, False)
    assert job.expires_at - job.created_at == timedelta(hours=24)
    assert job.ended_at - job.created_at == timedelta(minutes=1)
    replies = [result.response for result in results(caller, batches, job, PROMPTS)]
    assert [reply.text for reply in replies] == ANSWERS
    assert {(reply.finish_reason, reply.usage.total_tokens) for reply in replies} == {("stop", 15)}
    assert {(body["max_tokens"], body["top_k"]) for _, body in together.jobs[0].lines} == {(9, 3)}


@pytest.mark.parametrize(
    ("theirs", "ours", "has_ended"),
    [
        *((name, name.lower(), False) for name in ("VALIDATING", "IN_PROGRESS")),
        *((name, name.lower(), True) for name in ("COMPLETED", "FAILED", "EXPIRED", "CANCELLED")),
        ("CANCELING", "cancelling", False),
        ("PAUSED", "unknown", False),
    ],
)
def test_statuses(engine, server, caller, theirs, ours, has_ended):
    job = {"id": "a/b", "status": theirs, "progress": 75.0, "created_at": "2024-01-15T14:30:00.123456789Z", "new": 1}
    server.script(Reply.json(job))
    found = caller.call(Batches(engine), "get", "a/b")
    assert (found.status, found.provider_status, found.is_terminal) == (ours, theirs, has_ended)
    assert (found.progress, found.extra) == (75, {"new": 1})
    assert found.created_at == datetime(2024, 1, 15, 14, 30, 0, 123456, UTC)
    assert server.requests[0].path == "/v1/batches/a%2Fb"


def test_a_completed_job_with_an_error_file(together, batches, caller):
    together.answer = lambda prompt: (400, "too many stops") if prompt == "b" else prompt
    job = batches.wait(batches.create(PROMPTS))
    found = results(caller, batches, job, PROMPTS)
    assert job.has_errors
    assert [result.response and result.response.text for result in found] == ["a", None, "ç", "d"]
    assert (type(found[1].error), found[1].error.server_message) == (BadRequestError, "too many stops")


@pytest.mark.parametrize(
    ("line", "kind", "status", "retryable"),
    [
        ({"error": {"code": "invalid_model", "message": "m"}}, NotFoundError, 404, False),
        ({"error": {"code": "timeout", "message": "m"}}, InferTimeoutError, 408, True),
        ({"error": {"code": "batch_client_error", "message": "m"}}, BadRequestError, 400, False),
        ({"error": {"code": "batch_client_error", "message": "Internal server error"}}, ServerError, 500, True),
        (
            {"error": {"code": "batch_client_error", "message": "over the context length"}},
            ContextLengthError,
            400,
            False,
        ),
        ({"error": {"code": "rate_limit", "message": "m"}}, RateLimitError, 429, True),
        ({"error": {"code": "credit_limit", "message": "m"}}, QuotaError, 402, False),
        ({"error": {"code": "unauthorized", "message": "m"}}, AuthenticationError, 401, False),
        ({"error": {"code": 503, "message": "m"}}, ServerError, 503, True),
        ({"error": {"code": "new", "message": "m"}}, ServerError, 500, True),
        ({"error": "m"}, ServerError, 500, True),
        ({"error": {"code": "batch_expired", "message": "m"}}, IncompleteResponseError, None, True),
        ({"response": {"status_code": 429, "body": {"error": {"message": "m"}}}}, RateLimitError, 429, True),
        ({"response": {"status_code": 422}, "error": {"message": "m"}}, BadRequestError, 422, False),
        ({}, ProtocolError, None, False),
    ],
)
def test_a_failed_line_is_the_error_that_it_would_be_online(engine, server, line, kind, status, retryable):
    server.script(
        Reply.json({"id": "j", "status": "COMPLETED", "error_file_id": "e"}),
        Reply(json.dumps({"id": "br_1", "custom_id": "x", **line})),
    )
    [result] = Batches(engine).results("j")
    assert (type(result.error), result.error.status, result.error.retryable) == (kind, status, retryable)


def test_a_failed_job_blames_no_line(together, batches, caller):
    job = batches.create(PROMPTS)
    together.jobs[0].state, together.jobs[0].problem = "failed", ("Line 2 (within chunk): Invalid JSON format", 2)
    [problem] = caller.call(batches, "get", job).errors
    assert (problem.message, problem.line) == ("Line 2 (within chunk): Invalid JSON format", None)
    with pytest.raises(BadRequestError, match="Invalid JSON format"):
        results(caller, batches, job)


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_what_was_finished_is_kept(together, batches, caller, ending):
    job = batches.create(PROMPTS)
    if ending == "cancelled":
        assert caller.call(batches, "cancel", job).status == "cancelling"
    else:
        together.end(together.jobs[0], "expired", finished=2)
    found = results(caller, batches, job, PROMPTS)
    assert [result.response.text for result in found[:2]] == ANSWERS[:2]
    assert [(type(one.error), ending in one.error.message) for one in found[2:]] == [
        (IncompleteResponseError, True)
    ] * 2


def test_cancelling_an_ended_job_gives_it_as_it_is(together, batches, caller):
    job = batches.wait(batches.create(PROMPTS))
    assert caller.call(batches, "cancel", job) == job
    assert sum(request.path.endswith("/cancel") for request in together.http.requests) == 1


def test_a_completed_job_with_no_file_is_not_taken_for_an_empty_one(engine, server, caller):
    server.script(Reply.json({"id": "j", "status": "COMPLETED"}))
    with pytest.raises(ProtocolError, match="names no file") as caught:
        results(caller, Batches(engine), "j", PROMPTS)
    assert caught.value.retryable


def test_the_list_is_paged_newest_first(batches, caller):
    assert caller.call(batches, "list").data == []
    jobs = [batches.create([prompt]) for prompt in PROMPTS][::-1]
    first = caller.call(batches, "list", limit=3)
    rest = caller.call(batches, "list", limit=1, after=first.cursor)
    assert (first.data, first.has_more) == (jobs[:3], True)
    assert (rest.data, rest.has_more, rest.cursor) == (jobs[3:], False, None)
    assert list(batches.iterate()) == jobs


def test_a_list_of_another_shape(engine, server):
    server.script(Reply.json({}))
    with pytest.raises(ProtocolError, match="not a list of jobs"):
        Batches(engine).list()


@pytest.mark.parametrize("reply", [Reply.error(500), Reply.raw(DROP)], ids=["500", "dropped"])
def test_a_create_is_never_repeated(together, batches, caller, reply):
    together.after = lambda step: reply if step == "create" else None
    with pytest.raises(InferError, match="may exist"):
        caller.call(batches, "create", PROMPTS)
    assert len(together.jobs) == 1


def test_the_warning_of_a_create_is_kept(together, batches):
    replies = [{"job": {"id": "j", "status": "VALIDATING"}, "warning": "slow"}, {"job": None, "warning": "no credit"}]
    together.before = lambda step: Reply.json(replies.pop(0), status=201) if step == "create" else None
    assert batches.create(PROMPTS).extra["warning"] == "slow"
    with pytest.raises(ProtocolError, match=r"names no job.*no credit"):
        batches.create(PROMPTS)


def test_a_full_queue_is_told_from_other_failures(together):
    with together.engine(max_retries=0) as engine:
        batches, is_full = Batches(engine), engine.batch_dialect.is_queue_full
        job, together.most_running = batches.create(PROMPTS), 1
        with pytest.raises(RateLimitError) as caught:
            batches.create(PROMPTS)
        assert is_full(caught.value)
        together.jobs[0].state = "failed"
        assert not is_full(batches.get(job).errors[0])
        together.jobs[0].queue_was_full = True
        assert is_full(batches.get(job).errors[0])


@pytest.mark.parametrize(
    ("create", "kind", "words"),
    [
        (lambda batches: batches.create([InferRequest(prompt="a")]), UnsupportedError, "raw prompts"),
        (lambda batches: batches.create_embeddings(["a"]), UnsupportedError, "embeddings"),
        (lambda batches: batches.create(["a"], metadata={"a": "b"}), UnsupportedError, "metadata"),
        (lambda batches: batches.create(["a"], completion_window="48h"), UnsupportedError, "24h"),
        (lambda batches: batches.create(["a", "ç" * 5_000_000]), BadRequestError, "request-1.*10,000,000"),
    ],
)
def test_what_no_job_can_hold_is_refused_before_the_upload(together, batches, create, kind, words):
    with pytest.raises(kind, match=words):
        create(batches)
    assert together.http.requests == []


def test_only_a_listed_model_has_the_discount(engine):
    models = [MODEL, f"me/{MODEL}-1234", "Qwen/Qwen2.5-7B-Instruct-Turbo", None]
    assert list(map(engine.batch_dialect.price_factor, models)) == [0.5, 1, 1, 1]
