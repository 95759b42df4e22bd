"""A study that labels many prompts."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Unpack, assert_type

from infermux import (
    Batches,
    BatchInfo,
    BatchResult,
    BulkError,
    Cache,
    ChatCompletionResponse,
    ChooseMethod,
    Conversation,
    Decision,
    ErrorGroup,
    FileInfo,
    Files,
    InferEngine,
    InferError,
    InferRequest,
    Result,
    RunOptions,
    RunSummary,
    Transcript,
    Turn,
    choose,
    choose_async,
    converse,
    converse_async,
    infer_iter,
    infer_iter_async,
    read_requests,
    run,
    run_async,
)


def choosing(engine: InferEngine, method: ChooseMethod) -> None:
    assert_type(choose(engine, "Good?", ["yes", "no"], method="first_token"), Decision)
    assert_type(choose(engine, "Stars?", range(1, 6), method=method).probabilities, dict[str, float])
    assert_type(choose(engine, ["Good?", "Red?"], ["yes", "no"]), list[Decision])
    assert_type(choose(engine, ["Good?", "Red?"], [["yes", "no"], ["red", "blue"]]), list[Decision])
    choose(engine, "Good?", ["yes", "no"], method="guess")  # type: ignore[call-overload]
    choose(engine, "Good?", ["yes", "no"], temperature=0)  # type: ignore[call-overload]


def conversing(engine: InferEngine) -> None:
    assert_type(converse(engine, ["Hello", Turn("Good?", options=["yes", "no"])]), Transcript)
    assert_type(converse(engine, Conversation(["Hello"], system="Be brief.")), Transcript)
    assert_type(converse(engine, [["Hello"], Conversation(["Hello"])]), list[Transcript])
    assert_type(converse(engine, ["Hello"]).answers[0], ChatCompletionResponse | Decision)
    assert_type(converse(engine, [{"role": "user", "content": "Hello"}]), Transcript)
    assert_type(converse(engine, {"turns": ["Hello"]}), Transcript)
    converse(engine, ["Hello"], speakers="AB")  # type: ignore[call-overload]


def iterating(engine: InferEngine, failure: BulkError) -> None:
    assert_type(next(read_requests("rows.csv", template="{review}")), InferRequest)
    for result in infer_iter(engine, read_requests("rows.csv"), ordered=False):
        assert_type(result.request, InferRequest)
        assert_type(result.response, ChatCompletionResponse | None)
        assert_type(result.error, InferError | None)
    assert_type(failure.errors, dict[int, InferError])
    print(failure.results[0].text)  # type: ignore[union-attr]


def running(engine: InferEngine) -> None:
    summary = run(engine, Path("rows.csv"), output="out.csv", template="{review}", cache={})
    assert_type(summary.records(), list[dict[str, Any]])
    assert_type(summary.cost, float | None)
    assert_type(summary.errors, list[ErrorGroup])
    run(engine, [{"review": "Good."}], outptu="out.csv")  # type: ignore[call-arg]
    run(engine, "rows.csv", max_cost="5")  # type: ignore[arg-type]


def wrapping(engine: InferEngine, shared: Cache, **options: Unpack[RunOptions]) -> RunSummary:
    options["cache"] = shared
    return run(engine, "rows.csv", **options)


def batching(engine: InferEngine) -> None:
    batches = Batches(engine)
    batch = batches.create(["Why?"], {"max_tokens": 5}, completion_window="24h")
    assert_type(batches.wait(batch.id), BatchInfo)
    assert_type(next(batches.results(batch)), BatchResult)
    assert_type(Files(engine).upload(b"{}"), FileInfo)
    print(next(batches.results(batch)).response.text)  # type: ignore[union-attr]
    batches.create(["Why?"], window="24h")  # type: ignore[call-arg]
    Files(engine).list(order="newest")  # type: ignore[arg-type]


async def awaiting(engine: InferEngine, prompts: AsyncIterator[str]) -> None:
    assert_type(await choose_async(engine, "Good?", ["yes", "no"]), Decision)
    assert_type(await choose_async(engine, ["Good?"], ["yes", "no"]), list[Decision])
    assert_type(await converse_async(engine, ["Hello"]), Transcript)
    assert_type(await converse_async(engine, [["Hello"]]), list[Transcript])
    assert_type(await run_async(engine, "rows.csv"), RunSummary)
    async for result in infer_iter_async(engine, prompts):
        assert_type(result, Result[str])
    async for outcome in Batches(engine).results_async("id"):
        assert_type(outcome, BatchResult)
