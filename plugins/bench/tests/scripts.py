"""Replies for the scripted server, and shorthand for the tests.

A busy machine only ever adds time, so the tests put lower bounds on times, and no upper ones.
"""

import threading

from infermux.testing import Reply
from infermux_bench import Concurrency, Synthetic, bench

ONE = Concurrency(1)
SHORT = Synthetic(prompt_tokens=4, output_tokens=3)


def one_run(engine, load=ONE, prompts=SHORT, **options):
    [run] = bench(engine, load, prompts, **({} if "duration" in options else {"requests": 1}) | options).runs
    return run


def piece(**delta):
    return {"choices": [{"index": 0, "delta": delta}]}


def ending(reason="stop", **usage):
    last = {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    return [last | {"usage": usage} if usage else last, "data: [DONE]\n\n"]


def together(count):
    """Answers only once this many requests are in flight."""
    barrier = threading.Barrier(count)

    def reply(_):
        try:
            barrier.wait(20)
        except threading.BrokenBarrierError:
            return Reply.error(400, "too few came at once")
        return "one two three"

    return reply


def bodies(server):
    return [request.json() for request in server.requests if request.method == "POST"]


def prompts_sent(server):
    return [body["prompt"] if "prompt" in body else body["messages"][-1]["content"] for body in bodies(server)]


def warned(run, words):
    return any(words in warning for warning in run.warnings)
