"""Reads Parquet files and Arrow tables, a batch at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import IO, Any

from infermux.errors import ConfigError
from infermux.tables.header import unique_names
from infermux.tables.libraries import require
from infermux.tables.rows import Row, Rows

_BATCH_BYTES = 2**21
_BATCH_ROWS = 1024


def read_parquet(file: IO[bytes], name: str) -> Rows:
    with _reading(name):
        # Without a buffer size, pyarrow loads a whole row group, which is often the whole file.
        table = require("pyarrow.parquet").ParquetFile(file, buffer_size=2**18, pre_buffer=False)
        return _read(table.schema_arrow, _batches(table), name)


def is_arrow(source: Any) -> bool:
    """Whether it is a Table or a RecordBatch, found without importing pyarrow."""
    return type(source).__module__.startswith("pyarrow") and hasattr(source, "column_names")


def read_arrow(table: Any) -> Rows:
    return _read(table.schema, require("pyarrow").table(table).to_batches(_BATCH_ROWS), "the input")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (require("pyarrow").ArrowException, OSError, UnicodeError) as error:
        raise ConfigError(f"{name} cannot be read as Parquet ({error}). Copy or export it again.") from None


def _batches(table: Any) -> Iterator[Any]:
    for group in range(table.num_row_groups):
        size = table.metadata.row_group(group)
        rows = min(_BATCH_ROWS, 1 + _BATCH_BYTES * size.num_rows // max(size.total_byte_size, 1))
        yield from table.iter_batches(rows, row_groups=[group], use_threads=False)


def _read(schema: Any, batches: Iterable[Any], name: str) -> Rows:
    pa, columns = require("pyarrow"), unique_names(schema.names)
    renamed = pa.schema(field.with_name(new) for field, new in zip(schema, columns, strict=True))
    return Rows(name, _rows(pa, batches, columns, name), columns, renamed.serialize().to_pybytes())


def _rows(pa: Any, batches: Iterable[Any], columns: list[str], name: str) -> Iterator[Row]:
    numbers = count(1)
    with _reading(name):
        for batch in batches:
            faults: dict[int, str] = {}
            values = [_values(pa, column, faults) for column in batch.columns]
            for place, cells in enumerate(zip(*values, strict=True)):
                row = Row(next(numbers), dict(zip(columns, cells, strict=True)))
                if place in faults:
                    row.error = f"Row {row.line} cannot be read: {faults[place]}. Mend that value."
                yield row


def _values(pa: Any, column: Any, faults: dict[int, str]) -> list[Any]:
    """A column in Python's types. A value that has none, such as the year 10000, is a fault of its row alone."""
    if pa.types.is_float32(column.type):  # By way of text, 0.1 stays 0.1 and does not become 0.10000000149.
        return [None if text is None else float(text) for text in column.cast(pa.string()).to_pylist()]
    if getattr(column.type, "unit", None) == "ns":
        return _in_microseconds(pa, column)
    with suppress(ValueError, OverflowError, KeyError):
        return list(column.to_pylist(maps_as_pydicts="strict"))
    values = []
    for place, scalar in enumerate(column):
        try:
            values.append(scalar.as_py(maps_as_pydicts="strict"))
        except (ValueError, OverflowError, KeyError) as error:
            faults[place] = str(error)
            values.append(column.slice(place, 1).to_string(skip_new_lines=True))
    return values


def _in_microseconds(pa: Any, column: Any) -> list[Any]:
    """Python has no nanoseconds, so a value that uses them is given as text."""
    kind = column.type
    if pa.types.is_timestamp(kind):
        coarse = column.cast(pa.timestamp("us", kind.tz), safe=False)
    else:
        coarse = column.cast(pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us"), safe=False)
    exact = zip(column.view(pa.int64()).to_pylist(), column.cast(pa.string()).to_pylist(), strict=True)
    return [text if ns and ns % 1000 else value for value, (ns, text) in zip(coarse.to_pylist(), exact, strict=True)]
