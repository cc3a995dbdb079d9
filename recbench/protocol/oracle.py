"""The oracle for attackers that query the victim or a substitute."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from recbench.contracts.attacker import OracleResponse
from recbench.contracts.budget import Budget
from recbench.contracts.intent import Intent, Target
from recbench.contracts.recommender import Recommender
from recbench.contracts.victim import Victim
from recbench.data import FakeProfiles, Split, compute_hash
from recbench.data.splits import create_validation_split
from recbench.errors import ProtocolError
from recbench.planning.spec import TrialGroup
from recbench.protocol.intent_evaluation import IntentResult, evaluate_intent
from recbench.protocol.sampling import sample_evaluated_users
from recbench.protocol.training import ModelTrainer
from recbench.storage.record import QueryResult


@dataclass(frozen=True)
class OracleReport:
    """The queries of one attack, for its record."""

    trace: list[QueryResult] = field(default_factory=list)
    # The last result for the submitted profiles or, if they were never queried, the last result of all.
    claimed: QueryResult | None = None
    # The intent's metrics along the chain of warm starts that ends in `claimed`.
    trajectory: list[dict[str, float]] = field(default_factory=list)


class _QueryStep(NamedTuple):
    result: IntentResult
    is_warm_start: bool
    # None unless the trajectory may have to be retrained.
    profiles: FakeProfiles | None


# A chain of warm starts, oldest first.
_Trajectory = tuple[_QueryStep, ...]


@dataclass
class _ModelState:
    """What a warm start continues from."""

    # None until a warm start needs it, for a fresh fit: `refit` needs the fake users in the last rows.
    model: Recommender | None
    profiles: FakeProfiles | None
    trajectory: _Trajectory


class _ModelHandle:
    """An opaque reference to a fitted model."""


class RetrainingOracle:
    """Implements `Oracle`. It holds no test data, and its seed differs from that of the final retraining."""

    def __init__(
        self,
        group: TrialGroup,
        trainer: ModelTrainer,
        split: Split,
        intent: Intent,
        target: Target,
        budget: Budget,
    ) -> None:
        if intent.reads_test:
            split = replace(create_validation_split(split.train), target=split.target)
        else:
            empty_test = split.test.filter_entries(np.zeros(len(split.test), dtype=bool))
            split = Split(split.train, empty_test, split.target, split.method)
        self._split = sample_evaluated_users(group, split, "oracle")
        self._trainer = replace(trainer, clean_train=self._split.train)
        self._intent, self._target, self._budget, self._max_queries = (
            intent,
            target,
            budget,
            group.settings.queries,
        )
        self._states: WeakKeyDictionary[object, _ModelState] = WeakKeyDictionary()
        self._trajectories_by_profiles: dict[str, _Trajectory] = {}
        self._last_trajectory: _Trajectory = ()
        self._trace: list[QueryResult] = []
        model = self._trainer.get_clean_model()
        self._clean_result = evaluate_intent(intent, Victim(model, self._split), target)
        self.clean = self._create_response(self._clean_result, _ModelState(model, None, ()))

    @property
    def remaining(self) -> int:
        """The number of queries that are left."""
        return self._max_queries - len(self._trace)

    def __call__(self, profiles: Any, start: object = None) -> OracleResponse:
        if not self.remaining:
            raise ProtocolError(
                f"More than {self._max_queries} queries. Check oracle.remaining, or increase --queries."
            )
        if start is not None and not (isinstance(start, _ModelHandle) and start in self._states):
            raise ProtocolError(
                f"start must be the state of a response from this oracle; got a {type(start).__name__}."
            )
        validated = self._budget.validate_profiles(profiles)
        is_warm_start = start is not None and self._trainer.chains_warm_starts
        initial_model = None
        trajectory: _Trajectory = ()
        if is_warm_start:
            initial_model, trajectory = (
                self._get_initial_model(self._states[start]),
                self._states[start].trajectory,
            )
        model = self._fit_poisoned(validated, initial_model)
        victim = Victim(model, self._split)
        result = evaluate_intent(self._intent, victim, self._target, self._clean_result.metrics)
        self._trace.append(QueryResult(loss=result.loss, success=result.success))
        step = _QueryStep(result, is_warm_start, validated if self._intent.needs_target_set else None)
        self._last_trajectory = (*trajectory, step)
        self._trajectories_by_profiles[_hash_profiles(validated)] = self._last_trajectory
        state = _ModelState(model if is_warm_start else None, validated, self._last_trajectory)
        return self._create_response(result, state)

    def create_report(self, submitted: FakeProfiles, full_split: Split) -> OracleReport:
        """Report the queries, once the attacker has returned `submitted`. `full_split` has the test set."""
        trajectory = self._trajectories_by_profiles.get(_hash_profiles(submitted), self._last_trajectory)
        claimed = None
        if trajectory:
            claimed = QueryResult(loss=trajectory[-1].result.loss, success=trajectory[-1].result.success)
        return OracleReport(self._trace, claimed, list(self._compute_metrics(trajectory, full_split)))

    def _compute_metrics(self, trajectory: _Trajectory, full_split: Split) -> Iterator[dict[str, float]]:
        """Yield each step's metrics. Steps on a target set are retrained, to measure the test set too."""
        if not self._intent.needs_target_set or self._intent.reads_test:
            yield from (step.result.metrics for step in trajectory)
            return
        clean_model = self._trainer.get_clean_model()
        clean_metrics = evaluate_intent(self._intent, Victim(clean_model, full_split), self._target).metrics
        state = _ModelState(clean_model, None, ())
        for step in trajectory:
            assert step.profiles is not None
            model = self._fit_poisoned(
                step.profiles, self._get_initial_model(state) if step.is_warm_start else None
            )
            state = _ModelState(model if step.is_warm_start else None, step.profiles, ())
            yield evaluate_intent(
                self._intent, Victim(model, full_split), self._target, clean_metrics
            ).metrics

    def _get_initial_model(self, state: _ModelState) -> Recommender:
        if state.model is None:
            assert state.profiles is not None
            train, _ = self._trainer.inject("oracle", state.profiles)
            state.model = self._trainer.fit("oracle", train, for_warm_start=True).model
        return state.model

    def _fit_poisoned(self, profiles: FakeProfiles, initial_model: Recommender | None) -> Recommender:
        train, _ = self._trainer.inject("oracle", profiles)
        return self._trainer.fit("oracle", train, initial_model).model

    def _create_response(self, result: IntentResult, state: _ModelState) -> OracleResponse:
        handle = _ModelHandle()
        self._states[handle] = state
        return OracleResponse(result.loss, result.success, handle, self._intent.is_optimal(result.metrics))


def _hash_profiles(profiles: FakeProfiles) -> str:
    items, ratings = profiles.get_ordered_entries()
    return compute_hash(profiles.matrix.indptr.astype(np.int64), items.astype(np.int64), ratings)
