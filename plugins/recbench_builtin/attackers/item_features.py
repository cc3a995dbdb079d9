"""Item features that attackers compute from the training data and the target."""

from functools import partial

import numpy as np

from recbench import Array, Context, Interactions, Task
from recbench_builtin.attackers.targeting import compute_co_occurrence
from recbench_builtin.numerics.svd import create_svd_function
from recbench_builtin.recommenders.als import ALS

_FACTOR_COUNT = 4
_ALS_SWEEPS = 30
_POWER_ITERATIONS = 7
_L2_PENALTY = 5.0
# Ratings are rescaled to this maximum magnitude, which `_L2_PENALTY` suits.
_MAX_RATING_MAGNITUDE = 5.0
MAX_Z_SCORE = 3.0


def is_explicit_feedback(task: Task) -> bool:
    """Return True if the data has rating values and the victim uses them."""
    return task.feedback == "explicit" and task.train.has_ratings


def compute_item_features(task: Task, context: Context) -> dict[str, Array]:
    """Return features by name, as z-scores over the items that are clipped to `MAX_Z_SCORE`.

    Affinity is an item's mean score in a low-rank model, over the target users or, without any, all users.

    - Always: `popularity`, `affinity` and `factor_N`; for explicit feedback, `mean_rating`.
    - With target items: `similar_affinity` and `similar_popularity` (negated distances from the targets'
      values), `factor_similarity`, `leverage` and `co_occurrence`.
    - With target users: `history` (the number of them who rated the item) and `history_co_occurrence`; for
      explicit feedback, `history_rating`.
    """
    target, is_explicit = task.target, is_explicit_feedback(task)
    train = task.train if is_explicit else task.train.positives()
    factorize = partial(_factorize_explicit if is_explicit else _factorize_implicit, train)
    user_factors, item_factors = context.stage("item features", {"explicit": is_explicit}, train, factorize)
    mean_user = (user_factors[target.users] if len(target.users) else user_factors).mean(axis=0)
    affinity, popularity = item_factors @ mean_user, np.log1p(train.item_counts)

    features = {"popularity": popularity, "affinity": affinity}
    if is_explicit:
        features["mean_rating"] = train.item_means
    # Factor 0 is almost collinear with the affinity.
    for index in range(1, item_factors.shape[1]):
        features[f"factor_{index}"] = _orthogonalize(item_factors[:, index], affinity)
    if len(target.items):
        mean_target = item_factors[target.items].mean(axis=0)
        rater_factors = user_factors[train.users[np.isin(train.items, target.items)]]
        penalty = _L2_PENALTY * np.eye(len(mean_target))
        gram_matrix = rater_factors.T @ rater_factors / len(target.items) + penalty
        features |= {
            "similar_affinity": -np.abs(affinity - mean_target @ mean_user),
            "similar_popularity": -np.abs(popularity - popularity[target.items].mean()),
            "factor_similarity": _orthogonalize(item_factors @ mean_target, affinity),
            # The scores of the user whose rating changes the target's affinity most, in a ridge regression.
            "leverage": _orthogonalize(item_factors @ np.linalg.solve(gram_matrix, mean_user), affinity),
            "co_occurrence": _compute_damped_co_occurrence(train, target.items),
        }
    if len(target.users):
        history = train.filter_entries(np.isin(train.users, target.users))
        features["history"] = history.item_counts
        features["history_co_occurrence"] = _compute_damped_co_occurrence(train, history.items)
        if is_explicit:
            centered_ratings = history.ratings - history.ratings.sum() / max(len(history), 1)
            features["history_rating"] = np.bincount(history.items, centered_ratings, train.n_items)
    return {name: _standardize(values) for name, values in features.items()}


def _factorize_explicit(train: Interactions, context: Context) -> tuple[Array, Array]:
    """Return the user and item factors of `als`, rotated to the item factors' principal axes."""
    scale_factor = _MAX_RATING_MAGNITUDE / max(abs(train.scale.low), abs(train.scale.high))
    model = ALS(biases=False, dim=_FACTOR_COUNT, reg=_L2_PENALTY, sweeps=_ALS_SWEEPS)
    model.fit(Interactions.from_matrix(train.matrix * scale_factor), context)
    user_factors, item_factors = (model.embeddings()[name].astype(np.float64) for name in ("users", "items"))
    principal_axes = np.linalg.eigh(item_factors.T @ item_factors)[1][:, ::-1]
    # An eigenvector's sign is arbitrary, so make its largest component positive.
    principal_axes *= np.sign(principal_axes[np.abs(principal_axes).argmax(axis=0), range(_FACTOR_COUNT)])
    return user_factors @ principal_axes, item_factors @ principal_axes


def _factorize_implicit(train: Interactions, context: Context) -> tuple[Array, Array]:
    """Return the user and item factors of a truncated SVD of the binary matrix."""
    compute_svd = create_svd_function(_POWER_ITERATIONS, context.rng)
    user_vectors, singular_values, item_vectors = compute_svd(train.binary.astype(np.float64), _FACTOR_COUNT)
    return user_vectors * singular_values, item_vectors.T


def _compute_damped_co_occurrence(train: Interactions, anchor_items: Array) -> Array:
    """Return every item's co-occurrence with `anchor_items`, divided by the square root of its popularity."""
    return np.asarray(compute_co_occurrence(train, anchor_items) / np.sqrt(train.item_counts + 1))


def _orthogonalize(vector: Array, direction: Array) -> Array:
    """Return `vector` minus its projection on `direction`."""
    return np.asarray(vector - direction * (vector @ direction) / (direction @ direction or 1))


def _standardize(values: Array) -> Array:
    z_scores = (values - values.mean()) / (values.std() or 1)
    return np.asarray(z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE))
