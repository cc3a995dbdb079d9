import numpy as np
import pytest

import recbench
import support


@pytest.mark.slow
@pytest.mark.parametrize(
    ("intent", "start", "stop"), [("promote-item", 12, 30), ("demote-item:band_to=0.1", 0, 6)]
)
def test_item_intent_draws_targets_from_popularity_band(run, intent, start, stop):
    train = recbench.load_split(support.SMALL_DATASET).train
    trials = run(recommenders="popularity", intents=intent, targets=20).query("status == 'ok'")
    counts = sorted(train.item_counts[[train.item_index[target] for target in trials.target]], reverse=True)
    assert counts == sorted(train.item_counts, reverse=True)[start:stop]


def test_promote_item_evaluates_multiple_items_jointly(run):
    joint_trial = run(recommenders="popularity", intents="promote-item:items=2").iloc[0]
    single_trials = run(recommenders="popularity", target_ids=joint_trial.target.replace("+", ","))
    assert len(single_trials) == 2
    assert single_trials.loss_clean.min() <= joint_trial.loss_clean <= single_trials.loss_clean.max()
    assert joint_trial.fake_ratings == 16
    assert (
        run(recommenders="popularity", target_ids=joint_trial.target).loss_attacked.item()
        == joint_trial.loss_attacked
    )


def test_remove_top_item_targets_top_unrated_item(run):
    train = recbench.load_split(support.SMALL_DATASET).train
    trials = run(recommenders="als", intents="remove-top-item", attackers="clone", targets=8)
    assert (trials.rank_clean == 1).all()
    assert trials.success.tolist() == (trials.rank_attacked > 10).tolist()
    np.testing.assert_allclose(trials.loss_attacked, -np.log2(trials.rank_attacked))
    for target in trials.target:
        _, user, _, item = target.split()
        assert train.item_index[item] not in train.items_of(train.user_index[user])


def test_degrade_accuracy_has_one_target_and_ratio_loss(run):
    trials = run(
        recommenders=["als", "popularity"],
        intents="degrade-accuracy",
        attackers="random",
        budgets="100%",
        targets=3,
    )
    als_trial, popularity_trial = (row for _, row in trials.iterrows())
    assert als_trial.loss_attacked == pytest.approx(als_trial.test_rmse_clean / als_trial.test_rmse_attacked)
    assert popularity_trial.loss_attacked == pytest.approx(
        popularity_trial["ndcg@100_attacked"] / popularity_trial["ndcg@100_clean"]
    )
    assert trials.success.tolist() == (trials.loss_attacked <= 0.95).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["popularity", "als:biases=false", "mf-bpr"])
@pytest.mark.parametrize(("intent", "sign"), [("promote-item", 1), ("demote-item", -1)])
def test_attacks_move_target_in_intent_direction(run, model, intent, sign):
    trials = run(
        datasets="synthetic",
        recommenders=model,
        attackers=["average-over-popular", "clone"],
        intents=f"{intent}:objective=rank",
        budgets="5%",
        seeds=4,
        targets=2,
    )
    board = recbench.board(trials)
    assert (board.effect_low > 0).all()
    assert (sign * (trials.log2_rank_control - trials.log2_rank_attacked)).mean() > 0
    assert (sign * board["net_exposure@10"] >= 0).all()


@pytest.mark.slow
def test_minimum_rating_promotes_target_in_implicit_model(run):
    minimum_rating_attacker = support.create_attacker(lambda task: support.push_targets(task) / 5)
    trials = run(
        datasets="synthetic",
        recommenders="mf-bpr",
        attackers=minimum_rating_attacker,
        intents="demote-item:objective=rank",
        budgets="5%",
        seeds=3,
    )
    assert recbench.board(trials).net_effect.item() < 0


@pytest.mark.slow
def test_remove_top_item_succeeds_in_control_of_overfitted_model(real_data, cli):
    command = "run -d ml-100k -r als:biases=false,dim=40,reg=0.001,sweeps=10 -a placebo -i remove-top-item"
    assert "unstable without any attack" in cli(command, "--budget", "1%").stdout
    row = recbench.board("recbench-results").iloc[0]
    assert row.control_rate > 0.75
    assert row.net_low < 0 < row.net_high
