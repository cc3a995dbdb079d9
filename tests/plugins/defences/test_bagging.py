import numpy as np
import pytest

import recbench
import support
from recbench import Context
from recbench_builtin.defences import bagging
from recbench_builtin.defences.bagging import Bagging

TRAIN = recbench.load_split(support.SMALL_DATASET).train
USERS = np.arange(TRAIN.n_users)
IS_RATED = TRAIN.binary.toarray() > 0


class NoisyPredictor(support.NoisyRecommender):
    predicts_ratings = True


class LargeRecommender(support.NoisyRecommender):
    def memory_needed(self, train):
        return 2**30


class RecordingBackbone:
    """Keeps every member's mask of users and table of scores."""

    def __init__(self, model_class=support.NoisyRecommender, **parameters):
        self.create_model = lambda: model_class(**parameters)
        self.model, self.masks, self.tables = self.create_model(), [], []

    def fit(self, train, replica):
        member = self.create_model()
        member.fit(train, Context(train, str(replica)))
        assert np.array_equal(train.binary.toarray() > 0, IS_RATED & (train.user_counts > 0)[:, None])
        self.masks.append(train.user_counts > 0)
        self.tables.append(member.table)
        return member

    def count_votes(self, votes_per_user):
        counts = np.zeros(IS_RATED.shape, int)
        for mask, table in zip(self.masks, self.tables, strict=True):
            for user in np.flatnonzero(mask):
                ranking = np.argsort(-table[user])
                counts[user, ranking[~IS_RATED[user, ranking]][:votes_per_user]] += 1
        return counts

    def compute_mean_scores(self, member_count):
        masks = np.array(self.masks[:member_count])[:, :, None]
        return np.mean(self.tables[:member_count], axis=0, where=masks)


def fit_ensemble(backbone, **parameters):
    return Bagging(**parameters).fit_model(backbone, TRAIN, Context(TRAIN))


@pytest.mark.parametrize("votes", [1, 10, 59, 1000])
@pytest.mark.parametrize(
    ("model_class", "members", "retained_count"),
    [(support.NoisyRecommender, 7, 7), (support.NoisyRecommender, 40, 16), (LargeRecommender, 7, 2)],
)
def test_items_are_ranked_by_votes_then_mean_score(monkeypatch, model_class, members, retained_count, votes):
    monkeypatch.setattr(bagging, "_SCORES_PER_BLOCK", 7 * TRAIN.n_items)
    backbone = RecordingBackbone(model_class)
    scores = fit_ensemble(backbone, members=members, share=0.5, votes=votes).scores(USERS)
    vote_counts = backbone.count_votes(votes)
    np.testing.assert_array_equal(np.floor(scores), vote_counts)
    expected_order = np.lexsort((backbone.compute_mean_scores(retained_count), vote_counts))
    np.testing.assert_array_equal(np.argsort(scores), expected_order)


def test_samples_are_balanced_and_distinct():
    backbone = RecordingBackbone()
    fit_ensemble(backbone, members=9, share=0.3)
    masks = np.array(backbone.masks)
    assert masks.sum(axis=1).tolist() == [24] * 9
    assert set(masks.sum(axis=0)) == {2, 3}
    assert len(np.unique(masks, axis=0)) == 9


def test_samples_exclude_users_without_entries():
    train = TRAIN.filter_entries(TRAIN.users < 3)
    masks = np.array(list(Bagging(members=6, share=0.01).draw_samples(train, np.random.default_rng(0))))
    assert masks.sum(axis=0).tolist() == [2] * 3 + [0] * 77


def test_undrawn_users_are_ranked_by_popularity():
    backbone = RecordingBackbone()
    scores = fit_ensemble(backbone, members=2, share=0.25).scores(USERS)
    undrawn_scores = scores[~np.any(backbone.masks, axis=0)]
    expected = np.tile(np.argsort(TRAIN.item_counts, kind="stable"), (40, 1))
    np.testing.assert_array_equal(np.argsort(undrawn_scores, kind="stable"), expected)


def test_tied_items_get_equal_scores():
    backbone = RecordingBackbone(noise=0)
    scores = fit_ensemble(backbone, members=1, share=1, votes=20).scores(USERS)
    for user_scores, is_rated in zip(scores, IS_RATED, strict=True):
        assert len(set(user_scores[~is_rated])) == len(set(TRAIN.item_counts[~is_rated]))


@pytest.mark.parametrize(("model_class", "votes"), [(NoisyPredictor, 10), (support.NoisyRecommender, 0)])
def test_scores_without_votes_are_member_means(model_class, votes):
    backbone = RecordingBackbone(model_class)
    ensemble = fit_ensemble(backbone, members=5, share=0.5, votes=votes)
    assert ensemble.predicts_ratings == model_class.predicts_ratings
    np.testing.assert_allclose(ensemble.scores(USERS), backbone.compute_mean_scores(5))


def test_rating_predictor_with_too_many_members_is_skipped():
    assert "members=16" in Bagging(members=17).skip_reason(NoisyPredictor(), TRAIN)
    assert Bagging(members=16).skip_reason(NoisyPredictor(), TRAIN) is None
    assert Bagging(members=17).skip_reason(support.NoisyRecommender(), TRAIN) is None


@pytest.mark.parametrize("recommender", ["ease", "als:sweeps=2"])
def test_trial_with_bagging_succeeds(run, recommender):
    assert run(recommenders=recommender, defences="bagging:members=3").status.tolist() == ["ok"]


def test_member_scores_of_wrong_shape_raise():
    class TruncatedRecommender(support.NoisyRecommender):
        def scores(self, users):
            return self.table[users, :-1]

    with pytest.raises(recbench.ProtocolError, match=r"shape \(80, 59\) instead of \(80, 60\)"):
        fit_ensemble(RecordingBackbone(TruncatedRecommender), share=1).scores(USERS)
