"""An arm is one engine with one template. It makes a row into a call, a choice among options, or a conversation."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from infermux.batches.access import engines_down_to_server
from infermux.bulk.input import choices
from infermux.bulk.input.prompts import Prompt, Variant
from infermux.bulk.input.recipe import Recipe, variant_of
from infermux.bulk.journal.entries import PendingRow, Plan
from infermux.bulk.journal.packing import unpack
from infermux.calls.spending import Prices
from infermux.engine.base import InferEngine
from infermux.engine.stack import stack_of
from infermux.errors import BadRequestError, ConfigError, InferError
from infermux.generation.chooser import Chooser, check_method
from infermux.generation.dialogue import SPEAKERS, Dialogue
from infermux.generation.play import Script
from infermux.generation.question import Question
from infermux.generation.transcript import Conversation
from infermux.options.settings import merge, settings_of
from infermux.prepare import identity
from infermux.prepare.checked import ChatCall
from infermux.protocol import OMIT, InferRequest, RequestConfig
from infermux.protocol.transcript import Decision
from infermux.runtime.base import run_blocking


class Ask(NamedTuple):
    call: ChatCall
    options: tuple[str, ...] | None = None
    method: str | None = None


class Work(NamedTuple):
    prompt: Prompt
    asks: list[Ask]
    """One for each answer, as far as it is known in advance."""
    script: Callable[..., Script[Any]] | None = None
    """None for a plain call."""


class Arm:
    def __init__(
        self,
        engine: InferEngine,
        engine_name: str,
        recipe: Recipe,
        template_name: str,
        overrides: dict[str, Any] | None = None,
    ) -> None:
        """`overrides` are the settings of a redo, which win over a row's own too."""
        options, server = recipe.options, engines_down_to_server(engine)[-1]
        self.engine, self.engine_name, self.template_name = engine, engine_name, template_name
        self.stack = stack = stack_of(engine)
        self.prompter = recipe.prompters[template_name]
        dialect = getattr(server, "batch_dialect", None)
        self.prices = Prices(stack, server.name, options.get("price"), dialect.price_factor if dialect else lambda _: 1)
        self.may_ask_server = True
        self.only_model: str | None = None
        self._overrides = overrides or {}
        self._settings = merge(recipe.settings, self._overrides)
        self._method = options.get("method")
        self._probabilities = options.get("probabilities", False) or self._method is not None
        self._draw_seed = options.get("random_seed", 0) if options.get("draw") else None
        self._chooser = Chooser()
        self.varies_seed = options.get("vary_seed", False) or (bool(options.get("samples")) and self._takes_a_seed())
        if self.varies_seed and "seed" not in stack.preparer.defaults:
            self._settings = {"seed": 0, **self._settings}
        marks = {"vary_seed": self.varies_seed, "model_tag": options.get("model_tag")}
        self.identity = stack.backend.identity() | {name: value for name, value in marks.items() if value}

    def _takes_a_seed(self) -> bool:
        try:
            return "seed" in self._sample_call({"seed": 0}).settings
        except InferError:
            return False

    def _sample_call(self, added: dict[str, Any]) -> ChatCall:
        prompter = self.prompter
        request = (
            InferRequest(prompt="?")
            if prompter.raw
            else InferRequest([*prompter.examples, {"role": "user", "content": "?"}], tools=prompter.tools)
        )
        settings = added | self._settings | ({"one_of": OMIT} if self._probabilities else {})
        return self.stack.preparer.prepare(request, settings, None)

    def check_job(self) -> None:
        """Raise for a mistake that every row would share."""
        try:
            self._sample_call({})
        except BadRequestError as error:
            raise ConfigError(f"{'the tools' if self.prompter.tools else 'the examples'}: {error.message}") from None
        if self._probabilities and self._settings.get("n", 1) not in (1, OMIT):
            raise ConfigError("probabilities come from one reply, so n would be ignored. Use samples, or leave it out.")

    def prepare(self, row: Mapping[str, Any], variant: Variant, seed: int | None = None) -> Work:
        prompt, engine = self.prompter.make(row, variant), self.engine
        request, model = prompt.request, engine.model or prompt.model or self.only_model
        if seed is not None or self._overrides:
            own = merge(settings_of(request.config), self._overrides, {} if seed is None else {"seed": seed})
            request.config = RequestConfig(**own)
        if prompt.turns is not None:
            return self._conversation(prompt, model)
        if not self._probabilities:
            return Work(prompt, [Ask(self.stack.preparer.prepare(request, self._settings, model))])
        question = Question(engine, request, self._options(request), self._settings, model)
        check_method(question, self._method)
        script = functools.partial(self._chooser.script, question, self._method)
        return Work(prompt, [Ask(question.call, question.options, self._method)], script)

    def _options(self, request: InferRequest) -> list[str]:
        """An option that is there twice is asked once."""
        options = merge(self.stack.preparer.defaults, self._settings, settings_of(request.config)).get("one_of")
        if not isinstance(options, list):
            raise BadRequestError("probabilities need options. Give --one-of or --one-of-column.")
        if len(options) == 1:
            raise BadRequestError(
                f"there must be at least two options, and {options[0]!r:.100} is one. A cell is split at line breaks, "
                "else at |, else at commas; name another separator with --option-separator."
            )
        return list(dict.fromkeys(options))

    def _conversation(self, prompt: Prompt, model: str | None) -> Work:
        turns, request = prompt.turns or [], prompt.request
        if self._overrides:
            turns = [turn | {"config": merge(settings_of(turn.get("config")), self._overrides)} for turn in turns]
        if self._probabilities:
            roles = [turn.get("role") if not turn.get("partial") else None for turn in [*turns[1:], {}]]
            turns = [
                turn if role == "assistant" else self._with_options(turn, request)
                for turn, role in zip(turns, roles, strict=False)
            ]
        conversation = Conversation(turns, config=request.config)
        dialogue = Dialogue(self.engine, conversation, self._settings, model, SPEAKERS if self.prompter.raw else None)
        return Work(
            prompt,
            list(map(Ask._make, dialogue.planned)),
            functools.partial(dialogue.script, choose=self._chooser.script),
        )

    def _with_options(self, turn: dict[str, Any], request: InferRequest) -> dict[str, Any]:
        """A turn with no options anywhere, or with an empty list of its own, is answered freely."""
        if turn.get("role", "user") != "user":
            return turn
        own = settings_of(turn.get("config"))
        shared = merge(self.stack.preparer.defaults, self._settings, settings_of(request.config), own).get("one_of")
        if (options := turn.get("options", shared)) and options is not OMIT:
            return {"method": self._method, **turn, "options": options}
        return {**turn, "options": None, "config": own | {"one_of": OMIT}}

    def find_model(self) -> bool:
        """A server's only model is part of the key, so that another one is not taken for it."""
        if self.may_ask_server and self.only_model is None:
            self.only_model = run_blocking(self.stack.only_model(self.stack.blocking))
        return self.only_model is not None

    def key(self, work: Work, sample: int) -> bytes:
        """The first sample has the key that the row has with no samples, so asking for more sends only those."""
        if work.script is None:
            key = self.key_of_call(work.asks[0].call)
        else:
            parts = [[self.key_of_call(ask.call).hex(), ask.options, ask.method] for ask in work.asks]
            key = identity.script_key(parts, is_conversation=work.prompt.turns is not None)
        if self._draw_seed is not None and work.prompt.turns is not None:
            key = identity.derived_key(key, f"draw {self._draw_seed}")
        return identity.derived_key(key, f"sample {sample}") if sample else key

    def key_of_call(self, call: ChatCall) -> bytes:
        return identity.request_key(self.identity, call, identity.content_of(call))

    def model_of(self, row: PendingRow) -> str | None:
        return self.engine.model or self.prepare(unpack(row.input), variant_of(row)).asks[0].call.model

    def work_for(self, row: PendingRow) -> Work:
        data, variant = unpack(row.input), variant_of(row)
        work = self.prepare(data, variant)
        call = work.asks[-1].call
        if self.varies_seed or list in [type(message.content) for message in call.messages]:
            key = self.key(work, row.sample)
            if row.key != key and row.key != key_to_ask_again(key):
                raise BadRequestError("a file that the row names has changed since the run began. Run it again.")
            if self.varies_seed and "seed" in call.settings:
                content = identity.content_of(call) + (row.key if row.sample or row.key != key else b"")
                seed = call.settings["seed"] = identity.varied_seed(call.settings["seed"], content, row.occurrence)
                work = work if work.script is None else self.prepare(data, variant, seed)
        if self._draw_seed is not None and work.script is not None and work.prompt.turns is not None:
            work = work._replace(script=functools.partial(work.script, choose=functools.partial(self._draw, row, [])))
        return work

    def _draw(self, row: PendingRow, drawn: list[str], question: Question, method: str | None) -> Script[Decision]:
        """A drawn answer joins the history, so that a simulated respondent goes on from what it has said."""
        decision = yield from self._chooser.script(question, method)
        drawn.append(choices.draw(decision.probabilities, [row.key.hex(), row.occurrence, len(drawn)]))
        return dataclasses.replace(decision, best=drawn[-1])


def are_priced(arms: Sequence[Arm], plan: Plan, *, or_raise: bool = False) -> bool:
    """Either way, a wrong price in the config file raises."""
    pairs = [(arm.prices, model) for arm, models in zip(arms, plan.models, strict=True) for model in models]
    for prices, model in pairs if or_raise else ():
        prices.require(model)
    return all([prices.is_known(model) for prices, model in pairs])  # noqa: C419


def key_to_ask_again(key: bytes) -> bytes:
    """For a redo that changes nothing in the request."""
    return identity.derived_key(key, "again")
