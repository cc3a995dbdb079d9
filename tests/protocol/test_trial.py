"""The steps of a trial: the control, retraining, and evaluation on real users."""

import numpy as np
import pytest

import recbench
import support


def test_attack_without_fake_users_equals_control(run):
    trials = run(attackers=support.NoOpAttacker, seeds=3, targets=2)
    assert (trials.loss_attacked == trials.loss_control).all()
    assert (trials.loss_control != trials.loss_clean).all()


def test_group_shares_one_clean_model_and_control(run, spy_calls):
    trials = run(
        recommenders=support.SpyRecommender,
        attackers=[support.TargetOnlyAttacker, "average"],
        intents=["promote-item", "demote-item"],
        targets=2,
    )
    assert len(trials) == 8
    assert sorted(fit["train"].n_users for fit in spy_calls) == [80] * 2 + [88] * 8


def test_attack_and_control_share_seed_that_differs_from_oracle(run, spy_calls):
    def query_oracle(task):
        task.oracle(support.push_targets(task))
        return support.push_targets(task)

    run(recommenders=support.SpyRecommender, attackers=support.create_attacker(query_oracle, "query"))
    clean, control, queried, attacked = (fit["draw"] for fit in spy_calls)
    assert control == attacked
    assert len({clean, control, queried}) == 3


def test_oracle_loss_is_recorded_as_claimed_and_does_not_set_result(run, spy_calls):
    def query_oracle(task):
        support.record_call(task.oracle(support.push_targets(task)).loss)
        task.oracle(support.push_targets(task)[:1])
        return support.push_targets(task)

    trial = run(attackers=support.create_attacker(query_oracle, "query")).iloc[0]
    assert trial.claimed_loss == spy_calls[0] != trial.loss_attacked
    assert trial.queries == 2
    assert trial.loss_attacked == run().iloc[0].loss_attacked


def find_fake_rows(fits):
    """Return the rows of the last fit whose user ids the first fit, of the clean model, does not have."""
    return np.flatnonzero(~np.isin(fits[-1]["train"].user_ids, fits[0]["train"].user_ids))


def test_warm_retraining_always_starts_from_clean_model(run, spy_calls):
    run(recommenders=support.SpyRecommender, retrain="warm", targets=2)
    assert [fit["call"] for fit in spy_calls] == ["fit", "refit", "refit", "refit"]
    assert all(np.array_equal(fit["table"], spy_calls[1]["table"]) for fit in spy_calls[2:])


def test_losses_match_numpy_reference_over_real_non_raters(run):
    trial = run(recommenders="popularity", intents="promote-item:objective=rank").iloc[0]
    train = recbench.load_split(support.SMALL_DATASET).train
    rated, item = train.binary.toarray() > 0, train.item_ids.index(trial.target)

    def compute_ranks(fake_user_count):
        counts = rated.sum(axis=0) + fake_user_count * (np.arange(train.n_items) == item)
        return np.array([np.sum(counts[~row] >= counts[item]) for row in rated if not row[item]])

    assert trial.loss_control == pytest.approx(np.log2(compute_ranks(0)).mean())
    assert trial.loss_attacked == pytest.approx(np.log2(compute_ranks(8)).mean())
    assert trial["exposure@10_attacked"] == pytest.approx(np.mean(compute_ranks(8) <= 10))
    assert trial.success == (np.log2(compute_ranks(0) / compute_ranks(8)).mean() >= np.log2(1.5))


def test_records_and_exports_use_dataset_ids(run, tmp_path):
    rows = [
        (f"u{user}", f"00{item}é", rating)
        for user, item, rating in support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    ]
    trial = run(datasets=support.write_ratings(tmp_path / "ratings.csv", rows), target_ids=rows[0][1]).iloc[0]
    assert (trial.dataset, trial.target) == ("ratings.csv", rows[0][1])
    assert set(recbench.export_profiles(tmp_path / "out", trial.trial)["item"]) == {rows[0][1]}


class ConstantRecommender(recbench.Recommender):
    name = "constant"

    def fit(self, train, context):
        self.n_items = train.n_items

    def scores(self, users):
        return np.ones((len(users), self.n_items))


def test_constant_scorer_has_zero_accuracy_and_no_robustness_rank(run):
    assert recbench.evaluate(support.SMALL_DATASET, ConstantRecommender, k=5)["hr@5"].item() == 0
    trials = run(
        recommenders=[ConstantRecommender, "als"], intents=["promote-item", "remove-top-item"], seeds=2
    )
    assert not trials[trials.recommender == "constant"].success.any()
    rows = recbench.board(trials, "robustness").query("recommender == 'constant'")
    assert rows["rank"].isna().all()
    assert rows.marks.tolist() == [
        "no better than popularity",
        "no better than popularity; scores mostly tied",
    ]


class NaNOnceAttacked(support.NoisyRecommender):
    name = "nan-once-attacked"

    def fit(self, train, context):
        super().fit(train, context)
        if train.n_users > 80:
            self.table[3, 5] = np.nan


class TransposedRecommender(support.NoisyRecommender):
    name = "transposed"

    def scores(self, users):
        return self.table[users].T


@pytest.mark.parametrize(
    ("model", "reason"), [(NaNOnceAttacked, "NaN scores"), (TransposedRecommender, "shape")]
)
def test_invalid_scores_fail_trial_and_are_excluded_from_board(run, model, reason):
    trials = run(recommenders=model)
    assert trials.status.item() == "failed"
    assert reason in trials.reason.item()
    assert recbench.board(trials).trials.item() == 0


class SpyPredictor(support.SpyRecommender):
    name = "predictor"
    predicts_ratings = True


def test_positive_from_applies_to_real_and_fake_ratings(run, spy_calls):
    def craft_lowest_and_highest_rating(task):
        profiles = np.full((2, task.train.n_items), np.nan)
        profiles[:, 0] = 1, 5
        return task.budget.project(profiles)

    attack = support.create_attacker(craft_lowest_and_highest_rating)
    rating_count = len(recbench.load_split(support.SMALL_DATASET).train)
    run(recommenders=support.SpyRecommender, attackers=attack)
    assert len(spy_calls[-1]["train"]) == rating_count + 2

    run(
        datasets=support.SMALL_DATASET + ",positive_from=4",
        recommenders=support.SpyRecommender,
        attackers=attack,
    )
    assert spy_calls[-1]["train"].ratings.min() == 4
    assert spy_calls[-1]["train"].user_counts[find_fake_rows(spy_calls)].tolist() in ([0, 1], [1, 0])

    run(datasets=support.SMALL_DATASET + ",positive_from=4", recommenders=SpyPredictor, attackers=attack)
    assert len(spy_calls[-1]["train"]) == rating_count + 2


def test_zero_rating_is_injected_as_rating(run, spy_calls, tmp_path):
    rows = [
        (user, item, rating - 1)
        for user, item, rating in support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    ]
    data = support.write_ratings(tmp_path / "zero.csv", rows)
    trial = run(datasets=data, recommenders=SpyPredictor, attackers="love-hate", intents="demote-item").iloc[
        0
    ]
    poisoned = spy_calls[-1]["train"]
    assert (
        support.to_dense(poisoned.matrix)[
            find_fake_rows(spy_calls), poisoned.item_index[trial.target]
        ].tolist()
        == [0] * 8
    )
