"""The short names under which pages show datasets and plugins, and the links to their descriptions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from recbench.analysis.results import get_plugin_name
from recbench.analysis.rows import NO_DEFENCE, group_rows
from recbench.analysis.trial_view import TrialView
from recbench.data import compute_hash
from recbench.errors import InputError
from recbench.registry.selectors import SYNTHETIC_SUFFIX, parse_selector
from recbench.reporting.table import TableCell

_MAX_SLUG_LENGTH = 80
_VERSION_SUFFIX = re.compile(r"@[0-9a-f]{6}\Z")


@dataclass(frozen=True)
class DisplayName:
    """A label, split for display.

    Attributes:
        text: The plugin's name, with whatever distinguishes it from the other labels of its table.
        parameters: The label's other parameters.
        link: The URL of the description, relative to the site's root.
    """

    text: str
    parameters: str
    link: str | None

    def create_cell(self, note: str = "") -> TableCell:
        """Return a table cell with the name."""
        return TableCell(self.text, link=self.link, detail=self.parameters, is_name=True, note=note)


@dataclass(frozen=True)
class BoardNames:
    """The display name of each label on one board."""

    recommenders: dict[str, DisplayName]
    attackers: dict[str, DisplayName]
    defences: dict[str, DisplayName]

    @classmethod
    def from_trials(cls, trials: TrialView) -> Self:
        """Name the plugins of `trials`."""
        recommenders, attackers, defences = (
            create_names(role, (label for label in set(trials[role]) if isinstance(label, str)))
            for role in ("recommender", "attacker", "defence")
        )
        return cls(recommenders, attackers, defences | {NO_DEFENCE: DisplayName("no defence", "", None)})

    def select(self, trials: TrialView) -> Self:
        """Return only the recommenders and attackers that occur in `trials`."""
        recommenders, attackers = (
            {label: names[label] for label in sorted(set(trials[role]))}
            for role, names in (("recommender", self.recommenders), ("attacker", self.attackers))
        )
        return type(self)(recommenders, attackers, self.defences)


def create_names(role: str, labels: Iterable[str]) -> dict[str, DisplayName]:
    """Return a display name with a distinct `text` for each of the `labels` of `role`, sorted by label."""
    names = {}
    for plugin_name, siblings in group_rows(sorted(set(labels)), get_base_name).items():
        link = f"plugins.html#{create_anchor(role, plugin_name)}"
        parts_by_label = {label: _split_label(label) for label in siblings}
        shared = set.intersection(*(set(parameters) for _, parameters, _ in parts_by_label.values()))
        for label, (name, parameters, suffix) in parts_by_label.items():
            distinguishing = ",".join(parameter for parameter in parameters if parameter not in shared)
            text = f"{name}{distinguishing and ':'}{distinguishing}{suffix}"
            names[label] = DisplayName(text, ", ".join(filter(shared.__contains__, parameters)), link)
    if len({name.text for name in names.values()}) < len(names):  # such as equal parameters in another order
        return {label: DisplayName(label, "", name.link) for label, name in names.items()}
    return names


def create_anchor(role: str, label: str) -> str:
    """Return the id of the element of `plugins.html` that describes the plugin of `label`."""
    name = get_base_name(label)
    slug = slugify(name)
    return f"{role}-{slug}" if slug == name else f"{role}-{slug}-{compute_hash(name)[:6]}"


def slugify(text: str) -> str:
    """Return the ASCII letters and digits of `text` in lower case, with hyphens between the words."""
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:_MAX_SLUG_LENGTH]


def get_base_name(label: str) -> str:
    """Return the name of the plugin or dataset of `label`, without parameters or suffixes."""
    return get_plugin_name(label).removesuffix(SYNTHETIC_SUFFIX)


def get_selector(label: str) -> str:
    """Return `label` without the suffixes that mark synthetic data and a version."""
    return _VERSION_SUFFIX.sub("", label).removesuffix(SYNTHETIC_SUFFIX)


def _split_label(label: str) -> tuple[str, list[str], str]:
    """Return the name, each `key=value`, and the suffixes that mark synthetic data and a version."""
    selector = get_selector(label)
    suffix = label[len(selector) :]
    try:
        name, parameters = parse_selector(selector)
    except InputError:  # a file name with a colon, or a value that contains a second `key=`
        return selector, [], suffix
    if name == "synthetic":
        suffix = suffix.removeprefix(SYNTHETIC_SUFFIX)
    return name, [f"{key}={value}" for key, value in parameters.items()], suffix
