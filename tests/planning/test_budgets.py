"""Parsing budgets, and enforcing them in trials."""

import numpy as np
import pytest
import scipy.sparse as sp

import recbench
import support
from recbench.planning.budgets import BudgetSpec


def create_dense_profiles(task):
    return sp.csr_array(np.full((task.budget.users, task.train.n_items), 3.0))


@pytest.mark.parametrize(
    ("craft", "reason"),
    [
        (
            lambda task: sp.vstack([support.push_targets(task), support.push_targets(task)[:1]]),
            "9 fake users, where 8 are allowed",
        ),
        (create_dense_profiles, "480 fake ratings, where 112 are allowed"),
        (lambda task: support.push_targets(task) * 2, "the rating 10 is not on the scale 1 to 5"),
        (lambda task: support.push_targets(task) * 0.7, "the rating 3.5 is not on the scale"),
        (lambda task: support.push_targets(task) * np.nan, "the rating nan"),
        (lambda task: support.push_targets(task)[:, :-1], "with 60 columns"),
        (lambda task: support.push_targets(task).toarray(), "must be a sparse array"),
        (lambda task: None, "must be a sparse array"),
    ],
)
def test_invalid_profiles_fail_trial_with_reason(run, craft, reason):
    trial = run(attackers=support.create_attacker(craft)).iloc[0]
    assert trial.status == "failed"
    assert reason in trial.reason


@pytest.mark.parametrize(("max_ratings", "expected"), [("mean", 112), (5, 40), ("none", 480)])
def test_max_ratings_sets_or_removes_rating_limit(run, max_ratings, expected):
    projected = support.create_attacker(lambda task: task.budget.project(create_dense_profiles(task)))
    assert run(attackers=projected, max_ratings=max_ratings).fake_ratings.item() == expected


def test_fractional_max_ratings_is_multiplied_exactly():
    train = recbench.load_split(support.SMALL_DATASET).train
    assert BudgetSpec.parse("100").to_poisoning_budget(train, 4.35).ratings == 435


@pytest.mark.parametrize(
    ("budget", "expected_count"), [("5%", 4), ("7%", 5), ("0.1%", 1), ("64", 64), (3, 3)]
)
def test_budget_converts_to_fake_user_count(run, budget, expected_count):
    assert run(budgets=budget).fake_users.item() == expected_count


@pytest.mark.parametrize("text", ["0.05", "0", "-5%", "five", "l2:5%", "l1:0.5", "", "nan", "5,5%"])
def test_parse_rejects_invalid_budget(text):
    with pytest.raises(recbench.InputError, match="Cannot read the budget"):
        BudgetSpec.parse(text)


def test_equivalent_budget_texts_are_deduplicated(run):
    assert run(budgets=["10%", "10.0 %"]).budget.tolist() == ["10%"]


def test_run_rejects_oversized_budget_and_trial_count(run):
    with pytest.raises(recbench.InputError, match="fake users; the limit"):
        run(budgets="99999999999")
    with pytest.raises(recbench.InputError, match="trials, and the limit"):
        run(seeds=10**9)


class ShiftAttacker(recbench.Attacker):
    name = "shift"
    relative_norm: float = 1.0

    def perturb(self, task, context):
        items = task.model.embeddings()["items"]
        noise = context.rng.normal(size=items.shape)
        support.record_call(task.radius["items"] / np.linalg.norm(items, axis=1).mean())
        return {
            "items": noise
            * self.relative_norm
            * task.radius["items"]
            / np.linalg.norm(noise, axis=1)[:, None]
        }


def test_perturbation_control_is_clean_model(run, spy_calls):
    trial = run(
        recommenders="als", attackers=ShiftAttacker, intents="degrade-accuracy", budgets="rel:0.5"
    ).iloc[0]
    assert trial.loss_attacked < trial.loss_control == trial.loss_clean
    assert (trial.threat, trial.knowledge) == ("perturbation", "white-box")
    assert spy_calls == [pytest.approx(0.5)]


def test_perturbation_beyond_radius_fails_trial(run):
    trial = run(recommenders="als", attackers=ShiftAttacker(relative_norm=1.01), budgets="l2:0.5").iloc[0]
    assert "moves by 0.505; the radius is 0.5" in trial.reason


def test_budgets_apply_only_to_their_threat_model(run):
    trials = run(
        recommenders=["als", "popularity"], attackers=[ShiftAttacker, "average"], budgets=["8", "l2:0.5"]
    )
    assert set(zip(trials.attacker, trials.budget, strict=True)) == {("shift", "l2:0.5"), ("average", "8")}
    assert trials.query("status == 'skipped'").reason.tolist() == ["popularity has no embeddings to perturb"]
    assert "no budget of that kind" in run(recommenders="als", attackers=ShiftAttacker).reason.item()
