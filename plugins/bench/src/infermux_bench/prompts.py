"""What is sent: synthetic prompts, or the caller's own."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from infermux import BadRequestError, ChatMessage, InferRequest, RequestLike
from infermux_bench.loads import check_count
from infermux_bench.words import WORDS

_MOST_TOKENS = 10_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Synthetic:
    """Prompts of random words, one for each token, that share no prefix for a cache to keep."""

    prompt_tokens: int = 256
    """Without the chat template, which the server adds."""
    output_tokens: int = 128
    """Sent as `max_tokens`, with `ignore_eos`, where the engine takes them."""
    raw: bool = False
    """Whether they are text completions, and not chats."""

    def __post_init__(self) -> None:
        check_count("the prompt's tokens", self.prompt_tokens, most=_MOST_TOKENS)
        check_count("the output's tokens", self.output_tokens, most=_MOST_TOKENS)


class Feed:
    """One target's requests, without end. Each warm-up and run goes on from where the last one stopped."""

    def __init__(self, prompts: Synthetic | Sequence[InferRequest], seed: str) -> None:
        self._requests = _made_up(prompts, seed) if isinstance(prompts, Synthetic) else itertools.cycle(prompts)
        self._distinct = None if isinstance(prompts, Synthetic) else len(prompts)
        self._taken = 0
        self._next = next(self._requests)

    def take(self) -> InferRequest:
        self._taken += 1
        request, self._next = self._next, next(self._requests)
        return request

    @property
    def next(self) -> InferRequest:
        return self._next

    @property
    def repeats(self) -> int:
        """How many of those taken had been taken before."""
        return 0 if self._distinct is None else max(self._taken - self._distinct, 0)


def as_request(prompt: RequestLike) -> InferRequest:
    if isinstance(prompt, InferRequest):
        return prompt
    if isinstance(prompt, str):
        return InferRequest([ChatMessage(role="user", content=prompt)])
    if not isinstance(prompt, Mapping):
        return InferRequest([prompt] if isinstance(prompt, ChatMessage) else prompt)
    try:
        return InferRequest([prompt]) if "role" in prompt else InferRequest.from_dict(prompt)
    except ValueError as error:
        raise BadRequestError(f"a prompt is not a request: {error}. For rows, pass read_requests(rows).") from None


def _made_up(shape: Synthetic, seed: str) -> Iterator[InferRequest]:
    chance = random.Random(seed)
    # First words take turns, so that one comes again only after all of the others.
    for first in itertools.cycle(chance.sample(WORDS, len(WORDS))):
        text = " ".join([first, *chance.choices(WORDS, k=shape.prompt_tokens - 1)])
        yield InferRequest(prompt=text) if shape.raw else as_request(text)
