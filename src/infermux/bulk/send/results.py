"""The downloaded results of one batch, found by their line. They stay in their file, so memory stays flat."""

from typing import BinaryIO

from infermux.backends.http.dialects import BatchEntry
from infermux.batches.outcomes import has_answer
from infermux.batches.service import Service
from infermux.bulk.journal.batches import Entry


def line_id(label: str, line: int) -> str:
    """The label is in it, so that a job can be known by its results where the provider keeps no label."""
    return f"{label}-{line}"


class Results:
    """Of two results for one line, the first counts, unless it is an error and the second is an answer."""

    def __init__(self, service: Service, entry: Entry, file: BinaryIO) -> None:
        self.readable = 0
        self.unreadable: list[int] = []
        """Offsets in the file."""
        self.unknown: list[str] = []
        """Ids that are not of this batch."""
        self.doubled: list[int] = []
        """Lines with more than one result."""
        self._service, self._file = service, file
        self._offsets: list[int | None] = [None] * (entry.lines + 1)
        is_answered = bytearray(entry.lines + 1)
        for offset, result in service.entries(file):
            if result is None:
                self.unreadable.append(offset)
                continue
            self.readable += 1
            label, _, digits = result.id.rpartition("-")
            line = int(digits) if label == entry.label and digits.isdecimal() and len(digits) < 10 else 0
            if not 0 < line <= entry.lines:
                self.unknown.append(result.id[:80])
                continue
            if self._offsets[line] is not None:
                self.doubled.append(line)
            if self._offsets[line] is None or (has_answer(result) and not is_answered[line]):
                self._offsets[line], is_answered[line] = offset, has_answer(result)

    def get(self, line: int) -> BatchEntry | None:
        if (offset := self._offsets[line]) is None:
            return None
        self._file.seek(offset)
        return self._service.entry(self._file.readline())

    def close(self) -> None:
        self._file.close()
