"""Gemini's batch API: resumable uploads, jobs as long-running operations, and results in a file or inline."""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

from infermux.testing import Reply
from tests.support.batch_servers.base import KEY, BatchServer, dispatch, require

MODEL = "gemini-3.5-flash"
EMBEDDER = "gemini-embedding-001"
_TYPES = "type.googleapis.com/google.ai.generativelanguage.v1main."
_STATES = {"completed": "SUCCEEDED", "failed": "FAILED", "expired": "EXPIRED", "cancelled": "CANCELLED"}
_RPC = {
    400: (3, "INVALID_ARGUMENT"),
    401: (16, "UNAUTHENTICATED"),
    403: (7, "PERMISSION_DENIED"),
    404: (5, "NOT_FOUND"),
    429: (8, "RESOURCE_EXHAUSTED"),
    500: (13, "INTERNAL"),
    503: (14, "UNAVAILABLE"),
    504: (4, "DEADLINE_EXCEEDED"),
}
_GENERATE_FIELDS = {
    *("contents", "model", "systemInstruction", "generationConfig", "safetySettings"),
    *("tools", "toolConfig", "cachedContent"),
}
_EMBED_FIELDS = {"content", "model", "taskType", "title", "outputDimensionality"}
_MOST_FILE_BYTES = 2 * 1024**3
_MOST_INLINE_BYTES = 20 * 1024**2


@dataclass
class _Session:
    size: int
    data: bytearray = field(default_factory=bytearray)


class GeminiServer(BatchServer):
    spec = f"gemini:{MODEL}"
    keeps_partial_results = False

    def __init__(self):
        self.files = {}
        self.sessions = []
        self.page_size = 50
        super().__init__()
        self.upload_origin = self.url
        """Where a client is told to send a file's bytes."""

    def route(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        is_session = url.path == "/upload/v1beta/files" and "upload_id" in query
        routes = [
            ("POST /upload/v1beta/files", *(("upload", self._receive) if is_session else (None, self._start))),
            ("POST /v1beta/models/([^/:]+):(batchGenerateContent|asyncBatchEmbedContent)", "create", self._create),
            ("GET /v1beta/batches", "list", self._list),
            ("GET /v1beta/batches/([^/:]+)", "get", self._get),
            ("POST /v1beta/batches/([^/:]+):cancel", "cancel", self._cancel),
            ("GET /v1beta/files/[^/:]+:download", None, self._redirect),
            ("GET /download/v1beta/files/([^/:]+):download", "download", self._download),
            ("POST /v1beta/models/[^/:]+:(generateContent|streamGenerateContent)", None, self._generate),
            ("POST /v1beta/models/[^/:]+:batchEmbedContents", None, self._embed),
            ("POST /v1beta/models/[^/:]+:countTokens", None, lambda *_: Reply.json({"totalTokens": 10})),
            ("GET /v1beta/models", None, lambda *_: Reply.json({"models": [{"name": f"models/{MODEL}"}]})),
        ]
        if request.method == "POST" and "content-length" not in request.headers:
            return None, lambda: _refusal(411, "POST requests require a Content-length header.")
        # A session's address is its own credential.
        if not is_session and (key := request.headers.get("x-goog-api-key")) != KEY:
            problem = (400, "API key not valid.") if key else (403, "Method doesn't allow unregistered callers.")
            return None, lambda: _refusal(*problem)
        return dispatch(routes, _refusal, request, query)

    def prompt_of(self, body):
        content = body["content"] if "content" in body else body["contents"][-1]
        return "".join(part.get("text", "") for part in content["parts"])

    def _start(self, request, _query):
        headers = request.headers
        command = headers.get("x-goog-upload-protocol"), headers.get("x-goog-upload-command")
        require(command == ("resumable", "start"), "Not the start of a resumable upload.")
        require(headers.get("x-goog-upload-header-content-type"), "The file has no type.")
        size = int(headers.get("x-goog-upload-header-content-length", 0))
        require(0 < size <= _MOST_FILE_BYTES, "The file is empty or too large.")
        require(int(_camel(request.json()["file"]).get("sizeBytes", size)) == size, "The sizes differ.")
        self.sessions.append(_Session(size))
        url = f"{self.upload_origin}/upload/v1beta/files?upload_id={len(self.sessions)}&upload_protocol=resumable"
        return Reply(headers={"x-goog-upload-url": url, "x-goog-upload-status": "active", "content-length": "0"})

    def _receive(self, request, query):
        session, name = self.sessions[int(query["upload_id"]) - 1], f"files/input{query['upload_id']}"
        commands = request.headers.get("x-goog-upload-command", "").split(", ")
        require(name not in self.files, "Upload has already been terminated.")
        require("upload" in commands, "Unknown command.")
        require(request.headers.get("x-goog-upload-offset") == str(len(session.data)), "Wrong offset.")
        session.data += request.body
        if "finalize" not in commands:
            return Reply(headers={"x-goog-upload-status": "active", "content-length": "0"})
        require(len(session.data) == session.size, "The size is not the one that was declared.")
        self.files[name] = session.data
        file = {"name": name, "sizeBytes": str(session.size), "state": "ACTIVE", "source": "UPLOADED"}
        return Reply.json({"file": file}, headers={"x-goog-upload-status": "final"})

    def _create(self, request, _query, model, method):
        batch = _camel(request.json()["batch"])
        source, embeds = _camel(batch["inputConfig"]), method == "asyncBatchEmbedContent"
        require(embeds == ("embedding" in model), f"models/{model} is not supported for {method}.", 404)
        require(batch.keys() <= {"displayName", "inputConfig", "model", "priority"}, "Unknown name in the batch.")
        require(len(source) == 1, "Give either a file or requests.")
        if file := source.get("fileName"):
            require(file in self.files, f"You may not access the File {file} or it may not exist.", 403)
            items = [json.loads(line) for line in self.files[file].splitlines()]
            require(all(item.keys() == {"key", "request"} for item in items), "A line needs a key and a request.")
            ids, tags = [item["key"] for item in items], None
        else:
            require(len(request.body) <= _MOST_INLINE_BYTES, "Request payload size exceeds the limit.")
            items = source["requests"]["requests"]
            ids = list(map(str, range(len(items))))
            tags = [item.get("metadata") for item in items]
        require(ids and len(set(ids)) == len(ids), "There are no requests, or two have one key.")
        bodies = [_checked(item["request"], embeds) for item in items]
        require(not self.queue_is_full, "You exceeded your current quota, please check your plan.", 429)
        facts = {"model": model, "embeds": embeds, "file": file, "tags": tags, "label": batch.get("displayName")}
        return Reply.json(self.operation(self.add(list(zip(ids, bodies, strict=True)), **facts)))

    def _job(self, id):
        job = next((job for job in self.jobs if id == f"job{job.number}"), None)
        require(job, "Requested entity was not found.", 404)
        return job

    def _get(self, _request, _query, id):
        return Reply.json(self.operation(self.look(self._job(id))))

    def _cancel(self, _request, _query, id):
        self.cancel(self._job(id))
        return Reply.json({})

    def _list(self, _request, query):
        require(query.keys() <= {"pageSize", "pageToken"}, "Unknown parameter.")
        newest = int(query.get("pageToken", f"t={len(self.jobs)}").removeprefix("t="))
        rest = max(newest - min(int(query.get("pageSize", self.page_size)), self.page_size), 0)
        operations = [self.operation(job) for job in reversed(self.jobs[rest:newest])]
        return Reply.json(_set(operations=operations, nextPageToken=rest and f"t={rest}"))

    def _redirect(self, request, _query):
        return Reply(status=302, headers={"location": f"{self.url}/download{request.path}", "content-length": "0"})

    def _download(self, _request, query, id):
        require(query.get("alt") == "media", "A download needs alt=media.")
        require(id.startswith("batch-"), "Only GENERATED files can be downloaded.")
        job = self._job(id.removeprefix("batch-"))
        require(job.state == "completed", "Requested entity was not found.", 404)
        lines = (json.dumps({**_item(result), "key": result.id}) + "\n" for result in job.results)
        return Reply("".join(lines), headers={"content-type": "application/octet-stream"})

    def _generate(self, request, _query, method):
        result = self.answer_online(_checked(request.json(), False))
        require(result.text is not None, result.message, result.status)
        return Reply(_response(result)) if method.startswith("stream") else Reply.json(_response(result))

    def _embed(self, request, _query):
        results = [self.answer_online(_checked(body, True)) for body in request.json()["requests"]]
        for result in results:
            require(result.text is not None, result.message, result.status)
        return Reply.json({"embeddings": [_response(result)["embedding"] for result in results]})

    def operation(self, job):
        facts, name, has_ended = job.facts, f"batches/job{job.number}", job.state in _STATES
        kind = "EmbedContentBatch" if facts["embeds"] else "GenerateContentBatch"
        state = _STATES.get(job.state) or (job.state == "running" and ("RUNNING" if job.looks else "PENDING"))
        results = job.results if job.state == "completed" else []
        answered = sum(result.text is not None for result in results)
        counts = _set(
            requestCount=len(job.lines),
            successfulRequestCount=answered,
            failedRequestCount=len(results) - answered,
            pendingRequestCount=max(len(job.lines) - len(results), 0),
        )
        output = job.state == "completed" and _output(job)
        batch = _set(
            name=name,
            model=f"models/{facts['model']}",
            displayName=facts["label"],
            inputConfig=_set(fileName=facts["file"]),
            output=output,
            createTime=_time(job.created),
            endTime=has_ended and _time(job.created + 60),
            batchStats={key: str(count) for key, count in counts.items()},
            state=f"BATCH_STATE_{state}" if state else job.state,
        )
        return _set(
            name=name,
            metadata={"@type": _TYPES + kind, **batch},
            done=has_ended,
            response=output and {"@type": f"{_TYPES}{kind}Output", **output},
            error=has_ended and not output and _why_ended(job),
        )


def _output(job):
    if (tags := job.facts["tags"]) is None:
        return {"responsesFile": f"files/batch-job{job.number}"}
    results = sorted(job.results, key=lambda result: int(result.id))
    items = [{**_item(result), **_set(metadata=tags[int(result.id)])} for result in results]
    return {"inlinedResponses": {"inlinedResponses": items}}


def _why_ended(job):
    if job.state != "failed":
        return {"code": 13, "message": f"Batch job{job.number} failed without error."}
    return {"code": 8 if job.queue_was_full else 3, "message": job.problem[0] if job.problem else "The batch failed."}


def _item(result):
    if result.unfinished:
        return {"error": {"code": 1, "message": "The operation was cancelled."}}
    if result.text is None:
        return {"error": {"code": _rpc(result.status)[0], "message": result.message}}
    return {"response": _response(result)}


def _response(result):
    if "content" in result.request:
        values = [float(len(result.text))] * result.request.get("outputDimensionality", 3)
        return {"embedding": {"values": values}, "tokenCount": "10"}
    content = {"role": "model", "parts": [{"text": result.text}]}
    return {
        "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15},
        "modelVersion": MODEL,
        "responseId": "r1",
    }


def _checked(request, embeds):
    body = _camel(request)
    unknown = body.keys() - (_EMBED_FIELDS if embeds else _GENERATE_FIELDS)
    require(not unknown, f"no such field: {', '.join(sorted(unknown))}")
    require(body.get("content" if embeds else "contents"), "contents is not specified")
    return body


def _refusal(status, message):
    error = {"code": status, "message": message, "status": _rpc(status)[1]}
    return Reply.json({"error": error}, status=status, headers={"x-goog-upload-status": "final"})


def _rpc(status):
    return _RPC.get(status) or _RPC[400 if status < 500 else 500]


def _camel(fields):
    """The API takes a field's name in either case."""
    return {re.sub(r"_(.)", lambda found: found[1].upper(), name): value for name, value in fields.items()}


def _set(**fields):
    """Google's JSON leaves out what is zero or empty."""
    return {name: value for name, value in fields.items() if value}


def _time(seconds):
    """To the nanosecond, as Google writes it."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z"
