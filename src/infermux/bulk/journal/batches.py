"""The journal's account of a provider's batches.

A batch is a `draft` until the moment before it is created, `creating` until its id is known, and then `open`. A line
leaves the book when its result has become an outcome. The batch leaves with its last line, or once any other results
are saved beside their lines. A row with a line here is not pending, and so is never sent twice.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from infermux.bulk.journal.entries import PendingRow
from infermux.bulk.journal.rows import PENDING_COLUMNS, RunRows, first_page


class Entry(NamedTuple):
    label: str
    provider: str
    state: str
    id: str | None
    file_id: str | None
    lines: int
    created: float | None
    """When its creation was asked for, in Unix seconds."""


class Line(NamedTuple):
    label: str
    line: int
    """From 1."""
    key: bytes
    occurrence: int
    step: int
    reserved: float
    """The most that it can cost. That stays set aside until its real cost is known."""


class BatchBook:
    def __init__(self, rows: RunRows) -> None:
        self._journal = rows.journal
        self._db = rows.journal.db
        self._with_rows = f"batch_lines CROSS JOIN {rows.table} USING (key, occurrence)"
        self._run = rows.run

    def entries(self) -> list[Entry]:
        """Those that may be with a provider."""
        return list(map(Entry._make, self._db.execute("SELECT * FROM batches WHERE state != 'draft' ORDER BY rowid")))

    @property
    def has_lines(self) -> bool:
        return self._db.execute("SELECT 1 FROM batch_lines LIMIT 1").fetchone() is not None

    @property
    def reserved(self) -> float:
        return float(self._db.execute("SELECT total(reserved) FROM batch_lines").fetchone()[0])

    def add_draft(self, label: str, provider: str) -> None:
        self._db.execute("INSERT INTO batches VALUES (?, ?, 'draft', NULL, NULL, 0, NULL)", [label, provider])

    def add_lines(self, lines: Iterable[Line]) -> None:
        with self._journal.transaction():
            self._db.executemany("INSERT INTO batch_lines VALUES (?, ?, ?, ?, ?, ?, NULL, NULL)", lines)

    def update(self, entry: Entry) -> Entry:
        """On the disk before it returns, since a power cut must not lose a job that costs money."""
        self._db.execute("PRAGMA synchronous = FULL")
        try:
            self._db.execute(
                "UPDATE batches SET state = ?3, id = ?4, file_id = ?5, lines = ?6, created = ?7 "
                "WHERE label = ?1 AND provider = ?2",
                entry,
            )
        finally:
            self._db.execute("PRAGMA synchronous = NORMAL")
        return entry

    def discard(self, label: str | None = None) -> None:
        """One batch, or else every draft. Their rows are pending again."""
        wanted = "label = ?1 OR (?1 IS NULL AND state = 'draft')"
        with self._journal.transaction():
            self._db.execute(
                f"DELETE FROM batch_lines WHERE label IN (SELECT label FROM batches WHERE {wanted})", [label]
            )
            self._db.execute(f"DELETE FROM batches WHERE {wanted}", [label])

    def write_off(self, label: str) -> None:
        """The lines with no result may have been charged for, so they count as spent at their worst case."""
        owed = "(SELECT total(reserved) FROM batch_lines WHERE label = ? AND result IS NULL)"
        self._db.execute(f"UPDATE facts SET value = value + {owed} WHERE name = 'spent'", [label])
        self._db.execute("UPDATE batch_lines SET reserved = 0 WHERE label = ? AND result IS NULL", [label])

    def has_rows(self, label: str) -> bool:
        """Whether any of its lines is for one of these rows."""
        return bool(self._journal.one(f"SELECT 1 FROM {self._with_rows} WHERE label = ? LIMIT 1", label))

    def is_for_another_engine(self, label: str) -> bool:
        """Whether it is for another arm of this run, or for a redo, whose engine may have another key or address."""
        of_the_run = "batch_lines CROSS JOIN rows USING (key, occurrence) WHERE run = ? AND label = ?"
        of_a_redo = "batch_lines WHERE label = ?2 AND key IN (SELECT new_key FROM redone)"
        query = f"SELECT EXISTS (SELECT 1 FROM {of_the_run}) OR EXISTS (SELECT 1 FROM {of_a_redo})"
        return not self.has_rows(label) and bool(self._journal.one(query, self._run, label))

    def failures_of(self, row: PendingRow) -> float:
        """How often it has failed since the batches were last all done; infinite if another try is of no use."""
        query = "SELECT total(count) FROM batch_failures WHERE key = ? AND occurrence = ?"
        return float(self._db.execute(query, [row.key, row.occurrence]).fetchone()[0])

    def note_failure(self, row: PendingRow, *, retryable: bool) -> None:
        count = self.failures_of(row) + (1 if retryable else math.inf)
        self._db.execute("INSERT OR REPLACE INTO batch_failures VALUES (?, ?, ?)", [row.key, row.occurrence, count])

    def forget_failures(self) -> None:
        self._db.execute("DELETE FROM batch_failures")

    def row_number(self, label: str, line: int) -> int | None:
        query = f"SELECT source FROM {self._with_rows} WHERE label = ? AND line = ?"
        found = self._db.execute(query, [label, line]).fetchone()
        return found and int(found[0])

    def open_lines(self, label: str) -> list[int]:
        query = "SELECT line FROM batch_lines WHERE label = ? AND result IS NULL"
        return [line for (line,) in self._db.execute(query, [label])]

    def put_result(self, label: str, line: int, result: bytes, *, answered: bool) -> None:
        """A line keeps the result that it has."""
        update = "UPDATE batch_lines SET result = ?, answered = ? WHERE label = ? AND line = ? AND result IS NULL"
        self._db.execute(update, [result, answered, label, line])

    def close_batch(self, label: str, rest: bytes | None) -> int:
        """The lines with no result get `rest`, or are pending again if that is None. Returns their number."""
        change = "DELETE FROM batch_lines" if rest is None else "UPDATE batch_lines SET answered = 0, result = :rest"
        count = self._db.execute(
            f"{change} WHERE label = :label AND result IS NULL", {"rest": rest, "label": label}
        ).rowcount
        self._db.execute("UPDATE batch_lines SET reserved = 0 WHERE label = ? AND NOT answered", [label])
        self._db.execute("DELETE FROM batches WHERE label = ?", [label])
        return count

    def waiting(self, label: str) -> Iterator[tuple[PendingRow, int, int, int]]:
        """The batch's lines whose rows have no answer, each as its row, its id, its step and its number."""
        return self._lines("line", "line", "label = ? AND (outcomes.rowid IS NULL OR failure NOT NULL)", label)

    def arrived(self) -> Iterator[tuple[PendingRow, int, int, bytes]]:
        """The lines whose saved results are not yet outcomes, each as its row, its id, its step and that result."""
        answered = "SELECT 1 FROM outcomes AS o WHERE o.key = b.key AND o.occurrence = b.occurrence AND failure IS NULL"
        self._db.execute(f"DELETE FROM batch_lines AS b WHERE result NOT NULL AND EXISTS ({answered})")
        return self._lines("result", "batch_lines.rowid", "result NOT NULL")

    def _lines(self, column: str, order: str, wanted: str, *values: str) -> Iterator[tuple[PendingRow, int, int, Any]]:
        """They are read in pages, so the journal can be written in between."""
        query = (
            f"SELECT {PENDING_COLUMNS}, batch_lines.rowid, step, {column}, {order} "
            f"FROM {self._with_rows} LEFT JOIN outcomes USING (key, occurrence) "
            f"WHERE {order} > ? AND {wanted} ORDER BY {order}"
        )
        last = 0
        while page := first_page(self._db.execute(query, [last, *values])):
            last = page[-1][-1]
            yield from ((PendingRow(*row), id, step, value) for *row, id, step, value, _ in page)

    @property
    def waiting_rows(self) -> int:
        query = f"SELECT count(DISTINCT number) FROM {self._with_rows} WHERE result IS NULL"
        return int(self._db.execute(query).fetchone()[0])
