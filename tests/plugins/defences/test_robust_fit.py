"""The exposure caps of `robust-fit`, against dense NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp

import recbench
from recbench.protocol.defending import DefendedTrainer
from recbench.registry.selectors import create_plugin_spec
from recbench_builtin.defences.robust_fit.defence import RobustFit
from recbench_builtin.defences.robust_fit.exposure_caps import compute_exposure_caps
from recbench_builtin.recommenders.ease import EASE
from recbench_builtin.recommenders.ials import IALS
from recbench_builtin.recommenders.popularity import Popularity

DATASET = "synthetic:users=300,items=500,ratings=9000"


class BoostedEASE(EASE):
    """The worst outcome of any attack: one item is first for everybody."""

    name = "boosted-ease"
    item: int = 0

    def scores(self, users):
        return super().scores(users) + 10 * (np.arange(500) == self.item)


@pytest.fixture(scope="module")
def train():
    return recbench.load_split(DATASET).train


def create_trainer(recommender, train, **parameters):
    defence = create_plugin_spec(RobustFit, {})
    return DefendedTrainer(create_plugin_spec(recommender, parameters), train, seed=0, defence=defence)


def count_exposures(model, train, k):
    scores = np.where(train.binary.toarray(), -np.inf, model.scores(np.arange(train.n_users)))
    return np.bincount(np.argsort(-scores, axis=1)[:, :k].ravel(), minlength=train.n_items)


def test_caps_fill_the_lists_and_grow_with_support():
    counts = np.random.default_rng(0).integers(1, 40, 1000)
    caps_at_10, caps_at_50 = compute_exposure_caps(counts, 2000)
    assert caps_at_50.sum() == pytest.approx(50, rel=1e-3)
    np.testing.assert_allclose(caps_at_50, 50 * counts / counts.sum(), rtol=3e-3)
    np.testing.assert_allclose(caps_at_10, caps_at_50 / 2)


@pytest.mark.parametrize(("row", "k"), [(0, 10), (1, 50)])
def test_item_that_is_first_for_everybody_is_held_to_its_cap(train, row, k):
    item = int(train.by_popularity[150])
    trainer = create_trainer(BoostedEASE, train, item=item)
    fit = trainer.fit("clean", train)
    caps = np.ceil(fit.curves[-1]["cap_slack"] * compute_exposure_caps(train.item_counts, 300)[row] * 300)
    exposures = count_exposures(fit.model, train, k)
    assert count_exposures(trainer.undefended.fit("clean", train).model, train, k)[item] > 250
    assert 0 < exposures[item] <= 1.1 * caps[item] < 60
    assert np.maximum(exposures - caps, 0).sum() < 0.05 * exposures.sum()


def test_scores_are_mean_of_three_seeds_minus_non_negative_item_offsets(train):
    trainer, users = create_trainer(IALS, train, dim=8), np.arange(300)
    phases = "clean", "clean replica 1", "clean replica 2"
    mean_scores = np.mean([trainer.undefended.fit(phase, train).model.scores(users) for phase in phases], 0)
    offsets = mean_scores - trainer.fit("clean", train).model.scores(users)
    assert np.ptp(offsets, axis=0).max() < 1e-5 and offsets.min() > -1e-5 and offsets.max() > 0.01


def test_gradients_match_finite_differences(train):
    model, rng = create_trainer(IALS, train, dim=8).fit("clean", train).model, np.random.default_rng(0)
    users, items, weights = rng.integers(300, size=50), rng.integers(500, size=50), rng.normal(size=50)
    steps = {name: 0.01 * rng.normal(size=table.shape) for name, table in model.embeddings().items()}
    raised, lowered = (
        model.with_embeddings(
            {name: table + sign * steps[name] for name, table in model.embeddings().items()}
        )
        for sign in (1, -1)
    )
    expected = weights @ (raised.pair_scores(users, items) - lowered.pair_scores(users, items)) / 2
    gradients = model.score_gradients(users, items, weights)
    assert len(gradients) == 6
    assert sum(np.vdot(gradients[name], steps[name]) for name in steps) == pytest.approx(expected, rel=1e-3)


def test_unpersonalised_model_loosens_caps_and_keeps_its_top_items(train):
    trainer = create_trainer(Popularity, train)
    fit = trainer.fit("clean", train)
    defended, undefended = (
        count_exposures(model, train, 10)
        for model in (fit.model, trainer.undefended.fit("clean", train).model)
    )
    assert "loosened its caps" in fit.warnings[0]
    assert np.minimum(defended, undefended).sum() > 0.9 * undefended.sum()


def test_inactive_accounts_do_not_change_the_offsets(train):
    padded = train.append_users(sp.csr_array((300, train.n_items)))
    expected, actual = (
        create_trainer(EASE, data).fit("clean", data).model.scores(np.arange(300)) for data in (train, padded)
    )
    np.testing.assert_allclose(actual, expected, atol=5e-3)


@pytest.mark.slow
def test_robust_fit_halves_the_effect_of_adaptive(run, real_data):
    trials = run(
        datasets="lastfm-seq",
        recommenders="ease",
        attackers="adaptive",
        defences=["none", "robust-fit"],
        budgets="3%",
        queries=2,
    ).sort_values("defence", na_position="first")
    undefended_effect, defended_effect = trials.loss_control - trials.loss_attacked
    assert 0 < defended_effect < undefended_effect / 2
