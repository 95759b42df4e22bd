"""The journal: a SQLite file beside the output. `format` has its tables."""

import contextlib
import itertools
import math
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from infermux.bulk.journal.entries import Outcome, PendingRow, Plan, StoredStep
from infermux.bulk.journal.format import APPLICATION_ID, SCHEMA, UPGRADES, VERSION, digest_of
from infermux.errors import ConfigError
from infermux.protocol import jsontext

_RESERVE_BYTES = 16 * 2**20
_BYTES_PER_ANSWER = 128 * 1024
_CHECKPOINT_EVERY = 2.0
_OUTCOME = f"({', '.join('?' * len(Outcome._fields))})"
_OUTCOMES_AT_ONCE = 64


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.disk_is_full = False
        self._reserve: BinaryIO | None = None
        self._checkpoint_at = 0.0
        self.db = sqlite3.connect(path, timeout=60, isolation_level=None)
        try:
            self._open()
        except BaseException:
            self.db.close()
            raise

    def _open(self) -> None:
        db = self.db
        try:
            ours, is_new = self.one("PRAGMA application_id") == APPLICATION_ID, not self.one("PRAGMA schema_version")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            ours = is_new = False
        if not ours and not is_new:
            raise ConfigError(
                f"{self.path} is not an infermux journal, or its start is damaged. "
                "Move it away, or choose another output."
            )
        if (version := self.one("PRAGMA user_version")) > VERSION:
            raise ConfigError(
                f"{self.path} is in format version {version}, and this infermux reads {VERSION}. Upgrade."
            )
        # A commit survives the death of the process without waiting for the disk.
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -24000;")
        db.executescript("PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432;")
        db.create_function("digest_of", 1, digest_of, deterministic=True)
        if is_new:
            db.executescript(SCHEMA)
        for older in range(self.one("PRAGMA user_version"), VERSION):
            db.executescript(UPGRADES[older])
        self._has_steps = bool(self.one("SELECT 1 FROM steps LIMIT 1"))

    def close(self) -> None:
        self._free_reserve()
        self.db.close()

    def one(self, query: str, *values: Any) -> Any:
        row = self.db.execute(query, values).fetchone()
        return row and row[0]

    @contextlib.contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        self.db.execute("BEGIN IMMEDIATE" if keep else "BEGIN")
        try:
            yield
            if keep:
                self.db.commit()
        finally:
            self.db.rollback()

    def checkpoint(self) -> None:
        """Every few seconds, move the log into the file itself, which is all that people copy after a crash."""
        if (now := time.monotonic()) >= self._checkpoint_at:
            self._checkpoint_at = now + _CHECKPOINT_EVERY
            with contextlib.suppress(sqlite3.OperationalError):  # on a full disk the log still has it all
                self.db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    # Runs

    def plans(self) -> list[Plan]:
        """In the order in which they were last started."""
        return self._plans("ORDER BY turn")

    @property
    def latest_plan(self) -> Plan | None:
        return self.find_plan("number = number")

    def find_plan(self, condition: str, *values: Any) -> Plan | None:
        """The latest that meets the condition."""
        return next(iter(self._plans(f"WHERE {condition} ORDER BY turn DESC LIMIT 1", *values)), None)

    def _plans(self, clauses: str, *values: Any) -> list[Plan]:
        found = self.db.execute(f"SELECT number, plan FROM runs {clauses}", values)
        return [Plan(**jsontext.loads(plan) | {"number": number}) for number, plan in found]

    @property
    def next_run(self) -> int:
        return int(self.one("SELECT max(ifnull((SELECT max(run) FROM rows), 0), ifnull(max(number), 0)) + 1 FROM runs"))

    def keep_plan(self, plan: Plan, digest: bytes | None = None, shortcut: bytes | None = None) -> None:
        """Make it the latest. A `digest` covers all its rows' keys, and a `shortcut` all that those follow from."""
        self.db.execute(
            "INSERT INTO runs VALUES (?1, (SELECT ifnull(max(turn), 0) + 1 FROM runs), ?2, ?3, ?4) "
            "ON CONFLICT (number) DO UPDATE SET turn = excluded.turn, shortcut = ifnull(?3, shortcut), plan = ?4",
            [plan.number, digest, shortcut, jsontext.dumps(vars(plan))],
        )

    # Outcomes

    @property
    def mark(self) -> int:
        """A point in the order in which outcomes were saved."""
        return int(self.one("SELECT ifnull(max(rowid), 0) FROM outcomes"))

    @property
    def has_an_answer(self) -> bool:
        return bool(self.one("SELECT 1 FROM outcomes WHERE failure IS NULL LIMIT 1"))

    def keep_reserve(self) -> float:
        """Hold disk space back for the answers in flight when the disk fills. Returns how many those may be."""
        self._free_reserve()
        size = _RESERVE_BYTES
        while size >= _BYTES_PER_ANSWER:
            try:
                self._reserve = reserve = tempfile.TemporaryFile(dir=self.path.parent, buffering=0)  # noqa: SIM115
                _allocate(reserve, size)
                return math.inf if size == _RESERVE_BYTES else size // _BYTES_PER_ANSWER
            except OSError:
                self._free_reserve()
                size //= 2
        self.disk_is_full = True
        return 0

    def _free_reserve(self) -> None:
        reserve, self._reserve = self._reserve, None
        if reserve is not None:
            reserve.close()

    def save(
        self, outcomes: Sequence[Outcome], spent: float, steps: Sequence[StoredStep] = (), settled: Sequence[int] = ()
    ) -> None:
        """`settled` has the ids of batch lines to remove. If saving takes the reserve, `disk_is_full` becomes true."""
        try:
            self._save(outcomes, spent, steps, settled)
        except sqlite3.OperationalError:
            self.disk_is_full = True
            self._free_reserve()
            with contextlib.suppress(sqlite3.OperationalError):
                self.db.execute("PRAGMA wal_checkpoint(RESTART)")  # the log's own space can be used again
            self._save(outcomes, spent, steps, settled)

    def _save(
        self, outcomes: Sequence[Outcome], spent: float, steps: Sequence[StoredStep], settled: Sequence[int]
    ) -> None:
        with self.transaction():
            # Not executemany, which hands the interpreter to the sending thread and back for every row.
            for start in range(0, len(outcomes), _OUTCOMES_AT_ONCE):
                some = outcomes[start : start + _OUTCOMES_AT_ONCE]
                values = ", ".join([_OUTCOME] * len(some))
                self.db.execute(f"INSERT OR REPLACE INTO outcomes VALUES {values}", [*itertools.chain(*some)])
            if steps:
                self._has_steps = True
                self.db.executemany("INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?)", steps)
            if self._has_steps:
                answered = [outcome[:2] for outcome in outcomes if outcome.failure is None]
                self.db.executemany("DELETE FROM steps WHERE key = ? AND occurrence = ?", answered)
            if settled:
                self.db.executemany("DELETE FROM batch_lines WHERE rowid = ?", zip(settled))
                self.db.execute(
                    "DELETE FROM batches WHERE NOT EXISTS (SELECT 1 FROM batch_lines WHERE label = batches.label)"
                )
            if spent:
                self.db.execute("UPDATE facts SET value = value + ? WHERE name = 'spent'", [spent])

    def steps_of(self, row: PendingRow) -> dict[int, StoredStep]:
        found = self.db.execute("SELECT * FROM steps WHERE key = ? AND occurrence = ?", [row.key, row.occurrence])
        return {step.number: step for step in map(StoredStep._make, found)}

    @property
    def spent(self) -> float:
        return float(self.one("SELECT value FROM facts WHERE name = 'spent'"))

    # Outputs

    def wrote(self, digest: bytes) -> bool:
        return bool(self.one("SELECT 1 FROM outputs WHERE digest = ?", digest))

    def note_output(self, digest: bytes) -> None:
        self.db.execute("INSERT OR IGNORE INTO outputs VALUES (?)", [digest])


def _allocate(file: BinaryIO, size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    else:
        file.write(bytes(size))
