"""Mixed calls on one engine, a tenth of them faulted or cancelled: python -m benchmarks.soak

Each prompt is unique and the server echoes it, so an answer that reaches the wrong request is seen. Between rounds,
with the engine still open, it reads memory, sockets, threads and tasks. It exits with 1 unless they are flat.
"""

import argparse
import asyncio
import collections
import gc
import random
import sys
import threading

import psutil

from benchmarks.instant_server import running
from infermux import BulkError, InferClient, InferError, Timeout
from infermux.testing import DROP, HANG, FakeServer, Reply
from infermux.testing.replies import last_text

ROUNDS, TASKS, THREADS, LIST_SIZE = 10, 16, 4, 8
FAULTS = ["refuse", "drop", "cut", "error", "garbage", "stall", "cancel"]


def serve():
    def reply(request):
        server.requests.clear()
        prompt = last_text(request)
        start = {"choices": [{"delta": {"content": prompt}}]}
        return {
            "refuse": Reply.error(503, retry_after=0),
            "drop": Reply.raw(DROP),
            "cut": Reply(start, DROP),
            "error": Reply(start, {"error": {"code": 500, "message": "lost"}}),
            "garbage": Reply("<html>"),
            "stall": Reply(start, HANG),
            "cancel": Reply(start, HANG),
        }.get(prompt.split()[0], prompt)

    with FakeServer(reply) as server:
        print(server.port, flush=True)
        sys.stdin.read()


class Soak:
    def __init__(self, url):
        self.engine = InferClient("m", base_url=url, max_retries=1)
        self.impatient = self.engine.with_options(timeout=Timeout(idle=0.02), max_retries=0)
        self.chance = random.Random(0)
        self.outcomes = collections.Counter()
        self.lock = threading.Lock()

    def prompts(self, count):
        kinds = (self.chance.choice(FAULTS) if self.chance.random() < 0.1 else "echo" for _ in range(count))
        return [f"{kind} {self.chance.getrandbits(64):x} end" for kind in kinds]

    def judge(self, prompt, result):
        """`result` is the text of a whole answer, an error, or None after a cancellation."""
        if prompt.startswith("echo"):
            outcome = "right" if result == prompt else "WRONG"
        elif isinstance(result, InferError):
            outcome = type(result).__name__ if result.partial is None or result.partial.text == prompt else "WRONG"
        else:
            outcome = "cancelled" if result is None and prompt.startswith("cancel") else "WRONG"
        with self.lock:
            self.outcomes[outcome] += 1

    def engine_for(self, *prompts):
        return self.impatient if any(prompt.startswith("stall") for prompt in prompts) else self.engine

    async def in_a_task(self, prompts):
        for number, prompt in enumerate(prompts):
            call = asyncio.create_task(self.one_async(prompt, streamed=number % 2))
            if prompt.startswith("cancel"):
                await asyncio.sleep(number % 5 / 1000)  # before the connection, the headers or the body
                call.cancel()
            await asyncio.wait([call])
            self.judge(prompt, None if call.cancelled() else call.exception() or call.result())

    async def one_async(self, prompt, streamed):
        if streamed:
            return "".join([chunk.text async for chunk in self.engine_for(prompt).stream_async(prompt)])
        return (await self.engine_for(prompt).infer_async(prompt)).text

    def in_a_thread(self, prompts):
        for number, prompt in enumerate(prompts):
            try:
                result = self.one_sync(prompt, streamed=number % 2)
            except InferError as error:
                result = error
            self.judge(prompt, result)

    def one_sync(self, prompt, streamed):
        if prompt.startswith("cancel"):
            with self.engine.stream(prompt) as stream:
                return None if next(stream).text == prompt else "another request's chunk"
        if streamed:
            return "".join(chunk.text for chunk in self.engine_for(prompt).stream(prompt))
        return self.engine_for(prompt).infer(prompt).text

    def as_lists(self, prompts):
        prompts = [prompt.replace("cancel", "cut").replace("stall", "drop") for prompt in prompts]
        for start in range(0, len(prompts), LIST_SIZE):
            try:
                results = self.engine.infer(prompts[start : start + LIST_SIZE])
            except BulkError as error:
                results = error.results
            for prompt, result in zip(prompts[start:], results, strict=False):
                self.judge(prompt, getattr(result, "text", result))

    async def round(self, calls):
        threads = [threading.Thread(target=self.as_lists, args=[self.prompts(calls // 10)])]
        threads += [
            threading.Thread(target=self.in_a_thread, args=[self.prompts(calls * 3 // 10 // THREADS)])
            for _ in range(THREADS)
        ]
        for thread in threads:
            thread.start()
        await asyncio.gather(*(self.in_a_task(self.prompts(calls * 6 // 10 // TASKS)) for _ in range(TASKS)))
        while any(thread.is_alive() for thread in threads):
            await asyncio.sleep(0.05)
        await asyncio.sleep(1.5)  # longer than an idle loop thread stays


async def main(url, calls):
    soak, process, readings = Soak(url), psutil.Process(), []
    print("   calls  memory MB  sockets  threads  tasks")
    for _ in range(ROUNDS):
        await soak.round(calls // ROUNDS)
        gc.collect()
        sockets = len(process.net_connections())
        readings.append((process.memory_info().rss / 1e6, sockets, process.num_threads(), len(asyncio.all_tasks())))
        print("{:8} {:10.1f} {:8} {:8} {:6}".format(soak.outcomes.total(), *readings[-1]), flush=True)
    print(dict(soak.outcomes.most_common()))
    first, last = readings[1], readings[-1]
    flat = last[0] <= first[0] * 1.05 and last[1] <= TASKS + THREADS and last[2:] == first[2:]
    return 0 if flat and not soak.outcomes["WRONG"] else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200_000)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve()
    else:
        with running("benchmarks.soak", "--serve") as url:
            sys.exit(asyncio.run(main(url, arguments.calls)))
