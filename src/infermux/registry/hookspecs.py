"""The hooks. An implementation is a function of the same name, marked with `@infermux.hookimpl`.

Pass the module or object that has it in `connect(..., hooks=[...])`. Later ones are asked first, and the entry points
last.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from infermux.engine.base import InferEngine

hookspec = pluggy.HookspecMarker("infermux")
hookimpl = pluggy.HookimplMarker("infermux")


@hookspec(firstresult=True)
def infermux_resolve_provider(name: str) -> type[InferEngine] | None:
    """The engine class for a provider's name, or None to let the next hook answer."""
