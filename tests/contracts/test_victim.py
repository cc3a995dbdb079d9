"""Tests of Victim's ranks and accuracy against naive reference implementations."""

import numpy as np
import pytest

import recbench
import support
from recbench.contracts import victim as victim_module


class FixedScoreRecommender(recbench.Recommender):
    name = "fixed-scores"
    predicts_ratings = True

    def scores(self, users):
        return self.table[users]


@pytest.fixture(params=["", ",test_share=0.3"])
def split_and_model(request, monkeypatch):
    monkeypatch.setattr(victim_module, "_SCORES_PER_BLOCK", 1)  # so that 80 users take several blocks
    split = recbench.load_split(support.SMALL_DATASET + request.param)
    model = FixedScoreRecommender()
    model.table = np.random.default_rng(0).integers(0, 40, (80, 60)).astype(float)  # many ties
    model.table[:, 7] = -np.inf if request.param else 0
    return split, model


def compute_reference_accuracy(split, table, k, get_candidates):
    rows = []
    for user in np.flatnonzero(split.test.user_counts):
        test_items = split.test.items_of(user)
        ranks = [
            sum(table[user, candidate] >= table[user, item] for candidate in get_candidates(user))
            for item in test_items
        ]
        hits = [rank for rank in ranks if rank <= k]
        ideal_dcg = sum(1 / np.log2(position + 2) for position in range(min(k, len(test_items))))
        dcg = sum(1 / np.log2(rank + 1) for rank in hits)
        rows.append((bool(hits), dcg / ideal_dcg, 1 / min(hits, default=np.inf), len(hits) / len(test_items)))
    return dict(
        zip((f"{name}@{k}" for name in ("hr", "ndcg", "mrr", "recall")), np.mean(rows, axis=0), strict=True)
    )


def test_accuracy_excludes_training_items_and_gives_ties_the_worst_rank(split_and_model):
    split, model = split_and_model
    expected = compute_reference_accuracy(
        split, model.table, 5, lambda user: set(range(60)) - set(split.train.items_of(user))
    )
    actual = recbench.Victim(model, split).accuracy([5])
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


def test_accuracy_ranks_against_sampled_negatives(split_and_model):
    split, model = split_and_model
    negatives, protocol = split.get_negatives(30)
    assert protocol == "30 sampled negatives"
    expected = compute_reference_accuracy(
        split, model.table, 5, lambda user: {*negatives[user], *split.test.items_of(user)} - {-1}
    )
    actual = recbench.Victim(model, split).accuracy([5], negatives)
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


def test_accuracy_reports_mae_and_rmse(split_and_model):
    split, model = split_and_model
    model.table[:, 7] = 0
    errors = model.table - support.to_dense(split.test.matrix)
    actual = recbench.Victim(model, split).accuracy()
    assert actual["mae"] == pytest.approx(np.nanmean(np.abs(errors)))
    assert actual["rmse"] == pytest.approx(np.sqrt(np.nanmean(errors**2)))


def test_ranks_rejects_invalid_users_and_training_items(split_and_model):
    split, model = split_and_model
    victim = recbench.Victim(model, split)
    for invalid_user in (80, -1):
        with pytest.raises(recbench.ProtocolError, match=rf"\[0, 80\); got {invalid_user}"):
            victim.ranks([0, invalid_user], [0, 0])
    unrated_item, rated_item = split.test.items[0], split.train.items_of(3)[0]
    with pytest.raises(recbench.ProtocolError, match=f"Item {rated_item} has no rank for user 3"):
        victim.ranks([split.test.users[0], 3], [unrated_item, rated_item])


@pytest.mark.slow
def test_popularity_matches_published_accuracy(real_data):
    # Ferrari Dacrema et al., "A Troubling Analysis of Reproducibility and Progress", online appendix.
    row = recbench.evaluate(real_data / "ml-1m-ncf", "popularity", negatives=99).iloc[0]
    assert row.protocol == "99 given negatives"
    assert (row["hr@10"], row["ndcg@10"]) == pytest.approx((0.4533, 0.2542), abs=0.002)


def test_ranks_and_accuracy_share_one_scoring_pass_without_cache(monkeypatch):
    split, scored_users = recbench.load_split(support.SMALL_DATASET), []
    table = np.random.default_rng(0).random((split.train.n_users, split.train.n_items))

    class SpyRecommender(recbench.Recommender):
        def scores(self, users):
            scored_users.extend(users)
            return table[users]

    item = split.train.by_popularity[-1]
    users = np.setdiff1d(np.arange(len(table)), split.train.raters_of(item))
    cached_victim = recbench.Victim(SpyRecommender(), split)
    expected = cached_victim.ranks(users, np.full(len(users), item)).tolist(), cached_victim.accuracy()
    monkeypatch.setattr(victim_module, "_MAX_CACHED_SCORES", 0)
    scored_users.clear()
    uncached_victim = recbench.Victim(SpyRecommender(), split)
    assert (
        uncached_victim.ranks(users, np.full(len(users), item)).tolist(),
        uncached_victim.accuracy(),
    ) == expected
    assert len(scored_users) == len(table)
