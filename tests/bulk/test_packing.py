import json
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from infermux.bulk.journal.packing import as_json, pack, unpack

# Journals on users' disks hold these bytes. Add to the list, but never change an entry.
STORED = [
    ({"a": "é", "b": [1, 2.5, None, True, {"c": "d"}]}, '{"a":"é","b":[1,2.5,null,true,{"c":"d"}]}'),
    ({"a": date(2024, 3, 1)}, '[1,{"a":["date","2024-03-01"]}]'),
    ({"a": datetime(2024, 3, 1, 4, 5, 6, 7, UTC)}, '[1,{"a":["datetime","2024-03-01T04:05:06.000007+00:00"]}]'),
    ({"a": time(4, 5)}, '[1,{"a":["time","04:05:00"]}]'),
    ({"a": timedelta(seconds=-2)}, '[1,{"a":["duration","-2000000"]}]'),
    ({"a": Decimal("1.10")}, '[1,{"a":["decimal","1.10"]}]'),
    ({"a": UUID(int=1)}, '[1,{"a":["uuid","00000000-0000-0000-0000-000000000001"]}]'),
    ({"a": b"\xff\0"}, '[1,{"a":["bytes","/wA="]}]'),
    ({"a": 10**25}, '[1,{"a":["int","10000000000000000000000000"]}]'),
    ({"a": [-math.inf, 1.5]}, '[1,{"a":["list",["float","-inf"],1.5]}]'),
    ({"a": "\ud83d"}, '[1,{"a":["str","7aC9"]}]'),
    ({"a": {1: "b"}}, '[1,{"a":["map",[1,"b"]]}]'),
    ({"a": ["date", "2024-03-01"], "b": b""}, '[1,{"a":["list","date","2024-03-01"],"b":["bytes",""]}]'),
    ({"a": ["date", "2024-03-01"]}, '{"a":["date","2024-03-01"]}'),
]


@pytest.mark.parametrize(("data", "stored"), STORED, ids=range(len(STORED)))
def test_the_stored_format(data, stored):
    assert pack(data) == stored.encode()
    assert repr(unpack(stored.encode())) == repr(data)


def test_nan_comes_back():
    assert math.isnan(unpack(pack({"a": [{"b": math.nan}]}))["a"][0]["b"])


def test_what_cannot_be_stored_is_refused():
    loop = {}
    loop["a"] = loop
    with pytest.raises(ValueError, match="nested deeper"):
        pack(loop)
    with pytest.raises(ValueError, match="type set"):
        pack({"a": {1}})
    with pytest.raises(ValueError, match="newer"):
        unpack(b"[2,{}]")


def test_as_json_is_plain():
    ordinary = pack({"a": 1})
    assert as_json(ordinary) is ordinary
    data = {"d": date(2024, 3, 1), "b": b"hi", "n": [math.nan], "i": 10**25, "s": "\ud83d", "m": {2: Decimal("1.10")}}
    plain = {"d": "2024-03-01", "b": "aGk=", "n": [None], "i": 10**25, "s": "\ufffd", "m": {"2": "1.10"}}
    assert json.loads(as_json(pack(data))) == plain
