"""Leg-UP's discretisation, its templates and its training."""

import numpy as np
import pytest
import torch

import recbench
from recbench import Budget, Context, Target, Task
from recbench_builtin.attackers.generative import leg_up
from recbench_builtin.attackers.generative.leg_up import LegUP
from recbench_builtin.attackers.generative.leg_up_networks import RatingGenerator, apply_step_function
from support.devices import DEVICES

TRAIN = recbench.load_split("synthetic:users=200,items=150,ratings=5000").train
TARGET_ITEM = TRAIN.by_popularity[60]


@pytest.fixture(autouse=True)
def shorten_pretraining(monkeypatch):
    monkeypatch.setattr(leg_up, "_RATING_PRETRAINING_STEPS", 20)
    monkeypatch.setattr(leg_up, "_DISCRIMINATOR_STEPS", 2)


def run_attacker(attacker, feedback, direction="push", device="cpu"):
    """Return the profiles and the logged losses."""
    task = Task(TRAIN, Target("t", [TARGET_ITEM]), direction, Budget(10, 240, 150, TRAIN.scale), feedback)
    context = Context(TRAIN, device=device)
    return attacker.craft(task, context), np.array([point["loss"] for point in context.curves])


def test_step_function_is_binary_with_gradient_of_tanh():
    values = torch.tensor([-2.0, 0.0, 0.5], requires_grad=True)
    outputs = apply_step_function(values)
    assert outputs.tolist() == [0, 0, 1]
    expected = 1 - np.tanh([-2, 0, 0.5]) ** 2
    np.testing.assert_allclose(torch.autograd.grad(outputs.sum(), values)[0], expected, rtol=1e-5)


def test_rating_generator_counts_thresholds_below_its_output():
    generator = RatingGenerator(6, 5, np.random.default_rng(0), "cpu")
    *_, output_weights, output_biases, threshold_steps = generator.parameters
    with torch.no_grad():
        output_weights.zero_()
        output_biases.copy_(torch.atanh(torch.tensor([0.5, 1.5, 2.5, 4.5, 2.5, 2.5]) / 2.5 - 1))
        threshold_steps[4] = 0.7
    assert generator(torch.tensor([[3.0, 3, 3, 3, 3, 0]])).tolist() == [[1, 2, 3, 5, 4, 0]]


@pytest.mark.slow
def test_rating_attack_keeps_the_items_of_one_real_user():
    profiles, _ = run_attacker(LegUP(rounds=1, steps=2), "explicit")
    is_rated = np.delete(TRAIN.binary.toarray(), TARGET_ITEM, axis=1) > 0
    for fillers in np.delete(profiles.toarray(), TARGET_ITEM, axis=1):
        assert fillers.any()
        assert is_rated[:, fillers > 0].all(axis=1).any()


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("feedback", "direction"), [("explicit", "push"), ("explicit", "nuke"), ("implicit", "push")]
)
def test_attack_steps_reduce_surrogate_loss(feedback, direction, device):
    _, losses = run_attacker(LegUP(rounds=1, steps=25), feedback, direction, device)
    noise_bound = np.abs(np.diff(losses[-10:])).mean()
    assert losses[-10:].mean() < losses[3:8].mean() - noise_bound
