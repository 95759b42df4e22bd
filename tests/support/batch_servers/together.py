"""Together's batch API: uploads in three steps by way of a second host, and lists that come whole."""

import email.policy
import hashlib
import json
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from infermux.testing import FakeServer, Reply
from tests.support.batch_servers.base import KEY, BatchServer, RefusedError, dispatch, require, timestamp

MODEL = "meta-llama/Llama-3.3-70B-Instruct-Turbo"
"""One that has the discount."""
_CHAT = "/v1/chat/completions"
_SIGNED = "X-Amz-Credential=storage%2F20260101%2Fauto&X-Amz-SignedHeaders=host&X-Amz-Signature=5ea1ed"
_STATES = {state: state.upper() for state in ("completed", "failed", "expired", "cancelled")}
# Together documents the codes for 404 and 408. It is reported to use "batch_client_error"; the rest are stand-ins.
_CODES = {404: "invalid_model", 408: "timeout", 401: "unauthorized", 402: "credit_limit", 429: "rate_limit"}
_QUEUE_IS_FULL = "The limit of tokens enqueued for this model has been reached."


@dataclass
class File:
    id: str
    filename: str
    purpose: str
    type: str = "jsonl"
    checksum: str | None = None
    data: bytes = field(default=b"", repr=False)
    is_processed: bool = False
    created: int = field(default_factory=lambda: int(time.time()))

    def document(self):
        return {
            "id": self.id,
            "object": "file",
            "created_at": self.created,
            "filename": self.filename,
            "bytes": len(self.data),
            "purpose": self.purpose,
            "FileType": self.type,
            "Processed": self.is_processed,
        }


class TogetherServer(BatchServer):
    spec = f"together:{MODEL}"

    def __init__(self):
        self.files = {}
        self._uploads = 0
        super().__init__()
        self.storage = FakeServer(self._serve, models=None)
        """The other host, to which a file's bytes go."""

    def close(self):
        self.storage.close()
        super().close()

    def reset(self):
        """Forget every job and file, so that the same ids are given out again."""
        self.jobs, self.files, self._uploads = [], {}, 0

    def route(self, request):
        if request.method in ("POST", "PUT") and "content-length" not in request.headers:
            return None, lambda: _refusal(411, "Length required.")
        if request.headers["host"] == urlsplit(self.storage.url).netloc:
            routes = [("PUT /bucket/([^/]+)", "upload", self._store)]
        elif request.headers.get("authorization") != f"Bearer {KEY}":
            return None, lambda: _refusal(401, "Invalid API key provided.")
        else:
            routes = [
                ("POST /v1/files", None, self._announce),
                ("POST /v1/files/([^/]+)/preprocess", None, self._preprocess),
                ("GET /v1/files", None, lambda _: Reply.json({"data": list(map(File.document, self.files.values()))})),
                ("GET /v1/files/([^/]+)", None, lambda _, id: Reply.json(self._file(id).document())),
                ("DELETE /v1/files/([^/]+)", None, self._delete),
                ("GET /v1/files/([^/]+)/content", "download", self._download),
                ("POST /v1/batches", "create", self._create),
                ("GET /v1/batches", "list", lambda _: Reply.json(list(map(self.document, self.jobs)) or None)),
                ("GET /v1/batches/([^/]+)", "get", self._get),
                ("POST /v1/batches/([^/]+)/cancel", "cancel", self._cancel),
                (f"POST {_CHAT}", None, self._chat),
                ("GET /v1/models", None, lambda _: Reply.json([{"id": MODEL, "object": "model", "type": "chat"}])),
            ]
        return dispatch(routes, _refusal, request)

    def prompt_of(self, body):
        content = body["messages"][-1]["content"]
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)

    def _announce(self, request):
        form = form_in(request)
        require(form.keys() == {"purpose", "file_name", "file_type", "checksum"}, "Wrong fields.")
        require(form["purpose"] in ("batch-api", "fine-tune", "eval", "calibration"), "Invalid purpose.")
        require(form["file_type"] in ("jsonl", "csv", "parquet"), "Invalid file type.")
        for file in self.files.values():
            if file.is_processed and file.checksum == form["checksum"]:
                return Reply.json({"file_id": file.id}, status=409)
        self._uploads += 1
        id = f"file-input{self._uploads}"
        self.files[id] = File(id, form["file_name"], form["purpose"], form["file_type"], form["checksum"])
        headers = {"location": f"{self.storage.url}/bucket/{id}?{_SIGNED}", "x-together-file-id": id}
        return Reply(status=302, headers={**headers, "content-length": "0"})

    def _store(self, request, id):
        require("authorization" not in request.headers, "Only one auth mechanism allowed.")
        require(urlsplit(request.path).query == _SIGNED, "SignatureDoesNotMatch", 403)
        self._file(id).data = request.body
        return Reply(headers={"content-length": "0"})

    def _preprocess(self, _request, id):
        file = self._file(id)
        require(hashlib.sha256(file.data).hexdigest() == file.checksum, "The file is not the one that was announced.")
        file.is_processed = True
        return Reply.json(file.document())

    def _file(self, id):
        require(id in self.files, "File not found.", 404)
        return self.files[id]

    def _delete(self, _request, id):
        return Reply.json({"id": self.files.pop(self._file(id).id).id, "deleted": True})

    def _download(self, _request, id):
        data = self._file(id).data
        return Reply(data, headers={"content-type": "text/plain", "content-length": str(len(data))})

    def _create(self, request):
        body = request.json()
        known = {"endpoint", "input_file_id", "completion_window", "model_id", "priority"}
        require(body.keys() <= known and body["endpoint"] == _CHAT, "Unknown field or endpoint.")
        require(body.get("completion_window", "24h") == "24h", "The completion window cannot be changed.")
        file = self.files.get(body["input_file_id"])
        require(file and file.is_processed and file.purpose == "batch-api", "Not a batch's input file.")
        require(not self.queue_is_full, _QUEUE_IS_FULL, 429)
        try:
            lines, problem = _lines_in(file.data), None
        except RefusedError as refusal:
            lines, problem = [], (refusal.args[1], None)
        job = self.add(lines, file=file.id, size=len(file.data), model=lines[0][1]["model"] if lines else None)
        accepted = self.document(job)
        if problem:  # validation comes after the reply
            job.state, job.problem = "failed", problem
        return Reply.json({"job": accepted}, status=201)

    def _job(self, id):
        job = next((job for job in self.jobs if id == _id_of(job)), None)
        require(job, "Batch not found.", 404)
        return job

    def _get(self, _request, id):
        return Reply.json(self.document(self.look(self._job(id))))

    def _cancel(self, _request, id):
        before = self.document(job := self._job(id))
        require(job.state not in _STATES, f"Cannot cancel job - already in terminal state: {before['status']}", 409)
        self.cancel(job)
        return Reply.json({**before, "status": "CANCELING"})

    def _chat(self, request):
        result = self.answer_online(body := request.json())
        if result.text is None:
            return Reply.error(result.status, result.message)
        reply = _completion(result)
        if not body.get("stream"):
            return Reply.json(reply)
        reply["choices"][0]["delta"] = reply["choices"][0].pop("message")
        return Reply({**reply, "object": "chat.completion.chunk"}, "data: [DONE]\n\n")

    def document(self, job):
        facts, has_ended = job.facts, job.state in _STATES
        running = job.state == "running" and ("IN_PROGRESS" if job.looks else "VALIDATING")
        # A request that was never run has no line in either file.
        results = [result for result in job.results if not result.unfinished and has_ended and job.state != "failed"]
        fields = {
            "id": _id_of(job),
            "user_id": "user-1",
            "input_file_id": facts["file"],
            "file_size_bytes": facts["size"],
            "status": running or _STATES.get(job.state, job.state),
            "endpoint": _CHAT,
            "model_id": facts["model"],
            "progress": min(100 * len(results) / (len(job.lines) or 1), 100),
            "created_at": timestamp(job.created),
            "job_deadline": timestamp(job.created + 86400),
            "completed_at": timestamp(job.created + 60) if has_ended else None,
            "output_file_id": self._written(job, "output", [one for one in results if one.text is not None]),
            "error_file_id": self._written(job, "errors", [one for one in results if one.text is None]),
            "error": _why_failed(job) if job.state == "failed" else None,
        }
        return {name: value for name, value in fields.items() if value is not None}

    def _written(self, job, kind, results):
        if results and kind not in job.facts:
            id = job.facts[kind] = f"file-{kind}{job.number}"
            data = "".join(json.dumps(_item(result)) + "\n" for result in results).encode()
            self.files[id] = File(id, f"{kind}.jsonl", "batch-generated", data=data, is_processed=True)
        return job.facts.get(kind)


def form_in(request):
    head = f"content-type: {request.headers['content-type']}\r\n\r\n".encode()
    form = email.message_from_bytes(head + request.body, policy=email.policy.HTTP)
    require(form.is_multipart() and not form.defects, "Not a multipart form.")
    return {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True).decode()
        for part in form.iter_parts()
    }


def _lines_in(data):
    texts, lines = data.splitlines(), {}
    require(0 < len(texts) <= 50_000 and len(data) <= 100_000_000, "The file is empty or too large.")
    for text in texts:
        require(len(text) <= 10_000_000, "A line is too long.")
        try:
            item = json.loads(text)
            id, body = item.pop("custom_id"), item.pop("body")
            require(not item and body["model"] and body["messages"] and not body.get("stream"), "Invalid request.")
        except (LookupError, ValueError, TypeError, AttributeError):
            raise RefusedError(400, "A line is not a request.") from None
        require(isinstance(id, str) and len(id) <= 64 and id not in lines, "A custom_id is invalid or repeated.")
        lines[id] = body
    require(len({body["model"] for body in lines.values()}) == 1, "A batch can have only one model.")
    return list(lines.items())


def _why_failed(job):
    return _QUEUE_IS_FULL if job.queue_was_full else job.problem[0] if job.problem else "The batch failed."


def _item(result):
    if result.text is not None:
        return {"custom_id": result.id, "response": {"status_code": 200, "body": _completion(result)}}
    code = _CODES.get(result.status, "batch_client_error" if result.status < 500 else "internal_error")
    return {"custom_id": result.id, "error": {"message": result.message, "code": code}}


def _completion(result):
    return {
        "id": "r1",
        "object": "chat.completion",
        "created": 1,
        "model": result.request.get("model"),
        "prompt": [],
        "choices": [{"index": 0, "message": {"role": "assistant", "content": result.text}, "finish_reason": "eos"}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }


def _id_of(job):
    return f"00000000-0000-4000-8000-{job.number:012}"


def _refusal(status, message):
    return Reply.json({"error": message}, status=status)
