"""How true the figures of `infermux bench` are: python -m benchmarks.bench_accuracy scripted | peer ...

`scripted` reads a server whose delays and capacity are known, in a process of its own, and must be within 5%.
`peer` puts the same prompts on one llama.cpp server with bench and with GuideLLM, and must be within 10%. The two take
turns to go first, each figure is the median of the rounds, and the server's prompt cache is off.
The server's own log shows whether a difference is the tools' or the server's. The exit status is 1 if a figure is out.
"""

import argparse
import asyncio
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import instant_server
from infermux import InferClient
from infermux_bench import Concurrency, Limits, Rate, Sweep, Synthetic, bench
from infermux_bench.words import WORDS
from tests.live.servers import Server

TTFT, ITL, TOKENS, THOUGHTS = 200, 20, 21, 5
LATENCY = TTFT + ITL * (TOKENS - 1)
SLOTS = 12
"""Of the model "queued". Any other model has no limit."""
PROMPT_TOKENS, OUTPUT_TOKENS, STREAMS = 32, 12, (1, 4)
COLUMNS = {
    "ttft_ms": "First token, ms",
    "ttfat_ms": "First answer token, ms",
    "itl_ms": "Inter-token, ms",
    "latency_ms": "Latency, ms",
    "requests_per_s": "Requests/s",
    "output_tokens_per_s": "Tokens/s",
}
"""Time per output token and the token counts are compared too, and count toward the largest difference."""


def event(data):
    text = b"data: %b\n\n" % (data if isinstance(data, bytes) else json.dumps(data).encode())
    return b"%x\r\n%b\r\n" % (len(text), text)


def delta(reason=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": reason}]})


HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
PIECES = [delta(reasoning_content=" hm")] * THOUGHTS + [delta(content=" word")] * (TOKENS - THOUGHTS)
PIECES[-1] += delta("length") + event({"choices": [], "usage": {"prompt_tokens": 8, "completion_tokens": TOKENS}})
PIECES[-1] += event(b"[DONE]") + b"0\r\n\r\n"


class Scripted(instant_server.Connection):
    free_at = [0.0] * SLOTS

    def answer(self, body):
        if not body:
            return self.transport.write(instant_server.json_reply({"data": [{"id": "free"}, {"id": "queued"}]}))
        loop = asyncio.get_running_loop()
        start = loop.time()
        if b'"queued"' in body:
            slot = self.free_at.index(min(self.free_at))
            start = max(start, self.free_at[slot])
            self.free_at[slot] = start + LATENCY / 1000
        self.transport.write(HEAD + delta(role="assistant", content=""))
        # Each from the start, so that the timer's lateness does not add up.
        for place, piece in enumerate(PIECES):
            loop.call_at(start + (TTFT + ITL * place) / 1000, self.write, piece)
        return None

    def write(self, piece):
        if not self.transport.is_closing():
            self.transport.write(piece)


def scripted(_):
    rows, prompts = [], Synthetic(prompt_tokens=8, output_tokens=TOKENS)
    known = {"ttft_ms": TTFT, "ttfat_ms": TTFT + ITL * THOUGHTS, "itl_ms": ITL, "tpot_ms": ITL, "latency_ms": LATENCY}
    loads = {
        "One at a time": (Concurrency(1), 5),
        "Concurrency 64": (Concurrency(64), 640),
        "Constant 50/s": (Rate(50), 150),
        "Poisson 50/s": (Rate(50, poisson=True), 150),
    }
    with instant_server.running("benchmarks.bench_accuracy", "serve") as url, InferClient(base_url=url) as engine:
        for name, (load, requests) in loads.items():
            [run] = bench(engine.with_options(model="free"), load, prompts, requests=requests, seed=0).runs
            assert run.successes == requests, run.error_kinds
            for warning in run.warnings:
                print(f"{name}: {warning}\n")
            rows += [(name, metric, value, getattr(run, metric).p50) for metric, value in known.items()]
            if run.concurrency:
                rate = run.concurrency / LATENCY * 1000
                rows.append((name, "requests_per_s", rate, run.requests_per_s))
                rows.append((name, "output_tokens_per_s", rate * TOKENS, run.output_tokens_per_s))
        queued = engine.with_options(model="queued")
        [found] = bench(queued, Sweep(), prompts, limits=Limits(ttft_ms=TTFT * 1.25), duration=4).sweeps
        rows.append((f"Sweep, {SLOTS} slots", "requests_per_s", SLOTS / LATENCY * 1000, found.highest_rate or 0))
    return show("Script", rows, 0.05)


def peer(arguments):
    figures, logged = (defaultdict(lambda: defaultdict(list)) for _ in range(2))
    with tempfile.TemporaryDirectory() as name, llama_server(folder := Path(name), arguments) as server:
        chance, prompts = random.Random(0), folder / "prompts.jsonl"
        texts = [" ".join(chance.choices(WORDS, k=PROMPT_TOKENS)) for _ in range(arguments.requests)]
        lines = [json.dumps({"prompt": text, "output_tokens_count": OUTPUT_TOKENS}) + "\n" for text in texts]
        prompts.write_text("".join(lines * len(STREAMS)))
        with InferClient(base_url=server.url, proxy=False) as engine:
            engine.infer(texts[:2], {"max_tokens": 4})  # pages the weights in
        for number in range(arguments.rounds):
            for tool in (with_guidellm, with_bench)[:: -1 if number % 2 else 1]:
                runs, count = list(tool(server.url, prompts, arguments)), arguments.requests
                gaps = logged_gaps(folder)[-count * len(STREAMS) :]
                for place, (streams, found) in enumerate(zip(STREAMS, runs, strict=True)):
                    logged[streams][tool].append(statistics.mean(gaps[place * count : (place + 1) * count]))
                    for metric, value in found.items():
                        figures[f"Concurrency {streams}", metric][tool].append(value)
    rows = [
        (*key, statistics.median(by_tool[with_guidellm]), statistics.median(by_tool[with_bench]))
        for key, by_tool in figures.items()
    ]
    spread = max(max(values) / min(values) - 1 for by_tool in figures.values() for values in by_tool.values())
    print(f"From round to round, one tool's own figures differed by up to {spread:.0%}.\n")
    for streams, by_tool in logged.items():
        ours, theirs = (figure(statistics.median(by_tool[tool])) for tool in (with_bench, with_guidellm))
        print(f"By the server's own log, inter-token ms at concurrency {streams} were {ours} / {theirs}.\n")
    return show("GuideLLM", rows, 0.10)


def logged_gaps(folder):
    """Each request's mean gap by llama.cpp's own clock, which starts at the first token."""
    [log] = folder.glob("*.log")
    found = re.findall(r"(?<!prompt) eval time = +([\d.]+) ms / +(\d+) tokens", log.read_text(errors="replace"))
    return [float(ms) / (int(tokens) - 1) for ms, tokens in found if int(tokens) > 1]


def llama_server(folder, arguments):
    server = Server(folder, "/health")
    server.command = [
        *(arguments.llama_server, "--model", arguments.gguf, "--alias", "smol", "--offline"),
        *("--host", "127.0.0.1", "--port", str(server.port), "--ctx-size", "2048", "--parallel", "2"),
        *("--threads", "1", "--no-cache-prompt", "--cache-ram", "0"),
    ]
    return server


def output_of(*command, cwd):
    """With no proxy, no telemetry, no model hub and no config file."""
    switches = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    environment = {"PATH": os.environ["PATH"], "HOME": str(cwd), **switches}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def with_bench(url, prompts, arguments):
    written = output_of(
        *(sys.executable, "-m", "infermux", "bench", prompts, "-m", "llamacpp:smol", "--base-url", url, "--json"),
        *("--concurrency", ",".join(map(str, STREAMS)), "--requests", arguments.requests),
        *("--max-tokens", OUTPUT_TOKENS, "--set", "ignore_eos=true"),
        cwd=prompts.parent,
    )
    for run in json.loads(written)["runs"]:
        assert run["successes"] == arguments.requests
        means = ("latency_ms", "ttft_ms", "itl_ms", "prompt_tokens", "output_tokens")
        rates = ("requests_per_s", "output_tokens_per_s")
        yield {name: run[name]["mean"] for name in means} | {name: run[name] for name in rates}


def with_guidellm(url, prompts, arguments):
    path = prompts.with_name("guidellm.json")
    output_of(
        *(arguments.guidellm, "run", "--backend", f"kind=openai_http,target={url},model=smol", "--disable-console"),
        *("--profile", json.dumps({"kind": "concurrent", "streams": STREAMS})),
        *("--constraint", f"kind=max_requests,count={arguments.requests}"),
        *("--data", f"kind=json_file,path={prompts}", "--output", f"kind=json,path={path}"),
        *("--tokenizer", f"kind=huggingface_auto,model={arguments.tokenizer}"),
        cwd=prompts.parent,
    )
    names = {
        "latency_ms": "request_latency",
        "ttft_ms": "time_to_first_token_ms",
        "itl_ms": "inter_token_latency_ms",
        "prompt_tokens": "prompt_token_count",
        "output_tokens": "output_token_count",
        "requests_per_s": "requests_per_second",
        "output_tokens_per_s": "output_tokens_per_second",
    }
    for run in json.loads(path.read_text())["benchmarks"]:
        assert run["metrics"]["request_totals"]["successful"] == arguments.requests
        found = {ours: run["metrics"][theirs]["successful"]["mean"] for ours, theirs in names.items()}
        yield found | {"latency_ms": found["latency_ms"] * 1000}


def show(reference, rows, tolerance):
    """A line for each load. A cell has what bench read, and then what it should have."""
    cells, differences = defaultdict(dict), defaultdict(list)
    for load, metric, expected, measured in rows:
        cells[load][metric] = f"{figure(measured)} / {figure(expected)}"
        differences[load].append(abs(measured / expected - 1))
    print(f"| Against | Load | {' | '.join(COLUMNS.values())} | Largest difference |")
    print("|---" * (len(COLUMNS) + 3) + "|")
    for load, found in cells.items():
        line = " | ".join(found.get(metric, "") for metric in COLUMNS)
        print(f"| {reference} | {load} | {line} | {max(differences[load]):.1%} |")
    worst = max(map(max, differences.values()))
    print(f"\nThe largest difference is {worst:.1%}, and the target is {tolerance:.0%}.\n")
    return int(worst > tolerance)


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    parts.add_parser("serve").set_defaults(run=lambda _: asyncio.run(instant_server.serve(Scripted)))
    parts.add_parser("scripted").set_defaults(run=scripted)
    against = parts.add_parser("peer")
    against.set_defaults(run=peer)
    against.add_argument("--guidellm", required=True, type=os.path.abspath, help="the program, in its own environment")
    against.add_argument("--gguf", required=True, type=os.path.abspath)
    against.add_argument("--tokenizer", required=True, type=os.path.abspath, help="the model's folder, for GuideLLM")
    against.add_argument("--llama-server", default="llama-server")
    against.add_argument("--requests", type=int, default=6)
    against.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    sys.exit(arguments.run(arguments))


if __name__ == "__main__":
    main()
