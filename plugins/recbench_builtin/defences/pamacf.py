"""PamaCF and VAT: adversarial training with a perturbation radius for each user."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import expit

from recbench import Array, TripleBatch
from recbench_builtin.defences.robust_training import LossDefence
from recbench_builtin.numerics.robust_losses import BatchGeometry

_MIN_DIVISOR = 1e-12


class PamaCF(LossDefence):
    """Trains against adversarial perturbations, which are larger for users with longer embeddings.

    It adds the BPR loss at vectors that are each moved `eps` times 2 sigmoid(r - 1) along their gradient,
    where r is the user's squared norm over the batch's mean. With `radius=vat` (Zhang et al., RecSys 2024),
    r is the mean loss of the batch's users over this user's, so users who are fitted well move furthest.

    It departs from the authors' code in keeping the backbone's optimiser, penalty and sampling. Their code
    samples users uniformly, and a backbone samples interactions. So active users count more in the batch's
    mean norm, and VAT takes the mean of a user's losses instead of their sum. `start` is a share of the run,
    where they start in epoch 5 of 30. Their `eps` is 0.3 to 0.9. The default was chosen on validation data,
    where 0.5 already costs much accuracy on MovieLens.
    """

    name = "pamacf"
    revision = 1
    citation = (
        "Zhang et al., Understanding and Improving Adversarial Collaborative Filtering for Robust "
        "Recommendation, NeurIPS 2024"
    )

    eps: Annotated[float, Field(ge=0, le=1000, description="perturbation radius of an average user")] = 0.3
    adv_weight: Annotated[float, Field(ge=0, le=1000, description="weight of the adversarial loss")] = 1.0
    start: Annotated[
        float, Field(ge=0, lt=1, description="share of the epochs before the adversarial loss is added")
    ] = 0.15
    radius: Annotated[
        Literal["pamacf", "vat"], Field(description="scale a user's radius by vector norm, or by loss")
    ] = "pamacf"

    def compute_gradients(self, batch: TripleBatch) -> tuple[Array, Array, Array]:
        geometry = BatchGeometry(batch)
        if batch.progress < self.start:
            return geometry.compute_weighted_gradients(np.ones_like(geometry.margins))
        if self.radius == "vat":
            ratios = _compute_inverse_loss_ratios(batch.users, geometry.margins)
        else:
            squared_norms = geometry.squared_user_norms
            ratios = squared_norms / max(float(squared_norms.sum()) / len(squared_norms), _MIN_DIVISOR)
        return geometry.compute_adversarial_gradients(2 * self.eps * expit(ratios - 1), self.adv_weight)


def _compute_inverse_loss_ratios(users: Array, margins: Array) -> Array:
    """Return, for each triple, the mean of the users' mean losses divided by its own user's."""
    _, user_indices, triple_counts = np.unique(users, return_inverse=True, return_counts=True)
    user_losses = np.bincount(user_indices, np.logaddexp(0, -margins)) / triple_counts
    return np.asarray(user_losses.mean() / np.maximum(user_losses, _MIN_DIVISOR), np.float32)[user_indices]
