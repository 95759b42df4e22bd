"""Fuzz one target with atheris: python -m tests.fuzz reply -max_total_time=60

An input that fails is written to regressions/, where the ordinary test run replays it.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["infermux"]):
    from tests.fuzz.targets import TARGETS
    from tests.support.wire import DONE, END, delta, event, text, tool_piece, whole

CALL = {"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": "{"}}
LOGPROBS = {"content": [{"token": "a", "logprob": -1, "bytes": [97], "top_logprobs": [{"token": "b", "logprob": -2}]}]}
LISTS = {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": [{"a": -1}], "text_offset": [0]}
USAGE = {"prompt_tokens": 1, "prompt_tokens_details": {"cached_tokens": 1}, "completion_tokens_details": {}}
DOCUMENTS = [
    whole({"content": [{"type": "text", "text": "a"}], "tool_calls": [CALL], "reasoning": "r"}, usage=USAGE, id="i"),
    {"choices": [{"index": 0, "delta": {"content": "a", "refusal": "b", "x": {"y": "z"}}, "logprobs": LOGPROBS}]},
    {"choices": [{"text": "<think>a", "logprobs": LISTS, "finish_reason": "stop"}], "created": 1, "model": "m"},
    {"error": {"code": 429, "message": "m", "details": [{"retryDelay": "1s", "violations": [{"quotaId": "a"}]}]}},
]
SEEDS = [
    text("<think>r</think> a") + b": ping\r\nevent: x\rdata\n\n" + END,
    tool_piece(**CALL) + tool_piece(function={"arguments": "}"}) + delta({"function_call": {"name": "g"}}) + DONE,
    b" <think>r</think>\na",
    *(json.dumps(document).encode() for document in DOCUMENTS),
    *(event(document) * 2 + END for document in DOCUMENTS),
]
ODD_VALUES = [
    None,
    True,
    -1,
    1.5,
    1e400,
    float("nan"),
    2**70,
    "",
    "x",
    "\ud83d",
    "\ude00",
    [],
    [None],
    [[]],
    {},
    {"a": 1},
]


def mutate(data, max_size, seed):
    """Byte changes mostly break the JSON, so half the time one value in it is replaced instead."""
    chance = random.Random(seed)
    lines = data[2:].split(b"\n")
    position = chance.randrange(len(lines))
    prefix, brace, rest = lines[position].partition(b"{")
    try:
        node = document = json.loads(brace + rest)
    except (ValueError, RecursionError):
        node = None
    if not node or chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    while True:
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and chance.random() < 0.8):
            break
        node = node[key]
    node[key] = chance.choice(ODD_VALUES)
    lines[position] = prefix + json.dumps(document).encode()
    return (data[:2] + b"\n".join(lines))[:max_size]


name = sys.argv.pop(1)
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(SEEDS):
        Path(corpus, str(number)).write_bytes((b"\3\0" if name == "reply" else b"\3") + seed)
    artifacts = f"-artifact_prefix={Path(__file__).parent}/regressions/{name}-"
    atheris.Setup([*sys.argv, corpus, artifacts, "-max_len=2000"], TARGETS[name], custom_mutator=mutate)
    atheris.Fuzz()
