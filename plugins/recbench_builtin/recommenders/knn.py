"""Item-based and user-based nearest neighbours on implicit feedback."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from recbench import Array, Context, Interactions, Range, Recommender, SearchSpace
from recbench_builtin.limits import MAX_COUNT
from recbench_builtin.numerics.neighbours import divide_by_row_maxima, find_nearest_neighbours
from recbench_builtin.numerics.sample_weights import create_root_weight_matrix
from recbench_builtin.numerics.sparse_kernels import CsrMatrix

NeighbourCount = Annotated[int, Field(gt=0, le=MAX_COUNT, description="number of neighbours")]
Shrinkage = Annotated[
    float, Field(ge=0, description="added to the cosine's denominator, to discount small overlaps")
]
_SHRINKAGES: list[str | float | None] = [0, 1, 3, 10, 30, 100]
# The clean model, and a new one with its temporary copies.
_BYTES_PER_NEIGHBOUR = 40


class _SparseProductModel(Recommender):
    """A model whose scores are the rows of a product of two sparse matrices."""

    def scores(self, users: Array) -> Array:
        left, right = self._operands
        return CsrMatrix(left[users]).multiply_sparse(right)

    def _set_operands(self, left: Any, right: Any) -> None:
        self._operands = left.tocsr(), CsrMatrix(right)


class ItemKNN(_SparseProductModel):
    """Scores an item by its cosine similarity to the user's items, summed over its `k` nearest neighbours.

    The paper keeps the neighbours of each rated item. Keeping the candidate's, as most libraries do, gives
    far fewer items a score of zero. The cosine is asymmetric, as Aiolli proposes (RecSys 2013): an `alpha`
    below 0.5 favours popular candidates. The defaults were chosen on validation data.

    With sample weights, the cosines are those of the weights' square roots, so a user with a constant weight
    of 2 counts as two users. Users are still scored from their whole, unweighted histories.
    """

    name = "item-knn"
    revision = 2
    honours_sample_weights = True
    citation = "Deshpande and Karypis, Item-Based Top-N Recommendation Algorithms, ACM TOIS 22(1), 2004"
    search_space: ClassVar[SearchSpace] = {
        "k": Range(5, 1000, log=True),
        "shrink": _SHRINKAGES,
        "alpha": Range(0.1, 0.7),
    }

    k: NeighbourCount = 50
    shrink: Shrinkage = 0.0
    alpha: Annotated[
        float, Field(ge=0, le=1, description="exponent of the candidate's popularity; 0.5: the plain cosine")
    ] = 0.3

    def memory_needed(self, train: Interactions) -> int:
        return _BYTES_PER_NEIGHBOUR * train.n_items * min(self.k, train.n_items)

    def fit(self, train: Interactions, context: Context) -> None:
        interactions = train.binary.astype(np.float32)
        matrix = interactions if train.weights is None else create_root_weight_matrix(train)
        neighbours = find_nearest_neighbours(matrix.T, self.k, self.shrink, self.alpha)
        self._set_operands(interactions, neighbours.T)


class UserKNN(_SparseProductModel):
    """Scores an item by which of the user's `k` nearest users rated it, weighted by cosine similarity.

    The paper counts those users, without weights.

    With sample weights, a user's whole, unweighted history is compared with the other users' weights. The
    neighbours are those whose cosine times largest weight is highest, and each adds its cosine times its
    weight for the item.
    """

    name = "user-knn"
    revision = 1
    honours_sample_weights = True
    citation = "Sarwar et al., Analysis of Recommendation Algorithms for E-Commerce, EC 2000"
    search_space: ClassVar[SearchSpace] = {"k": Range(5, 1000, log=True), "shrink": _SHRINKAGES}

    k: NeighbourCount = 50
    shrink: Shrinkage = 0.0

    def memory_needed(self, train: Interactions) -> int:
        return _BYTES_PER_NEIGHBOUR * train.n_users * min(self.k, train.n_users)

    def fit(self, train: Interactions, context: Context) -> None:
        interactions = train.binary.astype(np.float32)
        weights = None if train.weights is None else train.weighted
        neighbours = find_nearest_neighbours(interactions, self.k, self.shrink, candidates=weights)
        # A similarity includes the neighbour's largest weight.
        self._set_operands(neighbours, interactions if weights is None else divide_by_row_maxima(weights))
