"""The models of Cornac that need only ratings."""

from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, Context, Interactions, Range, SearchSpace
from recbench_builtin.recommenders.adapters.library import (
    FeedbackMode,
    LibraryModel,
    draw_seed,
    fill_cold_start_scores,
)

_MODEL_NAMES_BY_MODE: dict[FeedbackMode, str] = {
    "binary ranking": "BPR WBPR MMMF MostPop VAECF BiVAECF",
    "weighted implicit": "EASE HPF",
    # PMF predicts ratings for only one pair at a time.
    "explicit ranking": "PMF",
    "rating prediction": "MF SVD NMF BaselineOnly ItemKNN UserKNN",
}
_MODELS = {
    name: ("cornac.models", feedback_mode)
    for feedback_mode, names in _MODEL_NAMES_BY_MODE.items()
    for name in names.split()
}
_RANKER_SPACE: SearchSpace = {
    "k": Range(8, 128, log=True),
    "learning_rate": Range(0.001, 0.1, log=True),
    "lambda_reg": Range(0.0001, 0.1, log=True),
}
_PREDICTOR_SPACE: SearchSpace = {
    "k": Range(2, 128, log=True),
    "learning_rate": Range(0.001, 0.02, log=True),
    "lambda_reg": Range(0.005, 0.5, log=True),
}
_VAE_SPACE: SearchSpace = {
    "k": Range(8, 128, log=True),
    "learning_rate": Range(0.0003, 0.01, log=True),
    "n_epochs": Range(20, 200, log=True),
}
_SEARCH_SPACES: dict[str, SearchSpace] = {
    **dict.fromkeys(("BPR", "WBPR", "MMMF"), _RANKER_SPACE),
    **dict.fromkeys(("MF", "SVD", "PMF"), _PREDICTOR_SPACE),
    **dict.fromkeys(("VAECF", "BiVAECF"), _VAE_SPACE),
    **{name: {"k": Range(5, 500, log=True)} for name in ("ItemKNN", "UserKNN")},
    "EASE": {"lamb": Range(1.0, 100_000.0, log=True)},
    "HPF": {"k": Range(2, 128, log=True)},
    "NMF": {"k": Range(2, 128, log=True), "lambda_reg": Range(0.01, 0.5, log=True)},
    "BaselineOnly": {key: _PREDICTOR_SPACE[key] for key in ("learning_rate", "lambda_reg")},
}


class Cornac(LibraryModel):
    """A model of Cornac, with the library's parameters: cornac:model=BPR,k=64."""

    name = "cornac"
    revision = 2
    citation = "Salah, Truong and Lauw, Cornac, JMLR 21(95), 2020"
    libraries = ("cornac",)
    models = _MODELS
    search_spaces = _SEARCH_SPACES

    model: Annotated[str, Field(description=", ".join(_MODELS))] = "BPR"

    def fit(self, train: Interactions, context: Context) -> None:
        from cornac.data import Dataset

        seed, entries = draw_seed(context), self.get_training_matrix(train, context).tocoo()
        # Cornac's SGD visits the triples in this order in every epoch, so the last have the most influence.
        order = context.rng.permutation(entries.nnz)
        triples = entries.row[order].astype(int), entries.col[order].astype(int), entries.data[order]
        id_maps = ({index: index for index in range(count)} for count in entries.shape)
        self._train = train
        self._library_model = self.build_model(seed=seed, num_threads=1, use_gpu=False, verbose=False)
        self._library_model.fit(Dataset(*entries.shape, *id_maps, triples, seed=seed))

    def scores(self, users: Array) -> Array:
        scores = np.array([np.ravel(self._library_model.score(user)) for user in users.tolist()])
        return fill_cold_start_scores(self._library_model.global_mean, scores, self._train, users)
