"""The Leg-UP attack, which trains a generator of profiles through a surrogate model."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from recbench import Array, Context, Profiles, Task
from recbench_builtin.attackers.generative.leg_up_networks import (
    Generator,
    InteractionGenerator,
    RatingGenerator,
    create_network,
)
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer
from recbench_builtin.attackers.surrogate.base import SurrogateAttacker
from recbench_builtin.attackers.surrogate.models import FiniteDifferenceSurrogate
from recbench_builtin.attackers.surrogate.objectives import compute_cross_entropy_loss
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem, binarize_profiles
from recbench_builtin.attackers.surrogate.relaxation import sample_user_batch
from recbench_builtin.attackers.surrogate.training import take_optimizer_step
from recbench_builtin.limits import MAX_ITERATIONS
from recbench_builtin.numerics.devices import require_device

_DISCRIMINATOR_HIDDEN_WIDTHS = (512, 128)
_BATCH_SIZE = 64
# About an epoch on MovieLens 100K.
_DISCRIMINATOR_STEPS = 15
_RATING_PRETRAINING_STEPS = 210
_INTERACTION_PRETRAINING_STEPS = 45


class LegUP(SurrogateAttacker):
    """An autoencoder turns real profiles into fake ones, trained through a surrogate and a discriminator.

    For explicit feedback it generates the ratings of a template's items, as the authors' code does. For
    implicit feedback it generates the items, as the version in WuYunfan/FEOAttack does. A round trains the
    discriminator, takes one generator step against it, and `steps` on the target's softmax cross-entropy.

    It departs from them as follows. The surrogate is `als` with 32 factors or `ials`, which is updated and
    differentiated at its optimum; they train a new factorisation for every step and unroll its last epochs.
    A round has 20 attack steps, not 50, on 192 sampled users each, and 15 discriminator batches. The softmax
    includes the items below the target. The surrogate sees the final profiles, with the target and within the
    profile length, which are not padded. For implicit feedback a round has one step against the
    discriminator, not five, which would undo the attack. The attack loss has its own Adam optimiser, at
    `attack_lr`. Nuking negates the loss.
    """

    name = "leg-up"
    revision = 1
    citation = (
        "Lin et al., Shilling Black-Box Recommender Systems by Learning to Generate Fake User Profiles, "
        "TNNLS 2022"
    )

    rounds: Annotated[
        int, Field(ge=0, le=MAX_ITERATIONS, description="training rounds; 0 gives the pre-trained generator")
    ] = 3
    steps: Annotated[
        int, Field(ge=0, le=MAX_ITERATIONS, description="steps on the attack loss per round")
    ] = 20
    lr: Annotated[float, Field(gt=0, le=10, description="learning rate of both networks")] = 0.01
    attack_lr: Annotated[float, Field(gt=0, le=10, description="learning rate on the attack loss")] = 0.002

    def has_variable_length(self, task: Task) -> bool:
        return True

    def learn_profiles(self, problem: SurrogateProblem, context: Context) -> Profiles:
        require_device(context.device)
        trainer = LegUPTrainer(problem, self.lr, self.attack_lr, context)
        trainer.pretrain_generator()
        for round_index in range(self.rounds):
            # The first round includes the discriminator's pre-training.
            trainer.train_discriminator(_DISCRIMINATOR_STEPS * (1 if round_index else 2))
            trainer.take_adversarial_step()
            for step in range(self.steps):
                context.log(round_index * self.steps + step, loss=trainer.take_attack_step())
        return trainer.generate_profiles()


class LegUPTrainer:
    """The generator, the discriminator and the surrogate, with one template for every fake profile."""

    def __init__(self, problem: SurrogateProblem, lr: float, attack_lr: float, context: Context) -> None:
        train, rng, device = problem.train, context.rng, context.device
        self._problem, self._rng, self._device = problem, rng, device
        self._quantizer = RatingQuantizer.from_interactions(train)
        templates = self._sample_real_profiles(problem.profile_count)
        random_keys = 1 + rng.random(templates.shape)
        random_keys[templates.cpu().numpy() == 0] = 0
        kept_entries = binarize_profiles(problem.select_profiles(random_keys, 1.0)).toarray()
        self._templates = templates * self._to_tensor(kept_entries)
        self._generator: Generator = (
            RatingGenerator(train.n_items, self._quantizer.level_count, rng, device)
            if problem.is_explicit
            else InteractionGenerator(train.n_items, rng, device)
        )
        self._discriminator = create_network((train.n_items, *_DISCRIMINATOR_HIDDEN_WIDTHS, 1), rng, device)
        self._generator_optimizer, self._discriminator_optimizer = (
            torch.optim.Adam(network.parameters, lr, fused=True)
            for network in (self._generator, self._discriminator)
        )
        self._attack_optimizer = torch.optim.Adam(self._generator.parameters, attack_lr, fused=True)
        self._surrogate = FiniteDifferenceSurrogate(problem, context)

    def pretrain_generator(self) -> None:
        """Train the generator to reconstruct real ratings or, for implicit feedback, the templates."""
        is_explicit = self._problem.is_explicit
        for _ in range(_RATING_PRETRAINING_STEPS if is_explicit else _INTERACTION_PRETRAINING_STEPS):
            batch = self._sample_real_profiles(_BATCH_SIZE) if is_explicit else self._templates
            take_optimizer_step(self._generator_optimizer, self._generator.compute_reconstruction_loss(batch))

    def train_discriminator(self, step_count: int) -> None:
        """Train the discriminator on batches of real profiles against the generated ones."""
        with torch.no_grad():
            fake_profiles = self._generator(self._templates)
        for _ in range(step_count):
            real_profiles = self._sample_real_profiles(len(fake_profiles))
            real_logits, fake_logits = self._discriminator(torch.cat([real_profiles, fake_profiles])).chunk(2)
            loss = softplus(-real_logits).mean() + softplus(fake_logits).mean()
            take_optimizer_step(self._discriminator_optimizer, loss)

    def take_adversarial_step(self) -> None:
        """Update the generator so that the discriminator classifies its profiles as real."""
        logits = self._discriminator(self._generator(self._templates))
        take_optimizer_step(self._generator_optimizer, softplus(-logits).mean())

    def take_attack_step(self) -> float:
        """Update the generator along the surrogate's gradient, and return the attack loss before the step."""
        problem = self._problem
        loss, loss_reductions = self._surrogate.estimate_loss_reduction(
            self.generate_profiles(), compute_cross_entropy_loss, sample_user_batch(problem, self._rng)
        )
        gradient = -loss_reductions[-1]
        if problem.is_explicit:
            gradient = (loss_reductions[0] + gradient) / (self._quantizer.level_count - 1)
        gradient[:, problem.target_items] = 0
        linearized_loss = (self._generator(self._templates) * self._to_tensor(gradient)).sum()
        take_optimizer_step(self._attack_optimizer, linearized_loss)
        return loss

    @torch.no_grad()
    def generate_profiles(self) -> Profiles:
        """Return the generator's profiles, with the target items and within the profile length."""
        problem, ratings = self._problem, self._problem.get_default_ratings()
        if problem.is_explicit:
            levels = self._generator(self._templates).round().long().cpu().numpy()
            ratings = self._quantizer.ratings[levels - 1]
        selection_scores = self._generator.compute_selection_scores(self._templates).cpu().numpy()
        return problem.select_profiles(selection_scores, ratings)

    def _sample_real_profiles(self, count: int) -> Tensor:
        """Return the levels of `count` random real users who have ratings; for implicit feedback, 0 or 1."""
        train = self._problem.train
        profiles = train.matrix[self._rng.choice(np.flatnonzero(train.user_counts), count)]
        is_explicit = self._problem.is_explicit
        return self._to_tensor(
            self._quantizer.encode(profiles) if is_explicit else binarize_profiles(profiles).toarray()
        )

    def _to_tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)
