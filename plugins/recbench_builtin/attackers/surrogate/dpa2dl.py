"""The DPA2DL attack, which takes profiles from a NeuMF that was trained to promote the target."""

import math
from functools import partial
from typing import Annotated

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import logsigmoid

from recbench import Array, Context, Interactions, Profiles
from recbench_builtin.attackers.surrogate.base import SurrogateAttacker
from recbench_builtin.attackers.surrogate.neumf import PointwiseNeuMF
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem, binarize_profiles
from recbench_builtin.attackers.surrogate.training import take_optimizer_step
from recbench_builtin.attackers.targeting import compute_item_rating_stds
from recbench_builtin.limits import MAX_ITERATIONS
from recbench_builtin.numerics.devices import require_device

# The authors' training loss is the mean of a batch of this size; here it is a sum.
_AUTHORS_BATCH_SIZE = 256
_INTERACTIONS_PER_STEP = 1024
_USERS_PER_STEP = 48
_LEARNING_RATE = 0.01


class DPA2DL(SurrogateAttacker):
    """Each fake user rates the target and the top items of a neural model that was trained to promote it.

    The model is a NeuMF, and users are added in rounds. It minimises its training loss plus `weight` times
    the attack loss. The attack loss is the sum of the new users' squared predictions, plus `eta` times a
    hinge loss on the target's distance from every real user's top k. An item's selection weight is multiplied
    by `attenuation` whenever it is selected. It can only push.

    The weights are those of the authors' command for MovieLens 100K, relative to the mean training loss of
    their batches of 256. The schedule departs from theirs. They train a new NeuMF for every user, at a rate
    of 0.001, alternate five times between a pass over the attack loss and an epoch without it, and keep the
    best model. Here it is pre-trained once, at 0.01. A round trains it for `steps` minibatches, and then a
    copy for `steps` with the attack loss and `steps` without.
    """

    name = "dpa2dl"
    revision = 3
    citation = "Huang et al., Data Poisoning Attacks to Deep Learning Based Recommender Systems, NDSS 2021"
    can_nuke = False

    rounds: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="maximum number of rounds in which users are added")
    ] = 4
    weight: Annotated[float, Field(ge=0, description="weight of the attack loss")] = 0.01
    eta: Annotated[float, Field(ge=0, description="weight of the hinge loss in the attack loss")] = 100.0
    kappa: Annotated[float, Field(ge=0, description="margin of the hinge loss, in log score")] = 1.0
    attenuation: Annotated[
        float, Field(gt=0, le=1, description="decay of a selected item's weight; lower diversifies fillers")
    ] = 0.9
    epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="pre-training epochs")] = 10
    steps: Annotated[
        int,
        Field(gt=0, le=MAX_ITERATIONS, description="steps in each of a round's three training phases"),
    ] = 15

    def allows_publishing_profiles(self) -> bool:
        return True

    def learn_profiles(self, problem: SurrogateProblem, context: Context) -> Profiles:
        require_device(context.device)
        train, rng, profile_count = problem.train, context.rng, problem.profile_count
        model = self._create_model(problem, context)
        selection_scores, item_weights = np.zeros((profile_count, train.n_items)), np.ones(train.n_items)
        ratings = (
            rng.normal(train.item_means, compute_item_rating_stds(train), selection_scores.shape)
            if problem.is_explicit
            else train.scale.high
        )
        rounds = np.array_split(np.arange(profile_count), min(self.rounds, profile_count))
        for round_index, rows in enumerate(rounds):
            # This round's selection scores are still 0, so its profiles hold only the target items.
            fake_matrix = binarize_profiles(problem.select_profiles(selection_scores, 1.0)[: rows[-1] + 1])
            interactions = sp.vstack([train.binary, fake_matrix], format="csr")
            new_users = train.n_users + rows
            self._train_model(model, interactions, new_users, rng)
            poisoned_model = PointwiseNeuMF.from_arrays(model.to_arrays(), context.device)
            hinge_losses = self._train_model(poisoned_model, interactions, new_users, rng, problem)
            self._train_model(poisoned_model, interactions, new_users, rng)
            context.log(round_index, start=hinge_losses[0], loss=hinge_losses[-1])
            predictions = poisoned_model.score_all_items(new_users).detach().sigmoid().cpu().numpy()
            for row, row_predictions in zip(rows, predictions, strict=True):
                # The offset keeps a score that underflows to 0 selectable.
                selection_scores[row] = row_predictions * item_weights + 1e-30
                selected_items = problem.select_profiles(selection_scores[[row]], 1.0).indices
                item_weights[selected_items] *= self.attenuation
                if (item_weights < 1).all():
                    item_weights[:] = 1
        return problem.select_profiles(selection_scores, ratings)

    def compute_attack_losses(
        self, model: PointwiseNeuMF, problem: SurrogateProblem, new_users: Array, real_users: Array
    ) -> tuple[Tensor, Tensor]:
        """Return the sum of squared predictions for `new_users`, and the mean hinge loss of `real_users`."""
        rated_mask = torch.as_tensor(problem.get_rated_mask(real_users), device=model.user_embeddings.device)
        with torch.no_grad():
            scores = model.score_all_items(real_users).masked_fill(rated_mask, -torch.inf)
            kth_items = scores.topk(min(problem.cutoff, scores.shape[1])).indices[:, -1:]
        kth_log_scores, target_log_scores = (
            logsigmoid(model.compute_logits(real_users[:, None], items))
            for items in (kth_items, problem.target_items)
        )
        is_ranked = ~rated_mask[:, problem.target_items.tolist()]
        hinge_losses = (kth_log_scores - target_log_scores).clamp(min=-self.kappa) * is_ranked
        return model.score_all_items(new_users).sigmoid().square().sum(), hinge_losses.mean()

    def _create_model(self, problem: SurrogateProblem, context: Context) -> PointwiseNeuMF:
        """Return the pre-trained model, with the real users' mean embedding for every fake profile."""
        user_embeddings, *other_arrays = context.stage(
            "neumf surrogate", {"epochs": self.epochs}, problem.train, partial(self._pretrain, problem.train)
        )
        fake_embeddings = np.tile(user_embeddings.mean(axis=0), (problem.profile_count, 1))
        arrays = [np.vstack([user_embeddings, fake_embeddings]), *other_arrays]
        return PointwiseNeuMF.from_arrays(arrays, context.device)

    def _train_model(
        self,
        model: PointwiseNeuMF,
        interactions: Profiles,
        new_users: Array,
        rng: np.random.Generator,
        problem: SurrogateProblem | None = None,
    ) -> list[float]:
        """Train `model` for `steps` minibatches, which all include the interactions of `new_users`.

        If `problem` is passed, add the attack loss and return every step's hinge loss.
        """
        optimizer, hinge_losses = torch.optim.Adam(model.parameters, _LEARNING_RATE, fused=True), []
        old_entry_count = interactions.indptr[new_users[0]]
        new_entries = np.arange(old_entry_count, interactions.nnz)
        for _ in range(self.steps):
            old_entries = rng.integers(old_entry_count, size=_INTERACTIONS_PER_STEP)
            loss = model.compute_training_loss(interactions, old_entries, rng)
            loss = loss * (old_entry_count / _INTERACTIONS_PER_STEP)
            loss = loss + model.compute_training_loss(interactions, new_entries, rng)
            if problem is not None:
                real_users = rng.choice(problem.evaluated_users, _USERS_PER_STEP)
                squared_norm, hinge_loss = self.compute_attack_losses(model, problem, new_users, real_users)
                hinge_weight = self.eta * len(problem.evaluated_users) * len(problem.target_items)
                loss = loss + _AUTHORS_BATCH_SIZE * self.weight * (squared_norm + hinge_weight * hinge_loss)
                hinge_losses.append(hinge_loss.item())
            take_optimizer_step(optimizer, loss)
        return hinge_losses

    def _pretrain(self, train: Interactions, context: Context) -> list[Array]:
        """Train a model on the real users, and return its parameters."""
        rng, batch_count = context.rng, math.ceil(len(train) / _INTERACTIONS_PER_STEP)
        model = PointwiseNeuMF.create_random(train.n_users, train.n_items, rng, context.device)
        optimizer, interactions = torch.optim.Adam(model.parameters, _LEARNING_RATE, fused=True), train.binary
        for _ in range(self.epochs):
            for entry_indices in np.array_split(rng.permutation(len(train)), batch_count):
                take_optimizer_step(optimizer, model.compute_training_loss(interactions, entry_indices, rng))
        return model.to_arrays()
