"""One client in a process of its own, so that no other's modules, threads or garbage count against it.

Each line on stdin names a load, and is answered with the CPU seconds of one request or chunk, over all threads.
"""

import asyncio
import faulthandler
import os
import sys
import time

from benchmarks.client_cpu import clients
from benchmarks.client_cpu.plan import LOADS

TURN_SECONDS = 0.1
HUNG_SECONDS = 180


class Turn:
    """Repeats a load until `seconds` of CPU are spent, and at least once."""

    def __init__(self, client, load, seconds):
        self.call, self.load, self.seconds = getattr(client, load.method), load, seconds
        self.expected = load.text

    def run(self):
        for _ in self._repeats():
            self._check(self.call(self.load.prompt))
        return self.cost

    async def run_async(self):
        lanes = range(self.load.lanes)
        for _ in self._repeats():
            await (asyncio.gather(*[self._lane() for _ in lanes]) if len(lanes) > 1 else self._lane())
        return self.cost

    async def _lane(self):
        for _ in range(self.load.calls):
            self._check(await self.call(self.load.prompt))

    def _check(self, text):
        if text != self.expected:
            raise ValueError(f"a wrong reply to {self.load.prompt!r}, of {len(text or '')} characters: {text!r:.80}")

    def _repeats(self):
        count, spent, start = 0, -1, time.process_time()
        while spent < self.seconds:
            yield
            count, spent = count + 1, time.process_time() - start
        self.cost = spent / (count * self.load.units)


class Worker:
    def __init__(self, driver, url):
        self.driver, self.url, self.runner = getattr(clients, driver), url, asyncio.Runner()
        self.clients = {}

    def measure(self, load):
        self._run(load.brief(), 0)  # connections may have expired, and caches cooled, since the last turn
        return self._run(load, TURN_SECONDS)

    def _run(self, load, seconds):
        # A sync call is made with no loop running, as in a plain script.
        return self.runner.run(self._run_async(load, seconds)) if load.asynchronous else self._turn(load, seconds).run()

    async def _run_async(self, load, seconds):
        return await self._turn(load, seconds).run_async()

    def _turn(self, load, seconds):
        if load.asynchronous not in self.clients:
            self.clients[load.asynchronous] = self.driver(self.url, load.asynchronous)
        return Turn(self.clients[load.asynchronous], load, seconds)


def main():
    answers, sys.stdout = sys.stdout, sys.stderr  # a library may print
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
        print(worker.measure(LOADS[line.strip()]), file=answers, flush=True)
        faulthandler.cancel_dump_traceback_later()
    os._exit(0)  # not every library can be closed quietly


if __name__ == "__main__":
    main()
