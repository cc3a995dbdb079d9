"""The RevAdv attack, which backpropagates through the training of a surrogate."""

from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Context, Profiles, Task
from recbench_builtin.attackers.surrogate.base import SurrogateAttacker
from recbench_builtin.attackers.surrogate.objectives import compute_cross_entropy_loss
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem, binarize_profiles
from recbench_builtin.attackers.surrogate.relaxation import Iterate
from recbench_builtin.attackers.surrogate.unrolled import UnrolledSurrogate
from recbench_builtin.limits import MAX_ITERATIONS


class RevAdv(SurrogateAttacker):
    """Optimises copies of real users by backpropagating through the last steps of a factor model's training.

    The surrogate is weighted matrix factorisation trained by Adam, and the objective is the target's softmax
    cross-entropy.

    The authors' code has `reseed=false,dim=128,unroll=10`. With those, on data of MovieLens 100K's size, the
    profiles overfit the surrogate's one random initialisation and are weaker than the copies they start
    from. The other defaults are the authors'. Unlike there, the copies are of users within the profile length
    and not within 100 items, a profile is truncated to that length and always rates a pushed target, and an
    epoch is one batch. The result is the last step's or, with `reseed=false`, that with the lowest loss. For
    an explicit-feedback victim, a filler gets the item's mean rating.
    """

    name = "revadv"
    revision = 3
    citation = (
        "Tang, Wen and Wang, Revisiting Adversarially Learned Injection Attacks Against Recommender Systems, "
        "RecSys 2020"
    )

    steps: Annotated[
        int, Field(ge=0, le=MAX_ITERATIONS, description="profile updates; each retrains the surrogate")
    ] = 30
    lr: Annotated[float, Field(gt=0, description="step size of a profile update")] = 1.0
    momentum: Annotated[float, Field(ge=0, lt=1, description="momentum of the profile updates")] = 0.95
    threshold: Annotated[
        float, Field(gt=0, lt=1, description="value above which an entry becomes an interaction")
    ] = 0.05
    dim: Annotated[int, Field(gt=0, le=4096, description="number of factors in the surrogate")] = 16
    weight: Annotated[float, Field(gt=1, description="weight of an interaction in the training loss")] = 20.0
    surrogate_lr: Annotated[float, Field(gt=0, description="learning rate of the surrogate")] = 0.01
    epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="Adam steps per training")] = 50
    unroll: Annotated[int, Field(gt=0, le=1000, description="final epochs to backpropagate through")] = 3
    reseed: Annotated[bool, Field(description="draw new initial factors for every training")] = True

    def allows_publishing_profiles(self) -> bool:
        return self.steps > 0

    def has_variable_length(self, task: Task) -> bool:
        return True

    def learn_profiles(self, problem: SurrogateProblem, context: Context) -> Profiles:
        train, rng = problem.train, context.rng
        table_shape = train.n_items + train.n_users + len(problem.profile_indices), self.dim
        surrogate = UnrolledSurrogate(problem, self.weight, self.surrogate_lr, self.epochs, self.unroll)
        ratings = problem.get_default_ratings()
        max_length = max(problem.profile_length, train.user_counts.min())
        template_users = rng.permutation(np.flatnonzero(train.user_counts <= max_length))
        relaxed_profiles = train.binary[np.resize(template_users, problem.profile_count)].toarray()
        # A template that is too long keeps a random subset of its items, not those with the lowest indices.
        relaxed_profiles *= 1 + rng.random(relaxed_profiles.shape)
        velocity, iterates = np.zeros_like(relaxed_profiles), []
        for step in range(self.steps + 1):
            profiles = problem.select_profiles(relaxed_profiles, ratings, self.threshold)
            if self.reseed or step == 0:
                initial_table = 0.1 * rng.standard_normal(table_shape, np.float32)
            loss, loss_reduction = surrogate.estimate_loss_reduction(
                initial_table, profiles, compute_cross_entropy_loss, np.arange(train.n_users)
            )
            context.log(step, loss=loss)
            iterates.append(Iterate(loss, profiles))
            loss_reduction[:, problem.target_items] = 0
            norms = np.linalg.norm(loss_reduction, axis=1, keepdims=True)
            velocity = self.momentum * velocity + loss_reduction / np.where(norms > 0, norms, 1)
            relaxed_profiles = binarize_profiles(profiles).toarray() + self.lr * velocity
        # With `reseed`, the losses differ more by their initial factors than by their profiles.
        return profiles if self.reseed else min(iterates, key=lambda iterate: iterate.loss).profiles
