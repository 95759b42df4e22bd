"""Choosing one choice's next token from its logits."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from infermux import BadRequestError, ServerError
from infermux_local.embedded.loading import LoadedModel

_GREEDY_BELOW = 1e-5
_FILTERS = ("top_k", "top_p", "min_p")
_SEED_STRIDE = 0x9E3779B97F4A7C15
"""Keeps the second choice of one seed apart from the first choice of the next seed."""


class Sampler:
    """Has a random generator of its own, so that its draws do not depend on what else is in the batch."""

    def __init__(self, model: LoadedModel, settings: Mapping[str, Any], prompt: list[int], index: int) -> None:
        self._settings = {**_defaults(model.module.generation_config, settings), **settings}
        if self._settings.get("repetition_penalty", 1) <= 0:
            raise BadRequestError("repetition_penalty must be above 0. For no penalty, use 1.")
        biases = {**settings.get("logit_bias", {}), **dict.fromkeys(settings.get("suppress_tokens", ()), -math.inf)}
        self._biases = {_token_id(token, model.vocabulary_size): float(bias) for token, bias in biases.items()}
        self._seen = set(prompt)
        self._written: Counter[int] = Counter()
        self._generator = torch.Generator()
        if "seed" in settings:
            self._generator.manual_seed((settings["seed"] + index * _SEED_STRIDE) % 2**64)
        else:
            self._generator.seed()

    def choose(self, logits: torch.Tensor) -> int:
        scores = self._adjusted(logits)
        best = scores.max()
        if not best.isfinite():
            raise ServerError(
                "no token can be chosen: the scores are not finite. Suppress fewer tokens, or use a wider dtype.",
                retryable=False,
            )
        temperature = self._settings["temperature"]
        if temperature < _GREEDY_BELOW:
            token = int(scores.argmax())
        else:
            weights = self._filtered(((scores - best) / temperature).exp())
            token = int(torch.multinomial(weights, 1, generator=self._generator))
        self._seen.add(token)
        self._written[token] += 1
        return token

    def _adjusted(self, logits: torch.Tensor) -> torch.Tensor:
        """Everything that favours or forbids a token. It comes before the filters, so they see only what is allowed."""
        scores, settings = logits.clone(), self._settings
        if (penalty := settings.get("repetition_penalty", 1)) != 1:
            seen = list(self._seen)
            scores[seen] = torch.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
        presence, frequency = settings.get("presence_penalty", 0), settings.get("frequency_penalty", 0)
        if (presence or frequency) and self._written:
            scores[list(self._written)] -= presence + frequency * torch.tensor(list(self._written.values()))
        if self._biases:
            scores[list(self._biases)] += torch.tensor(list(self._biases.values()))
        return scores

    def _filtered(self, weights: torch.Tensor) -> torch.Tensor:
        """The best weight is 1. Tokens keep their places, so that rounding in a batch seldom changes a draw."""
        top_k, top_p = self._settings.get("top_k", 0), self._settings.get("top_p", 1)
        if 0 < top_k < len(weights):
            kept = weights.topk(top_k)
            weights = torch.zeros_like(weights).scatter_(0, kept.indices, kept.values)
        if top_p < 1:
            ranked, order = weights.sort(descending=True)
            mass = ranked.cumsum(0)
            weights[order[int((mass < top_p * mass[-1]).sum()) + 1 :]] = 0
        return weights.masked_fill_(weights < self._settings.get("min_p", 0), 0)


def _defaults(config: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """What the model's makers recommend. Most that say nothing are greedy, unless the request implies a draw."""
    names = ["repetition_penalty", *(["temperature", *_FILTERS] if config.do_sample else [])]
    draws = config.do_sample or settings.get("n", 1) > 1 or any(name in settings for name in _FILTERS)
    recommended = {name: value for name in names if (value := getattr(config, name, None)) is not None}
    return {"temperature": 1.0 if draws else 0.0, **recommended}


def _token_id(token: object, vocabulary_size: int) -> int:
    if not str(token).isdecimal() or int(str(token)) >= vocabulary_size:
        raise BadRequestError(
            f"{token!r} is no token of this model. In logit_bias and suppress_tokens, use 0 to {vocabulary_size - 1}."
        )
    return int(str(token))
