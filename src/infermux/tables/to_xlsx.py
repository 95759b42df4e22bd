"""Writes xlsx. No cell is a formula, and no text is cut."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, BinaryIO

from infermux.errors import ConfigError
from infermux.protocol import jsontext
from infermux.tables.cells import as_text
from infermux.tables.header import unique_names
from infermux.tables.libraries import require

_MAX_ROWS = 1_048_575  # Under the header.
_MAX_COLUMNS = 16_384
_MAX_TEXT = 32_767
_MAX_DIGITS = 15
_FORBIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NEEDS_ESCAPE = re.compile(f"{_FORBIDDEN.pattern}|\r|_(?=x[0-9A-Fa-f]{{4}})")


def check_size(rows: int, columns: int) -> None:
    for count, limit, what in (rows, _MAX_ROWS, "rows"), (columns, _MAX_COLUMNS, "columns"):
        if count > limit:
            raise ConfigError(
                f"The output has {count:,} {what}, and an xlsx sheet holds {limit:,}. Write .csv, .parquet or .jsonl."
            )


def write_xlsx(file: BinaryIO, names: Sequence[str], rows: Callable[[], Iterable[Sequence[Any]]]) -> list[str]:
    spans, notes = _survey(names, rows())
    book = require("openpyxl").Workbook(write_only=True)
    sheet = book.create_sheet("Results")
    sheet.freeze_panes = "A2"
    new_cell = require("openpyxl.cell").WriteOnlyCell

    def cell(value: Any) -> Any:
        # openpyxl takes text such as =1+1 for a formula, and #N/A for an error.
        if not (isinstance(value, str) and value.startswith(("=", "#", "+", "-", "@"))):
            return value
        text = new_cell(sheet, value)
        text.data_type = "s"
        text.quotePrefix = True  # It stays text when someone edits it, too.
        return text

    # Long text goes on in columns at the far right, so that the others keep their places.
    extra = [(place, part) for place, span in enumerate(spans) for part in range(1, span)]
    more_names = unique_names([*names, *(f"{names[place]} (part {part + 1})" for place, part in extra)])[len(names) :]
    try:
        sheet.append([cell(_pieces(name)[0]) for name in [*names, *more_names]])
        for row in rows():
            cells = [_pieces(value) if isinstance(value, str) else [value] for value in map(_storable, row)]
            rest = [cells[place][part] if part < len(cells[place]) else None for place, part in extra]
            sheet.append([*(cell(pieces[0]) for pieces in cells), *map(cell, rest)])
    finally:
        sheet.close()
    book.save(file)
    return notes


def _survey(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> tuple[list[int], list[str]]:
    """How many cells each column's longest text takes, and the notes for the user."""
    spans = [1] * len(names)
    count = escaped = 0
    for row in rows:
        count += 1
        for place, value in enumerate(map(_storable, row)):
            if isinstance(value, str):
                escaped += _FORBIDDEN.search(value) is not None
                spans[place] = max(spans[place], len(_pieces(value)))
    check_size(count, sum(spans))
    notes = [
        f"An xlsx cell holds {_MAX_TEXT:,} characters, so longer text in {name!r} goes on in '{name} (part 2)'"
        f"{' and the columns after it' * (span > 2)}."
        for name, span in zip(names, spans, strict=True)
        if span > 1
    ]
    if escaped:
        notes.append(
            f"Escaped the control characters in {escaped:,} cell{'s' * (escaped > 1)}. "
            "Excel reads them back; other programs may show them as _x001B_ and the like."
        )
    return spans, notes


def _storable(value: Any) -> Any:
    """The value itself if a sheet can hold it unchanged, or else its text."""
    match value:
        case None | str() | bool() | timedelta():
            return value
        case int() if abs(value) < 10**_MAX_DIGITS:
            return value
        case float() if math.isfinite(value):
            return value
        case Decimal() if value.is_finite() and len(value.as_tuple().digits) <= _MAX_DIGITS:
            return value
        case date() | time() if getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900:
            return value
    return as_text(value)


def _pieces(text: str) -> list[str]:
    """The text, escaped and cut to fit cells. Excel counts an emoji as two, and openpyxl counts an escape as seven."""
    text = jsontext.mend(text)
    if len(text) * 7 <= _MAX_TEXT:
        return [_escape(text)]
    pieces, start = [], 0
    while start < len(text):
        size = _MAX_TEXT
        while (length := len((piece := _escape(text[start : start + size])).encode("utf-16-le")) // 2) > _MAX_TEXT:
            size = size * _MAX_TEXT // length
        pieces.append(piece)
        start += size
    return pieces


def _escape(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
