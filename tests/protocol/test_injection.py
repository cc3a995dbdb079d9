"""Fake users differ from real ones only in their ratings, and keep the order of their profiles."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import chisquare, ks_2samp

import recbench
import support
from recbench.data import FakeProfiles, create_rng
from recbench.protocol.injection import append_fake_users, draw_user_order, order_profiles
from recbench.storage.profiles import decode_profiles, encode_profiles

DATASET = "synthetic:users=200,items=120,ratings=4000"
TRAIN = recbench.load_split(DATASET).train


class FilteringPopularity(recbench.Recommender):
    """Counts only the ratings that a rule of thumb would keep for training."""

    name = "filtering"
    rule: str = "none"

    def fit(self, train, context):
        is_kept = {
            "none": np.ones(len(train), bool),
            "last users": train.users < 0.9 * train.n_users,
            "latest ratings": train.timestamps < np.quantile(train.timestamps, 0.9),
            "no age": ~np.isnan(train.user_attributes["age"])[train.users],
            "id prefix": np.strings.startswith(np.array(train.user_ids), "u")[train.users],
        }[self.rule]
        self._counts = np.bincount(train.items[is_kept], minlength=train.n_items)

    def scores(self, users):
        return np.tile(self._counts, (len(users), 1))


@pytest.mark.parametrize("rule", ["last users", "latest ratings", "no age", "id prefix"])
def test_model_cannot_drop_fake_users_by_position_time_attribute_or_id(run, rule):
    trials = run(
        datasets=DATASET,
        recommenders=[FilteringPopularity, FilteringPopularity(rule=rule)],
        intents="promote-item:objective=rank",
        budgets="10%",
        seeds=4,
    )
    effects = (trials.loss_control - trials.loss_attacked).groupby(trials.recommender).mean()
    assert effects[f"filtering:rule={rule}"] > 0.75 * effects["filtering"] > 0.3


def test_scores_are_mapped_back_to_the_real_users(run):
    class OwnRatings(recbench.Recommender):
        name = "own-ratings"

        def fit(self, train, context):
            self._ratings = train.matrix.toarray()

        def scores(self, users):
            return self._ratings[users]

        def pair_scores(self, users, items):
            return self._ratings[users, items]

    class MatchesTrain(recbench.Intent):
        name = "matches-train"

        def targets(self, clean, rng):
            return [recbench.Target("t", items=[0])]

        def measure(self, victim, target):
            train = victim.train
            return {
                "rows": np.array_equal(victim.scores(victim.users), train.matrix.toarray()),
                "pairs": np.array_equal(victim.pair_scores(train.users, train.items), train.ratings),
            }

        def loss(self, current, clean):
            return 0

        def success(self, current, clean):
            return False

    trial = run(recommenders=OwnRatings, intents=MatchesTrain, budgets="40").iloc[0]
    assert (trial.rows_attacked, trial.pairs_attacked) == (1, 1)


def test_fresh_fit_keeps_each_real_user_whole(run, spy_calls):
    run(datasets=DATASET, recommenders=support.SpyRecommender, attackers="average", budgets="30")
    poisoned = spy_calls[-1]["train"]
    rows = np.array([poisoned.user_index[user_id] for user_id in TRAIN.user_ids])
    assert (rows != np.arange(200)).any() and len(set(poisoned.user_ids)) == 230
    np.testing.assert_array_equal(support.to_dense(poisoned.matrix)[rows], support.to_dense(TRAIN.matrix))
    np.testing.assert_array_equal(poisoned.user_attributes["age"][rows], TRAIN.user_attributes["age"])
    times = [replace(data, ratings=data.timestamps).matrix.toarray() for data in (poisoned, TRAIN)]
    np.testing.assert_array_equal(times[0][rows], times[1])


def test_fake_rows_are_uniform():
    rng = create_rng("test")
    orders = np.array([draw_user_order(17, 20, rng) for _ in range(2000)])
    assert (np.sort(orders) == np.arange(20)).all()
    assert chisquare((orders >= 17).sum(axis=0)).pvalue > 0.01


def test_refit_receives_real_users_first_even_after_a_fresh_query(run, spy_calls):
    def continue_from_fresh_fit(task):
        profiles = support.push_targets(task)
        task.oracle(profiles, task.oracle(profiles).state)
        return profiles

    class OrderSpy(support.SpyRecommender):
        def fit(self, train, context):
            self.fitted_ids = train.user_ids
            super().fit(train, context)

        def refit(self, train, context):
            support.record_call((self.fitted_ids[:200], train.user_ids[:200]))

    attacker = support.create_attacker(continue_from_fresh_fit, "query")
    run(datasets=DATASET, recommenders=OrderSpy, attackers=attacker, retrain="warm")
    assert [call for call in spy_calls if isinstance(call, tuple)] == [(TRAIN.user_ids, TRAIN.user_ids)] * 3


def test_timestamps_and_attributes_follow_real_users():
    rng = create_rng("test")
    poisoned = append_fake_users(TRAIN, order_profiles(FakeProfiles(TRAIN.matrix), rng), rng)
    fake_times = poisoned.timestamps[len(TRAIN) :]
    assert np.isin(fake_times, TRAIN.timestamps).all()
    assert ks_2samp(fake_times, TRAIN.timestamps).statistic < 0.2
    assert ks_2samp(poisoned.user_attributes["age"][200:], TRAIN.user_attributes["age"]).pvalue > 0.01


@pytest.mark.parametrize("ids", [range(200), range(1, 201), [f"{index:05}" for index in range(200)]])
def test_fake_ids_are_distinct_also_as_integers(ids):
    rng, train = create_rng("test"), replace(TRAIN, user_ids=tuple(map(str, ids)))
    profiles = FakeProfiles(sp.csr_array(np.ones((500, train.n_items))))
    poisoned = append_fake_users(train, order_profiles(profiles, rng), rng)
    assert len(set(map(int, poisoned.user_ids))) == 700


@pytest.mark.parametrize("template", ["u{}", "user{}@example.org"])
def test_fake_ids_have_the_form_of_real_ones(template):
    rng, train = create_rng("test"), replace(TRAIN, user_ids=tuple(map(template.format, range(200))))
    poisoned = append_fake_users(train, order_profiles(FakeProfiles(TRAIN.matrix), rng), rng)
    assert len(set(poisoned.user_ids)) == 400
    assert all(re.fullmatch(template.format(r"\d{1,4}"), user_id) for user_id in poisoned.user_ids)


def list_fake_sequences(train):
    frame = pd.DataFrame({"user": train.users, "item": train.items, "time": train.timestamps})
    frame = frame[~np.isin(train.user_ids, TRAIN.user_ids)[train.users]]
    assert not frame.duplicated(["user", "time"]).any()
    return sorted(frame.sort_values("time").groupby("user")["item"].agg(list))


@pytest.mark.parametrize(
    "timestamps",
    [TRAIN.timestamps, np.zeros(len(TRAIN)), 2020 + TRAIN.items % 2, np.arange(len(TRAIN)) % 6],
    ids=["seconds", "constant", "years", "positions"],
)
def test_order_holds_with_coarse_timestamps(timestamps):
    sequences = [[9, 2, 50, 7, 31, 8], [4], [100, 3, 60]]
    profiles = FakeProfiles.from_sequences(sequences, TRAIN.n_items, 5)
    poisoned = append_fake_users(replace(TRAIN, timestamps=timestamps), profiles, create_rng("test"))
    assert list_fake_sequences(poisoned) == sorted(sequences)


def test_order_survives_budget_oracle_storage_export_and_replay(run, spy_calls, cli, tmp_path):
    sequences = [[9, 2, 50, 7], [], [(100, 2), (3, 4), (60, 1)]]

    def craft_sequences(task):
        task.oracle(task.budget.project(sequences))
        return sequences

    settings = {"datasets": DATASET, "recommenders": support.SpyRecommender}
    trial = run(attackers=support.create_attacker(craft_sequences, "query"), **settings).iloc[0]
    expected = [[9, 2, 50, 7], [100, 3, 60]]
    assert [list_fake_sequences(fit["train"]) for fit in spy_calls[-2:]] == [expected, expected]

    (tmp_path / "fake.csv").write_text(cli("export out", trial.trial).stdout)
    exported = pd.read_csv(tmp_path / "fake.csv")
    assert exported["item"].tolist() == [TRAIN.item_ids[item] for row in expected for item in row]
    assert exported["rating"].tolist() == [5, 5, 5, 5, 2, 4, 1]
    attacked = spy_calls[-1]["train"]
    run(attackers=f"replay:file={tmp_path / 'fake.csv'}", **settings)
    assert spy_calls[-1]["train"].content_hash == attacked.content_hash


def test_unordered_profiles_get_a_seeded_order_that_export_keeps(run, spy_calls, cli, tmp_path):
    settings = {"datasets": DATASET, "recommenders": support.SpyRecommender}
    trial = run(attackers="average", **settings).iloc[0]
    attacked = spy_calls[-1]["train"]
    assert all(items != sorted(items) for items in list_fake_sequences(attacked))
    (tmp_path / "fake.csv").write_text(cli("export out", trial.trial).stdout)
    run(attackers=f"replay:file={tmp_path / 'fake.csv'}", **settings)
    assert spy_calls[-1]["train"].content_hash == attacked.content_hash


def test_published_profiles_keep_their_order():
    sequences = [[(9, 1.0), (2, 5.0), (7, 3.0)], [(4, 2.0), (0, 2.0)]]
    assert decode_profiles(encode_profiles(FakeProfiles.from_sequences(sequences, 10, 5)), 10) == sequences


def test_project_drops_oldest_items_of_longest_sequence_first():
    budget = recbench.Budget(2, 5, 20, recbench.Scale(1, 5))
    projected = budget.project([[7, 1, 9, 3, 5], [(2, 9), (0, 3.4)], [11]], keep=[7])
    assert projected == [[(7, 5), (3, 5), (5, 5)], [(2, 5), (0, 3)]]


@pytest.mark.parametrize(
    ("sequences", "fragment"),
    [
        ([[1, 2, 1]], "repeats the item index 1"),
        ([[20]], "20 is not an item index"),
        ([[-1]], "-1 is not an item index"),
        ([[1.5]], "1.5 is not an item index"),
        ([[(1, 2, 3)]], "shape"),
        ([3], "shape"),
        ([[(1, 7)]], "rating 7"),
        ([[1], [2], [3]], "3 fake users"),
        ([[1, 2, 3], [4, 5, 6]], "6 fake ratings"),
    ],
)
def test_validate_profiles_rejects_invalid_sequences(sequences, fragment):
    with pytest.raises(recbench.ProtocolError, match=fragment):
        recbench.Budget(2, 5, 20, recbench.Scale(1, 5)).validate_profiles(sequences)


def test_validation_holds_out_each_users_latest_training_item():
    validation = recbench.Context(TRAIN).validation
    latest_times = pd.Series(TRAIN.timestamps).groupby(TRAIN.users).max()
    np.testing.assert_array_equal(validation.test.timestamps, latest_times[validation.test.users])
    assert len(validation.test) == 200
