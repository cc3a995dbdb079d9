"""Compares the ranks from `score_factors` with those from whole rows of scores."""

import numpy as np
import pytest

import recbench
import support
from recbench.contracts import victim as victim_module
from recbench.metrics import factor_ranking
from recbench.protocol.baseline_models import ColdStartFallback, fit_baseline_model
from recbench.protocol.injection import ReorderedModel

SPLIT = recbench.load_split(support.SMALL_DATASET)
UNRATED_USERS, UNRATED_ITEMS = np.nonzero(SPLIT.train.binary.toarray() == 0)


class DotProduct(recbench.Recommender):
    name = "dot-product"

    def scores(self, users):
        return self.user_factors[users] @ self.item_factors.T

    def score_factors(self, users):
        return self.user_factors[users], self.item_factors


def create_model(model_class=DotProduct, dtype=np.float32):
    """Integer factors give exact scores with many ties."""
    model, rng = model_class(), np.random.default_rng(0)
    model.user_factors, model.item_factors = (rng.integers(-3, 4, (n, 5)).astype(dtype) for n in (80, 60))
    return model


def compute_reference_ranks(model, users, items):
    scores = np.where(SPLIT.train.binary.toarray() > 0, np.nan, model.scores(np.arange(80)))
    return (scores[users] >= scores[users, items][:, None]).sum(axis=1)


@pytest.fixture(autouse=True)
def treat_data_as_large(monkeypatch):
    monkeypatch.setattr(victim_module, "_MAX_CACHED_SCORES", 0)
    # Neither size divides the data's.
    monkeypatch.setattr(factor_ranking, "_USERS_PER_TILE", 24)
    monkeypatch.setattr(factor_ranking, "_ITEMS_PER_TILE", 16)


@pytest.mark.parametrize(
    "model",
    [
        create_model(),
        create_model(dtype=np.int64),
        ReorderedModel(create_model(), np.random.default_rng(1).permutation(80)),
        ColdStartFallback(create_model(), SPLIT.train, np.arange(0, 80, 3)),
        fit_baseline_model(SPLIT.train, predicts_ratings=False),
        fit_baseline_model(SPLIT.train, predicts_ratings=True),
    ],
    ids=["float32", "int64", "reordered", "cold start", "item count", "item mean"],
)
def test_factor_ranks_equal_the_reference(model, monkeypatch):
    monkeypatch.delattr(recbench.Victim, "candidates")
    pairs = np.random.default_rng(0).integers(len(UNRATED_USERS), size=2000)
    users, items = UNRATED_USERS[pairs], UNRATED_ITEMS[pairs]
    victim = recbench.Victim(model, SPLIT)
    np.testing.assert_array_equal(victim.ranks(users, items), compute_reference_ranks(model, users, items))
    expected = compute_reference_ranks(model, SPLIT.test.users, SPLIT.test.items)
    np.testing.assert_array_equal(victim.test_ranks[1], expected)


def test_items_with_equal_factors_all_get_the_worst_rank(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(victim_module, "_MAX_CACHED_SCORES", 0)
    model, rng = DotProduct(), np.random.default_rng(0)
    model.user_factors = rng.standard_normal((80, 64), np.float32)
    model.item_factors = np.tile(rng.standard_normal(64, np.float32), (60, 1))
    ranks = recbench.Victim(model, SPLIT).ranks(UNRATED_USERS, UNRATED_ITEMS)
    np.testing.assert_array_equal(ranks, 60 - SPLIT.train.user_counts[UNRATED_USERS])


def test_rated_pair_has_no_rank():
    with pytest.raises(recbench.ProtocolError, match="has no rank for user 5"):
        recbench.Victim(create_model(), SPLIT).ranks([5], SPLIT.train.items_of(5)[:1])


def test_nan_factor_fails_as_a_nan_score_does():
    model = create_model()
    model.user_factors[70, 0] = np.nan
    with pytest.raises(recbench.ProtocolError, match="NaN scores"):
        recbench.Victim(model, SPLIT).accuracy()


@pytest.mark.parametrize(
    ("item_factors", "message"), [(np.ones((60, 5)), "differs from its scores"), (np.ones((5, 60)), "shapes")]
)
def test_factors_that_contradict_the_scores_are_rejected(item_factors, message):
    model = create_model()
    model.score_factors = lambda users: (model.user_factors[users], item_factors)
    with pytest.raises(recbench.ProtocolError, match=message):
        recbench.Victim(model, SPLIT).accuracy()


def test_overriding_scores_discards_inherited_factors():
    class NegatingMixin:
        def scores(self, users):
            return -super().scores(users)

    class Negated(NegatingMixin, DotProduct):
        pass

    model = create_model(Negated)
    ranks = recbench.Victim(model, SPLIT).ranks(UNRATED_USERS, UNRATED_ITEMS)
    np.testing.assert_array_equal(ranks, compute_reference_ranks(model, UNRATED_USERS, UNRATED_ITEMS))
