"""Text as people save it: with a byte order mark, as UTF-16, or with any system's line breaks."""

import codecs

from infermux.errors import ConfigError

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def encoding_of(start: bytes) -> str:
    return next((name for mark, name in _MARKS if start.startswith(mark)), "utf-8-sig")


def decode(data: bytes, what: str) -> str:
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{what} is not UTF-8 (see line {line}). Save it as UTF-8.") from None
    if "\0" in text:
        raise ConfigError(f"{what} is not UTF-8 text: it has null bytes. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
