"""What the driver tells its actors. It is pickled, so it holds no key."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict

from infermux import ChooseMethod, ConfigError, ConfigLike, InferEngine
from infermux_ray import checkpoint as checkpoints
from infermux_ray import keys, limits


class RunOptions(TypedDict, total=False):
    """The keywords of `infermux.run` that hold for a job in parts. The limits are for all actors together."""

    template: str | None
    system: str | None
    examples: Any
    raw: bool
    config: ConfigLike | None
    tools: Sequence[Any] | None
    one_of: Sequence[str] | None
    one_of_column: str | None
    probabilities: bool
    method: ChooseMethod | None
    image_column: str | None
    audio_column: str | None
    video_column: str | None
    media_root: str | os.PathLike[str] | None
    price: Mapping[str, float] | None
    concurrency: int | None
    rpm: float | None
    tpm: float | None
    pause: float | None


_INSTEAD = {
    "output": "Write the dataset that it returns, as with write_parquet.",
    "limit": "Give it dataset.limit(n).",
    "id_column": "Every column is kept, so leave it out.",
    "vary_seed": "No actor sees all the rows, so give each row its seed in a `config` column.",
    "max_cost": "No actor sees all the spending, so bound it with max_tokens and dataset.limit(n).",
    "batch": "A provider's batch needs no cluster: use infermux.run.",
}
_PATHS = ("examples", "media_root")


@dataclass(frozen=True, kw_only=True)
class Job:
    spec: str | None
    options: dict[str, Any]
    """For `connect`, with the whole job's limits."""
    run_options: dict[str, Any]
    columns: list[str] | None
    actors: int
    checkpoint: Path | None

    @classmethod
    def prepare(
        cls,
        spec: str | None,
        options: Mapping[str, Any],
        run_options: Mapping[str, Any],
        *,
        columns: Sequence[str] | None = None,
        actors: int = 1,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Raise for what can be judged without the workers' environment, and make the checkpoint's folder."""
        if not isinstance(spec, str | None):
            raise ConfigError(
                f"the spec is a {type(spec).__name__}. Each actor makes its own engine, "
                'so give what connect takes: "provider:model", and options={...}.'
            )
        if columns is not None and (isinstance(columns, str) or not columns):
            raise ConfigError('columns must be a list of one name or more, like ["id", "review"].')
        _check_keywords(run_options)
        if not isinstance(options, Mapping):
            raise ConfigError(f"options is a {type(options).__name__}. Give a dict of the keywords of connect.")
        _refuse_engines(options)
        keys.refuse({"spec": spec, "config": run_options.get("config")})
        keys.refuse(options)
        given = {name: value for name, value in run_options.items() if value is not None}
        options = {**options, **{name: given.pop(name) for name in limits.NAMES if name in given}}
        limits.share(options, actors)
        for name in _PATHS:  # an actor has another working directory
            if isinstance(given.get(name), str | os.PathLike):
                given[name] = Path(given[name]).expanduser().absolute()
        return cls(
            spec=spec,
            options=options,
            run_options=given,
            columns=None if columns is None else list(dict.fromkeys(columns)),
            actors=actors,
            checkpoint=None if checkpoint is None else checkpoints.create(checkpoint),
        )


def _check_keywords(run_options: Mapping[str, Any]) -> None:
    for name in run_options:
        if name not in RunOptions.__annotations__:
            usual = (
                "A setting goes in config={...} and an engine's option in options={...}. "
                f"Of the keywords of infermux.run, it takes {', '.join(RunOptions.__annotations__)}."
            )
            raise ConfigError(f"the Ray stage takes no {name}. {_INSTEAD.get(name, usual)}")


def _refuse_engines(options: Mapping[str, Any]) -> None:
    """They may hold keys."""
    for given in (options.get("engines"), options.get("fallbacks")):
        members = list(given.values()) if isinstance(given, Mapping) else given
        if isinstance(members, list | tuple) and any(isinstance(one, InferEngine) for one in members):
            raise ConfigError("each actor makes its own engines. Give a router's members as specs or aliases.")
