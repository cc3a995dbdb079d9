"""The attack objective: a smooth count of the users who have the target inside, or outside, their top k."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from recbench import Array, Profiles
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.numerics.jit import kernel

# Larger data draws a new sample of users within these limits whenever the rivals are selected.
_MAX_USERS = 4096
_MAX_SCORE_COUNT = 2**24
# Rivals beyond the boundary's window, which can enter it before the next selection.
_SPARE_RIVAL_COUNT = 15
# The maxima of this many groups of items give a lower bound on the rivals' scores.
_GROUPS_PER_RIVAL = 4
# The temperature of `MarginEvaluation.value`, which is close to a count.
_VALUE_TEMPERATURE = 0.03
# The weight of the mean margin in `MarginEvaluation.value`, which breaks ties between equal counts.
_MEAN_MARGIN_WEIGHT = 1e-3
# A margin's minimum unit, in standard deviations of the user's scores.
_MIN_SCALE = 0.25
# To nuke an item for particular users, the boundary moves down to the item's current rank, up to this rank.
_MAX_FOLLOWED_RANK = 200


class MarginEvaluation(NamedTuple):
    """The objective at one model. Arrays have a row for each of `MarginObjective.users`.

    Attributes:
        value: About the share of the users for whom the attack has reached its goal.
        gradient: The gradient of the smooth count with respect to the users x items scores, times a positive
            constant. Its entries are in the order of `MarginObjective.items`.
        margins: The distance of the target's score from the boundary, divided by `widths`. It is positive
            where the goal is reached.
        widths: The score difference that changes a margin by 1.
        boundaries: The mean score of the rivals around rank k.
        rank_gaps: The mean score difference between adjacent rivals around rank k.
        gradient_scale: The constant that `gradient` is multiplied by.
    """

    value: float
    gradient: Profiles
    margins: Array
    widths: Array
    boundaries: Array
    rank_gaps: Array
    gradient_scale: float


class MarginObjective:
    """The sum over users of sigmoid(margin), where the margin is the target's lead over the k-th item.

    The gradient concentrates on the users who are near the boundary, and more so as `temperature` falls. Only
    the *rivals*, each user's best unrated items, are scored at every call.

    Attributes:
        temperature: The width of the sigmoid, as a share of the distance from a user's mean score to the
            boundary.
        users: The evaluated users.
        items: For each of `users`, one of the target items and then the rivals.
    """

    def __init__(self, problem: SurrogateProblem, selection_interval: int, rng: np.random.Generator) -> None:
        self._problem, self._selection_interval, self._rng = problem, selection_interval, rng
        self._call_count = 0
        self.temperature = 1.0

    def evaluate(
        self, score_items: Callable[[Array], Array], score_pairs: Callable[[Array, Array], Array]
    ) -> MarginEvaluation:
        """Evaluate a model, and select the users and rivals again at every `selection_interval`-th call.

        Args:
            score_items: Returns the users x items scores of the given users.
            score_pairs: Returns the scores of the given users for a row of item indices each.
        """
        if self._call_count % self._selection_interval == 0:
            self._select_rivals(score_items)
        self._call_count += 1
        sign, scores = self._problem.sign, score_pairs(self.users, self.items)
        rival_scores = np.where(self._is_rival, scores[:, 1:], self._min_scores)
        window = -np.sort(-rival_scores, axis=1)[:, self._window]
        boundaries = window.mean(axis=1)
        scales = np.maximum(boundaries - self._mean_scores, self._min_scales)
        relative_margins, widths = sign * (scores[:, 0] - boundaries) / scales, scales * self.temperature
        margins = relative_margins / self.temperature

        # Limiting the margins keeps a gradient when all users are far from the boundary.
        tails = expit(-np.minimum(np.abs(margins), 30))
        slopes = tails * (1 - tails) / widths
        gradient_scale = 1 / float(slopes.sum())
        in_window = (rival_scores <= window[:, :1]) & (rival_scores >= window[:, -1:])
        weights = np.column_stack(
            [np.ones(len(scores)), (in_window & self._is_rival) / -in_window.sum(axis=1, keepdims=True)]
        )
        entries = (weights * (sign * gradient_scale * slopes)[:, None]).astype(np.float32)
        gradient = sp.csr_array(
            (entries.ravel(), self.items.ravel(), np.arange(len(scores) + 1) * scores.shape[1]),
            shape=(len(scores), self._problem.train.n_items),
        )
        value = np.mean(expit(relative_margins / _VALUE_TEMPERATURE) + _MEAN_MARGIN_WEIGHT * relative_margins)
        rank_gaps = (window[:, 0] - window[:, -1]) / max(window.shape[1] - 1, 1)
        return MarginEvaluation(
            float(value), gradient, margins, widths, boundaries, rank_gaps, gradient_scale
        )

    def evaluate_factors(self, user_factors: Array, item_factors: Array) -> tuple[float, Array, Array]:
        """Return the value of a dot-product model, and its gradients for the user and the item factors.

        Both gradients are scaled so that the items' has norm 1.
        """
        evaluation = self.evaluate(
            lambda users: user_factors[users] @ item_factors.T,
            lambda users, items: compute_pair_products(user_factors[users], item_factors, items),
        )
        user_gradient = np.zeros_like(user_factors)
        user_gradient[self.users] = evaluation.gradient @ item_factors
        item_gradient = evaluation.gradient.T @ user_factors[self.users]
        norm = np.linalg.norm(item_gradient) or np.float32(1)
        return evaluation.value, user_gradient / norm, item_gradient / norm

    def _select_rivals(self, score_items: Callable[[Array], Array]) -> None:
        problem, targets = self._problem, self._problem.target_items
        user_count = min(_MAX_USERS, _MAX_SCORE_COUNT // problem.train.n_items)
        self.users = np.sort(problem.sample_evaluated_users(user_count, self._rng))
        scores, is_excluded = score_items(self.users), problem.get_rated_mask(self.users)
        self._mean_scores, self._min_scores = scores.mean(axis=1), scores.min(axis=1, keepdims=True)
        self._min_scales = _MIN_SCALE * scores.std(axis=1, mean=self._mean_scores[:, None]) + np.float32(1e-6)
        # Each user is evaluated on one random target item that they have not rated.
        draws = self._rng.random((len(self.users), len(targets))) - is_excluded[:, targets]
        user_targets = targets[draws.argmax(axis=1), None]
        target_scores = np.take_along_axis(scores, user_targets, axis=1)
        is_excluded[:, targets] = True
        scores[is_excluded] = -np.inf

        rank = problem.cutoff
        if problem.sign < 0 and len(problem.task.target.users):
            # For a few users, it is worth moving the item further once it has left the list.
            target_rank = int(np.median((scores > target_scores).sum(axis=1)))
            rank = max(rank, min(target_rank, _MAX_FOLLOWED_RANK))
        rank, half_width = min(rank, scores.shape[1]), max(2, rank // 5)
        self._window = slice(max(rank - half_width - 1, 0), rank + half_width)
        rival_count = min(rank + half_width + _SPARE_RIVAL_COUNT, scores.shape[1])
        rivals = select_best_columns(scores, rival_count)
        self._is_rival = ~np.take_along_axis(is_excluded, rivals, axis=1)
        self.items = np.hstack([user_targets, rivals])


def select_best_columns(scores: Array, count: int) -> Array:
    """Return the columns of each row's `count` highest `scores`, ascending. Lower columns win ties.

    It equals `select_top_items` over all columns, but partitions only the maxima of groups of columns.
    """
    group_count = min(_GROUPS_PER_RIVAL * count, scores.shape[1])
    groups = scores[:, : scores.shape[1] // group_count * group_count].reshape(len(scores), -1, group_count)
    # At least `count` scores reach this bound, and few more do.
    bounds = np.partition(groups.max(axis=1), -count, axis=1)[:, -count].copy()
    columns = np.zeros((len(scores), count), np.int64)
    _insert_best_columns(scores, bounds, columns)
    return np.sort(columns, axis=1)


@kernel
def _insert_best_columns(scores: Array, bounds: Array, columns: Array) -> None:
    """Fill each row of `columns` by an insertion sort of the scores that reach its element of `bounds`."""
    count = columns.shape[1]
    for row in range(len(scores)):
        row_scores, best, bound, filled_count = scores[row], columns[row], bounds[row], 0
        for column in range(len(row_scores)):
            score = row_scores[column]
            if score >= bound and (filled_count < count or score > row_scores[best[count - 1]]):
                position = min(filled_count, count - 1)
                filled_count = position + 1
                while position > 0 and row_scores[best[position - 1]] < score:
                    best[position] = best[position - 1]
                    position -= 1
                best[position] = column


@kernel
def compute_pair_products(row_factors: Array, column_factors: Array, columns: Array) -> Array:
    """Return `row_factors @ column_factors.T` at the indices `columns`, which has a row for each row."""
    products = np.empty(columns.shape, np.float32)
    for row in range(len(columns)):
        for index, column in enumerate(columns[row]):
            total = np.float32(0)
            for factor in range(row_factors.shape[1]):
                total += row_factors[row, factor] * column_factors[column, factor]
            products[row, index] = total
    return products
