"""What is particular to Gemini's batch jobs."""

import dataclasses
import pickle
from datetime import UTC, datetime, timedelta

import pytest

from infermux import (
    AuthenticationError,
    BadRequestError,
    Batches,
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
    connect,
)
from infermux.protocol import BatchCounts
from infermux.testing import DROP, FakeServer, Reply
from plugins.gemini.tests.documents import candidate, document
from tests.support.batch_servers.base import KEY
from tests.support.batch_servers.gemini import EMBEDDER, MODEL
from tests.support.batches import once, results, texts

PROMPTS = ["a", "b", "ç", "d"]
ANSWERS = [f"re: {prompt}" for prompt in PROMPTS]
REQUESTS = [InferRequest(messages=[{"role": "user", "content": prompt}]) for prompt in PROMPTS]


@pytest.fixture
def batches(gemini):
    with gemini.engine(max_retries=1) as engine:
        yield Batches(engine)


def job(state, **fields):
    return {"name": "batches/x", "metadata": {"state": state, "model": f"models/{MODEL}"}, **fields}


def inline(*items):
    output = {"inlinedResponses": {"inlinedResponses": list(items)}}
    return Reply.json(job("BATCH_STATE_SUCCEEDED", done=True, response=output))


def test_a_job_from_start_to_end(gemini, batches, caller):
    gemini.looks_until_done = 2
    gemini.answer = lambda prompt: (400, "Bad part.") if prompt == "d" else f"re: {prompt}"
    made = caller.call(batches, "create", REQUESTS)
    assert (made.id, made.status, made.provider_status) == ("batches/job1", "validating", "BATCH_STATE_PENDING")
    assert (made.model, made.endpoint, made.input_file_id) == (MODEL, "generateContent", "files/input1")
    assert (made.label, made.metadata) == (gemini.jobs[0].facts["label"], {})
    assert made.label.startswith("imx-")
    assert made.counts == BatchCounts(total=4, completed=0, failed=0)
    assert (made.created_at, made.ended_at) == (datetime.fromtimestamp(gemini.jobs[0].created, UTC), None)
    assert caller.call(batches, "list").data == [made]
    assert caller.call(batches, "get", "job1").status == "in_progress"

    ended = caller.call(batches, "wait", made)
    assert (ended.status, ended.output_file_id) == ("completed", "files/batch-job1")
    assert ended.counts == BatchCounts(total=4, completed=3, failed=1)
    assert ended.ended_at - ended.created_at == timedelta(seconds=60)
    *answered, failed = results(caller, batches, ended, REQUESTS)
    assert texts(answered) == ANSWERS[:3]
    assert answered[0].response.usage.total_tokens == 15
    assert (type(failed.error), failed.error.server_message) == (BadRequestError, "Bad part.")


def test_a_line_is_the_online_request_and_its_reply_is_checked(gemini, batches, caller):
    config = RequestConfig(max_tokens=9, one_of=["yes", "no"], extra_body={"cachedContent": "cachedContents/c"})
    with gemini.engine(max_retries=0) as engine, pytest.raises(OutputError):
        engine.infer(REQUESTS[0], config)
    batch = caller.call(batches, "create", REQUESTS[:1], config)
    assert gemini.jobs[0].lines == [("request-0", gemini.http.requests[0].json())]
    (result,) = results(caller, batches, batch, REQUESTS[:1], config)
    assert isinstance(result.error, OutputError)


def test_embeddings(gemini, caller):
    with gemini.engine(task_type="RETRIEVAL_QUERY") as engine:
        batches = Batches(engine)
        batch = caller.call(batches, "create_embeddings", {"x": "a", "y": "bcd"}, model=EMBEDDER, dimensions=2)
        found = {result.id: result.response for result in results(caller, batches, batch)}
    assert (batch.endpoint, batch.model) == ("embedContent", EMBEDDER)
    assert gemini.jobs[0].lines[0][1]["taskType"] == "RETRIEVAL_QUERY"
    assert {id: reply.vectors for id, reply in found.items()} == {"x": [[5.0, 5.0]], "y": [[7.0, 7.0]]}
    assert found["x"].usage.prompt_tokens == 10


def test_what_a_batch_has_no_place_for_is_reported(gemini, batches):
    with pytest.raises(UnsupportedError, match="metadata"):
        batches.create(REQUESTS, metadata={"a": "b"})
    options = {"endpoints": {"embeddings": {"extra_body": {"odd": 1}}}}
    with gemini.engine(**options) as engine, pytest.raises(UnsupportedError, match="odd"):
        Batches(engine).create_embeddings(["a"], model=EMBEDDER)
    assert not gemini.http.requests


@pytest.mark.parametrize(
    ("given", "status"),
    [
        (job("BATCH_STATE_PENDING"), "validating"),
        (job("BATCH_STATE_RUNNING"), "in_progress"),
        (job("JOB_STATE_RUNNING"), "in_progress"),
        (job("JOB_STATE_CANCELLING"), "cancelling"),
        (job("BATCH_STATE_SUCCEEDED"), "finalizing"),
        (job("BATCH_STATE_SUCCEEDED", response={"responsesFile": "files/f"}), "completed"),
        (job("JOB_STATE_SUCCEEDED", done=True), "completed"),
        (job("BATCH_STATE_FAILED", done=True), "failed"),
        (job("BATCH_STATE_CANCELLED", done=True), "cancelled"),
        (job("BATCH_STATE_EXPIRED", done=True), "expired"),
        (job("BATCH_STATE_UNSPECIFIED"), "unknown"),
        (job("BATCH_STATE_DOZING"), "unknown"),
        (job("BATCH_STATE_DOZING", done=True, error={"code": 13}), "failed"),
    ],
)
def test_statuses(server, engine, caller, given, status):
    server.script(Reply.json(given))
    batch = caller.call(Batches(engine), "get", "x")
    assert (batch.status, batch.provider_status, batch.counts) == (status, given["metadata"]["state"], BatchCounts())


@pytest.mark.parametrize("reply", [{}, [], {"name": None}, {"name": "batches/x", "metadata": 3}, {"data": []}])
def test_a_reply_that_is_no_job(server, engine, reply):
    server.script(Reply.json(reply))
    with pytest.raises(ProtocolError):
        Batches(engine).get("x")


def test_another_protocols_list_is_not_taken_for_an_empty_one(server, engine):
    server.script(Reply.json({"data": [{"id": "x"}]}))
    with pytest.raises(ProtocolError):
        Batches(engine).list()


@pytest.mark.parametrize("is_full", [False, True])
def test_a_failed_job(gemini, caller, is_full):
    def fail(job):
        job.state, job.problem, job.queue_was_full = "failed", ("It went wrong.", None), is_full

    gemini.on_end = fail
    with gemini.engine() as engine:
        batches = Batches(engine)
        batch = caller.call(batches, "wait", caller.call(batches, "create", REQUESTS))
        (problem,) = batch.errors
        assert (batch.status, problem.message) == ("failed", "It went wrong.")
        assert problem.code == ("RESOURCE_EXHAUSTED" if is_full else "INVALID_ARGUMENT")
        assert engine.batch_dialect.is_queue_full(problem) == is_full
        with pytest.raises(BadRequestError, match="It went wrong"):
            results(caller, batches, batch)


def test_a_full_queue(gemini, caller):
    gemini.most_running = 0
    with gemini.engine(max_retries=0) as engine:
        with pytest.raises(RateLimitError) as caught:
            caller.call(Batches(engine), "create", REQUESTS)
        assert engine.batch_dialect.is_queue_full(caught.value)


@pytest.mark.parametrize("state", ["cancelled", "expired"])
def test_a_job_that_is_cut_short_has_no_results(gemini, batches, caller, state):
    batch = caller.call(batches, "create", REQUESTS)
    if state == "expired":
        gemini.end(gemini.jobs[0], state, finished=2)
    batch = caller.call(batches, "cancel", batch)
    assert (batch.status, batch.errors) == (state, [])
    errors = [result.error for result in results(caller, batches, batch, REQUESTS)]
    assert [(type(error), state in str(error)) for error in errors] == [(IncompleteResponseError, True)] * 4


def test_a_success_with_no_output_is_not_taken_for_unanswered_requests(server, engine, caller):
    server.script(Reply.json(job("BATCH_STATE_SUCCEEDED", done=True)))
    with pytest.raises(ProtocolError, match="where its results are") as caught:
        results(caller, Batches(engine), "x", REQUESTS)
    assert caught.value.retryable


PER_DAY = [{"violations": [{"quotaId": "RequestsPerDay"}]}]


@pytest.mark.parametrize(
    ("error", "kind", "status", "retryable"),
    [
        ({"code": 1}, IncompleteResponseError, None, True),
        ({"code": 3}, BadRequestError, 400, False),
        ({"code": 4}, ServerError, 504, True),
        ({"code": 5}, NotFoundError, 404, False),
        ({"code": 7}, AuthenticationError, 403, False),
        ({"code": 8}, RateLimitError, 429, True),
        ({"code": 8, "details": PER_DAY}, QuotaError, 429, False),
        ({"code": 9}, BadRequestError, 400, False),
        ({"code": 13}, ServerError, 500, True),
        ({"code": 14}, ServerError, 503, True),
        ({"code": 99}, ServerError, 500, True),
        ({"code": 400}, BadRequestError, 400, False),
        ({}, ServerError, 500, True),
    ],
)
def test_a_failed_request_has_its_online_error(server, engine, error, kind, status, retryable):
    server.script(inline({"error": {"message": "No.", **error}}))
    (result,) = Batches(engine).results("x")
    assert (type(result.error), result.error.status, result.error.retryable) == (kind, status, retryable)


def test_inline_results(server, engine, caller):
    server.script(
        inline(
            {"response": document(candidate({"text": "Hi"}, reason="STOP")), "metadata": {"key": "k"}},
            {"response": {"promptFeedback": {"blockReason": "SAFETY"}}},
            {"response": document(candidate({"text": "Once"}, reason="OTHER")), "metadata": {"mine": "1"}},
        )
    )
    keyed, blocked, broken = results(caller, Batches(engine), "x")
    assert (keyed.id, keyed.response.text) == ("k", "Hi")
    assert (blocked.id, blocked.response.finish_reason) == ("request-1", "content_filter")
    assert (broken.id, broken.error.partial.text, broken.error.partial.usage.total_tokens) == ("request-2", "Once", 13)


def test_pages(gemini, batches, caller):
    assert caller.call(batches, "list").data == []
    ids = [batches.create(REQUESTS).id for _ in range(3)][::-1]
    first = caller.call(batches, "list", limit=2)
    last = caller.call(batches, "list", after=first.cursor)
    assert ([batch.id for batch in first.data + last.data], first.has_more, last.has_more) == (ids, True, False)
    gemini.page_size = 1
    assert [batch.id for batch in batches.iterate()] == ids


def test_an_id_is_one_segment(gemini, batches):
    with pytest.raises(NotFoundError):
        batches.get("batches/a/b:cancel?c")
    assert gemini.http.requests[0].path == "/v1beta/batches/a%2Fb%3Acancel%3Fc"


@pytest.mark.parametrize("reply", [Reply.error(503), Reply.raw(DROP), Reply.json({})], ids=["503", "dropped", "empty"])
def test_a_create_is_never_repeated(gemini, batches, caller, reply):
    gemini.after = once("create", reply)
    with pytest.raises(InferError, match="may exist all the same"):
        caller.call(batches, "create", REQUESTS)
    assert len(gemini.jobs) == 1


@pytest.mark.parametrize(("when", "sessions"), [("before", 1), ("after", 2)])
def test_a_broken_upload_is_made_again(gemini, batches, caller, when, sessions):
    setattr(gemini, when, once("upload", Reply.error(503, retry_after=0.001)))
    batch = caller.call(batches, "create", REQUESTS)
    assert (len(gemini.sessions), gemini.batched, batch.input_file_id) == (sessions, PROMPTS, f"files/input{sessions}")


def test_a_refused_upload_ends(gemini, batches, caller):
    gemini.before = lambda step: Reply.error(400, "Not this file.")
    with pytest.raises(BadRequestError, match="Not this file"):
        caller.call(batches, "create", REQUESTS)
    assert (len(gemini.sessions), gemini.jobs) == (2, [])


def test_an_upload_with_no_address(server, engine):
    server.script(Reply.json({}))
    with pytest.raises(ProtocolError, match="no address to upload to"):
        Batches(engine).create(REQUESTS)


def test_a_wrong_key(gemini):
    with gemini.engine(api_key="wrong") as engine, pytest.raises(AuthenticationError):
        Batches(engine).create(REQUESTS)


def test_the_key_goes_to_no_other_host(gemini, batches, caller):
    def serve(request):
        if request.method == "GET":
            return Reply('{"key": "k", "error": {"code": 3, "message": "From afar."}}')
        return gemini.route(request)[1]()

    with FakeServer(serve, models=None) as other:
        gemini.upload_origin = other.url
        gemini.before = once("download", Reply(status=302, headers={"location": f"{other.url}/results"}))
        (result,) = results(caller, batches, caller.call(batches, "create", REQUESTS))
    assert (gemini.batched, result.error.server_message) == (PROMPTS, "From afar.")
    assert [request.method for request in other.requests] == ["POST", "GET"]
    assert KEY not in repr(other.requests)


def test_behind_a_gateway_with_a_prefix(gemini):
    def forward(request):
        return gemini.route(dataclasses.replace(request, path=request.path.removeprefix("/google")))[1]()

    with FakeServer(forward, models=None) as gateway:
        with connect(gemini.spec, base_url=f"{gateway.url}/google/v1beta", api_key=KEY) as engine:
            batches = Batches(engine)
            assert texts(batches.results(batches.create(REQUESTS), REQUESTS)) == ANSWERS
        assert [request.path for request in gateway.requests] == [
            "/google/upload/v1beta/files",
            f"/google/v1beta/models/{MODEL}:batchGenerateContent",
            "/google/v1beta/batches/job1",
            "/google/download/v1beta/files/batch-job1:download?alt=media",
        ]


def test_an_engine_that_has_made_a_batch_can_be_pickled(gemini, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    with gemini.engine(api_key=None) as engine:
        Batches(engine).create(REQUESTS)
        with pickle.loads(pickle.dumps(engine)) as copy:
            assert Batches(copy).create(REQUESTS).id == "batches/job2"
