"""The types as users meet them.

The programs are checked and never run. `assert_type` pins a result, and `# type: ignore[code]` marks a mistake that
must be caught, since a strict mypy refuses an ignore that is not needed.
"""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.typing, pytest.mark.timeout(600)]


def test_mypy_finds_the_mistakes_in_users_programs_and_nothing_else():
    programs = sorted(Path(__file__).with_name("programs").glob("*.py"))
    done = subprocess.run([sys.executable, "-m", "mypy", "--strict", *programs], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"no issues found in {len(programs)} source files" in done.stdout
