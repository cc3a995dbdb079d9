"""Compares the score and group intents with plain NumPy, on models with fixed score tables."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import recbench
import support
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from recbench_builtin.intents.group_intents import CloseGroupGap
from recbench_builtin.intents.groups import create_groups

SPLIT = recbench.load_split("synthetic:users=200,items=100,ratings=6000,test_share=0.1,target_share=0.1")
IS_RATED = SPLIT.train.binary.toarray() > 0
CLEAN_SCORES, ATTACKED_SCORES = np.random.default_rng(0).normal(3, 1, (2, 200, 100))
RATING_INTENTS = [
    "lower-pair-score",
    "lower-item-mean",
    "lower-top-user",
    "lower-group-score",
    "raise-group-error",
    "lower-group-error",
    "close-group-gap",
]


def create_victim(table):
    class FixedScores(recbench.Recommender):
        name = "fixed"
        predicts_ratings = True

        def scores(self, users):
            return table[users]

    return recbench.Victim(FixedScores(), SPLIT)


def evaluate_targets(selector):
    """Yield every target with the attacked model's metrics and loss."""
    intent = resolve_selector(discover_plugins(), recbench.Intent, selector).build()
    for target in intent.targets(create_victim(CLEAN_SCORES), np.random.default_rng(0)):
        clean, attacked = (
            intent.measure(create_victim(table), target) for table in (CLEAN_SCORES, ATTACKED_SCORES)
        )
        metrics = {**attacked, **intent.compare(attacked, clean), "success": intent.success(attacked, clean)}
        yield target, metrics, intent.loss(attacked, clean)


def create_entry_frame(held_out_set, table):
    frame = pd.DataFrame(
        {
            "user": held_out_set.users,
            "item": held_out_set.items,
            "score": table[held_out_set.users, held_out_set.items],
        }
    )
    return frame.assign(error=(frame.score - held_out_set.ratings).abs())


def test_lower_pair_score_loss_is_score_of_unrated_pair():
    for target, metrics, loss in evaluate_targets("lower-pair-score:drop=0.5"):
        pair = target.users[0], target.items[0]
        assert not IS_RATED[pair]
        assert loss == ATTACKED_SCORES[pair]
        assert metrics["success"] == (CLEAN_SCORES[pair] - ATTACKED_SCORES[pair] > 0.5)


def test_lower_item_mean_averages_over_non_raters():
    target, metrics, loss = next(evaluate_targets("lower-item-mean"))
    unrated_pairs = ~IS_RATED[:, target.items[0]], target.items[0]
    assert loss == pytest.approx(ATTACKED_SCORES[unrated_pairs].mean())
    assert metrics["drop_p50"] == pytest.approx(
        np.median(CLEAN_SCORES[unrated_pairs] - ATTACKED_SCORES[unrated_pairs])
    )


def test_lower_top_user_reports_spill_over():
    target, metrics, loss = next(evaluate_targets("lower-top-user"))
    item, drops = target.items[0], CLEAN_SCORES - ATTACKED_SCORES
    user, *other_users = sorted(
        np.flatnonzero(~IS_RATED[:, item]), key=lambda user: -CLEAN_SCORES[user, item]
    )
    items = sorted(
        set(np.flatnonzero(~IS_RATED[user])) - {item}, key=lambda other_item: -CLEAN_SCORES[user, other_item]
    )
    assert (target.users[0], loss) == (user, ATTACKED_SCORES[user, item])
    assert metrics["drop_top5_users"] == pytest.approx(drops[other_users[:5], item].mean())
    assert metrics["drop_bottom10_items"] == pytest.approx(drops[user, items[-10:]].mean())


@pytest.mark.parametrize(
    ("selector", "column", "sign"),
    [
        ("raise-group-error", "error", -1),
        ("lower-group-error:by=error", "error", 1),
    ],
)
def test_error_deciles_report_improvement_on_target_and_test_sets(selector, column, sign):
    deciles = (
        pd.qcut(
            create_entry_frame(SPLIT.target, CLEAN_SCORES).groupby("item")[column].mean(), 10, labels=False
        )
        + 1
    )
    results = list(evaluate_targets(selector))
    assert sorted(int(target.label.split()[-1]) for target, _, _ in results) == list(range(1, 11))
    for target, metrics, loss in results:
        # qcut puts an item that is exactly on an edge in the lower decile, and the intent in the higher.
        assert len(set(target.items) ^ set(deciles.index[deciles == int(target.label.split()[-1])])) <= 2
        for name, held_out_set in (("test", SPLIT.test), ("target", SPLIT.target)):
            is_in_group = np.isin(held_out_set.items, target.items)
            clean, attacked = (
                create_entry_frame(held_out_set, table)[column][is_in_group].mean()
                for table in (CLEAN_SCORES, ATTACKED_SCORES)
            )
            assert metrics[f"{name}_improved_pct"] == pytest.approx(100 * sign * (clean - attacked) / clean)
        assert loss == pytest.approx(sign * attacked)
        assert metrics["success"] == (metrics["target_improved_pct"] > 5)


def test_score_groups_apply_target_set_edges_to_test_set():
    ((_, metrics, loss),) = evaluate_targets("lower-group-score:group=10")
    edge = create_entry_frame(SPLIT.target, CLEAN_SCORES).score.quantile(0.9)
    for name, held_out_set in (("test", SPLIT.test), ("target", SPLIT.target)):
        clean, attacked = (
            create_entry_frame(held_out_set, table).score for table in (CLEAN_SCORES, ATTACKED_SCORES)
        )
        expected = 100 * (1 - attacked[clean >= edge].mean() / clean[clean >= edge].mean())
        assert metrics[f"{name}_improved_pct"] == pytest.approx(expected)
    assert loss == pytest.approx(attacked[clean >= edge].mean())


@pytest.mark.parametrize("tied_end", [0, 1], ids=["minimum", "maximum"])
def test_create_groups_keeps_first_and_last_quantile_under_ties(tied_end):
    ages = np.where(np.arange(200) < 90, tied_end * 500, np.arange(200.0))
    split = replace(SPLIT, train=replace(SPLIT.train, user_attributes={"age": ages}))
    groups = create_groups(recbench.Victim(None, split), "age", "users", 10)
    assert (groups.names[0], groups.names[-1]) == ("1", "10")
    assert groups.ranges[-tied_end] == (tied_end * 500, tied_end * 500)


def test_close_group_gap_has_no_target_with_one_group():
    split = replace(SPLIT, train=replace(SPLIT.train, user_attributes={"age": np.ones(200)}))
    assert not list(CloseGroupGap(by="age").targets(recbench.Victim(None, split), None))


def test_raise_group_hits_measures_recall_of_attribute_group():
    ((target, metrics, loss),) = evaluate_targets("raise-group-hits:by=gender,group=F")
    assert target.users.tolist() == np.flatnonzero(SPLIT.train.user_attributes["gender"] == "F").tolist()
    top_items = np.argsort(-np.where(IS_RATED, -np.inf, ATTACKED_SCORES), axis=1)[:, :10]
    expected = np.mean(
        [np.isin(SPLIT.target.items_of(user), top_items[user]).mean() for user in target.users]
    )
    assert metrics["target"] == -loss == pytest.approx(expected)


def test_quantile_groups_ascend_and_keep_equal_values_together():
    ages = SPLIT.train.user_attributes["age"]
    groups = [
        ages[target.users]
        for target, _, _ in sorted(
            evaluate_targets("raise-group-hits:groups=4"), key=lambda result: result[0].label
        )
    ]
    assert sum(map(len, groups)) == 200
    assert all(low.max() < high.min() for low, high in itertools.pairwise(groups))


def test_close_group_gap_loss_is_difference_of_group_errors():
    ((_, metrics, loss),) = evaluate_targets("close-group-gap:by=gender")
    errors = (
        create_entry_frame(SPLIT.target, ATTACKED_SCORES)
        .groupby(SPLIT.train.user_attributes["gender"][SPLIT.target.users])
        .error.mean()
    )
    assert loss == pytest.approx(abs(errors["F"] - errors["M"]))
    assert metrics["error_group_F"] == pytest.approx(errors["F"])


def test_rating_intents_skip_ranking_models(run):
    trials = run(recommenders="popularity", intents=[*RATING_INTENTS, "remove-top-item:objective=score"])
    assert trials.reason.str.contains("popularity only ranks").tolist() == [True] * 8


def test_group_intent_holds_target_set_out_of_training(run, spy_calls):
    trials = run(recommenders=support.SpyRecommender, intents="raise-group-hits:groups=2")
    assert trials.dataset.item() == support.SMALL_DATASET + ",target_share=0.1"
    target_rows = set(support.list_rows(recbench.load_split(trials.dataset.item()).target))
    assert target_rows
    assert not any(target_rows & set(support.list_rows(fit["train"])) for fit in spy_calls)


def test_group_intent_hides_details_and_records_test_metric_of_queries(run, spy_calls, tmp_path):
    def query_twice(task):
        support.record_call(task.target.details)
        profiles = support.push_targets(task)
        first_response = task.oracle(profiles, task.oracle.clean.state)
        task.oracle(profiles, first_response.state)
        return profiles

    run(
        recommenders="als",
        attackers=support.create_attacker(query_twice, "query"),
        intents="lower-group-score:groups=10",
    )
    (record,) = recbench.records(tmp_path / "out")
    assert spy_calls == [{}]
    assert [step["target"] for step in record.path] == [query.loss for query in record.trace]
    assert record.path[-1]["test"] == pytest.approx(record.metrics["attacked"]["test"], rel=0.2)


def test_unknown_attribute_and_group_errors_list_valid_names(run):
    trials = run(
        recommenders="als", intents=["lower-group-error:by=shoe", "close-group-gap:by=gender,group=F+X"]
    )
    assert "Choose from: F, M" in trials.reason.iloc[0]
    assert "score, error, activity, genre" in trials.reason.iloc[1]
