"""Google's SDK runs its batches on the server that ours run on, and both send the same requests."""

import io
import json

import pytest

from infermux import Batches
from plugins.gemini.tests.test_against_sdk import canonical
from plugins.gemini.tests.test_batches import ANSWERS, PROMPTS, REQUESTS, texts
from tests.support.batch_servers.base import KEY
from tests.support.batch_servers.gemini import EMBEDDER, MODEL, GeminiServer

genai = pytest.importorskip("google.genai")
experimental = pytest.mark.filterwarnings("ignore:.*experimental")


@pytest.fixture
def batches(gemini):
    with gemini.engine(max_retries=0) as engine:
        yield Batches(engine)


def client(server):
    return genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": server.url, "api_version": "v1beta"})


@pytest.fixture
def sdk(gemini):
    with client(gemini) as sdk:
        yield sdk


def upload(sdk, data, label="label"):
    return sdk.files.upload(file=io.BytesIO(data), config={"mime_type": "application/jsonl", "display_name": label})


def essence(request):
    """The SDK repeats the first request's upload headers with the bytes, where they mean nothing."""
    if "upload_id" in request.path:
        return request.path, request.body, [request.headers[f"x-goog-upload-{name}"] for name in ("command", "offset")]
    headers = {name: value for name, value in request.headers.items() if name.startswith(("x-goog-up", "x-goog-api-k"))}
    return request.method, request.path, headers, canonical(request.json()) if request.body else {}


@experimental
@pytest.mark.parametrize("embeds", [False, True])
def test_the_same_requests(gemini, batches, embeds):
    ours = batches.create_embeddings(PROMPTS, model=EMBEDDER) if embeds else batches.create(REQUESTS)
    found = list(batches.results(ours))
    batches.list(limit=2, after="t=1")
    ended = batches.cancel(ours)

    with GeminiServer() as twin, client(twin) as sdk:
        file, config = upload(sdk, gemini.files[ours.input_file_id], ours.label), {"display_name": ours.label}
        if embeds:
            theirs = sdk.batches.create_embeddings(model=EMBEDDER, src={"file_name": file.name}, config=config)
        else:
            theirs = sdk.batches.create(model=MODEL, src=file.name, config=config)
        lines = sdk.files.download(file=sdk.batches.get(name=theirs.name).dest.file_name).splitlines()
        assert [job.name for job in sdk.batches.list(config={"page_size": 2, "page_token": "t=1"})] == [ours.id]
        sdk.batches.cancel(name=theirs.name)
        theirs = sdk.batches.get(name=theirs.name)

    # The SDK reaches the download's documented route by a redirect.
    sent = [request for request in twin.http.requests if not request.path.startswith("/v1beta/files/")]
    assert list(map(essence, gemini.http.requests)) == list(map(essence, sent))
    assert [json.loads(line)["key"] for line in lines] == [result.id for result in found]
    assert [result.error for result in found] == [None] * 4
    assert (theirs.state, theirs.display_name) == ("JOB_STATE_SUCCEEDED", ended.label)


def test_an_inline_job_of_the_sdks_has_our_requests_and_can_be_read(gemini, sdk, batches):
    theirs = sdk.batches.create(model=MODEL, src=[{"contents": prompt} for prompt in PROMPTS])
    theirs = sdk.batches.get(name=theirs.name)
    assert [item.response.text for item in theirs.dest.inlined_responses] == ANSWERS
    assert texts(batches.results(theirs.name, REQUESTS)) == ANSWERS
    ours = batches.get(theirs.name)
    assert (ours.created_at, ours.ended_at) == (theirs.create_time, theirs.end_time)
    batches.create(REQUESTS)
    assert [body for _, body in gemini.jobs[0].lines] == [body for _, body in gemini.jobs[1].lines]


@experimental
def test_inline_embeddings_of_the_sdks(gemini, sdk, batches):
    source = {"inlined_requests": {"contents": ["a", "bcd"], "config": {"output_dimensionality": 2}}}
    theirs = sdk.batches.get(name=sdk.batches.create_embeddings(model=EMBEDDER, src=source).name)
    vectors = [[item.response.embedding.values] for item in theirs.dest.inlined_embed_content_responses]
    assert [result.response.vectors for result in batches.results(theirs.name)] == vectors == [[[5, 5]], [[7, 7]]]


def test_the_sdk_cancels_and_pages_through_our_jobs(gemini, sdk, batches):
    gemini.page_size = 1
    first, second = batches.create(REQUESTS), batches.create(REQUESTS)
    sdk.batches.cancel(name=first.id)
    listed = [(job.name, job.state) for job in sdk.batches.list()]
    assert listed == [(second.id, "JOB_STATE_PENDING"), (first.id, "JOB_STATE_CANCELLED")]


LINE = b'{"key": "k", "request": {"contents": [{"parts": [{"text": "a"}]}]}}\n'


@pytest.mark.parametrize("data", [b"{", LINE * 2, LINE.replace(b"contents", b"messages"), LINE.replace(b"key", b"id")])
def test_the_server_refuses_bad_lines(gemini, sdk, data):
    with pytest.raises(genai.errors.ClientError, match="INVALID_ARGUMENT"):
        sdk.batches.create(model=MODEL, src=upload(sdk, data).name)
    assert not gemini.jobs
