"""From the samples of a run to its figures, and its verdict on the limits."""

from collections.abc import Iterable

from infermux import HttpEngine
from infermux_bench import cautions
from infermux_bench.driver import Driver
from infermux_bench.loads import Load, Rate, Sweep, Throughput
from infermux_bench.results import ClientLoad, ErrorKind, LoadKind, Run, Sample, stats
from infermux_bench.target import setting

_STALL_MS = 10


def summarise(driver: Driver, warmup: Driver | None) -> Run:
    plan, load, target, samples = driver.plan, driver.load, driver.target, driver.samples
    engine, seconds = target.engine, max(driver.seconds, 1e-9)
    successes = [sample for sample in samples if sample.outcome == "success"]
    unfinished = [sample for sample in samples if sample.outcome == "unfinished"]
    judged = [sample.good for sample in samples if sample.good is not None]
    asked = {sample.asked_output_tokens for sample in samples}

    def per_second(counts: Iterable[int | None]) -> float | None:
        return round(sum(filter(None, counts)) / seconds, 4) if samples else None

    run = Run(
        target=target.name,
        provider=engine.name,
        model=engine.model,
        base_url=engine.base_url if isinstance(engine, HttpEngine) else None,
        started_at=driver.started_at.isoformat(timespec="seconds"),
        load=kind_of(load),
        concurrency=None if isinstance(load, Rate) else load.streams,
        rate=load.per_second if isinstance(load, Rate) else None,
        sweep=isinstance(plan.loads, Sweep),
        warmup=0 if warmup is None else warmup.started,
        seed=plan.seed,
        stopped_by=driver.stopped_by,
        duration_s=round(seconds, 6),
        requests=len(samples),
        successes=len(successes),
        errors=len(samples) - len(successes) - len(unfinished),
        unfinished=len(unfinished),
        peak_in_flight=driver.peak,
        requests_per_s=per_second([len(successes)]),
        prompt_tokens_per_s=per_second(sample.prompt_tokens for sample in successes),
        # What the server wrote for a request that was then cut off is work done within the run's time.
        output_tokens_per_s=per_second(sample.output_tokens for sample in (*successes, *unfinished)),
        limits=plan.limits,
        goodput_per_s=per_second(judged) if plan.limits else None,
        attainment=sum(judged) / len(judged) if judged else None,
        meets_limits=None,
        latency_ms=stats(sample.latency_ms for sample in successes),
        ttft_ms=stats(sample.ttft_ms for sample in successes),
        ttfat_ms=stats(sample.ttfat_ms for sample in successes),
        itl_ms=stats(driver.gaps),
        tpot_ms=stats(sample.tpot_ms for sample in successes),
        prompt_tokens=stats(sample.prompt_tokens for sample in successes),
        output_tokens=stats(sample.output_tokens for sample in successes),
        reasoning_tokens=stats(sample.reasoning_tokens for sample in successes),
        cached_tokens=stats(sample.cached_tokens for sample in successes),
        tokens_estimated=any(sample.tokens_estimated for sample in successes),
        asked_prompt_tokens=target.asked_prompt_tokens,
        asked_output_tokens=asked.pop() if len(asked) == 1 else None,
        ignore_eos=bool(setting(engine, None, "ignore_eos")),
        error_kinds=_error_kinds(samples),
        client=ClientLoad(
            cpu_share=round(driver.cpu_seconds / seconds, 3),
            stalled_share=round(sum(lag for lag in driver.lags if lag > _STALL_MS) / 1000 / seconds, 3),
            loop_lag_ms=stats(driver.lags),
            slip_ms=stats(sample.slip_ms for sample in samples) if isinstance(load, Rate) else None,
        ),
        warnings=list(target.warnings),
        samples=samples,
    )
    run.meets_limits = _verdict(run)
    run.warnings += cautions.about(run, repeats=driver.repeats, warmup_errors=warmup.errors if warmup else 0)
    return run


def kind_of(load: Load) -> LoadKind:
    if isinstance(load, Rate):
        return "poisson" if load.poisson else "constant"
    return "throughput" if isinstance(load, Throughput) else "concurrency"


def _verdict(run: Run) -> bool | None:
    """None if the run cannot tell."""
    if run.limits is None or run.attainment is None or run.stopped_by == "interrupt":
        return None
    if run.attainment < run.limits.attainment or run.stopped_by == "errors" or cautions.fell_behind(run):
        return False
    return None if cautions.is_one_burst(run) else True


def _error_kinds(samples: list[Sample]) -> list[ErrorKind]:
    groups: dict[tuple[str, int | None], list[Sample]] = {}
    for sample in samples:
        if sample.error is not None:
            groups.setdefault((sample.error, sample.status), []).append(sample)
    kinds = [
        ErrorKind(type=name, status=status, count=len(group), message=group[0].message or "")
        for (name, status), group in groups.items()
    ]
    return sorted(kinds, key=lambda kind: -kind.count)
