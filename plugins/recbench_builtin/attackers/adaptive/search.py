"""The search for binary profiles, which is the same on every surrogate."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from recbench import Array, Context, Interactions, Profiles, Recommender, Task
from recbench_builtin.attackers.adaptive.margin import MarginObjective
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.numerics.top_items import select_top_items

# Items above this quantile of popularity start with a positive mean logit.
_INITIAL_QUANTILE = 0.93
# The share of the first step size that the last step takes.
_FINAL_STEP_SHARE = 0.15
# A step may add this share of the selected interactions, which decays with the step size, or this count if
# that is higher.
_MAX_ADDED_SHARE, _MIN_ADDED_LIMIT = 0.2, 20
# A step over that limit is multiplied by `_DAMPING_STEP` until it fits or reaches `_MIN_DAMPING`. The next
# step starts from that damping times `_DAMPING_RECOVERY`.
_DAMPING_STEP, _DAMPING_RECOVERY, _MIN_DAMPING = 0.7, 1.1, 0.01
# A penalty's update runs the defence, so a search has only about this many.
_PENALTY_UPDATE_COUNT = 15
_REPAIR_STEP_COUNT, _REPAIR_STEP_SIZE = 4, 0.05


@dataclass(frozen=True)
class SearchSchedule:
    """The settings of one search. They were chosen on development seeds.

    Attributes:
        steps: The number of calls of the surrogate.
        step_size: The first change of a logit, per standard deviation of the gains. It decays linearly.
        temperatures: The objective's first and last temperature.
        momentum: The weight of earlier gains in a step.
        max_gain: The limit on a gain, in standard deviations. Linear estimates overstate the largest.
    """

    steps: int
    step_size: float
    temperatures: tuple[float, float]
    momentum: float = 0.0
    max_gain: float = 3.0


class SearchResult(NamedTuple):
    """The fake users' profiles, and the logits from which a search can continue."""

    profiles: Profiles
    logits: Array


class ImplicitSurrogate[M: Recommender]:
    """A model of implicit feedback that estimates how each possible fake interaction changes the objective.

    All surrogates except those of `item-knn` honour `task.train.weights`. A fake interaction has weight 1.

    Attributes:
        model_class: The recommender that it simulates.
        model: An unfitted instance of that, with the parameters to simulate.
        exploration: The search that runs before the victim's family is known.
        refinement: The search that continues it, if the victim responds best to this surrogate.
        selection_interval: The number of steps for which the objective keeps its rivals.
        is_exact: Whether values are free of noise, so that the best step is returned instead of the last.
        max_items: The size to which a larger catalogue is reduced.
        sample_size: The number of interactions in the sample of the users that much larger data is searched
            on. It is None if a step's time does not grow with the data.
    """

    model_class: type[M]
    exploration: ClassVar[SearchSchedule]
    refinement: ClassVar[SearchSchedule]
    selection_interval: ClassVar[int] = 10
    is_exact: ClassVar[bool] = False
    max_items: ClassVar[int] = 2**16
    sample_size: ClassVar[int | None] = None

    def __init__(self, task: Task, context: Context) -> None:
        self.model = self.select_model(task)
        problem = SurrogateProblem(task, max_items=self.max_items)
        self.problem, self.rng = problem, context.rng
        self.objective = MarginObjective(problem, self.selection_interval, self.rng)
        self.real_matrix = problem.train.binary.astype(np.float32)
        self.repeat_counts = np.bincount(problem.profile_indices).astype(np.float32)

    @classmethod
    def select_model(cls, task: Task) -> M:
        """Return a `model_class` with the victim's parameters if that is one, and else with the defaults."""
        default, victim = cls.model_class(), task.recommender
        if not isinstance(victim, cls.model_class):
            return default
        return cls.model_class(**{name: getattr(victim, name) for name in default.get_parameters()})

    def estimate_gains(self, profiles: Array) -> tuple[float, Array]:
        """Train with the binary profiles x items array `profiles` injected.

        Returns:
            The objective's value, and an array like `profiles`. An element is proportional to the objective
            with that interaction minus the objective without it.
        """
        raise NotImplementedError

    def create_initial_logits(self) -> Array:
        """Return logits that give every profile its own sample of popular items."""
        popularity = np.log1p(self.problem.train.item_counts)
        noise = self.rng.normal(0, 0.3, (self.problem.profile_count, len(popularity)))
        logits = 0.5 * (popularity - np.quantile(popularity, _INITIAL_QUANTILE)) + noise
        logits[:, self.problem.target_items] = -0.5
        return np.asarray(logits, np.float32)

    def measure_gain_unit(self, gains: Array, profiles: Array) -> float:
        """Return the gain that moves a logit by one step size. It omits the targets' far larger gains."""
        return float(np.delete(gains, self.problem.target_items, axis=1).std()) or 1.0

    def inject_profiles(self, profiles: Array) -> Interactions:
        """Return the real users' interactions, followed by those of all fake users."""
        return self.problem.train.append_users(sp.csr_array(profiles[self.problem.profile_indices]))


class Penalty(Protocol):
    """A constraint on each profile, whose costs adapt to how often it is violated."""

    def compute_costs(self, profiles: Array) -> Array:
        """Return what to subtract from the standardised gains of the binary array `profiles`."""

    def update(self, profiles: Profiles) -> Array:
        """Adapt the costs to `profiles`, as they would be submitted. Return a mask of those in violation."""


def search_profiles(
    surrogate: ImplicitSurrogate[Any], schedule: SearchSchedule, logits: Array, penalty: Penalty | None = None
) -> SearchResult:
    """Maximise the objective by adding every interaction's estimated gain to its logit.

    The surrogate only receives valid profiles, so no final rounding can degrade them. The interactions
    compete for the whole budget, which leaves the length of each profile free.
    """
    problem = surrogate.problem
    update, entries = np.zeros_like(logits), _select_entries(problem, logits)
    profiles = _create_profiles(logits, entries)
    best_value, best_profiles, damping = -np.inf, profiles, 1.0
    for step, temperature in enumerate(np.geomspace(*schedule.temperatures, schedule.steps)):
        surrogate.objective.temperature = float(temperature)
        value, gains = surrogate.estimate_gains(profiles)
        if value > best_value:
            best_value, best_profiles = value, profiles
        if not np.isfinite(gains).all():  # a surrogate with far more factors than items can diverge
            break
        gains /= surrogate.measure_gain_unit(gains, profiles)
        gains.clip(-schedule.max_gain, schedule.max_gain, out=gains)
        if penalty:
            if step % max(schedule.steps // _PENALTY_UPDATE_COUNT, 1) == 0:
                penalty.update(_expand_profiles(problem, profiles))
            gains -= penalty.compute_costs(profiles)
        # In place, because allocating an array of a large catalogue takes longer than the arithmetic.
        gains -= update
        gains *= 1 - schedule.momentum
        update += gains

        decay = 1 - (1 - _FINAL_STEP_SHARE) * step / schedule.steps
        # Gains only hold near the current profiles. In a large catalogue, a full step would replace them all.
        max_added_count = max(_MAX_ADDED_SHARE * decay * len(entries), _MIN_ADDED_LIMIT)
        damping = min(_DAMPING_RECOVERY * damping, 1)
        while True:
            next_logits = logits + schedule.step_size * decay * damping * update
            entries = _select_entries(problem, next_logits)
            if damping < _MIN_DAMPING or np.count_nonzero(profiles.take(entries) == 0) <= max_added_count:
                break
            damping *= _DAMPING_STEP
        logits, profiles = next_logits, _create_profiles(logits, entries)
    if penalty:
        profiles = _repair_profiles(problem, logits, penalty)
    elif surrogate.is_exact:
        profiles = best_profiles
    return SearchResult(_expand_profiles(problem, profiles), logits)


def _repair_profiles(problem: SurrogateProblem, logits: Array, penalty: Penalty) -> Array:
    """Move the profiles that violate `penalty` along its costs alone, for a few steps."""
    profiles = _create_profiles(logits, _select_entries(problem, logits))
    for _ in range(_REPAIR_STEP_COUNT):
        if not (is_violating := penalty.update(_expand_profiles(problem, profiles))).any():
            break
        logits = logits - _REPAIR_STEP_SIZE * is_violating[:, None] * penalty.compute_costs(profiles)
        profiles = _create_profiles(logits, _select_entries(problem, logits))
    return profiles


def _expand_profiles(problem: SurrogateProblem, profiles: Array) -> Profiles:
    return problem.expand_profiles(sp.csr_array(profiles).astype(np.float64) * problem.train.scale.high)


def _select_entries(problem: SurrogateProblem, logits: Array) -> Array:
    """Return the flat indices of the pushed items and the highest positive logits that the budget allows."""
    budget, is_candidate = problem.task.budget, logits > 0
    pushed_items = problem.target_items if problem.sign > 0 else problem.target_items[:0]
    is_candidate[:, pushed_items] = True
    entries = np.flatnonzero(is_candidate)
    if budget.ratings is not None:
        entry_count = budget.ratings * problem.profile_count // budget.users
        priorities = logits.take(entries)
        pushed_entries = np.add.outer(np.arange(len(logits)) * logits.shape[1], pushed_items)
        priorities[entries.searchsorted(pushed_entries)] = np.inf
        entries = entries[select_top_items(priorities[None], np.arange(len(entries)), entry_count)[0]]
    return entries


def _create_profiles(logits: Array, entries: Array) -> Array:
    """Return a binary array like `logits`, with 1 at the flat indices `entries`."""
    profiles = np.zeros(logits.shape, logits.dtype)
    profiles.flat[entries] = 1
    return profiles
