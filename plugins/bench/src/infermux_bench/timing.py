"""One request, from the moment that it is due to its `Sample`."""

import bisect
import itertools
import time
from collections.abc import Iterator

from infermux import (
    AsyncStream,
    ChatCompletionResponse,
    ChatCompletionStreamResponse,
    ChatMessage,
    InferError,
    InferRequest,
)
from infermux_bench.loads import Limits
from infermux_bench.results import Sample
from infermux_bench.target import Target, setting

_BYTES_PER_TOKEN = 4
_MOST_BYTES_PER_TOKEN = 8
"""Chunks that are longer than this on average hold more than a token each."""
_USUAL_TOKENS = 256


class Stopwatch:
    """The engine notes when it reads each chunk with output, so all that is left to watch for is the answer's start."""

    def __init__(self, target: Target, request: InferRequest, due: float) -> None:
        self.error: InferError | None = None
        self._target, self._request = target, request
        self._due = self._sent = due
        self._stream: AsyncStream | None = None
        self._response: ChatCompletionResponse | None = None
        self._answered: float | None = None
        self._times: list[float] = []
        """Of the chunks with output, in ms from when the request was due."""

    async def run(self) -> None:
        try:
            stream = self._stream = self._target.engine.stream_async(self._request)
            self._sent = time.monotonic()
            async with stream:
                async for chunk in stream:
                    if self._answered is None and _begins_answer(chunk):
                        self._answered = time.monotonic()
                self._response = stream.response
        except InferError as error:
            self.error = error

    def sample(self, index: int, run_began: float, limits: Limits | None) -> Sample:
        """Call it as soon as `run` has ended or has been cancelled."""
        sample = Sample(
            index=index,
            id=self._request.id,
            outcome="error" if self.error else "success" if self._response else "unfinished",
            start_s=self._due - run_began,
            slip_ms=self._ms(self._sent),
            latency_ms=self._ms(time.monotonic()),
            asked_prompt_tokens=self._target.asked_prompt_tokens,
            asked_output_tokens=setting(self._target.engine, self._request, "max_tokens"),
        )
        if self._stream is not None:
            reply = self._stream.partial
            sample.finish_reason, sample.attempts = reply.finish_reason, reply.timings.attempts
            sample.provider, sample.request_id = reply.provider, reply.request_id
            self._add_times(sample, reply)
            self._add_tokens(sample, reply)
        if (error := self.error) is not None:
            sample.error, sample.status, sample.message = type(error).__name__, error.status, error.message
            sample.provider, sample.request_id = error.provider, error.request_id
        sample.good = None if limits is None else self._is_good(sample, limits)
        return sample

    def gaps(self) -> Iterator[float]:
        """After `sample`: the ms from each chunk with output to the next."""
        return (later - earlier for earlier, later in itertools.pairwise(self._times))

    def _ms(self, moment: float) -> float:
        return max(moment - self._due, 0) * 1000

    def _add_times(self, sample: Sample, reply: ChatCompletionResponse) -> None:
        times = self._times = [sample.slip_ms + seconds * 1000 for seconds in reply.timings.chunk_times]
        sample.chunks = len(times)
        if times:
            sample.ttft_ms = times[0]
        if len(times) > 1:
            sample.itl_ms = (times[-1] - times[0]) / (len(times) - 1)
        if times and self._answered is not None:
            last_read = times[max(bisect.bisect(times, self._ms(self._answered)) - 1, 0)]
            sample.ttfat_ms = last_read if reply.reasoning else times[0]

    def _add_tokens(self, sample: Sample, reply: ChatCompletionResponse) -> None:
        usage = reply.usage
        # Some servers send zeros where they have no counts.
        sample.prompt_tokens = usage.prompt_tokens or None
        sample.output_tokens = usage.completion_tokens or (None if sample.chunks else usage.completion_tokens)
        sample.reasoning_tokens, sample.cached_tokens = usage.reasoning_tokens, usage.cached_tokens
        if sample.prompt_tokens is None and sample.outcome == "success":
            sample.prompt_tokens = sample.asked_prompt_tokens or _prompt_size(self._request) // _BYTES_PER_TOKEN + 1
            sample.tokens_estimated = True
        if sample.output_tokens is None and (sample.chunks or sample.outcome == "success"):
            size = _output_size(reply)
            is_one_each = size <= sample.chunks * _MOST_BYTES_PER_TOKEN
            sample.output_tokens = sample.chunks if is_one_each else size // _BYTES_PER_TOKEN
            sample.tokens_estimated = True
        # Reasoning that is not shown was written before the first chunk.
        shown = (sample.output_tokens or 0) - (0 if reply.reasoning else usage.reasoning_tokens or 0)
        if sample.chunks > 1 and shown > 1:
            sample.tpot_ms = (self._times[-1] - self._times[0]) / (shown - 1)

    def _is_good(self, sample: Sample, limits: Limits) -> bool | None:
        ttft, itl = sample.ttft_ms, sample.itl_ms
        if sample.outcome == "unfinished":
            # At its best: as if all of the rest had come just as it was cut off.
            gaps = max(sample.chunks, sample.asked_output_tokens or _USUAL_TOKENS)
            itl = None if ttft is None else (sample.latency_ms - ttft) / gaps
            ttft = sample.latency_ms if ttft is None else ttft
        if sample.outcome == "error" or ttft is None or _passes(ttft, limits.ttft_ms) or _passes(itl, limits.itl_ms):
            return False
        return True if sample.outcome == "success" else None


def _passes(value: float | None, limit: float | None) -> bool:
    return value is not None and limit is not None and value > limit


def _begins_answer(chunk: ChatCompletionStreamResponse) -> bool:
    return any(one.delta.content or one.delta.tool_calls or one.delta.refusal for one in chunk.choices)


def _prompt_size(request: InferRequest) -> int:
    contents = [one.content if isinstance(one, ChatMessage) else one.get("content") for one in request.messages or ()]
    return _size([request.prompt, *(ChatMessage(role="user", content=content).text for content in contents)])


def _output_size(reply: ChatCompletionResponse) -> int:
    calls = [call.function.name + call.function.arguments for call in reply.tool_calls]
    return _size([reply.text, reply.reasoning, reply.message.refusal, *calls])


def _size(texts: list[str | None]) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts if text)
