"""The protocol types: standard dataclasses in OpenAI's shape."""

from importlib import import_module
from typing import TYPE_CHECKING

from infermux.protocol.embeddings import Embedding, EmbeddingResponse, TokenCount
from infermux.protocol.messages import (
    ChatMessage,
    DeltaMessage,
    DeltaToolCall,
    FunctionCall,
    FunctionDefinition,
    ToolCall,
    ToolDefinition,
)
from infermux.protocol.request import OMIT, InferRequest, RequestConfig
from infermux.protocol.response import (
    ChatCompletionResponse,
    ChatCompletionResponseChoice,
    ChatCompletionResponseStreamChoice,
    ChatCompletionStreamResponse,
    ChoiceLogprobs,
    Model,
    ModelList,
    SentRequest,
    Timings,
    TokenLogprob,
    TopLogprob,
    UsageInfo,
)

if TYPE_CHECKING:
    from infermux.protocol.batches import BatchCounts, BatchInfo, BatchPage, BatchProblem, FileInfo, FilePage
    from infermux.protocol.bodies import ChatCompletionRequest, CompletionRequest, CountTokenRequest
    from infermux.protocol.completions import (
        CompletionChoice,
        CompletionLogprobs,
        CompletionResponse,
        CompletionStreamResponse,
    )

__all__ = [
    "OMIT",
    "BatchCounts",
    "BatchInfo",
    "BatchPage",
    "BatchProblem",
    "ChatCompletionRequest",
    "ChatCompletionResponse",
    "ChatCompletionResponseChoice",
    "ChatCompletionResponseStreamChoice",
    "ChatCompletionStreamResponse",
    "ChatMessage",
    "ChoiceLogprobs",
    "CompletionChoice",
    "CompletionLogprobs",
    "CompletionRequest",
    "CompletionResponse",
    "CompletionStreamResponse",
    "CountTokenRequest",
    "DeltaMessage",
    "DeltaToolCall",
    "Embedding",
    "EmbeddingResponse",
    "FileInfo",
    "FilePage",
    "FunctionCall",
    "FunctionDefinition",
    "InferRequest",
    "Model",
    "ModelList",
    "RequestConfig",
    "SentRequest",
    "Timings",
    "TokenCount",
    "TokenLogprob",
    "ToolCall",
    "ToolDefinition",
    "TopLogprob",
    "UsageInfo",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The types of batches and of servers, which a plain call need not wait for."""
        if name not in __all__:
            raise AttributeError(f"module 'infermux.protocol' has no attribute {name!r}")
        home = "batches" if name.startswith(("Batch", "File")) else "bodies" if "Request" in name else "completions"
        value = globals()[name] = getattr(import_module(f"infermux.protocol.{home}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
