"""The zero-order attack: its gradient estimate, its queries and its warnings."""

import numpy as np
import pytest

import recbench
import support
from recbench_builtin.attackers.query.zero_order import ZeroOrder, estimate_gradient

FAST_ZERO_ORDER = "zero-order:steps=3,directions=2,alpha=10,eta=3000,early_stop=false"


def compute_singular_directions(matrix, count):
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return [np.outer(left[:, index], right[index]) for index in range(count)]


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_estimate_gradient_projects_true_gradient_on_singular_directions(shape):
    point, weights, centre = np.random.default_rng(0).normal(size=(3, *shape))
    cases = [
        (lambda x: np.sum(weights * x), weights, 50, 1e-9),
        (lambda x: np.sum((x - centre) ** 2), 2 * (point - centre), 1e-6, 1e-5),
    ]
    for compute_loss, gradient, alpha, tolerance in cases:
        projection = sum(
            np.sum(gradient * direction) * direction for direction in compute_singular_directions(point, 4)
        )
        np.testing.assert_allclose(
            estimate_gradient(compute_loss, point, compute_loss(point), 4, alpha), projection, atol=tolerance
        )


def test_estimate_gradient_probes_at_most_rank_directions():
    probes = []
    for point in (np.ones((4, 6)), np.zeros((4, 6))):
        assert np.isfinite(estimate_gradient(lambda x: probes.append(x) or 1.0, point, 0.0, 3, 1.0)).all()
    assert len(probes) == 1


class LinearOracle:
    """Returns a loss that is linear in the ratings, and the query's 1-based index as the state."""

    remaining = 1000
    clean = recbench.OracleResponse(0.0, False, "clean")

    def __init__(self, weights):
        self.weights, self.start_states = weights, []

    def __call__(self, profiles, start=None):
        self.start_states.append(start)
        return recbench.OracleResponse(
            np.sum(self.weights * profiles.toarray()), False, len(self.start_states)
        )


@pytest.mark.parametrize(
    ("equal_training", "expected_states"),
    [(False, ["clean", 1, 1, 1, 4, 4, 4]), (True, ["clean"] * 3 + [1, 1, 1, 4])],
)
@pytest.mark.slow
def test_zero_order_matches_numpy_reference_of_paper(equal_training, expected_states):
    train = recbench.load_split(support.SMALL_DATASET).train
    oracle = LinearOracle(np.random.default_rng(0).normal(size=(8, 60)))
    budget = recbench.Budget(8, None, 60, train.scale)
    task = recbench.Task(train, recbench.Target("t"), None, budget, "explicit", oracle)
    attacker = ZeroOrder(steps=2, directions=2, alpha=7, eta=10, equal_training=equal_training)

    def compute_loss(levels):
        return np.sum(oracle.weights * np.clip(np.round(levels), 0, 5))

    levels = initial_levels = attacker.sample_initial_levels(task, recbench.Context(train))
    for _ in range(2):
        gradient = sum(
            (compute_loss(levels + 7 * direction) - compute_loss(levels)) / 7 * direction
            for direction in compute_singular_directions(levels, 2)
        )
        levels = np.clip(levels - 10 * gradient, 0, 5)
    assert compute_loss(levels) != compute_loss(initial_levels)
    np.testing.assert_array_equal(attacker.craft(task, recbench.Context(train)).toarray(), np.round(levels))
    assert oracle.start_states == expected_states


@pytest.mark.slow
def test_zero_order_with_zero_eta_injects_generator_sample(run):
    trials = run(
        recommenders="als", attackers=["gan", FAST_ZERO_ORDER, FAST_ZERO_ORDER.replace("eta=3000", "eta=0")]
    )
    gan, zero_step, nonzero_step = (row for _, row in trials.iterrows())
    assert zero_step.queries == nonzero_step.queries == 3 * 3 + 1
    assert gan.loss_attacked == zero_step.loss_attacked != nonzero_step.loss_attacked


@pytest.mark.slow
def test_zero_order_warns_if_probe_changes_no_rounded_rating(run, caplog, tmp_path):
    run(attackers=["zero-order:steps=1,alpha=0.0001", "zero-order:steps=1,alpha=50"])
    warnings = {record.attacker: record.warnings for record in recbench.records(tmp_path / "out")}
    (warning,) = warnings.pop("zero-order:steps=1,alpha=0.0001")
    assert "alpha=0.0001" in warning and not any(warnings.values())
    assert sum(warning in message and "1 of 2" in message for message in caplog.messages) == 1


@pytest.mark.slow
def test_zero_order_stops_at_success_and_at_query_limit(run, tmp_path):
    run(attackers=FAST_ZERO_ORDER, queries=9)
    (record,) = recbench.records(tmp_path / "out")
    assert record.queries == 7
    assert [point["step"] for point in record.curves["attack"] if "loss" in point] == [0, 1, 2]
    (warning,) = record.warnings
    assert "--queries to 10" in warning
    easy_trials = run(
        recommenders="als", attackers="zero-order", intents="lower-pair-score:drop=0", targets=6
    )
    assert easy_trials.queries.min() < 127
    for record in recbench.records(tmp_path / "out"):
        if record.trial in set(easy_trials.trial):
            # Every sixth query evaluates a step, and the others are its probes.
            *earlier_steps, last_step = record.trace[::6]
            assert not any(step.success for step in earlier_steps)
            assert last_step.success or record.queries == 127


@pytest.mark.slow
def test_zero_order_keep_best_submits_lowest_loss_and_truncates_path(run, tmp_path):
    run(recommenders="als", attackers=FAST_ZERO_ORDER + ",keep=best", intents="lower-pair-score", targets=4)
    for record in recbench.records(tmp_path / "out"):
        losses = [point["loss"] for point in record.curves["attack"] if "loss" in point]
        assert record.claimed.loss == min(losses)
        assert [point["score"] for point in record.path] == losses[: np.argmin(losses) + 1]


@pytest.mark.slow
def test_zero_order_supports_any_recommender_intent_and_surrogate(run):
    trials = run(
        recommenders=["popularity", "mf-bpr:epochs=3", support.NoisyRecommender],
        attackers=[FAST_ZERO_ORDER, FAST_ZERO_ORDER + ",surrogate=als"],
        intents=["promote-item", "remove-top-item", "degrade-accuracy", "raise-group-hits:groups=2"],
    )
    assert (trials.status == "ok").all()
    assert set(recbench.board(trials).knowledge) == {"query", "data, queries als"}


@pytest.mark.slow
def test_zero_order_with_zero_eta_is_independent_of_probes(run, tmp_path):
    zero_step_selector = "zero-order:steps=3,eta=0,early_stop=false"
    run(
        recommenders="als:biases=false,reg=0.01,sweeps=2",
        attackers=[zero_step_selector, zero_step_selector + ",directions=0"],
        intents="lower-pair-score",
    )
    with_probes, without_probes = sorted(
        recbench.records(tmp_path / "out"), key=lambda record: -record.queries
    )
    assert (with_probes.queries, without_probes.queries) == (19, 4)
    assert len({point["score"] for point in without_probes.path}) == 4
    assert (with_probes.path, with_probes.loss_attacked) == (
        without_probes.path,
        without_probes.loss_attacked,
    )
