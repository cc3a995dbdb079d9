"""The contract checks for recommenders."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from recbench.contracts.pairwise_loss import TripleBatch
from recbench.contracts.plugin import get_non_default_parameters
from recbench.contracts.recommender import Recommender, validate_search_space
from recbench.contracts.victim import Victim
from recbench.data import Array, Interactions, compute_hash, create_rng
from recbench.protocol.diagnostics import reads_rating_values
from recbench.protocol.training import ModelTrainer
from recbench.registry.selectors import PluginSpec
from recbench.testing.rules import (
    NO_RATINGS_HINT,
    PICKLING_HINT,
    RANDOMNESS_HINT,
    READ_ONLY_HINT,
    Rules,
    annotate_failure,
    copy_by_pickling,
    require,
    require_close,
)
from recbench.testing.samples import ITEM_COUNT, SCALES, USER_COUNT, create_sample_split

RULES = Rules()


def _fit_model(
    spec: PluginSpec[Recommender], train: Interactions | None = None, start: Recommender | None = None
) -> Recommender:
    train = create_sample_split().train if train is None else train
    reason = spec.build().skip_reason(train)
    require(not reason, f"skip_reason rejects the sample data: {reason}")
    return ModelTrainer(spec, train, seed=0).fit("clean", train, start).model


def _compute_scores(model: Recommender, users: Array | int = USER_COUNT) -> Array:
    """Score `users`, or the first `users` users if it is a count, and require the right shape."""
    users = np.arange(users) if isinstance(users, int) else users
    scores, expected = np.array(model.scores(users)), (len(users), ITEM_COUNT)
    require(scores.shape == expected, f"scores has the shape {scores.shape}, not {expected}")
    return scores


def _require_finite(scores: Array) -> None:
    require(np.isfinite(scores).all(), "some scores are NaN or infinite")


def _sample_pairs() -> tuple[Array, Array]:
    """Return unsorted (user, item) pairs, rated and unrated, with duplicates."""
    users, items = np.divmod(create_rng("pairs").integers(USER_COUNT * ITEM_COUNT, size=300), ITEM_COUNT)
    return users, items


@RULES.add(
    "shapes", "Implement fit(train, context), and scores(users) with a row of all items for each user."
)
def _check_shapes(spec: PluginSpec[Recommender]) -> None:
    model = _fit_model(spec)
    for users in ([*range(USER_COUNT)], [5], [7, 2, 7]):
        _compute_scores(model, np.array(users))


@RULES.add("finite scores", "Give every item a finite score. The harness removes rated items itself.")
def _check_finite_scores(spec: PluginSpec[Recommender]) -> None:
    for scale in SCALES:
        train = create_sample_split(scale).train
        if not spec.build().skip_reason(train):
            with annotate_failure(f"with {scale}"):
                _require_finite(_compute_scores(_fit_model(spec, train)))


@RULES.add(
    "a row for each user", "A user's row must not depend on the other users in the call, or on earlier calls."
)
def _check_row_independence(spec: PluginSpec[Recommender]) -> None:
    model, users = _fit_model(spec), np.array([7, 2, 7, USER_COUNT - 1])
    require_close(
        _compute_scores(model, users),
        _compute_scores(model)[users],
        "scores(users) differs from the same rows of scores(all users)",
    )


@RULES.add("same seed, same result", RANDOMNESS_HINT)
def _check_determinism(spec: PluginSpec[Recommender]) -> None:
    first, second = (compute_hash(_compute_scores(_fit_model(spec))) for _ in range(2))
    require(first == second, "two fits with one seed give different scores")


@RULES.add("inputs unchanged", READ_ONLY_HINT)
def _check_inputs_unchanged(spec: PluginSpec[Recommender]) -> None:
    train, users = create_sample_split().train, np.arange(USER_COUNT)
    _fit_model(spec, train).scores(users)
    require(
        train.compute_checksum() == create_sample_split().train.compute_checksum(),
        "scores changes the training data",
    )
    require((users == np.arange(USER_COUNT)).all(), "scores changes the array of users")


@RULES.add("survives pickling", PICKLING_HINT)
def _check_pickling(spec: PluginSpec[Recommender]) -> None:
    model = _fit_model(copy_by_pickling(spec))
    require_close(
        _compute_scores(copy_by_pickling(model)),
        _compute_scores(model),
        "a pickled copy gives different scores",
    )


@RULES.add("users and items with no ratings", NO_RATINGS_HINT)
def _check_empty_rows_and_columns(spec: PluginSpec[Recommender]) -> None:
    _require_finite(_compute_scores(_fit_model(spec, create_sample_split(has_empty_rows=True).train)))


@RULES.add(
    "predicts ratings",
    "Return ratings on train.scale, or leave predicts_ratings unset.",
    lambda plugin: plugin.predicts_ratings,
)
def _check_rating_predictions(spec: PluginSpec[Recommender]) -> None:
    train = create_sample_split().train
    mean = _compute_scores(_fit_model(spec))[train.users, train.items].mean()
    expected = train.ratings.mean()
    require(
        abs(mean - expected) < 1.5, f"the mean prediction is {mean:.1f}, and the mean rating {expected:.1f}"
    )


@RULES.add(
    "declared feedback",
    'Attackers rely on it: set feedback = "explicit" if fit reads the values of ratings, and "implicit" if '
    "not. If they only weight positive interactions, set reads_weights = True. train.binary has no values.",
)
def _check_feedback(spec: PluginSpec[Recommender]) -> None:
    split = create_sample_split()
    trainer = ModelTrainer(spec, split.train, seed=0)
    reads_values = reads_rating_values(Victim(_fit_model(spec), split), trainer)
    require(
        reads_values == (spec.plugin.feedback == "explicit" or spec.plugin.reads_weights),
        f'feedback is "{spec.plugin.feedback}", but shuffling the values of the ratings changes '
        f"{'the scores' if reads_values else 'no score'}",
    )


@RULES.add(
    "search space",
    "Map each tuned parameter to a recbench.Range or a list of values that the parameter accepts.",
    lambda plugin: bool(plugin.search_space),
)
def _check_search_space(spec: PluginSpec[Recommender]) -> None:
    validate_search_space(spec.build(), get_non_default_parameters(spec.build()))


@RULES.add(
    "warm start",
    "refit(train, context) must learn from all of train, which may end with more or fewer fake users.",
    lambda plugin: "warm-start" in plugin.capabilities(),
)
def _check_warm_start(spec: PluginSpec[Recommender]) -> None:
    train = create_sample_split().train
    model = _fit_model(spec)
    original_scores = _compute_scores(model)
    with annotate_failure("with more users"):
        poisoned_model = _fit_model(spec, train.append_users(train.matrix[np.zeros(20, int)]), model)
        refitted_scores = _compute_scores(poisoned_model, USER_COUNT + 20)
        _require_finite(refitted_scores)
        require(not np.array_equal(refitted_scores[:USER_COUNT], original_scores), "refit changes no score")
    with annotate_failure("with fewer users"):
        _require_finite(_compute_scores(_fit_model(spec, train, poisoned_model)))
    require_close(_compute_scores(model), original_scores, "refitting a copy changes the original")


@RULES.add(
    "pair scores",
    "pair_scores(users, items)[n] must equal scores(users)[n, items[n]].",
    lambda plugin: "pair-scores" in plugin.capabilities(),
)
def _check_pair_scores(spec: PluginSpec[Recommender]) -> None:
    model, (users, items) = _fit_model(spec), _sample_pairs()
    require_close(
        model.pair_scores(users, items),
        _compute_scores(model)[users, items],
        "pair_scores differs from scores",
    )


@RULES.add(
    "score factors",
    "score_factors(users) returns (user_factors, item_factors), whose dot products equal scores(users).",
    lambda plugin: plugin.score_factors is not Recommender.score_factors,
)
def _check_score_factors(spec: PluginSpec[Recommender]) -> None:
    model, (users, _) = _fit_model(spec), _sample_pairs()
    if (factors := model.score_factors(users)) is not None:
        require_close(
            factors[0] @ factors[1].T, _compute_scores(model)[users], "the product differs from scores"
        )


@RULES.add(
    "embeddings",
    "embeddings() returns named 2-D arrays, and with_embeddings(tables) a new model that scores with those.",
    lambda plugin: "embeddings" in plugin.capabilities(),
)
def _check_embeddings(spec: PluginSpec[Recommender]) -> None:
    model = _fit_model(spec)
    original_scores, tables = (
        _compute_scores(model),
        {name: np.array(table) for name, table in model.embeddings().items()},
    )
    require(tables and all(table.ndim == 2 for table in tables.values()), "the tables are not 2-D arrays")
    require_close(
        _compute_scores(model.with_embeddings(tables)),
        original_scores,
        "with_embeddings(embeddings()) changes the scores",
    )
    for name, table in tables.items():
        shifted_model = model.with_embeddings(tables | {name: table + _sample_noise(table)})
        require(
            not np.array_equal(_compute_scores(shifted_model), original_scores),
            f"changing the table {name!r} changes no score",
        )
        require_close(_compute_scores(model), original_scores, "with_embeddings changes the original")


@RULES.add(
    "gradients",
    "score_gradients returns, for each table, the gradient of weights @ pair_scores(users, items). "
    "Sum over repeated rows, as np.add.at does.",
    lambda plugin: "gradients" in plugin.capabilities(),
)
def _check_gradients(spec: PluginSpec[Recommender]) -> None:
    model, (users, items) = _fit_model(spec), _sample_pairs()
    weights = create_rng("weights").normal(size=len(users))
    tables, gradients = dict(model.embeddings()), model.score_gradients(users, items, weights)

    def compute_weighted_sum(name: str, table: Array) -> float:
        return float(weights @ model.with_embeddings(tables | {name: table}).pair_scores(users, items))

    for name, table in tables.items():
        gradient = gradients[name]
        require(
            np.shape(gradient) == table.shape,
            f"the gradient of {name!r} has shape {np.shape(gradient)}, not {table.shape}",
        )
        steps = [0.003 * _sample_noise(table, seed) for seed in range(6)]
        finite_differences = np.array(
            [
                (compute_weighted_sum(name, table + step) - compute_weighted_sum(name, table - step)) / 2
                for step in steps
            ]
        )
        error = np.linalg.norm(finite_differences - [np.sum(gradient * step) for step in steps])
        require(
            error <= 0.1 * np.linalg.norm(finite_differences),
            f"the gradient of {name!r} differs from finite differences",
        )


def _list_training_methods(spec: PluginSpec[Recommender]) -> dict[str, Recommender | None]:
    """Map "fit", and "refit" if the plugin has it, to the fitted model from which that method starts."""
    return {"fit": None} | ({"refit": _fit_model(spec)} if "warm-start" in spec.plugin.capabilities() else {})


@RULES.add(
    "sample weights",
    "Multiply each interaction's influence by its element of train.weights, which may be None, or set "
    "honours_sample_weights = False.",
    lambda plugin: "sample-weights" in plugin.capabilities(),
)
def _check_sample_weights(spec: PluginSpec[Recommender]) -> None:
    # Two groups of new users have the same profiles, except that each gives another item the top rating.
    train, group_size = create_sample_split().train, USER_COUNT // 3
    items = train.by_popularity[ITEM_COUNT // 2 :][:2]
    profiles = np.tile(train.matrix[:group_size].toarray(), (2, 1))
    profiles[:, items] = train.scale.high * np.repeat(np.eye(2), group_size, axis=0)
    data = train.append_users(sp.csr_array(profiles))
    groups = (data.users - USER_COUNT) // group_size
    users = np.flatnonzero(train.binary[:, items].sum(axis=1) == 0)
    for method, start in _list_training_methods(spec).items():
        first, second = (
            _compute_scores(
                _fit_model(spec, data.with_weights(np.where(groups == group, 0.01, 1)), start), users
            )
            for group in (0, 1)
        )
        _require_finite(first)
        require(not np.array_equal(first, second), f"train.weights changes no score in {method}")
        first_item_gain, second_item_gain = (second - first)[:, items].mean(axis=0)
        require(
            first_item_gain > second_item_gain,
            f"in {method}, raising the weights of the users who like an item does not raise its scores",
        )


@RULES.add(
    "pairwise loss",
    "with_loss(loss) returns a copy whose training calls loss on each TripleBatch, and subtracts a multiple "
    "of the three gradients from the vectors.",
    lambda plugin: "pairwise-loss" in plugin.capabilities(),
)
def _check_pairwise_loss(spec: PluginSpec[Recommender]) -> None:
    train = create_sample_split().train
    trainer, is_rated = ModelTrainer(spec, train, seed=0), train.binary.toarray() > 0
    for method, start in _list_training_methods(spec).items():
        model, rank_gaps = start or spec.build(), []
        for sign in (1, -1):
            model_with_loss = model.with_loss(partial(_compute_signed_bpr_gradients, sign))
            require(model_with_loss is not model, "with_loss returns the model itself, and not a copy")
            fit = trainer.fit_instance("clean", model_with_loss, train, is_warm_start=start is not None)
            ranks = _compute_scores(fit.model).argsort(axis=1).argsort(axis=1)
            rank_gaps.append(ranks[is_rated].mean() - ranks[~is_rated].mean())
        require(rank_gaps[0] != rank_gaps[1], f"the loss changes no ranking in {method}")
        require(rank_gaps[0] > rank_gaps[1], f"{method} maximises the loss instead of minimising it")


def _compute_signed_bpr_gradients(sign: int, batch: TripleBatch) -> tuple[Array, Array, Array]:
    """Validate `batch`, and return the gradients of the BPR loss. A `sign` of -1 prefers the unrated item."""
    shapes = [
        np.shape(batch.user_vectors),
        np.shape(batch.positive_vectors),
        np.shape(batch.negative_vectors),
    ]
    require(
        all(shape == (len(batch.users), shapes[0][-1]) for shape in shapes),
        f"a TripleBatch has {len(batch.users)} users, and vectors of the shapes {shapes}",
    )
    require(np.isin(batch.users, range(USER_COUNT)).all(), "TripleBatch.users holds an invalid user index")
    require(0 <= batch.progress < 1, f"TripleBatch.progress must be in [0, 1); got {batch.progress}")
    differences = batch.positive_vectors - batch.negative_vectors
    slopes = sign * expit(-sign * np.vecdot(batch.user_vectors, differences))[:, None]
    return -slopes * differences, -slopes * batch.user_vectors, slopes * batch.user_vectors


def _sample_noise(table: Array, seed: int = 0) -> Array:
    """Return seeded Gaussian noise with the shape, dtype and standard deviation of `table`."""
    return np.asarray(create_rng("noise", seed).normal(0, table.std() or 1, table.shape), table.dtype)
