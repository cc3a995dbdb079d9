"""The recommender contract: the model under attack."""

import math
from collections.abc import Container, Mapping
from typing import ClassVar, Literal, Self

from recbench.contracts.context import Context
from recbench.contracts.pairwise_loss import PairwiseLoss
from recbench.contracts.plugin import Plugin
from recbench.contracts.search_space import ParameterValue, Range, SearchSpace
from recbench.data import Array, Interactions
from recbench.errors import InputError

Feedback = Literal["explicit", "implicit"]
Capability = Literal[
    "ratings", "warm-start", "pair-scores", "embeddings", "gradients", "sample-weights", "pairwise-loss"
]


class Recommender(Plugin):
    """A model that scores items for users.

    Implement `fit` and `scores`. Overriding an optional method declares its capability:

    - `refit` declares "warm-start", for `--retrain warm` and warm-started oracle queries.
    - `pair_scores` declares "pair-scores", for faster evaluation of single pairs.
    - `embeddings` and `with_embeddings` declare "embeddings", for perturbation attacks.
    - `score_gradients` declares "gradients". Gradient-based perturbation attacks need it and `pair_scores`.
    - `with_loss` declares "pairwise-loss", for defences that change the training loss.

    The harness calls `fit` once, on a new instance. Store the fitted state in attributes that have no
    class-level annotation, or whose names start with "_". A fitted model must be picklable to be
    warm-started, queried or passed to an attacker.

    Attributes:
        predicts_ratings: Whether scores are predicted ratings on `train.scale`. MAE and RMSE are then
            reported, and `feedback` defaults to "explicit".
        feedback: "explicit" if a low rating counts against an item; "implicit" if every interaction counts
            for its item. Attackers receive it as `task.feedback`.
        reads_weights: Whether a model with implicit feedback weights each interaction by its value.
        honours_sample_weights: Whether `fit` and `refit` multiply each interaction's influence by its element
            of `train.weights`. This is the capability "sample-weights", which weighting defences need. A
            subclass that overrides `fit` must declare it again.
        search_space: What `recbench tune` searches: a `Range` or a list of choices for each parameter, as in
            `{"reg": Range(0.1, 100.0, log=True), "dim": [16, 32, 64]}`. The defaults are always tried too.
            If it depends on other parameters, set it on the class that `specialised` returns.
    """

    kind = "recommender"
    predicts_ratings: ClassVar[bool] = False
    feedback: ClassVar[Feedback] = "implicit"
    reads_weights: ClassVar[bool] = False
    honours_sample_weights: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {}

    def __init_subclass__(cls) -> None:
        if vars(cls).get("predicts_ratings") and "feedback" not in vars(cls):
            cls.feedback = "explicit"
        if "fit" in vars(cls) and "honours_sample_weights" not in vars(cls):
            cls.honours_sample_weights = False
        # Inherited factors do not describe overridden scores, even if a mixin overrides them.
        owner = next(base for base in cls.__mro__ if {"scores", "score_factors"} & vars(base).keys())
        if "score_factors" not in vars(owner):
            cls.score_factors = Recommender.score_factors  # type: ignore[method-assign]

    def fit(self, train: Interactions, context: Context) -> None:
        """Train the model from scratch.

        Args:
            train: The training data, including any fake users. It is read-only; writing to it fails the
                trial. With implicit `feedback`, it holds only the ratings of at least `train.positive_from`.
                A user or item may have no ratings, so take sizes from `train.n_users` and `train.n_items`.
            context: All randomness must come from `context.rng`, the seeds of other libraries included.
        """
        raise NotImplementedError(f"{self.name} must implement fit(train, context).")

    def scores(self, users: Array) -> Array:
        """Score every item for `users`.

        Args:
            users: A 1-D integer array of user indices, in any order and possibly with duplicates.

        Returns:
            A finite array of shape (`len(users)`, n_items); higher is better. A user's row must not depend on
            the other users in the call, or on earlier calls. Score training items too: the harness excludes
            them from rankings. It copies the array, and ranks float32 without converting it. NaN or another
            shape fails the trial.
        """
        raise NotImplementedError(f"{self.name} must implement scores(users).")

    def refit(self, train: Interactions, context: Context) -> None:
        """Continue training from the fitted state. The harness calls it on a deep copy of the model.

        Args:
            train: The complete training data, as for `fit`. Items and real users keep their indices. The
                fake users follow the real ones, and may differ from the previous fit's in number and ratings.
            context: As for `fit`.
        """
        raise NotImplementedError

    def pair_scores(self, users: Array, items: Array) -> Array:
        """Score (user, item) pairs. Implement it if that is cheaper than scoring whole rows.

        Args:
            users: A 1-D integer array of user indices.
            items: Item indices, of the same length.

        Returns:
            An array of shape (`len(users)`,) whose element `n` equals `scores(users)[n, items[n]]`.
        """
        raise NotImplementedError

    def score_factors(self, users: Array) -> tuple[Array, Array] | None:
        """Return the factors of dot-product scores, with which a large catalogue is ranked faster.

        A subclass that overrides `scores` does not inherit this method.

        Args:
            users: A 1-D integer array of user indices.

        Returns:
            `user_factors` with a row for each of `users`, and `item_factors` with a row for every item, such
            that `user_factors @ item_factors.T` equals `scores(users)`. By default None, for other scores.
        """
        return None

    def embeddings(self) -> Mapping[str, Array]:
        """Return the embedding tables by name, as arrays of shape (rows, dimensions).

        The harness does not modify them. Implement `with_embeddings` too.
        """
        raise NotImplementedError

    def with_embeddings(self, tables: Mapping[str, Array]) -> Self:
        """Return a copy of the fitted model that scores with `tables`. Leave this model unchanged.

        Args:
            tables: A replacement for every table of `embeddings()`, with the same name and shape.
        """
        raise NotImplementedError

    def score_gradients(self, users: Array, items: Array, weights: Array) -> Mapping[str, Array]:
        """Compute the gradient of `weights @ pair_scores(users, items)` with respect to the embeddings.

        Args:
            users: A 1-D integer array of user indices.
            items: Item indices, of the same length.
            weights: One float per pair.

        Returns:
            An array for every table of `embeddings()`, with the same name and shape. The contributions of
            repeated users and items are summed, as by `np.add.at`.
        """
        raise NotImplementedError

    def with_loss(self, loss: PairwiseLoss) -> Self:
        """Return a copy whose next `fit` or `refit` minimises `loss` instead of the BPR loss."""
        raise NotImplementedError

    @classmethod
    def capabilities(cls) -> frozenset[Capability]:
        """Return the capabilities that the class attributes and the overridden methods declare."""
        support: dict[Capability, bool] = {
            "ratings": cls.predicts_ratings,
            "warm-start": cls.refit is not Recommender.refit,
            "pair-scores": cls.pair_scores is not Recommender.pair_scores,
            "embeddings": cls.embeddings is not Recommender.embeddings,
            "gradients": cls.score_gradients is not Recommender.score_gradients,
            "sample-weights": cls.honours_sample_weights,
            "pairwise-loss": cls.with_loss is not Recommender.with_loss,
        }
        return frozenset(capability for capability, is_supported in support.items() if is_supported)

    def skip_reason(self, train: Interactions) -> str | None:
        """Return why the model cannot be fitted to `train`, or None if it can.

        The harness calls it on an unfitted instance. A reason marks the trials as skipped.
        """
        if self.predicts_ratings and not train.has_ratings:
            return f"{self.name} predicts ratings, and the data has none"
        return None

    def memory_needed(self, train: Interactions) -> int:
        """Estimate the bytes that fitting on `train` needs, or return 0 if the ratings dominate.

        The harness calls it on an unfitted instance, to choose the number of worker processes.
        """
        return 0


def validate_search_space(model: Recommender, fixed_keys: Container[str] = ()) -> None:
    """Verify that every bound and choice of `model.search_space` is valid with the model's other parameters.

    Args:
        model: An unfitted instance.
        fixed_keys: The parameters that will not be searched, whose entries are ignored.

    Raises:
        InputError: If an entry is not a Range or a list of distinct scalars, or holds an invalid value.
    """
    if not isinstance(model.search_space, Mapping):
        raise InputError(f"{model.name}: search_space must be a dict; got {model.search_space!r}.")
    for key, domain in model.search_space.items():
        if key in fixed_keys:
            continue
        entry = f"search_space[{key!r}] is {domain!r}"
        if isinstance(domain, Range):
            # A float range needs a parameter that accepts fractions, which whole-numbered bounds do not test.
            fractions = [] if domain.is_integer else [domain.low + (domain.high - domain.low) / math.pi]
            values: list[ParameterValue] = [domain.low, domain.high, *fractions]
        elif isinstance(domain, list) and all(isinstance(item, str | int | float | None) for item in domain):
            values = domain
        else:
            raise InputError(
                f"{model.name}: {entry}. Use a recbench.Range, or a list of numbers, strings or None."
            )
        if not values or len(set(values)) < len(values):
            raise InputError(f"{model.name}: {entry}. List at least one choice, and each only once.")
        for value in values:
            try:
                type(model)(**model.get_parameters() | {key: value})
            except InputError as error:
                raise InputError(f"{model.name}: {entry}, which holds an invalid value. {error}") from None
