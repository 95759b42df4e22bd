"""A sound engine, from which the flawed ones are made."""

import itertools
import json

import attrs

from infermux import (
    AuthenticationError,
    Capabilities,
    ChatCompletionResponseStreamChoice,
    ChatCompletionStreamResponse,
    DeltaMessage,
    Finish,
    FunctionCall,
    IncompleteResponseError,
    InferEngine,
    Options,
    RateLimitError,
    ServerError,
    UsageInfo,
)
from infermux.protocol import ChoiceLogprobs, DeltaToolCall, TokenLogprob, TopLogprob
from infermux.testing.conformance.effects import CHECKS
from tests.conformance import toy

KEY = "key-of-the-toy-1234"
FAULTS = {
    "cut": IncompleteResponseError,
    "rate_limit": RateLimitError,
    "server_error": ServerError,
    "bad_key": AuthenticationError,
}
draws = itertools.count()


@attrs.frozen(kw_only=True)
class ToyOptions(Options):
    token: str = attrs.field(default=KEY, repr=False)
    ignores: str | None = None
    fault: str | None = None


class Toy(InferEngine):
    """Honours all that the suite can see, but for the one setting in `ignores`. Unless it is greedy, it varies."""

    options_class = ToyOptions
    default_model = "toy"
    supports = Capabilities(yes=CHECKS)

    def generate(self, call):
        if self.options.fault:
            raise FAULTS[self.options.fault]("the backend failed")
        settings = {name: value for name, value in call.settings.items() if name != self.options.ignores}
        text = self.read(call)
        if settings.keys().isdisjoint({"top_k", "top_p", "min_p", "seed"}) and settings.get("temperature") != 0:
            text = f"{next(draws)} {text}"
        said = toy.answer(
            "nine, ten" if settings.get("continue_final_message") else text,
            limit=settings.get("max_tokens"),
            stop=settings.get("stop"),
            forced=toy.constrained(**{name: settings.get(name) for name in ("schema", "one_of", "regex", "grammar")}),
            endless=settings.get("ignore_eos"),
        )
        if "prompt_logprobs" in settings:
            entry = {"1": {"logprob": toy.LOGPROB, "rank": 1, "decoded_token": "a"}}
            yield ChatCompletionStreamResponse(extra={"prompt_logprobs": [None, entry]})
        if call.request.tool_choice == "required" and self.options.ignores != "tool_choice":
            function = call.tools[0].function
            made = FunctionCall(name=function.name, arguments=json.dumps(toy.instance(function.parameters)))
            yield chunk(DeltaMessage(tool_calls=[DeltaToolCall(index=0, id="1", function=made)]))
        for index, token in itertools.product(range(settings.get("n", 1)), said.tokens):
            logprobs = ChoiceLogprobs(content=[self.scored(token, settings)]) if "logprobs" in settings else None
            yield chunk(DeltaMessage(content=token), index=index, logprobs=logprobs)
        yield self.finish(call, said)

    def read(self, call):
        return call.request.prompt or call.messages[-1].text

    def scored(self, token, settings):
        tops = [TopLogprob(token=token, logprob=toy.LOGPROB), TopLogprob(token="?", logprob=toy.RIVAL_LOGPROB)]
        return TokenLogprob(token=token, logprob=toy.LOGPROB, top_logprobs=tops[: settings.get("top_logprobs", 0)])

    def finish(self, call, said):
        return Finish(said.reason, UsageInfo(prompt_tokens=Toy.count(self, call), completion_tokens=len(said.tokens)))

    def count(self, call):
        return len(toy.tokens_of(Toy.read(self, call)))

    def embeddings(self, call):
        return [toy.vector(text) for text in call.texts]


def chunk(delta, **fields):
    return ChatCompletionStreamResponse(choices=[ChatCompletionResponseStreamChoice(delta=delta, **fields)])
