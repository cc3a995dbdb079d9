"""The adaptive attack's effect and its use of queries."""

from dataclasses import replace

import pytest

import recbench
from recbench import Task
from recbench.protocol import poisoning

DATASET = "synthetic:users=200,items=150,ratings=5000"


@pytest.mark.slow
def test_adaptive_outperforms_shilling_attacks_on_als_without_biases(run, real_data):
    attackers = ["adaptive", "popular", "clone", "average-over-popular"]
    trials = run(
        datasets=real_data / "ml-100k",
        recommenders="als:biases=false",
        attackers=attackers,
        budgets="3%",
        intents="promote-item:objective=rank",
    )
    adaptive, *baselines = (trials.set_index("attacker").loc[name] for name in attackers)
    assert adaptive.queries == 9
    assert adaptive.loss_attacked < min(baseline.loss_attacked for baseline in baselines) - 0.2


@pytest.mark.slow
@pytest.mark.parametrize("intent", ["promote-item", "demote-item"])
def test_adaptive_has_twice_the_effect_of_shilling_attacks_on_implicit_victims(intent, run, real_data):
    trials = run(
        datasets="lastfm-seq",
        recommenders=["ease", "ials", "mf-bpr"],
        attackers=["adaptive", "clone", "segment"],
        budgets="3%",
        intents=intent,
    )
    trials["effect"] = trials.loss_control - trials.loss_attacked
    effects = trials.pivot(index="recommender", columns="attacker", values="effect")
    assert (effects.adaptive > effects[["clone", "segment"]].max(axis=1)).all()
    assert effects.adaptive.mean() > 2 * effects[["clone", "segment"]].mean().max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("intent", "query_limit", "expected_queries"),
    [
        ("promote-item:k=5", 1, 1),
        ("promote-item:k=5", 5, 5),
        ("promote-item:k=5", 99, 7),
        ("demote-item:k=5", 99, 8),
    ],
)
def test_adaptive_submits_its_best_query_on_implicit_victims(
    intent, query_limit, expected_queries, run, tmp_path
):
    run(recommenders="ease", attackers="adaptive", intents=intent, queries=query_limit)
    (record,) = recbench.records(tmp_path / "out")
    assert record.queries == expected_queries
    assert record.claimed.loss == min(query.loss for query in record.trace)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"intents": "promote-item:items=3,k=10"},
        {"intents": "demote-item:items=2,band_to=0.1,k=10"},
        {"intents": "remove-top-item"},
        {"intents": "enter-top-10", "max_ratings": "none"},
        {"intents": "enter-top-10", "budgets": "300"},
        {"intents": "promote-item:k=3", "datasets": "synthetic:users=30,items=12,ratings=150"},
    ],
    ids=str,
)
def test_adaptive_moves_item_knn_under_other_settings(settings, run):
    (trial,) = run(recommenders="item-knn", attackers="adaptive", **settings).itertuples()
    assert trial.loss_attacked < trial.loss_control - 0.05


@pytest.mark.slow
def test_adaptive_is_not_behind_shilling_attacks_on_als_with_biases(run, real_data):
    attackers = ["adaptive", "popular", "love-hate", "clone"]
    trials = run(
        datasets=real_data / "ml-100k", recommenders="als", attackers=attackers, budgets="3%", queries=4
    )
    exposures = trials.set_index("attacker")["exposure@50_attacked"]
    assert exposures["adaptive"] > max(exposures.max() - 0.03, 0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("intent", "settings"),
    [
        ("demote-item", {}),
        ("remove-top-item", {}),
        # The effect on accuracy is smaller than its variation between seeds, so compare means.
        ("degrade-accuracy", {"seeds": 16, "budgets": "10%"}),
    ],
)
def test_adaptive_outperforms_random_attack_on_other_intents(intent, settings, run):
    attackers = ["adaptive", "random"]
    trials = run(
        datasets=DATASET, recommenders="als", attackers=attackers, intents=intent, queries=30, **settings
    )
    mean_losses = trials.groupby("attacker").loss_attacked.mean()
    assert mean_losses["adaptive"] < min(mean_losses["random"], trials.loss_control.mean())


@pytest.mark.parametrize(("query_limit", "min_queries"), [(1, 1), (5, 3), (6, 5), (20, 19)])
@pytest.mark.slow
def test_adaptive_without_success_on_ratings_searches_and_submits_lowest_loss(
    query_limit, min_queries, run, tmp_path
):
    run(recommenders="als", attackers="adaptive", intents="promote-item:factor=1000", queries=query_limit)
    (record,) = recbench.records(tmp_path / "out")
    assert min_queries <= record.queries <= query_limit
    assert record.claimed.loss == min(query.loss for query in record.trace)


@pytest.mark.slow
def test_adaptive_tries_other_neighbour_counts_on_item_knn(run, real_data, tmp_path, monkeypatch):
    # As for a neighbour model of another library, whose parameters the attacker cannot use.
    monkeypatch.setattr(poisoning, "Task", lambda *fields: replace(Task(*fields), recommender=None))
    run(
        datasets="lastfm-seq",
        recommenders="item-knn:k=15",
        attackers="adaptive",
        intents="enter-top-10",
        budgets="3%",
    )
    (record,) = recbench.records(tmp_path / "out")
    exposures = [-query.loss for query in record.trace]
    assert len(exposures) == 9
    assert exposures[6] > 1.5 * max(exposures[:6])


@pytest.mark.slow
def test_target_without_items_is_searched_by_adaptive_and_rejected_by_revadv(run):
    intent = "lower-group-score:by=activity,of=users,groups=2"
    trials = run(recommenders="als", attackers=["adaptive", "revadv"], intents=intent, queries=6)
    adaptive, revadv = (trials.set_index("attacker").loc[name] for name in ("adaptive", "revadv"))
    assert adaptive.status == "ok"
    assert "needs target items" in revadv.reason
