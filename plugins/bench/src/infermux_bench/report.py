"""`Report`: runs, and the files that hold them."""

import contextlib
import csv
import dataclasses
import io
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import dacite

from infermux import ConfigError
from infermux_bench import page, sweep, text
from infermux_bench.results import Run, Sample, SweepResult

VERSION = 1
_SUFFIXES = (".json", ".csv", ".html")
_MOST_BYTES = 16 * 2**20
_LARGEST_NUMBER = 1e40
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_RUN_COLUMNS = ("target", "load", "concurrency", "rate")


@dataclass(slots=True)
class Report:
    """`str` gives it as tables for a terminal."""

    runs: list[Run] = field(default_factory=list)

    @property
    def sweeps(self) -> list[SweepResult]:
        """What the sweep of each target found."""
        swept = [run for run in self.runs if run.sweep]
        targets = dict.fromkeys(run.target for run in swept)
        return [sweep.result([run for run in swept if run.target == target]) for target in targets]

    def __str__(self) -> str:
        return text.tables(self.runs, self.sweeps)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        runs = [dataclasses.asdict(dataclasses.replace(run, samples=[])) for run in self.runs]
        return {
            "version": VERSION,
            "runs": [{name: value for name, value in run.items() if name != "samples"} for run in runs],
            "sweeps": [dataclasses.asdict(found) for found in self.sweeps],
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .json of the figures, a .csv with a row for each request, or an .html page, whole or not at all."""
        target = writable(path)
        match Path(path).suffix.lower():
            case ".json":
                content = as_json(self)
            case ".csv":
                content = _as_csv(self.runs)
            case _:
                content = page.html(self.runs, self.sweeps)
        draft = target.with_name(f".{os.urandom(8).hex()}.draft")
        try:
            draft.write_bytes(content.encode(errors="replace"))
            draft.replace(target)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise ConfigError(f"cannot write {path}: {error.strerror}. Check the folder and its free space.") from None

    @classmethod
    def load(cls, *paths: str | os.PathLike[str]) -> Self:
        """The runs of saved .json files, as one report. A target's name that is in several gets each file's name."""
        files = [_read(path) for path in paths]
        stems = [Path(path).stem for path in paths]
        names = [{run.target for run in runs} for runs in files]
        for path, stem, runs in zip(paths, stems, files, strict=True):
            for run in runs:
                if sum(run.target in targets for targets in names) > 1:
                    run.target += f" ({stem if stems.count(stem) == 1 else path})"
        return cls([run for runs in files for run in runs])


def as_json(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=2) + "\n"


def writable(path: str | os.PathLike[str]) -> Path:
    """The file that `path` leads to. Raises unless a report could be saved there."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise ConfigError(f"cannot tell what to write to {path}. End its name with one of: {', '.join(_SUFFIXES)}.")
    try:
        if target.exists() and not target.is_file():
            raise ConfigError(f"{path} is not a file. Choose another name.")
        trial = target.with_name(f".{os.urandom(8).hex()}.draft")
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}. Check the folder.") from None
    return target


def _as_csv(runs: list[Run]) -> str:
    if any(len(run.samples) != run.requests for run in runs):
        raise ConfigError("a saved JSON has no single requests. Write the CSV when you measure.")
    columns = [column.name for column in dataclasses.fields(Sample)]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(["version", "run", *_RUN_COLUMNS, *columns])
    for place, run in enumerate(runs):
        head = [VERSION, place, *(_cell(getattr(run, name)) for name in _RUN_COLUMNS)]
        writer.writerows([*head, *(_cell(getattr(sample, name)) for name in columns)] for sample in run.samples)
    return f"\ufeff{buffer.getvalue()}"  # without the mark, Excel reads UTF-8 as the system's code page


def _cell(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return round(value, 6) if isinstance(value, float) else value


def _read(path: str | os.PathLike[str]) -> list[Run]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES:,} bytes")
        data = json.loads(content, parse_float=_number, parse_int=_number, parse_constant=_number)
        if not isinstance(data, dict) or type(data.get("version")) is not int or "runs" not in data:
            raise ValueError("it has no version, or no runs")
        if data["version"] <= VERSION:
            return dacite.from_dict(Report, data).runs
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Check its path.") from None
    except (ValueError, RecursionError, dacite.DaciteError, ConfigError) as error:
        reason = str(error)[:200].rstrip(".")
        raise ConfigError(f"{path} is not a report: {reason}. Give a JSON file that infermux bench wrote.") from None
    raise ConfigError(f"{path} has format version {data['version']}. Upgrade infermux-bench to read it.")


def _number(written: str) -> float:
    if not abs(number := float(written)) < _LARGEST_NUMBER:
        raise ValueError(f"{written[:20]} is not a possible figure")
    return int(written) if written.lstrip("-").isdecimal() else number
