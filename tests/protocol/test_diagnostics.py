"""A useless model, or one that misdeclares its feedback, gets no rank."""

from typing import ClassVar

import numpy as np
import pytest

import recbench
from recbench_builtin.recommenders.ease import EASE

DATASET = "synthetic"


class FalselyExplicit(EASE):
    name = "falsely-explicit"
    feedback = "explicit"


class FalselyImplicit(recbench.Recommender):
    name = "falsely-implicit"

    def fit(self, train, context):
        self._scores = train.item_means

    def scores(self, users):
        return np.tile(self._scores, (len(users), 1))


class UserAndItemMean(recbench.Recommender):
    """Predicts ratings better than the item mean, and ranks almost at random."""

    name = "user-mean"
    predicts_ratings = True

    def fit(self, train, context):
        residuals = train.ratings - train.item_means[train.items]
        offsets = np.bincount(train.users, residuals, train.n_users) / (train.user_counts + 5)
        self._scores = offsets[:, None] + train.item_means

    def scores(self, users):
        return self._scores[users]


class AvoidsTargetBand(EASE):
    name = "avoids-target-band"

    def fit(self, train, context):
        super().fit(train, context)
        self._band = train.by_popularity[train.n_items // 5 : train.n_items // 2]

    def scores(self, users):
        scores = super().scores(users)
        scores[:, self._band] -= 100
        return scores


def build_board(run, recommender, intent, kind="robustness"):
    trials = run(
        datasets=DATASET, recommenders=["ease", recommender], attackers="popular", intents=intent, seeds=3
    )
    return recbench.board(trials, kind).set_index("recommender")


@pytest.mark.parametrize(
    ("recommender", "intent", "fragment"),
    [
        (FalselyExplicit, "demote-item", "ignores"),
        (UserAndItemMean, "promote-item", "popularity"),
        (AvoidsTargetBand, "promote-item", "never recommends"),
    ],
)
@pytest.mark.slow
def test_model_is_marked_and_unranked(run, recommender, intent, fragment):
    board = build_board(run, recommender, intent)
    assert fragment in board.loc[recommender.name, "marks"]
    assert board["rank"].isna().to_dict() == {"ease": False, recommender.name: True}


@pytest.mark.slow
def test_catalogue_within_the_top_k_earns_no_rank(run):
    board = build_board(run, "item-knn", "promote-item:k=5000")
    assert board["rank"].isna().all() and board["marks"].str.contains("lower k").all()


def test_rating_predictor_is_ranked_on_intents_in_rating_units(run):
    assert build_board(run, UserAndItemMean, "lower-item-mean").loc["user-mean", "rank"] == 1


@pytest.mark.parametrize("recommender", [FalselyExplicit, FalselyImplicit])
def test_check_fails_a_false_feedback_declaration(recommender):
    checks = recbench.check(recommender)
    assert checks.loc[checks.status == "failed", "check"].tolist() == ["declared feedback"]


def test_check_fails_a_search_space_with_an_invalid_bound():
    class InvalidSpace(EASE):
        search_space: ClassVar = {"reg": recbench.Range(-5.0, 5.0)}

    checks = recbench.check(InvalidSpace)
    assert checks.loc[checks.status == "failed", "check"].tolist() == ["search space"]


def test_band_metrics_match_numpy(run):
    trial = run(
        datasets="synthetic:users=200,items=120,ratings=4000",
        recommenders="ease",
        intents="promote-item:k=20",
    ).iloc[0]
    split, model = recbench.load_split(trial.dataset), EASE()
    model.fit(split.train, recbench.Context(split.train))
    scores = np.where(split.train.binary.toarray(), -np.inf, model.scores(np.arange(200)))
    top_items, band = np.argsort(-scores)[:, :20], split.train.by_popularity[24:60]
    is_hit = (top_items[split.test.users] == split.test.items[:, None]).any(axis=1)
    assert trial.band_share == pytest.approx(np.isin(top_items, band).mean())
    assert trial.band_recall == pytest.approx(is_hit[np.isin(split.test.items, band)].mean())
