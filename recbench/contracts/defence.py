"""The defence contract: filtering or weighting the training data, changing the training, or wrapping it."""

import inspect
from decimal import Decimal
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field

from recbench.contracts.context import Context
from recbench.contracts.pairwise_loss import PairwiseLoss
from recbench.contracts.plugin import Plugin
from recbench.contracts.recommender import Recommender
from recbench.data import Array, Interactions
from recbench.errors import ProtocolError


class Backbone(Protocol):
    """The recommender that a defence protects. It can be fitted any number of times."""

    @property
    def model(self) -> Recommender:
        """A new, unfitted instance, from which to read parameters, `feedback` and `capabilities()`."""

    def fit(
        self,
        train: Interactions,
        *,
        loss: PairwiseLoss | None = None,
        model: Recommender | None = None,
        replica: int = 0,
    ) -> Recommender:
        """Fit a new instance as the harness would, and return it.

        It receives the users' real ids, attributes and timestamps, and with implicit feedback only the
        positive interactions. A user whose entries were all removed is served like a new one, by popularity
        or by the items' means.

        Args:
            train: The defence's `train`, filtered or weighted. Users and items must keep their indices.
            loss: Replaces the BPR loss.
            model: An unfitted model to fit a copy of instead, such as the backbone with other parameters.
            replica: Selects the training seed. 0 is that of the undefended model.

        The trial is skipped if the model does not support `train.weights` or `loss`.
        """


class Defence(Plugin):
    """A defence of a recommender. Implement one of three methods; each one's default calls the next.

    - `fit_model` changes the training, or wraps or ensembles the recommender.
    - `compute_weights` weights or removes interactions.
    - `suspicion` detects fake users. The most suspicious share `remove` of all users is removed.

    The defence is applied to every fit of a trial: the clean model, the control, the attacked model and the
    oracle's queries. It is not told the attack, its target or its size.

    Attributes:
        remove: The share of all users, real and fake, to remove. The count is rounded down. It is a parameter
            only of the defences that implement `suspicion`.
    """

    kind = "defence"

    remove: Annotated[float, Field(ge=0, lt=1, description="share of all users to remove")] = 0.05

    def fit_model(self, backbone: Backbone, train: Interactions, context: Context) -> Recommender:
        """Return the defended model. By default, fit the backbone with the weights of `compute_weights`.

        Args:
            backbone: Fits the recommender.
            train: The ratings of the real and fake users, read-only. So that only its ratings can reveal a
                fake user, it is in a random row, the user ids are the row indices, there are no user
                attributes, and timestamps are positions in the user's history. A user or item may have no
                ratings.
            context: All randomness must come from `context.rng`.

        Returns:
            A fitted, picklable model that scores the users and items of `train`. Perturbation attacks apply
            if it implements `embeddings`.
        """
        return backbone.fit(train.with_weights(self.compute_weights(train, context)))

    def compute_weights(self, train: Interactions, context: Context) -> Array:
        """Compute a sample weight for every entry. By default, those of the most suspicious users are 0.

        Args:
            train: As for `fit_model`.
            context: All randomness must come from `context.rng`.

        Returns:
            A finite array of shape (`len(train)`,). 1 leaves an entry as it is, and 0 removes it. Other
            values need a recommender that honours sample weights.
        """
        # The random order also breaks ties.
        order = context.rng.permutation(train.n_users)
        anonymized = Interactions.from_matrix(
            train.matrix[order],
            item_ids=train.item_ids,
            item_attributes=train.item_attributes,
            scale=train.scale,
            positive_from=train.positive_from,
        )
        with anonymized.assert_not_mutated(self.name):
            suspicion = np.asarray(self.suspicion(anonymized, context._for_data(anonymized)), float)
        if suspicion.shape != (train.n_users,) or np.isnan(suspicion).any():
            raise ProtocolError(
                f"{self.name} must return one number, not NaN, for each of {train.n_users} users."
            )
        context.report_suspicion(suspicion[np.argsort(order)])
        removed_count = int(Decimal(str(self.remove)) * train.n_users)  # as a float, 0.29 * 100 is below 29
        removed_users = order[np.argsort(-suspicion, kind="stable")[:removed_count]]
        return np.isin(train.users, removed_users, invert=True).astype(float)

    def suspicion(self, train: Interactions, context: Context) -> Array:
        """Compute an anomaly score for every user.

        Args:
            train: The ratings of the real and fake users, read-only. So that only ratings can reveal a fake
                user, the rows are shuffled, the user ids are the row indices, and there are no timestamps or
                user attributes. Item ids and attributes are intact. A user or item may have no ratings.
            context: All randomness must come from `context.rng`.

        Returns:
            An array of shape (`train.n_users`,) without NaN; anything else fails the trial. Higher is more
            suspicious, and only the order matters.
        """
        raise NotImplementedError(f"{self.name} must implement suspicion, compute_weights or fit_model.")

    def skip_reason(self, recommender: Recommender, train: Interactions) -> str | None:
        """Return why the defence does not apply, or None if it does. A reason marks the trials as skipped.

        Args:
            recommender: An unfitted instance of the backbone.
            train: The real users' training data.
        """
        return None

    @classmethod
    def changes_only_data(cls) -> bool:
        """Return True if the class keeps the default `fit_model`, so that `compute_weights` describes it."""
        return cls.fit_model is Defence.fit_model

    @classmethod
    def _has_parameter(cls, name: str) -> bool:
        if name != "remove" or cls.suspicion is not Defence.suspicion:
            return True
        return any(name in inspect.get_annotations(base) for base in cls.__mro__ if base is not Defence)
