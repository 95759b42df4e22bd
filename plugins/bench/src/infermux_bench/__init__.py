"""Load-test a model server through any infermux engine."""

from infermux_bench.api import bench, bench_async
from infermux_bench.loads import Concurrency, Limits, Load, Rate, Sweep, Throughput
from infermux_bench.plan import BenchOptions
from infermux_bench.prompts import Synthetic
from infermux_bench.report import Report
from infermux_bench.results import ClientLoad, ErrorKind, Run, Sample, Stats, SweepResult

__all__ = [
    "BenchOptions",
    "ClientLoad",
    "Concurrency",
    "ErrorKind",
    "Limits",
    "Load",
    "Rate",
    "Report",
    "Run",
    "Sample",
    "Stats",
    "Sweep",
    "SweepResult",
    "Synthetic",
    "Throughput",
    "bench",
    "bench_async",
]
