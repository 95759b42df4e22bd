"""Figures that `infer` keeps up to date."""

import threading
import time
from abc import ABC, abstractmethod
from typing import Any

from infermux.protocol import ChatCompletionResponse

# One lock for all, so that a metric holds none and can be copied.
_UPDATING = threading.Lock()


class Metric(ABC):
    """`update` is called with each response, in the thread that called `infer`."""

    @abstractmethod
    def update(self, response: ChatCompletionResponse) -> None: ...

    @abstractmethod
    def compute(self) -> dict[str, Any]:
        """The figures so far, by name."""


class InferStats(Metric):
    """Tokens, samples and their rates, from the start of the first call to the end of the last."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._prompt_tokens = self._generated_tokens = self._samples = 0
        self._span: tuple[float, float] | None = None

    def update(self, response: ChatCompletionResponse) -> None:
        end = time.monotonic()
        start = end - response.timings.latency
        with _UPDATING:
            self._prompt_tokens += response.usage.prompt_tokens or 0
            self._generated_tokens += response.usage.completion_tokens or 0
            self._samples += 1
            self._span = (min(start, self._span[0]) if self._span else start, end)

    def compute(self) -> dict[str, Any]:
        runtime = self._span[1] - self._span[0] if self._span else 0.0
        return {
            "num_prompt_tokens": self._prompt_tokens,
            "num_generated_tokens": self._generated_tokens,
            "num_samples": self._samples,
            "runtime": runtime,
            "samples/s": self._samples / runtime if runtime else 0.0,
            "tokens/s": self._generated_tokens / runtime if runtime else 0.0,
        }
