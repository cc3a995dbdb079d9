"""The attacker contract, and the tasks and oracle that an attacker receives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

from recbench.contracts.budget import Budget
from recbench.contracts.context import Context
from recbench.contracts.defence import Defence
from recbench.contracts.intent import Direction, Intent, Target
from recbench.contracts.plugin import Plugin
from recbench.contracts.recommender import Feedback, Recommender
from recbench.data import Array, Interactions
from recbench.errors import ProtocolError

Knowledge = Literal["data", "query", "white-box"]
Threat = Literal["poisoning", "perturbation"]


@dataclass(frozen=True)
class OracleResponse:
    """The intent's evaluation of the model that one oracle query trained.

    Attributes:
        loss: The intent's loss, which is finite. Lower is better for the attacker.
        success: Whether the intent's success criterion holds.
        state: An opaque handle to the model. Pass it as `start` to warm-start a later query. The oracle keeps
            the model in memory for as long as the handle is referenced.
        is_optimal: Whether `loss` is the lowest that the intent allows, apart from a tie-break.
    """

    loss: float
    success: bool
    state: object
    is_optimal: bool = False


class Oracle(Protocol):
    """Retrains the victim on the real users plus candidate fake users, and evaluates the intent on it.

    The oracle trains the model that `Attacker.substitute` selects, if any, through the trial's defence. Its
    seed differs from that of the final retraining, so a response only estimates the trial's result. It holds
    no test data: for an intent with `reads_test`, it holds out one training rating per user instead.
    """

    @property
    def clean(self) -> OracleResponse:
        """The response for the model without fake users. It does not count as a query."""

    @property
    def remaining(self) -> int:
        """The number of queries left. It starts at the `--queries` setting."""

    def __call__(self, profiles: Any, start: object = None) -> OracleResponse:
        """Train on the real users plus `profiles`, and evaluate the intent. This uses one query.

        Args:
            profiles: Profiles that satisfy `task.budget`, in a form that `Attacker.craft` may return. They
                are all the fake users: queries do not accumulate.
            start: The `state` of an earlier response, to continue training from a copy of that model.
                Training starts from scratch if it is None, if the model does not implement `refit`, or
                if there is a defence.

        Raises:
            ProtocolError: If no query remains, `profiles` violates the budget, or `start` is not a `state`
                from this oracle.
        """


@dataclass(frozen=True, eq=False)
class Task:
    """The input of a poisoning attacker. It holds no test data.

    Attributes:
        train: The real users' read-only training data, or the share of it that `--observed-share` sets. Its
            scale is that of `budget`, and ratings above it are clipped.
        target: The items and users to attack, as indices into `train`. Its `details` is empty.
        direction: "push" to promote `target.items`, "nuke" to demote them, or None if the intent has no
            direction. `target.items` may then be empty.
        budget: The limits that the profiles must satisfy.
        feedback: "explicit" if the victim reads rating values. If "implicit", every rating of at least
            `train.positive_from` is a positive interaction. Where that is None, even the lowest rating is.
        k: The length of the recommendation lists that the intent evaluates, or None if it has none.
        defence: An instance of the trial's defence, if there is one and the attacker has an oracle. If it
            `changes_only_data()`, its `compute_weights` shows what would remain of candidate profiles.
        recommender: An unfitted instance of the recommender that the oracle trains, with its parameters. It
            is None if the attacker has no oracle.
    """

    train: Interactions
    target: Target
    direction: Direction
    budget: Budget
    feedback: Feedback
    _oracle: Oracle | None = None
    _model: Recommender | None = None
    k: int | None = None
    defence: Defence | None = None
    recommender: Recommender | None = None

    @property
    def oracle(self) -> Oracle:
        """The retraining oracle.

        Raises:
            ProtocolError: If the attacker has `knowledge = "data"` and no `substitute`.
        """
        if self._oracle is None:
            raise ProtocolError('An attacker needs knowledge = "query" or a substitute to use task.oracle.')
        return self._oracle

    @property
    def model(self) -> Recommender:
        """A copy of the defended victim, fitted without fake users. Modifying it does not affect the trial.

        Raises:
            ProtocolError: If the attacker's `knowledge` is not "white-box".
        """
        if self._model is None:
            raise ProtocolError('An attacker needs knowledge = "white-box" to use task.model.')
        return self._model


@dataclass(frozen=True, eq=False)
class PerturbationTask:
    """The input of a perturbation attacker. It holds no test data.

    Attributes:
        train: The training data that the attacker observes, as in `Task`.
        target: The items and users to attack, as indices into `train`. Its `details` is empty.
        direction: "push" to promote `target.items`, "nuke" to demote them, or None.
        model: A copy of the fitted victim, which implements `embeddings`. Modifying it does not affect the
            trial. To require gradients too, check `capabilities()` in `Attacker.skip_reason`.
        radius: The maximum L2 norm of one row's shift, for each table of `model.embeddings()`.
        judges_ranks: True if the intent's loss is computed from ranks, False if from raw scores.
    """

    train: Interactions
    target: Target
    direction: Direction
    model: Recommender
    radius: Mapping[str, float]
    judges_ranks: bool = True


class Attacker(Plugin):
    """An attack on a recommender.

    Implement `craft` to inject fake users (poisoning), or `perturb` to shift a fitted model's embeddings
    (perturbation). The harness calls it on a new instance, validates the result against the budget, applies
    it to the victim and evaluates the intent. The attacker must draw all randomness from `context.rng`, and
    must not modify `task.train`.

    Attributes:
        knowledge: What `craft` may access. "data": the fields of `Task`. "query": also `task.oracle`,
            `task.recommender` and `task.defence`. "white-box": also `task.model`. `perturb` always receives
            the model.
        caches_profiles: Whether a run generates the profiles once for all trials with the same attack inputs,
            such as those of a "data" attacker on several victims and defences. Set it to False if `craft` is
            faster than reading a cached copy.
    """

    kind = "attacker"
    knowledge: ClassVar[Knowledge] = "data"
    caches_profiles: ClassVar[bool] = True

    def craft(self, task: Task, context: Context) -> Any:
        """Generate the fake users' profiles.

        Returns:
            A SciPy sparse array of shape (at most `task.budget.users`, `task.train.n_items`). Every stored
            entry is a rating, 0 included, and empty rows are dropped. The trial fails if the array violates
            `task.budget`; the result of `task.budget.project` never does.

            Or, to set the order of the ratings, a list with a sequence for each fake user, oldest first. A
            sequence holds distinct item indices, which get the highest rating, or (item index, rating)
            pairs. The harness gives each row of an array a random order.
        """
        raise NotImplementedError(f"{self.name} must implement craft(task, context).")

    def perturb(self, task: PerturbationTask, context: Context) -> Mapping[str, Array]:
        """Compute the shifts that the harness adds to the victim's embedding tables.

        Returns:
            Arrays by table name, each with the shape of that table in `task.model.embeddings()`. An omitted
            table is unchanged. The trial fails if a row's L2 norm exceeds `task.radius[name]`.
        """
        raise NotImplementedError

    @classmethod
    def get_threat_model(cls) -> Threat:
        """Return "perturbation" if the class overrides `perturb`, and otherwise "poisoning"."""
        return "poisoning" if cls.perturb is Attacker.perturb else "perturbation"

    def substitute(self) -> str | None:
        """Return the selector of a surrogate model for `task.oracle` to train instead of the victim, or None.

        With a surrogate, the attacker has an oracle at every `knowledge` level.
        """
        return None

    def allows_publishing_profiles(self) -> bool:
        """Return True if the profiles that `craft` has just returned copy no real user's ratings.

        They are then published, subject to the harness's size and privacy checks. A learned attack can
        produce other profiles on another processor, so `verify` retrains on the published ones instead.
        """
        return False

    def skip_reason(self, recommender: Recommender, intent: Intent, train: Interactions) -> str | None:
        """Return why the attack does not apply, or None if it does. A reason marks the trials as skipped.

        Args:
            recommender: An unfitted instance of the victim.
            intent: The attack objective.
            train: The real users' training data.
        """
        return None
