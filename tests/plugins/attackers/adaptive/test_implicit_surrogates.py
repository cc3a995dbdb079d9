"""Compares the surrogates of `adaptive` with the victims, and with dense references under autograd."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import recbench
import support
from recbench import Budget, Context, Target, Task
from recbench_builtin.attackers.adaptive.bpr import BPRSurrogate, compute_ranking_gains
from recbench_builtin.attackers.adaptive.ease import EASESurrogate
from recbench_builtin.attackers.adaptive.ials import IALSSurrogate
from recbench_builtin.attackers.adaptive.knn import KNNSurrogate
from recbench_builtin.attackers.adaptive.knn_push import KNNPushSurrogate
from recbench_builtin.attackers.adaptive.margin import MarginObjective
from recbench_builtin.attackers.adaptive.search import ImplicitSurrogate, SearchSchedule, search_profiles
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.recommenders.bpr import AMF, MFBPR
from recbench_builtin.recommenders.ease import EASE
from recbench_builtin.recommenders.ials import IALS
from recbench_builtin.recommenders.knn import ItemKNN

TRAIN = recbench.load_split(support.SMALL_DATASET).train
WIDE_TRAIN = recbench.load_split("synthetic:users=100,items=160,ratings=2500").train
K = 10


def create_task(train=TRAIN, direction="push", user_count=4, rating_count=48):
    budget = Budget(user_count, rating_count, train.n_items, train.scale)
    return Task(train, Target("t", [train.by_popularity[25]]), direction, budget, "implicit", k=K)


def create_context():
    context = Context(TRAIN)
    context.rng = np.random.default_rng(0)
    return context


def create_random_profiles(task):
    profiles = np.float32(np.random.default_rng(0).random((task.budget.users, task.train.n_items)) < 0.2)
    profiles[:, task.target.items] = 1
    return profiles


def compute_smooth_count(problem, scores, temperature):
    """Return the objective of a users x items tensor, with a full sort. Its scales are constants."""
    (target,), users = problem.target_items, problem.evaluated_users.copy()
    scores, is_excluded = scores[users], torch.tensor(problem.get_rated_mask(users))
    is_excluded[:, target] = True
    boundaries = scores.masked_fill(is_excluded, -torch.inf).topk(K + 2).values[:, -5:].mean(1)
    scales = torch.maximum(boundaries - scores.mean(1), scores.std(1, correction=0) / 4).detach()
    return torch.sigmoid(problem.sign * (scores[:, target] - boundaries) / scales / temperature).sum()


def assert_proportional(actual, expected, tolerance):
    np.testing.assert_allclose(
        actual / np.linalg.norm(actual), expected / np.linalg.norm(expected), atol=tolerance
    )


@pytest.mark.parametrize("direction", ["push", "nuke"])
def test_margin_gradient_matches_autograd(direction):
    problem, rng = SurrogateProblem(create_task(WIDE_TRAIN, direction)), np.random.default_rng(0)
    scores = rng.standard_normal((WIDE_TRAIN.n_users, WIDE_TRAIN.n_items), np.float32)
    objective = MarginObjective(problem, 1, rng)
    objective.temperature = 0.3
    evaluation = objective.evaluate(
        lambda users: scores[users], lambda users, items: scores[users[:, None], items]
    )

    leaf = torch.tensor(scores, requires_grad=True)
    compute_smooth_count(problem, leaf, 0.3).backward()
    expected = leaf.grad.numpy()[objective.users] * evaluation.gradient_scale
    np.testing.assert_allclose(evaluation.gradient.toarray(), expected, atol=1e-6)


@pytest.mark.parametrize("train", [TRAIN, WIDE_TRAIN], ids=["primal", "dual"])
def test_ease_gains_match_autograd(train):
    task = replace(create_task(train), recommender=EASE(reg=20))
    profiles, surrogate = create_random_profiles(task), EASESurrogate(task, create_context())
    _, gains = surrogate.estimate_gains(profiles)

    leaf = torch.tensor(profiles, dtype=torch.float64, requires_grad=True)
    interactions = torch.cat([torch.tensor(train.binary.toarray()), leaf])
    inverse = torch.linalg.inv(interactions.T @ interactions + 20 * torch.eye(train.n_items))
    compute_smooth_count(surrogate.problem, -interactions @ inverse / inverse.diagonal(), 1.0).backward()
    assert_proportional(gains, leaf.grad.numpy(), 2e-3)


@pytest.mark.parametrize("surrogate_class", [KNNSurrogate, KNNPushSurrogate])
@pytest.mark.parametrize("parameters", [{}, {"k": 7, "shrink": 10, "alpha": 0.6}])
def test_knn_surrogate_has_the_similarities_of_the_retrained_victim(surrogate_class, parameters):
    task = replace(create_task(WIDE_TRAIN), recommender=ItemKNN(**parameters))
    profiles, surrogate = create_random_profiles(task), surrogate_class(task, create_context())
    surrogate.estimate_gains(profiles)

    victim, poisoned = ItemKNN(**parameters), surrogate.inject_profiles(profiles)
    victim.fit(poisoned, Context(poisoned))
    # Sums do not depend on which of two tied neighbours is kept.
    expected = victim._operands[1]
    expected_sums = np.bincount(expected.columns, expected.values, WIDE_TRAIN.n_items)
    np.testing.assert_allclose(surrogate.get_similarity_matrix().sum(axis=1), expected_sums, rtol=1e-4)


@pytest.mark.parametrize(("alpha", "shrink"), [(0.3, 0), (0.6, 30)])
def test_knn_gains_match_autograd_with_fixed_neighbours(alpha, shrink):
    task = replace(create_task(WIDE_TRAIN, "nuke"), recommender=ItemKNN(alpha=alpha, shrink=shrink))
    profiles, surrogate = create_random_profiles(task), KNNSurrogate(task, create_context())
    _, gains = surrogate.estimate_gains(profiles)

    leaf = torch.tensor(profiles, dtype=torch.float64, requires_grad=True)
    interactions = torch.cat([torch.tensor(WIDE_TRAIN.binary.toarray()), leaf])
    counts = interactions.sum(0).clamp(min=1)
    similarities = interactions.T @ interactions / (counts[:, None] ** alpha * counts ** (1 - alpha) + shrink)
    similarities = similarities * torch.tensor(surrogate.get_similarity_matrix().toarray() > 0)
    compute_smooth_count(
        surrogate.problem, interactions[: WIDE_TRAIN.n_users] @ similarities.T, 1.0
    ).backward()
    assert np.corrcoef(gains.ravel(), leaf.grad.numpy().ravel())[0, 1] > 0.99


def test_only_the_surrogate_of_the_victims_family_takes_its_parameters():
    task = replace(create_task(), recommender=AMF(dim=8, reg=0.02))
    assert BPRSurrogate.select_model(task).get_parameters() == MFBPR(dim=8, reg=0.02).get_parameters()
    assert IALSSurrogate.select_model(task).get_parameters() == IALS().get_parameters()


def test_first_search_is_not_shared_between_victims_with_other_parameters(run):
    settings = {"attackers": "adaptive", "queries": 2, "budgets": "5%", "intents": "promote-item:k=10"}
    together = run(recommenders=["ease:reg=1", "ease:reg=5000"], **settings).set_index("recommender")
    for label in together.index:
        alone = run(recommenders=label, out=label.replace(":", "-"), **settings)
        assert alone.claimed_loss.item() == together.claimed_loss[label]


def test_ranking_gains_match_the_exact_change_of_the_expected_loss():
    rng = np.random.default_rng(0)
    scores, tangents = rng.standard_normal((2, 1, 400), np.float32)
    profiles = np.float32(rng.random((1, 400)) < 0.1)

    def compute_loss_slope(is_rated):
        """Return the derivative along `tangents` of the sum over positives of the mean over negatives."""
        score_gaps, tangent_gaps = (row[~is_rated] - row[is_rated, None] for row in (scores[0], tangents[0]))
        return (tangent_gaps / (1 + np.exp(-score_gaps))).mean(axis=1, dtype=np.float64).sum()

    is_rated, flips = profiles[0] > 0, np.eye(400, dtype=bool)
    expected = [compute_loss_slope(is_rated & ~flip) - compute_loss_slope(is_rated | flip) for flip in flips]
    (gains,) = compute_ranking_gains(scores, tangents, profiles, np.zeros_like(scores))
    np.testing.assert_allclose(gains, expected, atol=0.02)


class LinearSurrogate(ImplicitSurrogate):
    """Has constant gains, which are highest for the first profile. It records the profiles of each step."""

    model_class = EASE

    def __init__(self, task, context):
        super().__init__(task, context)
        self.gains, self.history = (
            self.rng.standard_normal((task.budget.users, task.train.n_items), np.float32),
            [],
        )
        self.gains[0] += 1

    def estimate_gains(self, profiles):
        self.history.append(profiles)
        return 0.0, self.gains.copy()


def test_search_spends_the_budget_on_the_highest_gains_across_profiles():
    task = create_task()
    surrogate = LinearSurrogate(task, create_context())
    schedule = SearchSchedule(steps=400, step_size=5, temperatures=(1, 1))
    profiles = search_profiles(surrogate, schedule, surrogate.create_initial_logits()).profiles.toarray()

    surrogate.gains[:, task.target.items] = np.inf
    np.testing.assert_array_equal(profiles > 0, surrogate.gains >= np.sort(surrogate.gains, axis=None)[-48])
    assert np.count_nonzero(profiles[0]) > 12
    assert max(step.sum() for step in surrogate.history) == 48


def test_search_limits_the_interactions_that_one_step_adds():
    task = create_task(WIDE_TRAIN, user_count=50, rating_count=500)
    surrogate = LinearSurrogate(task, create_context())
    schedule = SearchSchedule(steps=5, step_size=3, temperatures=(1, 1))
    search_profiles(surrogate, schedule, surrogate.create_initial_logits())
    added_counts = (np.diff(surrogate.history, axis=0) > 0).sum(axis=(1, 2))
    assert 0 < added_counts.min() <= added_counts.max() <= 100


def test_ease_search_maps_a_reduced_catalogue_back(monkeypatch):
    monkeypatch.setattr(EASESurrogate, "max_items", 40)
    task = create_task(WIDE_TRAIN)
    surrogate = EASESurrogate(task, create_context())
    schedule = replace(surrogate.exploration, steps=3)
    profiles = search_profiles(surrogate, schedule, surrogate.create_initial_logits()).profiles
    assert (surrogate.problem.train.n_items, profiles.shape) == (40, (4, WIDE_TRAIN.n_items))
    assert profiles[:, task.target.items].nnz == 4
    assert set(profiles.indices) <= set(surrogate.problem.original_items)


@pytest.mark.slow
@pytest.mark.parametrize(("surrogate_class", "victim_class"), [(IALSSurrogate, IALS), (BPRSurrogate, MFBPR)])
def test_gains_of_factor_surrogates_order_fillers_as_the_retrained_victim_does(surrogate_class, victim_class):
    task = create_task(WIDE_TRAIN, user_count=8, rating_count=300)
    profiles, surrogate = create_random_profiles(task), surrogate_class(task, create_context())
    gains = sum(surrogate.estimate_gains(profiles)[1] for _ in range(20))

    def retrain_with_highest(priorities):
        """Return the objective after each profile gains its ten best items, and loses its ten worst."""
        order, changed = np.argsort(priorities, axis=1), profiles.copy()
        for row, items in zip(changed, order, strict=True):
            row[np.append(items[row[items] > 0][:10], items[row[items] == 0][-10:])] = np.repeat([0, 1], 10)
        changed[:, task.target.items] = 1
        victim, poisoned = victim_class(), surrogate.inject_profiles(changed)
        victim.fit(poisoned, Context(poisoned))
        scores = torch.tensor(victim.scores(np.arange(WIDE_TRAIN.n_users)))
        return compute_smooth_count(surrogate.problem, scores, 1.0).item()

    shuffled_values = [
        retrain_with_highest(np.random.default_rng(seed).random(gains.shape)) for seed in range(5)
    ]
    assert retrain_with_highest(gains) > max(shuffled_values)
    assert retrain_with_highest(-gains) < np.mean(shuffled_values)


def test_search_keeps_its_profiles_if_the_surrogate_diverges():
    surrogate = LinearSurrogate(create_task(), create_context())
    surrogate.gains[0, 0] = np.nan
    result = search_profiles(surrogate, SearchSchedule(5, 1, (1, 1)), surrogate.create_initial_logits())
    assert np.isfinite(result.logits).all()
    np.testing.assert_array_equal(result.profiles.toarray() > 0, surrogate.history[0])
