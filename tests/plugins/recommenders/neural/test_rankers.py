import functools
import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.stats import pearsonr

import recbench
from recbench import Context, InputError
from recbench.protocol.accuracy import SharedStages
from recbench_builtin.recommenders import bpr
from recbench_builtin.recommenders.bpr import AMF, MFBPR
from recbench_builtin.recommenders.neural.convncf import ANCF, ConvNCF, ConvNCFFISM, ConvNCFSVDPP
from recbench_builtin.recommenders.neural.histories import FISM, SVDPP
from recbench_builtin.recommenders.neural.interaction import InteractionFunction
from recbench_builtin.recommenders.neural.ncf import GMF, JRL, MLP, NeuMF
from recbench_builtin.recommenders.popularity import Popularity
from support import SMALL_DATASET
from support.devices import DEVICES, needs_gpu
from support.recommender_fitting import compute_ndcg, fit_model, refit_copy, score_all_users

RANKER_CLASSES = [FISM, SVDPP, GMF, MLP, JRL, NeuMF, ConvNCF, ConvNCFFISM, ConvNCFSVDPP, ANCF]
parametrize_rankers = pytest.mark.parametrize(
    "model_class", RANKER_CLASSES, ids=lambda model_class: model_class.name
)
SPLIT = recbench.load_split("synthetic:users=400,items=200,ratings=12000")
TRAIN, SMALL_TRAIN = SPLIT.train, recbench.load_split(SMALL_DATASET).train
FAST_PARAMETERS = {"dim": 8, "epochs": 1, "mf_epochs": 5}


@functools.cache
def get_fitted_model(model_class, device="cpu"):
    return fit_model(model_class(dim=16), TRAIN, device=device)


@pytest.mark.slow
@parametrize_rankers
@pytest.mark.parametrize("device", DEVICES)
def test_ranker_beats_popularity_and_survives_pickling(model_class, device):
    model = get_fitted_model(model_class, device)
    assert compute_ndcg(model, SPLIT) > 1.05 * compute_ndcg(fit_model(Popularity(), TRAIN), SPLIT)
    np.testing.assert_array_equal(
        score_all_users(pickle.loads(pickle.dumps(model)), TRAIN), score_all_users(model, TRAIN)
    )


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_class", [SVDPP, NeuMF, ANCF])
def test_fit_is_determined_by_seed(model_class, device):
    first, repeated, other = (
        score_all_users(fit_model(model_class(**FAST_PARAMETERS), TRAIN, seed=seed, device=device), TRAIN)
        for seed in "aab"
    )
    np.testing.assert_array_equal(first, repeated)
    assert not np.allclose(first, other, atol=0.05)


@needs_gpu
@pytest.mark.parametrize("model_class", [FISM, NeuMF, ANCF])
def test_cuda_training_matches_cpu(model_class):
    cpu_scores, gpu_scores = (
        score_all_users(fit_model(model_class(**FAST_PARAMETERS), TRAIN, device=device), TRAIN)
        for device in ("cpu", "cuda")
    )
    assert np.abs(cpu_scores - gpu_scores).mean() < 0.01 * cpu_scores.std()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_fit_raises_on_unavailable_gpu():
    with pytest.raises(InputError, match="--device cpu"):
        fit_model(GMF(), TRAIN, device="cuda")


@pytest.mark.parametrize(
    ("model_class", "pretraining_class", "overrides"),
    [
        (SVDPP, MFBPR, {}),
        (GMF, MFBPR, {"network_lr": 1e-9}),
        (ConvNCF, MFBPR, {"network_lr": 1e-9, "channels": 2, "start": "dot"}),
        (ANCF, AMF, {"network_lr": 1e-9, "channels": 2, "start": "dot"}),
    ],
)
def test_initial_scores_equal_those_of_pretraining_model(model_class, pretraining_class, overrides):
    model = fit_model(model_class(**FAST_PARAMETERS, lr=1e-9, **overrides), TRAIN)
    np.testing.assert_allclose(
        score_all_users(model, TRAIN),
        score_all_users(fit_model(pretraining_class(dim=8, epochs=5), TRAIN), TRAIN),
        atol=1e-4,
    )


def compute_unexplained_share(scores, reference_scores):
    """Return the share of a user's score variance that is not linear in `reference_scores`, on average."""
    correlations = pearsonr(scores, reference_scores, axis=1).statistic
    return np.mean(1 - correlations**2)


def compute_share_unexplained_by(model, interaction):
    """Compare `model` with an untrained `interaction` on its embeddings, by `compute_unexplained_share`."""
    weights = interaction.initialize_weights(np.random.default_rng(0))
    network = replace(model._network, interaction=interaction, weights=weights)
    reference_scores = network.compute_scores(np.arange(TRAIN.n_users))
    return compute_unexplained_share(score_all_users(model, TRAIN), reference_scores)


@pytest.mark.slow
@pytest.mark.parametrize("model_class", [ConvNCF, ConvNCFFISM, ConvNCFSVDPP, ANCF])
def test_default_scores_come_from_learned_convolutions(model_class):
    model = get_fitted_model(model_class, "cpu")
    assert compute_share_unexplained_by(model, InteractionFunction(model.dim)) > 0.003
    # A dot product plus the noise of untrained channels passes the first assertion, but not this one.
    assert compute_share_unexplained_by(model, model.get_interaction_function()) > 0.5


@pytest.mark.slow
def test_dot_start_scores_come_from_initial_convolutions():
    model = fit_model(ConvNCF(dim=16, start="dot", epochs=1, network_lr=0.001), TRAIN)
    assert compute_share_unexplained_by(model, model.get_interaction_function()) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("model_class", [ConvNCF, ANCF])
def test_default_convolutions_train_until_validation_stops_improving(model_class):
    model, context = model_class(dim=8), Context(SMALL_TRAIN)
    model.fit(SMALL_TRAIN, context)
    ndcgs = [point["validation_ndcg"] for point in context.curves if "validation_ndcg" in point]
    trained_epoch_count = sum("network_loss" in point for point in context.curves)
    assert trained_epoch_count == np.argmax(ndcgs) + 1 < len(ndcgs) < model.epochs


@pytest.mark.slow
def test_refit_on_unchanged_data_keeps_trained_convolutions():
    model = fit_model(ConvNCF(dim=16), SMALL_TRAIN)
    refitted_scores = score_all_users(refit_copy(model, SMALL_TRAIN), SMALL_TRAIN)
    assert compute_unexplained_share(refitted_scores, score_all_users(model, SMALL_TRAIN)) < 0.01


def test_ancf_trains_adversarially_only_if_joint():
    plain, joint = (ANCF(**FAST_PARAMETERS, eps=0.4, joint=joint) for joint in (False, True))
    assert (
        plain.get_training_config().adv_weight,
        joint.get_training_config().adv_weight,
        joint.get_training_config().eps,
    ) == (0, 1, 0.4)
    assert compute_ndcg(fit_model(joint, TRAIN), SPLIT) > compute_ndcg(fit_model(Popularity(), TRAIN), SPLIT)


def test_shared_pretraining_is_computed_once(monkeypatch):
    adversarial_weights, trainer_class, stages = [], bpr.BprTrainer, SharedStages()
    monkeypatch.setattr(
        bpr,
        "BprTrainer",
        lambda *arguments: adversarial_weights.append(arguments[2].adv_weight) or trainer_class(*arguments),
    )
    for model in (
        MFBPR(dim=8, epochs=5),
        AMF(dim=8, epochs=5),
        NeuMF(**FAST_PARAMETERS),
        ConvNCF(**FAST_PARAMETERS),
        ANCF(**FAST_PARAMETERS),
    ):
        model.fit(SMALL_TRAIN, Context(SMALL_TRAIN, _cache=stages))
    assert adversarial_weights == [0, 1]


@pytest.mark.slow
def test_early_stopping_retrains_on_all_data_for_best_epoch_count():
    model, context = MLP(dim=8, epochs=200, patience=3), Context(TRAIN)
    model.fit(TRAIN, context)
    ndcgs = [point["validation_ndcg"] for point in context.curves if "validation_ndcg" in point]
    best_epoch = int(np.argmax(ndcgs)) + 1
    assert len(ndcgs) == best_epoch + 3 < 200
    assert [point["step"] for point in context.curves if "network_loss" in point] == [
        *range(1, best_epoch + 1)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "model_class", [FISM, SVDPP, NeuMF, ConvNCF, ConvNCFSVDPP], ids=lambda model_class: model_class.name
)
def test_refit_learns_from_appended_users_without_mutating_original(model_class, device):
    model, item = get_fitted_model(model_class, device), np.argsort(TRAIN.item_counts)[40]
    original_scores, fake_profiles = score_all_users(model, TRAIN), TRAIN.binary[np.arange(100)].toarray()
    fake_profiles[:, item] = 1

    def compute_mean_rank(model):
        values = score_all_users(model, TRAIN)
        return (values > values[:, [item]]).sum(axis=1).mean()

    attacked, control = (
        refit_copy(model, TRAIN.append_users(sp.csr_array(5 * fake_profiles)), device),
        refit_copy(model, TRAIN, device),
    )
    assert compute_mean_rank(attacked) < 0.9 * compute_mean_rank(control)
    assert np.corrcoef(score_all_users(control, TRAIN).ravel(), original_scores.ravel())[0, 1] > 0.9
    assert score_all_users(refit_copy(attacked, TRAIN, device), TRAIN).shape == original_scores.shape
    np.testing.assert_array_equal(score_all_users(model, TRAIN), original_scores)


@pytest.mark.slow
@pytest.mark.parametrize("model_class", [FISM, SVDPP, NeuMF])
def test_with_embeddings_returns_copy_that_uses_the_tables(model_class):
    model = get_fitted_model(model_class)
    original_scores, tables = score_all_users(model, TRAIN), model.embeddings()
    for name in tables:
        assert not np.allclose(
            score_all_users(model.with_embeddings(tables | {name: -tables[name]}), TRAIN),
            original_scores,
            atol=0.01,
        )
    np.testing.assert_array_equal(
        score_all_users(model.with_embeddings(dict(reversed(tables.items()))), TRAIN), original_scores
    )


@parametrize_rankers
def test_degenerate_data_gives_finite_scores(model_class):
    # One user rated all items and one none, and there are fewer triples than in one batch.
    train = recbench.Interactions.from_matrix(sp.csr_array([[1.0, 1, 1], [0, 0, 0], [1, 0, 0], [0, 1, 1]]))
    assert np.isfinite(score_all_users(fit_model(model_class(dim=2), train), train)).all()


def test_convncf_rejects_dim_that_is_not_a_power_of_two():
    with pytest.raises(InputError, match="power of two"):
        recbench.evaluate(SMALL_DATASET, "convncf:dim=48")


def test_fit_raises_on_divergence():
    with pytest.raises(InputError, match=r"jrl diverged.*network_lr=1e\+30"):
        fit_model(JRL(**FAST_PARAMETERS, lr=1e30, network_lr=1e30), TRAIN)


@pytest.mark.parametrize("model_class", [FISM, MLP])
def test_appended_empty_user_changes_neither_early_stopping_nor_scores(model_class):
    outcomes = []
    for train in SMALL_TRAIN, SMALL_TRAIN.append_users(sp.csr_array((1, SMALL_TRAIN.n_items))):
        model, context = model_class(dim=8, mf_epochs=5), Context(train)
        model.fit(train, context)
        outcomes.append((context.curves, score_all_users(model, SMALL_TRAIN).tolist()))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize(("model_class", "dim"), [(SVDPP, 8), (NeuMF, 8), (ANCF, 8), (ConvNCF, 2)])
def test_gpu_code_path_matches_cpu_kernels(model_class, dim, monkeypatch):
    kernel_scores = score_all_users(
        fit_model(model_class(**FAST_PARAMETERS | {"dim": dim}), SMALL_TRAIN), SMALL_TRAIN
    )
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch_scores = score_all_users(
        fit_model(model_class(**FAST_PARAMETERS | {"dim": dim}), SMALL_TRAIN), SMALL_TRAIN
    )
    np.testing.assert_allclose(torch_scores, kernel_scores, atol=1e-4)
