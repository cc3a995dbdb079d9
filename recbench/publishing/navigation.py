"""The rows of links with which a reader switches between datasets, intents, budgets and so on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# A page's label on each axis of a switcher.
type Coordinates = tuple[str, ...]


class Link(NamedTuple):
    """A link. `url` is relative to the site's root, unless it starts with `#`."""

    text: str
    url: str
    is_current: bool = False


class TabRow(NamedTuple):
    """The links along one axis."""

    title: str
    tabs: list[Link]


def build_switcher(
    titles: Sequence[str], urls: Mapping[Coordinates, str], current: Coordinates
) -> list[TabRow]:
    """Return a row for each axis on which the page at `current` has an alternative.

    A row offers the pages that equal `current` on all earlier axes. Each tab leads to the one that is closest
    to `current` on the later axes.

    Args:
        titles: The title of each axis.
        urls: The URL of each page, in the order of the tabs.
        current: One of the keys of `urls`.
    """

    def get_similarity(coordinates: Coordinates) -> list[bool]:
        return [label == current_label for label, current_label in zip(coordinates, current, strict=True)]

    rows, candidates = [], list(urls)
    for axis, title in enumerate(titles):
        targets: dict[str, Coordinates] = {}
        for candidate in candidates:
            label = candidate[axis]
            targets[label] = max(targets.get(label, candidate), candidate, key=get_similarity)
        if len(targets) > 1:
            texts = _drop_shared_clauses(list(targets))
            tabs = [
                Link(texts[label], urls[target], label == current[axis]) for label, target in targets.items()
            ]
            rows.append(TabRow(title, tabs))
        candidates = [candidate for candidate in candidates if candidate[axis] == current[axis]]
    return rows


def _drop_shared_clauses(labels: list[str]) -> dict[str, str]:
    """Shorten each label to the comma-separated clauses that not all `labels` have, as in a protocol."""
    shared = set.intersection(*(set(label.split(", ")) for label in labels))
    return {
        label: ", ".join(clause for clause in label.split(", ") if clause not in shared) or "default"
        for label in labels
    }
