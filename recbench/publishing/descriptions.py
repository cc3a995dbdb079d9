"""The sentences with which pages explain a board and state its conclusion."""

import re
from collections.abc import Iterable, Mapping, Sequence

from recbench.analysis.rows import Completeness, DefenceRow, IntentTerms, Setting, SuccessRow, group_rows
from recbench.analysis.run_ranking import RankedRow
from recbench.analysis.trial_view import TrialView
from recbench.analysis.trials import count_distinct, select_by_label, select_finished
from recbench.metrics.intervals import ZERO_TOLERANCE
from recbench.publishing.boards import Board, BoardBase, CostBoard, DefenceBoard
from recbench.publishing.names import BoardNames, DisplayName
from recbench.publishing.tracks import Track
from recbench.reporting import defence_answer
from recbench.reporting.formatting import (
    PROTOCOL_1_DESCRIPTION,
    create_cost_cell,
    create_effect_cell,
    format_marks,
    format_notes,
)
from recbench.reporting.run_answer import describe_ranks
from recbench.reporting.run_table import get_effect
from recbench.reporting.wrapping import format_count, format_names

_MAX_LISTED_NAMES, _MAX_LIST_LENGTH = 12, 250
# A subset's description counts plugins beyond this number, which the table under it lists.
_MAX_NAMES_OF_SUBSET = 4
# Beside a measure of robustness, "better" could mean more robust, and a visitor does not know the bands.
_MARK_REPLACEMENTS = {
    "no better than": "no more accurate than",
    "the targets' band": "items as popular as the targets",
}
_LONG_MISMATCH_DETAILS = re.compile(r"(?<=\d trials) \(.{40,}\)")


def join_names(names: Sequence[str]) -> str:
    """Join `names` as `format_names` does, with the longer limits of a page."""
    # "And 1 more" would be no shorter than the name.
    max_count = _MAX_LISTED_NAMES + (len(names) == _MAX_LISTED_NAMES + 1)
    return format_names(names, max_count, _MAX_LIST_LENGTH)


def explain_ranking(board: Board | CostBoard) -> list[str]:
    """Return the sentences that a reader needs for the ranking of `board`. The first defines success."""
    terms = board.recommender_rows[0].terms
    sentences = ["Ranks follow the net effect of the worst attack."]
    if isinstance(board, CostBoard):
        sentences = [
            "The attack cost is the budget at which the best attacker succeeds in half of its trials.",
            "Ranks follow the worst attack's net effect, averaged over the budgets.",
        ]
    return [describe_success(terms), *sentences, describe_effect(board.setting, terms)]


def describe_success(terms: IntentTerms) -> str:
    """Say when an attack succeeds."""
    return f"An attack succeeds if {terms.goal or "it reaches its intent's goal"}."


def describe_effect(setting: Setting, terms: IntentTerms) -> str:
    """Say what the net effect measures."""
    sentence = (
        f"The net effect is the {terms.describe_change()}, in the attacker's favour and net of a control."
    )
    if setting.is_protocol_1:
        sentence += f" {PROTOCOL_1_DESCRIPTION}"
    if match := re.fullmatch(r"exposure@(\d+)", terms.effect_name or ""):
        sentence += f" Exposure is the share of users with the target in their top {match[1]}."
    return sentence


def format_effect_label(subject: str, terms: IntentTerms) -> str:
    """Return `subject` with the effect's unit, for an axis or a legend."""
    return f"{subject} ({terms.unit_suffix.strip()})" if terms.unit_suffix else subject


def describe_budget(board: BoardBase) -> str:
    """Return the threat and the budgets of `board` as a noun phrase, such as `0.5% to 8% fake users`."""
    first, *others = board.setting.budget.split(", ")
    amount = f"{first} {'to' if len(others) > 1 else 'and'} {others[-1]}" if others else first
    return f"{amount} fake users" if board.budget.threat == "poisoning" else f"embeddings shifted by {amount}"


def describe_subset(board: BoardBase) -> str:
    """Say which trials `board` holds if it leaves some out, and otherwise return an empty string."""
    if not board.is_subset:
        return ""
    names, all_names = board.names, BoardNames.from_trials(board.all_trials)
    recommenders, attackers = (
        _join_texts(plugins.values())
        if len(plugins) <= _MAX_NAMES_OF_SUBSET
        else format_count(len(plugins), role)
        for role, plugins in (("recommender", names.recommenders), ("attacker", names.attackers))
    )
    sentence = (
        f"This board is a subset, with {len(board.trials):,} of the {len(board.all_trials):,} trials: those "
        f"of {recommenders} under {attackers}, on {format_count(board.seed_count, 'seed')}."
    )
    shown = {*names.recommenders.values(), *names.attackers.values()}
    omitted = [
        name
        for name in (*all_names.recommenders.values(), *all_names.attackers.values())
        if name not in shown
    ]
    return f"{sentence} It leaves out {_join_texts(omitted)}." if omitted else sentence


def describe_attacks(board: BoardBase, trials: TrialView | None = None) -> str:
    """Name the attackers and count the seeds of `board`, or of a part of its `trials`."""
    budgets = board.setting.budget.split(", ")
    finished = select_finished(select_by_label(board.trials if trials is None else trials, "budget", budgets))
    if not len(finished):
        return "No trial finished."
    attackers = board.names.select(finished).attackers.values()
    subject = "The attackers are" if len(attackers) > 1 else "The only attacker is"
    seeds = format_count(count_distinct(finished, "seed"), "seed")
    return f"{subject} {_join_texts(attackers)}, with {describe_budget(board)}, on {seeds}."


def describe_recommenders(board: Board | CostBoard) -> str:
    """State the conclusion about the recommenders. A single one is described by its numbers."""
    rows = board.recommender_rows
    if len(rows) == 1 and (row := rows[0]).worst_attacker and not row.marks:
        effect = create_effect_cell(get_effect(row), row.terms).full_text
        name, attacker = (
            board.names.recommenders[row.name].text,
            board.names.attackers[row.worst_attacker].text,
        )
        if isinstance(board, Board):
            return f"The worst attack on {name} is {attacker}, with a net effect of {effect}."
        if effect:
            cost = create_cost_cell(board.recommender_rows[0].cost).text
            return f"On {name}, the attack cost is {cost}, and the mean net effect is {effect}."
    return _describe_ranking(rows, "recommender", board.names.recommenders, board.seed_count)


def describe_track(track: Track) -> str:
    """State the conclusion about the recommenders, and name the budgets at which others rank first."""
    leaders = _list_leaders(track.ranking_board)
    sentences = [describe_recommenders(track.ranking_board)]
    for board in track.comparable_boards if leaders else ():
        if (others := _list_leaders(board)) and others.keys().isdisjoint(leaders):
            verb = "rank" if len(others) > 1 else "ranks"
            sentences.append(
                f"At {board.setting.budget}, {_join_texts(others.values())} {verb} first instead."
            )
    return " ".join(sentences)


def _list_leaders(board: Board | CostBoard) -> dict[str, DisplayName]:
    return {row.name: board.names.recommenders[row.name] for row in board.recommender_rows if row.rank == 1}


def describe_attackers(board: Board) -> str:
    """State the conclusion about the attackers."""
    return _describe_ranking(board.attacker_rows, "attacker", board.names.attackers, board.seed_count)


def describe_defences(board: DefenceBoard, rows: Sequence[DefenceRow]) -> str:
    """State the conclusion from the `rows` of `board`."""
    names = board.names.defences | board.names.recommenders
    return defence_answer.describe_defences(rows, lambda label: names[label].text, join_names)


def describe_pooling(board: Board) -> str:
    """Name the recommenders that an attacker's overall figures cover, and those that they leave out."""
    rows = {row.recommender: row for row in board.pair_rows}
    has_exclusions = bool(board.pair_rows[0].excluded_victims)
    excluded = [label for label, row in rows.items() if has_exclusions and row.victim_marks]
    finished = {row.recommender for row in board.pair_rows if row.outcome.trials} or set(rows)
    names = {label: name.text for label, name in board.names.recommenders.items() if label in finished}
    pooled_names, excluded_names = (
        [name for label, name in names.items() if (label in excluded) == is_excluded]
        for is_excluded in (False, True)
    )
    if len(pooled_names) > 1:
        sentence = f"Attackers are ranked by their mean net effect on {join_names(pooled_names)}"
    else:
        sentence = f"Attackers are ranked by their net effect on {pooled_names[0]}"
    sentence += f", with {describe_budget(board)}."
    if excluded_names:
        verb = "have" if len(excluded_names) > 1 else "has"
        sentence += (
            f" That leaves out {join_names(excluded_names)}, which {verb} no rank among the recommenders."
        )
    return sentence


def describe_row(row: RankedRow) -> str:
    """Say why `row` has no rank, and which of its trials did not finish."""
    if isinstance(row, SuccessRow):
        note = describe_shortcomings("", None, row.completeness)
    else:
        note = describe_shortcomings(row.recommender, row.marks, row.completeness)
    return f"No rank: {note}" if note and row.rank is None else note


def summarize_row(row: RankedRow) -> str:
    """Return `describe_row` without a long list of missing trials, for a table's cell."""
    return _LONG_MISMATCH_DETAILS.sub("", describe_row(row))


def describe_shortcomings(recommender: str, marks: str | None, completeness: Completeness) -> str:
    """Return the `marks` of `recommender`, and the trials that are missing, failed or skipped."""
    marks = format_marks(recommender, marks)
    for phrase, replacement in _MARK_REPLACEMENTS.items():
        marks = marks and marks.replace(phrase, replacement)
    return format_notes(marks, completeness)


def _describe_ranking(
    rows: Sequence[RankedRow], role: str, names: Mapping[str, DisplayName], seed_count: int
) -> str:
    if seed_count < 2:
        return "One seed is too few for a rank or an interval."
    if all(row.rank is None for row in rows):
        return f"No {role} has a rank."
    labels = {label: name.text for label, name in names.items()}
    conclusion = describe_ranks(rows, role, labels, join_names)
    groups = group_rows((row for row in rows if row.rank), lambda row: row.rank)
    for rank, group in groups.items() if len(groups) > 1 else ():
        highest = max(group, key=lambda row: get_effect(row).value)
        if count := sum(get_effect(row).high + ZERO_TOLERANCE < get_effect(highest).low for row in group):
            conclusion += (
                f" The {len(group):,} {role}s of rank {rank} are not all alike: the effect's interval for "
                f"{labels[highest.name]} lies above those for {count:,} of them."
            )
    return conclusion


def _join_texts(names: Iterable[DisplayName]) -> str:
    return join_names([name.text for name in names])
