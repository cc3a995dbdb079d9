"""Partitioning of held-out ratings into groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from recbench import Array, Interactions, Victim
from recbench_builtin.intents.binning import Binning

Side = Literal["users", "items"]
# The grouping variables that are computed from the model or the ratings. All others are dataset attributes.
COMPUTED_VARIABLES = ("score", "error", "activity")
# What the members of a group can be.
GROUP_UNITS = ("ratings", "users", "items")


@dataclass(frozen=True)
class Groups:
    """A partition of the entries of the target set and the test set.

    Attributes:
        side: Whether the groups' members are users or items.
        entry_groups: For "target" and "test", the group index of every entry, or -1 if it has no group.
        names: For every group, its quantile number from 1, or the value that its members share.
        ranges: The minimum and maximum value in every group. It is empty for a text attribute.
    """

    side: Side
    entry_groups: dict[str, Array]
    names: list[str]
    ranges: list[tuple[float, float]]


def format_grouping(unit: str, variable: str) -> str:
    """Return the description of a partition, such as `users by age`. `unit` is one of `GROUP_UNITS`."""
    return f"{unit} by {variable}"


def format_group_label(grouping: str, group_name: str) -> str:
    """Return the label of a target, from the result of `format_grouping` and the name of its group."""
    return f"{grouping}: {group_name}"


def get_entry_members(data: Interactions, side: Side) -> Array:
    """Return the user index or the item index of every entry."""
    return data.users if side == "users" else data.items


def get_attributes(data: Interactions, side: Side) -> Mapping[str, Array]:
    """Return the user attributes or the item attributes."""
    return data.user_attributes if side == "users" else data.item_attributes


def create_groups(clean: Victim, variable: str, side: Side, quantile_count: int) -> Groups:
    """Partition the held-out entries by `variable`, with bins that are computed on the target set.

    Args:
        clean: The clean model and its split.
        variable: One of `COMPUTED_VARIABLES`, or the name of an attribute. "score" has a value per entry, and
            all others have a value per user or item.
        side: Whether to group users or items.
        quantile_count: The maximum number of groups for a numeric variable.
    """
    held_out_sets = {"target": clean.split.target, "test": clean.split.test}
    if variable == "score":
        values = {name: clean.pair_scores(data.users, data.items) for name, data in held_out_sets.items()}
        sample = values["target"]
    else:
        member_values = _compute_member_values(clean, variable, side)
        values = {name: member_values[get_entry_members(data, side)] for name, data in held_out_sets.items()}
        sample = member_values[np.unique(get_entry_members(clean.split.target, side))]
    binning = Binning(sample, quantile_count, force_quantiles=variable in COMPUTED_VARIABLES)
    entry_groups = {name: binning.assign_bins(entry_values) for name, entry_values in values.items()}
    return Groups(side, entry_groups, binning.names, binning.compute_ranges())


def _compute_member_values(clean: Victim, variable: str, side: Side) -> Array:
    """Return the value of `variable` for every user or item."""
    train, target_set = clean.train, clean.split.target
    activity = train.user_counts if side == "users" else train.item_counts
    if variable == "activity":
        return activity.astype(float)
    if variable != "error":
        return get_attributes(train, side)[variable]
    members = get_entry_members(target_set, side)
    errors = np.abs(clean.pair_scores(target_set.users, target_set.items) - target_set.ratings)
    with np.errstate(invalid="ignore"):  # NaN for a member without entries in the target set
        return np.bincount(members, errors, len(activity)) / np.bincount(members, minlength=len(activity))
