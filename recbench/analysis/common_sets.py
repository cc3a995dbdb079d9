"""Finds subsets of trials in which all recommenders were evaluated against the same attacks."""

from itertools import accumulate

from recbench.analysis.trial_view import Trials, create_view
from recbench.analysis.trials import (
    count_distinct,
    group_by_keys,
    list_trial_keys,
    select_trials,
    split_trials,
)

# `slot` and not `target`, since the target that a seed draws can depend on the recommender.
ATTACK_COLUMNS = ["attacker", "budget", "seed", "slot"]


def find_common_trial_sets[T: Trials](trials: T) -> list[T]:
    """Return subsets of one setting's trials in which every recommender has the same attacks.

    The candidate sets of attacks are those of each recommender, and the intersections over the two, three
    and so on recommenders with the most seeds. A failed or skipped trial counts as evaluated, so it does not
    remove the trials of other recommenders.

    Returns:
        For each set of attacks, the trials of all recommenders that have the whole set. Largest first.
    """
    groups = split_trials(create_view(trials), "recommender")
    evaluated_attacks = {
        name: frozenset(list_trial_keys(group, ATTACK_COLUMNS)) for name, group in groups.items()
    }
    seed_counts = {name: count_distinct(group, "seed") for name, group in groups.items()}
    names = sorted(evaluated_attacks, key=lambda name: (-seed_counts[name], -len(evaluated_attacks[name])))
    attack_sets = [evaluated_attacks[name] for name in names]
    candidate_sets = dict.fromkeys([*attack_sets, *accumulate(attack_sets, frozenset.intersection)])
    labels = list(zip(trials["recommender"].tolist(), list_trial_keys(trials, ATTACK_COLUMNS), strict=True))
    trial_sets = []
    for attack_set in filter(None, candidate_sets):
        recommenders = {name for name, attacks in evaluated_attacks.items() if attacks >= attack_set}
        trial_sets.append(
            select_trials(trials, [name in recommenders and attack in attack_set for name, attack in labels])
        )
    return sorted(trial_sets, key=len, reverse=True)


def find_widest_common_set[T: Trials](trials: T) -> T:
    """Return the common trial set with the most recommenders."""
    return max(find_common_trial_sets(trials), key=lambda trial_set: count_distinct(trial_set, "recommender"))


def select_shared_trials[T: Trials](trials: T, role: str, columns: list[str]) -> T:
    """Return the `trials` whose values in `columns` every attacker or defence in `role` has.

    It returns all `trials` if there are none such.
    """
    groups = group_by_keys(trials, [trials[role]])
    shared_keys = set.intersection(*(set(list_trial_keys(group, columns)) for group in groups))
    if not shared_keys:
        return trials
    return select_trials(trials, [key in shared_keys for key in list_trial_keys(trials, columns)])
