"""JSON values one after another, on a line each or pretty-printed, or inside one array.

The standard library parses them, since it can stop at the end of a value and keeps integers of any size.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from infermux.errors import ConfigError
from infermux.protocol import jsontext
from infermux.tables.cells import pack
from infermux.tables.decoding import Text, printable
from infermux.tables.header import count_wanted, fold_name
from infermux.tables.rows import MAX_ROW, Hints, Row, too_long

_GAP = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_ENDS_ITEM = re.compile(r"\s*(?:[,\]]|\Z)")
_ENDS_LINE = re.compile(r"[ \t,]*(?:\n|\Z)")
_LINE_BREAK = re.compile("\n")
_COMMENT = re.compile(r"#|//|/\*[^\n]*\*/[ \t]*\n|```")
_OPENS_BLOCK = re.compile(r"\{[ \t]*\n")
_ARRAY_A_LINE = re.compile(r"\s*\[[^\n]*\][ \t]*\n\s*[\[{]")
# A fault this near the end of the buffer may be half of a number, a literal or an escape.
_MARGIN = 16


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} appears twice")
            seen.add(key)
    return data


_decode = json.JSONDecoder(strict=False, object_pairs_hook=_object).raw_decode


def read_json(text: Text, hints: Hints) -> Iterator[Row]:
    rows = iter(_Scanner(text))
    first = list(islice(rows, 2))
    yield from _unwrap(first[0], text, hints) if len(first) == 1 else first
    yield from rows


def _unwrap(only: Row, text: Text, hints: Hints) -> list[Row]:
    """A file's only object may be a whole table and not a row."""
    data = only.data
    by_column = data and all(isinstance(cells, dict) and "0" in cells for cells in data.values())
    if by_column or data.keys() - {"index"} == {"columns", "data"}:
        raise ConfigError(f'{text.name} is a table in a layout of pandas. Save it with to_json(orient="records").')
    tables = [
        (key, items)
        for key, items in data.items()
        if isinstance(items, list) and items and all(isinstance(item, dict) for item in items)
        if count_wanted(list(items[0]), hints) > count_wanted(list(data), hints) == 0 and fold_name(key) != "messages"
    ]
    if len(tables) != 1:
        return [only]
    [(key, items)] = tables
    text.notes.append(f"Read the rows of {text.name} from its {key!r} list, and nothing else in it.")
    return [Row(number, item) for number, item in enumerate(items, 1)]


class _Scanner:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._in_array = False
        self._has_comments = False

    def __iter__(self) -> Iterator[Row]:
        started = False
        while character := self._next_character():
            if character == "]" and self._in_array:
                self._in_array = False
                self._at += 1
            elif character == "[" and not started and not _ARRAY_A_LINE.match(self._buffer, self._at):
                self._in_array = started = True
                self._at += 1
            elif character != "{" and _COMMENT.match(self._buffer, self._at):
                self._skip_comment()
            else:
                started = True
                yield self._row()
        if self._in_array:
            error = f"The file ends on line {self._line} before its array is closed, so rows may be missing."
            yield Row(self._line, {"raw": ""}, f"{error} Export it again, or add the ].")

    def _next_character(self) -> str:
        """Move to the start of the next value. At the end of the file there is no character."""
        while True:
            gap = _GAP.match(self._buffer, self._at)
            assert gap is not None
            self._at = gap.end()
            self._line += gap[0].count("\n")
            if self._at < len(self._buffer) - _MARGIN or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _read_more(self) -> bool:
        """Double what is unread, so that a long row is parsed only a few times."""
        unread = len(self._buffer) - self._at
        if unread > MAX_ROW:
            raise too_long(self._text.name, self._line)
        more, size = [], 0
        for block in self._text.blocks:
            more.append(block)
            size += len(block)
            if size > min(unread, MAX_ROW - unread):
                break
        if size:
            keep = min(self._at, 80)  # Enough to see how the row is indented.
            self._buffer, self._at = "".join([self._buffer[self._at - keep :], *more]), keep
        return size > 0

    def _take(self, end: int) -> str:
        raw = self._buffer[self._at : end]
        self._at = end
        self._line += raw.count("\n")
        return raw

    def _take_until(self, end: re.Pattern[str]) -> str:
        while not (found := end.search(self._buffer, self._at)) and self._read_more():
            pass
        return self._take(found.start() if found else len(self._buffer))

    def _skip_comment(self) -> None:
        line, comment = self._line, self._take_until(_LINE_BREAK)
        if not self._has_comments and not comment.startswith("```"):
            self._has_comments = True
            self._text.notes.append(f"Skipped the comments in {self._text.name}, first on line {line}.")

    def _parse(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - _MARGIN
                if not (ran_out and self._read_more()):
                    raise
            except RecursionError:
                raise jsontext.NestingError from None
            else:
                if type(value) is dict or end < len(self._buffer) - _MARGIN or not self._read_more():
                    return value, end

    def _row(self) -> Row:
        line = self._line
        try:
            value, end = self._parse()
            if type(value) is not dict and not (_ENDS_ITEM if self._in_array else _ENDS_LINE).match(self._buffer, end):
                raise ValueError("it is not an object")
        except ValueError as error:
            return self._broken_row(error)
        raw = self._take(end)
        fault = self._text.fault(line, raw) if self._text.damaged else None
        if fault is None and type(value) is dict:
            if len(raw) < 2 * jsontext.MAX_NESTING or not _too_deep(raw, value):
                return Row(line, value)
            fault = f"Line {line} has {jsontext.NestingError()}. Flatten it."
        elif fault is None and type(value) is str:
            return Row(line, {"prompt": value})
        fault = (
            fault or f'Line {line} is not a JSON object. Write each row as {{"prompt": ...}} or {{"messages": ...}}.'
        )
        return Row(line, {"raw": printable(raw)}, fault)

    def _broken_row(self, error: ValueError) -> Row:
        line, cause, where = self._line, str(error), ""
        if isinstance(error, json.JSONDecodeError):
            cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
            near = self._buffer[max(self._at, error.pos - 80) : error.pos + 1]
            if "trailing comma" in cause or re.search(r",\s*[}\]]\Z", near):  # Python says so since 3.13
                cause = "a comma before the closing bracket"
            where = f", after {printable(self._buffer[max(self._at, error.pos - 30) : error.pos])!r}"
            where = where if error.pos > self._at else ""
        before = self._buffer[max(0, self._at - 80) : self._at].rpartition("\n")[2]
        if self._in_array and before.strip(" \t[,"):
            raise ConfigError(
                f"Line {line} of {self._text.name} is not valid JSON ({cause}{where}), and the rows after the fault "
                "cannot be told apart. Mend it there."
            )
        # A pretty-printed row runs up to the next one, which is indented no further than it is.
        pretty = self._in_array or _OPENS_BLOCK.match(self._buffer, self._at)
        indent = len(before)
        follower = re.compile(rf"\n(?=[ \t,]{{0,{indent}}}\{{|[ \t]{{0,{max(indent - 1, 0)}}}\])")
        raw = self._take_until(follower if pretty else _LINE_BREAK).rstrip()
        lines = f"Lines {line} to {line + count} are" if (count := raw.count("\n")) else f"Line {line} is"
        return Row(line, {"raw": printable(raw)}, f"{lines} not valid JSON ({cause}{where}). Mend or remove the row.")


def _too_deep(raw: str, data: dict[str, Any]) -> bool:
    # A row cannot be deeper than it has brackets, which spares most the walk.
    if raw.count("{") + raw.count("[") >= jsontext.MAX_NESTING - 2:
        try:
            pack(data)
        except ValueError:
            return True
    return False
