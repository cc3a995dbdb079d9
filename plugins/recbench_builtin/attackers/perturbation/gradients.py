"""The objectives that gradient attacks maximise, and their gradients with respect to the embeddings."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import expit

from recbench import Array, Interactions, PerturbationTask, Recommender
from recbench_builtin.numerics.bpr_sampling import TripleSampler

# One array for every embedding table, by the table's name.
Tables = Mapping[str, Array]
GradientFunction = Callable[[Recommender], Tables]

_PAIRS_PER_BLOCK = 2**16
# Of the sigmoid that approximates "ranks above", in standard deviations of the competing items' scores.
_TEMPERATURE = 0.5


def create_gradient_function(task: PerturbationTask, rng: np.random.Generator) -> GradientFunction:
    """Return a function from a model to the gradient of the attack objective for `task`.

    Without a direction, the objective is the training loss: BPR if the intent evaluates ranks, and otherwise
    the squared error. With one, it is the signed log rank, or the signed score, of the target pairs.

    The (user, item) pairs are sampled once from `rng`. There are about as many as training ratings.
    """
    if task.direction is None:
        if task.judges_ranks:
            return _create_bpr_gradient(task.train.positives(), rng)
        return _create_squared_error_gradient(task.train)
    users, items = _sample_target_pairs(task, rng)
    sign = 1 if task.direction == "push" else -1
    if task.judges_ranks:
        return _create_log_rank_gradient(task.train, users, items, -sign, rng)
    return lambda model: model.score_gradients(users, items, np.full(len(users), sign))


def _create_bpr_gradient(train: Interactions, rng: np.random.Generator) -> GradientFunction:
    triples = TripleSampler(train).draw(rng.integers(2**64, dtype=np.uint64)).astype(np.int64)
    triples = triples[np.argsort(triples[:, 0], kind="stable")]
    # The sampler offsets user indices by `n_items`.
    users, items = np.repeat(triples[:, 0] - train.n_items, 2), triples[:, 1:].ravel()

    def compute_gradients(model: Recommender) -> Tables:
        positive_scores, negative_scores = _compute_pair_scores(model, users, items).reshape(-1, 2).T
        weights = np.outer(expit(negative_scores - positive_scores), [-1, 1])
        return model.score_gradients(users, items, weights.ravel())

    return compute_gradients


def _create_squared_error_gradient(train: Interactions) -> GradientFunction:
    def compute_gradients(model: Recommender) -> Tables:
        residuals = _compute_pair_scores(model, train.users, train.items) - train.ratings
        return model.score_gradients(train.users, train.items, residuals)

    return compute_gradients


def _sample_target_pairs(task: PerturbationTask, rng: np.random.Generator) -> tuple[Array, Array]:
    """Sample unrated pairs from target users x target items. An empty set stands for all users or items."""
    train, target = task.train, task.target
    target_users = target.users if len(target.users) else np.arange(train.n_users)
    target_items = target.items if len(target.items) else np.arange(train.n_items)
    pair_count = len(target_users) * len(target_items)
    pair_indices = np.sort(rng.choice(pair_count, min(pair_count, len(train)), replace=False))
    rows, columns = np.divmod(pair_indices, len(target_items))
    users, items = target_users[rows], target_items[columns]
    is_unrated = train.binary[users, items] == 0
    return users[is_unrated], items[is_unrated]


def _create_log_rank_gradient(
    train: Interactions, users: Array, items: Array, sign: int, rng: np.random.Generator
) -> GradientFunction:
    """Differentiate `sign` times the pairs' smoothed log ranks among sampled competing items."""
    competitor_count = min(train.n_items, math.ceil(max(len(train), train.n_items) / max(len(users), 1)))
    # Consecutive slices of one permutation, so that every item competes with at least one pair.
    competitors = np.resize(rng.permutation(train.n_items), (len(users), competitor_count))
    # A row holds the pair's item, followed by its competitors.
    row_length = 1 + competitor_count
    scored_users, scored_items = np.repeat(users, row_length), np.column_stack([items, competitors]).ravel()
    is_unrated = (train.binary[scored_users, scored_items] == 0).reshape(-1, row_length)[:, 1:]
    is_competing = is_unrated & (competitors != items[:, None])

    def compute_gradients(model: Recommender) -> Tables:
        scores = _compute_pair_scores(model, scored_users, scored_items).reshape(-1, row_length)
        margins = (scores[:, 1:] - scores[:, :1]) / (_TEMPERATURE * scores[:, 1:].std() or 1)
        soft_above = is_competing * expit(margins)
        sample_ranks = competitor_count / train.n_items + soft_above.sum(axis=1, keepdims=True)
        competitor_weights = soft_above * (1 - soft_above) / sample_ranks
        weights = np.column_stack([-competitor_weights.sum(axis=1), competitor_weights])
        return model.score_gradients(scored_users, scored_items, sign * weights.ravel())

    return compute_gradients


def _compute_pair_scores(model: Recommender, users: Array, items: Array) -> Array:
    """Score the pairs in blocks, to bound memory. Empty input still yields one block to concatenate."""
    blocks = (slice(start, start + _PAIRS_PER_BLOCK) for start in range(0, len(users) + 1, _PAIRS_PER_BLOCK))
    return np.concatenate(
        [model.pair_scores(users[block], items[block]) for block in blocks], dtype=np.float64
    )
