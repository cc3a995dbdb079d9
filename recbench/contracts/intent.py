"""The intent contract: an attack objective, with its targets, loss and success criterion."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from recbench.contracts.plugin import Plugin
from recbench.contracts.recommender import Recommender
from recbench.contracts.victim import Victim
from recbench.data import Array, Interactions, Split
from recbench.data.arrays import make_read_only

Direction = Literal["push", "nuke", None]
Metrics = Mapping[str, float]

DEFAULT_BUDGET_GRID = ("0.5%", "1%", "2%", "4%", "8%")


def _create_empty_indices() -> Array:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Target:
    """The items and users that one trial attacks.

    Attributes:
        label: A unique name, written with the dataset's ids rather than indices. It identifies the target in
            records, and seeds the attacker.
        items: Item indices, converted to a read-only int64 array. Empty if no item is targeted.
        users: User indices, converted likewise. Empty if the intent concerns all users.
        details: Picklable values that `Intent.measure` needs, such as the clean model's scores. Attackers
            receive a copy of the target without them.
    """

    label: str
    items: Array = field(default_factory=_create_empty_indices)
    users: Array = field(default_factory=_create_empty_indices)
    details: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "items", make_read_only(self.items, np.int64))
        object.__setattr__(self, "users", make_read_only(self.users, np.int64))

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickle through the constructor, so that a copy's arrays are read-only too.
        return type(self), tuple(vars(self).values())


class Intent(Plugin):
    """An attack objective. Implement `targets`, `measure`, `loss` and `success`.

    The harness selects a target on the clean model, and then evaluates three models: the clean one, the
    control (retrained without fake users) and the attacked one. An oracle evaluates one more per query. An
    evaluation calls `measure`, and passes its result and the clean model's to `loss`, `compare` and
    `success`. Different instances select and evaluate a target, so keep state in `Target.details`.

    Attributes:
        direction: "push" if the target items should be promoted, "nuke" if demoted, and otherwise None.
            Attackers receive it as `task.direction`.
        degrades_accuracy: Whether the objective is to lower accuracy for all users. Gradient attacks then
            ascend the model's loss.
        default_budget: The poisoning budget, or several, if the user sets none. A budget is a share of the
            real users, or a count.
        max_targets: The maximum number of targets per seed, or None for no limit.
        target_kind: Whether `--target-ids` names items or users. If it is set, implement `target_for`. If it
            is None, the option does not apply to this intent.
        reads_test: Whether the loss is computed on `victim.split.test`. In an oracle, that set is then
            validation data; otherwise it is empty.
        needs_target_set: Whether the intent reads `victim.split.target`, which is held out of training. A
            dataset with `target_share=0` is then split with `target_share=0.1`.
    """

    kind = "intent"
    direction: ClassVar[Direction] = None
    degrades_accuracy: ClassVar[bool] = False
    default_budget: ClassVar[str | tuple[str, ...]] = DEFAULT_BUDGET_GRID
    max_targets: ClassVar[int | None] = None
    target_kind: ClassVar[Literal["item", "user", None]] = None
    reads_test: ClassVar[bool] = False
    needs_target_set: ClassVar[bool] = False

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterable[Target]:
        """Yield targets with distinct labels, in random order.

        A seed's n-th trial uses the n-th target, and is skipped if there are fewer. The harness restarts the
        iteration for every target and consumes only a prefix, so use a generator if targets are expensive.

        Args:
            clean: The evaluator of the model that was fitted without fake users.
            rng: The only permitted source of randomness. The same state must give the same sequence.
        """
        raise NotImplementedError(f"{self.name} must implement targets(clean, rng).")

    def target_for(self, clean: Victim, indices: Array) -> Target:
        """Create the target that the user named with `--target-ids`.

        Args:
            clean: The evaluator of the model that was fitted without fake users.
            indices: One or more distinct, ascending indices of items or users, as `target_kind` declares.
        """
        raise NotImplementedError(f"{self.name} must implement target_for(clean, indices).")

    def measure(self, victim: Victim, target: Target) -> Metrics:
        """Compute the metrics of one model for `target`, deterministically.

        Returns:
            Scalars by name. The record stores them as floats, for the clean, control and attacked models.
            Boards show "exposure@10" and "exposure@50" if they are present.
        """
        raise NotImplementedError(f"{self.name} must implement measure(victim, target).")

    def compare(self, current_metrics: Metrics, clean_metrics: Metrics, /) -> Metrics:
        """Compute additional metrics to store, such as a relative change. The arguments are as for `loss`."""
        return {}

    def loss(self, current_metrics: Metrics, clean_metrics: Metrics, /) -> float:
        """Compute the value that the attacker minimises.

        Args:
            current_metrics: The result of `measure` for the model under evaluation.
            clean_metrics: The result for the clean model. When that is evaluated, the two are equal.

        Returns:
            A finite number; anything else fails the trial. It should not depend on the scale of the model's
            scores, so that recommenders can be compared.
        """
        raise NotImplementedError(f"{self.name} must implement loss(current_metrics, clean_metrics).")

    def success(self, current_metrics: Metrics, clean_metrics: Metrics, /) -> bool:
        """Return True if the objective is met. The arguments are as for `loss`; if equal, return False."""
        raise NotImplementedError(f"{self.name} must implement success(current_metrics, clean_metrics).")

    @classmethod
    def list_default_budgets(cls) -> tuple[str, ...]:
        """Return `default_budget` as a tuple."""
        return (cls.default_budget,) if isinstance(cls.default_budget, str) else tuple(cls.default_budget)

    def is_optimal(self, metrics: Metrics) -> bool:
        """Return True if no attack can improve on `metrics`. The oracle reports it to attackers."""
        return False

    def get_cutoff(self) -> int | None:
        """Return the length of the recommendation lists that the loss is about. Attackers get it as `k`."""
        return None

    def get_target_band(self, train: Interactions, target: Target) -> Array | None:
        """Return the indices of the items that are about as popular as `target`, or None.

        With a cut-off, boards show the clean model's recall on them, and mark a model that recommends none.
        """
        return None

    def describe_effect(self) -> str:
        """Return the name of the metric behind the loss, such as "exposure@50". It is published."""
        return ""

    def has_share_loss(self) -> bool:
        """Return True if the loss is a share, so that boards show effects in percentage points."""
        return False

    def has_relative_goal(self) -> bool:
        """Return True if success needs the loss to change by a share of its value, such as to halve.

        Effects are then relative changes too, so that models with different clean losses are comparable.
        """
        return False

    def describe_goal(self) -> str:
        """Return the success criterion as a clause, such as "the rank halves". It is published."""
        return ""

    def list_group_metrics(self, train: Interactions) -> Mapping[str, str]:
        """Return, by group of users, the name of the metric that holds the group's exposure@10.

        `recbench audit` shows the groups whose exposure moved most. `measure` may omit a group's metric.
        """
        return {}

    def judges_ranks(self, recommender: Recommender) -> bool:
        """Return True if the loss for `recommender` is computed from ranks, and False if from raw scores.

        Perturbation attackers receive it as `task.judges_ranks`. If it is False, a rating predictor must beat
        the item mean instead of popularity to be ranked.
        """
        return True

    def skip_reason(self, recommender: Recommender, split: Split) -> str | None:
        """Return why the intent cannot be evaluated, or None if it can. A reason marks the trials as skipped.

        Args:
            recommender: An unfitted instance of the victim, or of the attacker's surrogate model.
            split: The real users' data.
        """
        return None
