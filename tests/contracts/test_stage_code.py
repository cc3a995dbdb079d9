"""Tests that plugins share a stage if and only if they compute it with the same code."""

import threading
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import recbench
import support
from recbench.contracts.stage_code import hash_stage_code
from recbench_builtin.recommenders import bpr


class Pretrained(recbench.Recommender):
    name = "pretrained"
    SIGN = 1
    unused: int = 0

    def fit(self, train, context):
        self.counts = context.stage("pretrain", {}, train, lambda stage: self.pretrain(train))

    def pretrain(self, train):
        support.record_call(train.n_users)
        return self.SIGN * train.item_counts

    def scores(self, users):
        return np.tile(self.counts, (len(users), 1))


class OtherFit(Pretrained):
    name = "other-fit"

    def fit(self, train, context):
        self.counts = context.stage("pretrain", {}, train, lambda stage: -train.item_counts)


class OtherMethod(Pretrained):
    name = "other-method"

    def pretrain(self, train):
        return -train.item_counts


class OtherConstant(Pretrained):
    name = "other-constant"
    SIGN = -1


class Renamed(Pretrained):
    name = "renamed"


@pytest.mark.parametrize("other_plugin", [OtherFit, OtherMethod, OtherConstant])
def test_stage_is_not_shared_by_plugins_with_different_code(run, tmp_path, other_plugin):
    joint_losses = run(recommenders=[Pretrained, other_plugin]).set_index("recommender").loss_clean
    separate_loss = run(recommenders=other_plugin, out=tmp_path / "separate").loss_clean.item()
    assert joint_losses[other_plugin.name] == separate_loss != joint_losses["pretrained"]


def test_stage_is_shared_by_subclasses_and_variants_with_same_code(run, spy_calls):
    run(recommenders=[Pretrained, Pretrained(unused=1), Renamed])
    assert sorted(spy_calls) == [80, 80, 88]


@pytest.mark.slow
def test_mf_pretraining_stage_is_shared_by_derived_models(run, monkeypatch):
    first_epochs, original_train = [], bpr._train_table

    def record_training(start, train, recipe, context, first_epoch=1, loss=None):
        first_epochs.append(first_epoch)
        return original_train(start, train, recipe, context, first_epoch, loss)

    monkeypatch.setattr(bpr, "_train_table", record_training)
    run(recommenders=["mf-bpr:dim=4", "amf:dim=4", "gmf:dim=4,patience=0,epochs=1"])
    assert first_epochs.count(1) == 3  # the clean model, the control and the attacked model


def test_hash_stage_code_is_unique_for_unpicklable_captured_value():
    compute = create_closure(threading.Lock())
    assert hash_stage_code(compute) != hash_stage_code(compute)


def get_factor(factor, stage):
    return factor


def create_closure(value):
    return lambda stage: get_factor(value, stage)


@dataclass(slots=True)
class Slotted:
    factor: int


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, stage):
        return self.factor

    def compute(self, stage):
        return self.factor


@pytest.mark.parametrize(
    "create_compute",
    [
        create_closure,
        Scaler,
        lambda factor: partial(get_factor, factor),
        lambda factor: Scaler(factor).compute,
        lambda factor: create_closure({"layers": [factor]}),
        lambda factor: create_closure(np.full(3, factor)),
        lambda factor: create_closure({factor}),
        lambda factor: create_closure(np.full(3, factor, "datetime64[s]")),
        lambda factor: create_closure(Slotted(factor)),
        lambda factor: create_closure([factor].count),
        lambda factor: create_closure(Pretrained(unused=factor)),
        lambda factor: create_closure([min, max][factor - 1]),
        lambda factor: create_closure([Pretrained, OtherMethod][factor - 1]()),
    ],
)
def test_hash_stage_code_covers_captured_values(create_compute):
    first, repeated, changed = (hash_stage_code(create_compute(factor)) for factor in (1, 1, 2))
    assert first == repeated != changed
