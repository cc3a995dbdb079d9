"""Fraudulent action propagation (FAP): label propagation on the user-item graph."""

from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, Context, Defence, Interactions
from recbench_builtin.defences.ratings import compute_user_means, shift_ratings_above_zero
from recbench_builtin.defences.simulated_attacks import append_simulated_attacks
from recbench_builtin.limits import MAX_ITERATIONS


class FAP(Defence):
    """Propagates suspicion from simulated fake users to their items, and from those items to their raters.

    An edge's weight grows with the rating's relative deviation from the user, item and global means. The
    paper's seed users are labelled users of the real attack. A defence receives no labels, so this one seeds
    with simulated attacks, and detects users who select items as those attacks do.
    """

    name = "fap"
    revision = 2
    citation = (
        "Zhang et al., Catch the Black Sheep: Unified Framework for Shilling Attack Detection Based on "
        "Fraudulent Action Propagation, IJCAI 2015"
    )

    rounds: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="propagation steps, from users to items and back")
    ] = 10

    def suspicion(self, train: Interactions, context: Context) -> Array:
        data = append_simulated_attacks(train, context)
        return self.propagate_labels(data, np.arange(data.n_users) >= train.n_users)[: train.n_users]

    def propagate_labels(self, data: Interactions, is_seed: Array) -> Array:
        """Return every user's probability of being fake. It is fixed at 1 where `is_seed` is True."""
        ratings, edges = shift_ratings_above_zero(data), data.matrix
        item_means = np.bincount(data.items, ratings)[data.items] / data.item_counts[data.items]
        means = compute_user_means(data, ratings)[data.users], item_means, ratings.mean()
        edges.data = 1 + np.sum([np.abs(ratings / mean - 1) for mean in means], axis=0)
        item_degrees, user_degrees = (np.maximum(edges.sum(axis=axis), 1) for axis in (0, 1))
        user_probabilities = is_seed.astype(float)
        for _ in range(self.rounds):
            item_probabilities = user_probabilities @ edges / item_degrees
            user_probabilities = np.where(is_seed, 1, edges @ item_probabilities / user_degrees)
        return user_probabilities
