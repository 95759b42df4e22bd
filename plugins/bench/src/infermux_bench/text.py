"""Figures as words and rows of cells, for the terminal and the page alike."""

from collections.abc import Sequence

from infermux_bench import cautions
from infermux_bench.results import LoadKind, Run, Stats, SweepResult

Rows = list[list[str]]
"""The first is the header."""

UNKNOWN = "-"
_STATISTICS = ("mean", "p50", "p90", "p95", "p99", "max")
_ENDINGS = {"errors": " Stopped by errors.", "interrupt": " Interrupted."}


def number(value: float | None, estimated: bool = False) -> str:
    if value is None:
        return UNKNOWN
    decimals = 0 if value >= 1000 or value == int(value) else 1 if value >= 10 else 2 if value >= 0.1 else 4
    return f"{'~' * estimated}{value:,.{decimals}f}"


def printable(text: str) -> str:
    """On one line, with control characters shown and not obeyed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in " ".join(text.split()))


def load_name(kind: LoadKind, level: float) -> str:
    if kind == "concurrency":
        return "one at a time" if level == 1 else f"concurrency {level}"
    return f"throughput ({level} at once)" if kind == "throughput" else f"{kind} {level:g}/s"


def load_of(run: Run) -> str:
    return load_name(run.load, run.rate or run.concurrency or 0)


def title(run: Run) -> str:
    return f"{run.target}, {load_of(run)}"


def outcome(run: Run) -> str:
    counts = f"{run.successes:,} succeeded, {run.errors:,} failed, {run.unfinished:,} unfinished"
    return f"{counts} in {number(run.duration_s)} s.{_ENDINGS.get(run.stopped_by, '')}"


def facts(run: Run) -> list[str]:
    """The sentences above a run's table."""
    guessed = run.tokens_estimated
    lines = [
        outcome(run),
        f"{number(run.requests_per_s)} requests/s, {number(run.output_tokens_per_s, guessed)} output tokens/s, "
        f"{number(run.prompt_tokens_per_s, guessed)} prompt tokens/s.",
    ]
    if (limits := run.limits) is not None:
        named = (("first token", limits.ttft_ms), ("between tokens", limits.itl_ms))
        within = ", ".join(f"{number(limit)} ms {name}" for name, limit in named if limit is not None)
        lines.append(
            f"Goodput {number(run.goodput_per_s)} requests/s: {_share(run.attainment)} were within the limits "
            f"({within}), and {_share(limits.attainment)} must be. Met: {_verdict(run)}."
        )
    return lines


def distributions(run: Run) -> Rows:
    def row(name: str, values: Stats | None, estimated: bool = False, asked: int | None = None) -> list[str]:
        cells = [number(getattr(values, statistic, None), estimated) for statistic in _STATISTICS]
        return [name if asked is None else f"{name} (asked: {asked:,})", *cells]

    guessed = run.tokens_estimated
    optional = (("Reasoning tokens", run.reasoning_tokens), ("Cached tokens", run.cached_tokens))
    return [
        ["", *_STATISTICS],
        row("Latency, ms", run.latency_ms),
        row("Time to first token, ms", run.ttft_ms),
        row("Time to first answer token, ms", run.ttfat_ms),
        row("Inter-token latency, ms", run.itl_ms),
        row("Time per output token, ms", run.tpot_ms, guessed),
        row("Prompt tokens", run.prompt_tokens, guessed, run.asked_prompt_tokens),
        row("Output tokens", run.output_tokens, guessed, run.asked_output_tokens),
        *(row(name, values) for name, values in optional if values is not None and values.max),
    ]


def failures(run: Run) -> list[str]:
    return [f"{kind.count:,} failed with {kind.type}: {kind.message}" for kind in run.error_kinds]


def overview(runs: Sequence[Run]) -> Rows:
    """A row for each run. The first two columns are words."""
    has_limits = any(run.limits for run in runs)
    header = ["Target", "Load", "OK", "Failed", "Cut", "Req/s", "Tokens/s"]
    header += [f"{name} {statistic}" for name in ("TTFT", "ITL") for statistic in ("p50", "p99")]
    rows = [header + ["Goodput", "Met"] * has_limits]
    for run in runs:
        cells = [run.target, load_of(run), *map(number, (run.successes, run.errors, run.unfinished))]
        cells += [number(run.requests_per_s), number(run.output_tokens_per_s, run.tokens_estimated)]
        for values in (run.ttft_ms, run.itl_ms):
            cells += [UNKNOWN] * 2 if values is None else [number(values.p50), number(values.p99)]
        rows.append(cells + [number(run.goodput_per_s), _verdict(run) if run.limits else UNKNOWN] * has_limits)
    return rows


def finding(found: SweepResult, runs: Sequence[Run]) -> str:
    swept = (run for run in runs if run.sweep and run.target == found.target)
    if any(run.meets_limits is False and run.rate == found.missed_rate and cautions.client_signs(run) for run in swept):
        return f"{_rates(found)} The client was a bottleneck in the run that missed, so the server may take more."
    return _rates(found)


def _rates(found: SweepResult) -> str:
    if found.highest_rate is None:
        lowest = "" if found.missed_rate is None else f", down to {found.missed_rate:g} requests/s"
        return f"{found.target}: no rate was shown to meet the limits{lowest}."
    if found.missed_rate is None:
        return f"{found.target}: at least {found.highest_rate:g} requests/s meet the limits. No rate was seen to miss."
    return f"{found.target}: {found.highest_rate:g} requests/s meet the limits, and {found.missed_rate:g} do not."


def tables(runs: Sequence[Run], sweeps: Sequence[SweepResult]) -> str:
    blocks = []
    for run in runs:
        notes = [*failures(run), *(f"Warning: {warning}" for warning in run.warnings)]
        body = [*map(printable, facts(run)), *_aligned(distributions(run), words=1), *map(printable, notes)]
        blocks.append([printable(title(run)), *(f"  {line}" for line in body)])
    if len(runs) > 1:
        blocks.append(_aligned(overview(runs), words=2))
    if sweeps:
        blocks.append([printable(finding(found, runs)) for found in sweeps])
    return "\n\n".join("\n".join(block) for block in blocks)


def _aligned(rows: Rows, *, words: int) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust] * words + [str.rjust] * (len(widths) - words)
    return ["  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in rows]


def _share(value: float | None) -> str:
    return UNKNOWN if value is None else f"{round(value * 100, 2):g}%"


def _verdict(run: Run) -> str:
    return {True: "yes", False: "no", None: "unknown"}[run.meets_limits]
