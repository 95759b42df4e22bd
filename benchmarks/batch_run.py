"""A run through provider batches, whose results come back shuffled: python -m benchmarks.batch_run

The client is the command line, in a process of its own. Beside it is the openai SDK, which joins results in memory.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.bulk_run import TEMPLATE, review, write_input
from tests.support.batch_servers.base import KEY
from tests.support.batch_servers.openai import OpenAIServer

MEASURED = """
import atexit, runpy, sys
def report():
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    print(int(peak.split()[1]) * 1024 / 1e6)
atexit.register(report)
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__")
"""


def with_the_sdk(url, source, output):
    import openai

    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
    rows, texts = [json.loads(line) for line in Path(source).read_text().splitlines()], {}
    for start in range(0, len(rows), 50_000):
        lines = [
            {
                "custom_id": str(row["id"]),
                "method": "POST",
                "url": "/v1/chat/completions",
                "body": {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": TEMPLATE.format(**row)}]},
            }
            for row in rows[start : start + 50_000]
        ]
        file = client.files.create(file=("in.jsonl", "\n".join(map(json.dumps, lines)).encode()), purpose="batch")
        job = client.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h")
        while job.status != "completed":
            job = client.batches.retrieve(job.id)
        for result in map(json.loads, client.files.content(job.output_file_id).text.splitlines()):
            texts[result["custom_id"]] = result["response"]["body"]["choices"][0]["message"]["content"]
    Path(output).write_text("".join(json.dumps({**row, "text": texts[str(row["id"])]}) + "\n" for row in rows))


def measure(name, folder, rows):
    source, output, began = folder / "in.jsonl", folder / f"{name}.jsonl", time.monotonic()
    with OpenAIServer() as server:
        ours = ["infermux", "run", source, "-o", output, "--batch", "--template", TEMPLATE, "-m", server.spec]
        ours += ["--base-url", server.url, "--option", f"api_key={KEY}"]
        command = ours if name == "infermux" else ["benchmarks.batch_run", "--sdk", server.url, source, output]
        peak = float(subprocess.check_output([sys.executable, "-c", MEASURED, *command]))
        sizes = [len(job.lines) for job in server.jobs]
    seconds = time.monotonic() - began
    with output.open() as lines:
        for number, line in zip(range(rows), map(json.loads, lines), strict=True):
            assert (line["id"], line["text"]) == (number, f"re: {TEMPLATE.format(review=review(number))}")
    print(f"{name}: {rows:,} rows in order from batches of {sizes}; {seconds:.1f} s, {peak:.0f} MB")
    return seconds, peak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=120_000)
    parser.add_argument("--sdk", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.sdk:
        with_the_sdk(*arguments.sdk)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            write_input(Path(scratch, "in.jsonl"), arguments.rows)
            ours, theirs = (measure(name, Path(scratch), arguments.rows) for name in ("infermux", "openai"))
        print(f"infermux / openai: {ours[0] / theirs[0]:.2f} in time, {ours[1] / theirs[1]:.2f} in memory")
