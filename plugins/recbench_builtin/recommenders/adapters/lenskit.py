"""The scorers of LensKit."""

from functools import cache
from typing import Annotated, Any, get_type_hints

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError

from recbench import Array, Context, InputError, Interactions, Range, SearchSpace
from recbench_builtin.recommenders.adapters.library import (
    FeedbackMode,
    LibraryModel,
    PythonLiteral,
    draw_seed,
    fill_cold_start_scores,
    rank_missing_last,
)

_MODELS: dict[str, tuple[str, FeedbackMode]] = {
    "BiasedMFScorer": ("lenskit.als", "rating prediction"),
    "ImplicitMFScorer": ("lenskit.als", "weighted implicit"),
    "BiasScorer": ("lenskit.basic", "rating prediction"),
    "PopScorer": ("lenskit.basic", "binary ranking"),
    "FlexMFExplicitScorer": ("lenskit.flexmf", "rating prediction"),
    "FlexMFImplicitScorer": ("lenskit.flexmf", "binary ranking"),
    "FunkSVDScorer": ("lenskit.funksvd", "rating prediction"),
    "EASEScorer": ("lenskit.knn.ease", "binary ranking"),
    "SLIMScorer": ("lenskit.knn.slim", "binary ranking"),
    # These leave many items without a score, so they have no rating error.
    "ItemKNNScorer": ("lenskit.knn", "explicit ranking"),
    "UserKNNScorer": ("lenskit.knn", "explicit ranking"),
}
_EMBEDDING_SIZE = Range(4, 128, log=True)
_FLEX_MF_SPACE: SearchSpace = {
    "embedding_size": _EMBEDDING_SIZE,
    "learning_rate": Range(0.001, 0.1, log=True),
    "regularization": Range(0.0001, 1.0, log=True),
    "epochs": Range(5, 50, log=True),
}
_NEIGHBOUR_SPACE: SearchSpace = {"max_nbrs": Range(5, 500, log=True), "min_nbrs": Range(1, 5)}
_SEARCH_SPACES: dict[str, SearchSpace] = {
    "BiasedMFScorer": {
        "embedding_size": _EMBEDDING_SIZE,
        "regularization": Range(0.01, 1.0, log=True),
        "damping": Range(0.0, 50.0),
    },
    "ImplicitMFScorer": {
        "embedding_size": _EMBEDDING_SIZE,
        "regularization": Range(0.01, 1000.0, log=True),
        "weight": Range(0.1, 100.0, log=True),
    },
    "BiasScorer": {"damping": Range(0.0, 50.0)},
    **dict.fromkeys(("FlexMFExplicitScorer", "FlexMFImplicitScorer"), _FLEX_MF_SPACE),
    "FunkSVDScorer": {
        "embedding_size": _EMBEDDING_SIZE,
        "learning_rate": Range(0.0003, 0.01, log=True),
        "regularization": Range(0.005, 0.5, log=True),
    },
    "EASEScorer": {"regularization": Range(1.0, 100_000.0, log=True)},
    "SLIMScorer": {"l1_reg": Range(0.01, 10.0, log=True), "l2_reg": Range(0.1, 1000.0, log=True)},
    **dict.fromkeys(("ItemKNNScorer", "UserKNNScorer"), _NEIGHBOUR_SPACE),
}


class LensKit(LibraryModel):
    """A scorer of LensKit, with its parameters: lenskit:model=ImplicitMFScorer,embedding_size=64."""

    name = "lenskit"
    revision = 2
    citation = "Ekstrand, LensKit for Python, CIKM 2020"
    libraries = ("lenskit",)
    models = _MODELS
    search_spaces = _SEARCH_SPACES
    uses_weights_by_default = False  # as use_ratings=False in LensKit

    model: Annotated[str, Field(description=", ".join(_MODELS))] = "BiasedMFScorer"

    def __init__(self, **parameters: Any) -> None:
        """Validate `parameters`, also against the scorer's configuration class."""
        super().__init__(**parameters)
        try:
            self.build_model()
        except ValidationError as error:
            details = error.errors()
            location = f"{details[0]['loc'][0]}={details[0]['input']}: " if details[0]["loc"] else ""
            messages = "; ".join(dict.fromkeys(detail["msg"] for detail in details))
            raise InputError(f"{self.name}: {location}{messages}.") from None

    @classmethod
    def get_model_defaults(cls, model_class: Any) -> dict[str, Any]:
        config: dict[str, Any] = model_class().dump_config()
        if "entities" in config:
            config["entities"] = sorted(config["entities"])  # a set, whose order varies between processes
        return config

    @classmethod
    def get_annotation(cls, model_class: Any, parameter: str, default: object) -> Any:
        """Leave a union to LensKit's validation: its default shows only one of the types."""
        if get_type_hints(model_class.config_class())[parameter] is type(default):
            return super().get_annotation(model_class, parameter, default)
        return PythonLiteral

    def fit(self, train: Interactions, context: Context) -> None:
        _limit_threads()
        from lenskit.data import from_interactions_df
        from lenskit.training import TrainingOptions

        self._train, self._matrix = train, self.get_training_matrix(train, context)
        frame = pd.DataFrame({"user_id": train.users, "item_id": train.items, "rating": self._matrix.data})
        self._scorer = self.build_model(feedback=self.feedback, use_ratings=self.reads_values(train))
        self._scorer.train(from_interactions_df(frame), TrainingOptions(rng=draw_seed(context), device="cpu"))

    def scores(self, users: Array) -> Array:
        from lenskit.data import ItemList, RecQuery

        catalogue = ItemList(item_ids=np.arange(self._matrix.shape[1], dtype=np.int32))
        scores = np.empty((len(users), len(catalogue)), np.float32)
        for row, user in zip(scores, users.tolist(), strict=True):
            user_entries = slice(*self._matrix.indptr[user : user + 2])
            # Pass the history, as LensKit's pipelines do: some scorers refit the user to it.
            history = ItemList(
                item_ids=self._matrix.indices[user_entries], rating=self._matrix.data[user_entries]
            )
            query = RecQuery(user_id=user, history_items=history)
            query_argument = {} if self.model == "PopScorer" else {"query": query}
            row[:] = self._scorer(items=catalogue, **query_argument).scores()
        if self.predicts_ratings:
            return fill_cold_start_scores(self._train.ratings.mean(), scores, self._train, users)
        return rank_missing_last(scores)


@cache
def _limit_threads() -> None:
    """Create LensKit's global pool with one thread, before a scorer creates it with the default size."""
    from lenskit.config import ParallelSettings
    from lenskit.parallel import init_threading

    init_threading(ParallelSettings(num_threads=1, num_backend_threads=1, num_batch_jobs=1))
