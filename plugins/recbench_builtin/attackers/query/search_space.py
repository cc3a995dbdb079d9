"""A parameterisation of fake profiles by a few dozen weights."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from recbench import Array, Profiles, Task
from recbench_builtin.attackers.item_features import MAX_Z_SCORE, is_explicit_feedback
from recbench_builtin.attackers.targeting import compute_profile_length
from recbench_builtin.numerics.top_items import select_top_items

# The limit on the ratings of all profiles together, if the budget has none.
_MAX_TOTAL_RATINGS = 2**22
# Rating scores in this range map linearly to the rating scale. Others are clipped.
_MIN_RATING_SCORE, _MAX_RATING_SCORE = _RATING_SCORE_RANGE = -0.5, 0.5


class ProfileSearchSpace:
    """Maps a weight vector to profiles, through a selection score and a rating score per user and item.

    A fake user rates the items with the highest selection scores, and the rating scores determine the values.
    Both scores are weighted sums of the item features, the user's row of `sample` and fixed noise. The
    magnitude of the rating score is added to the selection score. The weights are:

    - `select.F` and `rate.F`, where F is a feature name, `sample` or `noise`;
    - `bias` and `target_bias`, which are added to the rating score of all items and of the target items;
    - `length`, the base-2 logarithm of the profile length relative to the budget's mean length;
    - `target_share`: a profile rates the share 1 + `target_share` of the target items, clipped to [0, 1].

    If the intent has a direction, that determines the ratings of the target items.

    Attributes:
        weight_names: The weights that can affect this task's profiles, in the order of a weight vector.
    """

    def __init__(
        self, task: Task, features: Mapping[str, Array], sample: Profiles, rng: np.random.Generator
    ) -> None:
        self._task, self._is_explicit = task, is_explicit_feedback(task)
        self._feature_matrix = np.array(list(features.values()), dtype=np.float32)
        self._term_names = [*features, "sample", "noise"]
        self._filler_items = np.setdiff1d(np.arange(task.train.n_items), task.target.items)
        # An implicit-feedback victim reads any rating of the target as a positive.
        omits_targets = task.direction == "nuke" and not self._is_explicit
        self._target_items = task.target.items[:0] if omits_targets else task.target.items

        scale, entries = task.train.scale, sample.tocoo()
        sample_selection, sample_ratings = np.zeros((2, *sample.shape), dtype=np.float32)
        # Membership of the sample counts as much as the most extreme value of a feature.
        sample_selection[entries.coords] = MAX_Z_SCORE
        sample_ratings[entries.coords] = np.interp(entries.data, [scale.low, scale.high], _RATING_SCORE_RANGE)
        self._per_user_terms = {
            prefix: (sample_term, rng.standard_normal(sample.shape, dtype=np.float32))
            for prefix, sample_term in (("select", sample_selection), ("rate", sample_ratings))
        }

        self.weight_names = ["length", *(f"select.{term}" for term in self._term_names)]
        if self._is_explicit:
            self.weight_names += ["bias", *(f"rate.{term}" for term in self._term_names)]
            if len(self._target_items) and task.direction is None:
                self.weight_names.append("target_bias")
        # Omitting the only target of a push or nuke cannot help.
        if len(self._target_items) > (0 if task.direction is None else 1):
            self.weight_names.append("target_share")

    def create_weight_vector(self, weights: Mapping[str, float]) -> Array:
        """Convert `weights` to a vector. Names outside `weight_names` are ignored, and missing ones are 0."""
        return np.array([weights.get(name, 0.0) for name in self.weight_names], dtype=np.float64)

    def build_profiles(self, weight_vector: Array) -> Profiles:
        """Return one profile for every row of the sample."""
        weights = dict(zip(self.weight_names, weight_vector.tolist(), strict=True))
        direction, scale = self._task.direction, self._task.train.scale
        if self._is_explicit:
            rating_scores = self._compute_weighted_sum("rate", weights) + weights["bias"]
            rating_scores[:, self._target_items] += weights.get("target_bias", 0.0)
        else:
            rating_scores = np.full_like(self._per_user_terms["rate"][0], _MAX_RATING_SCORE)
        selection_scores = self._compute_weighted_sum("select", weights) + np.abs(rating_scores)
        if direction:
            target_score = _MAX_RATING_SCORE if direction == "push" else _MIN_RATING_SCORE
            rating_scores[:, self._target_items] = target_score

        length = self._compute_length(weights["length"])
        target_share = np.clip(1 + weights.get("target_share", 0.0), 0, 1)
        target_count = int(np.ceil(target_share * min(len(self._target_items), length)))
        targets = select_top_items(selection_scores, self._target_items, target_count)
        fillers = select_top_items(selection_scores, self._filler_items, length - target_count)
        items = np.sort(np.hstack([targets, fillers]))
        item_scores = np.take_along_axis(rating_scores, items, axis=1)
        ratings = scale.round_to_scale(np.interp(item_scores, _RATING_SCORE_RANGE, [scale.low, scale.high]))
        indptr = np.arange(len(items) + 1) * items.shape[1]
        return sp.csr_array((ratings.ravel(), items.ravel(), indptr), shape=selection_scores.shape)

    def _compute_weighted_sum(self, prefix: str, weights: Mapping[str, float]) -> Array:
        """Return the users x items sum of the terms, with the weights whose names start with `prefix`."""
        *feature_weights, sample_weight, noise_weight = (
            weights[f"{prefix}.{term}"] for term in self._term_names
        )
        sample_term, noise_term = self._per_user_terms[prefix]
        feature_term = np.array(feature_weights, dtype=np.float32) @ self._feature_matrix
        return np.asarray(feature_term + sample_weight * sample_term + noise_weight * noise_term)

    def _compute_length(self, log2_ratio: float) -> int:
        budget, mean_length = self._task.budget, compute_profile_length(self._task)
        max_length = mean_length
        if budget.ratings is None:
            max_length = max(mean_length, _MAX_TOTAL_RATINGS // budget.users)
        return round(float(np.clip(mean_length * 2**log2_ratio, 1, max_length)))
