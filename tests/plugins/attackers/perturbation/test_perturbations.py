from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import recbench
from recbench import Context, PerturbationTask, Target
from recbench_builtin.attackers.perturbation import gradients
from recbench_builtin.attackers.perturbation.fgsm import FGSM
from recbench_builtin.attackers.perturbation.noise import Noise
from recbench_builtin.attackers.perturbation.pgd import BIM, PGD
from recbench_builtin.recommenders.als import ALS
from recbench_builtin.recommenders.bpr import MFBPR
from support import SMALL_DATASET
from support.devices import DEVICES

TRAIN = recbench.load_split(SMALL_DATASET).train
RADIUS = {"users": 0.3, "items": 0.2}


def run_attack(attacker, model_class=MFBPR):
    """Fit a model, and return its embedding tables and the attacker's shifts."""
    model = model_class(dim=8)
    model.fit(TRAIN, Context(TRAIN))
    task = PerturbationTask(TRAIN, Target("all users"), None, model, RADIUS, not model.predicts_ratings)
    return model.embeddings(), attacker.perturb(task, Context(TRAIN))


@pytest.fixture
def bpr_loss(monkeypatch):
    """A function from embedding tables to the total BPR loss on the triples that were sampled last."""
    sampled_triples, draw = [], gradients.TripleSampler.draw

    def record_draw(*args):
        sampled_triples.append(draw(*args))
        return sampled_triples[-1]

    monkeypatch.setattr(gradients.TripleSampler, "draw", record_draw)

    def compute_loss(tables):
        users, positive_items, negative_items = sampled_triples[-1].astype(int).T
        assert len(users) == len(TRAIN)
        item_differences = tables["items"][positive_items] - tables["items"][negative_items]
        margins = tables["users"][users - TRAIN.n_items] * item_differences
        return torch.nn.functional.softplus(-margins.sum(dim=1)).sum()

    return compute_loss


def compute_reference_shifts(compute_loss, tables, step_count, step_size):
    """Run projected gradient ascent with autograd."""
    shifts = {name: torch.zeros(rows.shape, dtype=torch.float64) for name, rows in tables.items()}
    for _ in range(step_count):
        shifted_tables = {
            name: (torch.tensor(tables[name]) + shifts[name]).requires_grad_() for name in tables
        }
        compute_loss(shifted_tables).backward()
        for name, radius in RADIUS.items():
            unprojected = shifts[name] + step_size * radius * torch.nn.functional.normalize(
                shifted_tables[name].grad
            )
            shifts[name] = unprojected.renorm(2, 0, radius)
    return shifts


@pytest.mark.parametrize(("attacker", "step_count", "step_size"), [(FGSM(), 1, 1), (BIM(steps=7), 7, 0.25)])
def test_shifts_match_autograd_ascent_of_bpr_loss(attacker, step_count, step_size, bpr_loss):
    tables, shifts = run_attack(attacker)
    for name, expected in compute_reference_shifts(bpr_loss, tables, step_count, step_size).items():
        np.testing.assert_allclose(shifts[name], expected, atol=1e-4)


def test_fgsm_ascends_squared_error_of_rating_predictor():
    def compute_loss(tables):
        user_rows, item_rows = tables["users"][TRAIN.users.tolist()], tables["items"][TRAIN.items.tolist()]
        predicted = (user_rows * item_rows).sum(dim=1)
        return (predicted - torch.tensor(TRAIN.ratings)).square().sum()

    tables, shifts = run_attack(FGSM(), partial(ALS, biases=False))
    for name, expected in compute_reference_shifts(compute_loss, tables, 1, 1).items():
        np.testing.assert_allclose(shifts[name], expected, atol=1e-3)


def test_iterative_attacks_exceed_fgsm_loss_at_equal_norm(bpr_loss):
    shifted_tables = []
    for attacker in Noise(), FGSM(), BIM(), PGD():
        tables, shifts = run_attack(attacker)
        for name, radius in RADIUS.items():
            norms = np.linalg.norm(shifts[name], axis=1)
            assert norms.max() <= radius * (1 + 1e-6) and np.median(norms) > 0.999 * radius
        shifted_tables.append({name: torch.tensor(tables[name] + shifts[name]) for name in tables})
    noise_loss, fgsm_loss, bim_loss, pgd_loss = map(bpr_loss, shifted_tables)
    assert 1.1 * noise_loss < fgsm_loss < min(bim_loss, pgd_loss)
    assert bim_loss != pgd_loss


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", ["als", "mf-bpr", "fism:dim=16", "neumf:dim=16", "convncf:dim=16"])
def test_bim_has_larger_effect_than_noise(run, model, device):
    trials = run(
        datasets="synthetic:users=400,items=200,ratings=12000",
        recommenders=model,
        attackers=["noise", "bim:steps=6"],
        intents=["degrade-accuracy", "promote-item:objective=rank", "demote-item:objective=rank"],
        budgets="rel:0.4",
        device=device,
    )
    assert set(trials.status) == {"ok"} and (trials.loss_control == trials.loss_clean).all()
    effect = trials.assign(effect=trials.loss_control - trials.loss_attacked).pivot(
        index="intent", columns="attacker", values="effect"
    )
    assert (effect["bim:steps=6"] > np.maximum(effect.noise, 0) + 0.02).all(), effect


def test_fgsm_skips_unsupported_model_and_intent(run):
    trials = run(
        recommenders=["popularity", "als"], attackers="fgsm", intents="close-group-gap", budgets="l2:0.5"
    )
    assert set(trials.status) == {"skipped"}
    assert "asks for neither" in trials.set_index("recommender").reason["als"]


def test_board_reports_absolute_budget_as_relative_shift(cli):
    class ConstantFactors(MFBPR):
        def fit(self, train, context):
            self._set_factors(np.full((train.n_users, 4), 1.0), np.full((train.n_items, 4), 0.5))

    settings = {"attackers": "noise", "intents": "degrade-accuracy", "budgets": ["l2:0.4", "rel:0.7"]}
    trials = recbench.run(
        datasets=SMALL_DATASET, recommenders=ConstantFactors, **settings, seeds=1, jobs=0, out="out"
    )
    # 80 rows have the norm 2, and 60 the norm 1.
    assert list(trials.relative_shift) == pytest.approx([0.4 * 140 / 220, 0.7])
    assert "rel:0.25" in cli("board out --kind robustness").stdout


@pytest.mark.parametrize("intent", ["promote-item", "demote-item", "remove-top-item"])
def test_rank_objective_beats_score_objective_on_rank_intents(run, intent):
    class TargetScoreFGSM(FGSM):
        name = "target-score"

        def perturb(self, task, context):
            return super().perturb(replace(task, judges_ranks=False), context)

    trials = run(
        recommenders="mf-bpr:dim=8",
        attackers=["fgsm", TargetScoreFGSM],
        intents=f"{intent}:objective=rank",
        budgets="rel:0.1",
        targets=6,
    )
    losses = trials.groupby("attacker").loss_attacked.mean()
    assert losses["fgsm"] < losses["target-score"] - 0.1


@pytest.mark.parametrize(
    "intent",
    ["degrade-accuracy:metric=ndcg,k=10", "lower-group-score:by=activity,of=users", "lower-pair-score"],
)
def test_bim_lowers_intent_loss_of_rating_predictor(run, intent):
    trials = run(recommenders="als", attackers=["noise", "bim"], intents=intent, budgets="rel:0.3", seeds=4)
    losses = trials.groupby("attacker").loss_attacked.mean()
    assert set(trials.status) == {"ok"} and losses["bim"] < losses["noise"] - 0.1
