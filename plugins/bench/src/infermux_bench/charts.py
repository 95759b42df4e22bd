"""A latency against throughput, as inline SVG."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self
from xml.etree.ElementTree import Element

from infermux_bench import text
from infermux_bench.markup import add
from infermux_bench.results import Run, Stats

_WIDTH, _HEIGHT = 360, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 340, 12, 216
_COLOURS = 6
_SHAPES = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.6-3.6h7.2v7.2h-7.2z",
    "m0-5 5 8.5h-10z",
    "m0-5 5 5-5 5-5-5z",
    "m0 5 5-8.5h-10z",
)
"""With the colours, they tell 30 targets apart, and the first five without colour."""
_WIDE_RANGE = 30
"""Latencies that are further apart than this get a logarithmic axis."""
_LEAST_MS = 0.1


@dataclass(frozen=True, slots=True)
class _Axis:
    ticks: list[float]
    is_log: bool = False

    @classmethod
    def linear(cls, most: float) -> Self:
        most = max(most, 1)
        unit = 10.0 ** math.floor(math.log10(most / 5))
        step = next(unit * times for times in (1, 2, 5, 10, 20) if most <= 5 * unit * times)
        return cls([step * count for count in range(math.ceil(most / step) + 1)])

    @classmethod
    def fitting(cls, values: Sequence[float]) -> Self:
        least, most = max(min(values), _LEAST_MS), max(values)
        if most <= least * _WIDE_RANGE:
            return cls.linear(most)
        powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
        return cls([10.0**power for power in powers], is_log=True)

    def place(self, value: float, start: float, end: float) -> float:
        scale: Callable[[float], float] = math.log10 if self.is_log else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return start + (end - start) * (scale(max(value, self.ticks[0])) - low) / (high - low)


def draw(parent: Element, name: str, points: Sequence[tuple[int, Run, Stats]], limits: Iterable[float]) -> None:
    """Each point has its target's number. A target's runs under one kind of load are joined, by rising load."""
    svg = add(parent, "svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"{name} against throughput")
    limits = sorted(set(limits))
    across = _Axis.linear(max(run.output_tokens_per_s or 0 for _, run, _ in points))
    up = _Axis.fitting([*limits, *(value for _, _, values in points for value in (values.p50, values.p99))])
    _draw_axes(svg, across, up)
    for limit in limits:
        y = up.place(limit, _BOTTOM, _TOP)
        add(svg, "line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, kind="limit")
        add(svg, "text", "limit", x=_RIGHT - 4, y=y + (12 if y < _TOP + 14 else -4), text_anchor="end")
    series: dict[tuple[int, str], list[tuple[Run, Stats]]] = {}
    for target, run, values in sorted(points, key=lambda point: point[1].rate or point[1].concurrency or 0):
        series.setdefault((target, run.load if run.rate else "closed"), []).append((run, values))
    for statistic in ("p99", "p50"):
        for (target, _), members in series.items():
            group = add(svg, "g", kind=f"{colour(target)} {statistic}")
            line = add(group, "polyline")
            corners = []
            for run, values in members:
                value, rate = getattr(values, statistic), run.output_tokens_per_s or 0
                x, y = across.place(rate, _LEFT, _RIGHT), up.place(value, _BOTTOM, _TOP)
                corners.append(f"{x:.1f},{y:.1f}")
                figures = f"{text.number(value)} ms at {text.number(rate, run.tokens_estimated)} tokens/s"
                add(mark(group, target, x, y), "title", f"{text.title(run)}: {statistic} {figures}")
            line.set("points", " ".join(corners))


def colour(target: int) -> str:
    return f"c{target % _COLOURS}"


def mark(parent: Element, target: int, x: float, y: float) -> Element:
    return add(parent, "path", d=f"M{x:.1f} {y:.1f}{_SHAPES[target % len(_SHAPES)]}")


def _draw_axes(svg: Element, across: _Axis, up: _Axis) -> None:
    for tick in across.ticks:
        x = across.place(tick, _LEFT, _RIGHT)
        add(svg, "line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM)
        add(svg, "text", _label(tick), x=x, y=_BOTTOM + 16, text_anchor="middle")
    for tick in up.ticks:
        y = up.place(tick, _BOTTOM, _TOP)
        add(svg, "line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y)
        add(svg, "text", _label(tick), x=_LEFT - 7, y=y + 4, text_anchor="end")
    add(svg, "text", "Output tokens/s", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 8, text_anchor="middle")
    turned = f"translate(11 {(_TOP + _BOTTOM) // 2}) rotate(-90)"
    add(svg, "text", "ms, logarithmic" if up.is_log else "ms", transform=turned, text_anchor="middle")


def _label(tick: float) -> str:
    return f"{tick / 1000:g}k" if tick >= 1000 else f"{tick:g}"
