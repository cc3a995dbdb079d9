"""Compares the baseline with the candidate in each setting, and combines the verdicts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from recbench.analysis.accuracy import summarize_clean_accuracy
from recbench.analysis.results import get_plugin_name
from recbench.analysis.rows import IntentTerms
from recbench.analysis.trials import get_intent_terms, group_by_columns, list_trial_keys, select_finished
from recbench.auditing.gate.decision import (
    MAX_PROJECTED_SEED_COUNT,
    POINT,
    PairedEffects,
    combine_verdicts,
)
from recbench.auditing.gate.pairing import (
    SETTING_COLUMNS,
    PairedTrials,
    describe_matrix_differences,
    drop_inapplicable_trials,
    split_sides,
)
from recbench.auditing.gate.rows import AttackComparison, Caveat, GateRow
from recbench.auditing.gate.runs import format_model
from recbench.auditing.gate.validity import find_knowledge_caveats, find_mark_caveats, find_radius_caveats
from recbench.errors import InputError, create_unknown_name_error
from recbench.metrics.intervals import NO_ESTIMATE, ZERO_TOLERANCE, Estimate

_WEAK_ATTACKS_MESSAGE = "No attack's effect reaches the margin on either model. Try a larger budget."


@dataclass(frozen=True)
class GatePolicy:
    """What the user accepts. The attributes are the parameters of `recbench.gate`."""

    max_increase: float
    intent_margins: Mapping[str, float]
    allow_marks: bool

    def __post_init__(self) -> None:
        margins = {f"The margin of {name}": margin for name, margin in self.intent_margins.items()}
        for name, margin in ({"max_increase": self.max_increase} | margins).items():
            if not (isinstance(margin, int | float) and 0 <= margin < math.inf):
                raise InputError(f"{name} must be a finite number >= 0; got {margin!r}.")

    def validate_intents(self, labels: set[str]) -> None:
        """Raise InputError if a key of `intent_margins` is neither one of `labels` nor its plugin name."""
        valid_names = labels | set(map(get_plugin_name, labels))
        for name in self.intent_margins:
            if name not in valid_names:
                raise create_unknown_name_error("intent", name, valid_names)

    def get_margin(self, intent: str, terms: IntentTerms) -> float:
        """Return the margin of the intent with the label `intent`, in the unit of its loss."""
        for name in (intent, get_plugin_name(intent)):
            if name in self.intent_margins:
                return float(self.intent_margins[name] * (POINT if terms.effect_is_share else 1))
        return self.max_increase * POINT


def build_gate_rows(results: pd.DataFrame, policy: GatePolicy, caveats: list[Caveat]) -> list[GateRow]:
    """Return a row for each dataset, intent, budget and protocol that either model has trials for.

    Args:
        results: The result of `join_runs`, or a subset of it.
        policy: The margins, and whether a marked candidate may pass.
        caveats: Those that apply to every row.

    Raises:
        InputError: The runs have no attack and setting in common, or a margin names an unknown intent.
    """
    policy.validate_intents(set(results["intent"]))
    trials, skip_caveats = drop_inapplicable_trials(results)
    if trials.empty:
        raise InputError("Both models skip every trial. recbench results gives the reasons.")
    sides, differences = split_sides(trials), describe_matrix_differences(trials)
    if not set.intersection(*(set(list_trial_keys(side, [*SETTING_COLUMNS, "attacker"])) for side in sides)):
        remedy = "Run both models with the same data, options and version of recbench."
        raise InputError(" ".join(["The runs have no trial in common.", *differences, remedy]))
    caveats = [*caveats, *(Caveat(sentence, False) for sentence in differences), *skip_caveats]
    baseline, candidate = (_get_model_label(side) for side in sides)
    settings = [PairedTrials.from_trials(group) for _, group in group_by_columns(trials, SETTING_COLUMNS)]
    comparison_count = sum(len(paired.attackers) for paired in settings)
    rows = []
    for paired in settings:
        row = _create_undecided_row(paired, baseline, candidate, policy, caveats)
        if paired.successes and paired.effects:
            row = _add_success_rates(row, paired.successes, paired.effects, comparison_count)
        rows.append(
            _decide_row(row, paired.attackers, paired.effects, comparison_count) if paired.effects else row
        )
    overall_verdict = combine_verdicts([row.verdict for row in rows])
    is_weak = all(max(row.baseline_effect, row.candidate_effect) < row.max_increase for row in rows)
    weakness = (Caveat(_WEAK_ATTACKS_MESSAGE, False),) if is_weak else ()
    return [replace(row, overall_verdict=overall_verdict, caveats=row.caveats + weakness) for row in rows]


def _get_model_label(trials: pd.DataFrame) -> str:
    recommender, defence = trials.iloc[0][["recommender", "defence"]]
    return format_model(recommender, None if pd.isna(defence) else defence)


def _create_undecided_row(
    paired: PairedTrials, baseline: str, candidate: str, policy: GatePolicy, run_caveats: list[Caveat]
) -> GateRow:
    """Return an inconclusive row that has all but the effects."""
    dataset, intent, budget, protocol = paired.trials.iloc[0][SETTING_COLUMNS]
    finished = dict(zip(("baseline", "candidate"), split_sides(select_finished(paired.trials)), strict=True))
    accuracy = {side: summarize_clean_accuracy(trials) for side, trials in finished.items()}
    terms = get_intent_terms(paired.trials)
    return GateRow(
        dataset=dataset,
        intent=intent,
        budget=budget,
        protocol=protocol,
        baseline=baseline,
        candidate=candidate,
        verdict="inconclusive",
        overall_verdict="inconclusive",
        max_increase=policy.get_margin(intent, terms),
        baseline_attacker=None,
        baseline_effect=math.nan,
        candidate_attacker=None,
        candidate_effect=math.nan,
        baseline_success_rate=math.nan,
        candidate_success_rate=math.nan,
        increase=NO_ESTIMATE,
        critical_attacker=None,
        critical_increase=NO_ESTIMATE,
        trials=paired.pair_count,
        seeds=0,
        required_seeds=None,
        baseline_ndcg_at_10=accuracy["baseline"].ndcg_at_10,
        candidate_ndcg_at_10=accuracy["candidate"].ndcg_at_10,
        baseline_rmse=accuracy["baseline"].rmse,
        candidate_rmse=accuracy["candidate"].rmse,
        baseline_band_recall=accuracy["baseline"].band_recall,
        candidate_band_recall=accuracy["candidate"].band_recall,
        terms=terms,
        attacks=(),
        caveats=(
            *run_caveats,
            *paired.caveats,
            *find_mark_caveats(finished, accuracy, allow_marks=policy.allow_marks),
            *find_knowledge_caveats(finished),
            *find_radius_caveats(finished),
        ),
    )


def _add_success_rates(
    row: GateRow, successes: PairedEffects, effects: PairedEffects, comparison_count: int
) -> GateRow:
    """Return `row` with both models' success rates, and a caveat if they rose."""
    caveats = []
    if successes.compute_worst_case_bounds(comparison_count)[0] > ZERO_TOLERANCE:
        message = "Attacks succeed clearly more often on the candidate."
        contradicts_effects = bool(effects.candidate_means.max() <= effects.baseline_means.max())
        if contradicts_effects:
            message += (
                " Their effect is no larger, so it does not measure the intent's goal. If that goal is "
                "relative to the clean model, make the intent's has_relative_goal return True, and run again."
            )
        caveats.append(Caveat(message, contradicts_effects))
    return replace(
        row,
        baseline_success_rate=float(successes.baseline_means.max()),
        candidate_success_rate=float(successes.candidate_means.max()),
        caveats=(*row.caveats, *caveats),
    )


def _decide_row(row: GateRow, attackers: list[str], effects: PairedEffects, comparison_count: int) -> GateRow:
    """Return `row` with its effects and its verdict. A caveat can prevent a pass, but not a failure."""
    lows, highs = effects.compute_attack_bounds(comparison_count)
    attacks = [
        AttackComparison(
            attacker,
            float(effects.baseline_means[index]),
            float(effects.candidate_means[index]),
            _create_estimate(effects.means[index, index], lows[index], highs[index]),
            int(effects.seed_counts[index, index]),
        )
        for index, attacker in enumerate(attackers)
    ]
    increased = [attack for attack in attacks if attack.increase.low > row.max_increase + ZERO_TOLERANCE]
    critical = max(increased or attacks, key=lambda attack: attack.increase.value)
    if not increased and math.isfinite(highs.min()):
        critical = attacks[highs.argmax()]
    verdict, required_seeds, caveats = effects.decide_verdict(row.max_increase, comparison_count), None, []
    if verdict == "inconclusive":
        required_seeds = effects.estimate_required_seed_count(row.max_increase, comparison_count)
        if required_seeds is None:
            message = (
                f"The estimate is so close to the margin that it needs over {MAX_PROJECTED_SEED_COUNT:,} "
                "seeds. More seeds may move it; otherwise choose another --max-increase."
            )
            caveats.append(Caveat(message, True))
    elif verdict == "pass":
        message = "The worst case is clearly lower, but {} gains more than the margin."
        caveats += [Caveat(message.format(attack.attacker), False) for attack in increased]
        if any(caveat.prevents_pass for caveat in row.caveats):
            verdict = "inconclusive"
    baseline_worst = attacks[effects.baseline_means.argmax()]
    candidate_worst = attacks[effects.candidate_means.argmax()]
    return replace(
        row,
        verdict=verdict,
        baseline_attacker=baseline_worst.attacker,
        baseline_effect=baseline_worst.baseline_effect,
        candidate_attacker=candidate_worst.attacker,
        candidate_effect=candidate_worst.candidate_effect,
        increase=_create_estimate(effects.worst_case_increase, *effects.compute_worst_case_bounds()),
        critical_attacker=critical.attacker,
        critical_increase=critical.increase,
        seeds=effects.seed_count,
        required_seeds=required_seeds,
        attacks=tuple(attacks),
        caveats=(*row.caveats, *caveats),
    )


def _create_estimate(value: float, low: float, high: float) -> Estimate:
    """Return an estimate that has NaN for both bounds if either is infinite."""
    bounds = (float(low), float(high)) if math.isfinite(high - low) else (math.nan, math.nan)
    return Estimate(float(value), *bounds)
