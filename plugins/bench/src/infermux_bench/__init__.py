"""Load-test a model server through any infermux engine."""

from infermux_bench.api import bench, bench_async
from infermux_bench.loads import Concurrency, Limits, Rate, Sweep, Throughput
from infermux_bench.prompts import Synthetic
from infermux_bench.report import Report
from infermux_bench.results import Run, Sample, Stats

__all__ = [
    "Concurrency",
    "Limits",
    "Rate",
    "Report",
    "Run",
    "Sample",
    "Stats",
    "Sweep",
    "Synthetic",
    "Throughput",
    "bench",
    "bench_async",
]
