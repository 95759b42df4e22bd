"""A server with a capacity that it does not state: a number of requests at once, or a rate with a second's burst.

Each answer takes from half to one and a half times the latency. The model "tally" reports what it has seen of the
requests that ask it to classify.
"""

import asyncio
import json
import random
import sys
import time

from benchmarks.instant_server import ANSWER, Connection, json_reply, serve


class Capacity:
    def __init__(self, kind, limit, latency, retry_after):
        self.is_rate, self.limit, self.latency = kind == "rate", float(limit), float(latency)
        header = b"retry-after: %b\r\n" % retry_after.encode() if float(retry_after) else b""
        self.refusal = json_reply({"error": {"message": "too many requests"}}, 429, header)
        self.free, self.refilled = self.limit, time.monotonic()
        self.answered = self.refused = 0
        self.first = self.last = None
        self.chance = random.Random(0)

    def take(self, transport):
        now = time.monotonic()
        self.first = self.first or now
        if self.is_rate:
            self.free, self.refilled = min(self.free + (now - self.refilled) * self.limit, self.limit), now
        if self.free < 1:
            self.refused += 1
            transport.write(self.refusal)
        else:
            self.free -= 1
            asyncio.get_running_loop().call_later(self.latency * self.chance.uniform(0.5, 1.5), self._end, transport)

    def _end(self, transport):
        self.free += not self.is_rate
        self.answered, self.last = self.answered + 1, time.monotonic()
        transport.write(ANSWER)

    def tally(self):
        figures = {"answered": self.answered, "refused": self.refused, "seconds": self.last - self.first}
        return json_reply({"choices": [{"message": {"content": json.dumps(figures)}}]})


class Limited(Connection):
    def answer(self, body):
        if b"Classify" in body:
            capacity.take(self.transport)
        else:
            self.transport.write(capacity.tally() if b'"tally"' in body else ANSWER)


if __name__ == "__main__":
    capacity = Capacity(*sys.argv[1:])
    asyncio.run(serve(Limited))
