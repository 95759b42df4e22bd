import io
from datetime import date, datetime
from decimal import Decimal

import pytest

from infermux.bulk.journal.packing import pack, unpack
from infermux.errors import ConfigError
from infermux.tables import write_table

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def saved(table):
    parquet.write_table(table, file := io.BytesIO())
    return file.getvalue()


def written(kept, rows, added=None, schema=None):
    notes = write_table(file := io.BytesIO(), "parquet", kept, added or {}, lambda: iter(rows), schema)
    return parquet.read_table(pa.BufferReader(file.getvalue()), use_threads=False), notes


def test_types_survive_the_journal(read):
    table = pa.table(
        {
            "small": pa.array([1, None], pa.int8()),
            "single": pa.array([0.1, None], pa.float32()),
            "price": pa.array([Decimal("1.10"), None], pa.decimal128(5, 2)),
            "at": pa.array([10**9, 10**9 + 1], pa.timestamp("ns")),
            "zoned": pa.array([0, 1], pa.timestamp("ns", "UTC")),
            "label": pa.array(["a", "b"]).dictionary_encode(),
            "map": pa.array([{1: "a"}, None], pa.map_(pa.int32(), pa.string())),
            "turns": [[{"role": "user", "image": b"\xff"}], []],
        }
    )
    got = read(saved(table), "a.parquet")
    assert got.good[0]["single"] == 0.1
    assert [row["at"] for row in got.good] == [datetime(1970, 1, 1, 0, 0, 1), "1970-01-01 00:00:01.000000001"]
    rows = [[*unpack(pack(row)).values(), "yes", None] for row in got.good]
    result, notes = written(got.columns, rows, {"text": str, "cost": float}, got.schema)
    assert result.select(got.columns).equals(table)
    assert result.schema.types[-2:] == [pa.string(), pa.float64()]
    assert notes == []


def test_a_value_that_python_lacks_spoils_only_its_row(read):
    got = read(saved(pa.table({"day": pa.array([0, 3_000_000], pa.date32())})), "a.parquet")
    assert got.good == [{"day": date(1970, 1, 1)}]
    assert got.bad[0].error.startswith("Row 2 ")
    assert "10183" in got.bad[0].data["day"]


def test_a_file_that_is_cut_short_is_named(read):
    with pytest.raises(ConfigError, match="cannot be read as Parquet"):
        read(saved(pa.table({"a": [1]}))[:-20], "a.parquet")


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (None, 5, [None, 5]),
        (1, 2.5, [1.0, 2.5]),
        (0.1 + 0.2, float("-inf"), [0.1 + 0.2, float("-inf")]),
        (None, False, [None, False]),
        (None, 2**63 - 1, [None, 2**63 - 1]),
        (None, None, [None, None]),
        ("", "\0é", ["", "\0é"]),
        (date(2024, 3, 1), datetime(2024, 3, 1, 9), [datetime(2024, 3, 1), datetime(2024, 3, 1, 9)]),
        ([], ["a"], [[], ["a"]]),
        ("a", "\ud83d", ["a", "\ufffd"]),
    ],
)
def test_a_type_is_inferred_from_every_row(first, last, expected):
    table, notes = written(["a"], [[first]] * 1100 + [[last]])
    assert (table["a"].to_pylist()[-2:], notes) == (expected, [])


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (1, "a", ["1", "a"]),
        (True, 2.5, ["true", "2.5"]),
        (1, 10**25, ["1", str(10**25)]),
        (2**60 + 1, 0.5, [str(2**60 + 1), "0.5"]),
        ({}, {}, ["{}", "{}"]),
        ({"a": 1}, {"a": "b"}, ['{"a":1}', '{"a":"b"}']),
    ],
)
def test_mixed_values_become_text(first, last, expected):
    table, [note] = written(["a"], [[first]] * 1100 + [[last]])
    assert table["a"].to_pylist()[-2:] == expected
    assert "'a' as text" in note


def test_no_rows():
    table, _ = written(["a"], [], {"n": int})
    assert (table.num_rows, table.column_names) == (0, ["a", "n"])


def test_an_arrow_table_reads_as_its_file_does(read):
    table = pa.table({"n": pa.array([1, None], pa.int8()), "turns": [[{"role": "user"}], []]})
    for source in table, table.to_batches()[0]:
        got = read(source)
        assert (got.columns, got.good) == (table.column_names, table.to_pylist())
        assert pa.ipc.read_schema(pa.py_buffer(got.schema)) == table.schema


def test_added_columns_may_hold_anything():
    rows = [[None, None, None]] * 1100 + [[{"tags": ["a"]}, 2, True], [{"n": 1}, 0.5, False]]
    table, notes = written([], rows, {"parsed": object, "score": object, "cut": bool})
    assert (table.to_pylist()[-1], notes) == ({"parsed": {"tags": None, "n": 1}, "score": 0.5, "cut": False}, [])


def test_metadata_is_kept_in_the_file():
    write_table(file := io.BytesIO(), "parquet", ["a"], {}, lambda: [[1]], metadata={"infermux": "é"})
    assert parquet.read_metadata(file).metadata[b"infermux"].decode() == "é"
