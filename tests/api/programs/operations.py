"""A service built from the first-party plugins."""

from typing import assert_type

from ray.data import Dataset
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

import infermux_ray
from infermux import ChatCompletionResponse, InferEngine, InferRequest
from infermux_anthropic import Anthropic
from infermux_bench import Concurrency, Rate, Report, Stats, Synthetic, bench
from infermux_gemini import Gemini
from infermux_hosts import Azure
from infermux_local import Ollama
from infermux_openai import OpenAI
from infermux_otel import Telemetry
from infermux_serve import Policy, create_app, read_chat, read_json, respond
from infermux_together import Together
from infermux_vllm import VLLM


def providers() -> list[InferEngine]:
    assert_type(OpenAI("m", organization="ours").options.organization, str | None)
    assert_type(Ollama("m", num_ctx=4096).with_options(timeout=5), Ollama)
    assert_type(VLLM(hooks=[Telemetry(capture_content=True)]).infer("Why?"), ChatCompletionResponse)
    Telemetry(capture=True)  # type: ignore[call-arg]
    return [Anthropic("m"), Gemini("m"), Azure("m"), Together("m")]


def serving(engine: InferEngine) -> None:
    assert_type(create_app({"small": engine}, keys=["key"], policy=Policy(max_choices=1)), Starlette)
    create_app("vllm")  # type: ignore[arg-type]


async def a_route(engine: InferEngine, request: Request) -> Response:
    ask = read_chat(await read_json(request))
    assert_type(ask.requests, list[InferRequest])
    return respond(engine, ask)


def load_testing(engine: InferEngine) -> None:
    report = bench(engine, [Concurrency(4), Rate(2, poisson=True)], Synthetic(output_tokens=16), requests=16)
    assert_type(report, Report)
    assert_type(report.runs[0].ttft_ms, Stats | None)
    bench(engine, 4)  # type: ignore[arg-type]
    bench(engine, Concurrency(4), request=16)  # type: ignore[call-arg]


def on_a_cluster(rows: Dataset) -> None:
    assert_type(infermux_ray.run(rows, "vllm", checkpoint=None, template="{review}"), Dataset)
    infermux_ray.run(rows, "vllm", checkpoint=None, output="out.csv")  # type: ignore[call-arg]
