"""The record changes when users could tell, and only then."""

import itertools
import sys

import pytest

from tests.api.declarations import Writer, find

SOURCE = """
from dataclasses import dataclass, field
from typing import TypedDict, Unpack

_Text = str | bytes
_MOST = 3

class _Terms(TypedDict):
    speed: int

class _Base:
    def close(self): ...

@dataclass
class Job(_Base):
    name: _Text
    tries: int = field(default=_MOST, repr=False)

    def start(self, when, *, wait=True, **terms: Unpack[_Terms]) -> None:
        self._started = when

    def _stop(self): ...
"""
_numbers = itertools.count()


@pytest.fixture
def record(tmp_path, monkeypatch):
    modules = []

    def record(source):
        modules.append(f"infermux_sample{next(_numbers)}")
        (tmp_path / f"{modules[-1]}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        job = find(modules[-1], "Job")
        writer = Writer({job})
        return [writer.lines(job), *map(writer.lines, list(writer.reached))]

    yield record
    for name in modules:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("str | bytes", "str"),
        ("_MOST = 3", "_MOST = 4"),
        ("speed", "pace"),
        ("@dataclass", "@dataclass(frozen=True)"),
        ("class _Base", "class _Base(Exception)"),
        ("close", "shut"),
        ("tries", "attempts"),
        ("when", "time"),
        ("*, ", ""),
        ("wait=True", "wait"),
        ("def start", "async def start"),
        ("-> None", "-> int"),
        ("_stop", "stop"),
    ],
)
def test_a_change_that_users_could_see_is_recorded(record, old, new):
    assert record(SOURCE.replace(old, new)) != record(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"), [("_Text", "_Name"), ("_Base", "_Root"), ("_MOST", "_TRIES"), ("_stop", "_end"), ("= when", "= 0")]
)
def test_a_private_change_is_not(record, old, new):
    assert old in SOURCE
    assert record(SOURCE.replace(old, new)) == record(SOURCE)
