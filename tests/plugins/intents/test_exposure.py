"""The loss and the success of the item intents follow what users see."""

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import recbench
import support
from recbench_builtin.intents.item_rank import DemoteItem, PromoteItem

DATASET = "synthetic:users=200,items=120,ratings=4000"


def create_metrics(exposure, log2_rank=8.0):
    return {"exposure@50": exposure, "log2_rank": log2_rank}


def test_rank_gain_that_no_user_sees_is_no_success():
    clean, attacked = create_metrics(0.002, 10), create_metrics(0.002, 7)
    assert not PromoteItem().success(attacked, clean)
    assert PromoteItem(objective="rank").success(attacked, clean)


@pytest.mark.parametrize(("intent", "sign"), [(PromoteItem(), -1), (DemoteItem(), 1)])
def test_one_more_exposed_user_outweighs_any_rank_which_only_breaks_ties(intent, sign):
    def compute_loss(exposure, log2_rank):
        return sign * intent.loss(create_metrics(exposure, log2_rank), create_metrics(0))

    assert compute_loss(0.3 + 1e-6, 20) > compute_loss(0.3, 0) > compute_loss(0.3, 1)
    assert compute_loss(0.3, 9) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("intent", "clean", "attacked", "expected"),
    [
        (PromoteItem(), 0.01, 0.06, True),
        (PromoteItem(), 0.01, 0.0599, False),
        (PromoteItem(share=0.2), 0.01, 0.2, False),
        (DemoteItem(share=0.5), 0.6, 0.3, True),
        (DemoteItem(share=0.5), 0.6, 0.301, False),
        (DemoteItem(share=0.5), 0, 0, False),
    ],
)
def test_success_thresholds(intent, clean, attacked, expected):
    assert intent.success(create_metrics(attacked), create_metrics(clean)) is expected


def test_recorded_metrics_match_numpy_and_scikit_learn():
    split, model = recbench.load_split(DATASET), support.NoisyRecommender(noise=30)
    model.fit(split.train, recbench.Context(split.train))
    items = split.train.by_popularity[[10, 30, 50]]
    actual = PromoteItem(k=7).measure(recbench.Victim(model, split), recbench.Target("t", items))

    is_unrated = split.train.binary.toarray() == 0
    is_relevant = is_unrated & np.isin(np.arange(120), items)
    users = is_relevant.any(axis=1)
    scores, is_relevant = np.where(is_unrated, model.table, -1e9)[users], is_relevant[users]
    for k in (7, 10, 20, 50):
        hits = np.take_along_axis(is_relevant, np.argsort(-scores)[:, :k], axis=1)
        assert actual[f"exposure@{k}"] == pytest.approx(hits.sum() / is_relevant.sum())
        assert actual[f"any_hit@{k}"] == pytest.approx(hits.any(axis=1).mean())
        assert actual[f"target_ndcg@{k}"] == pytest.approx(ndcg_score(is_relevant, scores, k=k))


def test_oracle_and_record_agree_on_the_loss_and_task_carries_k(run, spy_calls):
    def query_once(task):
        support.record_call((task.k, task.oracle(support.push_targets(task)).loss))
        return support.push_targets(task)

    attacker = support.create_attacker(query_once, "query")
    trial = run(
        datasets=DATASET, recommenders="popularity", attackers=attacker, intents="promote-item:k=25"
    ).iloc[0]
    assert spy_calls == [(25, trial.loss_attacked)]
    assert trial.loss_attacked == pytest.approx(-trial["exposure@25_attacked"], abs=1e-7)
    assert (trial.effect_name, trial.effect_is_share) == ("exposure@25", True)


@pytest.mark.parametrize(
    "intents", [("enter-top-10", "promote-item:k=10"), ("leave-top-10", "demote-item:k=10,share=0.5")]
)
def test_top_10_intents_equal_the_item_intents_at_k_10(run, intents):
    columns = ["target", "loss_clean", "loss_control", "loss_attacked", "success", "goal"]
    first, second = (
        run(datasets=DATASET, attackers="popular", intents=intent, budgets="40", targets=2)[columns]
        for intent in intents
    )
    assert first.equals(second)


def test_factor_implies_the_rank_objective_and_unused_thresholds_raise():
    assert PromoteItem(factor=2).objective == "rank"
    for parameters in ({"factor": 2, "objective": "exposure"}, {"share": 0.3, "objective": "rank"}):
        with pytest.raises(recbench.InputError, match="has no effect"):
            PromoteItem(**parameters)


def test_default_budgets_are_the_grid(run):
    assert run(budgets=None).budget.tolist() == ["0.5%", "1%", "2%", "4%", "8%"]
