"""Opens an input, works out its format and hands it to that format's reader."""

import gzip
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import PurePath
from typing import IO

from infermux.errors import ConfigError
from infermux.tables.decoding import BLOCK, Text, read_prompts
from infermux.tables.delimited import read_delimited
from infermux.tables.header import count_wanted, fold_name
from infermux.tables.jsonrows import read_json
from infermux.tables.objects import read_objects
from infermux.tables.parquet import read_parquet
from infermux.tables.rows import Hints, Rows, RowSource
from infermux.tables.sheets import read_xlsx

_FORMATS = ("jsonl", "json", "csv", "tsv", "xlsx", "parquet", "txt")
_ALIASES = {"ndjson": "jsonl", "jsonlines": "jsonl", "tab": "tsv", "xlsm": "xlsx", "pq": "parquet", "text": "txt"}
_UNREADABLE = {
    rb"\xd0\xcf\x11\xe0": "an old Excel file (.xls), or has a password. Save it as .xlsx with no password",
    rb"%PDF-": "a PDF. Export the data as CSV or xlsx",
    rb"\{\\rtf": "rich text (RTF). Save it as plain text",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "compressed. Unpack it first",
    rb"ARROW1\0": "an Arrow file. Save it as Parquet",
    rb"SQLite format 3\0": "a SQLite database. Export the table as CSV",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run: git lfs pull",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|\?xml)": "a web page or XML. Save the data as CSV or xlsx",
}
_LOOKS_LIKE_JSON = re.compile(
    r"""(\s*(//|\#|```)[^\n]*\n)*+\s*              # After any comments,
    ( (\[\s*)?\{\s*("[^\n]*"\s*:|\})               # an object, perhaps in an array,
    | \[\s*("[^\n]*"\s*[,\]]|\]\s*\Z) )            # or an array of strings or of nothing.
    """,
    re.VERBOSE,
)


@contextmanager
def read_rows(
    source: RowSource,
    *,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | None = None,
    header_line: int | None = None,
    wanted: Collection[str] = (),
) -> Iterator[Rows]:
    """Open a path, "-" for stdin, a DataFrame, or an iterable of mappings or strings.

    `wanted` has the column names that the run uses, which help to find the header and the delimiter. A fault of the
    whole file raises ConfigError, here or while the rows are read. A fault of one row is in its `Row.error`.
    """
    if not isinstance(source, str | os.PathLike):
        yield read_objects(source)
        return
    if format is not None and (format := _format_named(format)) is None:
        raise ConfigError(f"--format takes one of {', '.join(_FORMATS)}.")
    if header_line is not None and header_line < 1:
        raise ConfigError("--header-line counts from 1.")
    hints = Hints(delimiter, sheet, header_line, frozenset(map(fold_name, wanted)))
    with ExitStack() as stack:
        name = "stdin" if source == "-" else os.fsdecode(source)
        file = sys.stdin.buffer if source == "-" else stack.enter_context(_open(name))
        yield _read_file(file, name, format, encoding, hints, stack)


def _read_file(
    file: IO[bytes], name: str, asked: str | None, encoding: str | None, hints: Hints, stack: ExitStack
) -> Rows:
    start = file.read(BLOCK)
    named = asked or _format_named(PurePath(name.lower().removesuffix(".gz")).suffix)
    if start.startswith(b"PK\x03\x04"):
        return read_xlsx(_rewound(file, start, stack), name, hints, stack)
    if hints.sheet is not None:
        raise ConfigError(f"{name} is not an xlsx workbook, so it has no sheets. Leave out --sheet.")
    if start.startswith(b"PAR1\x15"):
        return read_parquet(_rewound(file, start, stack), name)
    if start.startswith(b"\x1f\x8b"):
        file = _rewound(file, start, stack)
        chunks = _chunks(stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb")), name)
    else:
        for signature, problem in _UNREADABLE.items():
            if re.match(signature, start):
                raise ConfigError(f"{name} is {problem}.")
        # A short read is the end. At a terminal, reading on would wait for a second Ctrl-D.
        chunks = chain([start], _chunks(file, name) if len(start) == BLOCK else ())
    text = Text(chunks, name, encoding)
    format = asked if asked not in (None, "xlsx", "parquet") else _text_format(text, named, hints)
    if format in ("csv", "tsv"):
        return read_delimited(text, hints, "," if format == "csv" else "\t")
    return Rows(name, read_prompts(text) if format == "txt" else read_json(text, hints), notes=text.notes)


def _format_named(word: str) -> str | None:
    word = word.lower().lstrip(".")
    return word if word in _FORMATS else _ALIASES.get(word)


def _text_format(text: Text, named: str | None, hints: Hints) -> str:
    if named in ("json", "jsonl"):
        return named
    if _LOOKS_LIKE_JSON.match(text.head):
        if named is not None:
            text.notes.append(f"Read {text.name} as JSON, going by its content. If that is wrong, use --format.")
        return "json"
    if named in ("csv", "tsv"):
        return named
    if hints.delimiter or hints.header_line or _looks_like_table(text.head, hints, cautious=named == "txt"):
        if named is not None:
            text.notes.append(f"Read {text.name} as a table with a header. For one prompt a line, use --format txt.")
        return "csv"
    if named in ("xlsx", "parquet"):
        raise ConfigError(f"{text.name} is not in the {named} format. Export it again, or name its real --format.")
    return "txt"


def _looks_like_table(head: str, hints: Hints, *, cautious: bool) -> bool:
    """Excel's "Text" and "Unicode Text" are tables in .txt files, and stdin has no name to go by."""
    lines = [line for line in head.split("\n", 50)[:50] if line.strip()]
    for place, line in enumerate(lines[:10]):
        names = [name.strip('" ') for name in re.split("[,;\t|]", line)]
        # A prompt may hold a wanted word between commas, but it has a space after each and the next may have fewer.
        even = ", " not in line or (not cautious and all(text.count(",") >= line.count(",") for text in lines[:2]))
        if even and (place == 0 or len(names) > 1) and count_wanted(names, hints):
            return True
    if len(lines) < 2 or (cautious and "prompt" in hints.wanted):
        return False
    tabbed = all("\t" in line.strip() for line in lines[:2])
    return tabbed or (not cautious and bool(re.fullmatch(r'"?\w[\w ]*"?([,;]"?\w[\w ]*"?)+|sep=.', lines[0])))


def _open(path: str) -> IO[bytes]:
    if os.path.isdir(path):
        raise ConfigError(f"{path} is a folder. Name one file in it.")
    try:
        return open(path, "rb")
    except FileNotFoundError:
        raise ConfigError(f"There is no file {path}. Check the path.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be opened: {getattr(error, 'strerror', error)}.") from None


def _rewound(file: IO[bytes], start: bytes, stack: ExitStack) -> IO[bytes]:
    if not file.seekable():
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.write(start)
        shutil.copyfileobj(file, copy)
        file = copy
    file.seek(0)
    return file


def _chunks(file: IO[bytes] | gzip.GzipFile, name: str) -> Iterator[bytes]:
    try:
        while chunk := file.read(BLOCK):
            yield chunk
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{name} cannot be read to its end: {error}. Copy or download it again.") from None
