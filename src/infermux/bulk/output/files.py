"""Writing an output from a journal: whole or not at all, and never over somebody else's file."""

import base64
import contextlib
import gzip
import hashlib
import io
import itertools
import os
import shutil
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, cast

from infermux.bulk.journal.entries import Plan
from infermux.bulk.journal.journal import Journal
from infermux.bulk.journal.opening import PathLike
from infermux.bulk.journal.packing import as_json, pack
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.output import chat, wide
from infermux.bulk.output.long import Long
from infermux.bulk.output.manifest import manifest_of
from infermux.bulk.output.naming import Table
from infermux.bulk.output.selection import Where, as_test
from infermux.errors import ConfigError
from infermux.protocol import jsontext
from infermux.tables import check_fits, output_format, write_table

Layout = Literal["long", "chat"]


@dataclass(frozen=True)
class Shape:
    """What an export may ask for, beyond what the run itself writes."""

    layout: Layout | None = None
    where: Where | None = None
    templates: Mapping[str, str] = field(default_factory=dict)


def checked_path(given: PathLike, *, conversations: bool = False) -> Path:
    path = Path(os.path.realpath(os.path.expanduser(given)))
    if output_format(path) != "jsonl" and conversations:
        raise ConfigError("conversations are written as JSONL. Name the output like replies.jsonl.")
    if not path.parent.is_dir():
        raise ConfigError(f"there is no folder {path.parent} for the output. Create it first.")
    if path.exists() and not path.is_file():
        raise ConfigError(f"the output {path} is not a plain file. Choose another.")
    return path


def refuse_foreign(journal: Journal, path: Path) -> None:
    if path.exists() and path.stat().st_size and not journal.wrote(_digest(path)):
        raise ConfigError(
            f"{path} exists, and is not as infermux wrote it. Choose another output, or pass --overwrite to replace it."
        )


def write_output(journal: Journal, plan: Plan, path: Path, *, overwrite: bool, shape: Shape | None = None) -> list[str]:
    """Returns notes for the user. A run's own draft has a fixed name, so the next run removes one that a kill left."""
    draft = path.with_name(f".{path.name}.draft{'' if shape is None else os.getpid()}")
    try:
        draft.unlink(missing_ok=True)
        with journal.transaction(keep=False), draft.open("xb") as file:
            with _compressing(file) if path.suffix.lower() == ".gz" else contextlib.nullcontext(file) as inner:
                notes = _write(RunRows(journal, plan.number), plan, inner, output_format(path), shape or Shape())
            file.flush()
            os.fsync(file.fileno())
        if not overwrite:
            refuse_foreign(journal, path)
        if path.exists():
            shutil.copymode(path, draft)
        # First, or a kill in between would make the file look foreign. The journal's disk may be another, and full.
        with contextlib.suppress(sqlite3.OperationalError):
            journal.note_output(_digest(draft))
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    return notes


def _compressing(file: BinaryIO) -> BinaryIO:
    return cast(BinaryIO, io.BufferedWriter(gzip.GzipFile("", "wb", 6, file, mtime=0)))


def _write(rows: RunRows, plan: Plan, file: BinaryIO, format: str, shape: Shape) -> list[str]:
    if shape.layout == "chat":
        examples = chat.FineTuning(rows, plan, shape.where, shape.templates)
        file.writelines(examples.lines())
        return examples.notes
    if format == "jsonl" and not (shape.layout or shape.where) and (plan.conversations or not plan.is_long):
        file.writelines(chat.conversation_lines(rows, plan) if plan.conversations else wide.json_lines(rows))
        return []
    table = Long(rows, plan).table if plan.is_long or shape.layout or shape.where else wide.table(rows, plan)
    if shape.where is None or not rows:
        return _write_table(rows, plan, table, file, format)
    # The rule is asked once about each line, though a writer may read the lines twice.
    chosen = bytes(map(bool, map(as_test(shape.where, table.names), table.dicts())))
    filtered = table._replace(rows=lambda: itertools.compress(table.rows(), chosen))
    return [
        f"The rule chose {sum(chosen):,} of {len(chosen):,} lines.",
        *_write_table(rows, plan, filtered, file, format),
    ]


def _write_table(rows: RunRows, plan: Plan, table: Table, file: BinaryIO, format: str) -> list[str]:
    if format == "jsonl":
        file.writelines(as_json(pack(line)) + b"\n" for line in table.dicts())
        return []
    if format == "xlsx":
        check_fits(format, sum(1 for _ in table.rows()), len(table.names))
    metadata = {"infermux": jsontext.dumps(manifest_of(rows, plan)).decode()} if format == "parquet" else None
    schema = base64.b64decode(plan.schema) if plan.schema else None
    return write_table(file, format, table.kept, table.added, table.rows, schema, metadata)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
