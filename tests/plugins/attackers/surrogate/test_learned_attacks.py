"""The published surrogate attacks reduce their own objectives."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
import torch

import recbench
from recbench import Budget, Context, Target, Task
from recbench_builtin.attackers.generative.aush import AUSH, AUSHModel
from recbench_builtin.attackers.surrogate.dpa2dl import DPA2DL
from recbench_builtin.attackers.surrogate.neumf import PointwiseNeuMF
from recbench_builtin.attackers.surrogate.pga import PGA, project_onto_capped_simplex
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.attackers.surrogate.revadv import RevAdv
from recbench_builtin.intents.accuracy import DegradeAccuracy
from support.devices import DEVICES

DATASET = "synthetic:users=200,items=150,ratings=5000"
TRAIN = recbench.load_split(DATASET).train
TARGET_ITEM = TRAIN.by_popularity[60]


def create_task(feedback, direction="push"):
    return Task(TRAIN, Target("t", [TARGET_ITEM]), direction, Budget(10, 240, 150, TRAIN.scale), feedback)


def create_aush_model():
    return AUSHModel(SurrogateProblem(create_task("explicit")), 3, Context(TRAIN))


def run_attacker(attacker, feedback, direction="push", device="cpu"):
    """Return the attacker's profiles, and its logged curves by name."""
    context = Context(TRAIN, device=device)
    profiles = attacker.craft(create_task(feedback, direction), context)
    return profiles, {name: np.array([point[name] for point in context.curves]) for name in context.curves[0]}


def has_nonzero_gradients(loss, parameters):
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
    return all(gradient is not None and gradient.abs().sum() > 0 for gradient in gradients)


@pytest.mark.parametrize("direction", ["push", "nuke"])
@pytest.mark.parametrize(
    ("attacker", "feedback"),
    [(PGA(), "explicit"), (PGA(), "implicit"), (RevAdv(steps=15, unroll=10, reseed=False), "implicit")],
)
@pytest.mark.slow
def test_gradient_attack_reduces_surrogate_loss(attacker, feedback, direction):
    losses = run_attacker(attacker, feedback, direction)[1]["loss"]
    # With unchanged profiles, retraining alone changes the loss by less than this.
    noise_bound = 2 * np.abs(np.diff(losses[-4:])).mean()
    assert losses[-4:].mean() < losses[0] - noise_bound


def test_capped_simplex_projection_matches_quadratic_program():
    rows = np.random.default_rng(0).normal([[1], [-1], [0.5]], 1, (3, 8))
    for row, projected in zip(rows, project_onto_capped_simplex(rows, 3), strict=True):
        expected = scipy.optimize.minimize(
            lambda point, row=row: np.square(point - row).sum(),
            np.zeros(8),
            bounds=[(0, 1)] * 8,
            constraints=scipy.optimize.LinearConstraint(np.ones(8), ub=3),
            tol=1e-12,
        )
        np.testing.assert_allclose(projected, expected.x, atol=1e-5)


def test_revadv_truncates_long_templates_to_random_items():
    train = recbench.Interactions.from_matrix(sp.csr_array(np.ones((20, 40)) - np.eye(20, 40)))
    task = Task(train, Target("t", [0]), "push", Budget(20, 20 * 5, 40, train.scale), "implicit")
    attacker = RevAdv(steps=1, lr=1e-9, dim=2, epochs=1, unroll=1)
    # 20 profiles with 4 random fillers each cover about 35 of the 40 items.
    assert len(set(attacker.craft(task, Context(train)).indices)) > 25


@pytest.mark.slow
def test_pga_outperforms_random_attack_on_als(run):
    trials = run(datasets=DATASET, recommenders="als", attackers=["pga", "random"], targets=3)
    losses = trials.pivot(index="target", columns="attacker", values="loss_attacked")
    assert (losses.pga < losses.random).all()


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_aush_training_raises_ratings_of_selected_items(device):
    trained_profiles, curves = run_attacker(AUSH(steps=80), "explicit", device=device)
    untrained_profiles = AUSH(steps=0).craft(create_task("explicit"), Context(TRAIN))
    selected_items = create_aush_model().selected_items
    assert curves["loss"][-10:].mean() < 0.8 * curves["loss"][0]
    assert trained_profiles[:, selected_items].mean() > untrained_profiles[:, selected_items].mean()


def test_aush_copies_fillers_from_one_real_user():
    profiles, _ = run_attacker(AUSH(steps=1), "explicit")
    reserved_items = [TARGET_ITEM, *create_aush_model().selected_items]
    real_ratings = np.delete(TRAIN.matrix.toarray(), reserved_items, axis=1)
    for fillers in np.delete(profiles.toarray(), reserved_items, axis=1):
        assert np.count_nonzero(fillers) > 15
        assert (real_ratings[:, fillers > 0] == fillers[fillers > 0]).all(axis=1).any()


def test_aush_losses_have_gradients_for_all_parameters():
    model = create_aush_model()
    batch = model.sample_templates(16)
    for compute_losses, network in (
        (model.compute_generator_losses, model.generator),
        (model.compute_discriminator_losses, model.discriminator),
    ):
        losses = compute_losses(*batch)
        assert len(losses) > 1
        assert all(has_nonzero_gradients(loss, network.parameters) for loss in losses.values())


def test_dpa2dl_losses_have_gradients_for_all_parameters():
    problem, rng = SurrogateProblem(create_task("implicit")), np.random.default_rng(0)
    model = PointwiseNeuMF.create_random(201, 150, rng)
    attack_losses = DPA2DL().compute_attack_losses(model, problem, np.array([200]), problem.evaluated_users)
    for loss in (*attack_losses, model.compute_training_loss(TRAIN.binary, np.arange(100), rng)):
        assert has_nonzero_gradients(loss, model.parameters)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_dpa2dl_attack_loss_reduces_hinge_loss(device):
    curves = run_attacker(DPA2DL(rounds=2), "implicit", device=device)[1]
    control_curves = run_attacker(DPA2DL(rounds=2, weight=0), "implicit")[1]
    assert curves["loss"].mean() < min(curves["start"].mean(), control_curves["loss"].mean()) - 0.2


@pytest.mark.slow
def test_dpa2dl_attenuation_diversifies_fillers():
    def count_distinct_items(attenuation):
        return len(set(run_attacker(DPA2DL(rounds=1, attenuation=attenuation), "implicit")[0].indices))

    assert count_distinct_items(0.5) > 1.5 * count_distinct_items(1)


def test_surrogate_attacks_skip_intent_without_direction(run):
    trials = run(attackers=["pga", "dpa2dl"], intents="degrade-accuracy").set_index("attacker")
    assert trials.status.tolist() == ["skipped", "skipped"]
    for attacker in (PGA(), DPA2DL()):
        assert trials.reason[attacker.name] == attacker.skip_reason(None, DegradeAccuracy(), TRAIN)
