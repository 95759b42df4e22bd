"""What the batch servers share: jobs, their progress, and the faults that a test can ask for."""

import functools
import random
import re
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import urlsplit

from infermux import connect
from infermux.testing import FakeServer

KEY = "batch-key-CANARY"


@dataclass
class Result:
    """One of: an answer's `text`; an HTTP `status` with its `message`; or "expired" or "cancelled" as `unfinished`."""

    id: str
    request: dict
    text: str | None = None
    status: int = 200
    message: str = ""
    unfinished: str | None = None


@dataclass
class Job:
    number: int
    lines: list
    """Each line's id and request body."""
    facts: dict
    """The dialect's own, such as the input file."""
    created: float = field(default_factory=time.time)
    state: str = "running"
    """Then completed, failed, expired or cancelled. Any other word is sent as the provider's status."""
    looks: int = 0
    problem: tuple | None = None
    """Of a failed job: the message, and the line from 1 or None."""
    queue_was_full: bool = False
    results: list = field(default_factory=list)


class BatchServer:
    """A subclass sets `spec`, and defines `route` and `prompt_of`. Online calls get the same answers as batched ones.

    Every answer has 10 prompt tokens and 5 completion tokens.
    """

    spec: str
    """For `connect`."""
    names_bad_lines = False
    """Whether a failed job's error gives the line as a number."""
    keeps_partial_results = True
    """Whether an expired or cancelled job has any results."""

    def __init__(self):
        self.jobs = []
        self.online = []
        """The prompts of calls outside any batch."""
        self.looks_until_done = 1
        """A job ends at this `look`; None holds it."""
        self.most_running = None
        """Beyond so many jobs, the queue is full."""
        self.answer = lambda prompt: f"re: {prompt}"
        """Gives text, or a status and a message."""
        self.on_end = lambda job: None
        """May change an ended job's state, problem and results."""
        self.before = self.after = lambda step: None
        """Called around "upload", "create", "get", "list", "cancel" and "download". A `Reply` from one is sent."""
        self._lock = threading.RLock()
        self.http = FakeServer(self._serve, models=None)
        self.url = self.http.url

    def route(self, request):
        """The step's name, or None for an online call or a model list, and a function that gives the `Reply`."""
        raise NotImplementedError

    def prompt_of(self, body):
        """The text of a request's last message."""
        raise NotImplementedError

    def engine(self, **options):
        return connect(self.spec, **{"base_url": self.url, "api_key": KEY, **options})

    @property
    def batched(self):
        """The prompts of every job that was taken."""
        return [self.prompt_of(body) for job in self.jobs if job.state != "failed" for _, body in job.lines]

    @property
    def queue_is_full(self):
        return self.most_running is not None and sum(job.state == "running" for job in self.jobs) >= self.most_running

    def add(self, lines, **facts):
        self.jobs.append(job := Job(len(self.jobs) + 1, lines, facts))
        return job

    def look(self, job):
        job.looks += 1
        if job.state == "running" and self.looks_until_done is not None and job.looks >= self.looks_until_done:
            self.end(job)
        return job

    def end(self, job, state="completed", *, finished=None):
        """Only the first `finished` lines are answered. The results come in any order."""
        with self._lock:
            job.state, count = state, len(job.lines) if finished is None else finished
            job.results = [self.result(id, body) for id, body in job.lines[:count]]
            job.results += [Result(id, body, unfinished=state) for id, body in job.lines[count:]]
            random.Random(job.number).shuffle(job.results)
            self.on_end(job)

    def cancel(self, job):
        if job.state == "running":
            self.end(job, "cancelled", finished=len(job.lines) // 2)

    def result(self, id, body):
        answer = self.answer(self.prompt_of(body))
        return Result(id, body, answer) if isinstance(answer, str) else Result(id, body, None, *answer)

    def answer_online(self, body):
        self.online.append(self.prompt_of(body))
        return self.result("", body)

    def _serve(self, request):
        with self._lock:
            step, act = self.route(request)
            if step is not None and (reply := self.before(step)) is not None:
                return reply
            reply = act()
            return (step is not None and self.after(step)) or reply

    def close(self):
        self.http.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class RefusedError(Exception):
    """With a status and a message."""


def require(condition, message, status=400):
    if not condition:
        raise RefusedError(status, message)


def dispatch(routes, refusal, request, *arguments):
    """For `route`, from rows of a pattern, a step and a handler. `refusal` puts a status and a message in a `Reply`."""

    def handled(handler, found):
        try:
            return handler(request, *arguments, *found.groups())
        except RefusedError as refused:
            return refusal(*refused.args)
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            return refusal(400, f"The request cannot be read: {error!r}")

    for pattern, step, handler in routes:
        if found := re.fullmatch(pattern, f"{request.method} {urlsplit(request.path).path}"):
            return step, functools.partial(handled, handler, found)
    return None, lambda: refusal(404, "No such route.")


def timestamp(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
