"""What every reader gives."""

import os
import reprlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from infermux.errors import ConfigError

MAX_ROW = 32_000_000
"""Characters in a row: room for a photograph in base64."""
SIMPLE = frozenset({str, int, bool, type(None)})


class _Indexed(Protocol):
    def __getitem__(self, index: Any, /) -> Any: ...


RowSource = str | os.PathLike[str] | Iterable[Any] | _Indexed
"""A path, a glob, "-" for stdin, a DataFrame, an Arrow table, a data set, or an iterable of mappings or strings."""


@dataclass(slots=True)
class Row:
    line: int
    """Where the row starts, from 1: the line, the sheet's row or the item's number."""
    data: dict[str, Any]
    """The row as read. A malformed row has whatever keeps its text from being lost."""
    error: str | None = None
    """Why the row is malformed."""
    file: str | None = None
    """Which file of a folder or a glob has the row. The error names it already."""

    def reject(self, cause: ValueError, unit: str = "Line") -> None:
        """Make it an error row, with only the start of each value that is not simple."""
        self.data = {str(key): cell if type(cell) in SIMPLE else reprlib.repr(cell) for key, cell in self.data.items()}
        self.error = f"{unit} {self.line} cannot be read: {cause}. Convert the value to text, or leave it out."


@dataclass(slots=True)
class Rows:
    """An input. It is iterated once."""

    name: str
    """For messages: the path, "stdin" or "the input"."""
    source: Iterable[Row] = field(repr=False)
    columns: list[str] | None = None
    """A table's header, with blank and repeated names made unique. None where each row has its own keys."""
    schema: bytes | None = None
    """A Parquet input's serialised Arrow schema."""
    notes: list[str] = field(default_factory=list)
    """Assumptions worth telling the user. The list may grow while the rows are read."""

    def __iter__(self) -> Iterator[Row]:
        return iter(self.source)


@dataclass(frozen=True, slots=True)
class Hints:
    """What the user said about a file."""

    format: str | None
    encoding: str | None
    delimiter: str | None
    sheet: str | None
    header_line: int | None
    columns: Sequence[str] | None
    wanted: Collection[str]
    """The folded names of the columns that the run uses."""


def too_long(name: str, line: int) -> ConfigError:
    return ConfigError(
        f"The row on line {line} of {name} has more than {MAX_ROW:,} characters. "
        "Shorten it, or name the file's real format with --format."
    )
