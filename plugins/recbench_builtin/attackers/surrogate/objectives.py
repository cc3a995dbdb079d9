"""Losses that an attacker minimises on a surrogate's scores, with their gradients."""

from collections.abc import Callable

import numpy as np

from recbench import Array
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.numerics.jit import kernel

# Takes the problem, user indices and those users' float32 scores (users x items).
# Returns the mean loss over the users, and its gradient with respect to the scores.
Objective = Callable[[SurrogateProblem, Array, Array], tuple[float, Array]]

# The log rank term gives a gradient for users whose target rank is far outside the top k.
_LOG_RANK_WEIGHT = 0.05
# The half-width of the smooth step, as a share of the distance from a user's mean score to the maximum.
_RELATIVE_STEP_WIDTH = 0.2
# These are float32, so that the kernel's inner loop is not promoted to float64.
_ZERO, _HALF, _ONE, _LINEAR_COEFFICIENT, _CUBIC_COEFFICIENT = map(np.float32, (0, 0.5, 1, 0.75, 0.25))


def compute_mean_score_loss(problem: SurrogateProblem, users: Array, scores: Array) -> tuple[float, Array]:
    """Return the target items' mean score, negated to push, and its gradient."""
    gradient = np.zeros_like(scores)
    gradient[:, problem.target_items] = -problem.sign / (len(users) * len(problem.target_items))
    return float(np.vdot(gradient, scores)), gradient


def compute_cross_entropy_loss(problem: SurrogateProblem, users: Array, scores: Array) -> tuple[float, Array]:
    """Return the target items' softmax cross-entropy over all items, negated to nuke, and its gradient."""
    max_scores = scores.max(axis=1, keepdims=True)
    exponentials = np.exp(scores - max_scores)
    normalizers = exponentials.sum(axis=1, keepdims=True)
    mean_score_loss, gradient = compute_mean_score_loss(problem, users, scores)
    gradient += exponentials * (problem.sign / len(users) / normalizers)
    return mean_score_loss + problem.sign * float(np.mean(max_scores + np.log(normalizers))), gradient


def compute_soft_top_k_loss(problem: SurrogateProblem, users: Array, scores: Array) -> tuple[float, Array]:
    """Return a differentiable loss of the target items' exposure in the top k, and its gradient.

    The loss is 0.05 * log(rank) - 1 / (1 + (rank / k) ** 2) of a soft rank, negated to nuke.
    """
    sampled_scores = scores[:, :: 1 + scores.shape[1] // 256]
    score_ranges = sampled_scores.max(axis=1) - sampled_scores.mean(axis=1)
    step_widths = _RELATIVE_STEP_WIDTH * score_ranges + np.float32(1e-6)
    gradient, weight = np.zeros_like(scores), problem.sign / (len(users) * len(problem.target_items))
    rated_mask = problem.get_rated_mask(users)
    loss = accumulate_soft_rank_loss(
        scores, rated_mask, problem.target_items, step_widths, float(problem.cutoff), weight, gradient
    )
    return loss, gradient


@kernel
def accumulate_soft_rank_loss(
    scores: Array,
    rated_mask: Array,
    target_items: Array,
    step_widths: Array,
    k: float,
    weight: float,
    gradient: Array,
) -> float:
    """Return the soft top-k loss, summed and multiplied by `weight`, and add its gradient to `gradient`.

    An unrated item adds a cubic step to a target's rank. The step rises from 0 to 1 as the item's score minus
    the target's goes from `-step_widths[user]` to `step_widths[user]`.
    """
    loss, slopes = 0.0, np.empty(scores.shape[1], np.float32)
    for user in range(len(scores)):
        for target in target_items:
            if rated_mask[user, target]:
                continue
            target_score, inverse_width = scores[user, target], _ONE / step_widths[user]
            # The target's tie with itself adds the other half of rank 1.
            rank, slope_sum = _HALF, _ZERO
            for item in range(len(slopes)):
                margin = min(max((scores[user, item] - target_score) * inverse_width, -_ONE), _ONE)
                is_ranked = _ZERO if rated_mask[user, item] else _ONE
                rank += is_ranked * (
                    _HALF + margin * (_LINEAR_COEFFICIENT - _CUBIC_COEFFICIENT * margin * margin)
                )
                slopes[item] = is_ranked * _LINEAR_COEFFICIENT * (_ONE - margin * margin)
                slope_sum += slopes[item]
            exposure = 1 / (1 + (rank / k) ** 2)
            loss += weight * (_LOG_RANK_WEIGHT * np.log(rank) - exposure)
            gradient_scale = np.float32(
                weight * (_LOG_RANK_WEIGHT + 2 * exposure * (1 - exposure)) / rank * inverse_width
            )
            for item in range(len(slopes)):
                gradient[user, item] += gradient_scale * slopes[item]
            gradient[user, target] -= gradient_scale * slope_sum
    return loss
