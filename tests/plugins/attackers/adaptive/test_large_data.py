"""The paths of `adaptive` for large data, with their limits lowered, and the stages of a budget grid."""

import numpy as np
import pytest
import scipy.sparse as sp

import recbench
from recbench import Budget, Target, Task
from recbench_builtin.attackers.adaptive import ease, implicit, knn, user_sample
from recbench_builtin.attackers.adaptive.bpr import BPRSurrogate
from recbench_builtin.attackers.adaptive.ials import IALSSurrogate
from recbench_builtin.attackers.adaptive.margin import select_best_columns
from recbench_builtin.attackers.adaptive.user_sample import repeat_profiles, sample_task
from recbench_builtin.attackers.sequential import transitions

DATASET = "synthetic:users=800,items=100,ratings=10000"
TRAIN = recbench.load_split(DATASET).train
TARGET_ITEM = TRAIN.by_popularity[30]


def create_task(user_count=1200, target_users=()):
    budget = Budget(user_count, 10 * user_count, TRAIN.n_items, TRAIN.scale)
    return Task(TRAIN, Target("t", items=[TARGET_ITEM], users=target_users), "push", budget, "implicit", k=10)


def test_sample_keeps_the_ratios_of_fake_users_to_real_users_and_to_raters():
    sample = sample_task(create_task(1024), len(TRAIN) // 16)
    assert (sample.train.n_users, sample.budget.users, sample.budget.ratings) == (200, 256, 2560)
    assert sample.train.item_ids == TRAIN.item_ids
    assert sample.train.item_counts[TARGET_ITEM] == pytest.approx(TRAIN.item_counts[TARGET_ITEM] / 4, abs=1)
    assert len(sample.train) == pytest.approx(len(TRAIN) / 4, rel=0.05)


def test_data_under_16_times_the_sample_size_is_not_sampled():
    assert sample_task(task := create_task(4096), len(TRAIN) // 15) is task


def test_sample_grows_to_keep_256_fake_users():
    sample = sample_task(create_task(2048), 100)
    assert (sample.train.n_users, sample.budget.users) == (100, 256)
    assert sample_task(task := create_task(1000), 100) is task


def test_sample_keeps_the_target_users():
    sample = sample_task(create_task(target_users=[700, 3, 4, 5]), 100)
    assert [sample.train.user_ids[user] for user in sample.target.users] == ["u701", "u4", "u5", "u6"]


def test_repeated_profiles_fill_the_budget_and_keep_the_target():
    task, rows = create_task(7), np.zeros((2, TRAIN.n_items))
    rows[0, TRAIN.by_popularity[20:35]] = rows[1, TRAIN.by_popularity[28:33]] = 5
    profiles = repeat_profiles(sp.csr_array(rows), task)
    assert (profiles.shape[0], profiles.nnz, profiles[:, [TARGET_ITEM]].nnz) == (7, 70, 7)
    np.testing.assert_array_equal(profiles[[1, 3, 5]].toarray(), rows[[1, 1, 1]])


@pytest.mark.parametrize(("column_count", "count"), [(1000, 7), (30, 12), (5, 5)])
def test_best_columns_equal_a_stable_sort(column_count, count):
    rng = np.random.default_rng(0)
    scores = np.float32(rng.integers(50, size=(40, column_count)))
    scores[rng.random(scores.shape) < np.linspace(0, 1, 40)[:, None]] = -np.inf
    expected = np.sort(np.argsort(-scores, axis=1, kind="stable")[:, :count])
    np.testing.assert_array_equal(select_best_columns(scores, count), expected)


def test_fillers_of_a_large_catalogue_have_the_same_distribution(monkeypatch):
    sampler, rng = transitions._FillerSampler(np.arange(30.0) ** 2, np.array([29])), np.random.default_rng(0)
    expected = np.bincount(np.concatenate([sampler.draw(4, rng) for _ in range(2000)]), minlength=30)
    monkeypatch.setattr(transitions, "_MAX_SCANNED_ITEMS", 0)
    profiles = np.sort([sampler.draw(4, rng) for _ in range(2000)])
    assert (np.diff(profiles) > 0).all()
    assert (np.abs(np.bincount(profiles.ravel(), minlength=30) - expected) <= 5 * np.sqrt(expected + 1)).all()
    # Too few distinct items are drawn here, as the lowest weights are negligible.
    assert len(set(sampler.draw(28, rng))) == 28


@pytest.mark.slow
@pytest.mark.parametrize(
    ("matches_victim", "min_share", "min_effect"), [(False, 0.8, 0.05), (True, 0.4, 0.03)]
)
def test_searches_on_a_sample_keep_much_of_the_effect(
    run, monkeypatch, tmp_path, matches_victim, min_share, min_effect
):
    if not matches_victim:
        monkeypatch.setattr(IALSSurrogate, "select_model", classmethod(lambda cls, task: cls.model_class()))
    settings = {"datasets": DATASET, "recommenders": "ials:dim=8", "attackers": "adaptive"}
    settings |= {"intents": "promote-item:k=3", "budgets": "12%", "queries": 7}
    (expected,) = run(**settings).itertuples()
    monkeypatch.setattr(user_sample, "MAX_PROFILES", 24)
    for surrogate_class in (IALSSurrogate, BPRSurrogate):
        monkeypatch.setattr(surrogate_class, "sample_size", 1)
    monkeypatch.setattr(implicit, "_HISTORY_SAMPLE_SIZE", 1)
    (actual,) = run(**settings, out=tmp_path / "sampled").itertuples()
    (record,) = recbench.records(tmp_path / "sampled")
    assert (record.fake_users, record.queries) == (96, 7)
    assert actual.loss_attacked != expected.loss_attacked
    expected_effect = expected.loss_control - expected.loss_attacked
    assert actual.loss_control - actual.loss_attacked > min_share * expected_effect > min_effect


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected_queries"),
    [({}, 1), ({"budgets": "1"}, 2), ({"intents": "promote-item:objective=rank"}, 2)],
    ids=["everyone sees the target", "too few fake users", "no lowest loss"],
)
def test_search_on_large_data_stops_at_the_lowest_loss(settings, expected_queries, run, monkeypatch):
    monkeypatch.setattr(implicit, "_MIN_EARLY_STOP_INTERACTIONS", 0)
    defaults = {"intents": "promote-item:k=5", "budgets": "80", "queries": 2}
    (trial,) = run(recommenders="popularity", attackers="adaptive", **defaults | settings).itertuples()
    assert trial.queries == expected_queries
    assert (trial.loss_attacked < -0.999) == (expected_queries == 1)


@pytest.mark.slow
def test_budget_grid_shares_the_clean_surrogates_and_changes_no_result(run, monkeypatch, tmp_path):
    calls = []
    for module, name in ((ease, "create_root_weight_matrix"), (knn, "find_neighbour_table")):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, f=function: calls.append(f.__name__) or f(*args))
    settings = {"recommenders": "ease", "attackers": "adaptive", "intents": "promote-item:k=5"}
    grid = run(**settings, budgets=["2", "3"], queries=5).set_index("budget")
    assert calls == ["create_root_weight_matrix", "find_neighbour_table"]
    alone = run(**settings, budgets="3", queries=5, out=tmp_path / "alone").set_index("budget")
    assert alone.loss_attacked["3"] == grid.loss_attacked["3"]
