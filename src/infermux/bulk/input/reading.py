"""Reading the whole input into the journal before anything is sent, so that a mistake in the job costs nothing."""

import base64
import contextlib
import hashlib
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from infermux.bulk.input.recipe import Recipe
from infermux.bulk.input.shapes import as_row, without_reference
from infermux.bulk.input.stages import Stage
from infermux.bulk.journal.entries import Source
from infermux.bulk.journal.format import digest_of
from infermux.bulk.journal.journal import Journal
from infermux.bulk.journal.packing import pack
from infermux.bulk.journal.sources import Sources
from infermux.errors import BadRequestError, ConfigError
from infermux.protocol import jsontext
from infermux.tables import Row, Rows, RowSource, as_text, read_rows

_MOST_COLUMNS = 20_000
_TOO_WIDE = f"The rows have over {_MOST_COLUMNS:,} columns. A table leaves out the later ones, and JSONL keeps them."
_OF_READING = ("format", "encoding", "delimiter", "sheet", "header_line", "columns")


class Input:
    """Made inside a transaction, which must be rolled back if that raises."""

    def __init__(
        self, journal: Journal, given: RowSource, recipe: Recipe, output: Path | None, on_row: Callable[[], None]
    ) -> None:
        self.sources, self.count = Sources(journal), 0
        self.columns: dict[str, None] = {}
        self.index: list[str | None] | None = None
        self._recipe = recipe
        self._hash = hashlib.sha256()
        options: Any = recipe.options
        reading = {name: options.get(name) for name in _OF_READING}
        with read_rows(
            given, wanted=recipe.expected, skip=[output] if output else [], convert=as_row, **reading
        ) as rows:
            self.name, self.notes = rows.name, rows.notes
            has_a_function = any(prompter.function for prompter in recipe.prompters.values())
            header, stage = rows.columns, Stage(rows, recipe.expected, may_use_any=has_a_function)
            self._check(header)
            self.sources.add(self._read(rows, stage, self._index_of(given), on_row))
        self.schema = base64.b64encode(rows.schema).decode() if rows.schema else None
        self.is_an_output = stage.is_an_output
        if not self.count:
            self.columns = dict.fromkeys(header or ())
            self.notes.append(f"No rows were read from {self.name}.")
        self._check(list(self.columns))
        recipe.note_columns(self.columns)
        self.digest = self._hash.hexdigest()

    def _check(self, columns: list[str] | None) -> None:
        if not columns:
            return
        for prompter in self._recipe.prompters.values():
            prompter.check_columns([*columns, *filter(None, [self._recipe.options.get("reference_column")])], self.name)
        if (into := self._recipe.options.get("into")) in columns:
            raise ConfigError(f"{self.name} has a column {into!r} already. Give --into another name.")

    def _index_of(self, given: Any) -> list[Any] | None:
        """A DataFrame's, unless it only counts the rows and all of those will be read."""
        if not hasattr(given, "itertuples"):
            return None
        if given.index.name is None and _only_counts(given.index) and "finish_reason" not in given.columns:
            return None
        self.index = [None if name is None else as_text(name) for name in given.index.names]
        return list(given.index)

    def _read(self, rows: Rows, stage: Stage, labels: list[Any] | None, on_row: Callable[[], None]) -> Iterator[Source]:
        options, id_of = self._recipe.options, next(iter(self._recipe.prompters.values())).id_of
        reference = options.get("reference_column")
        for row in itertools.islice(_guarded(stage, rows.name), options.get("limit")):
            on_row()
            self.count += 1
            if self.count == 1:
                self.columns = dict.fromkeys(rows.columns or ())
            if reference is not None and row.error is None:
                self._set_aside(row, reference)
            if not row.data.keys() <= self.columns.keys():
                self._add_columns(row)
            packed, id = _packed(row), jsontext.dumps(id_of(row.data, self.count))
            label = None if labels is None else _packed_label(labels[row.line - 1])
            digest, place = digest_of(packed), f"Line {row.line}{f' of {row.file}' if row.file else ''}"
            self._hash.update(digest if label is None else digest + label)
            yield Source(
                self.count, id, digest, jsontext.mend(place), row.error and jsontext.mend(row.error), label, packed
            )

    def _set_aside(self, row: Row, reference: str) -> None:
        if reference in row.data:
            raise ConfigError(f"{self.name} has a column {reference!r} already. Give --reference-column another name.")
        with contextlib.suppress(BadRequestError):  # it becomes an error row when it is planned
            row.data = without_reference(row.data, reference)

    def _add_columns(self, row: Row) -> None:
        if len(self.columns) < _MOST_COLUMNS:
            self.columns.update(dict.fromkeys(row.data))
        elif _TOO_WIDE not in self.notes:
            self.notes.append(_TOO_WIDE)

    def describe(self, given: object) -> dict[str, Any]:
        name = os.path.basename(self.name.rstrip("/")) if isinstance(given, str | os.PathLike) else None
        return {"name": name, "rows": self.count, "sha256": self.digest}


def _only_counts(index: Any) -> bool:
    return all(type(label) is int and label == position for position, label in enumerate(index))


def _packed(row: Row) -> bytes:
    try:
        return pack(row.data)
    except ValueError as error:
        row.reject(error)
        return pack(row.data)


def _packed_label(label: Any) -> bytes:
    try:
        return pack({"index": label})
    except ValueError:
        return pack({"index": str(label)})


def _guarded(rows: Stage, name: str) -> Iterator[Row]:
    """So that a failure of the caller's own files is not taken for one of the journal."""
    try:
        yield from rows
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"reading {name} failed, and nothing was sent: {error}") from error
