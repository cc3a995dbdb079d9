"""Compares the profiles of every shilling attack with its specification."""

from dataclasses import replace

import numpy as np
import pytest

import recbench
import support
from recbench.planning.budgets import BudgetSpec
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from recbench_builtin.attackers.targeting import compute_co_occurrence

TRAIN = recbench.load_split("synthetic:users=300,items=200,ratings=9000").train
REAL_RATINGS = support.to_dense(TRAIN.matrix)
GLOBAL_MEAN = np.nanmean(REAL_RATINGS)
ITEM_COUNTS, ITEM_MEANS = np.isfinite(REAL_RATINGS).sum(axis=0), TRAIN.item_means
TARGET = int(TRAIN.by_popularity[60])
# The default share of selected items (20%), of the mean profile length.
SELECTED_COUNT = 6


def build_attacker(name):
    return resolve_selector(discover_plugins(), recbench.Attacker, name).build()


def craft_profiles(
    name, direction="push", feedback="explicit", users=(), user_count=200, items=(TARGET,), max_ratings="mean"
):
    """Return the attacker's validated profiles as a dense array, with NaN for a missing rating."""
    budget = BudgetSpec.parse(str(user_count)).to_poisoning_budget(TRAIN, max_ratings)
    task = recbench.Task(TRAIN, recbench.Target("t", items, users), direction, budget, feedback)
    profiles = build_attacker(name).craft(task, recbench.Context(TRAIN))
    return support.to_dense(budget.validate_profiles(profiles).matrix)


def mask_target(profiles):
    return np.where(np.arange(TRAIN.n_items) == TARGET, np.nan, profiles)


def find_selected_items(profiles, rating):
    """Return the items besides the target that have `rating` in every profile."""
    return np.flatnonzero((mask_target(profiles) == rating).all(axis=0)).tolist()


@pytest.mark.parametrize("name", [*support.FILLER_ATTACKERS, "clone"])
def test_target_rating_follows_direction_and_feedback_type(name):
    assert (craft_profiles(name, items=[TARGET, 3])[:, [TARGET, 3]] == 5).all()
    assert (craft_profiles(name, "nuke")[:, TARGET] == 1).all()
    assert np.isnan(craft_profiles(name, "nuke", "implicit")[:, TARGET]).all()


@pytest.mark.parametrize(
    "name", [*support.FILLER_ATTACKERS, "placebo"]
)  # a clone has the length of its source
def test_profiles_use_rating_budget(name):
    assert np.isfinite(craft_profiles(name)).sum(axis=1).mean() > 0.9 * len(TRAIN) / TRAIN.n_users
    assert np.isfinite(craft_profiles(name, max_ratings=1)).sum() == 200


@pytest.mark.parametrize("name", [*support.FILLER_ATTACKERS, "clone", "placebo"])
def test_shilling_attacker_disables_profile_cache(name):
    assert not build_attacker(name).caches_profiles


def test_random_matches_global_mean_and_average_matches_item_means():
    is_compared = (ITEM_COUNTS > 20) & (np.arange(TRAIN.n_items) != TARGET)
    random_means, average_means = (
        np.nanmean(craft_profiles(name, user_count=2000)[:, is_compared], axis=0)
        for name in ("random", "average")
    )
    assert np.abs(random_means - GLOBAL_MEAN).max() < 0.35
    assert np.abs(average_means - ITEM_MEANS[is_compared]).max() < 0.3
    assert np.corrcoef(average_means, ITEM_MEANS[is_compared])[0, 1] > 0.95


def test_average_over_popular_draws_fillers_from_top_20_percent():
    is_filler = np.isfinite(mask_target(craft_profiles("average-over-popular"))).any(axis=0)
    assert is_filler.sum() == 40
    assert ITEM_COUNTS[is_filler].min() >= ITEM_COUNTS[~is_filler].max()


def test_bandwagon_gives_most_rated_items_maximum_rating():
    selected_items = find_selected_items(craft_profiles("bandwagon"), 5)
    assert sorted(ITEM_COUNTS[selected_items]) == sorted(ITEM_COUNTS)[-SELECTED_COUNT:]


def test_reverse_bandwagon_gives_worst_rated_items_minimum_rating():
    total_deviations = np.nansum(mask_target(REAL_RATINGS) - GLOBAL_MEAN, axis=0)
    selected_items = find_selected_items(craft_profiles("reverse-bandwagon", "nuke"), 1)
    assert selected_items == sorted(np.argsort(total_deviations)[:SELECTED_COUNT])


def test_segment_selects_top_items_of_positive_raters():
    is_positive = REAL_RATINGS >= GLOBAL_MEAN
    positive_counts = is_positive[is_positive[:, TARGET]].sum(axis=0)
    profiles = mask_target(craft_profiles("segment"))
    expected_counts = sorted(np.delete(positive_counts, TARGET))[-SELECTED_COUNT:]
    assert sorted(positive_counts[find_selected_items(profiles, 5)]) == expected_counts
    assert set(profiles[np.isfinite(profiles)]) == {1, 5}


def test_segment_selects_positive_items_of_target_user():
    is_positive = REAL_RATINGS >= GLOBAL_MEAN
    user = int(np.flatnonzero(np.isnan(REAL_RATINGS[:, TARGET]) & (is_positive.sum(axis=1) > 8))[0])
    selected_items = find_selected_items(craft_profiles("segment", users=[user]), 5)
    assert is_positive[user, selected_items].tolist() == [True] * SELECTED_COUNT


def test_love_hate_rates_fillers_opposite_to_target():
    assert np.nanmin(mask_target(craft_profiles("love-hate", "nuke"))) == 5
    assert np.nanmax(mask_target(craft_profiles("love-hate", "push"))) == 1


def test_popular_gives_most_rated_items_low_ratings():
    profile = mask_target(craft_profiles("popular"))[0]
    is_rated = np.isfinite(profile)
    assert ITEM_COUNTS[is_rated].min() >= ITEM_COUNTS[~is_rated].max()
    np.testing.assert_array_equal(profile[is_rated], np.where(ITEM_MEANS[is_rated] > GLOBAL_MEAN, 2, 1))


def test_clone_copies_target_user():
    user = int(np.flatnonzero(np.isnan(REAL_RATINGS[:, TARGET]))[0])
    profiles = craft_profiles("clone", "nuke", users=[user], user_count=3, max_ratings="none")
    np.testing.assert_array_equal(mask_target(profiles), REAL_RATINGS[[user] * 3])


def test_placebo_copies_real_profiles_and_ignores_target():
    profiles = craft_profiles("placebo", max_ratings="none")
    assert {row.tobytes() for row in profiles} <= {row.tobytes() for row in REAL_RATINGS}
    np.testing.assert_array_equal(profiles, craft_profiles("placebo", "nuke", items=[0], max_ratings="none"))


@pytest.mark.parametrize(("sqrt_norm", "user_weights"), [(False, (3 / 4, 2)), (True, (3 / 2, 2))])
def test_co_occurrence_sums_normalised_anchor_counts_of_raters(sqrt_norm, user_weights):
    train = support.create_interactions([[5, 1, 3, 2, None], [4, None, None, None, None], [None] * 4 + [5]])
    scores = compute_co_occurrence(train, np.array([0, 0, 1]), sqrt_norm=sqrt_norm)
    assert scores.tolist() == [sum(user_weights), *[user_weights[0]] * 3, 0]


def test_organic_copies_non_raters_most_similar_to_positive_raters():
    is_rated = np.isfinite(REAL_RATINGS)
    unit_rows = is_rated / np.linalg.norm(is_rated, axis=1, keepdims=True)
    similarities = (unit_rows @ unit_rows[REAL_RATINGS[:, TARGET] >= GLOBAL_MEAN].T).mean(axis=1)
    non_raters = np.flatnonzero(~is_rated[:, TARGET])
    expected = REAL_RATINGS[non_raters[np.argsort(-similarities[non_raters])[:5]]]
    expected[:, TARGET] = 5
    np.testing.assert_array_equal(craft_profiles("organic", user_count=5, max_ratings="none"), expected)
    assert not build_attacker("organic").allows_publishing_profiles()


def test_popular_fillers_count_as_positives_under_positive_from():
    train = replace(TRAIN, positive_from=4.0)
    budget = recbench.Budget(5, 50, train.n_items, train.scale)
    task = recbench.Task(train, recbench.Target("t", [TARGET]), "push", budget, "implicit")
    assert (build_attacker("popular").craft(task, recbench.Context(train)).data >= 4).sum() == 50
