"""The conclusion that `recbench run` prints. It states only what the ranks and intervals support."""

from collections.abc import Mapping, Sequence

from recbench.analysis.rows import DefenceRow
from recbench.analysis.run_ranking import RankedRow, RunRanking
from recbench.analysis.trials import select_finished
from recbench.metrics.intervals import ZERO_TOLERANCE
from recbench.reporting.defence_answer import describe_defences
from recbench.reporting.formatting import create_cost_cell
from recbench.reporting.run_table import ROLES_BY_KIND, get_effect
from recbench.reporting.wrapping import NameJoiner, format_names

_EFFECT_PHRASES = {"attacker": "The effect of", "recommender": "The worst effect on"}


def format_answer(ranking: RunRanking, labels: Mapping[str, str]) -> str:
    """Return the conclusion from `ranking`, with each plugin under its text in `labels`."""
    role = ROLES_BY_KIND[ranking.kind]
    ranked = [row for row in ranking.rows if row.rank is not None]
    if select_finished(ranking.trials)["seed"].nunique() < 2:
        return "One seed supports no rank, interval or conclusion. Run this again with --seeds 10."
    if defence_rows := [row for row in ranking.rows if isinstance(row, DefenceRow)]:
        return describe_defences(defence_rows, labels.__getitem__)
    if not ranked:
        return f"No {role} has a rank, for the reasons above, so there is no conclusion."
    answer = describe_ranks(ranking.rows, role, labels)
    if ranking.cost_row and ranking.cost_row.completeness.is_complete:
        cost = create_cost_cell(ranking.cost_row.cost).full_text
        answer += f" The budget at which the best attack succeeds in half of its trials is {cost}."
    return answer


def describe_ranks(
    rows: Sequence[RankedRow], role: str, labels: Mapping[str, str], join_names: NameJoiner = format_names
) -> str:
    """Say what the ranks of the attackers or recommenders in `rows` show. At least one must have a rank."""
    ranked = [row for row in rows if row.rank is not None]
    is_partial = len(ranked) < len(rows)
    has_effect = any(get_effect(row).low > ZERO_TOLERANCE for row in ranked)
    if len(ranked) == 1:
        scope = f", the only {role} with a rank," if is_partial else ""
        subject = f"{_EFFECT_PHRASES[role]} {labels[ranked[0].name]}{scope}"
        return f"{subject} is {'' if has_effect else 'not '}clearly above zero."
    answer = _compare_rows(ranked, role, labels, join_names, is_partial=is_partial)
    if not has_effect:
        answer += f" No {'effect of a ranked row' if is_partial else 'effect'} is clearly above zero."
    return answer


def _compare_rows(
    ranked: list[RankedRow], role: str, labels: Mapping[str, str], join_names: NameJoiner, *, is_partial: bool
) -> str:
    best, worst = ([row.name for row in ranked if row.rank == rank] for rank in (1, ranked[-1].rank))
    candidates = f"the {len(ranked):,} {'ranked ' * is_partial}{role}s"
    if len(best) == len(ranked):
        lowest, highest = (ranked[-1], ranked[0]) if role == "attacker" else (ranked[0], ranked[-1])
        if get_effect(highest).low > get_effect(lowest).high + ZERO_TOLERANCE:
            return (
                f"{_EFFECT_PHRASES[role]} {labels[highest.name]} is clearly higher than that for "
                f"{labels[lowest.name]}, but {candidates} share a rank; more seeds may separate them."
            )
        return f"These trials do not tell {candidates} apart; more seeds may."

    def format_subject(names: list[str]) -> str:
        return f"{join_names([labels[name] for name in names])} {'are' if len(names) > 1 else 'is'}"

    if role == "attacker":
        return f"Of {candidates}, {format_subject(best)} the strongest."
    return (
        f"Of {candidates}, {format_subject(best)} the hardest for these attackers to manipulate, and "
        f"{format_subject(worst)} the easiest."
    )
