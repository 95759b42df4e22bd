"""How a run makes requests of its rows, whatever the engine. A journal keeps it, so it can be followed again."""

import os
from collections.abc import Collection, Mapping
from typing import Any, cast

from infermux.bulk.input.choices import PLACEHOLDER
from infermux.bulk.input.described import described_settings, described_tools
from infermux.bulk.input.examples import read_examples
from infermux.bulk.input.prompts import Prompter, Variant
from infermux.bulk.input.template import find_column
from infermux.bulk.journal.entries import PendingRow, Plan, ResultRow
from infermux.bulk.journal.packing import unpack
from infermux.bulk.options import RunOptions, TemplateLike
from infermux.errors import ConfigError
from infermux.options.settings import settings_of

_PLAIN_KEYWORDS = (
    *("system", "raw", "one_of_column", "option_separator", "option_order", "probabilities", "method", "draw"),
    *("random_seed", "samples", "vary_seed", "model_tag", "id_column", "image_column", "audio_column", "video_column"),
    *("reference_column", "into", "explode", "layout", "conversations", "limit"),
)


class Recipe:
    def __init__(self, options: RunOptions) -> None:
        given = options.get("template")
        self.options = options
        self.templates: Mapping[str, TemplateLike | None] = given if isinstance(given, Mapping) else {"": given}
        """By name. A run with one template has it under no name."""
        if not self.templates:
            raise ConfigError("the dict of templates is empty. Give at least one.")
        self.prompters = {name: Prompter(template, options) for name, template in self.templates.items()}
        self.settings = settings_of(options.get("config")) | settings_of({"one_of": options.get("one_of")})

    def with_options(self, changes: Mapping[str, Any]) -> "Recipe":
        """With the same examples."""
        recipe = Recipe(cast(RunOptions, {**self.options, **changes}))
        for name, prompter in recipe.prompters.items():
            own = self.prompters[name]
            prompter.examples, prompter.lists_options = own.examples, own.lists_options
        return recipe

    def note_columns(self, columns: Collection[str]) -> None:
        """Without an order, a column that is named like the placeholder is an ordinary cell."""
        if self.options.get("option_order") is None and find_column(columns, PLACEHOLDER) is not None:
            for prompter in self.prompters.values():
                prompter.lists_options = False

    def read_examples(self) -> None:
        if (source := self.options.get("examples")) is not None:
            source = source if isinstance(source, str | os.PathLike) or hasattr(source, "__len__") else list(source)
            for prompter in self.prompters.values():
                prompter.examples = read_examples(source, prompter)

    @property
    def expected(self) -> list[str]:
        return [name for prompter in self.prompters.values() for name in prompter.expected]

    def describe(self) -> dict[str, Any]:
        """The keywords that shape the requests and the output, as plain data."""
        given: Mapping[str, Any] = self.options
        keywords = {name: given.get(name) for name in _PLAIN_KEYWORDS}
        templates = {
            name: {"function": getattr(one, "__qualname__", type(one).__name__)} if callable(one) else one
            for name, one in self.templates.items()
        }
        examples = {name: prompter.examples for name, prompter in self.prompters.items() if prompter.examples}
        keywords |= {
            "template": templates.pop("", None),
            "templates": templates,
            "examples": examples.get("", examples),
        }
        keywords |= {"config": described_settings(self.settings), "tools": described_tools(given.get("tools"))}
        keywords["media_root"] = given.get("media_root") and os.path.realpath(given["media_root"])
        return {name: value for name, value in keywords.items() if value or value == "" or type(value) is int}

    @classmethod
    def of(cls, plan: Plan) -> "Recipe":
        """That of an earlier run. A template function is not needed, since the rows have what it gave."""
        if plan.version is None:
            raise ConfigError("this run's journal is from before prompts were kept in it. Run its command once more.")
        options = dict(plan.keywords)
        templates = options.pop("templates", None) or {"": options.get("template")}
        options["template"] = {
            name: _lost_function if isinstance(one, dict) else one for name, one in templates.items()
        }
        examples = options.pop("examples", {})
        if not os.path.isdir(options.get("media_root") or "."):
            del options["media_root"]
        recipe = cls(cast(RunOptions, options))
        for name, prompter in recipe.prompters.items():
            prompter.examples = examples.get(name, []) if isinstance(examples, dict) else examples
        recipe.note_columns(plan.columns)
        return recipe


def _lost_function(row: object) -> None:
    raise LookupError("a template function is not kept in the journal")


def variant_of(row: PendingRow | ResultRow) -> Variant:
    return Variant(row.sample, row.order, unpack(row.details).get("rendered") if row.details else None)
