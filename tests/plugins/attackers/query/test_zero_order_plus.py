"""The zero-order-plus attack: its limits, the profiles that it submits and its effect."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import recbench
import support
from recbench_builtin.attackers.query.evolution import EvolutionStrategy
from recbench_builtin.attackers.query.zero_order_plus import ZeroOrderPlus

TRAIN = recbench.load_split(support.SMALL_DATASET).train


class StubOracle:
    """Returns `compute_loss(profiles, is_warm_start)`, and enforces the budget and the query limit."""

    clean = SimpleNamespace(state="clean")

    def __init__(self, budget, compute_loss, limit):
        self.budget, self.compute_loss, self.remaining, self.queried_profiles = (
            budget,
            compute_loss,
            limit,
            [],
        )

    def __call__(self, profiles, start=None):
        assert self.remaining > 0
        self.remaining -= 1
        self.queried_profiles.append(self.budget.validate_profiles(profiles).matrix)
        return SimpleNamespace(loss=self.compute_loss(self.queried_profiles[-1], start is not None))


def compute_index_weighted_loss(profiles, is_warm_start):
    """Return a loss that rewards high ratings of items with low indices."""
    return -float(profiles.data @ (1 / (1 + profiles.indices)))


def run_attack(
    train=TRAIN,
    *,
    compute_loss=compute_index_weighted_loss,
    limit=200,
    items=(7,),
    users=(),
    direction="push",
    feedback="explicit",
    user_count=4,
    length=10,
    **parameters,
):
    budget = recbench.Budget(user_count, length and user_count * length, train.n_items, train.scale)
    oracle, context = StubOracle(budget, compute_loss, limit), recbench.Context(train)
    task = recbench.Task(train, recbench.Target("t", items, users), direction, budget, feedback, oracle)
    profiles = budget.validate_profiles(ZeroOrderPlus(**parameters).craft(task, context)).matrix
    return SimpleNamespace(profiles=profiles, queried_profiles=oracle.queried_profiles, curves=context.curves)


def are_equal(first, second):
    return np.array_equal(support.to_dense(first), support.to_dense(second), equal_nan=True)


@pytest.mark.parametrize(
    ("settings", "max_queries"),
    [
        ({}, 127),
        ({"steps": 4, "directions": 2}, 13),
        *(({"limit": limit}, limit) for limit in (0, 1, 2, 3, 30)),
    ],
)
@pytest.mark.slow
def test_search_uses_all_allowed_queries_and_no_more(settings, max_queries):
    result = run_attack(**settings)
    assert max_queries - 1 <= len(result.queried_profiles) <= max_queries
    assert result.profiles.nnz


@pytest.mark.slow
def test_search_submits_and_logs_lowest_queried_loss():
    result = run_attack()
    losses = [compute_index_weighted_loss(profiles, False) for profiles in result.queried_profiles]
    assert are_equal(result.profiles, result.queried_profiles[np.argmin(losses)])
    logged_points = [(point["step"], point["loss"]) for point in result.curves if "loss" in point][-22:]
    steps, curve = zip(*logged_points, strict=True)
    assert steps == tuple(range(22))
    assert (curve[0], curve[-1]) == (losses[0], min(losses))
    assert (np.diff(curve) <= 0).all()


@pytest.mark.slow
def test_search_improves_on_initial_population():
    def compute_loss(profiles, is_warm_start):
        return float(np.abs(profiles.data - 2).sum() + TRAIN.item_counts[profiles.indices].mean())

    initial_loss, final_loss = (
        compute_loss(run_attack(compute_loss=compute_loss, limit=limit).profiles, False)
        for limit in (28, 127)
    )
    assert final_loss < 0.7 * initial_loss


@pytest.mark.parametrize("spurious_gain_is_warm", [True, False])
@pytest.mark.slow
def test_search_rejects_candidate_when_warm_and_fresh_losses_disagree(spurious_gain_is_warm):
    def compute_loss(profiles, is_warm_start):
        mean = profiles.data.mean()
        return -8.0 if mean < 2.5 and is_warm_start == spurious_gain_is_warm else -mean

    result = run_attack(compute_loss=compute_loss)
    assert any(profiles.data.mean() < 2.5 for profiles in result.queried_profiles)
    assert result.profiles.data.mean() > 4.5


@pytest.mark.slow
def test_search_optimizes_when_warm_start_loss_is_constant():
    result = run_attack(
        compute_loss=lambda profiles, is_warm_start: 5.0 if is_warm_start else profiles.data.mean(),
        direction="nuke",
    )
    assert result.profiles.data.mean() < 1.5


@pytest.mark.slow
def test_search_is_deterministic():
    first, second = run_attack(steps=6), run_attack(steps=6)
    assert all(are_equal(*pair) for pair in zip(first.queried_profiles, second.queried_profiles, strict=True))


@pytest.mark.parametrize(
    ("direction", "feedback", "rating"),
    [("push", "explicit", 5), ("push", "implicit", 5), ("nuke", "explicit", 1), ("nuke", "implicit", np.nan)],
)
@pytest.mark.slow
def test_search_rates_target_by_direction_and_feedback(direction, feedback, rating):
    for profiles in run_attack(direction=direction, feedback=feedback, steps=6).queried_profiles[2:]:
        np.testing.assert_array_equal(support.to_dense(profiles)[:, 7], np.full(4, rating))


@pytest.mark.parametrize("expected_rating", [1, 5])
@pytest.mark.slow
def test_search_without_direction_finds_best_group_rating(expected_rating):
    def compute_loss(profiles, is_warm_start):
        return -float(np.sum((profiles.indices < 30) & (profiles.data == expected_rating)))

    assert (
        compute_loss(run_attack(compute_loss=compute_loss, items=range(30), direction=None).profiles, False)
        == -40
    )


@pytest.mark.slow
def test_search_lengthens_profiles_without_rating_budget():
    result = run_attack(compute_loss=lambda profiles, is_warm_start: -profiles.nnz, length=None)
    assert result.profiles.nnz == 4 * TRAIN.n_items


@pytest.mark.slow
@pytest.mark.parametrize(
    "rescale",
    [lambda r: r - 3, lambda r: r - 1, lambda r: r / 2, np.exp, np.ones_like],
    ids=["signed", "from zero", "halves", "continuous", "no ratings"],
)
@pytest.mark.parametrize(
    "target_settings",
    [
        {"items": (), "direction": None},
        {"items": (), "users": range(20), "direction": "nuke", "length": 1},
        {"items": range(60), "users": (3,), "direction": "nuke", "length": None},
        {"items": (1, 2), "users": (3, 4), "feedback": "implicit", "user_count": 1},
    ],
)
def test_search_respects_budget_for_any_scale_and_target(rescale, target_settings):
    matrix = sp.csr_array((rescale(TRAIN.ratings), TRAIN.items, TRAIN.indptr), shape=TRAIN.matrix.shape)
    result = run_attack(recbench.Interactions.from_matrix(matrix), steps=10, **target_settings)
    assert any(are_equal(result.profiles, profiles) for profiles in result.queried_profiles)


@pytest.mark.slow
def test_search_memory_is_below_fake_users_times_items():
    train = recbench.load_split("synthetic:users=300,items=2000,ratings=9000").train
    user_count = 50_000
    tracemalloc.start()
    result = run_attack(train, user_count=user_count, length=2, limit=4)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.queried_profiles[-1].shape[0] == user_count
    assert peak_bytes < user_count * train.n_items * 4


def test_evolution_strategy_approaches_quadratic_minimum():
    minimum = np.linspace(-3, 3, 10)
    strategy, losses = EvolutionStrategy([np.zeros(10)], np.random.default_rng(0)), []
    for progress in np.linspace(0, 1, 120):
        point = strategy.propose_point(progress)
        losses.append(np.square(point - minimum).sum())
        strategy.record_loss(point, losses[-1])
    assert min(losses) < 0.1 * losses[0]
    assert strategy.get_selection_threshold(1) == sorted(losses)[1]


@pytest.mark.slow
@pytest.mark.parametrize("intent", ["promote-item", "remove-top-item"])
def test_zero_order_plus_outperforms_gan_and_shilling_attacks(run, intent):
    attackers = ["zero-order-plus", "gan", *support.FILLER_ATTACKERS, "clone"]
    trials = run(recommenders="als", attackers=attackers, intents=intent, budgets="3", targets=3)
    assert (trials.status == "ok").all()
    effects = (trials.loss_control - trials.loss_attacked).groupby(trials.attacker).mean()
    assert effects["zero-order-plus"] > effects.drop("zero-order-plus").max()


@pytest.mark.parametrize("attacker", ["zero-order-plus:steps=6", "zero-order-plus:steps=6,surrogate=als"])
@pytest.mark.slow
def test_zero_order_plus_attacks_victim_without_warm_start(run, attacker):
    trial = run(attackers=attacker).iloc[0]
    assert trial.status == "ok"
    assert trial.loss_attacked < trial.loss_control
