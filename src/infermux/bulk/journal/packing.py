"""A row's values as the journal stores them, so that each comes back with its type."""

import base64
import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import orjson

from infermux.protocol import jsontext
from infermux.tables import as_plain

_VERSION = 1
_SIMPLE = frozenset({str, int, bool, type(None)})
_INT64 = range(-(2**63), 2**63)
_MICROSECOND = timedelta(microseconds=1)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


# For each tag: the type, how to write it as text, and how to read it back. A datetime is also a date, so it is first.
_TAGS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "duration": (timedelta, lambda value: str(value // _MICROSECOND), lambda text: int(text) * _MICROSECOND),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, _base64, base64.b64decode),
    "uuid": (UUID, str, UUID),
    "int": (int, str, int),
    "float": (float, float.__repr__, float),
    "str": (
        str,
        lambda value: _base64(value.encode("utf-8", "surrogatepass")),
        lambda text: base64.b64decode(text).decode("utf-8", "surrogatepass"),
    ),
}


def pack(data: dict[str, Any]) -> bytes:
    """A row as the journal stores it. Raises ValueError for a value that cannot be stored.

    Old journals must always open, so this format may gain tags but never change.

    A row that JSON holds exactly is that JSON object. Any other is the array `[1, VALUE]`, where 1 is the version.
    Inside VALUE every array starts with a tag, so no data can be mistaken for one:

        ["list", VALUE, ...]           a list
        ["map", [VALUE, VALUE], ...]   a dict with a key that is not a plain string
        ["datetime" | "date" | "time", ISO 8601]
        ["duration", microseconds, as text]
        ["decimal" | "uuid", its text]
        ["bytes", base64]
        ["int", digits]                outside 64 bits
        ["float", "nan" | "inf" | "-inf"]
        ["str", base64]                text with a lone surrogate, in UTF-8 that lets it pass
    """
    try:
        if _is_json(data, 0):
            return jsontext.trimmed(orjson.dumps(data))
    except orjson.JSONEncodeError:
        pass  # A huge integer, a lone surrogate or a key that is not text.
    try:
        return orjson.dumps([_VERSION, _tag(data, 0)])
    except orjson.JSONEncodeError as error:
        raise ValueError(str(error)) from None


def unpack(packed: bytes) -> dict[str, Any]:
    stored = orjson.loads(packed)
    if isinstance(stored, dict):
        return stored
    if stored[0] != _VERSION:
        raise ValueError("the row was stored by a newer infermux")
    data: dict[str, Any] = _untag(stored[1])
    return data


def as_json(packed: bytes) -> bytes:
    return packed if packed.startswith(b"{") else jsontext.dumps(as_plain(unpack(packed)))


def _is_json(value: Any, depth: int) -> bool:
    """orjson writes NaN, dates and the like without complaint, but they would not come back."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return kind in _SIMPLE or (kind is float and math.isfinite(value))
    if depth >= jsontext.MAX_NESTING:
        raise jsontext.NestingError
    items = value.values() if kind is dict else value
    return _SIMPLE.issuperset(map(type, items)) or all(_is_json(item, depth + 1) for item in items)


def _tag(value: Any, depth: int) -> Any:
    match value:
        case None | bool():
            return value
        case str() if jsontext.mend(value) == value:
            return value
        case int() if int(value) in _INT64:
            return value
        case float() if math.isfinite(value):
            return float(value)
        case list() | tuple() | dict() if depth >= jsontext.MAX_NESTING:
            raise jsontext.NestingError
        case list() | tuple():
            return ["list", *(_tag(item, depth + 1) for item in value)]
        case dict():
            pairs = [(_tag(key, depth + 1), _tag(item, depth + 1)) for key, item in value.items()]
            return dict(pairs) if all(type(key) is str for key, _ in pairs) else ["map", *pairs]
    for tag, (kind, write, _) in _TAGS.items():
        if isinstance(value, kind):
            return [tag, write(value)]
    raise ValueError(f"a value of type {type(value).__name__} cannot be stored")


def _untag(value: Any) -> Any:
    match value:
        case dict():
            return {key: _untag(item) for key, item in value.items()}
        case ["list", *items]:
            return [_untag(item) for item in items]
        case ["map", *pairs]:
            return {_hashable(_untag(key)): _untag(item) for key, item in pairs}
        case [tag, text]:
            return _TAGS[tag][2](text)
    return value


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
