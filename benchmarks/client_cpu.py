"""The client's CPU time per request and per chunk, beside its peers': python -m benchmarks.client_cpu

The server is in another process and answers at once. The clients take turns in each round, and each figure is the
median of the rounds. Every client must give the right text.
"""

import argparse
import asyncio
import contextlib
import statistics
import subprocess
import sys
import time
from collections import defaultdict

import aiohttp
import openai
import orjson

import infermux
from benchmarks.instant_server import running

MESSAGES = [{"role": "user", "content": "Why is the sky blue?"}]
CHUNKS = 200
STREAMED = f"chunks-{CHUNKS}"


class Infermux:
    def __init__(self, url):
        self.engine = infermux.InferClient(base_url=url, api_key="sk-benchmark")

    async def async_request(self):
        return (await self.engine.infer_async(MESSAGES, model="m")).text

    async def async_chunk(self):
        return "".join([chunk.text async for chunk in self.engine.stream_async(MESSAGES, model=STREAMED)])

    async def sync_request(self):
        return self.engine.infer(MESSAGES, model="m").text

    async def sync_chunk(self):
        return "".join([chunk.text for chunk in self.engine.stream(MESSAGES, model=STREAMED)])


class OpenAIAsync:
    def __init__(self, client):
        self.create = client.chat.completions.create

    async def async_request(self):
        return (await self.create(model="m", messages=MESSAGES)).choices[0].message.content

    async def async_chunk(self):
        stream = await self.create(model=STREAMED, messages=MESSAGES, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices])


class OpenAISync:
    def __init__(self, client):
        self.create = client.chat.completions.create

    async def sync_request(self):
        return self.create(model="m", messages=MESSAGES).choices[0].message.content

    async def sync_chunk(self):
        stream = self.create(model=STREAMED, messages=MESSAGES, stream=True)
        return "".join([chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices])


class Bare:
    """aiohttp and orjson with no checks, types or assembly: the floor."""

    def __init__(self, session, url):
        self.session, self.url = session, f"{url}/chat/completions"

    def _post(self, **body):
        headers = {"content-type": "application/json", "authorization": "Bearer sk-benchmark"}
        return self.session.post(self.url, data=orjson.dumps({"messages": MESSAGES, **body}), headers=headers)

    async def async_request(self):
        async with self._post(model="m") as response:
            return orjson.loads(await response.read())["choices"][0]["message"]["content"]

    async def async_chunk(self):
        parts, rest = [], b""
        async with self._post(model=STREAMED, stream=True) as response:
            async for data in response.content.iter_any():
                *events, rest = (rest + data).split(b"\n\n")
                for event in events:
                    if event != b"data: [DONE]" and (choices := orjson.loads(event[6:])["choices"]):
                        parts.append(choices[0]["delta"].get("content", ""))
        return "".join(parts)


async def cpu_per_unit(call, kind, seconds):
    """In microseconds."""
    count, start = 0, time.process_time()
    while (spent := time.process_time() - start) < seconds:
        text = await call()
        assert text == " word" * CHUNKS if "chunk" in kind else text.startswith("The sky")
        count += CHUNKS if "chunk" in kind else 1
    return spent / count * 1e6


async def measure_calls(url, rounds, samples):
    async with contextlib.AsyncExitStack() as stack:
        enter, keys = stack.enter_async_context, {"base_url": url, "api_key": "sk-benchmark"}
        clients = {
            "infermux": Infermux(url),
            "openai on aiohttp": OpenAIAsync(
                await enter(openai.AsyncOpenAI(**keys, http_client=openai.DefaultAioHttpClient()))
            ),
            "openai on httpx": OpenAIAsync(await enter(openai.AsyncOpenAI(**keys))),
            "openai": OpenAISync(stack.enter_context(openai.OpenAI(**keys))),
            "bare aiohttp": Bare(await enter(aiohttp.ClientSession()), url),
        }
        for kind in ("async_request", "async_chunk", "sync_request", "sync_chunk"):
            calls = {name: getattr(client, kind) for name, client in clients.items() if hasattr(client, kind)}
            for call in calls.values():
                await call()
            for _ in range(rounds):
                for name, call in calls.items():
                    samples[kind.replace("_", " ")][name].append(await cpu_per_unit(call, kind, 0.2))


def measure_start(url, rounds, samples):
    programs = {
        "import": {"infermux": "import infermux", "openai": "import openai"},
        "first sync reply": {
            "infermux": f"import infermux; infermux.InferClient('m', base_url={url!r}).infer('hi')",
            "openai": f"import openai; openai.OpenAI(base_url={url!r}, api_key='k').chat.completions.create("
            f"model='m', messages={MESSAGES})",
        },
    }
    for _ in range(rounds):
        for kind, sources in programs.items():
            for name, source in sources.items():
                timed = f"import time; start = time.process_time(); {source}; print(time.process_time() - start)"
                samples[kind][name].append(float(subprocess.check_output([sys.executable, "-c", timed])) * 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds, samples = parser.parse_args().rounds, defaultdict(lambda: defaultdict(list))
    with running() as url:
        asyncio.run(measure_calls(url, rounds, samples))
        measure_start(url, rounds, samples)
    print(f"Python {sys.version.split()[0]}, openai {openai.__version__}, aiohttp {aiohttp.__version__}")
    for kind, by_client in samples.items():
        medians = {name: statistics.median(values) for name, values in by_client.items()}
        print(kind)
        for name, median in medians.items():
            print(f"  {name:20} {median:12,.1f} µs {median / medians['infermux']:9.2f} x infermux")


if __name__ == "__main__":
    main()
