"""What a run would send, and roughly what that would cost."""

import dataclasses
from collections.abc import Sequence

from infermux.bulk.input import advice
from infermux.bulk.input.arms import Arm, are_priced
from infermux.bulk.journal.entries import Plan
from infermux.bulk.journal.packing import unpack
from infermux.bulk.journal.rows import RunRows
from infermux.bulk.summary import RunSummary, group_errors
from infermux.generation.question import OPENING_TOKENS
from infermux.prepare import estimate
from infermux.protocol import UsageInfo

_PREVIEWED = 3


def estimated(rows: RunRows, plan: Plan, arms: Sequence[Arm], mode: str) -> RunSummary:
    totals = rows.totals()
    summary = RunSummary(rows=totals.rows, succeeded=totals.succeeded, resumed=totals.succeeded, failed=totals.invalid)
    summary.errors, summary.notes = group_errors(rows, only_invalid=True), list(plan.warnings)
    summary.cost = 0.0 if are_priced(arms, plan) else None
    for row in rows.pending():
        summary.unsent += 1
        for call, options, _ in arms[row.arm].work_for(row).asks:
            prompt = estimate.prompt_tokens(call)
            answer = estimate.answer_tokens(call, OPENING_TOKENS if options else estimate.USUAL_ANSWER)
            summary.prompt_tokens += prompt
            summary.completion_tokens += answer
            if summary.cost is not None:
                usage = UsageInfo(prompt_tokens=prompt, completion_tokens=answer)
                summary.cost += arms[row.arm].prices.estimate(call.model, mode, usage, call)
        if len(summary.preview) < _PREVIEWED:
            summary.preview.append(dataclasses.replace(call.request, config=call.config))
    for number, arm in enumerate(arms):
        inputs = (unpack(row.input) for row in rows.of_arms([number]).results() if not (row.sample or row.order))
        note = arm.prompter.template and advice.better_order(arm.prompter.template, inputs)
        summary.notes += [note] if note and note not in summary.notes else []
    return summary
