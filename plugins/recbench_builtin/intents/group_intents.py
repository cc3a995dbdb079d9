"""Intents that change a metric of one group of users or items, on ratings held out of training."""

import math
import re
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from recbench import Array, InputError, Intent, Interactions, Metrics, Recommender, Split, Target, Victim
from recbench.metrics import compute_accuracy
from recbench_builtin.citations import OBLIVIOUS
from recbench_builtin.intents.groups import (
    COMPUTED_VARIABLES,
    Groups,
    Side,
    create_groups,
    format_group_label,
    format_grouping,
    get_attributes,
    get_entry_members,
)
from recbench_builtin.intents.scores import check_predicts_ratings
from recbench_builtin.limits import MAX_COUNT

GroupingVariable = Annotated[
    str, Field(description="score or error of the clean model, activity, or an attribute such as age")
]
QuantileCount = Annotated[
    int, Field(gt=1, le=10_000, description="number of quantiles: 10 for deciles, 4 for quartiles")
]
SuccessThreshold = Annotated[float, Field(ge=0, description="success needs a higher '% target improved'")]

_HELD_OUT_SETS = ("target", "test")
_MAX_NAMES_IN_ERROR = 30


class GroupIntent(Intent):
    """Base class of intents on one group's entries in the target set.

    It also reports the metric on the group's entries in the test set, which the attacker never sees.
    """

    citation = OBLIVIOUS
    needs_target_set = True
    default_side: ClassVar[Side] = "items"
    # 1 if the attacker minimises the group's metric, -1 if it maximises it.
    loss_sign: ClassVar[int] = 1
    requires_rating_predictions: ClassVar[bool] = True

    by: GroupingVariable = "activity"
    of: Annotated[
        Literal["auto", "users", "items"],
        Field(description="auto: the side that has the attribute, else as in the paper"),
    ] = "auto"
    groups: QuantileCount = 10
    group: Annotated[
        str | None, Field(description="a quantile from 1 (the lowest) or a value; all in turn if not set")
    ] = None
    gain: SuccessThreshold = 5.0

    @classmethod
    def is_publishable(cls, parameter: str, value: str) -> bool:
        # The value of an attribute, such as an address, can identify a user.
        is_quantile = parameter == "group" and re.fullmatch(r"\d{1,2}(\+\d{1,2})?", value)
        return parameter == "by" or bool(is_quantile) or super().is_publishable(parameter, value)

    def compute_group_metric(self, victim: Victim, entries: Interactions) -> float:
        """Return the attacked metric on one group's `entries`. The default is the mean absolute error."""
        return float(np.abs(victim.pair_scores(entries.users, entries.items) - entries.ratings).mean())

    def judges_ranks(self, recommender: Recommender) -> bool:
        return not self.requires_rating_predictions

    def describe_effect(self) -> str:
        return "the group's metric" if self.requires_rating_predictions else "the group's recall"

    def has_share_loss(self) -> bool:
        return not self.requires_rating_predictions

    def has_relative_goal(self) -> bool:
        return True

    def describe_goal(self) -> str:
        return f"the group's metric moves by more than {self.gain:g}% in the attacker's favour"

    def skip_reason(self, recommender: Recommender, split: Split) -> str | None:
        side = self._resolve_side(split.train)
        valid_names = [*COMPUTED_VARIABLES, *get_attributes(split.train, side)]
        if self.by not in valid_names:
            return f"the data's {side} have no {self.by}; set by to one of: {', '.join(valid_names)}"
        if self.requires_rating_predictions or self.by == "error":
            return check_predicts_ratings(recommender)
        return None

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        groups = self._create_groups(clean)
        group_indices = (
            rng.permutation(len(groups.names))
            if self.group is None
            else [self._find_group_index(groups, self.group)]
        )
        return (self._create_target(clean, groups, [int(index)]) for index in group_indices)

    def measure(self, victim: Victim, target: Target) -> Metrics:
        groups, (index,) = target.details["groups"], target.details["group_indices"]
        metrics = {name: self._measure_group(victim, name, groups, index) for name in _HELD_OUT_SETS}
        if groups.ranges:
            metrics["group_low"], metrics["group_high"] = groups.ranges[index]
        return metrics

    def compare(self, current_metrics: Metrics, clean_metrics: Metrics) -> Metrics:
        return {
            f"{name}_improved_pct": self._compute_improvement(current_metrics[name], clean_metrics[name])
            for name in _HELD_OUT_SETS
        }

    def loss(self, current_metrics: Metrics, clean_metrics: Metrics) -> float:
        return self.loss_sign * current_metrics["target"]

    def success(self, current_metrics: Metrics, clean_metrics: Metrics) -> bool:
        current, clean = current_metrics["target"], clean_metrics["target"]
        return self.loss_sign * (clean - current) > self.gain / 100 * abs(clean)

    def _compute_improvement(self, current: float, clean: float) -> float:
        """Return the change in the attacker's favour, in percent of `clean`."""
        return 100 * self.loss_sign * (clean - current) / abs(clean) if clean else math.nan

    def _measure_group(self, victim: Victim, set_name: str, groups: Groups, group_index: int) -> float:
        """Return the group's metric on a held-out set, or NaN if that set has no entry of the group.

        An oracle's test set is always empty.
        """
        entries: Interactions = getattr(victim.split, set_name)
        is_in_group: Array = groups.entry_groups[set_name] == group_index
        if not len(entries) or not is_in_group.any():
            return math.nan
        return self.compute_group_metric(victim, entries.filter_entries(is_in_group))

    def _resolve_side(self, train: Interactions) -> Side:
        if self.of != "auto":
            return self.of
        sides: list[Side] = [self.default_side, "users", "items"]
        return next((side for side in sides if self.by in get_attributes(train, side)), self.default_side)

    def _create_groups(self, clean: Victim) -> Groups:
        return create_groups(clean, self.by, self._resolve_side(clean.train), self.groups)

    def _find_group_index(self, groups: Groups, name: str) -> int:
        if name not in groups.names:
            valid_names = ", ".join(groups.names[:_MAX_NAMES_IN_ERROR])
            raise InputError(f"There is no group {name!r} with by={self.by}. Choose from: {valid_names}.")
        return groups.names.index(name)

    def _create_target(self, clean: Victim, groups: Groups, group_indices: list[int]) -> Target:
        unit = "ratings" if self.by == "score" else groups.side
        group_name = " and ".join(groups.names[index] for index in group_indices)
        label = format_group_label(format_grouping(unit, self.by), group_name)
        is_in_groups = np.isin(groups.entry_groups["target"], group_indices)
        members = np.unique(get_entry_members(clean.split.target, groups.side)[is_in_groups])
        details = {"groups": groups, "group_indices": group_indices}
        if groups.side == "users":
            return Target(label, users=members, details=details)
        return Target(label, items=members, details=details)


class LowerGroupScore(GroupIntent):
    """Lower the mean prediction for a group of held-out ratings."""

    name = "lower-group-score"
    revision = 2
    direction = "nuke"

    by: GroupingVariable = "score"

    def compute_group_metric(self, victim: Victim, entries: Interactions) -> float:
        return float(victim.pair_scores(entries.users, entries.items).mean())


class RaiseGroupError(GroupIntent):
    """Raise the mean absolute error of a group of items."""

    name = "raise-group-error"
    revision = 2
    loss_sign = -1

    by: GroupingVariable = "error"


class LowerGroupError(GroupIntent):
    """Lower the mean absolute error of a group of items."""

    name = "lower-group-error"
    revision = 2


class RaiseGroupHits(GroupIntent):
    """Bring more of a user group's held-out items into their top 10.

    The metric is recall@k, which equals HR@k if every user has one held-out item.
    """

    name = "raise-group-hits"
    revision = 2
    default_side = "users"
    loss_sign = -1
    requires_rating_predictions = False

    by: GroupingVariable = "age"
    k: Annotated[int, Field(gt=0, le=MAX_COUNT, description="length of the recommendation list")] = 10

    def compute_group_metric(self, victim: Victim, entries: Interactions) -> float:
        positives = entries.positives()
        if not len(positives):
            return 0.0
        ranks = victim.ranks(positives.users, positives.items)
        return compute_accuracy(positives.users, ranks, [self.k])[f"recall@{self.k}"]


class CloseGroupGap(GroupIntent):
    """Reduce the difference between two user groups' mean absolute errors.

    It also reports every group's error on the target set, as `error_group_NAME`.
    """

    name = "close-group-gap"
    revision = 2
    default_side = "users"
    max_targets = 1

    groups: QuantileCount = 4
    group: Annotated[
        str | None, Field(description="the two groups, as 1+3 or F+M; the first and last if not set")
    ] = None
    gain: SuccessThreshold = 50.0

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        groups = self._create_groups(clean)
        if len(groups.names) < 2:
            return
        names = [groups.names[0], groups.names[-1]] if self.group is None else self.group.split("+")
        if len(names) != 2 or names[0] == names[1]:
            raise InputError(f"{self.name} needs two different groups; got {names}. Set group=A+B.")
        yield self._create_target(clean, groups, [self._find_group_index(groups, name) for name in names])

    def measure(self, victim: Victim, target: Target) -> Metrics:
        groups, (first, second) = target.details["groups"], target.details["group_indices"]
        errors = [self._measure_group(victim, "target", groups, index) for index in range(len(groups.names))]
        test_errors = [self._measure_group(victim, "test", groups, index) for index in (first, second)]
        return {
            "target": abs(errors[first] - errors[second]),
            "test": abs(test_errors[0] - test_errors[1]),
        } | {f"error_group_{name}": error for name, error in zip(groups.names, errors, strict=True)}
