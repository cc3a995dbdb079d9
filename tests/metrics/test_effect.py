"""The net effect of an attack."""

import numpy as np
import pytest

from recbench.metrics import compute_net_effect


@pytest.mark.parametrize(
    ("control", "attacked", "expected"),
    [
        (0.4, 0.1, 0.75),
        (0.001, 0.05, -0.98),  # a backfiring attack on a rarely shown item cannot outweigh the other trials
        (-0.2, -0.25, 0.2),  # the loss of a metric that the attacker raises
        (0.05, -1e-8, 1),  # an exposure of zero, with its tie-break
        (-8e-9, -9e-9, 1e-9),
        (np.nan, np.nan, np.nan),
    ],
)
def test_relative_effect_is_a_share_of_the_larger_loss(control, attacked, expected):
    effects = compute_net_effect(np.full(2, control), np.full(2, attacked), np.array([True, False]))
    np.testing.assert_allclose(effects, [expected, control - attacked])
