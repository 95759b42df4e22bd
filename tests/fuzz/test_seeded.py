"""The fuzzer's targets, on input that is close to valid and so reaches the parsers' short cuts."""

import random

from tests.fuzz.targets import sse

LINES = [b"data: {}", b"data: a", b"data: ", b"data:  ", b"data:b", b"event: error", b": ping", b"data: " + b"x" * 200]


def test_events_are_the_same_whole_and_split():
    rng = random.Random(0)
    for _ in range(3000):
        endings = rng.choice([[b"\n\n"], [b"\n\n"] * 5 + [b"\n", b"\r\n\r\n", b"\r", b"\n\n\n"]])
        sse(rng.randbytes(1) + b"".join(rng.choice(LINES) + rng.choice(endings) for _ in range(rng.randint(1, 5))))
