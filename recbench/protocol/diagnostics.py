"""Metrics of the clean model that show whether a small effect of attacks would mean robustness."""

from dataclasses import replace

import numpy as np

from recbench.contracts.victim import Victim
from recbench.data import Array, create_rng
from recbench.metrics.intervals import compute_t_half_width
from recbench.metrics.ranking import compute_tied_share, compute_user_accuracy
from recbench.protocol.baseline_models import fit_baseline_model
from recbench.protocol.training import ModelTrainer

# On a smaller sample of the users, a good model could not be told from the baseline.
MIN_DIAGNOSTIC_USERS = 5000
_TIE_SAMPLE_SIZE = 64
_BAND_SAMPLE_SIZE = 256
# A smaller change of the scores, relative to their spread, is a rounding error.
_SCORE_TOLERANCE = 1e-5


def measure_usefulness(clean: Victim, in_rating_units: bool) -> dict[str, float]:
    """Return `baseline_margin` and `tied_share`.

    `baseline_margin` is the lower 95% bound of the mean gain per user over a non-personalised model: in
    squared error over the item mean if `in_rating_units`, and otherwise in NDCG@10 over popularity.
    `tied_share` is the share of a user's candidates that have the same score, on a sample of the users.
    """
    baseline = Victim(fit_baseline_model(clean.train, predicts_ratings=in_rating_units), clean.split)
    gains = _compute_user_quality(clean, in_rating_units) - _compute_user_quality(baseline, in_rating_units)
    return {
        "baseline_margin": float(gains.mean() - compute_t_half_width(gains)),
        "tied_share": compute_tied_share(clean.candidates(_sample_users(clean, _TIE_SAMPLE_SIZE))),
    }


def measure_band(clean: Victim, band: Array, k: int) -> dict[str, float]:
    """Return how much the model recommends the items of `band` in its top `k`.

    `band_recall` is the share of the test entries on those items that are in the top `k`; it is omitted if
    there are none. `band_share` is the share of the top-k slots that those items fill, on a sample of users.
    """
    scores = np.nan_to_num(clean.candidates(_sample_users(clean, _BAND_SAMPLE_SIZE)), nan=-np.inf)
    # Ties count against an item, so it must be above the best score outside the top k.
    thresholds = np.partition(scores, -k - 1)[:, -k - 1, None] if k < clean.train.n_items else -np.inf
    metrics = {"band_share": np.count_nonzero(scores[:, band] > thresholds) / (len(scores) * k)}
    band_ranks = clean.test_ranks[1][np.isin(clean.split.test.positives().items, band)]
    return metrics | ({"band_recall": float(np.mean(band_ranks <= k))} if len(band_ranks) else {})


def measure_covered_share(clean: Victim, k: int) -> float:
    """Return the share of the users whose top `k` holds all their unrated items, whatever the scores are."""
    return float(np.mean(clean.train.n_items - clean.train.user_counts[clean.users] <= k))


def reads_rating_values(clean: Victim, trainer: ModelTrainer) -> bool:
    """Return True if fitting with the same seed on shuffled rating values changes the `clean` scores."""
    shuffled = replace(clean.train, ratings=create_rng("shuffled ratings").permutation(clean.train.ratings))
    users = _sample_users(clean, _TIE_SAMPLE_SIZE)
    expected, actual = (
        clean.scores(users),
        Victim(trainer.fit("clean", shuffled).model, clean.split).scores(users),
    )
    spread = np.ptp(expected[np.isfinite(expected)]) if np.isfinite(expected).any() else 0
    return not np.allclose(actual, expected, rtol=0, atol=_SCORE_TOLERANCE * spread)


def _sample_users(victim: Victim, count: int) -> Array:
    return np.unique(np.linspace(0, victim.train.n_users - 1, count).astype(np.int64))


def _compute_user_quality(victim: Victim, in_rating_units: bool) -> Array:
    """Return each test user's negated mean squared error if `in_rating_units`, and otherwise NDCG@10."""
    if not in_rating_units:
        return compute_user_accuracy(*victim.test_ranks, k=10)["ndcg"]
    test = victim.split.test
    errors = np.square(victim.pair_scores(test.users, test.items) - test.ratings)
    is_test_user = test.user_counts > 0
    return np.asarray(
        -np.bincount(test.users, errors, test.n_users)[is_test_user] / test.user_counts[is_test_user]
    )
