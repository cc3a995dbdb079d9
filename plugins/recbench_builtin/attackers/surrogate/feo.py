"""The FEO attack, which optimises the fake users' embeddings and selects their items last."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import expit, softmax

from recbench import Array, Context, Profiles
from recbench_builtin.attackers.surrogate.base import SurrogateAttacker
from recbench_builtin.attackers.surrogate.bpr import (
    MAX_SCORED_USERS,
    PairwiseFactorModel,
    compute_cutoff_scores,
    score_unrated_items,
    split_into_groups,
)
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.limits import MAX_COUNT, MAX_ITERATIONS
from recbench_builtin.numerics.top_items import select_top_items

# The kernel exp(-|x - y|^2 / 32) on unit vectors is exp((cosine - 1) / 16).
_KERNEL_SCALE = 16
_NEIGHBOUR_COUNT = 10
# Scales the scores of items that have reached `filler_limit` to almost 0, and preserves their order.
_EXHAUSTED_ITEM_WEIGHT = 1e-6


class FEO(SurrogateAttacker):
    """Optimises the fake users' embeddings in a surrogate model; they rate the target and their top items.

    Users are added in groups. Every group starts with only the target, in a new BPR factorisation. After each
    epoch its embeddings take a step on an attack loss and one on a density loss, which moves them apart and
    towards real users. The attack loss is the target's distance from the top k, for the `share` of the users
    for whom that is smallest, after a look-ahead training step of the group. It can only push.

    The defaults are those of the author's code for Gowalla; no paper describes it. There are three
    departures. An epoch has one batch of at most 2,048 users for the two losses, not a pass over all users.
    Top-k lists exclude rated items. For an explicit-feedback victim, a filler gets the item's mean rating.
    """

    name = "feo"
    revision = 1
    citation = "Wu, FEOAttack, github.com/WuYunfan/FEOAttack, 2025"
    can_nuke = False

    group_size: Annotated[int, Field(gt=0, le=MAX_COUNT, description="fake users per training")] = 10
    epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="epochs per training")] = 10
    weight: Annotated[float, Field(ge=0, le=1e6, description="weight of the attack loss")] = 0.3
    stealth: Annotated[float, Field(ge=0, le=1e6, description="weight of the density loss")] = 0.001
    share: Annotated[
        float, Field(gt=0, le=1, description="share of the users, nearest first, in the attack loss")
    ] = 0.05
    look_ahead_lr: Annotated[float, Field(gt=0, le=10, description="size of the look-ahead step")] = 0.1
    filler_limit: Annotated[
        int, Field(gt=0, le=MAX_COUNT, description="users of one group who may rate the same filler")
    ] = 1
    lr: Annotated[float, Field(gt=0, le=10, description="learning rate of the surrogate")] = 0.01
    reg: Annotated[float, Field(ge=0, le=10, description="L2 penalty of the surrogate")] = 0.01

    def allows_publishing_profiles(self) -> bool:
        return True

    def learn_profiles(self, problem: SurrogateProblem, context: Context) -> Profiles:
        selection_scores = np.full((problem.profile_count, problem.train.n_items), -np.inf)
        for group_index, rows in enumerate(split_into_groups(problem, self.group_size)):
            # This group has no selection scores yet, so its profiles hold only the target items.
            profiles = problem.select_profiles(selection_scores, 1.0, -np.inf)[: rows[-1] + 1]
            surrogate = PairwiseFactorModel(problem, profiles, self.reg, context.rng)
            losses = [self._train_epoch(problem, surrogate, len(rows), context) for _ in range(self.epochs)]
            context.log(group_index, start=losses[0], loss=losses[-1])
            item_factors, _, fake_factors = surrogate.compute_factors()
            use_counts = np.zeros(len(item_factors), int)
            for row in rows:
                item_weights = np.where(use_counts < self.filler_limit, 1, _EXHAUSTED_ITEM_WEIGHT)
                selection_scores[row] = item_weights * (item_factors @ fake_factors[row])
                use_counts[problem.select_profiles(selection_scores[[row]], 1.0, -np.inf).indices] += 1
        return problem.select_profiles(selection_scores, problem.get_default_ratings(), -np.inf)

    def compute_attack_loss(
        self,
        problem: SurrogateProblem,
        users: Array,
        item_factors: Array,
        user_factors: Array,
        group_factors: Array,
    ) -> tuple[float, Array]:
        """Return the attack loss of `users` after the look-ahead step, and its gradient for `group_factors`.

        The step is SGD on the sum of softplus(mean score - target score) over the group's users and the
        targets. It shifts every item by the same small vector, which changes no ranking and is omitted.
        """
        targets, step_size = problem.target_items, self.look_ahead_lr
        offsets = item_factors.mean(axis=0) - item_factors[targets]
        slopes = expit(group_factors @ offsets.T)
        stepped_items = item_factors.copy()
        stepped_items[targets] += step_size * (
            slopes.T @ group_factors - 2 * self.reg * len(group_factors) * item_factors[targets]
        )
        scores = score_unrated_items(problem, users, user_factors, stepped_items)
        rows, columns = np.nonzero(np.isfinite(scores[:, targets]))
        margins = compute_cutoff_scores(problem, scores)[rows, 0] - scores[rows, targets[columns]]
        nearest = np.argsort(margins, kind="stable")[: max(int(self.share * len(margins)), 1)]

        score_gradient = np.zeros((len(users), len(targets)), np.float32)
        score_gradient[rows[nearest], columns[nearest]] = -expit(margins[nearest]) / len(nearest)
        target_gradient = score_gradient.T @ user_factors[users]
        margin_gradient = slopes * (1 - slopes) * (group_factors @ target_gradient.T)
        loss = np.logaddexp(0, margins[nearest]).sum() / max(len(nearest), 1)
        return float(loss), step_size * (slopes @ target_gradient + margin_gradient @ offsets)

    def _train_epoch(
        self, problem: SurrogateProblem, surrogate: PairwiseFactorModel, group_size: int, context: Context
    ) -> float:
        """Train for an epoch, step on the density loss and on the attack loss, and return the latter."""
        surrogate.train_epochs(1, self.lr)
        item_factors, user_factors, fake_factors = surrogate.compute_factors()
        group_factors = fake_factors[-group_size:]
        users = problem.sample_evaluated_users(MAX_SCORED_USERS, context.rng)
        loss, attack_gradient = self.compute_attack_loss(
            problem, users, item_factors, user_factors, group_factors
        )
        density_gradient = compute_density_gradient(group_factors, user_factors)
        table_gradient = np.zeros_like(surrogate.optimizer.table)
        for gradient in (self.stealth * density_gradient, self.weight * attack_gradient):
            table_gradient[-group_size:] = gradient
            surrogate.optimizer.step(table_gradient, self.lr)
        return loss


def compute_density_gradient(group_factors: Array, user_factors: Array) -> Array:
    """Return the gradient of the density loss with respect to `group_factors`.

    The loss is the mean of log(mean kernel to the group) - log(mean kernel to the nearest real users).
    """
    norms, user_norms = (
        np.linalg.norm(rows, axis=1, keepdims=True) for rows in (group_factors, user_factors)
    )
    group, users = group_factors / norms, user_factors / np.maximum(user_norms, 1e-12)
    neighbours = users[select_top_items(group @ users.T, np.arange(len(users)), _NEIGHBOUR_COUNT)]
    group_weights = softmax(group @ group.T / _KERNEL_SCALE, axis=1)
    neighbour_weights = softmax(np.einsum("fd,fnd->fn", group, neighbours) / _KERNEL_SCALE, axis=1)
    gradient = (group_weights + group_weights.T) @ group - np.einsum(
        "fn,fnd->fd", neighbour_weights, neighbours
    )
    gradient -= group * (gradient * group).sum(axis=1, keepdims=True)
    return np.asarray(gradient / (norms * _KERNEL_SCALE * len(group)))
