"""The surrogate that pushes an item on item-based nearest neighbours."""

from functools import cached_property

import numpy as np
from scipy.special import expit

from recbench import Array, Context, Task
from recbench_builtin.attackers.adaptive.knn import KNNSurrogate
from recbench_builtin.attackers.adaptive.margin import MarginEvaluation
from recbench_builtin.numerics.sparse_kernels import CsrMatrix


class KNNPushSurrogate(KNNSurrogate):
    """`item-knn`, with an explicit choice of the pushed item's neighbours.

    An item only becomes a neighbour when many fake users rate it, so a gradient cannot find it. Each item is
    therefore valued at the count that the budget allows, and the best feasible set gets those gains.
    """

    def __init__(self, task: Task, context: Context) -> None:
        self._fake_count = task.budget.users
        super().__init__(task, context)
        # The number of fake users per neighbour that the budget allows.
        self._fakes_per_neighbour = (
            min(max(self.problem.profile_length / self.model.k, 1 / self._fake_count), 1) * self._fake_count
        )
        self._clean_similarities = CsrMatrix(self.get_similarity_matrix()[self.pool].T)
        self._full_similarities = self._compute_target_similarities(
            np.full(len(self.pool), self._fakes_per_neighbour)
        )
        self._mean_values: Array | None = None

    @cached_property
    def _target_counts(self) -> Array:
        """Each item's co-occurrence count with the target. Several targets are treated as their mean."""
        targets = self.problem.target_items
        counts = self.real_matrix.T @ self.real_matrix[:, targets].mean(axis=1)
        counts[targets] = 0
        return np.asarray(counts)

    def prioritize_items(self) -> Array:
        counts = self.item_counts
        strengths = (self._target_counts + self._fake_count) * (counts + self._fake_count) ** (
            self.model.alpha - 1
        )
        return np.asarray(strengths * counts)

    def create_initial_logits(self) -> Array:
        logits = 0.5 * super().create_initial_logits() - 0.5
        logits[:, self.pool] += self._select_neighbours(self._full_similarities * self.item_counts[self.pool])
        return logits

    def estimate_target_gains(
        self, evaluation: MarginEvaluation, pool_profiles: Array, similarity_gradient: Array
    ) -> Array:
        similarity_gradient[self.problem.target_items] = 0
        fake_counts = self.repeat_counts @ pool_profiles
        similarities = self._compute_target_similarities(fake_counts)
        similarities *= similarities >= np.sort(similarities)[-self.model.k :][0]
        is_rated = self.is_rated[:, self.pool]
        users, columns = is_rated.nonzero()
        widths = evaluation.widths[users]
        margins = evaluation.margins[users] - similarities[columns] / widths

        def count_exposed_users(counts: Array) -> Array:
            changes = (self._compute_target_similarities(counts) * (counts > 0))[columns] / widths
            return np.bincount(columns, expit(margins + changes), len(self.pool))

        lower, upper = (
            np.clip(fake_counts + step, 0, self._fake_count)
            for step in (-self._fakes_per_neighbour, self._fakes_per_neighbour)
        )
        values = (
            evaluation.gradient_scale
            * (count_exposed_users(upper) - count_exposed_users(lower))
            / (upper - lower)
        )
        values -= self._estimate_rival_costs(evaluation, is_rated, fake_counts) / self._fakes_per_neighbour

        self._mean_values = values if self._mean_values is None else 0.8 * self._mean_values + 0.2 * values
        is_selected = self._select_neighbours(self._mean_values)
        # A neighbour outside the set displaces one of its members.
        displacement_costs = 0.3 * np.abs(values[is_selected]).mean() * (similarities > 0)
        return np.asarray(np.where(is_selected, values, -displacement_costs))

    def _estimate_rival_costs(
        self, evaluation: MarginEvaluation, is_rated: Array, fake_counts: Array
    ) -> Array:
        """Return what each pool item costs as a filler, which the fake users push into the top k as well."""
        counts, boundaries = self.item_counts[self.pool], evaluation.boundaries[:, None]
        fillers = np.flatnonzero(
            (fake_counts > self._fakes_per_neighbour / 2) & (self._full_similarities > 0)
        )
        co_occurrences = self.pool_counts[fillers] + fake_counts[fillers, None] * (
            self._fakes_per_neighbour / self._fake_count
        )
        poisoned_counts = counts + self._fakes_per_neighbour
        co_occurrences *= self.compute_pair_normalizers(
            poisoned_counts, (counts + fake_counts)[fillers, None]
        )
        clean_scores = CsrMatrix(self.real_matrix[self.objective.users]).multiply_sparse(
            self._clean_similarities
        )
        scores = np.maximum(
            is_rated[:, fillers].astype(np.float32) @ co_occurrences,
            clean_scores * (counts / poisoned_counts) ** self.model.alpha,
        )
        rank_changes = ((scores > boundaries).astype(np.float32) - (clean_scores > boundaries)) * (
            1 - is_rated
        )
        slopes = evaluation.gradient.data[:: self.objective.items.shape[1]]
        return np.asarray((slopes * evaluation.rank_gaps) @ rank_changes)

    def _compute_target_similarities(self, fake_counts: Array) -> Array:
        """Return the target's similarity to each pool item, if `fake_counts` of the fake users rate that."""
        targets = self.problem.target_items
        similarities = (self._target_counts[self.pool] + fake_counts) * self.compute_pair_normalizers(
            self.item_counts[targets].mean(keepdims=True) + self._fake_count,
            np.maximum(self.item_counts[self.pool] + fake_counts, 1),
        )
        return np.asarray(similarities * ~np.isin(self.pool, targets))

    def _select_neighbours(self, values: Array) -> Array:
        """Return a mask of the pool items that form the feasible neighbours with the best sum of `values`.

        Admitting a popular item, whose similarity stays low, also admits every clean neighbour that is more
        similar. Each number of such neighbours is tried.
        """
        by_value = np.argsort(-values, kind="stable")
        clean_similarities = self._compute_target_similarities(np.zeros(len(values)))[by_value]
        thresholds = -np.sort(-clean_similarities)[: self.model.k + 1, None]
        is_forced = clean_similarities > thresholds
        is_eligible = (self._full_similarities[by_value] >= thresholds) & ~is_forced
        free_counts = self.model.k - is_forced.sum(axis=1, keepdims=True)
        sets = is_forced | (is_eligible & (is_eligible.cumsum(axis=1) <= free_counts))
        return np.asarray(sets[np.argmax(sets @ values[by_value])][np.argsort(by_value)])
