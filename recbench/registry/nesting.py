"""Recommenders inside other plugins: the parameter type that selects one, and its construction."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from recbench.contracts.recommender import Recommender
from recbench.registry.discovery import (
    PluginFiles,
    get_current_registry,
    read_plugin_files,
    set_current_plugins,
)
from recbench.registry.selectors import PluginSpec, Selector, resolve_selector


def _resolve_recommender(selector: Selector) -> PluginSpec[Recommender]:
    return resolve_selector(get_current_registry(), Recommender, selector)


# The type of a parameter that takes a recommender's selector, class or instance. Its validated value is an
# immutable PluginSpec, so that no model is shared between trials.
type RecommenderSelector = Annotated[Any, BeforeValidator(_resolve_recommender)]


def create_recommender(selector: Selector, *, plugins: PluginFiles = ()) -> Recommender:
    """Create a new, unfitted instance of a recommender, such as the model that a wrapper fits.

    Args:
        selector: A selector such as "ials:dim=32", the value of a `RecommenderSelector` parameter, a class,
            or an instance whose parameters are copied.
        plugins: Standalone plugin files to load. By default, those of the current command are available.

    Raises:
        InputError: If the recommender is unknown, or a parameter is invalid.
    """
    if plugin_files := read_plugin_files(plugins):
        set_current_plugins(plugin_files)
    return _resolve_recommender(selector).build()
