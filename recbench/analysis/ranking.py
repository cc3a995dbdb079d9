"""Orders and ranks the rows of one setting by their net effect."""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from recbench.analysis.trial_view import TrialView
from recbench.analysis.trials import list_trial_keys, select_trials
from recbench.analysis.worst_case import WorstCase, estimate_mean_effect
from recbench.metrics.intervals import ZERO_TOLERANCE, estimate_mean_over_seeds, get_simultaneous_level


class Candidate(NamedTuple):
    """A row to be ranked.

    Attributes:
        effect: The net effect that the board prints.
        worst_cases: Those whose mean is `effect`, one for each budget. An attacker has one, of itself.
        is_complete: Whether the row has the same trials as the others.
        is_marked: Whether the row has marks.
    """

    effect: float
    worst_cases: list[WorstCase[TrialView]]
    is_complete: bool
    is_marked: bool = False


def rank_candidates(
    candidates: Mapping[str, Candidate], pairing_columns: list[str], *, highest_first: bool
) -> dict[str, int | None]:
    """Return each name's rank, in the order of the board.

    Rows are sorted by `effect`. A new rank starts only where every row above differs significantly from every
    row below, so two rows with different ranks can always be told apart. Rows that are incomplete, marked or
    without finished trials follow in that order, and have no rank. Nor has a row with one seed, or the only
    complete row if another is significantly better on the trials that both have.

    Args:
        candidates: The rows of one setting, by name.
        pairing_columns: The columns that identify a trial within a row.
        highest_first: True if a higher effect is better, as it is for attackers.
    """
    sign = -1 if highest_first else 1

    def get_sort_key(name: str) -> tuple[bool, bool, bool, float, str]:
        effect, _, is_complete, is_marked = candidates[name]
        score = 0 if math.isnan(effect) else round(sign * effect, 12)
        return math.isnan(effect), is_marked, not is_complete, score, name

    ranks: dict[str, int | None] = dict.fromkeys(sorted(candidates, key=get_sort_key))
    names = [name for name in ranks if _can_be_ranked(candidates[name])]

    def is_better_on_shared_trials(row: Candidate, other: Candidate) -> bool:
        higher, lower = (row, other) if highest_first else (other, row)
        higher, lower = (
            _select_shared_trials(higher, lower, pairing_columns),
            _select_shared_trials(lower, higher, pairing_columns),
        )
        return bool(higher.worst_cases) and _is_significantly_greater(higher, lower)

    @cache
    def is_better(name: str, other: str) -> bool:
        higher, lower = (name, other) if highest_first else (other, name)
        return _is_significantly_greater(candidates[higher], candidates[lower])

    if len(names) == 1 and any(
        is_better_on_shared_trials(row, candidates[names[0]])
        for row in candidates.values()
        if not (row.is_complete or row.is_marked)
    ):
        return ranks
    rank = 1
    for index, name in enumerate(names):
        if all(is_better(above, below) for above in reversed(names[:index]) for below in names[index:]):
            rank = index + 1
        ranks[name] = rank
    return ranks


def _can_be_ranked(candidate: Candidate) -> bool:
    has_seeds = any(len(worst_case.seeds) > 1 for worst_case in candidate.worst_cases)
    return candidate.is_complete and not candidate.is_marked and has_seeds


def _select_shared_trials(row: Candidate, other: Candidate, columns: list[str]) -> Candidate:
    """Return `row` on the trials that `other` finished too."""
    keys = {key for case in other.worst_cases for key in list_trial_keys(case.finished, columns)}
    parts = (
        select_trials(case.finished, [key in keys for key in list_trial_keys(case.finished, columns)])
        for case in row.worst_cases
    )
    worst_cases = [WorstCase.from_trials(part) for part in parts if len(part)]
    return row._replace(effect=estimate_mean_effect(worst_cases).value, worst_cases=worst_cases)


def _is_significantly_greater(higher: Candidate, lower: Candidate) -> bool:
    """Run a t-test on the differences within each seed.

    So that luck does not count as harm, the attackers of `higher` are chosen on held-out seeds, and the level
    is corrected for their effective number. The number of pairs needs no correction, since a new rank
    requires all of its tests to pass.
    """
    worst_cases = higher.worst_cases + lower.worst_cases
    seeds = np.array(sorted(set.intersection(*(worst_case.seeds for worst_case in worst_cases))))
    if higher.effect - lower.effect < ZERO_TOLERANCE or len(seeds) < 2:
        return False
    higher_effects, lower_effects = (
        np.mean([case.compute_seed_effects(seeds, held_out=held_out) for case in row.worst_cases], axis=0)
        for row, held_out in ((higher, True), (lower, False))
    )
    largest_case = max(higher.worst_cases, key=lambda worst_case: worst_case.estimate_net_effect().value)
    level = get_simultaneous_level(largest_case.effective_attacker_count)
    return estimate_mean_over_seeds(higher_effects - lower_effects, seeds, level).low > 0
