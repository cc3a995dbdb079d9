"""The phases of an audit: screen the attackers, search the budget, and evaluate the defences.

The work is a sequence of rounds. A round's trials depend only on the complete results of earlier rounds, so
neither timing nor the number of workers changes the result, and a resumed audit repeats the same rounds.
"""

import math
from collections.abc import Callable
from enum import Enum, StrEnum, auto
from typing import Any

import pandas as pd

from recbench.analysis.results import MAIN_COLUMNS, build_results_table
from recbench.analysis.trials import select_finished
from recbench.auditing.audit.goals import EXPOSURE_COLUMNS, Goal
from recbench.auditing.audit.matrix import AuditMatrix, TrialRequest
from recbench.auditing.audit.search import AttackSearch, TargetSearch, rank_attackers
from recbench.auditing.audit.threshold import Bracket, choose_next_budgets, create_budget_grid
from recbench.planning.budgets import validate_fake_user_count
from recbench.planning.spec import TrialSpec
from recbench.storage.record import Record

# This seed selects the targets and the attackers. To avoid selection bias, the search does not use it.
SCREENING_SEED = 0
SEARCHED_TARGETS_PER_GOAL = 2
# The screening budget, as a share of the maximum budget.
_SCREENING_BUDGET_SHARE = 0.15
_DEFENCE_SEED_COUNT = 3
# Any change defeats a marginal attack, so the defences face this multiple of the threshold.
_DEFENCE_BUDGET_FACTOR = 2


class Phase(StrEnum):
    """The kinds of round, in the order in which they first run."""

    SCREENING = "screening"
    SEARCH = "search"
    RESCREENING = "rescreening"
    DEFENCES = "defences"
    INTERVALS = "intervals"


class AuditState(Enum):
    """Whether an audit has run all its rounds. `STOPPED` means that a round did not return every record."""

    RUNNING = auto()
    STOPPED = auto()
    FINISHED = auto()


# Runs one round, and returns the records of the trials that ended. Omitting one stops the audit.
type RoundRunner = Callable[[Phase, list[TrialSpec]], list[Record]]


class _IncompleteRoundError(Exception):
    """A round did not return every record."""


class Audit:
    """The results of an audit so far. They are consistent whenever its `RoundRunner` is called.

    Attributes:
        matrix: The plugins and the data.
        max_fake_users: The maximum number of fake users.
        screening_budget: The number of fake users in the screening trials.
        screening_trials: All attackers on all targets, at `screening_budget`.
        search_seeds: The seeds of the budget search.
        defence_seeds: Those of them on which the defences are evaluated.
        goals: The intents, by label.
        state: Whether all rounds have run.
        phase: The phase of the latest round.
        records: The records of the trials that have ended, by trial id.
        screened_targets: Every target with a finished screening trial, by goal and most vulnerable first.
        searches: The elements of `screened_targets` whose budget is searched.
    """

    def __init__(self, matrix: AuditMatrix, max_fake_users: int) -> None:
        """Raise InputError if `max_fake_users` is too large for the dataset."""
        validate_fake_user_count(max_fake_users, matrix.train)
        self.matrix, self.max_fake_users = matrix, max_fake_users
        self.screening_budget = max(round(_SCREENING_BUDGET_SHARE * max_fake_users), 1)
        self.screening_trials = matrix.create_trials(TrialRequest(SCREENING_SEED, self.screening_budget))
        self.search_seeds = range(SCREENING_SEED + 1, SCREENING_SEED + 1 + matrix.suite.seeds)
        self.defence_seeds = self.search_seeds[:_DEFENCE_SEED_COUNT]
        self.goals = {label: Goal.from_spec(spec) for label, spec in matrix.intents.items()}
        self.state, self.phase = AuditState.RUNNING, Phase.SCREENING
        self.records: dict[str, Record] = {}
        self.screened_targets: list[TargetSearch] = []
        self.searches: list[TargetSearch] = []
        self._tables: dict[Phase, list[pd.DataFrame]] = {phase: [] for phase in Phase}
        self._is_round_complete = True

    def run(self, run_round: RoundRunner) -> None:
        """Run the rounds, the most informative first, until all have run or one is incomplete.

        Raises:
            InputError: An intent does not measure exposure.
        """
        try:
            self._screen_attackers(run_round)
            self._search_budgets(run_round, Phase.SEARCH)
            self._search_other_attackers(run_round)
            self._evaluate_defences(run_round)
            self._search_budgets(run_round, Phase.INTERVALS)
            self._raise_if_incomplete()
        except _IncompleteRoundError:
            self.state = AuditState.STOPPED
        else:
            self.state = AuditState.FINISHED

    def select_trials(self, *phases: Phase, goal: Goal | None = None) -> pd.DataFrame:
        """Return a row for each trial of `phases` that has ended, optionally only those of `goal`.

        Besides the columns of the results table, it has `fake_user_budget`, `is_goal_unreachable` and
        `EXPOSURE_COLUMNS`.
        """
        tables = [table for phase in phases for table in self._tables[phase] if len(table)]
        trials = pd.concat(tables, ignore_index=True) if tables else self._build_table([], [])
        return trials if goal is None else trials[trials["intent"] == goal.label]

    def list_searches(self, goal: Goal) -> list[TargetSearch]:
        """Return the searches of `goal`."""
        return [search for search in self.searches if search.goal.label == goal.label]

    def list_defended_searches(self, goal: Goal) -> list[TargetSearch]:
        """Return the successful searches that the defences face: each explicit target, or the cheapest."""
        successful = [
            search
            for search in self.list_searches(goal)
            if 0 < search.attacks[-1].threshold.accounts < math.inf
        ]
        successful.sort(key=lambda search: search.attacks[-1].threshold.accounts)
        return successful if self.matrix.suite.target_ids else successful[:1]

    def create_defence_trials(self, search: TargetSearch) -> list[TrialSpec]:
        """Return the trials that evaluate the defences on `search`, with their undefended counterparts."""
        threshold = search.attacks[-1].threshold.accounts
        fake_user_count = int(min(_DEFENCE_BUDGET_FACTOR * threshold, self.max_fake_users))
        return [
            trial
            for seed in self.defence_seeds
            for trial in self.matrix.create_trials(
                search.create_request(seed, fake_user_count, is_defended=True)
            )
        ]

    def _screen_attackers(self, run_round: RoundRunner) -> None:
        # One target of each intent has a round of its own, which gives a first answer early.
        first_targets = {trial.intent: trial.target_selector for trial in reversed(self.screening_trials)}
        for is_first_round in (True, False):
            trials = [
                trial
                for trial in self.screening_trials
                if (trial.target_selector == first_targets[trial.intent]) == is_first_round
            ]
            self._run_round(run_round, Phase.SCREENING, trials)
            self._select_targets()

    def _select_targets(self) -> None:
        """Select all explicit targets, or else the sampled targets that came furthest towards each goal."""
        self.screened_targets, self.searches = [], []
        for goal in self.goals.values():
            finished = select_finished(self.select_trials(Phase.SCREENING, goal=goal))
            candidates = [
                TargetSearch(goal, str(target), [self._create_attack_search(rank_attackers(trials)[0])])
                for target, trials in finished.groupby("target")
            ]
            candidates.sort(key=lambda search: search.vulnerability, reverse=True)
            eligible = [search for search in candidates if search.is_searchable]
            self.screened_targets += candidates
            self.searches += eligible[: None if self.matrix.suite.target_ids else SEARCHED_TARGETS_PER_GOAL]

    def _create_attack_search(self, screening_trial: pd.Series[Any]) -> AttackSearch:
        brackets = {seed: Bracket() for seed in self.search_seeds}
        return AttackSearch(screening_trial, create_budget_grid(self.max_fake_users), brackets)

    def _search_budgets(self, run_round: RoundRunner, phase: Phase) -> None:
        """Advance all searches together until their medians, or in `Phase.INTERVALS` their intervals, end."""
        while attacks_by_trial := self._choose_search_trials(refines_interval=phase is Phase.INTERVALS):
            attacks_by_id = {trial.trial_id: attack for trial, attack in attacks_by_trial.items()}
            for _, row in self._run_round(run_round, phase, list(attacks_by_trial)).iterrows():
                attacks_by_id[row["trial"]].record_trial(row)

    def _choose_search_trials(self, *, refines_interval: bool) -> dict[TrialSpec, AttackSearch]:
        attacks_by_trial = {}
        for search in self.searches:
            attack = search.attacks[-1]
            budgets = choose_next_budgets(
                attack.brackets,
                attack.grid,
                attack.estimate_initial_count(),
                refines_interval=refines_interval,
            )
            for seed, fake_user_count in budgets.items():
                (trial,) = self.matrix.create_trials(search.create_request(seed, fake_user_count))
                attacks_by_trial[trial] = attack
        return attacks_by_trial

    def _search_other_attackers(self, run_round: RoundRunner) -> None:
        """Try every attacker at the maximum budget, since the strongest at a small budget may plateau."""
        trials_by_search = {
            search: self.matrix.create_trials(
                TrialRequest(SCREENING_SEED, self.max_fake_users, search.goal.label, None, search.target)
            )
            for search in self.searches
            if search.attacks[-1].fails_at_max_budget
        }
        all_trials = [trial for trials in trials_by_search.values() for trial in trials]
        table = self._run_round(run_round, Phase.RESCREENING, all_trials)
        for search, trials in trials_by_search.items():
            rows = table[table["trial"].isin([trial.trial_id for trial in trials])]
            if len(rows) == len(trials):
                search.record_rescreening(rows)
        while self._start_reserve_attackers():
            self._search_budgets(run_round, Phase.SEARCH)

    def _start_reserve_attackers(self) -> bool:
        """Give each search whose attacker failed the next one, and return whether there was any."""
        has_started = False
        for search in self.searches:
            if search.reserve_trials and search.attacks[-1].fails_at_max_budget:
                search.attacks.append(self._create_attack_search(search.reserve_trials.pop(0)))
                has_started = True
        return has_started

    def _evaluate_defences(self, run_round: RoundRunner) -> None:
        searches = [search for goal in self.goals.values() for search in self.list_defended_searches(goal)]
        if self.matrix.defences:
            trials = [trial for search in searches for trial in self.create_defence_trials(search)]
            # In the suite's order, so that a timeout leaves the first defences with all their seeds.
            labels = [None, *self.matrix.defences]
            trials.sort(key=lambda trial: labels.index(trial.labels["defence"]))
            self._run_round(run_round, Phase.DEFENCES, trials)

    def _run_round(self, run_round: RoundRunner, phase: Phase, trials: list[TrialSpec]) -> pd.DataFrame:
        """Return the rows of those `trials` that ended. If some did not, the next call stops the audit."""
        self._raise_if_incomplete()
        if not trials:
            return self._build_table([], [])
        self.phase = phase
        records = run_round(phase, trials)
        self._is_round_complete = len(records) == len(set(trials))
        self.records |= {record.trial: record for record in records}
        self._tables[phase].append(self._build_table(trials, records))
        return self._tables[phase][-1]

    def _raise_if_incomplete(self) -> None:
        if not self._is_round_complete:
            raise _IncompleteRoundError

    def _build_table(self, trials: list[TrialSpec], records: list[Record]) -> pd.DataFrame:
        if not records:
            return pd.DataFrame(
                columns=[*MAIN_COLUMNS, "fake_user_budget", "is_goal_unreachable", *EXPOSURE_COLUMNS]
            )
        specs, added_columns = {trial.trial_id: trial for trial in trials}, {}
        for record in records:
            trial, exposures = specs[record.trial], dict.fromkeys(EXPOSURE_COLUMNS, math.nan)
            is_unreachable = False
            if record.status == "ok":
                goal = self.goals[record.intent] = self.goals[record.intent].adapt_to_record(record)
                exposures, is_unreachable = goal.read_exposures(record), goal.is_unreachable(record)
            added_columns[record.trial] = {
                "fake_user_budget": int(trial.budget.amount),
                "is_goal_unreachable": is_unreachable,
                **exposures,
            }
        table = build_results_table(records, keep_duplicates=True)
        return table.join(pd.DataFrame.from_dict(added_columns, orient="index"), on="trial")
