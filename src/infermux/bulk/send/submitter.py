"""A run through a provider's batches: pending rows go out in as many as it takes, until none is left or open."""

import contextlib
import math
import shutil
import time
from collections.abc import Callable, Hashable, Iterator

from infermux.backends.http.dialects import BatchDraft
from infermux.batches import drafts
from infermux.batches.service import Service, is_surely_refused, waits
from infermux.bulk.interrupts import Interrupts
from infermux.bulk.journal.batches import Entry, Line
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.progress import Progress
from infermux.bulk.send.budget import worst_case
from infermux.bulk.send.collector import Collector
from infermux.bulk.send.recorder import Recorder, Step
from infermux.bulk.send.results import line_id
from infermux.calls.spending import Prices
from infermux.errors import BadRequestError, InferError, RateLimitError, UnsupportedError
from infermux.runtime.base import run_blocking

# The same request would fail in the same way, or be paid for again.
FINAL = frozenset({"BadRequestError", "ContextLengthError", "OutputError", "ProtocolError"})
_LINES_AT_A_TIME = 10_000
_MOST_FAILED_LOOKS = 30
_PATIENCE = 10
"""Refusals for a rate limit before the batch itself is taken to be too large."""
_MOST_TURNED_AWAY = 40


class Submitter:
    def __init__(
        self,
        rows: RunRows,
        service: Service,
        collector: Collector,
        recorder: Recorder,
        prices: Prices,
        interrupts: Interrupts,
        progress: Progress,
        *,
        max_cost: float | None,
        resubmits: bool,
    ) -> None:
        self.out_of_budget = False
        self.queue_is_full = False
        self._rows = rows
        self._journal = journal = rows.journal
        self._service = service
        self._runtime = service.access.blocking
        self._collector = collector
        self._book = collector.book
        self._recorder = recorder
        self._prices = prices
        self._interrupts = interrupts
        self._progress = progress
        self._limit = math.inf if max_cost is None else max_cost
        self._most_failures = service.options.max_retries if resubmits else 0
        self._most_lines = service.dialect.most_requests
        self._folder = journal.path.with_name(f".{journal.path.name}.drafts")
        self._failed_creates = 0
        self._turned_away = 0

    def run(self, *, wait: bool, poll_interval: float | None) -> None:
        """Raises a fault of the whole job."""
        collector, delays, may_submit, failed_looks = self._collector, waits(poll_interval), True, 0
        while True:
            began = time.monotonic()
            try:
                has_ended = collector.look()
                failed_looks = 0
            except InferError as error:
                has_ended, failed_looks = False, failed_looks + 1
                if not (wait and error.retryable) or failed_looks > _MOST_FAILED_LOOKS:
                    raise
            if collector.turned_away:
                self._back_off(collector.turned_away, patience=0)
                collector.turned_away, may_submit = 0, False
            elif (may_submit or has_ended) and collector.fault is None and not failed_looks:
                may_submit = False
                if has_ended:
                    self._turned_away = 0
                    self._most_lines = min(self._most_lines * 3 // 2 + 1, self._service.dialect.most_requests)
                if self._submit_pending():
                    delays = waits(poll_interval)
            entries = collector.entries
            self._progress.waiting(list(collector.latest.values()))
            if not entries and (collector.fault is not None or not self.queue_is_full):
                self._book.forget_failures()
                break
            if not wait and not collector.is_searching:
                break
            self._interrupts.sleep(max(began + next(delays) - time.monotonic(), 0))
            # With none of our own to end, only time can make room.
            may_submit = may_submit or (self.queue_is_full and not entries)
        if collector.fault is not None:
            raise collector.fault

    def _back_off(self, lines: int, *, patience: int) -> None:
        """A batch that is turned away with no other of ours in the queue may be too large for it alone."""
        self.queue_is_full = True
        self._progress.tell("The provider's queue is full. More is submitted when there is room.")
        if self._collector.entries:
            return
        self._turned_away += 1
        if self._turned_away > patience:
            self._most_lines = max(min(lines, self._most_lines) // 2, 1)
        if self._turned_away >= _MOST_TURNED_AWAY:
            first = next(self._pending(), None)
            raise RateLimitError(
                f"the provider's queue has had no room even for row {first and first.row.source} alone, "
                f"{_MOST_TURNED_AWAY} times. Check the account's batch limit, and run again later.",
                provider=self._service.engine.name,
            )

    def _submit_pending(self) -> bool:
        """Every draft is written before any is uploaded, so that a row which cannot go is known first."""
        self.queue_is_full = self.out_of_budget = False
        try:
            written = self._write_drafts()
            return sum(self._submit(draft) for draft in written if not self.queue_is_full) > 0
        finally:
            self._book.discard()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _pending(self) -> Iterator[Step]:
        for row in self._rows.pending():
            self._interrupts.check()
            failures = self._book.failures_of(row) if row.failure else 0
            if row.failure not in FINAL and failures <= self._most_failures:
                yield from self._recorder.begin(row._replace(failed_in_this_run=failures > 0))

    def _write_drafts(self) -> list[BatchDraft]:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        left = self._limit - self._journal.spent - self._book.reserved
        writers: dict[Hashable, drafts.Writer] = {}
        written: dict[str, BatchDraft] = {}
        lines: list[Line] = []
        with contextlib.ExitStack() as exits:
            for step in self._pending():
                most = worst_case(self._prices, step.call)
                if most > left:
                    self.out_of_budget = True
                    break
                try:
                    draft = self._add(step, writers, exits.callback).draft
                except (BadRequestError, UnsupportedError) as error:
                    self._refuse(step, error)
                    continue
                left, written[draft.label] = left - most, draft
                lines.append(Line(draft.label, draft.count, step.row.key, step.row.occurrence, step.number, most))
                if len(lines) >= _LINES_AT_A_TIME:
                    self._book.add_lines(lines)
                    self._recorder.commit()
                    lines.clear()
        self._book.add_lines(lines)
        self._recorder.commit()
        return list(written.values())

    def _add(self, step: Step, writers: dict[Hashable, drafts.Writer], at_exit: Callable[..., object]) -> drafts.Writer:
        service, call = self._service, step.call
        model, operation = service.access.request_for(call)
        kind = drafts.kind_of(model, operation)
        while True:
            if kind not in writers:
                writers[kind] = drafts.Writer(service, self._folder, model, operation)
                at_exit(writers[kind].close)
                self._book.add_draft(writers[kind].draft.label, service.engine.name)
            writer = writers[kind]
            if writer.add(
                writer.encode(line_id(writer.draft.label, writer.draft.count + 1), operation), self._most_lines
            ):
                return writer
            writers.pop(kind).close()

    def _refuse(self, step: Step, error: InferError) -> None:
        self._book.note_failure(step.row, retryable=False)
        self._recorder.end(step, error, "batch")
        self._progress.tell(f"Row {step.row.source} cannot go in a batch: {error.message}", kind="refused row")

    def _submit(self, draft: BatchDraft) -> bool:
        self._interrupts.check()
        service, runtime = self._service, self._runtime
        file_id = run_blocking(service.upload(runtime, draft))
        self._interrupts.check()
        entry = Entry(draft.label, service.engine.name, "creating", None, file_id, draft.count, time.time())
        self._book.update(entry)
        try:
            batch = run_blocking(service.create(runtime, draft, file_id))
        except InferError as error:
            self._failed_to_create(entry, error)
            return False
        self._collector.opened(entry, batch)
        self._progress.tell(f"Submitted the batch {batch.id}, with {draft.count:,} requests.")
        if service.dialect.price_factor(draft.model) >= 1:
            self._progress.tell(f"No discount is known for {draft.model} in a batch, so its usual price is counted.")
        if warning := batch.extra.get("warning"):
            self._progress.tell(f"The provider warns: {warning!s:.500}")
        return True

    def _failed_to_create(self, entry: Entry, error: InferError) -> None:
        if not is_surely_refused(error):
            self._collector.doubt(entry)
            self._failed_creates += 1
            if self._failed_creates > self._service.options.max_retries:
                raise error
            return
        self._book.discard(entry.label)
        if not self._service.dialect.is_queue_full(error):
            raise error
        self._back_off(entry.lines, patience=_PATIENCE if error.status == 429 else 0)
