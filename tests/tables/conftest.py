import pytest

from infermux.tables import read_rows


class Reading:
    """All that a reader gave."""

    def __init__(self, source, **options):
        with read_rows(source, **options) as rows:
            self.rows = list(rows)
        self.columns, self.schema, self.notes = rows.columns, rows.schema, " ".join(rows.notes)
        self.good = [row.data for row in self.rows if row.error is None]
        self.bad = [row for row in self.rows if row.error is not None]
        self.lines = [row.line for row in self.rows]


@pytest.fixture
def read(tmp_path):
    """Reads a source, or content that is first saved under a name."""

    def read(source, name=None, **options):
        if name is not None:
            (tmp_path / name).write_bytes(source.encode() if isinstance(source, str) else source)
            source = tmp_path / name
        return Reading(source, **options)

    return read
