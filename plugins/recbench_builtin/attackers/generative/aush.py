"""The AUSH attack, which augments real profiles with a few generated ratings."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from recbench import Array, Context, Profiles, Task
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer
from recbench_builtin.attackers.shilling.segment import Segment
from recbench_builtin.attackers.surrogate.base import SurrogateAttacker
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.attackers.surrogate.training import take_optimizer_step
from recbench_builtin.attackers.targeting import compute_profile_length
from recbench_builtin.limits import MAX_ITERATIONS
from recbench_builtin.numerics.devices import require_device
from recbench_builtin.numerics.perceptron import Perceptron, draw_glorot_uniform, initialize_layers

_GENERATOR_HIDDEN_WIDTHS = (133, 44, 14, 4, 1)
_DISCRIMINATOR_HIDDEN_WIDTHS = (150, 150, 150)
_GENERATOR_BATCH_SIZE, _DISCRIMINATOR_BATCH_SIZE = 256, 64
_GENERATOR_DECAY, _DISCRIMINATOR_DECAY = 1e-4, 1e-5
_DISCRIMINATOR_LR = 1e-4
# The authors' networks take and return ratings of up to 5.
_MAX_RATING = 5
# The probability that the reconstruction loss includes an unrated selected item, with a target of 0.
_NEGATIVE_SAMPLING_RATE = 0.5


class AUSH(SurrogateAttacker):
    """Fillers from real profiles, and ratings of a few selected items from a generative adversarial network.

    The generator minimises the sum of three losses: an adversarial loss, the error in reconstructing the real
    user's ratings of the selected items, and the distance of those ratings from the maximum. The generated
    ratings have no effect on an implicit-feedback victim.

    The networks, losses, batch sizes and optimisers are those of the directory AUSH in the authors'
    repository, XMUDM/ShillingAttack. There are four departures. The authors select the items manually; here
    they are the top items of the target's positive raters, as in `segment`. Each network is trained on
    `steps` batches, and not for 150 epochs. The generator's layers have the authors' widths for three
    selected items, whatever `selected` is. A template may have fewer fillers than a profile has room for.
    """

    name = "aush"
    revision = 3
    citation = "Lin et al., Attacking Recommender Systems with Augmented User Profiles, CIKM 2020"

    selected: Annotated[int, Field(gt=0, le=10_000, description="number of items with generated ratings")] = 3
    steps: Annotated[int, Field(ge=0, le=MAX_ITERATIONS, description="training steps per network")] = 150
    lr: Annotated[float, Field(gt=0, description="learning rate of the generator")] = 0.01

    def has_variable_length(self, task: Task) -> bool:
        return True

    def learn_profiles(self, problem: SurrogateProblem, context: Context) -> Profiles:
        require_device(context.device)
        model = AUSHModel(problem, self.selected, context)
        discriminator_optimizer, generator_optimizer = (
            torch.optim.Adam(network.parameters, lr, weight_decay=decay, fused=True)
            for network, lr, decay in (
                (model.discriminator, _DISCRIMINATOR_LR, _DISCRIMINATOR_DECAY),
                (model.generator, self.lr, _GENERATOR_DECAY),
            )
        )
        for step in range(self.steps):
            batch = model.sample_templates(_DISCRIMINATOR_BATCH_SIZE)
            take_optimizer_step(discriminator_optimizer, *model.compute_discriminator_losses(*batch).values())
            generator_losses = model.compute_generator_losses(*model.sample_templates(_GENERATOR_BATCH_SIZE))
            take_optimizer_step(generator_optimizer, *generator_losses.values())
            loss_values = {name: loss.item() for name, loss in generator_losses.items()}
            context.log(step, loss=sum(loss_values.values()), **loss_values)

        fillers, _ = model.sample_templates(problem.profile_count)
        profiles = model.assemble_profiles(fillers, model.generate_ratings(fillers)).detach().cpu().numpy()
        level_count = model.quantizer.level_count
        levels = np.rint(profiles * level_count).astype(int).clip(1, level_count)
        # Fillers score from 1 to 2, so a profile that is too long keeps the selected items first.
        selection_scores = (profiles > 0) * (1 + context.rng.random(profiles.shape))
        selection_scores[:, model.selected_items] = 3
        return problem.select_profiles(selection_scores, model.quantizer.ratings[levels - 1])


class AUSHModel:
    """The generator and the discriminator, with their training data and losses.

    In its tensors, a rating is its level divided by the highest level, and 0 means unrated.
    """

    def __init__(self, problem: SurrogateProblem, selected_count: int, context: Context) -> None:
        train, self._rng, self._device = problem.train, context.rng, context.device
        self._train, self.quantizer = train, RatingQuantizer.from_interactions(train)
        ranked_items = Segment().select_items(problem.task)[0]
        is_eligible = np.isin(ranked_items, np.delete(problem.original_items, problem.target_items))
        self.selected_items = np.searchsorted(
            problem.original_items, ranked_items[is_eligible][:selected_count]
        )
        self._reserved_items = np.append(self.selected_items, problem.target_items)
        self._filler_count = max(problem.profile_length - len(self._reserved_items), 1)
        min_length = min(self._filler_count, compute_profile_length(problem.task), train.user_counts.max())
        self._template_users = np.flatnonzero(train.user_counts >= min_length)
        self.generator = self._create_network(*_GENERATOR_HIDDEN_WIDTHS, len(self.selected_items))
        self.discriminator = self._create_network(*_DISCRIMINATOR_HIDDEN_WIDTHS, 1)

    def sample_templates(self, count: int) -> tuple[Tensor, Tensor]:
        """Draw `count` real users with enough ratings.

        Returns:
            A random subset of every user's ratings as fillers (users x items), and the users' ratings of the
            selected items (users x selected items).
        """
        profiles = self._train.matrix[self._rng.choice(self._template_users, count)]
        real_ratings = self.quantizer.encode(profiles[:, self.selected_items]) / self.quantizer.level_count
        entries = np.flatnonzero(~np.isin(profiles.indices, self._reserved_items))
        rows = np.repeat(np.arange(count), np.diff(profiles.indptr))[entries]
        shuffled_entries = entries[np.argsort(rows + self._rng.random(len(rows)))]
        is_kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < self._filler_count
        kept_entries = shuffled_entries[is_kept]
        fillers = np.zeros(profiles.shape, np.float32)
        levels = self.quantizer.quantize(profiles.data[kept_entries])
        fillers[rows[is_kept], profiles.indices[kept_entries]] = levels / self.quantizer.level_count
        return self._to_tensor(fillers), self._to_tensor(real_ratings)

    def generate_ratings(self, fillers: Tensor) -> Tensor:
        """Return the generator's ratings of the selected items."""
        return self.generator(_MAX_RATING * fillers).sigmoid()

    def assemble_profiles(self, fillers: Tensor, selected_ratings: Tensor) -> Tensor:
        """Return `fillers` with `selected_ratings` in the columns of the selected items."""
        columns = torch.as_tensor(self.selected_items, device=self._device)
        return fillers.index_copy(1, columns, selected_ratings)

    def compute_discriminator_losses(self, fillers: Tensor, real_ratings: Tensor) -> dict[str, Tensor]:
        """Return the discriminator's cross-entropy on the real and on the generated ratings."""
        with torch.no_grad():
            fake_ratings = self.generate_ratings(fillers)
        return {
            "real": softplus(-self._compute_discriminator_logits(fillers, real_ratings)).mean(),
            "fake": softplus(self._compute_discriminator_logits(fillers, fake_ratings)).mean(),
        }

    def compute_generator_losses(self, fillers: Tensor, real_ratings: Tensor) -> dict[str, Tensor]:
        """Return the generator's three losses, by the names under which they are logged."""
        fake_ratings = self.generate_ratings(fillers)
        is_sampled = self._to_tensor(self._rng.random(tuple(real_ratings.shape))) < _NEGATIVE_SAMPLING_RATE
        loss_mask = (real_ratings > 0) | is_sampled
        return {
            "adversarial": softplus(-self._compute_discriminator_logits(fillers, fake_ratings)).mean(),
            "reconstruction": (_MAX_RATING * (fake_ratings - real_ratings) * loss_mask)
            .square()
            .sum(1)
            .mean(),
            "shilling": (_MAX_RATING * (1 - fake_ratings)).square().mean(),
        }

    def _compute_discriminator_logits(self, fillers: Tensor, selected_ratings: Tensor) -> Tensor:
        return self.discriminator(_MAX_RATING * self.assemble_profiles(fillers, selected_ratings))

    def _create_network(self, *layer_widths: int) -> Perceptron:
        """Create a perceptron that takes one input per item."""
        arrays = initialize_layers((self._train.n_items, *layer_widths), draw_glorot_uniform, self._rng)
        return Perceptron.from_arrays(arrays, torch.sigmoid, self._device)

    def _to_tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)
