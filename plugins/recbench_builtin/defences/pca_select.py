"""PCASelectUsers: unsupervised detection by variable selection with principal component analysis."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.sparse.linalg import LinearOperator, eigsh

from recbench import Array, Context, Defence, Interactions
from recbench_builtin.defences.ratings import shift_ratings_above_zero


class PCASelect(Defence):
    """Removes the users whose ratings contribute least to the main patterns of taste.

    Those have the smallest loadings on the first principal components of the user correlations.

    A user is a variable with one value per item, which is 0 for a missing rating. No labels are needed. The
    paper flags the true number of fake users; this detector flags the share `remove`.
    """

    name = "pca-select"
    revision = 2
    citation = (
        "Mehta and Nejdl, Unsupervised Strategies for Shilling Detection and Robust Collaborative "
        "Filtering, User Modeling and User-Adapted Interaction 19, 2009"
    )

    components: Annotated[
        int, Field(gt=0, le=1000, description="number of components whose squared loadings are summed")
    ] = 3

    def suspicion(self, train: Interactions, context: Context) -> Array:
        ratings = train.matrix
        ratings.data = shift_ratings_above_zero(train)
        row_means = ratings.sum(axis=1) / train.n_items
        centred_norms = np.sqrt((ratings.power(2).sum(axis=1) - train.n_items * row_means**2).clip(0))
        inverse_norms = 1 / np.where(centred_norms > 1e-6, centred_norms, np.inf)

        def multiply_by_correlations(vector: Array) -> Array:
            """Multiply by the users x users correlation matrix, without materialising it."""
            scaled = inverse_norms * vector
            centring_term = train.n_items * row_means * (row_means @ scaled)
            return np.asarray(inverse_norms * (ratings @ (scaled @ ratings) - centring_term))

        component_count = min(self.components, int(np.count_nonzero(inverse_norms)) - 1)
        if component_count < 1:
            return np.zeros(train.n_users)
        operator = LinearOperator((train.n_users, train.n_users), multiply_by_correlations, dtype=np.float64)
        loadings = eigsh(operator, component_count, v0=context.rng.normal(size=train.n_users))[1]
        return np.where(train.user_counts > 0, -np.square(loadings).sum(axis=1), -np.inf)
