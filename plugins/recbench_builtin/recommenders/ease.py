"""A linear autoencoder with a closed form."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from recbench import Array, Context, Interactions, Range, Recommender, SearchSpace
from recbench_builtin.numerics.ridge import ROWS_PER_BLOCK, RidgeInverse
from recbench_builtin.numerics.sample_weights import create_root_weight_matrix


class EASE(Recommender):
    """Predicts each item from a user's other items, by ridge regression.

    The weights B minimise |X - XB|^2 + `reg` |B|^2 with a zero diagonal. It inverts a dense matrix with a
    row for each item, or for each user if those are fewer.

    With sample weights, B is fitted to their square roots in place of X, so a weight that is constant over a
    user multiplies that user's squared errors. Users are still scored from their whole, unweighted histories.
    """

    name = "ease"
    revision = 1
    honours_sample_weights = True
    citation = "Steck, Embarrassingly Shallow Autoencoders for Sparse Data, WWW 2019"
    search_space: ClassVar[SearchSpace] = {"reg": Range(1.0, 100_000.0, log=True)}

    reg: Annotated[float, Field(gt=0, description="L2 penalty on the weights")] = 750.0

    def memory_needed(self, train: Interactions) -> int:
        # The clean model, and a new one in both float64 and float32 during the conversion.
        gram_size, other_size = sorted((train.n_users, train.n_items))
        return 16 * gram_size**2 + 8 * ROWS_PER_BLOCK * other_size

    def fit(self, train: Interactions, context: Context) -> None:
        self._interactions = train.binary.astype(np.float32)
        self._is_weighted = train.weights is not None
        matrix = create_root_weight_matrix(train) if self._is_weighted else self._interactions
        self._inverse = RidgeInverse(matrix, self.reg)

    def scores(self, users: Array) -> Array:
        histories, inverse = self._interactions[users], self._inverse
        projections = inverse.project_matrix(histories) if self._is_weighted else inverse.project_rows(users)
        return np.asarray(histories.toarray() - projections / inverse.diagonal)
