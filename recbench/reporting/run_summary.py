"""What `recbench run` prints: what was run, one ranked table, the conclusion and the next command."""

import pandas as pd

from recbench.analysis.budget_grids import list_budgets
from recbench.analysis.rows import SuccessRow
from recbench.analysis.run_ranking import RunRanking, choose_ranking
from recbench.reporting.formatting import format_defence_suffix, truncate_text
from recbench.reporting.run_answer import format_answer
from recbench.reporting.run_table import ROLES_BY_KIND, build_run_table
from recbench.reporting.wrapping import format_command, format_count, format_names, wrap_text

MAX_LINES = 45
_MIN_ROWS = 2
_MAX_LABEL_LENGTH = 45
_MAX_FAILURE_REASON_LINES = 3
_COUNTED_COLUMNS = ("dataset", "intent", "recommender", "attacker", "defence", "budget", "seed")


def render_run_summary(results: pd.DataFrame, results_directory: str, max_lines: int = MAX_LINES) -> str:
    """Summarise a run in lines of at most 100 characters.

    Args:
        results: One row for each trial of the run.
        results_directory: The directory for the next command to read.
        max_lines: Rows from the middle of the table, and then blank lines, are left out to fit this number.
    """
    counts = wrap_text(_describe_matrix(results), 2)
    if not (results["status"] == "ok").any():
        command = _format_next_command("To list the trials:", "results", results_directory)
        skipped = wrap_text(_describe_skipped(results), 4)
        return "\n".join([*counts, *skipped, "No trial finished, so there is no conclusion.", *command])
    ranking = choose_ranking(results)
    heading = [*counts, *_describe_setting(ranking)]
    ending = [
        *wrap_text(_describe_omissions(ranking), 2),
        *wrap_text(_describe_skipped(results), 2),
        *_format_next_command("For the full board:", "board", results_directory, "--kind", ranking.kind),
    ]
    row_count = min(len(ranking.rows), max(max_lines, _MIN_ROWS))
    while True:
        table = build_run_table(ranking, _select_rows(ranking, row_count))
        notes = f"{table.footnotes} {_describe_victims(ranking)}".strip()
        paragraphs = [
            heading,
            table.lines,
            [*wrap_text(table.definitions, 7), *wrap_text(notes, 3)],
            [*wrap_text(f"Answer: {format_answer(ranking, table.labels)}", 6), *ending],
        ]
        text = "\n\n".join(map("\n".join, paragraphs))
        if (excess_count := len(text.splitlines()) - max_lines) <= 0:
            return text
        if row_count <= _MIN_ROWS:
            return text.replace("\n\n", "\n")
        row_count = max(row_count - excess_count, _MIN_ROWS)


def render_failures(results: pd.DataFrame, results_directory: str) -> list[str]:
    """Return lines with the number of failed trials, the most common reasons, and how to see all of them."""
    reasons = results.loc[results["status"] == "failed", "reason"].value_counts()
    if reasons.empty:
        return []
    lines_per_reason = max(_MAX_FAILURE_REASON_LINES // len(reasons), 1)
    return [
        *_format_next_command(
            f"{reasons.sum():,} of {len(results):,} trials failed, for "
            f"{format_count(len(reasons), 'reason')}. For tracebacks:",
            *("results", results_directory, "--all-versions", "--format", "json"),
        ),
        *(
            line
            for reason, count in reasons.head(_MAX_FAILURE_REASON_LINES).items()
            for line in wrap_text(f"  {count} x {reason}", lines_per_reason)
        ),
    ]


def _format_next_command(purpose: str, subcommand: str, directory: str, *options: str) -> list[str]:
    path = f"./{directory}" if directory.startswith("-") else directory
    return [purpose, *format_command(["recbench", subcommand, path, *options])]


def _select_rows(ranking: RunRanking, row_count: int) -> list[int]:
    """Return the indices of the first rows, and of the last one with a rank."""
    ranked_indices = [index for index, row in enumerate(ranking.rows) if row.rank is not None]
    return [*range(row_count - 1), max([row_count - 1, *ranked_indices])]


def _format_labels(labels: list[str]) -> str:
    return format_names([truncate_text(label, _MAX_LABEL_LENGTH) for label in dict.fromkeys(labels)])


def _describe_matrix(results: pd.DataFrame) -> str:
    counts = {column: results[column].nunique() for column in _COUNTED_COLUMNS}
    if counts["defence"]:  # `none` is a row of the table too
        counts["defence"] = results["defence"].nunique(dropna=False)
    dimensions = ", ".join(format_count(count, column) for column, count in counts.items() if count)
    return f"{format_count(len(results), 'trial')}{': ' * bool(dimensions)}{dimensions}."


def _describe_setting(ranking: RunRanking) -> list[str]:
    trials, setting, role = ranking.trials, ranking.rows[0].setting, ROLES_BY_KIND[ranking.kind]
    intent, dataset = (_format_labels([label]) for label in (setting.intent, setting.dataset))
    parts = [f"{role.capitalize()}s under {intent} on {dataset}"]
    if role != "recommender":
        parts.append(f"with {_format_labels(list(trials['recommender']))}")
    if role != "defence" and setting.defence:
        parts[-1] += format_defence_suffix(_format_labels([setting.defence]))
    if role != "attacker":
        parts.append(f"attacked by {_format_labels(list(trials['attacker']))}")
    budgets = list_budgets(trials)
    parts.append(
        f"at budget {budgets[0]}" if len(budgets) == 1 else f"at budgets of {budgets[0]} to {budgets[-1]}"
    )
    goal = ranking.rows[0].terms.goal
    return [
        *wrap_text(f"{', '.join(parts)}.", 3),
        *wrap_text(f"An attack succeeds if {goal}." if goal else "Success is as the intent defines it.", 2),
        *wrap_text(f"Protocol {setting.protocol}.", 2),
    ]


def _describe_victims(ranking: RunRanking) -> str:
    """Qualify a ranking of attackers by the marks of its recommenders."""
    row = ranking.rows[0]
    if not isinstance(row, SuccessRow):
        return ""
    if row.victim_marks:
        return f"Caution, the recommender is marked: {row.victim_marks}."
    if row.excluded_victims:
        return f"Rows leave out the marked recommenders: {row.excluded_victims}."
    return ""


def _describe_omissions(ranking: RunRanking) -> str:
    parts = []
    if ranking.other_budgets:
        parts.append(
            f"the budget{'s' * (len(ranking.other_budgets) > 1)} {format_names(ranking.other_budgets)}"
        )
    if ranking.other_grids:
        names = _format_labels([_name_grid(grid, ranking.trials) for grid in ranking.other_grids[:2]])
        qualifier = "such as " if len(ranking.other_grids) > 2 else ""
        count = format_count(len(ranking.other_grids), "setting")
        parts.append(f"{count} where attacks succeed no more often ({qualifier}{names})")
    return f"Left out: {'; '.join(parts)}." if parts else ""


def _name_grid(trials: pd.DataFrame, shown_trials: pd.DataFrame) -> str:
    """Name a grid by what distinguishes it from the one that is shown."""
    first, shown = trials.iloc[0], shown_trials.iloc[0]
    labels = " on ".join(first[column] for column in ("intent", "dataset") if first[column] != shown[column])
    is_same_protocol = first["protocol"] == shown["protocol"] or first["threat"] != shown["threat"]
    return labels or (f"budget {first['budget']}" if is_same_protocol else first["protocol"])


def _describe_skipped(results: pd.DataFrame) -> str:
    reasons = results.loc[results["status"] == "skipped", "reason"].value_counts()
    if reasons.empty:
        return ""
    qualifier = ", most often" if len(reasons) > 1 else ""
    return f"Skipped {format_count(reasons.sum(), 'trial')}{qualifier}: {reasons.index[0]}"
