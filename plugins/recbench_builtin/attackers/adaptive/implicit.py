"""The attack on victims of implicit feedback: find the surrogate that fits the victim, and continue on it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from recbench import Budget, Context, Profiles, ProfileSequences, Target, Task
from recbench_builtin.attackers.adaptive.bpr import BPRSurrogate
from recbench_builtin.attackers.adaptive.ease import EASESurrogate
from recbench_builtin.attackers.adaptive.ials import IALSSurrogate
from recbench_builtin.attackers.adaptive.knn import KNNSurrogate
from recbench_builtin.attackers.adaptive.knn_push import KNNPushSurrogate
from recbench_builtin.attackers.adaptive.queries import AttemptLog
from recbench_builtin.attackers.adaptive.search import ImplicitSurrogate, SearchResult, search_profiles
from recbench_builtin.attackers.adaptive.user_sample import repeat_profiles, sample_task
from recbench_builtin.attackers.sequential.transitions import craft_transition_profiles
from recbench_builtin.attackers.shilling.popular import Popular
from recbench_builtin.recommenders.knn import ItemKNN

type SurrogateClass = type[ImplicitSurrogate[Any]]

# On an `ials` victim, the `mf-bpr` surrogate's profiles have under this share of the `ials` surrogate's
# effect. A higher share indicates another victim.
_MAX_BPR_EFFECT_SHARE = 0.5
# Further values of `k` for the `item-knn` surrogate, since its profiles transfer poorly to another `k`.
_OTHER_NEIGHBOUR_COUNTS = 15, 200
# `craft_transition_profiles` sorts all histories, so larger data is sampled to this many interactions.
_HISTORY_SAMPLE_SIZE = 2**21
# From this size on, the attack stops at the intent's lowest loss. On smaller data, the remaining searches are
# cheap, and their profiles may hold up better under the trial's seed, which differs from the oracle's.
_MIN_EARLY_STOP_INTERACTIONS = 2**19


def attack_implicit_victim(task: Task, context: Context, attempts: AttemptLog) -> None:
    """Query a short search on each surrogate, then a longer one on the best. Stop if no query remains."""
    oracle = attempts.oracle
    # For each surrogate, its best search so far and the task that set its parameters.
    results: dict[SurrogateClass, tuple[SearchResult, Task]] = {}
    effects: dict[SurrogateClass, float] = {}

    def try_surrogate(surrogate_class: SurrogateClass, simulated_task: Task = task) -> None:
        result = explore_surrogate(surrogate_class, simulated_task, context)
        effect = attempts.query_profiles(repeat_profiles(result.profiles, task))
        if surrogate_class not in effects or effect > effects[surrogate_class]:
            results[surrogate_class], effects[surrogate_class] = (result, simulated_task), effect

    def is_finished() -> bool:
        # A defended model varies more with its seed, so the remaining searches are worth their time.
        may_stop_early = len(task.train) >= _MIN_EARLY_STOP_INTERACTIONS and not task.defence
        return not oracle.remaining or (may_stop_early and attempts.best.response.is_optimal)

    for surrogate_class in list_surrogate_classes(task):
        try_surrogate(surrogate_class)
        if is_finished():
            return

    # The last query is kept for the refined profiles.
    for profiles in islice(_generate_heuristic_profiles(task, context), oracle.remaining - 1):
        attempts.query_profiles(profiles)
        if is_finished():
            return
    if max(effects, key=effects.__getitem__) is KNNPushSurrogate:
        parameters = KNNPushSurrogate.select_model(task).get_parameters()
        for k in _OTHER_NEIGHBOUR_COUNTS[: oracle.remaining - 1]:
            try_surrogate(KNNPushSurrogate, replace(task, recommender=ItemKNN(**parameters | {"k": k})))

    best_class = select_surrogate(effects)
    attempts.query_profiles(_refine_profiles(best_class, *results[best_class], context))


def list_surrogate_classes(task: Task) -> list[SurrogateClass]:
    """Return the surrogates for `task`. Those whose profiles transfer best to other models come first."""
    knn_class = KNNPushSurrogate if task.direction == "push" else KNNSurrogate
    return [IALSSurrogate, EASESurrogate, BPRSurrogate, knn_class]


def _refine_profiles(
    surrogate_class: SurrogateClass, start: SearchResult, task: Task, context: Context
) -> Profiles:
    surrogate = surrogate_class(sample_task(task, surrogate_class.sample_size), context)
    refined = search_profiles(surrogate, surrogate.refinement, start.logits)
    return repeat_profiles(refined.profiles, task)


def select_surrogate(effects: Mapping[SurrogateClass, float]) -> SurrogateClass:
    """Return the surrogate on which to continue, given the effect of each one's profiles on the victim."""
    best_class = max(effects, key=effects.__getitem__)
    bpr_is_close = effects[BPRSurrogate] > _MAX_BPR_EFFECT_SHARE * effects[IALSSurrogate]
    # A longer search on `mf-bpr` transfers better to other models, such as `lightgcn`.
    return BPRSurrogate if best_class is IALSSurrogate and bpr_is_close else best_class


def explore_surrogate(surrogate_class: SurrogateClass, task: Task, context: Context) -> SearchResult:
    """Run a surrogate's first search. Trials share it if their victims give it the same parameters.

    On large data, the result is for a sample of the fake users, which `repeat_profiles` extends.
    """
    # The stage's key is computed from these values. That of a whole `Task` would depend on how it pickles.
    train, label, items, users = task.train, task.target.label, task.target.items, task.target.users
    direction, user_count, rating_count, k = task.direction, task.budget.users, task.budget.ratings, task.k
    parameters = surrogate_class.select_model(task).get_parameters()

    def explore(stage: Context) -> SearchResult:
        budget = Budget(user_count, rating_count, train.n_items, train.scale)
        target, model = Target(label, items=items, users=users), surrogate_class.model_class(**parameters)
        shared_task = Task(train, target, direction, budget, "implicit", k=k, recommender=model)
        surrogate = surrogate_class(sample_task(shared_task, surrogate_class.sample_size), stage)
        return search_profiles(surrogate, surrogate.exploration, surrogate.create_initial_logits())

    # The settings seed the search, so renaming a surrogate class changes results.
    return context.stage("adaptive", {"surrogate": surrogate_class.__name__, "target": label}, train, explore)


def _generate_heuristic_profiles(task: Task, context: Context) -> Iterator[Profiles | ProfileSequences]:
    """Yield the candidates that need no search."""
    yield Popular().craft(task, context)
    if task.train.timestamps is not None:
        sample = sample_task(task, _HISTORY_SAMPLE_SIZE)
        yield craft_transition_profiles(replace(sample, budget=task.budget), context)
    if task.direction == "nuke":
        yield _craft_rare_neighbour_profiles(task)


def _craft_rare_neighbour_profiles(task: Task) -> Profiles:
    """Rate the targets and the least rated items, which then replace the targets' nearest neighbours."""
    train, neighbour_count = task.train, KNNSurrogate.select_model(task).k
    profile = np.full(train.n_items, np.nan)
    profile[train.by_popularity[-neighbour_count:]] = profile[task.target.items] = train.scale.high
    single_profile = replace(task.budget, ratings=None).project(profile[None])
    return task.budget.project(single_profile[np.zeros(task.budget.users, int)], keep=task.target.items)
