"""Every input that the fuzzer has ever failed on."""

from pathlib import Path

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("regressions").iterdir()), ids=lambda path: path.name)
def test_regression(path):
    TARGETS[path.name.partition("-")[0]](path.read_bytes())
