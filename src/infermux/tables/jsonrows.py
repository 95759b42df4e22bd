"""JSON rows: on a line each, pretty-printed one after another, or inside one array."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from infermux.errors import ConfigError
from infermux.protocol import jsontext
from infermux.tables.decoding import Text, printable
from infermux.tables.header import count_wanted, fold_name
from infermux.tables.rows import MAX_ROW, Hints, Row, too_long
from infermux.textfile import BLOCK

_COMMENT = re.compile(r"\s*(#|//|/\*.*\*/\s*$|```)")
_GAP = re.compile(r"[\s,\x1a\x1e]*")
_PADDING = " \t\n,\x1e"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice")
    return data


# orjson would round an integer past 64 bits and hide a key that is there twice. Both it and ijson refuse NaN.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_object)


def read_json(text: Text, hints: Hints) -> Iterator[Row]:
    rows = _read_stream(text) if _spans_lines(text.head) else _read_lines(text)
    first = list(islice(rows, 2))
    yield from _unwrap(first[0], text, hints) if len(first) == 1 else first
    yield from rows


def _spans_lines(head: str) -> bool:
    """Whether the file starts with an array of rows or with an object of several lines, and so is not JSONL."""
    lines = (line.strip() for line in head.split("\n") if line.strip() and not _COMMENT.match(line))
    first, second = next(lines, ""), next(lines, "")
    if first.startswith("["):
        return not (first.endswith("]") and second.startswith(("[", "{")))
    is_open = first.startswith("{") and first.count("{") > first.count("}")
    return is_open and (first.endswith("[") or not second.startswith("{")) and second != ""


def _is_comment(text: Text, number: int, line: str) -> bool:
    comment = _COMMENT.match(line)
    if comment and comment[1] != "```" and not any(note.startswith("Skipped the comments") for note in text.notes):
        text.notes.append(f"Skipped the comments in {text.name}, first on line {number}.")
    return comment is not None


def _read_lines(text: Text) -> Iterator[Row]:
    for number, line in enumerate(text.lines(), 1):
        raw = line.strip(_PADDING)
        if raw == "{":  # The rest is pretty-printed, and its lines are not rows.
            yield from _read_stream(text, number, "{\n")
        elif raw and (raw[0] == "{" or not _is_comment(text, number, raw)):
            try:
                row = _row(number, _DECODER.decode(raw), raw, text)
            except (ValueError, RecursionError) as error:
                fault = f"Line {number} is not valid JSON ({_cause(error)}). Mend or remove the row."
                row = Row(number, {"raw": printable(line.strip())}, fault)
            yield row


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"
    return str(jsontext.NestingError() if isinstance(error, RecursionError) else error)


def _row(line: int, value: Any, raw: str, text: Text) -> Row:
    fault = text.fault(line, raw)
    try:
        jsontext.check_nesting(value)
    except ValueError as error:
        fault = fault or f"Line {line} cannot be read: {error}. Mend or remove the row."
    if not fault and type(value) in (dict, str):
        return Row(line, value if type(value) is dict else {"prompt": value})
    fault = fault or f'Line {line} is not a JSON object. Write each row as {{"prompt": ...}} or {{"messages": ...}}.'
    return Row(line, {"raw": printable(raw)}, fault)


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


def _read_stream(text: Text, before: int = 0, opening: str = "") -> Iterator[Row]:
    """The items of the array that starts the file, or values one after another.

    `opening` is the last of the lines that were read `before`.
    """
    pieces, buffer, at, line = _without_comments(text, before), opening, 0, max(before, 1)
    is_first, in_array, has_ended = True, False, False
    while True:
        line += buffer.count("\n", at, at := _GAP.match(buffer, at).end())  # type: ignore[union-attr]
        if buffer.startswith("]" if in_array else "[", at) and (in_array or is_first):
            at, in_array, is_first = at + 1, not in_array, False
            continue
        try:
            value, end = _DECODER.raw_decode(buffer, at)
            if end < len(buffer) or has_ended:
                yield _row(line, value, buffer[at:end], text)
                line, at, is_first = line + buffer.count("\n", at, end), end, False
                continue
        except json.JSONDecodeError as error:
            if has_ended and at == len(buffer) and not in_array:
                return
            if has_ended or (error.pos < len(buffer) - BLOCK and not error.msg.startswith("Unterminated")):
                near = f"{error.msg.removesuffix(' at').lower()} at {printable(buffer[error.pos :][:30])!r}"
                cause = "the array is not closed" if at == len(buffer) else near
                raise _unreadable(text, line + buffer.count("\n", at, error.pos), cause) from None
        except (ValueError, RecursionError) as error:
            raise _unreadable(text, line, _cause(error)) from None
        if len(buffer) - at > MAX_ROW:
            raise too_long(text.name, line)
        more = _at_least(max(len(buffer) - at, BLOCK), pieces)  # doubling, so a long row is parsed only a few times
        buffer, at, has_ended = buffer[at:] + more, 0, not more


def _without_comments(text: Text, before: int) -> Iterator[str]:
    is_comment = False
    for number, piece, starts in text.pieces(BLOCK):
        is_comment = _is_comment(text, before + number, piece) if starts else is_comment
        yield "\n" * piece.endswith("\n") if is_comment else piece


def _at_least(size: int, pieces: Iterator[str]) -> str:
    taken = []
    while size > 0 and (piece := next(pieces, None)) is not None:
        taken.append(piece)
        size -= len(piece)
    return "".join(taken)


def _unreadable(text: Text, line: int, cause: object) -> ConfigError:
    return ConfigError(
        f"Line {line} of {text.name} cannot be read as JSON ({cause}). Mend it there, or convert the file to JSONL, "
        "where a fault spoils only its own row."
    )
