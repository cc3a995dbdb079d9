"""Whether each defence helps against an audit's attacks, and what it costs."""

import math
from dataclasses import dataclass

import pandas as pd

from recbench.analysis.accuracy import COMPARED_METRICS, pair_accuracy
from recbench.analysis.defended_trials import list_aware_attackers
from recbench.analysis.detection import fill_removed_counts, summarize_defence
from recbench.analysis.marks import Victims
from recbench.analysis.ratios import estimate_relative_change
from recbench.analysis.rows import NO_DEFENCE
from recbench.analysis.trials import compute_mean, select_finished, split_by_defence
from recbench.auditing.audit.goals import Goal, compute_progress
from recbench.auditing.audit.phases import Audit, Phase
from recbench.auditing.audit.search import SearchStatus
from recbench.auditing.audit.wording import describe_interruption, describe_unfinished_trials
from recbench.metrics.intervals import Estimate
from recbench.reporting.wrapping import format_count

_PAIRING_COLUMNS = ["target", "seed"]


@dataclass(frozen=True)
class DefenceCost:
    """What a defence costs without an attack, relative to the undefended model on the same seeds.

    Attributes:
        ndcg_change: The relative change of NDCG@10.
        rmse_change: That of the RMSE, which is NaN unless the recommender predicts ratings.
        band_recall_change: That of the recall on the targets' popularity band, or NaN if they have none.
        removed_user_count: The mean number of real users that it removes.
        fit_seconds: The shortest wall time of a fit, over all goals.
        undefended_fit_seconds: That of a fit without the defence.
    """

    ndcg_change: Estimate
    rmse_change: Estimate
    band_recall_change: Estimate
    removed_user_count: float
    fit_seconds: float
    undefended_fit_seconds: float


@dataclass(frozen=True, eq=False)
class DefenceResult:
    """One defence against the attacks on one goal.

    Attributes:
        defence: Its label.
        goal: The goal.
        trials: Its finished trials that have a finished counterpart without a defence.
        undefended_trials: Those counterparts.
        missing_reason: The clause that says why it was not evaluated. The trials are then empty.
        user_count: The number of real users.
        fit_seconds: The shortest wall time of a fit with each defence and with `NO_DEFENCE`, over all goals.
    """

    defence: str
    goal: Goal
    trials: pd.DataFrame
    undefended_trials: pd.DataFrame
    missing_reason: str | None
    user_count: int
    fit_seconds: dict[str, float]

    @property
    def success_count(self) -> int:
        """The number of attacks that met the goal despite the defence."""
        return int(self.trials["success"].sum())

    @property
    def undefended_success_count(self) -> int:
        """The number of the same attacks that met the goal without it."""
        return int(self.undefended_trials["success"].sum())

    @property
    def recall(self) -> float:
        """The share of the fake users that it removed, or NaN if it removes no users."""
        return summarize_defence(fill_removed_counts(self.trials)).recall

    @property
    def attack_progress(self) -> float:
        """The share of the way to the goal that the attacks covered despite the defence."""
        columns = "exposure_clean", "exposure_attacked", "exposure_goal"
        return compute_progress(*(compute_mean(self.trials, column) for column in columns))

    @property
    def is_known_to_attacks(self) -> bool:
        """Whether every attacker could query or read the defended system."""
        return list_aware_attackers(self.trials) == set(self.trials["attacker"])

    @property
    def helps(self) -> bool:
        """Whether it was evaluated, and there is no objection to it."""
        return not self.missing_reason and not self.find_objection()

    def find_objection(self) -> str | None:
        """Return the clause that says why the evaluated defence does not count as a help, if there is one."""
        attacks = format_count(len(self.trials), "attack")
        if not self.undefended_success_count:
            return "no attack succeeded in these seeds even without it"
        if 2 * self.success_count > self.undefended_success_count:
            return f"{self.success_count} of {attacks} still succeeded"
        # Success is relative to the defended model, so an item that the defence itself has moved looks safe.
        clean, required = (
            compute_mean(self.undefended_trials, f"exposure_{name}") for name in ("clean", "goal")
        )
        if compute_progress(clean, compute_mean(self.trials, "exposure_clean"), required) >= 1:
            return "even with no attack, it moves the item as far as the attacker wants"
        undefended_marks = list_marks(self.undefended_trials)
        if marks := [mark for mark in list_marks(self.trials) if mark not in undefended_marks]:
            return f"it damages the model ({'; '.join(marks)})"
        statistics = summarize_defence(fill_removed_counts(self.trials))
        false_positive_rate = statistics.real_users_lost / self.user_count
        if statistics.recall <= min(2 * false_positive_rate, (1 + false_positive_rate) / 2):
            return (
                f"it caught {statistics.recall:.0%} of the fake accounts while removing "
                f"{false_positive_rate:.0%} of the real users, which is not clearly better than chance"
            )
        return None

    def measure_cost(self) -> DefenceCost:
        """Return the cost of the evaluated defence."""
        pairs = dict(
            zip(COMPARED_METRICS, pair_accuracy(self.trials, self.trials, "undefended"), strict=True)
        )
        removed_count = summarize_defence(fill_removed_counts(self.trials)).real_users_lost_unattacked
        return DefenceCost(
            estimate_relative_change(*pairs["ndcg@10"]),
            estimate_relative_change(*pairs["rmse"]),
            estimate_relative_change(*pairs["band_recall"]),
            0 if math.isnan(removed_count) else removed_count,
            self.fit_seconds[self.defence],
            self.fit_seconds[NO_DEFENCE],
        )


def list_marks(finished: pd.DataFrame) -> list[str]:
    """Return the marks of the one system that the `finished` trials are of."""
    marks = Victims.from_groups({"": finished}).marks[""]
    # One mark contains the separator, followed by its remedy.
    return marks.replace("; lower k", ", so lower k").split("; ") if marks else []


def evaluate_defences(audit: Audit, goal: Goal) -> list[DefenceResult]:
    """Return a result for each defence, those that help first. It is empty if no attack faces them."""
    expected_count = len(audit.list_defended_searches(goal)) * len(audit.defence_seeds)
    if not expected_count:
        return []
    ended = audit.select_trials(Phase.DEFENCES, goal=goal)
    undefended = ended[ended["defence"].isna()]
    # Loading kernels and sharing a core only ever add time, and can do so in most of the few fits.
    fit_seconds = {
        defence: float(trials["retrain_seconds"].min())
        for defence, trials in split_by_defence(select_finished(audit.select_trials(Phase.DEFENCES))).items()
    }
    results = []
    for defence in audit.matrix.defences:
        defended = ended[ended["defence"] == defence]
        pair = _select_paired_trials(defended, undefended)
        if min(len(defended), len(undefended)) < expected_count:
            # The trials that finish first are no sample of the others.
            missing_reason, pair = describe_interruption(audit), (ended[:0], ended[:0])
        elif len(pair[0]):
            missing_reason = None
        elif select_finished(defended).empty:
            missing_reason = describe_unfinished_trials(audit, defended, "the defended trials")
        else:
            unfinished = undefended[undefended["status"] != "ok"]
            missing_reason = describe_unfinished_trials(audit, unfinished, "the trials without a defence")
        results.append(
            DefenceResult(defence, goal, *pair, missing_reason, audit.matrix.train.n_users, fit_seconds)
        )
    return sorted(results, key=_get_sort_key)


def explain_missing_defences(audit: Audit, goals: list[Goal]) -> str:
    """Return the clause that says why `evaluate_defences` is empty for each of `goals`."""
    statuses = {search.status for goal in goals for search in audit.list_searches(goal)}
    if not audit.matrix.defences:
        return "none was named with --defence"
    if not statuses:
        return "no item was searched"
    if SearchStatus.INCOMPLETE in statuses:
        return "the search for a successful attack is unfinished"
    if statuses == {SearchStatus.RESISTED}:
        return "no attack succeeded, so there is none to defend against"
    if statuses == {SearchStatus.NO_ATTACK_NEEDED}:
        return "retraining alone meets the goal, so there is no attack to defend against"
    return "some items resisted every attack, and retraining alone moves the others"


def _select_paired_trials(first: pd.DataFrame, second: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the finished trials of each whose target and seed also finished in the other."""
    first, second = select_finished(first), select_finished(second)
    first_keys, second_keys = (
        pd.MultiIndex.from_frame(trials[_PAIRING_COLUMNS]) for trials in (first, second)
    )
    return first[first_keys.isin(second_keys)], second[second_keys.isin(first_keys)]


def _get_sort_key(result: DefenceResult) -> tuple[bool, bool, float, float]:
    if result.missing_reason:
        return True, True, 0, 0
    ndcg_change = result.measure_cost().ndcg_change.value
    success_rate = result.success_count / len(result.trials)
    return not result.helps, False, success_rate, 0 if math.isnan(ndcg_change) else -ndcg_change
