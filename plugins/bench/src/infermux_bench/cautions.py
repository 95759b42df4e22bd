"""The reasons to doubt a run's figures, each with its remedy."""

import statistics
from collections.abc import Iterator

from infermux_bench.results import Run

_BUSY_SHARE = 0.7
_STALLED_SHARE = 0.05
_LATE_MS = 10
_GROWTH = 0.05
"""Seconds of latency added in each second, which is also the share of the load that the server cannot take."""
_STEADILY = 0.7
"""The correlation above which growth is a trend, and not answers of different lengths."""
_FEWEST_FOR_A_TREND = 8
_OFF_RATE = 0.1


def about(run: Run, *, repeats: int, warmup_errors: int) -> list[str]:
    warnings = [*_about_client(run), *_about_errors(run), *_about_arrivals(run), *_about_load(run), *_about_tokens(run)]
    if repeats:
        warnings.append(f"{repeats:,} of the prompts had been sent before, so a cache may have helped. Give more.")
    if warmup_errors:
        warnings.append(f"{warmup_errors:,} of the warm-up requests failed.")
    return warnings


def fell_behind(run: Run) -> bool:
    """Whether an open loop's backlog was growing, so that a longer run would be worse."""
    points = [(sample.start_s, sample.latency_ms / 1000) for sample in run.samples if sample.outcome == "success"]
    if run.rate is None or len(points) < _FEWEST_FOR_A_TREND:
        return False
    starts, latencies = zip(*points, strict=True)
    is_growing = statistics.linear_regression(starts, latencies).slope > _GROWTH
    return is_growing and statistics.correlation(starts, latencies) > _STEADILY


def is_one_burst(run: Run) -> bool:
    """Whether an open loop was over before the server could show if it keeps up."""
    return run.rate is not None and run.peak_in_flight > max(run.requests / 2, 1)


def client_signs(run: Run) -> list[str]:
    """What shows that the client was a bottleneck."""
    client, signs = run.client, []
    if client.cpu_share > _BUSY_SHARE and not _spun(run):
        signs.append(f"it used {client.cpu_share:.0%} of a core")
    if client.stalled_share > _STALLED_SHARE and not _spun(run):
        signs.append(f"its loop was stalled for {client.stalled_share:.0%} of the run")
    if client.slip_ms is not None and client.slip_ms.p90 > _LATE_MS:
        signs.append(f"a tenth of the requests went {client.slip_ms.p90:,.0f} ms late or more")
    if any("too many open files" in (sample.message or "") for sample in run.samples):
        signs.append("it ran out of open files (ulimit -n)")
    return signs


def _spun(run: Run) -> bool:
    """Whether a closed loop mostly replaced failures, which keeps any client busy."""
    return run.rate is None and run.errors > run.requests / 2


def _about_client(run: Run) -> Iterator[str]:
    if signs := client_signs(run):
        yield (
            f"The client was a bottleneck: {'; '.join(signs)}. The server may be faster than this shows. "
            "Give the client a core of its own, or share the load among several."
        )


def _about_errors(run: Run) -> Iterator[str]:
    if run.ignore_eos and any("ignore_eos" in kind.message for kind in run.error_kinds):
        yield "The server refuses ignore_eos. Leave it out with --set ignore_eos=false, or the same in config."
    if _spun(run) and run.stopped_by == "duration":
        yield "Most requests failed, and each was replaced at once. To end such a run early, set a highest error rate."


def _about_arrivals(run: Run) -> Iterator[str]:
    """Whether the server got the load that the run is named after."""
    if run.concurrency is not None and run.stopped_by == "requests" and run.requests < run.concurrency:
        yield f"No more than {run.requests:,} could be in flight, not {run.concurrency:,}. Give more requests."
    if run.load != "poisson" or run.rate is None:
        return
    if run.stopped_by == "duration":
        offered = run.requests / run.duration_s
    elif run.stopped_by == "requests" and run.requests > 1:
        offered = (run.requests - 1) / run.samples[-1].start_s
    else:
        return
    if abs(offered / run.rate - 1) > _OFF_RATE:
        yield f"By chance, {offered:,.2f} requests came each second, not {run.rate:g}. Run for longer."


def _about_load(run: Run) -> Iterator[str]:
    if fell_behind(run):
        yield "Latency grew all through the run: the server does not keep up with this rate."
    elif is_one_burst(run) and run.stopped_by in ("requests", "duration"):
        yield "Most requests were in flight at once, so this does not show that the server keeps up. Run for longer."
    if run.unfinished > run.requests / 10:
        yield (
            f"{run.unfinished:,} of {run.requests:,} requests were cut off. The latencies and requests/s leave them "
            "out, and tokens/s has an estimate of their tokens. Run for longer, or stop by count."
        )
    if again := sum(sample.attempts > 1 for sample in run.samples):
        yield f"{again:,} of the requests took several attempts, by a router's failover or a repair. All are timed."


def _about_tokens(run: Run) -> Iterator[str]:
    output, prompt, cached = run.output_tokens, run.prompt_tokens, run.cached_tokens
    if output is None or prompt is None:
        return
    if run.tokens_estimated:
        yield "The server did not give all of the token counts, so those and the figures from them are estimates."
    if run.asked_prompt_tokens is not None and run.asked_output_tokens is None:
        yield "No max_tokens was sent, so the answers have whatever length the model chose."
    elif (run.ignore_eos or run.asked_prompt_tokens) and output.mean < 0.9 * (run.asked_output_tokens or 0):
        reason = "the server did not honour" if run.ignore_eos else "they were sent without"
        yield f"Answers had {output.mean:,.0f} tokens on average, not {run.asked_output_tokens:,}: {reason} ignore_eos."
    if cached is not None and (share := cached.mean * cached.count / (prompt.mean * prompt.count)) > 0.5:
        yield f"The server took {share:.0%} of the prompts' tokens from its cache, which shortens the first token."
    if run.itl_ms is None and output.mean > 1:
        yield "Each answer came in one chunk, so its first token is its last. Look for a proxy that buffers."
    elif run.itl_ms is not None and run.tpot_ms is not None and run.itl_ms.mean > 1.5 * run.tpot_ms.mean > 0:
        yield "Chunks held several tokens. The inter-token latency is between chunks; see the time per output token."
