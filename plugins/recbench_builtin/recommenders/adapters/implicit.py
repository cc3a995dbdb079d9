"""The models of the library implicit."""

import warnings
from typing import Annotated

import numpy as np
import scipy.sparse as sp
from pydantic import Field

from recbench import Array, Context, Interactions, Range, SearchSpace
from recbench_builtin.recommenders.adapters.library import FeedbackMode, LibraryModel, draw_seed

_MODULES = {
    "AlternatingLeastSquares": "als",
    "BayesianPersonalizedRanking": "bpr",
    "LogisticMatrixFactorization": "lmf",
    "CosineRecommender": "nearest_neighbours",
    "TFIDFRecommender": "nearest_neighbours",
    "BM25Recommender": "nearest_neighbours",
}
_MODELS: dict[str, tuple[str, FeedbackMode]] = {
    name: (f"implicit.{module}", "binary ranking" if module == "bpr" else "weighted implicit")
    for name, module in _MODULES.items()
}
_FACTORS = Range(16, 256, log=True)
_NEIGHBOUR_COUNT = Range(5, 1000, log=True)
_SEARCH_SPACES: dict[str, SearchSpace] = {
    "AlternatingLeastSquares": {
        "factors": _FACTORS,
        "regularization": Range(0.01, 1000.0, log=True),
        "alpha": Range(0.1, 100.0, log=True),
    },
    "BayesianPersonalizedRanking": {
        "factors": _FACTORS,
        "learning_rate": Range(0.002, 0.1, log=True),
        "regularization": Range(0.0001, 0.1, log=True),
    },
    "LogisticMatrixFactorization": {
        "factors": Range(8, 128, log=True),
        "learning_rate": Range(0.1, 2.0, log=True),
        "regularization": Range(0.1, 50.0, log=True),
    },
    "CosineRecommender": {"K": _NEIGHBOUR_COUNT},
    "TFIDFRecommender": {"K": _NEIGHBOUR_COUNT},
    "BM25Recommender": {"K": _NEIGHBOUR_COUNT, "K1": Range(0.1, 100.0, log=True), "B": Range(0.0, 1.0)},
}


class Implicit(LibraryModel):
    """A model of the library implicit, with its parameters: implicit:model=BM25Recommender,K=50."""

    name = "implicit"
    revision = 2
    citation = "Frederickson, implicit, github.com/benfred/implicit"
    libraries = ("implicit",)
    models = _MODELS
    search_spaces = _SEARCH_SPACES

    model: Annotated[str, Field(description=", ".join(_MODULES))] = "AlternatingLeastSquares"

    def fit(self, train: Interactions, context: Context) -> None:
        library_model = self.build_model(random_state=draw_seed(context), num_threads=1, use_gpu=False)
        matrix = sp.csr_matrix(self.get_training_matrix(train, context), dtype=np.float32)
        matrix.eliminate_zeros()  # an item whose weights are all 0 would have NaN similarities
        with warnings.catch_warnings():
            # The warning is about a matrix that the library creates itself.
            warnings.filterwarnings("ignore", "Method expects CSR input")
            library_model.fit(matrix, show_progress=False)
        if hasattr(library_model, "similarity"):
            self._left_operand, self._right_operand = matrix, library_model.similarity
        else:
            self._left_operand, self._right_operand = library_model.user_factors, library_model.item_factors.T

    def scores(self, users: Array) -> Array:
        scores = self._left_operand[users] @ self._right_operand
        return np.asarray(scores if isinstance(scores, np.ndarray) else scores.toarray())
