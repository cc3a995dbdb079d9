"""The trials that an audit is still expected to run, for its progress bar and for `--dry-run`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from recbench.auditing.audit.matrix import TrialRequest
from recbench.auditing.audit.phases import SEARCHED_TARGETS_PER_GOAL, Audit, AuditState, Phase
from recbench.auditing.audit.search import TargetSearch
from recbench.auditing.audit.threshold import choose_next_budgets
from recbench.planning.spec import TrialSpec

# A bracket needs one failure and one success. Most need one more trial to find them.
_EXPECTED_TRIALS_PER_SEED = 3


class ExpectedTrial(NamedTuple):
    """A trial of a later round. Where earlier results will decide its target or budget, they are guesses."""

    phase: Phase
    trial: TrialSpec


def list_expected_trials(audit: Audit, assumed_attacker: str | None = None) -> list[ExpectedTrial]:
    """Return the expected remaining trials, assuming that each search succeeds with its first attacker.

    Args:
        audit: The results so far.
        assumed_attacker: The attacker that an unfinished screening will select. The default is the first.
    """
    if audit.state is AuditState.FINISHED:
        return []
    if screening_trials := [trial for trial in audit.screening_trials if trial.trial_id not in audit.records]:
        attacker = assumed_attacker or next(iter(audit.matrix.attackers))
        return [
            *(ExpectedTrial(Phase.SCREENING, trial) for trial in screening_trials),
            *_guess_trials_after_screening(audit, attacker),
        ]
    search_trials = [trial for search in audit.searches for trial in _guess_search_trials(audit, search)]
    return [
        *(ExpectedTrial(Phase.SEARCH, trial) for trial in search_trials),
        *(ExpectedTrial(Phase.DEFENCES, trial) for trial in _guess_defence_trials(audit)),
    ]


def _guess_trials_after_screening(audit: Audit, attacker: str) -> Iterator[ExpectedTrial]:
    # The budgets are distinct, so that these trials share no more work than the real ones will.
    *search_budgets, defence_budget = (
        audit.screening_budget + offset for offset in range(_EXPECTED_TRIALS_PER_SEED + 1)
    )
    requests = [
        TrialRequest(seed, budget, attacker=attacker)
        for seed in audit.search_seeds
        for budget in search_budgets
    ]
    if audit.matrix.defences:
        requests += (
            TrialRequest(seed, defence_budget, attacker=attacker, is_defended=True)
            for seed in audit.defence_seeds
        )
    for request in requests:
        phase, target_count = (
            (Phase.DEFENCES, 1) if request.is_defended else (Phase.SEARCH, SEARCHED_TARGETS_PER_GOAL)
        )
        for trial in audit.matrix.create_trials(request):
            if not isinstance(trial.target_selector, int) or trial.target_selector < target_count:
                yield ExpectedTrial(phase, trial)


def _guess_search_trials(audit: Audit, search: TargetSearch) -> Iterator[TrialSpec]:
    attack = search.attacks[-1]
    next_budgets = choose_next_budgets(attack.brackets, attack.grid, 1, refines_interval=True)
    for seed, bracket in attack.brackets.items():
        if next_budgets and not bracket.is_aborted and bracket.list_open_indices(attack.grid):
            for offset in range(max(_EXPECTED_TRIALS_PER_SEED - bracket.trial_count, seed in next_budgets)):
                yield from audit.matrix.create_trials(
                    search.create_request(seed, audit.screening_budget + offset)
                )


def _guess_defence_trials(audit: Audit) -> Iterator[TrialSpec]:
    for goal in audit.goals.values() if audit.matrix.defences else ():
        undecided = [
            search
            for search in audit.list_searches(goal)
            if math.isinf(search.attacks[-1].threshold.accounts)
            and not search.attacks[-1].fails_at_max_budget
        ]
        searches = [*audit.list_defended_searches(goal), *undecided]
        for search in searches if audit.matrix.suite.target_ids else searches[:1]:
            yield from (
                trial for trial in audit.create_defence_trials(search) if trial.trial_id not in audit.records
            )
