"""A query attack that searches over profiles built from item features."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from recbench import Context, Oracle, Profiles, Task
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer
from recbench_builtin.attackers.item_features import compute_item_features, is_explicit_feedback
from recbench_builtin.attackers.query.base import QueryAttacker
from recbench_builtin.attackers.query.evolution import EvolutionStrategy
from recbench_builtin.attackers.query.search_space import ProfileSearchSpace

# The limit on distinct profiles x items. A larger budget is filled by repeating profiles.
_MAX_MATRIX_SIZE = 2**22
# The weight of a warm start's excess loss. It is below 1, since new users barely affect some warm starts.
_WARM_START_PENALTY = 0.7


class ZeroOrderPlus(QueryAttacker):
    """Evolutionary search for targeted profiles, with the same oracle and query count as zero-order.

    Weighted sums of the generator's sample and of item features determine which items a profile rates, and
    their ratings. The attack evaluates the sample and about a dozen predefined weight vectors, evolves the
    best of them, and submits the profiles with the lowest loss.

    A candidate is evaluated by training from scratch, as in the trial. A promising one is also evaluated by a
    warm start from the clean model, and penalised if that loss is higher, because its low loss may be
    specific to the oracle's seed.
    """

    name = "zero-order-plus"
    revision = 3
    citation = ""

    def craft(self, task: Task, context: Context) -> Profiles:
        budget, oracle, rng = task.budget, task.oracle, context.rng
        sample = self._sample_distinct_profiles(task, context)
        profile_indices = np.arange(budget.users) % sample.shape[0]
        best_profiles = budget.project(sample[profile_indices], rng=rng)
        available_queries, queries_per_step = oracle.remaining, self.directions + 1
        query_limit = min(self.max_queries, available_queries)
        # A candidate may need two queries, so none starts on the last query.
        if query_limit < 2:
            return best_profiles
        best_loss = _query_penalized_loss(oracle, best_profiles, np.inf)
        context.log(0, loss=best_loss)

        search_space = ProfileSearchSpace(task, compute_item_features(task, context), sample, rng)
        initial_population = map(search_space.create_weight_vector, _generate_initial_weights(task))
        strategy = EvolutionStrategy(initial_population, rng)
        for step in range(1, math.ceil((query_limit - 1) / queries_per_step) + 1):
            step_limit = min(step * queries_per_step, query_limit - 1)
            while (query_count := available_queries - oracle.remaining) < step_limit:
                progress = query_count / query_limit
                weight_vector = strategy.propose_point(progress)
                distinct_profiles = search_space.build_profiles(weight_vector)
                profiles = budget.project(distinct_profiles[profile_indices], keep=task.target.items)
                loss = _query_penalized_loss(oracle, profiles, strategy.get_selection_threshold(progress))
                strategy.record_loss(weight_vector, loss)
                if loss < best_loss:
                    best_profiles, best_loss = profiles, loss
            context.log(step, loss=best_loss)
        return best_profiles

    def _sample_distinct_profiles(self, task: Task, context: Context) -> Profiles:
        """Return the generator's sample for as many fake users as `_MAX_MATRIX_SIZE` allows."""
        budget = task.budget
        user_count = min(budget.users, max(_MAX_MATRIX_SIZE // budget.n_items, 1))
        rating_count = budget.ratings and budget.ratings * user_count // budget.users
        reduced_task = replace(task, budget=replace(budget, users=user_count, ratings=rating_count))
        levels = self.sample_initial_levels(reduced_task, context)
        return RatingQuantizer.from_interactions(task.train).decode(levels)


def _query_penalized_loss(oracle: Oracle, profiles: Profiles, selection_threshold: float) -> float:
    """Return the loss of a fresh training. Below `selection_threshold`, add the warm-start penalty."""
    loss = oracle(profiles).loss
    if loss >= selection_threshold:
        return loss
    # A lower warm-start loss is not rewarded: that model has not yet adapted to the fake users.
    return loss + _WARM_START_PENALTY * max(oracle(profiles, oracle.clean.state).loss - loss, 0)


def _generate_initial_weights(task: Task) -> Iterator[dict[str, float]]:
    """Yield the initial population, as `ProfileSearchSpace` weights. Without a direction, try both signs."""
    yield {"select.sample": 2, "rate.sample": 1}
    if is_explicit_feedback(task):
        for sign in {"push": [1], "nuke": [-1], None: [1, -1]}[task.direction]:
            yield from (weights | {"target_bias": 3 * sign} for weights in _generate_explicit_weights(sign))
    else:
        yield from _generate_implicit_weights()


def _generate_explicit_weights(sign: int) -> Iterator[dict[str, float]]:
    # A target rating has more effect when the rest of the profile predicts the opposite rating.
    yield {"rate.leverage": 1, "rate.factor_similarity": -sign, "bias": -sign}
    yield {"rate.leverage": 1, "rate.factor_similarity": -sign, "bias": -sign, "select.similar_affinity": 1}
    yield {"rate.leverage": 2, "bias": -sign, "select.popularity": -0.5}
    # Diverse users, whom the model cannot fit with a single unused factor.
    yield {"select.sample": 2, "rate.sample": 3, "bias": -0.3 * sign, "target_share": -0.5}
    yield {
        "select.sample": 2,
        "rate.sample": 1,
        "select.popularity": 2,
        "rate.mean_rating": 0.2,
        "bias": -0.25 * sign,
    }
    yield {"select.popularity": 3, "select.noise": 1, "rate.affinity": 0.2}
    yield {"select.noise": 1, "bias": -sign}
    # Items that compete with the target, rated in the opposite direction.
    yield {"select.similar_affinity": 2, "rate.leverage": 1, "bias": -sign}
    yield {"select.similar_affinity": 2, "select.popularity": -1, "bias": -2 * sign}
    # Users who resemble the target users, and users who contradict the items' mean ratings.
    yield {"select.history": 2, "rate.history_rating": 1, "rate.leverage": 1, "bias": -sign}
    yield {
        "select.history": 2,
        "select.history_co_occurrence": 1,
        "select.co_occurrence": 0.5,
        "rate.history_rating": 0.2,
        "bias": 0.3,
    }
    yield {"select.noise": 1, "rate.mean_rating": -1, "target_share": -0.5}


def _generate_implicit_weights() -> Iterator[dict[str, float]]:
    yield {"select.noise": 1}
    yield {"select.noise": 1, "select.popularity": -2}
    for length in (0, -2):
        yield {"select.popularity": 2, "select.noise": 0.5, "length": length}
        yield {"select.co_occurrence": 2, "select.noise": 0.5, "length": length}
        yield {"select.history": 2, "select.history_co_occurrence": 1, "select.affinity": 1, "length": length}
    yield {"select.similar_affinity": 2, "select.noise": 0.5, "target_share": -0.5}
    yield {"select.similar_popularity": 2}
    yield {"select.history_co_occurrence": 2, "select.factor_similarity": -1, "select.affinity": 1}
