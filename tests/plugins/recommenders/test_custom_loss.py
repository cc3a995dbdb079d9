"""Tests `with_loss` of the built-in models."""

import copy
import pickle
import threading

import numpy as np
import pytest

from recbench import Context, InputError, ProtocolError
from recbench_builtin.numerics import bpr_trainer, graph_training
from recbench_builtin.recommenders.bpr import AMF, MFBPR
from recbench_builtin.recommenders.lightgcn import LightGCN
from recbench_builtin.recommenders.simgcl import SimGCL, XSimGCL
from support.recommender_fitting import (
    add_random_weights,
    compute_bpr_gradients,
    create_implicit_feedback,
    fit_and_score,
    fit_model,
    refit_copy,
    score_all_users,
)

TRAIN = create_implicit_feedback(40, 25)[1]
SETTINGS = {"dim": 20, "epochs": 4, "refit_epochs": 2, "init_scale": 0.3, "reg": 0.02}


def compute_zero_gradients(batch):
    return [np.zeros_like(batch.user_vectors)] * 3


def record_batches(batches):
    return lambda batch: batches.append(batch) or compute_zero_gradients(batch)


@pytest.mark.parametrize("train", [TRAIN, add_random_weights(TRAIN)], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    "model",
    [
        MFBPR(batch_size=16, **SETTINGS),
        MFBPR(batch_size=1000, optimizer="adagrad", **SETTINGS),
        LightGCN(**SETTINGS),
        SimGCL(**SETTINGS),
        XSimGCL(**SETTINGS),
    ],
    ids=lambda model: model.name,
)
def test_bpr_as_custom_loss_reproduces_fit_and_refit(model, train, monkeypatch):
    monkeypatch.setattr(graph_training, "MAX_LOSS_BATCH_SIZE", 50)
    custom = fit_model(model.with_loss(compute_bpr_gradients), train)
    plain = fit_model(copy.copy(model), train)
    np.testing.assert_allclose(score_all_users(custom, train), score_all_users(plain, train), atol=1e-3)
    np.testing.assert_allclose(
        score_all_users(refit_copy(plain.with_loss(compute_bpr_gradients), train), train),
        score_all_users(refit_copy(plain, train), train),
        atol=1e-3,
    )


@pytest.mark.parametrize(("max_batch_size", "expected_size"), [(1024, 128), (5, 5)])
def test_mf_bpr_batches_single_triples_and_drops_none(max_batch_size, expected_size, monkeypatch):
    monkeypatch.setattr(bpr_trainer, "MAX_LOSS_BATCH_SIZE", max_batch_size)
    batches = []
    model = fit_model(MFBPR(dim=20, epochs=1, reg=0).with_loss(record_batches(batches)), TRAIN)
    assert 128 <= 8 * len(TRAIN) / TRAIN.item_counts.max() < 256
    assert len(batches[0].users) == expected_size
    users = np.concatenate([batch.users for batch in batches])
    np.testing.assert_array_equal(np.sort(users), TRAIN.users)
    user_vectors = np.concatenate([batch.user_vectors for batch in batches])
    np.testing.assert_array_equal(user_vectors, model.embeddings()["users"][users])


@pytest.mark.parametrize("model_class", [MFBPR, LightGCN])
def test_refit_progress_continues_the_schedule(model_class):
    fit_batches, refit_batches = [], []
    model = fit_model(model_class(**SETTINGS).with_loss(record_batches(fit_batches)), TRAIN)
    refit_copy(model.with_loss(record_batches(refit_batches)), TRAIN)
    assert sorted({batch.progress for batch in fit_batches}) == [0, 0.25, 0.5, 0.75]
    assert sorted({batch.progress for batch in refit_batches}) == [0.5, 0.75]


@pytest.mark.parametrize("model_class", [MFBPR, LightGCN])
def test_fitted_model_and_checkpoints_drop_the_loss(model_class):
    lock, checkpoints = threading.Lock(), []
    model = model_class(**SETTINGS).with_loss(lambda batch: lock and compute_bpr_gradients(batch))
    context = Context(TRAIN, _epoch_callback=lambda name, snapshot: checkpoints.append(snapshot()))
    model.fit(TRAIN, context)
    assert len(checkpoints) == len(context.curves) == 4
    for restored in pickle.loads(pickle.dumps([model, checkpoints[-1]])):
        np.testing.assert_array_equal(score_all_users(restored, TRAIN), score_all_users(model, TRAIN))


def test_fit_with_custom_loss_neither_reads_nor_writes_cached_tables():
    entries = {}

    def get_or_compute(key, compute, code_hash=""):
        if key not in entries:
            entries[key] = compute()
        return entries[key]

    plain = MFBPR(**SETTINGS)
    for loss in (compute_zero_gradients, None, compute_bpr_gradients, compute_zero_gradients, None):
        cached, uncached = (plain.with_loss(loss) if loss else copy.copy(plain) for _ in range(2))
        cached.fit(TRAIN, Context(TRAIN, _cache=get_or_compute))
        np.testing.assert_array_equal(score_all_users(cached, TRAIN), fit_and_score(uncached, TRAIN))
    assert sum(isinstance(result, np.ndarray) for result, _, _ in entries.values()) == 1


@pytest.mark.parametrize("model_class", [MFBPR, LightGCN])
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda gradients: None, "three arrays of shape .* got a NoneType"),
        (lambda gradients: gradients[:2], r"three arrays of shape \(\d+, 20\).* got the shapes"),
        (lambda gradients: [gradient[:, :1] for gradient in gradients], r"got the shapes \[\(\d+, 1\)"),
        (lambda gradients: (*gradients[:2], gradients[2] * np.nan), "NaN or infinity .* negative_vectors"),
        (lambda gradients: (gradients[0] + np.inf, *gradients[1:]), "NaN or infinity .* user_vectors"),
    ],
)
def test_invalid_gradients_raise_protocol_error(model_class, transform, message):
    with pytest.raises(ProtocolError, match=message):
        fit_model(
            model_class(**SETTINGS).with_loss(lambda batch: transform(compute_bpr_gradients(batch))), TRAIN
        )


def test_divergence_is_not_attributed_to_the_loss():
    with np.errstate(all="ignore"), pytest.raises(InputError, match="mf-bpr diverged"):
        fit_model(MFBPR(lr=1e6).with_loss(compute_bpr_gradients), TRAIN)


def test_amf_does_not_declare_pairwise_loss():
    assert "pairwise-loss" in MFBPR.capabilities() - AMF.capabilities()
