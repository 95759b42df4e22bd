"""A cell's value as text, and as plain JSON data."""

import base64
import math
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from infermux.protocol import jsontext


def as_text(value: Any) -> str:
    """A cell as it reads in a prompt."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float() if math.isnan(value):
            return ""
        # Sheets and DataFrames keep whole numbers as floats, and dates as midnight.
        case float() if value.is_integer() and abs(value) < 1e16:
            return str(int(value))
        case datetime() if value.tzinfo is None and value.time() == time.min:
            return value.date().isoformat()
        case Decimal():
            return format(value, "f")
        case bytes():
            return _bytes_as_text(value)
        case list() | tuple() | dict():
            return jsontext.dumps(as_plain(value)).decode()
    return str(value)


def _bytes_as_text(value: bytes) -> str:
    """Hive and Impala store text in Parquet as plain bytes."""
    with suppress(UnicodeDecodeError):
        if "".join((text := value.decode()).split()).isprintable():
            return text
    return base64.b64encode(value).decode()


def as_plain(value: Any) -> Any:
    """Dates are in ISO 8601, decimals are text, bytes are in base64, and NaN is None."""
    match value:
        case None | str() | int():
            return value
        case float():
            return float(value) if math.isfinite(value) else None
        case list() | tuple():
            return [as_plain(item) for item in value]
        case dict():
            return {as_text(key): as_plain(item) for key, item in value.items()}
        case date() | time():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return as_text(value)
