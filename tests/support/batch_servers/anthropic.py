"""Anthropic's Message Batches: requests in the body that creates a job, and one file of results.

A job there cannot fail as a whole, so a "failed" one has ended with its problem as the error of every request.
"""

import json
import re
from collections import Counter
from urllib.parse import parse_qsl, urlsplit

from infermux.testing import Reply
from tests.support.batch_servers.base import KEY, BatchServer, Result, dispatch, require, timestamp

MODEL = "claude-haiku-4-5"
MOST_TOKENS = 64_000
_OLD_VERSION, _VERSION = "2023-06-01", "2026-10-21"
_SAMPLING = {"temperature", "top_p", "top_k"}
_REQUIRED = {"model", "max_tokens", "messages"}
_OPTIONAL = {
    *("cache_control", "container", "diagnostics", "inference_geo", "metadata", "output_config", "service_tier"),
    *("speed", "stop_sequences", "stream", "system", "thinking", "tool_choice", "tools"),
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_ENDED = ("completed", "failed", "expired", "cancelled")
_TALLIES = ("processing", "succeeded", "errored", "canceled", "expired")
_MOST_REQUESTS, _MOST_BYTES = 100_000, 256_000_000
_DAY = 86_400


class AnthropicServer(BatchServer):
    spec = f"anthropic:{MODEL}"

    def __init__(self):
        super().__init__()
        self.results_url = f"{self.url}/v1/messages/batches/{{id}}/results"
        """Where a client is told to fetch a job's results."""

    def route(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        model = {"type": "model", "id": MODEL, "created_at": timestamp(1e9), "max_tokens": MOST_TOKENS}
        routes = [
            ("POST /v1/messages/batches", "create", self._create),
            ("GET /v1/messages/batches", "list", self._list),
            ("GET /v1/messages/batches/([^/]+)", "get", self._get),
            ("POST /v1/messages/batches/([^/]+)/cancel", "cancel", self._cancel),
            ("GET /v1/messages/batches/([^/]+)/results", "download", self._download),
            ("POST /v1/messages", None, self._online),
            ("POST /v1/messages/count_tokens", None, lambda *_: Reply.json({"input_tokens": 10})),
            ("GET /v1/models", None, lambda *_: Reply.json(_page([model], False))),
        ]
        # The docs send the key in the one header, and the SDK in the other.
        if request.headers.get("x-api-key") != KEY and request.headers.get("authorization") != f"Bearer {KEY}":
            return None, lambda: refusal(401, "invalid x-api-key")
        if request.headers.get("anthropic-version") not in (_OLD_VERSION, _VERSION):
            return None, lambda: refusal(400, "anthropic-version: a known version is required")
        return dispatch(routes, refusal, request, query)

    def prompt_of(self, body):
        content = body["messages"][-1]["content"]
        return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)

    def _create(self, request, _query):
        require(len(request.body) <= _MOST_BYTES, "Request exceeds the maximum size", 413)
        require(request.headers.get("content-type") == "application/json", "The body must be JSON")
        body, version = request.json(), request.headers["anthropic-version"]
        require(body.keys() == {"requests"}, "Extra inputs are not permitted")
        items = body["requests"]
        require(0 < len(items) <= _MOST_REQUESTS, f"requests: must have 1 to {_MOST_REQUESTS} items")
        for position, item in enumerate(items):
            where = f"requests.{position}"
            require(item.keys() == {"custom_id", "params"}, f"{where}: must have custom_id and params")
            require(re.fullmatch("[a-zA-Z0-9_-]{1,64}", item["custom_id"]), f"{where}.custom_id: not a valid id")
            params = item["params"]
            is_online = params.get("stream") or params.get("speed") == "fast" or params.get("max_tokens") == 0
            require(not is_online, f"{where}.params: not supported in a batch")
        lines = {item["custom_id"]: item["params"] for item in items}
        require(len(lines) == len(items), "requests: each custom_id must be unique")
        require(not self.queue_is_full, "This would exceed your limit on requests in the processing queue", 429)
        # The rest of a request is only checked when it is run.
        invalid = {id: problem for id, params in lines.items() if (problem := _problem(params, version))}
        return Reply.json(self.batch(self.add(list(lines.items()), version=version, invalid=invalid)))

    def _job(self, id):
        job = next((job for job in self.jobs if id == _id(job)), None)
        require(job, f"No batch has the id {id}", 404)
        return job

    def _get(self, _request, _query, id):
        return Reply.json(self.batch(self.look(self._job(id))))

    def _cancel(self, _request, _query, id):
        job = self._job(id)
        require(job.state not in _ENDED, "The batch has already ended")
        reply = self.batch(job) | {"processing_status": "canceling", "cancel_initiated_at": timestamp(job.created + 30)}
        self.cancel(job)
        return Reply.json(reply)

    def _list(self, _request, query):
        require(query.keys() <= {"after_id", "limit"}, "Extra inputs are not permitted")
        limit = int(query.get("limit", 20))
        require(1 <= limit <= 1000, "limit: must be from 1 to 1000")
        older = self.jobs[: self._job(query["after_id"]).number - 1] if "after_id" in query else self.jobs
        return Reply.json(_page([self.batch(job) for job in reversed(older[-limit:])], len(older) > limit))

    def _download(self, _request, _query, id):
        job = self._job(id)
        require(job.state in _ENDED, "The batch has no results yet", 404)
        return self.results_file(job)

    def _online(self, request, _query):
        body = request.json()
        problem = _problem(body, request.headers["anthropic-version"])
        require(not problem, problem)
        result = self.answer_online(body)
        require(result.text is not None, result.message, result.status)
        return Reply(_events(_message(result))) if body.get("stream") else Reply.json(_message(result))

    def results_file(self, job):
        lines = (json.dumps({"custom_id": one.id, "result": _result(one)}) + "\n" for one in _results(job))
        return Reply("".join(lines), headers={"content-type": "application/x-jsonl"})

    def batch(self, job):
        has_ended = job.state in _ENDED
        tallies = Counter(map(_type, _results(job))) if has_ended else Counter(processing=len(job.lines))
        # The total stays that of the requests, also where a test has lost or doubled a result.
        tallies[max(tallies, key=tallies.get, default="succeeded")] += len(job.lines) - tallies.total()
        return {
            "id": _id(job),
            "type": "message_batch",
            "processing_status": "ended" if has_ended else "in_progress" if job.state == "running" else job.state,
            "request_counts": {name: tallies[name] for name in _TALLIES},
            "created_at": timestamp(job.created),
            "expires_at": timestamp(job.created + _DAY),
            "ended_at": timestamp(job.created + 60) if has_ended else None,
            "cancel_initiated_at": timestamp(job.created + 30) if job.state == "cancelled" else None,
            "archived_at": None,
            "results_url": self.results_url.format(id=_id(job)) if has_ended else None,
        }


def _results(job):
    if job.state == "failed":
        status, message = 429 if job.queue_was_full else 400, job.problem[0] if job.problem else "The batch failed"
        return [Result(id, body, None, status, message) for id, body in job.lines]
    invalid = job.facts.get("invalid", {})
    return [
        Result(one.id, one.request, None, 400, invalid[one.id]) if one.id in invalid and not one.unfinished else one
        for one in job.results
    ]


def _type(result):
    if result.unfinished:
        return "canceled" if result.unfinished == "cancelled" else "expired"
    return "errored" if result.text is None else "succeeded"


def _result(result):
    if (kind := _type(result)) == "succeeded":
        return {"type": kind, "message": _message(result)}
    return {"type": kind, "error": _error(result.status, result.message)} if kind == "errored" else {"type": kind}


def _message(result):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": result.request["model"],
        "content": [{"type": "text", "text": result.text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 5, "service_tier": "batch" if result.id else "standard"},
    }


def _events(message):
    events = {
        "message_start": {"message": {**message, "content": [], "stop_reason": None}},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {**message["content"][0], "type": "text_delta"}},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "end_turn", "stop_sequence": None}, "usage": {"output_tokens": 5}},
        "message_stop": {},
    }
    return [f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n" for name, fields in events.items()]


def _problem(params, version):
    if missing := _REQUIRED - params.keys():
        return f"{min(missing)}: Field required"
    unknown = params.keys() - _REQUIRED - _OPTIONAL - (_SAMPLING if version == _OLD_VERSION else set())
    return f"{min(unknown)}: Extra inputs are not permitted" if unknown else None


def refusal(status, message):
    return Reply.json(_error(status, message), status=status, headers={"request-id": "req_1"})


def _error(status, message):
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_1"}


def _page(items, has_more):
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    return {"data": items, "has_more": has_more, "first_id": first, "last_id": last}


def _id(job):
    return f"msgbatch_{job.number:02}"
