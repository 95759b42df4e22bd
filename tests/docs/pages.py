"""The Markdown pages, and what is in them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("README.md", "docs/**/*.md", "plugins/*/*.md")
    for path in sorted(ROOT.glob(pattern))
]
_FENCED = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
_FILE_NAME = re.compile(r"`([\w/]+\.\w+)`:\n\n\Z")


@dataclass(frozen=True)
class Block:
    language: str
    source: str
    line: int
    """Of the source's first line."""
    file: str | None
    """A block is a file if the sentence before it ends with the file's name and a colon."""


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(text, *languages):
    found = []
    for match in _FENCED.finditer(text):
        before = text[: match.start()]
        named = _FILE_NAME.search(before[-200:])
        found.append(Block(match[2], textwrap.dedent(match[3]), before.count("\n") + 2, named and named[1]))
    return [block for block in found if not languages or block.language in languages]


def prose(text):
    return _FENCED.sub("", text)
