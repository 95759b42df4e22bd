"""Left to itself, Ollama makes room in a full context by forgetting the start."""

import pytest

from infermux import ContextLengthError, InferRequest
from tests.live.servers import CONTEXT

pytestmark = [pytest.mark.live, pytest.mark.timeout(600, func_only=True)]


def test_old_turns_are_not_dropped(ollama):
    history = [{"role": role, "content": "one two " * 300} for role in ("user", "assistant", "user")]
    with pytest.raises(ContextLengthError):
        ollama.engine.infer(history, {"max_tokens": 1})


def test_a_reply_ends_where_the_context_does(ollama):
    response = ollama.engine.infer(InferRequest(prompt="a b " * 505 + "a"), {"temperature": 0, "max_tokens": 60})
    assert response.finish_reason == "length"
    assert response.usage.total_tokens == pytest.approx(CONTEXT, abs=1)
