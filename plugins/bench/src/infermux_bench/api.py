"""`bench` and `bench_async`."""

import asyncio
import contextlib
import contextvars
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Unpack

from tqdm import tqdm

from infermux_bench import sweep
from infermux_bench.driver import Driver
from infermux_bench.loads import Load, Rate, Sweep
from infermux_bench.plan import BenchOptions, Engines, Loads, Plan, Prompts, make_plan
from infermux_bench.report import Report
from infermux_bench.results import Run
from infermux_bench.summary import kind_of, summarise
from infermux_bench.target import Target, prepare
from infermux_bench.text import load_name, printable


def bench(engines: Engines, loads: Loads, prompts: Prompts | None = None, **options: Unpack[BenchOptions]) -> Report:
    """Put each load on each engine in turn, with no retries, and report what happened.

    `prompts` is `Synthetic()` unless given. A request that fails is counted, and not raised.
    """
    return _on_own_loop(_measure(make_plan(engines, loads, prompts, options)))


async def bench_async(
    engines: Engines, loads: Loads, prompts: Prompts | None = None, **options: Unpack[BenchOptions]
) -> Report:
    """`bench` on the running loop, whose other work then counts as the client's."""
    return await _measure(await asyncio.to_thread(make_plan, engines, loads, prompts, options))


async def _measure(plan: Plan) -> Report:
    # All are checked before any is loaded. Each has synthetic prompts of its own, since two may share a cache.
    targets = [
        await prepare(name, engine, plan, f"{plan.seed}/{place}")
        for place, (name, engine) in enumerate(plan.engines.items())
    ]
    report = Report()
    for target in targets:
        runs: list[Run] = []
        for load in _loads(plan, runs):
            # A server may still be working on what was cut off, and one more request waits that out.
            warmup = plan.warmup or int(bool(runs and runs[-1].unfinished))
            runs.append(await _one_run(target, load, plan, warmup))
        report.runs += runs
    return report


def _loads(plan: Plan, runs: list[Run]) -> Iterator[Load]:
    if not isinstance(plan.loads, Sweep):
        yield from plan.loads
        return
    while (load := sweep.next_load(plan.loads, runs)) is not None:
        yield load


async def _one_run(target: Target, load: Load, plan: Plan, warmup: int) -> Run:
    level = load.per_second if isinstance(load, Rate) else load.streams
    name = printable(f"{target.name}, {load_name(kind_of(load), level)}")
    warmer = None
    if warmup:
        await _drive(warmer := Driver(target, load, plan, warmup), f"{name}, warm-up", warmup)
    driver = Driver(target, load, plan, plan.requests)
    try:
        await _drive(driver, name, plan.requests)
    finally:
        run = summarise(driver, warmer)
        if plan.on_run is not None:
            plan.on_run(run)
    return run


async def _drive(driver: Driver, name: str, total: int | None) -> None:
    if not driver.plan.use_tqdm:
        return await driver.run(lambda: None)
    with tqdm(desc=name, total=total, unit=" requests", leave=False, mininterval=0.5, miniters=0) as bar:

        def show() -> None:
            in_flight = driver.started - len(driver.samples)
            bar.set_postfix_str(f"{in_flight:,} in flight, {driver.errors:,} failed", refresh=False)
            bar.update(len(driver.samples) - bar.n)

        return await driver.run(show)


def _on_own_loop(work: Coroutine[Any, Any, Report]) -> Report:
    """In a thread, so that it works inside a running loop, and Ctrl-C lands here and not in the middle of a sample."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> Report:
        with asyncio.Runner(loop_factory=lambda: loop):  # leaving it closes the loop's connections
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1, "infermux-bench") as thread:
        try:
            return thread.submit(contextvars.copy_context().run, run).result()
        finally:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(task.cancel)
