"""Entry points. Each is imported only when it is asked for, so a broken or slow plugin harms no other."""

import contextlib
import functools
import os
import sys
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from infermux.errors import ConfigError

PROVIDERS = "infermux.providers"
COMMANDS = "infermux.commands"
HOOKS = "infermux.hooks"


@dataclass(frozen=True, slots=True)
class Plugin:
    entry: metadata.EntryPoint

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def distribution(self) -> str:
        return self.entry.dist.name if self.entry.dist else self.entry.module

    @property
    def version(self) -> str:
        return self.entry.dist.version if self.entry.dist else ""

    def load(self) -> Any:
        try:
            return self.entry.load()
        except (Exception, SystemExit) as error:
            raise ConfigError(
                f"the plugin {self.name!r} from the package {self.distribution} {self.version} failed to load: "
                f"{type(error).__name__}: {error}. Reinstall or remove that package."
            ) from error


def installed(group: str) -> list[Plugin]:
    return sorted(map(Plugin, _entry_points(_path_state()).select(group=group)), key=lambda plugin: plugin.name)


def find(group: str, name: str) -> Plugin | None:
    claims = [plugin for plugin in installed(group) if plugin.name == name]
    if len(claims) > 1:
        packages = " and ".join(plugin.distribution for plugin in claims)
        raise ConfigError(f"the packages {packages} both provide {name!r}. Uninstall one of them.")
    return claims[0] if claims else None


@functools.lru_cache(maxsize=1)
def _entry_points(path_state: object) -> metadata.EntryPoints:
    """Reading every package's metadata takes tens of milliseconds, so it is done again only after an install."""
    groups = (PROVIDERS, COMMANDS, HOOKS)
    return metadata.EntryPoints(entry for group in groups for entry in metadata.entry_points(group=group))


def _path_state() -> tuple[object, ...]:
    state: list[object] = []
    for folder in sys.path:
        with contextlib.suppress(OSError):
            state.append((folder, os.stat(folder or ".").st_mtime_ns))
    return tuple(state)
