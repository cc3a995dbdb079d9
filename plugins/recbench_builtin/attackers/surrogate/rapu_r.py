"""The RAPU-R attack, which selects popular fillers near the target and the mean user."""

from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Context, Profiles
from recbench_builtin.attackers.surrogate.base import SurrogateAttacker
from recbench_builtin.attackers.surrogate.bpr import PairwiseFactorModel, split_into_groups
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.limits import MAX_COUNT, MAX_ITERATIONS


class RAPUR(SurrogateAttacker):
    """Each fake user rates the target, and the popular items that best match it and the average user.

    Users are added in groups. Every group trains a new BPR factorisation on the real users and the earlier
    groups. An item's score is its dot product with the sum of a target's factors and the mean user's factors.
    It can only push.

    This follows the reimplementation in WuYunfan/FEOAttack, with its settings for Gowalla, and not the
    authors' code. There are two departures. The candidates are extended to fill a profile if `popular` gives
    too few. For an explicit-feedback victim, a filler gets the item's mean rating.
    """

    name = "rapu-r"
    revision = 1
    citation = (
        "Zhang et al., Data Poisoning Attack against Recommender System Using Incomplete and Perturbed Data, "
        "KDD 2021"
    )
    can_nuke = False

    popular: Annotated[
        float, Field(gt=0, le=1, description="share of the items, most rated first, that may be fillers")
    ] = 0.1
    group_size: Annotated[int, Field(gt=0, le=MAX_COUNT, description="fake users per training")] = 5
    epochs: Annotated[
        int, Field(ge=0, le=MAX_ITERATIONS, description="epochs per training; 0 gives random candidates")
    ] = 5
    lr: Annotated[float, Field(gt=0, le=10, description="learning rate of the surrogate")] = 0.1
    reg: Annotated[float, Field(ge=0, le=10, description="L2 penalty of the surrogate")] = 1e-4

    def allows_publishing_profiles(self) -> bool:
        return True

    def learn_profiles(self, problem: SurrogateProblem, context: Context) -> Profiles:
        train = problem.train
        candidate_count = max(int(self.popular * problem.task.train.n_items), problem.profile_length)
        candidates = train.by_popularity[:candidate_count]
        selection_scores = np.full((problem.profile_count, train.n_items), -np.inf)
        for rows in split_into_groups(problem, self.group_size):
            earlier_profiles = problem.select_profiles(selection_scores, 1.0, -np.inf)[: rows[0]]
            surrogate = PairwiseFactorModel(problem, earlier_profiles, self.reg, context.rng)
            surrogate.train_epochs(self.epochs, self.lr)
            item_factors, user_factors, _ = surrogate.compute_factors()
            targets = problem.target_items[rows % len(problem.target_items)]
            directions = user_factors[problem.evaluated_users].mean(axis=0) + item_factors[targets]
            selection_scores[np.ix_(rows, candidates)] = directions @ item_factors[candidates].T
        return problem.select_profiles(selection_scores, problem.get_default_ratings(), -np.inf)
