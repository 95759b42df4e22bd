"""Choosing each load of a sweep from the runs before it. No I/O and no clock."""

from collections.abc import Sequence

from infermux_bench.loads import MOST_RATE, Concurrency, Load, Rate, Sweep
from infermux_bench.results import Run, SweepResult

MOST_STEPS = 14
_CLOSE_ENOUGH = 1.05
_MOST_HALVINGS = 4


def next_load(sweep: Sweep, runs: Sequence[Run]) -> Load | None:
    """One at a time gives the first rate. It is doubled or halved until the answer is bracketed, and then bisected."""
    if not runs:
        return Concurrency(1)
    alone, *tried = runs
    # If no request is good with the server to itself, none will be in company.
    if not alone.goodput_per_s or not alone.requests_per_s or len(tried) >= MOST_STEPS:
        return None
    if tried and tried[-1].meets_limits is None:
        return None  # that run was too short to tell, and so would the next one be
    found = result(tried or runs)
    met, missed = found.highest_rate, found.missed_rate
    if met is not None and missed is not None:
        rate = (met * missed) ** 0.5 if missed > met * _CLOSE_ENOUGH else None
    elif missed is not None:
        rate = missed / 2 if len(tried) <= _MOST_HALVINGS else None
    else:
        rate = alone.requests_per_s if met is None else met * 2
    return None if rate is None or rate > MOST_RATE else Rate(float(f"{rate:.3g}"), poisson=sweep.poisson)


def result(runs: Sequence[Run]) -> SweepResult:
    """Of one target's sweep."""
    met, missed = ([run.rate for run in runs if run.rate and run.meets_limits is kind] for kind in (True, False))
    return SweepResult(
        target=runs[0].target, highest_rate=max(met, default=None), missed_rate=min(missed, default=None)
    )
