"""JSON as servers really write it: with NaN, infinities, broken UTF-8 and halves of surrogate pairs."""

import gc
import json
import os
import re
from collections.abc import Mapping
from typing import Any

import orjson

MAX_NESTING = 128

_BRACKET = ord("[")
_SURROGATE = re.compile("[\ud800-\udfff]")
_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+) *+(?:json\w*+|[a-z]++(?= *\r?\n\s*+[^`~]))?\s*+", re.IGNORECASE)
_OPENERS = re.compile(rb"[\[{]")
# A stream may split a surrogate pair between two values of these keys; the assembler joins the halves.
_STREAMED_KEYS = frozenset(
    {"content", "text", "reasoning", "reasoning_content", "thinking", "response", "arguments", "partial_json"}
)


class NestingError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"JSON nested deeper than {MAX_NESTING} levels")


class TruncatedError(ValueError):
    """The text is the start of a JSON document."""


def loads(data: bytes) -> Any:
    """Parse one document. Raises ValueError, or one of its subclasses above."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        value = _loads_leniently(data)
        check_nesting(value)
        return _mend_strings(value)
    # An object takes five bytes for each level, and an array two. That spares nearly every event the walk.
    size = len(data)
    if size > 2 * MAX_NESTING and size + 3 * (data.rfind(_BRACKET) - data.find(_BRACKET)) > 5 * (MAX_NESTING - 1):
        check_nesting(value)
    return value


def dumps(value: Any) -> bytes:
    """Write valid JSON in valid UTF-8. Raises TypeError or ValueError for what JSON cannot hold."""
    try:
        return trimmed(orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY))
    except orjson.JSONEncodeError:
        try:
            return mend(json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))).encode()
        except RecursionError:
            raise NestingError from None


def trimmed(data: bytes) -> bytes:
    """What orjson returns keeps a buffer of 4 KB at least, which adds up where many small values are held."""
    return data if len(data) > 2048 else bytes(memoryview(data))


def plain(value: Any) -> Any:
    """The JSON data for one of the caller's own objects. Raises TypeError for one that has none."""
    return orjson.loads(orjson.dumps(value, _as_data, orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY))


def _as_data(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if (fields := getattr(type(value), "__attrs_attrs__", None)) is not None:
        return {field.alias: getattr(value, field.name) for field in fields}
    if isinstance(value, tuple | set | frozenset):
        return getattr(value, "_asdict", lambda: list(value))()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike) or type(value).__name__ == "Decimal":
        return os.fspath(value) if isinstance(value, os.PathLike) else float(value)
    raise TypeError


def unfenced(text: str) -> str:
    """What is inside a Markdown code fence, if the whole text is one. Otherwise the text."""
    opening = _FENCE.match(text)
    if opening is None or not (rest := text[opening.end() :].rstrip()).endswith(opening[1]):
        return text
    return rest.removesuffix(opening[1]).rstrip()


def mend(text: str) -> str:
    """Join surrogate pairs, and replace lone halves with U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _loads_leniently(data: bytes) -> Any:
    text = data.decode("utf-8-sig", "replace")
    try:
        return json.loads(text, strict=False)
    except RecursionError:
        raise NestingError from None
    except json.JSONDecodeError as error:
        if _OPENERS.match(data.lstrip()) and _ran_out(error):
            raise TruncatedError("the JSON stops before its end") from None
        raise ValueError(f"invalid JSON: {error}") from None


def _ran_out(error: json.JSONDecodeError) -> bool:
    if error.msg.startswith("Unterminated string"):
        return True
    rest = error.doc[error.pos :].rstrip()
    # What is left may be the start of a literal, a number or an escape.
    return error.msg != "Extra data" and re.fullmatch(r"[\w.+\\-]{0,11}", rest) is not None


def check_nesting(value: Any) -> None:
    """For parsed JSON only. The collector lists the values in all the containers of one level in a single call."""
    level = [value]
    for _ in range(MAX_NESTING):
        if not (level := gc.get_referents(*level)):
            return
    if any(isinstance(item, dict | list) for item in level):
        raise NestingError


def _mend_strings(value: Any) -> Any:
    if isinstance(value, str):
        return mend(value)
    if isinstance(value, list):
        return [_mend_strings(item) for item in value]
    if isinstance(value, dict):
        return {
            mend(key): item if key in _STREAMED_KEYS and isinstance(item, str) else _mend_strings(item)
            for key, item in value.items()
        }
    return value
