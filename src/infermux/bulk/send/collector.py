"""Looking after the batches that a journal has with a provider, until their results are outcomes."""

import contextlib
import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Iterable

from infermux.backends.http.dialects import BatchEntry
from infermux.batches import outcomes
from infermux.batches.service import Service
from infermux.bulk.interrupts import Interrupts
from infermux.bulk.journal.batches import BatchBook, Entry
from infermux.bulk.journal.entries import PendingRow
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.send.finder import Finder
from infermux.bulk.send.recorder import Recorder
from infermux.bulk.send.results import Results
from infermux.errors import BadRequestError, InferError, NotFoundError, ProtocolError
from infermux.protocol import BatchInfo, jsontext
from infermux.runtime.base import run_blocking

_SHOWN = 5
_DOWNLOADS = 3
_SAME_PROBLEM = 3
"""Jobs in a row that fail with one message, after which it is taken to be no row's own."""


class Collector:
    """`grace` is how long a job may take to show in the provider's list. With `forgets`, a lost one is given up."""

    def __init__(
        self,
        rows: RunRows,
        service: Service,
        recorder: Recorder,
        interrupts: Interrupts,
        tell: Callable[[str], None],
        *,
        grace: float,
        forgets: bool,
    ) -> None:
        self.book = BatchBook(rows)
        self.latest: dict[str, BatchInfo] = {}
        """Of the open batches, by label."""
        self.fault: InferError | None = None
        """Why no more should be submitted."""
        self.turned_away = 0
        """The lines of the last job that failed for a full queue."""
        self._journal = rows.journal
        self._service = service
        self._runtime = service.access.blocking
        self._recorder = recorder
        self._interrupts = interrupts
        self._tell = tell
        self._grace = grace
        self._missed_since: dict[str, float] = {}
        self._forgets = forgets
        self._finder = Finder(service, rows.journal.path.parent)
        self._problems: Counter[str] = Counter()
        self._watched: set[str] = set()

    @property
    def entries(self) -> list[Entry]:
        ours = (entry for entry in self.book.entries() if entry.provider == self._service.engine.name)
        return [entry for entry in ours if not self.book.is_for_another_engine(entry.label)]

    @property
    def is_searching(self) -> bool:
        """Whether a job may exist that the provider's list does not show yet."""
        return bool(self._missed_since)

    def opened(self, entry: Entry, batch: BatchInfo) -> Entry:
        self._watched.add(batch.id)
        self.latest[entry.label] = batch
        return self.book.update(entry._replace(state="open", id=batch.id))

    def doubt(self, entry: Entry) -> None:
        """Its creation failed in a way that does not show whether the job exists."""
        self._missed_since[entry.label] = time.monotonic()

    def look(self) -> bool:
        """Once at each batch, before the first error is raised. True if one has left the book."""
        before, errors = self.entries, []
        for entry in before:
            self._interrupts.check()
            try:
                self._look_at(entry) if entry.id else self._search(entry)
            except InferError as error:
                if not isinstance(error, NotFoundError | ProtocolError):
                    errors.append(error)
                elif self._forgets:
                    self._give_up(entry, "cannot be had")
                else:
                    error.message = (
                        f"the batch {entry.id} or its results cannot be had: {error.server_message or error.message} "
                        "Use the key and address that it was made with, or send its rows again with --forget-batches."
                    )
                    errors.append(error)
        self._settle((row, id, step, _unpacked(result)) for row, id, step, result in self.book.arrived())
        if errors:
            raise errors[0]
        return len(self.entries) < len(before)

    def _give_up(self, entry: Entry, why: str) -> None:
        self.book.write_off(entry.label)
        self.book.discard(entry.label)
        self.latest.pop(entry.label, None)
        self._tell(
            f"Gave up on the batch {entry.id or entry.label}, which {why}. It counts as spent, and its rows go again."
        )

    def _look_at(self, entry: Entry) -> None:
        batch = self.latest[entry.label] = run_blocking(self._service.get(self._runtime, entry.id or ""))
        if batch.is_terminal:
            with contextlib.closing(self._download(entry, batch)) as results:
                self._collect(entry, batch, results)
            return
        self._watched.add(batch.id)
        if not self.book.has_rows(entry.label):
            self._tell(
                f"The batch {batch.id} is for other rows or settings than this run's, and still costs money. "
                "To stop it, use infermux batch cancel."
            )

    def _download(self, entry: Entry, batch: BatchInfo) -> Results:
        """Again if there are fewer results than the provider counts, since a missing one is paid for twice."""
        wanted = max(batch.counts.completed or 0, batch.status == "completed")
        counts: list[int] = []
        while len(counts) < _DOWNLOADS:
            file = run_blocking(self._service.results(self._runtime, batch, self._journal.path.parent))
            results = Results(self._service, entry, file)
            found, is_enough = results.readable, results.readable >= wanted
            if (is_enough and not results.unreadable) or (found in counts and (found or is_enough)):
                return results
            results.close()
            counts.append(found)
        raise ProtocolError("its download has no results in it, or others each time.", retryable=True)

    def _search(self, entry: Entry) -> None:
        batch, is_certain = self._finder.find(entry, {other.id for other in self.book.entries()})
        missed_since = self._missed_since.pop(entry.label, time.monotonic())
        if batch is not None:
            self._tell(f"Found the batch {batch.id}, whose creation had not been confirmed.")
            self._look_at(self.opened(entry, batch))
        elif not is_certain and self._forgets:
            self._give_up(entry, "may never have been created")
        elif not is_certain:
            self._tell(
                f"Cannot tell yet whether a batch of {entry.lines:,} requests was created. "
                "One like it is running, and its results will show."
            )
        elif time.monotonic() - missed_since < self._grace:
            self._missed_since[entry.label] = missed_since
        else:
            self.book.discard(entry.label)
            self._tell(
                f"The creation of the batch {entry.label} was not confirmed, and after {self._grace:g} s the provider "
                "does not list it. Its rows go again; if it shows up in infermux batch list, cancel it."
            )

    def _collect(self, entry: Entry, batch: BatchInfo, results: Results) -> None:
        """The batch stays in the book until each result is in the journal, as an outcome or beside its line."""
        odd = {
            "unreadable": [f"at byte {offset}" for offset in results.unreadable],
            "unknown": list(map(repr, results.unknown)),
            "doubled": [f"row {self.book.row_number(entry.label, line)}" for line in results.doubled],
        }
        if batch.status == "completed":
            waiting = self.book.waiting(entry.label)
            self._settle((row, id, step, result) for row, id, step, line in waiting if (result := results.get(line)))
        with self._journal.transaction():
            for line in self.book.open_lines(entry.label):
                if (result := results.get(line)) is not None:
                    self.book.put_result(entry.label, line, _packed(result), answered=outcomes.has_answer(result))
            if batch.status == "failed":
                self._account_for_failure(entry, batch)
            elif batch.status == "completed":
                self.book.write_off(entry.label)
            rest = _packed(BatchEntry(id="", unfinished=outcomes.why_missing(batch)))
            missing = self.book.close_batch(entry.label, None if batch.status == "failed" else rest)
        del self.latest[entry.label]
        for kind, which in odd.items():
            if which:
                first = ", ".join(which[:_SHOWN])
                self._tell(f"The batch {batch.id} has {len(which):,} {kind} results, which are not used: {first}.")
        if batch.status in ("expired", "cancelled"):
            self._tell(f"The batch {batch.id} ended as {batch.status}. What it had finished is kept.")
        elif missing and batch.status == "completed":
            self._tell(f"The batch {batch.id} is missing the results of {missing:,} requests.")
        if batch.status == "cancelled" and batch.id in self._watched:
            self.fault = InferError(f"the batch {batch.id} was cancelled. To send its rows again, run again.")

    def _account_for_failure(self, entry: Entry, batch: BatchInfo) -> None:
        """The lines that the provider names fail. The others were never run, and are pending again."""
        if any(map(self._service.dialect.is_queue_full, batch.errors)):
            self.turned_away = entry.lines
            return
        blamed = [problem for problem in batch.errors if problem.line and 0 < problem.line <= entry.lines]
        self._problems.update({problem.message for problem in blamed if problem.line == 1})
        if any(self._problems[problem.message] >= _SAME_PROBLEM for problem in blamed):
            blamed = []
        for position, problem in enumerate(blamed):
            refusal = BatchEntry(id="", status=400, body={"error": {"message": problem.message, "code": problem.code}})
            self.book.put_result(entry.label, problem.line or 0, _packed(refusal), answered=False)
            if position < _SHOWN:
                row = self.book.row_number(entry.label, problem.line or 0)
                self._tell(f"The batch {batch.id} failed on row {row}: {problem.message:.500}")
        if not blamed:
            said = "; ".join(problem.message for problem in batch.errors[:_SHOWN]) or "no reason was given"
            first = self.book.row_number(entry.label, 1)
            self.fault = BadRequestError(
                f"the batch {batch.id}, whose line 1 is row {first}, failed: {said.rstrip('.'):.500}. "
                "Mend that, and run again.",
                provider=batch.provider,
            )

    def _settle(self, results: Iterable[tuple[PendingRow, int, int, BatchEntry]]) -> None:
        """Make outcomes of results, each of which comes with its row, the id of its line, and its step."""
        for row, id, number, result in results:
            if row.failure is not None and self.book.failures_of(row):
                row = row._replace(failed_in_this_run=True)
            # With no steps its call cannot be made now, as when a file has gone, and the result is kept for later.
            if not (steps := self._recorder.begin(row)):
                continue
            self._recorder.settled_lines.append(id)
            for step in steps:
                if step.number == number:
                    call = self._service.access.in_servers_terms(step.call)
                    outcome = outcomes.response_in(self._service, result, call)
                    self._recorder.end(step, outcome, "batch")
                    if isinstance(outcome, InferError):
                        self.book.note_failure(row, retryable=outcome.retryable)
            if steps[0].task is not None or self._recorder.is_full:  # a row's next result needs this step
                self._recorder.commit()
        self._recorder.commit()


def _packed(entry: BatchEntry) -> bytes:
    return jsontext.dumps({field.name: getattr(entry, field.name) for field in dataclasses.fields(entry)})


def _unpacked(result: bytes) -> BatchEntry:
    return BatchEntry(**jsontext.loads(result))
