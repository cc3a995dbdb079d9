"""The CLeaR attack, which alternates between perturbing a graph model and retraining it."""

from typing import Annotated, Literal

import numpy as np
import scipy.sparse as sp
from pydantic import Field

from recbench import Array, Context, Profiles
from recbench_builtin.attackers.surrogate.base import SurrogateAttacker
from recbench_builtin.attackers.surrogate.bpr import (
    DIM,
    MAX_SCORED_USERS,
    PairwiseFactorModel,
    compute_cutoff_scores,
    score_unrated_items,
)
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.attackers.surrogate.relaxation import Iterate
from recbench_builtin.limits import MAX_ITERATIONS
from recbench_builtin.numerics.adam import Adam
from recbench_builtin.numerics.top_items import select_top_items

_LAYER_COUNT = 2
_REG = 1e-4
_RETRAINING_LR_SHARE = 0.1


class CLeaR(SurrogateAttacker):
    """Fake users rate their top items in a copy of a graph model that was perturbed to favour the target.

    In every round, the copy takes `steps` Adam steps on a rank loss plus `spread` times a spread loss. The
    rank loss is the score of the last item in a user's top k minus the target's. The spread loss shrinks the
    leading singular direction of those embeddings. The model is then trained on the new profiles, and those
    with the highest exposure in it are kept. It can only push.

    It departs from the authors' code in ARLib as follows. The model is a two-layer LightGCN that the attacker
    trains, and not the victim. It has batches of up to 16,384, and so fewer epochs (2 per round, not 6) at a
    higher rate (0.05, not 0.005). The initial fillers are drawn by popularity: with the authors'
    `start=uniform`, the fake users come to rate the least popular items and have no effect. The spread loss
    has a weight. The targets count towards the profile length. Retraining samples the current profiles, not
    the initial ones. Top-k lists exclude rated items, and are those of at most 2,048 users. For an
    explicit-feedback victim, a filler gets the item's mean rating.
    """

    name = "clear"
    revision = 1
    citation = (
        "Wang et al., Unveiling Vulnerabilities of Contrastive Recommender Systems to Poisoning Attacks, "
        "arXiv 2311.18244"
    )
    can_nuke = False

    rounds: Annotated[
        int, Field(ge=0, le=MAX_ITERATIONS, description="profile updates; 0 gives the initial fillers")
    ] = 5
    steps: Annotated[
        int, Field(ge=0, le=MAX_ITERATIONS, description="Adam steps on the attack loss per round; 0 skips it")
    ] = 2
    spread: Annotated[float, Field(ge=0, le=1e6, description="weight of the spread loss")] = 1.0
    start: Annotated[
        Literal["popular", "uniform"],
        Field(description="popular: initial fillers in proportion to their ratings"),
    ] = "popular"
    lr: Annotated[float, Field(gt=0, le=10, description="learning rate on the attack loss")] = 0.005
    surrogate_lr: Annotated[
        float, Field(gt=0, le=10, description="learning rate of pre-training; retraining uses a tenth")
    ] = 0.05
    pretraining_epochs: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="epochs before round 1")
    ] = 10
    epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="retraining epochs per round")] = 2

    def allows_publishing_profiles(self) -> bool:
        return True

    def learn_profiles(self, problem: SurrogateProblem, context: Context) -> Profiles:
        rng, ratings = context.rng, problem.get_default_ratings()
        # The highest sums of log weights and Gumbel noise are a weighted sample without replacement.
        random_scores = rng.gumbel(size=(problem.profile_count, problem.train.n_items))
        if self.start == "popular":
            random_scores += np.log1p(problem.train.item_counts)
        best = Iterate(np.inf, problem.select_profiles(random_scores, ratings, -np.inf))
        if not self.rounds:
            return best.profiles
        # The fake users have no interactions during pre-training.
        surrogate = PairwiseFactorModel(problem, sp.csr_array(best.profiles.shape), _REG, rng, _LAYER_COUNT)
        surrogate.train_epochs(self.pretraining_epochs, self.surrogate_lr)
        users = problem.sample_evaluated_users(MAX_SCORED_USERS, rng)
        for round_index in range(self.rounds):
            surrogate.set_profiles(best.profiles)
            optimizer = Adam(surrogate.optimizer.table.copy())
            for _ in range(self.steps):
                factors = surrogate.graph.propagate_embeddings(optimizer.table)
                gradient = self.compute_attack_gradient(problem, users, factors, rng.standard_normal(DIM))
                optimizer.step(surrogate.graph.propagate_embeddings(gradient), self.lr)
            item_factors, _, fake_factors = surrogate.compute_factors(optimizer.table)
            profiles = problem.select_profiles(fake_factors @ item_factors.T, ratings, -np.inf)

            surrogate.set_profiles(profiles)
            surrogate.train_epochs(self.epochs, _RETRAINING_LR_SHARE * self.surrogate_lr)
            item_factors, user_factors, _ = surrogate.compute_factors()
            scores = score_unrated_items(problem, users, user_factors, item_factors)
            loss = -float(np.mean(scores[:, problem.target_items] >= compute_cutoff_scores(problem, scores)))
            context.log(round_index, loss=loss)
            if loss <= best.loss:
                best = Iterate(loss, profiles)
        return best.profiles

    def compute_attack_gradient(
        self, problem: SurrogateProblem, users: Array, factors: Array, probe: Array
    ) -> Array:
        """Return the gradient of the rank loss plus `spread` times the spread loss, for `factors`.

        Args:
            problem: The reduced task.
            users: The real users in the losses.
            factors: The propagated table, which holds the items and then the users.
            probe: The random vector that starts the power iteration.
        """
        n_items, targets = problem.train.n_items, problem.target_items
        scores = score_unrated_items(problem, users, factors[n_items:], factors[:n_items])
        top_items = select_top_items(scores, np.arange(n_items), problem.cutoff)
        ascending = np.argsort(np.take_along_axis(scores, top_items, axis=1), axis=1, kind="stable")
        rivals = np.take_along_axis(top_items, ascending[:, np.arange(len(targets)) % top_items.shape[1]], 1)
        rows = np.stack(np.broadcast_arrays(n_items + users[:, None], targets, rivals)).reshape(3, -1)

        user_rows, target_rows, rival_rows = stacked = factors[rows].astype(np.float64)
        rank_gradient = np.concatenate([rival_rows - target_rows, -user_rows, user_rows]) / len(user_rows)
        spread_gradient = _compute_spread_gradient(np.concatenate(stacked), probe)
        gradient = np.zeros_like(factors)
        np.add.at(gradient, rows.ravel(), (rank_gradient + self.spread * spread_gradient).astype(np.float32))
        return gradient


def _compute_spread_gradient(rows: Array, probe: Array) -> Array:
    """Return the gradient for H = `rows` of mean |H v v'|, where v is the unit vector along H'H `probe`."""
    direction = rows.T @ (rows @ probe)
    norm = np.linalg.norm(direction)
    unit = direction / norm
    projections = rows @ unit
    # The loss factorises into sum |H v| * sum |v| / H.size.
    projection_gradient = np.sign(projections) * np.abs(unit).sum()
    unit_gradient = rows.T @ projection_gradient + np.sign(unit) * np.abs(projections).sum()
    direction_gradient = (unit_gradient - unit * (unit @ unit_gradient)) / norm
    gradient = np.outer(projection_gradient, unit) + np.outer(rows @ probe, direction_gradient)
    return np.asarray((gradient + np.outer(rows @ direction_gradient, probe)) / rows.size)
