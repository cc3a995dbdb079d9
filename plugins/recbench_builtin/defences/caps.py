"""Bounds on how much one user contributes to the training data."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from recbench import Array, Backbone, Context, Defence, Interactions, Recommender, Scale
from recbench_builtin.limits import MAX_COUNT
from recbench_builtin.recommenders.adapters.library import has_negative_values


class CapProfileLength(Defence):
    """Truncates long profiles, by default to the 95th percentile of the profile lengths.

    It works on every recommender. It does not affect fake users whose profiles are shorter than the cap. The
    real users' interactions that it drops give those fake users more relative weight.
    """

    name = "cap-profile-length"
    revision = 1
    citation = "Common practice; no single publication"

    length: Annotated[
        int | None, Field(gt=0, le=MAX_COUNT, description="most interactions per user; overrides quantile")
    ] = None
    quantile: Annotated[
        float, Field(gt=0, le=1, description="quantile of the profile lengths that serves as the cap")
    ] = 0.95
    keep: Annotated[
        Literal["latest", "random"],
        Field(description="which interactions to keep; without timestamps they are always random"),
    ] = "latest"

    def compute_weights(self, train: Interactions, context: Context) -> Array:
        length = self.length or _compute_cap(train.user_counts, self.quantile)
        entries = np.flatnonzero(train.user_counts[train.users] > length)
        times = [train.timestamps[entries]] if train.timestamps is not None and self.keep == "latest" else []
        order = np.lexsort((context.rng.random(len(entries)), *times, train.users[entries]))
        # Sorting permutes the entries only within each user, so `entries` also lists the sorted positions.
        ranks_from_end = train.indptr[1:][train.users[entries]] - entries
        weights = np.ones(len(train))
        weights[entries[order]] = ranks_from_end <= length
        return weights


class CapWeights(Defence):
    """Scales down the interactions of every user whose total weight exceeds a cap.

    Each interaction weighs 1, so a profile of twice the cap gets sample weights of 0.5. Down-weighting long
    profiles gives short ones more relative weight, and fake profiles are often short.

    For a model that reads the data's values as weights, such as play counts, an interaction weighs its value.
    The values are first clipped at their own `quantile`, and the model receives the capped values. Explicit
    ratings are never changed.
    """

    name = "cap-weights"
    revision = 1
    citation = "Common practice; no single publication"

    total: Annotated[
        float | None, Field(gt=0, description="highest total weight of a user; overrides quantile for totals")
    ] = None
    quantile: Annotated[
        float, Field(gt=0, le=1, description="quantile of the users' total weights that serves as the cap")
    ] = 0.95

    def skip_reason(self, recommender: Recommender, train: Interactions) -> str | None:
        if _reads_values_as_weights(recommender, train) or "sample-weights" in recommender.capabilities():
            return None
        return f"cap-weights weights the interactions, and {recommender.name} ignores weights"

    def compute_weights(self, train: Interactions, context: Context) -> Array:
        return self._cap_totals(train, np.ones(len(train)))

    def fit_model(self, backbone: Backbone, train: Interactions, context: Context) -> Recommender:
        if not _reads_values_as_weights(backbone.model, train):
            return super().fit_model(backbone, train, context)
        data = train.positives()
        values = self._cap_totals(data, np.minimum(data.ratings, _compute_cap(data.ratings, self.quantile)))
        return backbone.fit(
            replace(data, ratings=values, scale=Scale(0, data.scale.high, None), positive_from=None)
        )

    @classmethod
    def changes_only_data(cls) -> bool:
        return True  # `fit_model` fits the backbone once, so warm starts apply

    def _cap_totals(self, train: Interactions, weights: Array) -> Array:
        """Scale `weights`, one per entry, so that no user's sum exceeds the cap."""
        totals = np.bincount(train.users, weights, train.n_users)
        cap = self.total or _compute_cap(totals, self.quantile)
        return np.asarray(weights * (cap / np.maximum(totals, cap))[train.users])


def _reads_values_as_weights(model: Recommender, train: Interactions) -> bool:
    return model.reads_weights and model.feedback == "implicit" and not has_negative_values(train)


def _compute_cap(values: Array, quantile: float) -> float:
    """Return the `quantile` of the positive `values`, without interpolation, or 1 if there are none."""
    return float(np.quantile(values[values > 0], quantile, method="inverted_cdf")) if values.any() else 1.0
