"""The samples, `{figure: {client: [CPU seconds in each round]}}`, as Markdown."""
# ruff: noqa: RUF001

import textwrap
from statistics import median, quantiles

from benchmarks.client_cpu.plan import CLIENTS, MOST_GROWTH, MOST_TIMES_BARE, TIMES_LESS_THAN_OPENAI


def markdown(samples, versions, absent):
    counts = sorted({len(rounds) for by_client in samples.values() for rounds in by_client.values()}, reverse=True)
    slow = f" ({counts[1]} for the slow rows)" if len(counts) > 1 else ""
    method = (
        f"Each cost is the median of {counts[0]} rounds{slow}, with half of their interquartile range, and in brackets "
        f"its ratio to infermux's. A ratio is the median of the ratios within each round. "
        f"{', '.join(dict.fromkeys(versions))}."
    )
    if absent:
        method += f" Not installed, so not measured: {', '.join(absent)}."
    return "\n\n".join(
        filter(None, [_costs(samples), _targets(samples), textwrap.fill(method, 120, break_on_hyphens=False)])
    )


def _costs(samples):
    names = [name for name in CLIENTS if any(name in by_client for by_client in samples.values())]
    rows = [[figure, *(_cost(by_client, name) for name in names)] for figure, by_client in samples.items()]
    return _table(["Client CPU", *(CLIENTS[name].title for name in names)], rows)


def _targets(samples):
    rows = [[figure, *cells] for figure in samples for cells in _comparisons(figure, samples)]
    return _table(["infermux", "Against", "Measured", "Middle half of the rounds", "Target", "Met"], rows)


def _cost(by_client, name):
    if name not in by_client:
        return ""
    middle, (low, high) = median(by_client[name]), _quartiles(by_client[name])
    cell = f"{_figure(middle * 1e3)} ms" if middle >= 0.01 else f"{_figure(middle * 1e6)} µs"
    if len(by_client[name]) > 1:
        cell += f" ±{(high - low) / 2 / middle:.0%}"
    if name != "infermux" and "infermux" in by_client:
        cell += f" ({_figure(_ratio(by_client[name], by_client['infermux'])[0])}×)"
    return cell


def _comparisons(figure, samples):
    by_client = samples[figure]
    if not (ours := by_client.get("infermux")):
        return
    transports = [name for name in by_client if name.startswith("openai")]
    if figure in TIMES_LESS_THAN_OPENAI and transports:
        faster, least = min(transports, key=lambda name: median(by_client[name])), TIMES_LESS_THAN_OPENAI[figure]
        ratio, spread = _ratio(by_client[faster], ours)
        yield CLIENTS[faster].title, f"{_figure(ratio)}× less", spread, f"{least}× less", _yes(ratio >= least)
    if figure in MOST_TIMES_BARE and "bare" in by_client:
        yield CLIENTS["bare"].title, *_at_most(ours, by_client["bare"], MOST_TIMES_BARE[figure])
    if figure in MOST_GROWTH:
        base, title, most = MOST_GROWTH[figure]
        yield f"Itself, with {title}", *_at_most(ours, samples[base]["infermux"], most)


def _at_most(ours, base, most):
    ratio, spread = _ratio(ours, base)
    return f"{_figure(ratio)}×", spread, f"at most {most}×", _yes(ratio <= most)


def _ratio(above, below):
    """Taken within each round, which cancels the machine's slow changes of speed: the median, and the quartiles."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    low, high = _quartiles(ratios)
    return median(ratios), f"{_figure(low)} to {_figure(high)}" if len(above) > 1 else ""


def _quartiles(values):
    return quantiles(values, method="inclusive")[::2] if len(values) > 1 else values * 2


def _yes(met):
    return "Yes" if met else "**No**"


def _figure(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _table(head, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if rows else ""
