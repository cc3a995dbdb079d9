"""Supervised detection from the generic profile features of Burke et al."""

from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, Interactions
from recbench_builtin.defences.ratings import compute_user_means
from recbench_builtin.defences.supervised import SupervisedDetector
from recbench_builtin.numerics.neighbours import find_nearest_neighbours


class ProfileFeatures(SupervisedDetector):
    """Classifies users by how their profiles deviate from the others, after training on simulated attacks.

    The features are RDMA, WDMA, DegSim and length variance. RDMA is a user's mean absolute deviation from the
    item means, with every term divided by the item's rating count. WDMA divides by the squared count. DegSim
    is the mean correlation with the nearest users.

    The paper uses k-nearest neighbours, on these and on attack-specific features. This detector uses logistic
    regression. Its correlation imputes a missing rating with the user's mean, and is the cosine similarity on
    data without ratings.
    """

    name = "profile-features"
    revision = 2
    citation = (
        "Burke, Mobasher, Williams and Bhaumik, Classification Features for Attack Detection in "
        "Collaborative Recommender Systems, KDD 2006"
    )

    neighbours: Annotated[int, Field(gt=0, le=10_000, description="number of nearest users in DegSim")] = 25

    def compute_features(self, data: Interactions) -> Array:
        rdma, wdma, deg_sim, length_variance = self.compute_statistics(data).T
        # RDMA and WDMA span orders of magnitude. The offset keeps the logarithm of 0 finite.
        log_rdma, log_wdma = (np.log(values + 1e-3 * values.mean() + 1e-30) for values in (rdma, wdma))
        return np.column_stack([log_rdma, log_wdma, deg_sim, length_variance])

    def compute_statistics(self, data: Interactions) -> Array:
        """Return an array of users x (RDMA, WDMA, DegSim, length variance)."""
        deviations = np.abs(data.ratings - data.item_means[data.items])
        rating_counts = data.item_counts[data.items]
        centred_ratings = data.matrix
        if data.has_ratings:
            centred_ratings.data = data.ratings - compute_user_means(data, data.ratings)[data.users]
        length_deviations = data.user_counts - data.user_counts.mean()
        return np.column_stack(
            [
                compute_user_means(data, deviations / rating_counts),
                compute_user_means(data, deviations / rating_counts**2.0),
                find_nearest_neighbours(centred_ratings, self.neighbours).sum(axis=1) / self.neighbours,
                np.abs(length_deviations) / (length_deviations @ length_deviations / data.n_users or 1),
            ]
        )
