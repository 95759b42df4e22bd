import math
from datetime import date, datetime
from decimal import Decimal

import pytest

from infermux.tables import as_text, fold_name


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, ""),
        (math.nan, ""),
        (7.0, "7"),
        (7.25, "7.25"),
        (True, "true"),
        (Decimal("1E+3"), "1000"),
        (datetime(2024, 3, 1), "2024-03-01"),
        (datetime(2024, 3, 1, 9, 30), "2024-03-01 09:30:00"),
        ("café\n".encode(), "café\n"),
        (b"\x89PNG", "iVBORw=="),
        ({"é": [1, date(2024, 3, 1)]}, '{"é":[1,"2024-03-01"]}'),
    ],
)
def test_as_text(value, text):
    assert as_text(value) == text


def test_names_fold():
    assert {fold_name(name) for name in ["café_text", " CAFÉ  Text ", "cafe\u0301\xa0text", "\ufeffCafé text"]} == {
        "café_text"
    }
    assert fold_name("_id") != fold_name("id")
