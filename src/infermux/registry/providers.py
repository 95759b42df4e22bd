"""A provider's name to its class."""

import difflib
from collections.abc import Iterable
from typing import Any

import pluggy

from infermux.engine.base import InferEngine
from infermux.errors import ConfigError
from infermux.protocol.record import unknown_name
from infermux.registry import discovery, hookspecs


class _EntryPoints:
    @hookspecs.hookimpl(trylast=True)
    def infermux_resolve_provider(self, name: str) -> Any:
        plugin = discovery.find(discovery.PROVIDERS, name)
        return plugin and plugin.load()


def find_provider(name: str, hooks: Iterable[object] = ()) -> type[InferEngine] | None:
    manager = pluggy.PluginManager("infermux")
    manager.add_hookspecs(hookspecs)
    try:
        for position, hook in enumerate([_EntryPoints(), *hooks]):
            manager.register(_load_hook(hook) if isinstance(hook, str) else hook, name=str(position))
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        raise ConfigError(f"a hook does not match any that infermux has: {error}") from None
    found = manager.hook.infermux_resolve_provider(name=name)
    if found is not None and not (isinstance(found, type) and issubclass(found, InferEngine)):
        raise ConfigError(f"the provider {name!r} is {found!r}. Its plugin must give a subclass of InferEngine.")
    return found


def _load_hook(name: str) -> object:
    plugin = discovery.find(discovery.HOOKS, name)
    if plugin is None:
        known = [plugin.name for plugin in discovery.installed(discovery.HOOKS)]
        raise ConfigError(unknown_name("hook", name, known) if known else f"no installed package has a hook {name!r}.")
    return plugin.load()


def unknown_provider(name: str, aliases: Iterable[str]) -> str:
    providers = sorted({plugin.name for plugin in discovery.installed(discovery.PROVIDERS)})
    aliases = sorted(aliases)
    nearest = difflib.get_close_matches(name.lower(), [*providers, *aliases], n=1, cutoff=0.7)
    return (
        f"unknown provider {name!r}. "
        + (f"Did you mean {nearest[0]!r}? " if nearest else "")
        + f"Write provider:model. Installed providers: {', '.join(providers)}. "
        + (f"Aliases: {', '.join(aliases)}. " if aliases else "")
        + "To add a provider, install its plugin; in a clone of infermux: pip install . ./plugins/NAME"
    )
