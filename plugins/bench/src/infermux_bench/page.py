"""The report as one HTML file that runs no script and fetches nothing."""

from collections.abc import Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from infermux_bench import charts, text
from infermux_bench.markup import add
from infermux_bench.results import Run, SweepResult

_CHARTS = {"ttft_ms": "Time to first token", "itl_ms": "Inter-token latency", "latency_ms": "Latency of a request"}
_KEY = "Solid lines and filled marks are the median. Dashed lines and hollow marks are the 99th percentile."
_TERMS = (
    "Times are in ms, over the requests that succeeded. TTFT is the time to the first token, and ITL the gap between "
    "chunks. Cut: still in flight when the run stopped. Tokens/s are output tokens. A ~ marks an estimate."
)


def html(runs: Sequence[Run], sweeps: Sequence[SweepResult]) -> str:
    targets = list(dict.fromkeys(run.target for run in runs))
    root = Element("html", lang="en")
    head, body = add(root, "head"), add(root, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'")
    add(head, "title", f"infermux bench: {', '.join(targets)}")
    add(head, "style").text = resources.files("infermux_bench").joinpath("page.css").read_text("utf-8")

    add(body, "h1", "Load test")
    _add_legend(body, targets, runs)
    for found in sweeps:
        add(body, "p", text.finding(found, runs), kind="finding")
    if doubted := sum(bool(run.warnings or run.errors) for run in runs):
        add(body, "p", f"Runs with errors or warnings: {doubted} of {len(runs)}. See each run below.", kind="warning")
    _add_charts(body, targets, runs)
    add(body, "h2", "Overview")
    _add_table(body, text.overview(runs), words=2)
    add(body, "p", _TERMS, kind="aside")
    add(body, "h2", "Each run")
    for run in runs:
        _add_run(body, run, is_open=len(runs) == 1)
    return f"<!doctype html>\n{tostring(root, encoding='unicode', method='html')}\n"


def _add_legend(body: Element, targets: list[str], runs: Sequence[Run]) -> None:
    legend = add(body, "ul", kind="legend")
    for place, target in enumerate(targets):
        first, item = next(run for run in runs if run.target == target), add(legend, "li")
        charts.mark(add(item, "svg", viewBox="-6 -6 12 12", kind=charts.colour(place), aria_hidden="true"), place, 0, 0)
        add(item, "b", target)
        about = (first.provider, first.model, first.base_url, first.started_at.partition("T")[0])
        add(item, "span", " · ".join(filter(None, about)), kind="aside")


def _add_charts(body: Element, targets: list[str], runs: Sequence[Run]) -> None:
    add(body, "h2", "Latency against throughput")
    add(body, "p", _KEY, kind="aside")
    grid = add(body, "div", kind="charts")
    for metric, name in _CHARTS.items():
        figure = add(grid, "figure")
        add(figure, "figcaption", name)
        if points := [(targets.index(run.target), run, values) for run in runs if (values := getattr(run, metric))]:
            charts.draw(figure, name, points, filter(None, (getattr(run.limits, metric, None) for run in runs)))
        else:
            add(figure, "p", "No request gave this figure.", kind="aside")


def _add_run(body: Element, run: Run, *, is_open: bool) -> None:
    details = add(body, "details", open="") if is_open else add(body, "details")
    summary = add(details, "summary", text.title(run))
    for count, what in ((run.errors, "error"), (len(run.warnings), "warning")):
        if count:
            add(summary, "span", f"{count:,} {what}{'s' * (count > 1)}", kind="badge")
    add(details, "p", " ".join(text.facts(run)))
    _add_table(details, text.distributions(run), words=1)
    for note in (*text.failures(run), *run.warnings):
        add(details, "p", note, kind="warning")
    setup = f"Warm-up: {run.warmup:,}. Most in flight: {run.peak_in_flight:,}. Seed: {run.seed}."
    add(details, "p", f"{setup} Client CPU: {run.client.cpu_share:.0%} of a core.", kind="aside")


def _add_table(parent: Element, rows: text.Rows, *, words: int) -> None:
    table = add(add(parent, "div", kind="scrolls", tabindex="0"), "table")
    for number, cells in enumerate(rows):
        row = add(table, "tr")
        for column, cell in enumerate(cells):
            add(row, "td" if number else "th", cell, kind="word" if column < words else "figure")
