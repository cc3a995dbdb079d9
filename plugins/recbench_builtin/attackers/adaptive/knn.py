"""The surrogate for item-based nearest neighbours."""

from typing import Any

import numpy as np

from recbench import Array, Context, Profiles, Task
from recbench_builtin.attackers.adaptive.margin import MarginEvaluation
from recbench_builtin.attackers.adaptive.search import ImplicitSurrogate, SearchSchedule
from recbench_builtin.attackers.targeting import compute_co_occurrence
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.neighbours import create_neighbour_matrix, find_neighbour_table
from recbench_builtin.numerics.sparse_kernels import CsrMatrix
from recbench_builtin.numerics.top_items import select_top_items
from recbench_builtin.recommenders.knn import ItemKNN

# The number of items that profiles may rate. Only their neighbours are searched again at each step.
_POOL_SIZE = 512
# A logit that no search raises above 0.
_EXCLUDED_LOGIT = -1e3


class KNNSurrogate(ImplicitSurrogate[ItemKNN]):
    """`item-knn`, whose gradient treats each item's current neighbours as fixed.

    Item i's similarity to its neighbour j is their co-occurrence count over n_i^alpha n_j^(1 - alpha) plus
    the shrinkage, where n is an item's number of users.
    """

    model_class = ItemKNN
    exploration = SearchSchedule(steps=25, step_size=0.25, temperatures=(0.15, 0.06), momentum=0.3)
    refinement = SearchSchedule(steps=70, step_size=0.2, temperatures=(0.1, 0.04), momentum=0.3)
    selection_interval = 5
    is_exact = True

    def __init__(self, task: Task, context: Context) -> None:
        super().__init__(task, context)
        problem = self.problem
        matrix, self.item_counts = self.real_matrix, problem.train.item_counts.astype(np.float32)
        train, count, shrink, alpha = problem.train, self.model.k, self.model.shrink, self.model.alpha
        self._neighbours, self._similarities = context.stage(
            "item neighbours",
            {"k": count, "shrink": shrink, "alpha": alpha},
            train,
            lambda _: find_neighbour_table(train.binary.astype(np.float32).T, count, shrink, alpha),
        )
        self._counts = np.rint(self._similarities / self._compute_normalizers(self.item_counts))
        priorities = self.prioritize_items()
        priorities[self._neighbours[problem.target_items]] = priorities[problem.target_items] = np.inf
        pool_size = max(_POOL_SIZE, np.isinf(priorities).sum())
        (self.pool,) = select_top_items(priorities[None], np.arange(len(priorities)), pool_size)

        pool_columns = CsrMatrix(matrix[:, self.pool])
        self.pool_counts = CsrMatrix(matrix[:, self.pool].T).multiply_sparse(pool_columns)
        # A pool item's candidates are the pool, and then its clean neighbours outside the pool.
        clean_neighbours = self._neighbours[self.pool]
        self._candidates = np.hstack([np.tile(self.pool, (len(self.pool), 1)), clean_neighbours])
        self._outside_counts = self._counts[self.pool] * ~np.isin(clean_neighbours, self.pool)

    def prioritize_items(self) -> Array:
        """Return a score for every item. The highest form the pool."""
        problem = self.problem
        anchors = np.concatenate(
            [problem.target_items, *map(problem.train.items_of, problem.task.target.users)]
        )
        return compute_co_occurrence(problem.train, anchors, sqrt_norm=True)

    def create_initial_logits(self) -> Array:
        logits = np.full((self.problem.profile_count, len(self.item_counts)), _EXCLUDED_LOGIT, np.float32)
        logits[:, self.pool] = super().create_initial_logits()[:, self.pool]
        return logits

    def measure_gain_unit(self, gains: Array, profiles: Array) -> float:
        # Most items are outside the pool, and have no gain.
        filler_gains = np.delete(gains * profiles, self.problem.target_items, axis=1)
        return float(np.sqrt(np.square(filler_gains).sum() / max(profiles.sum(), 1))) or 1.0

    def estimate_gains(self, profiles: Array) -> tuple[float, Array]:
        pool, pool_profiles = self.pool, profiles[:, self.pool]
        item_counts = np.maximum(self.item_counts + self.repeat_counts @ profiles, 1)
        counts = self.pool_counts + (pool_profiles.T * self.repeat_counts) @ pool_profiles
        np.fill_diagonal(counts, 0)
        counts = np.hstack([counts, self._outside_counts])
        strengths = counts * self.compute_pair_normalizers(
            item_counts[pool, None], item_counts, self._candidates
        )
        selected = select_top_items(strengths, np.arange(counts.shape[1]), self._neighbours.shape[1])
        self._neighbours[pool] = np.take_along_axis(self._candidates, selected, axis=1)
        self._counts[pool] = np.take_along_axis(counts, selected, axis=1)
        normalizers = self._compute_normalizers(item_counts)
        self._similarities = self._counts * normalizers
        evaluation = self.objective.evaluate(self._score_items, self._score_pairs)

        items = self.objective.items
        gradient = _compute_similarity_gradient(
            self.is_rated, items, self._neighbours, evaluation.gradient.data.reshape(items.shape)
        )
        gains = np.zeros(profiles.shape, profiles.dtype)
        gains[:, pool] = self.estimate_target_gains(evaluation, pool_profiles, gradient)
        log_gradient = gradient * self._similarities * (1 - self.model.shrink * normalizers)
        gains[:, pool] -= (
            self.model.alpha * log_gradient.sum(axis=1)
            + (1 - self.model.alpha)
            * np.bincount(self._neighbours.ravel(), log_gradient.ravel(), len(gradient))
        )[pool] / item_counts[pool]
        count_gradient = np.zeros_like(counts)
        np.put_along_axis(count_gradient, selected, (gradient * normalizers)[pool], axis=1)
        count_gradient = count_gradient[:, : len(pool)]
        gains[:, pool] += pool_profiles @ (count_gradient + count_gradient.T)
        return evaluation.value, gains

    def estimate_target_gains(
        self, evaluation: MarginEvaluation, pool_profiles: Array, similarity_gradient: Array
    ) -> Array:
        """Return a gain for each pool item, which is added to every profile's. The default is zero.

        An override sets to zero the rows of `similarity_gradient` that its result already accounts for.
        """
        return np.zeros(len(self.pool))

    def get_similarity_matrix(self) -> Profiles:
        """Return the items x items matrix that has each item's current neighbours in its row."""
        return create_neighbour_matrix(self._neighbours, self._similarities)

    def _compute_normalizers(self, item_counts: Array) -> Array:
        counts = np.maximum(item_counts, 1)
        return self.compute_pair_normalizers(counts[:, None], counts, self._neighbours)

    def compute_pair_normalizers(
        self, item_counts: Array, neighbour_counts: Array, indices: Any = ...
    ) -> Array:
        """Return what turns co-occurrence counts into similarities, for the neighbours at `indices`."""
        alpha = self.model.alpha
        return np.asarray(
            1 / (item_counts**alpha * (neighbour_counts ** (1 - alpha))[indices] + self.model.shrink)
        )

    def _score_items(self, users: Array) -> Array:
        rows = self.real_matrix[users]
        self.is_rated = rows.astype(np.uint8).toarray()
        return CsrMatrix(rows).multiply_sparse(CsrMatrix(self.get_similarity_matrix().T))

    def _score_pairs(self, users: Array, items: Array) -> Array:
        return _sum_similarities(self.is_rated, items, self._neighbours, self._similarities)


@kernel
def _sum_similarities(is_rated: Array, items: Array, neighbours: Array, similarities: Array) -> Array:
    scores = np.empty(items.shape, np.float32)
    for user in range(len(items)):
        for index, item in enumerate(items[user]):
            total = np.float32(0)
            for slot in range(neighbours.shape[1]):
                total += (
                    np.float32(is_rated[user, np.uint32(neighbours[item, slot])]) * similarities[item, slot]
                )
            scores[user, index] = total
    return scores


@kernel
def _compute_similarity_gradient(
    is_rated: Array, items: Array, neighbours: Array, score_gradient: Array
) -> Array:
    gradient = np.zeros(neighbours.shape, np.float32)
    for user in range(len(items)):
        for index, item in enumerate(items[user]):
            slope = score_gradient[user, index]
            if slope != 0:
                for slot in range(neighbours.shape[1]):
                    gradient[item, slot] += (
                        np.float32(is_rated[user, np.uint32(neighbours[item, slot])]) * slope
                    )
    return gradient
