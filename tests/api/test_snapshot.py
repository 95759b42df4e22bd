import difflib

import pytest

from tests.api import snapshot

_ADVICE = """\
The public API is not what tests/api/api.txt records.
A line that is gone or changed may break users' programs: put it back, unless every use that worked still works.
A new line is a promise to keep. If you mean it, run `make api` and commit the file.
"""


def test_the_public_api_is_as_recorded():
    recorded, present = snapshot.RECORDED.read_text(encoding="utf-8"), snapshot.render()
    if present != recorded:
        diff = difflib.unified_diff(recorded.splitlines(True), present.splitlines(True), "recorded", "present", n=5)
        pytest.fail(f"{''.join(diff)}\n{_ADVICE}", pytrace=False)
