"""The pluggy hook that registers all plugins, built-in and third-party."""

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from recbench.registry.registry import Registry

hookspec = pluggy.HookspecMarker("recbench")
hookimpl = pluggy.HookimplMarker("recbench")


@hookspec
def recbench_register(registry: Registry) -> None:
    """Register plugins with `registry.add`, suites with `add_suite` and figures with `add_figure`."""
