import math

import pytest

from recbench import Context, InputError
from recbench_builtin.numerics.epoch_loop import EpochLoop
from support import create_interactions

TRAIN = create_interactions([[1, None], [None, 1]])


def create_loop(losses, **options):
    return EpochLoop(model_name="model", losses=losses, hyperparameters={"lr": 0.5}, **options)


def test_train_logs_and_checkpoints_after_every_epoch(monkeypatch):
    context, checkpoints, state = Context(TRAIN), [], {}
    monkeypatch.setattr(context, "checkpoint", lambda name, snapshot: checkpoints.append((name, snapshot())))

    def train_epochs():
        for loss in (3.0, 2.0):
            state["loss"] = loss
            yield loss

    create_loop(train_epochs(), first_epoch=5).train(context, state.copy, "network_loss")
    assert context.curves == [{"step": 5, "network_loss": 3}, {"step": 6, "network_loss": 2}]
    assert checkpoints == [("model", {"loss": 3}), ("model", {"loss": 2})]


@pytest.mark.parametrize(
    ("loss", "options"), [(math.nan, {}), (math.inf, {}), (50.0, {"is_stable": lambda loss: loss < 10})]
)
def test_train_raises_before_logging_a_diverged_epoch(loss, options):
    context = Context(TRAIN)
    with pytest.raises(InputError, match=r"model diverged in epoch 2 with lr=0\.5"):
        create_loop([1.0, loss, 1.0], **options).train(context, dict)
    assert len(context.curves) == 1


@pytest.mark.parametrize(("patience", "expected_epoch", "epoch_count"), [(1, 2, 3), (2, 2, 4), (3, 5, 6)])
def test_find_best_epoch_stops_after_patience_epochs_without_improvement(
    patience, expected_epoch, epoch_count
):
    context, scores = Context(TRAIN), iter([0.1, 0.3, 0.3, 0.2, 0.4, 0.1])
    assert (
        create_loop([1.0] * 6).find_best_epoch(context, scores.__next__, patience, "ndcg") == expected_epoch
    )
    assert len(context.curves) == epoch_count


def test_find_best_epoch_raises_on_divergence():
    with pytest.raises(InputError, match="diverged"):
        create_loop([math.nan]).find_best_epoch(Context(TRAIN), float, 1, "ndcg")
