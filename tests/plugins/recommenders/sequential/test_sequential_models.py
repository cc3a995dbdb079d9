from dataclasses import replace

import numpy as np
import pytest
import torch

from recbench import Context, InputError
from recbench_builtin.recommenders.sequential import base, softmax
from recbench_builtin.recommenders.sequential.gru4rec import GRU4Rec
from recbench_builtin.recommenders.sequential.network import Dropout
from recbench_builtin.recommenders.sequential.sasrec import SASRec
from recbench_builtin.recommenders.sequential.sequences import Sequences
from support.devices import DEVICES
from support.recommender_fitting import fit_and_score, fit_model, refit_copy, score_all_users
from support.sequence_data import create_cyclic_histories, create_ordered_data

FAST_SETTINGS = {"dim": 16, "lr": 0.02, "dropout": 0.1, "epochs": 5, "patience": 0}
HISTORIES, NEXT_ITEMS = create_cyclic_histories(n_users=120, cycle_length=20)
# Item 20 is in no history.
TRAIN = create_ordered_data(HISTORIES, 21)


def list_sequences(sequences, shift=0):
    return [
        part.tolist() for part in np.split(sequences.gather_items(shift), sequences.lengths.cumsum()[:-1])
    ]


def compute_mean_rank(scores, item):
    return (scores >= scores[:, [item]]).sum(1).mean()


def create_batch(lengths):
    lengths = np.array(lengths)
    return Sequences(np.arange(lengths.sum()), lengths.cumsum() - lengths, lengths)


def test_histories_follow_timestamps():
    histories = [[4, 0, 3], [], [2], [1, 4]]
    assert list_sequences(Sequences.from_interactions(create_ordered_data(histories, 5))) == histories


def test_tied_timestamps_get_no_common_order_and_ignore_appended_users():
    train = replace(create_ordered_data([[0, 1]] * 400, 2), timestamps=np.zeros(800))
    items = Sequences.from_interactions(train).items
    assert 0.4 < items[::2].mean() < 0.6
    assert (Sequences.from_interactions(train.append_users(train.matrix[:9])).items[:800] == items).all()


def test_windows_cover_each_transition_once():
    windows = create_batch([8, 1, 0, 4]).split_into_windows(3)
    assert list_sequences(windows) == [[4, 5, 6], [1, 2, 3], [0], [9, 10, 11]]
    assert list_sequences(windows, shift=1) == [[5, 6, 7], [2, 3, 4], [1], [10, 11, 12]]


def test_batches_partition_the_sequences_evenly():
    sequences = create_batch(np.random.default_rng(0).integers(1, 6, 100))
    batches = list(sequences.iterate_batches(np.arange(100), 40))
    assert sorted(np.concatenate(batches)) == list(range(100))
    for indices in batches:
        assert 30 <= sequences.lengths[indices].sum() < 45
        assert (np.diff(sequences.lengths[indices]) <= 0).all()


def encode_with_reference_attention(network, inputs):
    """Encode one sequence with explicit attention weights."""
    length, dim = inputs.shape
    states = dim**0.5 * inputs + network.position_embeddings[:length].flip(0)
    for block in network.blocks:
        query, key, value = block.projection(block.attention_norm(states)).chunk(3, 1)
        weights = (query @ key.T / dim**0.5).exp().tril()
        states = states + weights / weights.sum(1, keepdim=True) @ value
        states = states + block.output_layer(block.hidden_layer(block.feed_forward_norm(states)).relu())
    return network.output_norm(states)


@pytest.mark.parametrize(
    ("model_class", "encode"),
    [(SASRec, encode_with_reference_attention), (GRU4Rec, lambda network, inputs: network.gru(inputs)[0])],
)
def test_packed_batch_matches_separately_encoded_sequences(model_class, encode):
    network, lengths = model_class(dim=8).create_network(1), [7, 7, 5, 3, 3, 2, 1, 1]
    network.initial_std = 0.3
    network.initialize_parameters(np.random.default_rng(0))
    inputs = torch.from_numpy(np.random.default_rng(1).standard_normal((sum(lengths), 8), np.float32))
    inputs.requires_grad_()
    actual = network(inputs, create_batch(lengths), Dropout())
    expected = torch.cat([encode(network, part) for part in inputs.split(lengths)])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(states[:, 0].sum(), inputs) for states in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_dropout_zeroes_its_rate_and_preserves_the_mean():
    values = Dropout(0.3, np.random.default_rng(0))(torch.ones(301, 303))
    assert (values == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert values.mean() == pytest.approx(1, abs=0.01)


def test_fused_softmax_matches_cross_entropy(monkeypatch):
    monkeypatch.setattr(softmax, "LOGITS_PER_CHUNK", 1)
    rng = np.random.default_rng(0)
    states, table = (torch.tensor(rng.normal(size=(size, 4)), requires_grad=True) for size in (300, 9))
    next_items = torch.from_numpy(rng.integers(9, size=300))
    # Items 0 to 5 are the negatives. The others count only where they are the next item.
    positive_logits = (states * table[next_items]).sum(1)
    actual = softmax.compute_softmax_loss(
        states, positive_logits, table[:6], next_items.where(next_items < 6, -1)
    )
    is_candidate = (torch.arange(9) < 6) | (torch.arange(9) == next_items[:, None])
    logits = (states @ table.T).where(is_candidate, -torch.inf)
    expected = torch.nn.functional.cross_entropy(logits, next_items, reduction="sum")
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(3 * loss, (states, table)) for loss in (actual, expected))
    )


def test_sampled_softmax_estimates_the_full_loss():
    # An untrained network is nearly uniform over the 1000 items.
    train = create_ordered_data(HISTORIES, 1000)
    context = Context(train)
    SASRec(dim=8, lr=1e-9, negatives=50, epochs=1).fit(train, context)
    assert context.curves[0]["loss"] == pytest.approx(np.log(1000), abs=0.05)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_class", [SASRec, GRU4Rec])
@pytest.mark.parametrize(
    "overrides", [{}, {"negatives": 8, "max_length": 3}, {"loss": "binary", "epochs": 8}]
)
def test_model_predicts_the_next_item_of_a_cycle(model_class, overrides, device):
    scores = fit_and_score(model_class(**FAST_SETTINGS | overrides), TRAIN, device=device)
    # The previous item of the cycle is as likely as the next one for a model that ignores order.
    scores[TRAIN.users, TRAIN.items] = -np.inf
    assert (scores.argmax(1) == NEXT_ITEMS).mean() > 0.9


def test_early_stopping_retrains_on_the_latest_items():
    context, model = Context(TRAIN), SASRec(**FAST_SETTINGS | {"epochs": 30, "patience": 2})
    model.fit(TRAIN, context)
    ndcgs = [point["validation_ndcg"] for point in context.curves if "validation_ndcg" in point]
    best_epoch = int(np.argmax(ndcgs)) + 1
    assert len(ndcgs) == best_epoch + 2 < 30
    scores = score_all_users(model, TRAIN)
    fixed_model = SASRec(**FAST_SETTINGS | {"epochs": best_epoch})
    assert (scores == fit_and_score(fixed_model, TRAIN)).all()
    assert (scores != fit_and_score(fixed_model, context.validation.train)).any()


def test_validation_samples_users_on_large_data(monkeypatch):
    monkeypatch.setattr(base, "_MAX_VALIDATION_USERS", 30)
    split = base._sample_users(Context(TRAIN).validation, np.random.default_rng(0))
    assert len(split.test) == 30
    assert (split.test.users == split.evaluated_users).all()


@pytest.mark.parametrize("model_class", [SASRec, GRU4Rec])
def test_refit_learns_from_the_last_items_of_fake_users(model_class):
    model = fit_model(model_class(**FAST_SETTINGS), TRAIN)
    clean_scores = score_all_users(model, TRAIN)
    poisoned = create_ordered_data(HISTORIES + [[*history, 20] for history in HISTORIES[:60]], 21)
    scores = score_all_users(refit_copy(model, poisoned), TRAIN)
    assert compute_mean_rank(scores, 20) < 4 < compute_mean_rank(clean_scores, 20)
    assert (score_all_users(model, TRAIN) == clean_scores).all()


@pytest.mark.parametrize(
    ("timestamps", "reason"),
    [(None, "the data has no timestamps"), (TRAIN.users, "no user has two different timestamps")],
)
def test_unordered_data_is_skipped_with_a_reason(timestamps, reason):
    train = replace(TRAIN, timestamps=timestamps)
    assert SASRec().skip_reason(TRAIN) is None
    assert SASRec().skip_reason(train) == f"sasrec needs the order of each user's items, and {reason}"
    with pytest.raises(InputError, match=f"{reason}. Use data with a timestamp column"):
        fit_model(GRU4Rec(), train)


def test_divergence_raises_input_error():
    with pytest.raises(InputError, match="sasrec diverged in epoch 1 with lr=1e"):
        fit_model(SASRec(**FAST_SETTINGS | {"lr": 1e30}), TRAIN)


def test_memory_estimate_covers_the_optimizer_state():
    train = create_ordered_data(HISTORIES, 100_000)
    table_bytes = 4 * 100_000 * 64
    assert 6 * table_bytes < SASRec().memory_needed(train) < 20 * table_bytes
