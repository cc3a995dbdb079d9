"""Metrics of accuracy, realism and detection, with confidence intervals and significance tests.

The names below are public, for plugins to use.
"""

from recbench.metrics.effect import compute_net_effect
from recbench.metrics.intervals import Estimate, estimate_mean_over_seeds
from recbench.metrics.ranking import compute_accuracy
from recbench.metrics.realism import compute_js_divergence, compute_rating_distances

__all__ = [
    "Estimate",
    "compute_accuracy",
    "compute_js_divergence",
    "compute_net_effect",
    "compute_rating_distances",
    "estimate_mean_over_seeds",
]
