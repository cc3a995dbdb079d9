"""Finds the trials that every row of a board needs for a rank, and those that a row lacks."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from recbench.analysis.rows import Completeness, group_rows
from recbench.analysis.trial_view import Trials
from recbench.analysis.trials import TrialKey, get_column, list_trial_keys, select_by_label, select_finished

_MAX_LISTED_VALUES = 3


def select_common_trials[T: Trials](first: T, second: T, columns: list[str]) -> tuple[T, T]:
    """Return the trials of `first` and of `second` whose values in `columns` both have, in the same order."""
    first_indices, second_indices = (
        {key: index for index, key in enumerate(list_trial_keys(trials, columns))}
        for trials in (first, second)
    )
    keys = sorted(first_indices.keys() & second_indices.keys())
    return (
        first.take(np.array([first_indices[key] for key in keys], int)),
        second.take(np.array([second_indices[key] for key in keys], int)),
    )


def choose_target_column(trials: Trials) -> str:
    """Return the column that pairs the targets of different recommenders: `target`, or else `slot`.

    The target that a seed draws for a slot can depend on the recommender.
    """
    finished = select_finished(trials)
    if "slot" not in finished or pd.isna(finished["slot"]).any():
        return "target"
    return min(("target", "slot"), key=lambda column: len(set(list_trial_keys(finished, ["seed", column]))))


@dataclass(frozen=True)
class RequiredTrials:
    """The trials that any row of a board finished, which every other row therefore needs.

    Attributes:
        columns: The columns that identify a trial within a row. The first names the row's opponent, and
            the last two are the seed and the target.
        keys: The required values of `columns`.
        optional_opponents: Opponents that cannot be applied to most rows. A row may skip them.
    """

    columns: list[str]
    keys: frozenset[TrialKey]
    optional_opponents: frozenset[str] = frozenset()

    @classmethod
    def from_rows(cls, trials_by_row: Collection[Trials], columns: list[str]) -> Self:
        """Collect the required trials.

        A trial that no row finished is not required, except that a single row needs its failed trials.

        Args:
            trials_by_row: The trials of each row, with any status.
            columns: The columns that identify a trial within a row, starting with the opponent.
        """
        statuses = ["ok"] if len(trials_by_row) > 1 else ["ok", "failed"]
        keys: set[TrialKey] = set()
        for trials in trials_by_row:
            keys.update(list_trial_keys(select_by_label(trials, "status", statuses), columns))
        if columns[0] != "attacker":  # an attacker may never skip a victim
            return cls(columns, frozenset(keys))
        active_rows = [trials for trials in trials_by_row if (trials["status"] == "ok").any()]
        skip_counts = Counter(name for trials in active_rows for name in find_skipped_attackers(trials))
        optional = {name for name, count in skip_counts.items() if 2 * count > len(active_rows)}
        return cls(columns, frozenset(keys), frozenset(optional))

    def select_opponents(self, opponents: Collection[str]) -> Self:
        """Return the requirement for the trials against `opponents` alone."""
        keys = (self._keys_by_opponent.get(name, ()) for name in opponents)
        return replace(self, keys=frozenset().union(*keys))

    @cached_property
    def _keys_by_opponent(self) -> dict[str, list[TrialKey]]:
        return group_rows(self.keys, lambda key: key[0])

    def check_row(self, trials: Trials, worst_attackers: Iterable[str | None] = ()) -> Completeness:
        """Compare the `trials` of one row, with any status, with the required ones.

        Args:
            trials: The row's trials.
            worst_attackers: The attackers that the row's net effect comes from. If one is optional, that
                effect is not comparable with those of the other rows.
        """
        statuses = get_column(trials, "status")
        finished_keys = set(list_trial_keys(select_finished(trials), self.columns))
        required_keys = self.keys
        if self.optional_opponents:
            exempt = self.optional_opponents & find_skipped_attackers(trials)
            required_keys = frozenset(key for key in required_keys if key[0] not in exempt)
        missing_keys = required_keys - finished_keys
        failed_count, skipped_count = (
            int(np.count_nonzero(statuses == status)) for status in ("failed", "skipped")
        )
        reasons = get_column(trials, "reason")[statuses == ("failed" if failed_count else "skipped")]
        mismatch = None
        if missing_keys and (finished_keys or not len(trials)):
            mismatch = self._describe_missing(missing_keys, finished_keys, len(required_keys))
        elif unshared := self.optional_opponents.intersection(worst_attackers):
            mismatch = f"worst under {_format_values(unshared)}, which most other rows skip"
        expected_count = len(finished_keys) + len(missing_keys) or failed_count
        return Completeness(
            coverage=len(finished_keys) / expected_count if expected_count else math.nan,
            failed=failed_count,
            skipped=skipped_count,
            reason=reasons[0] if len(reasons) and pd.notna(reasons[0]) else None,
            mismatch=mismatch,
            lacks_attack=not {key[:-2] for key in missing_keys} <= {key[:-2] for key in finished_keys},
        )

    def _describe_missing(
        self, missing_keys: Collection[TrialKey], finished_keys: Collection[TrialKey], required_count: int
    ) -> str:
        """Name the opponents, budgets and seeds that are absent, or else the affected opponents."""
        parts = []
        for index, column in enumerate(self.columns[:-1]):
            if absent := {key[index] for key in missing_keys} - {key[index] for key in finished_keys}:
                parts.append(f"{column}{'s' * (len(absent) > 1)} {_format_values(absent)}")
        details = "; ".join(parts) or f"some with {_format_values({key[0] for key in missing_keys})}"
        return f"lacks {len(missing_keys):,} of {required_count:,} trials ({details})"


def find_skipped_attackers(trials: Trials) -> set[str]:
    """Return the attackers all of whose trials were skipped."""
    attackers, is_skipped = get_column(trials, "attacker"), get_column(trials, "status") == "skipped"
    return set(attackers[is_skipped]) - set(attackers[~is_skipped])


def _format_values(values: Collection[Any]) -> str:
    listed = ", ".join(map(str, sorted(values)[:_MAX_LISTED_VALUES]))
    other_count = len(values) - _MAX_LISTED_VALUES
    return f"{listed} and {other_count} more" if other_count > 0 else listed
