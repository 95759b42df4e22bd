"""Servers with a hidden capacity, and a run against one, on a simulated clock."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass, field

from infermux.limits.window import Window

MOST = 2048


@dataclass
class Server:
    """Works on `slots` requests at once and queues the rest. A mean answer takes `latency` seconds when alone."""

    latency: float = 1.0
    slots: float = math.inf
    refuses_past: float = math.inf
    rate: float = math.inf
    burst: float = 1
    """The requests that a rate limit lets through at once, or 0 if it counts fixed one-second windows."""
    random_refusals: float = 0
    retry_after: float | None = None
    half_speed_at: float = math.inf
    """The size of the batch in which each answer takes twice as long."""
    noise: float = 0.2
    """The spread of the part of an answer's time that its tokens do not explain."""
    changes: dict = field(default_factory=dict)
    """From a time to the attributes that are set then."""

    def speed(self, busy):
        return 1 / self.latency / (1 + busy / self.half_speed_at)

    @property
    def capacity(self):
        """Answers a second."""
        busy = min(self.slots, self.refuses_past, MOST)
        return min(busy * self.speed(busy), self.rate) if self.random_refusals < 1 else 0


class Run:
    """Keeps a window full for `seconds`, as the limiter does."""

    def __init__(self, server, seconds, seed, timeout=1200):
        self.server, self.chance, self.window, self.timeout = server, random.Random(seed), Window(MOST), timeout
        self.now = self.next_start = self.progress = self.possible = self.work = 0.0
        self.budget, self.budget_at = server.burst, 0.0
        self.queue, self.busy, self.events, self.order = [], [], [], itertools.count()
        self.in_flight = self.answers = self.refusals = self.timeouts = self.most_in_flight = 0
        for time, change in server.changes.items():
            self.at(time, vars(server).update, change)
        while self.now < seconds / 5:
            self.step(seconds / 5)
        early_work, early_possible = self.work, self.possible
        while self.now < seconds:
            self.step(seconds)
        self.share = self.work / self.possible
        self.settled_share = (self.work - early_work) / (self.possible - early_possible)
        self.refused = self.refusals / (self.refusals + self.answers)

    def at(self, time, action, *arguments):
        heapq.heappush(self.events, (time, next(self.order), action, arguments))

    def step(self, end):
        while self.in_flight < self.window.places and self.now >= self.next_start:
            self.in_flight += 1
            self.next_start = self.now + self.window.started(self.now, in_flight=self.in_flight)
            self.at(self.now + self.chance.uniform(0.001, 0.002), self.arrive, self.now, self.in_flight)
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        while self.queue and len(self.busy) < self.server.slots:
            length = self.chance.lognormvariate(-0.18, 0.6)
            work = length * self.chance.lognormvariate(-(self.server.noise**2) / 2, self.server.noise)
            heapq.heappush(self.busy, (self.progress + work, 200 * length, work, *self.queue.pop(0)))
        speed = self.server.speed(len(self.busy))
        finish = self.now + (self.busy[0][0] - self.progress) / speed if self.busy else math.inf
        event = self.events[0][0] if self.events else math.inf
        until = min(finish, event, self.next_start if self.next_start > self.now else end, end)
        self.progress += (until - self.now) * speed
        self.possible += (until - self.now) * self.server.capacity
        if self.server.rate == math.inf and self.server.capacity:
            self.work += (until - self.now) * speed * len(self.busy)
        self.now = until
        if until == finish:
            self.answer(*heapq.heappop(self.busy)[1:])
        elif until == event:
            _, _, action, arguments = heapq.heappop(self.events)
            action(*arguments)

    def arrive(self, sent, load):
        server = self.server
        if server.burst:
            self.budget = min(self.budget + (self.now - self.budget_at) * min(server.rate, 1e12), server.burst)
        elif int(self.now + 0.5) != int(self.budget_at + 0.5) or not self.budget_at:
            self.budget = server.rate
        self.budget_at = self.now
        is_full = len(self.busy) + len(self.queue) >= server.refuses_past
        if is_full or self.budget < 1 or self.chance.random() < server.random_refusals:
            self.at(self.now + server.latency / 50, self.refuse, load)
        else:
            self.budget -= 1
            self.work += server.rate < math.inf
            self.queue.append((sent, load))

    def refuse(self, load):
        wait = self.server.retry_after
        self.window.refused(self.now, wait, load=load, in_flight=self.in_flight)
        self.in_flight, self.refusals = self.in_flight - 1, self.refusals + 1
        self.next_start = max(self.next_start, self.now + (wait or 0))

    def answer(self, tokens, work, sent, load):
        if self.now - sent > self.timeout:
            self.timeouts += 1
            self.window.timed_out(self.now, self.now - sent)
        else:
            self.answers += 1
            self.window.answered(self.now, self.now - sent, tokens, load=load, in_flight=self.in_flight)
        self.in_flight -= 1
