"""The checks of `recbench check`, for use in a plugin's test suite.

@pytest.mark.parametrize("check", recbench.testing.checks(MyPlugin), ids=str)
def test_contract(check):
    check()
"""

from typing import Any

from recbench.contracts.plugin import Plugin, get_non_default_parameters
from recbench.errors import InputError, create_unknown_name_error
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.registry.registry import Registry
from recbench.registry.selectors import parse_selector
from recbench.testing import attackers, datasets, defences, intents, recommenders
from recbench.testing.rules import Check, CheckFailed, PluginUnderTest

__all__ = ["Check", "CheckFailed", "checks"]

_RULES_BY_KIND = {
    "recommender": recommenders.RULES,
    "attacker": attackers.RULES,
    "intent": intents.RULES,
    "defence": defences.RULES,
    "dataset": datasets.RULES,
}


def checks(plugin: str | Plugin | type[Plugin], *, plugins: PluginFiles = ()) -> list[Check]:
    """Return the contract checks that apply to a plugin. Calling a check raises CheckFailed if it fails.

    Args:
        plugin: A selector, a plugin class or an instance. A name that several kinds share selects them all.
        plugins: Standalone plugin files to load.

    Raises:
        InputError: If the plugin is unknown, or a parameter is invalid.
    """
    registry = discover_plugins(plugins)
    return [
        check
        for plugin_class, overrides in _resolve_plugins(registry, plugin)
        for check in _RULES_BY_KIND[plugin_class.kind].create_checks(
            PluginUnderTest(plugin_class, overrides, registry)
        )
    ]


def _resolve_plugins(
    registry: Registry, plugin: str | Plugin | type[Plugin]
) -> list[tuple[type[Plugin], dict[str, Any]]]:
    """Return every class that `plugin` selects, with the parameters that it sets."""
    if isinstance(plugin, str):
        name, overrides = parse_selector(plugin)
        kinds = [kind for kind in _RULES_BY_KIND if name in registry.list_names(kind)]
        if not kinds and name in registry.list_names("suite"):
            raise InputError(f"{name} is a suite. To check it: recbench run {name} --dry-run")
        if not kinds:
            raise create_unknown_name_error(
                "plugin", name, registry.list_names() - registry.list_names("suite")
            )
        return [(registry.find_entry(kind, name).load(), overrides) for kind in kinds]
    if getattr(plugin, "kind", None) not in _RULES_BY_KIND or not hasattr(plugin, "name"):
        raise InputError(
            f"{plugin} needs a name, and Recommender, Attacker, Intent, Defence or Dataset as its base."
        )
    if isinstance(plugin, Plugin):
        return [(type(plugin), get_non_default_parameters(plugin))]
    return [(plugin, {})]
