"""Rows that are already in Python: iterables and DataFrames."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from os import PathLike, fspath
from reprlib import repr as short_repr
from typing import Any
from uuid import UUID

from infermux.errors import ConfigError
from infermux.protocol import jsontext
from infermux.tables.cells import as_text
from infermux.tables.header import unique_names
from infermux.tables.rows import SIMPLE, Row, Rows

_NAME = "the input"


def read_objects(source: Any, convert: Callable[[Any], Any] | None) -> Rows:
    if hasattr(source, "itertuples") and hasattr(source, "columns"):
        return _read_frame(source)
    if hasattr(source, "iter_rows") and hasattr(source, "columns"):  # Polars, whose frames iterate over columns.
        return Rows(_NAME, _rows(source.iter_rows(named=True), nan_is_missing=True), list(source.columns))
    if isinstance(source, Mapping | bytes) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        raise ConfigError(
            f"The input is a {type(source).__name__}. Give a path, a DataFrame or an iterable of dicts, one a row."
        )
    return Rows(_NAME, _rows(source if convert is None else map(convert, source), nan_is_missing=False))


def _read_frame(frame: Any) -> Rows:
    levels = [level for level, name in enumerate(frame.index.names) if name is not None]
    labels = [*frame.columns, *(frame.index.names[level] for level in levels)]
    names = unique_names(
        " ".join(filter(None, map(as_text, label))) if isinstance(label, tuple) else as_text(label) for label in labels
    )
    # The index comes first, but a column of the same name keeps that name.
    columns = names[len(frame.columns) :] + names[: len(frame.columns)]
    index = [frame.index.get_level_values(level) for level in levels]
    items = (
        dict(zip(columns, (*keys, *cells), strict=True))
        for cells, *keys in zip(frame.itertuples(index=False, name=None), *index, strict=False)
    )
    return Rows(_NAME, _rows(items, nan_is_missing=True), columns)


def _rows(items: Iterable[Any], *, nan_is_missing: bool) -> Iterator[Row]:
    for number, item in enumerate(items, 1):
        if isinstance(item, str):
            yield Row(number, {"prompt": str(item)})
        elif not isinstance(item, Mapping):
            error = f"Item {number} is of type {type(item).__name__}. Give each row as a dict or a string."
            yield Row(number, {"raw": short_repr(item)}, error)
        else:
            row = Row(number, dict(item))
            try:
                row.data = {str(key): _native(value, nan_is_missing, 1) for key, value in item.items()}
            except ValueError as error:
                row.reject(error, "Item")
            yield row


def _native(value: Any, nan_is_missing: bool, depth: int) -> Any:
    """The value in Python's own types, found without importing NumPy or pandas."""
    kind = type(value)
    if kind in SIMPLE:
        return value
    if depth > jsontext.MAX_NESTING:
        raise jsontext.NestingError
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if kind.__name__ in ("datetime64", "timedelta64"):  # In nanoseconds, NumPy would give an integer.
        return value.astype(f"{kind.__name__}[us]").item()
    match value:
        case float():
            return None if nan_is_missing and math.isnan(value) else float(value)
        case datetime() if kind is not datetime:
            return value.isoformat() if getattr(value, "nanosecond", 0) else datetime.combine(value, value.timetz())
        case timedelta():
            return timedelta(value.days, value.seconds, value.microseconds)
        case Mapping():
            return {key: _native(item, nan_is_missing, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [_native(item, nan_is_missing, depth + 1) for item in value]
        case Enum() if isinstance(value, str | int):
            return _native(value.value, nan_is_missing, depth + 1)
        case PathLike():
            return fspath(value)
        case bytearray() | memoryview():
            return bytes(value)
    if is_dataclass(value) and hasattr(value, "to_dict"):  # Such as ChatMessage and RequestConfig.
        return _native(value.to_dict(), nan_is_missing, depth)
    if hasattr(value, "tolist"):
        return _native(value.tolist(), nan_is_missing, depth + 1)
    if kind.__module__.startswith("pandas"):  # Periods and intervals.
        return str(value)
    if not isinstance(value, str | int | bytes | date | time | Decimal | UUID):
        raise ValueError(f"a value of type {kind.__name__} cannot be stored")
    return value
