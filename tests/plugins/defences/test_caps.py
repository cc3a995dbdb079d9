from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import recbench
import support
from recbench import Context
from recbench_builtin.defences.caps import CapProfileLength, CapWeights

TRAIN = recbench.load_split(support.SMALL_DATASET).train
# The users have 1, 2, 0, 3 and 6 entries.
COUNTS = support.create_interactions(
    [
        [4, None, None, None, None, None],
        [1, 2, None, None, None, None],
        [None] * 6,
        [1, 1, 1000, None, None, None],
        [1, 2, 3, 4, 4, 2],
    ]
)


class WeightAwareRecommender(support.SpyRecommender):
    honours_sample_weights = True


class ValueReadingRecommender(support.SpyRecommender):
    reads_weights = True


def compute_weights(defence, train, seed="0"):
    return defence.compute_weights(train, Context(train, seed))


def get_fitted_data(defence, model, train):
    backbone = SimpleNamespace(model=model, fit=lambda data: data)
    return defence.fit_model(backbone, train, Context(train))


def test_length_cap_keeps_latest_entries():
    train = replace(TRAIN, timestamps=np.random.default_rng(0).permutation(len(TRAIN)))
    weights = compute_weights(CapProfileLength(length=12), train)
    assert set(weights) == {0, 1}
    for user in range(train.n_users):
        is_user = train.users == user
        assert sorted(train.timestamps[is_user & (weights == 1)]) == sorted(train.timestamps[is_user])[-12:]


@pytest.mark.parametrize(
    ("keep", "timestamps"), [("latest", None), ("latest", np.zeros(12)), ("random", np.arange(12))]
)
def test_length_cap_samples_uniformly_without_order(keep, timestamps):
    defence, train = CapProfileLength(length=3, keep=keep), replace(COUNTS, timestamps=timestamps)
    weights = np.array([compute_weights(defence, train, str(seed)) for seed in range(300)])
    assert (weights[:, :6] == 1).all() and (weights[:, 6:].sum(axis=1) == 3).all()
    np.testing.assert_allclose(weights[:, 6:].mean(axis=0), 0.5, atol=0.1)


@pytest.mark.parametrize(
    ("quantile", "expected"), [(0.5, [1, 2, 0, 2, 2]), (0.75, [1, 2, 0, 3, 3]), (1, [1, 2, 0, 3, 6])]
)
@pytest.mark.parametrize("defence_class", [CapProfileLength, CapWeights])
def test_default_cap_is_quantile_of_non_empty_profiles(defence_class, quantile, expected):
    weights = compute_weights(defence_class(quantile=quantile), COUNTS)
    np.testing.assert_allclose(np.bincount(COUNTS.users, weights), expected)


def test_weight_cap_ignores_values_that_model_does_not_read():
    data = get_fitted_data(CapWeights(total=1.5), WeightAwareRecommender(), COUNTS)
    assert data.weights.tolist() == [1] + [0.75] * 2 + [0.5] * 3 + [0.25] * 6
    np.testing.assert_array_equal(data.ratings, COUNTS.ratings)


def test_weight_cap_clips_values_then_scales_totals():
    # The 75% quantile of the values is 4. The clipped totals are 4, 3, 6 and 16, so their quantile is 6.
    data = get_fitted_data(CapWeights(quantile=0.75), ValueReadingRecommender(), COUNTS)
    expected = [4, 1, 2, 1, 1, 4, *np.array([1, 2, 3, 4, 4, 2]) * 6 / 16]
    np.testing.assert_allclose(data.ratings, expected)
    assert data.weights is None and data.scale.is_valid(data.ratings).all()


def test_scaled_values_remain_positive_feedback():
    train = replace(COUNTS, positive_from=3)
    data = get_fitted_data(CapWeights(total=1), ValueReadingRecommender(), train).positives()
    np.testing.assert_allclose(data.ratings, [1, 1, 3 / 11, 4 / 11, 4 / 11])


def test_weight_cap_accepts_values_that_are_all_zero():
    train = support.create_interactions([[0, 0], [0, None]])
    assert get_fitted_data(CapWeights(), ValueReadingRecommender(), train).ratings.tolist() == [0] * 3


@pytest.mark.parametrize("retrain", ["fresh", "warm"])
def test_weight_cap_bounds_every_defended_fit(run, spy_calls, retrain):
    trials = run(recommenders=WeightAwareRecommender, defences="cap-weights:total=10", retrain=retrain)
    assert trials.status.tolist() == ["ok"]
    attacked = spy_calls[-1]["train"]
    assert attacked.n_users == TRAIN.n_users + 8
    np.testing.assert_allclose(attacked.weighted.sum(axis=1), np.minimum(attacked.user_counts, 10))


def test_only_length_cap_applies_to_model_without_weights(run):
    trials = run(defences=["cap-profile-length", "cap-weights"]).set_index("defence")
    assert trials.status.to_dict() == {"cap-profile-length": "ok", "cap-weights": "skipped"}
    assert "noisy ignores weights" in trials.reason["cap-weights"]
