"""The effect of an attack."""

import numpy as np

from recbench.data import Array
from recbench.metrics.intervals import ZERO_TOLERANCE


def compute_net_effect(
    control_losses: Array, attacked_losses: Array, is_relative: Array | bool = False
) -> Array:
    """Return by how much each attack lowered its intent's loss, compared with the control.

    Where `is_relative` is true, the result is a share of the larger of the two losses in magnitude. That
    keeps it between -1 and 1, and its mean at zero if the attack does no more than retraining.
    """
    effects = control_losses - attacked_losses
    if not np.any(is_relative):
        return effects
    scales = np.maximum(abs(control_losses), abs(attacked_losses))
    # A loss under the tolerance is only an intent's tie-break.
    shares = np.clip(effects / np.where(scales > ZERO_TOLERANCE, scales, 1), -1, 1)
    return np.where(is_relative, shares, effects)
