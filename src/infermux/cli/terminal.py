"""Writing text that a model or a server chose. On a terminal its control characters are shown, and not obeyed."""

import re
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from infermux.protocol import jsontext

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write(text: str, file: TextIO | None = None) -> None:
    file = file or sys.stdout
    if file.isatty():
        text = _CONTROL.sub(lambda found: "" if found[0] == "\r" else f"\\x{ord(found[0]):02x}", text)
    file.write(text)
    file.flush()


def note(line: str) -> None:
    write(f"{line}\n", sys.stderr)


def write_json(data: Any) -> None:
    write(jsontext.dumps(data).decode() + "\n")


def write_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[" ".join(str("" if cell is None else cell).split()) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    write("".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells))
