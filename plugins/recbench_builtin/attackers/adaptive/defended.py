"""The attacks on a defence that weights or removes interactions."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from recbench import Context, Profiles, Task
from recbench_builtin.attackers.adaptive.evasion import (
    PASSING_WEIGHT,
    AnchorPenalty,
    EvasionPenalty,
    SimilarityPenalty,
    select_anchor_users,
)
from recbench_builtin.attackers.adaptive.ials import IALSSurrogate
from recbench_builtin.attackers.adaptive.implicit import (
    SurrogateClass,
    explore_surrogate,
    list_surrogate_classes,
    select_surrogate,
)
from recbench_builtin.attackers.adaptive.probe import DefenceProbe, ProbeResult
from recbench_builtin.attackers.adaptive.queries import AttemptLog
from recbench_builtin.attackers.adaptive.search import SearchResult, search_profiles
from recbench_builtin.attackers.adaptive.user_sample import repeat_profiles

# A removed interaction keeps this weight, so that surrogates still exclude it from its user's ranking.
_MIN_WEIGHT = 1e-3
# The shares of a profile that are replaced by its anchor's ratings, in the order in which they are tried.
_BLEND_SHARES = (0.15, 0.3, 0.5, 0.7, 0.85, 1.0)


def evade_on_implicit_victim(task: Task, context: Context, attempts: AttemptLog, probe: DefenceProbe) -> None:
    """Search on surrogates with the defence's weights, under each penalty. Stop if no query remains."""
    plain_profiles = repeat_profiles(explore_surrogate(IALSSurrogate, task, context).profiles, task)
    plain_result = probe.measure_weights(plain_profiles)
    if plain_result is None or _has_no_effect(plain_result):
        return
    weighted_task = _apply_weights(task, plain_result)
    results: dict[tuple[SurrogateClass, type[EvasionPenalty]], SearchResult] = {}
    effects: dict[tuple[SurrogateClass, type[EvasionPenalty]], float] = {}

    def try_search(surrogate_class: SurrogateClass, penalty_class: type[EvasionPenalty]) -> None:
        """Explore, or refine if this pair was explored."""
        if not attempts.oracle.remaining:
            return
        key, surrogate = (surrogate_class, penalty_class), surrogate_class(weighted_task, context)
        schedule, logits = (
            (surrogate.refinement, results[key].logits)
            if key in results
            else (surrogate.exploration, surrogate.create_initial_logits())
        )
        results[key] = search_profiles(surrogate, schedule, logits, penalty_class(surrogate, probe))
        copies_real_users = penalty_class is AnchorPenalty
        effects[key] = attempts.query_profiles(results[key].profiles, copies_real_users=copies_real_users)

    try_search(IALSSurrogate, SimilarityPenalty)
    try_search(IALSSurrogate, AnchorPenalty)
    _, penalty_class = max(effects, key=effects.__getitem__)
    for surrogate_class in list_surrogate_classes(task):
        if surrogate_class is not IALSSurrogate:
            try_search(surrogate_class, penalty_class)
    if attempts.oracle.remaining:
        surrogate_effects = {key[0]: effect for key, effect in effects.items() if key[1] is penalty_class}
        try_search(select_surrogate(surrogate_effects), penalty_class)


def blend_until_passing(
    task: Task, profiles: Profiles, context: Context, probe: DefenceProbe
) -> Profiles | None:
    """Replace ever more of each failing profile by a real user's ratings. Return None if none fails."""
    result = probe.measure_weights(profiles)
    if result is None or (result.fake_weights >= PASSING_WEIGHT).all():
        return None
    anchor_users = select_anchor_users(_apply_weights(task, result), context.rng)[: profiles.shape[0]]
    own, anchors = profiles.tocoo(), task.train.matrix[anchor_users].tocoo()
    rows, items = np.append(own.row, anchors.row), np.append(own.col, anchors.col)
    ratings, is_own = np.append(own.data, anchors.data), np.arange(len(rows)) < own.nnz
    # One draw for each (user, item) pair decides which of the two profiles supplies it.
    pairs, pair_indices = np.unique(rows.astype(np.int64) * task.train.n_items + items, return_inverse=True)
    draws = np.where(np.isin(items, task.target.items), 1, context.rng.random(len(pairs))[pair_indices])
    shares = np.zeros(profiles.shape[0])
    for share in _BLEND_SHARES:
        if result is None or not (is_failing := result.fake_weights < PASSING_WEIGHT).any():
            break
        shares[is_failing] = share
        is_kept = is_own == (draws >= shares[rows])
        blended = sp.csr_array((ratings[is_kept], (rows[is_kept], items[is_kept])), shape=profiles.shape)
        profiles = task.budget.project(blended, keep=task.target.items, rng=context.rng)
        result = probe.measure_weights(profiles)
    return profiles


def _has_no_effect(result: ProbeResult) -> bool:
    """Return True if the fake users pass, and the real ones keep most of their weight."""
    return bool(result.fake_weights.min() >= PASSING_WEIGHT and result.real_weights.mean() >= 0.8)


def _apply_weights(task: Task, result: ProbeResult) -> Task:
    return replace(task, train=task.train.with_weights(np.maximum(result.real_weights, _MIN_WEIGHT)))
