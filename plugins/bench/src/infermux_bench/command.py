"""`infermux bench`."""

import contextlib
import functools
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from infermux import ConfigError, InferEngine, read_requests
from infermux.cli import with_config, with_engines
from infermux_bench import api, text
from infermux_bench.loads import MOST_IN_FLIGHT, Concurrency, Limits, Load, Rate, Sweep, Throughput
from infermux_bench.plan import Loads, Prompts
from infermux_bench.prompts import Synthetic
from infermux_bench.report import Report, as_json, writable
from infermux_bench.results import Run

_FAILED = 1
_OF_FILES = ("template", "system", "media_root", "format", "encoding", "delimiter", "sheet", "header_line")
_OF_RUNS = ("requests", "duration", "warmup", "max_error_rate")
_OF_REPORTS = ("saved", "outputs", "overwrite", "as_json", "debug")


def _numbers(kind: type[float]) -> Callable[..., list[float]]:
    def split(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[float]:
        try:
            return [kind(part) for value in values for part in value.split(",")]
        except ValueError:
            raise click.BadParameter(f"write a {'whole ' * (kind is int)}number, or several, like 1,4,16.") from None

    return split


def _with_report(measure: Callable[..., None]) -> Callable[..., int]:
    """Around the engine's flags, so that paths are checked first and `--from` needs no engine."""

    @functools.wraps(measure)
    def run(*, saved: tuple[str, ...], outputs: tuple[str, ...], overwrite: bool, as_json: bool, **flags: Any) -> int:
        for path in outputs:
            if writable(path) == Path(flags["source"] or "").resolve():
                raise ConfigError(f"{path} has the prompts. Choose another name for the output.")
            if writable(path).exists() and not overwrite:
                raise ConfigError(f"{path} exists. Choose another name, or pass --overwrite.")
        if saved:
            _refuse_flags(lambda name: name not in _OF_REPORTS, "is for measuring, and --from only shows saved runs.")
            return 0 if _deliver(Report.load(*saved), outputs, as_json) else _FAILED
        report = Report()
        try:
            measure(report=report, **flags)
        finally:
            is_saved = bool(report.runs) and _deliver(report, outputs, as_json)
        return 0 if is_saved and _succeeded(report) else _FAILED

    return run


@click.command()
@click.argument("source", metavar="[PROMPTS]", required=False)
@click.option("--concurrency", metavar="N,...", multiple=True, callback=_numbers(int), help="Requests at once.")
@click.option("--rate", metavar="R,...", multiple=True, callback=_numbers(float), help="Requests a second.")
@click.option("--throughput", is_flag=True, help="As much as the server can take: 512 at once.")
@click.option("--sweep", is_flag=True, help="Find the highest rate that meets --max-ttft and --max-itl.")
@click.option("--poisson", is_flag=True, help="Random arrivals for --rate or --sweep, in place of even ones.")
@click.option("--max-ttft", type=float, metavar="MS", help="A good request's longest time to first token.")
@click.option("--max-itl", type=float, metavar="MS", help="A good request's longest mean inter-token latency.")
@click.option("--attainment", type=float, metavar="SHARE", help="The share that must be good.  [default: 0.95]")
@click.option("--requests", type=int, metavar="N", help="End each run after this many.")
@click.option("--duration", type=float, metavar="SECONDS", help="End each run then. With neither, after 30 s.")
@click.option("--max-error-rate", type=float, metavar="SHARE", help="End a run when more than this has failed.")
@click.option("--warmup", type=int, metavar="N", default=0, help="Requests ahead of each run that are not counted.")
@click.option("--prompt-tokens", type=int, metavar="N", help="The length of synthetic prompts.  [default: 256]")
@click.option("--output-tokens", type=int, metavar="N", help="The length of their answers.  [default: 128]")
@click.option("--raw", is_flag=True, help="Text completions, with no chat template.")
@click.option("-t", "--template", help="For PROMPTS: the prompt, with {column} for each cell to put in.")
@click.option("-s", "--system", help="For PROMPTS: a system prompt, which is a template too.")
@click.option("--media-root", metavar="FOLDER", help="The only folder that rows may name files in.")
@click.option("--format", help="That of PROMPTS: jsonl, json, csv, tsv, xlsx, parquet or txt.")
@click.option("--encoding", help="That of PROMPTS, if it is not detected.")
@click.option("--delimiter", help="That of PROMPTS, if it is not detected.")
@click.option("--sheet", help="The sheet of an xlsx file.")
@click.option("--header-line", type=int, help="The line of the header, if it is not detected.")
@click.option("-o", "--output", "outputs", metavar="FILE", multiple=True, help="A .json, .csv or .html. Repeatable.")
@click.option("--overwrite", is_flag=True, help="Replace an output that exists.")
@click.option("--from", "saved", metavar="FILE", multiple=True, help="Show saved JSON, and send nothing. Repeatable.")
@click.option("--progress/--no-progress", "use_tqdm", default=None, help="A bar. By default, only on a terminal.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON.")
@_with_report
@with_config
@with_engines
def bench(engines: dict[str, InferEngine], config: dict[str, Any], report: Report, **flags: Any) -> None:
    """Load-test a model server, and report its latency and throughput.

    PROMPTS is any file that `infermux run` reads. Without it, prompts are synthetic, and --seed makes them and Poisson
    arrivals repeatable. With no load given, requests go one at a time. Nothing is retried.
    """

    def keep(run: Run) -> None:
        report.runs.append(run)
        click.echo(text.printable(f"{text.title(run)}: {text.outcome(run)}"), err=True)

    seed = config.get("seed")
    if not all(engine.capabilities()["seed"] for engine in engines.values()):
        config.pop("seed", None)  # it still has the prompts to seed
    _prepare_process()
    api.bench(
        engines,
        _loads(flags),
        _prompts(flags, config),
        config=config,
        limits=_limits(flags),
        seed=seed,
        on_run=keep,
        use_tqdm=sys.stderr.isatty() if flags["use_tqdm"] is None else flags["use_tqdm"],
        **{name: flags[name] for name in _OF_RUNS},
    )


def _loads(flags: dict[str, Any]) -> Loads:
    if flags["poisson"] and not (flags["rate"] or flags["sweep"]):
        raise click.UsageError("--poisson needs --rate or --sweep.")
    if flags["sweep"]:
        _refuse_flags(("concurrency", "rate", "throughput").__contains__, "is a load, and --sweep chooses its own.")
        if _limits(flags) is None:
            raise click.UsageError("--sweep needs a limit to meet. Give --max-ttft, --max-itl or both.")
        return Sweep(poisson=flags["poisson"])
    loads: list[Load] = [Concurrency(streams) for streams in flags["concurrency"]]
    loads += [Rate(rate, poisson=flags["poisson"]) for rate in flags["rate"]]
    loads += [Throughput()] * flags["throughput"]
    return loads or Concurrency(1)


def _limits(flags: dict[str, Any]) -> Limits | None:
    given = _given(ttft_ms=flags["max_ttft"], itl_ms=flags["max_itl"], attainment=flags["attainment"])
    return Limits(**given) if given else None


def _prompts(flags: dict[str, Any], config: dict[str, Any]) -> Prompts:
    if flags["source"] is not None:
        remedy = "is for synthetic prompts. To fix the answers' length, use --max-tokens and --set ignore_eos=true."
        _refuse_flags(("prompt_tokens", "output_tokens").__contains__, remedy)
        return read_requests(flags["source"], raw=flags["raw"], **{name: flags[name] for name in _OF_FILES})
    _refuse_flags(_OF_FILES.__contains__, "is for a file of prompts. Name one.")
    if flags["output_tokens"] is not None and "max_tokens" in config:
        raise click.UsageError("--output-tokens and --max-tokens are the same here. Give one.")
    lengths = _given(prompt_tokens=flags["prompt_tokens"], output_tokens=flags["output_tokens"])
    return Synthetic(raw=flags["raw"], **lengths)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _refuse_flags(is_refused: Callable[[str], bool], reason: str) -> None:
    context = click.get_current_context()
    for flag in context.command.params:
        name = flag.name or ""
        if is_refused(name) and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{flag.get_error_hint(context)} {reason}")


def _deliver(report: Report, outputs: tuple[str, ...], wants_json: bool) -> bool:
    """Whether every file was written. One that fails, or a closed stdout, does not cost the others."""
    written = 0
    for path in outputs:
        try:
            report.save(path)
        except ConfigError as error:
            click.echo(f"ConfigError: {error}", err=True)
        else:
            click.echo(f"Wrote {path}.", err=True)
            written += 1
    if wants_json:
        for run in report.runs:
            for note in (*text.failures(run), *run.warnings):
                click.echo(text.printable(f"Warning: {text.title(run)}: {note}"), err=True)
    click.echo(as_json(report) if wants_json else f"{report}\n", nl=False)
    return written == len(outputs)


def _succeeded(report: Report) -> bool:
    """A sweep has to overload the server, so its errors are expected."""
    if report.sweeps:
        return all(found.highest_rate is not None for found in report.sweeps)
    return all(run.successes and not run.errors for run in report.runs)


def _prepare_process() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32":
        import resource

        # Each request in flight has a socket, and the usual soft limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (MOST_IN_FLIGHT, hard, 10_240):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
                break
