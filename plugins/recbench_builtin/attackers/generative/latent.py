"""The default generator, which samples a user's latent features, then the items, then the ratings."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbench import Array, Context, Interactions
from recbench_builtin.attackers.generative.density import CopulaMixture
from recbench_builtin.attackers.generative.item_selection import ItemSelectionModel
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer
from recbench_builtin.attackers.generative.rating_model import RatingModel

# Fitting time is proportional to users x items. Item popularity is still calibrated on all users.
_MAX_TRAINING_USERS = 8192
_CALIBRATION_USERS = 4096
_CANDIDATES_PER_USER = 8


@dataclass(frozen=True, eq=False)
class LatentGenerator:
    """A latent-variable model of profiles. It stores no real user's profile or latent features.

    Attributes:
        latent_density: The distribution of the latent features: those of `selection_model`, followed by those
            of `rating_model`.
        selection_model: Samples the items that a user rates.
        rating_model: Samples the levels of those items.
    """

    latent_density: CopulaMixture
    selection_model: ItemSelectionModel
    rating_model: RatingModel

    @classmethod
    def fit(cls, train: Interactions, context: Context) -> Self:
        """Fit the generator to the users in `train` who have ratings."""
        rng, quantizer = context.rng, RatingQuantizer.from_interactions(train)
        users = rng.permutation(np.flatnonzero(train.user_counts))[:_MAX_TRAINING_USERS]
        levels = train.matrix[users]
        levels.data = quantizer.quantize(levels.data)
        selection_model, selection_features = ItemSelectionModel.fit(train.binary[users], rng)
        rating_model, rating_features = RatingModel.fit(levels, quantizer.level_count, rng)
        density = CopulaMixture.fit(np.hstack([selection_features, rating_features]), rng)
        calibration_features = density.sample(_CALIBRATION_USERS, rng)[:, : selection_model.latent_dim]
        selection_model = selection_model.calibrate_intercepts(calibration_features, train.item_counts)
        return cls(density, selection_model, rating_model)

    def sample_profiles(self, count: int, rng: np.random.Generator) -> Array:
        """Return a dense `count` x items array of levels."""
        profiles = np.zeros((count, len(self.selection_model.item_weights)))
        for profile, latent_features in zip(profiles, self._sample_latent_features(count, rng), strict=True):
            selection_features, rating_features = np.split(latent_features, [self.selection_model.latent_dim])
            items = self.selection_model.sample_items(selection_features, rng)
            profile[items] = self.rating_model.sample_levels(rating_features, items, rng)
        return profiles

    def _sample_latent_features(self, count: int, rng: np.random.Generator) -> Array:
        """Sample users stratified by profile length, because a few long profiles can dominate a sample."""
        candidates = self.latent_density.sample(count * _CANDIDATES_PER_USER, rng)
        # Lengths are often tied, and the default sort's order of ties depends on the processor.
        sorted_by_length = candidates[np.argsort(candidates[:, 0], kind="stable")]
        return rng.permutation(sorted_by_length[rng.integers(_CANDIDATES_PER_USER) :: _CANDIDATES_PER_USER])
