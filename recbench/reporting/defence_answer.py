"""The conclusion from a defence board. It names a defence only if that clearly reduces the worst attack."""

from collections.abc import Callable, Sequence

from recbench.analysis.rows import DefenceRow, group_rows
from recbench.reporting.wrapping import NameJoiner, format_names


def describe_defences(
    rows: Sequence[DefenceRow], get_label: Callable[[str], str] = str, join_names: NameJoiner = format_names
) -> str:
    """Say for each recommender which defences clearly reduce or increase its worst attack.

    Args:
        rows: The rows of one table, in the order of the board.
        get_label: Returns the text for the label of a recommender or a defence.
        join_names: Returns a list of such texts as a phrase.
    """
    if all(row.is_defended for row in rows):
        return "No defence is shown to help, since no trial is undefended. Add --defence none."
    if max(row.seeds for row in rows) < 2:
        return "No defence is shown to help, since one seed supports no test."
    findings = [
        (finding, recommender)
        for recommender, group in group_rows(rows, lambda row: row.recommender).items()
        for finding in _list_findings(group, get_label, join_names)
    ]
    clauses_by_subject: dict[str, list[str]] = {}
    for finding, group in group_rows(findings, lambda pair: pair[0]).items():
        subject = join_names([get_label(recommender) for _, recommender in group])
        clauses_by_subject.setdefault(subject, []).append(finding)
    return " ".join(f"On {subject}, {'; '.join(clauses)}." for subject, clauses in clauses_by_subject.items())


def _list_findings(
    rows: list[DefenceRow], get_label: Callable[[str], str], join_names: NameJoiner
) -> list[str]:
    """Return the clauses about the `rows` of one recommender."""

    def format_clause(subjects: list[DefenceRow], verb: str) -> str:
        names = join_names([get_label(row.name) for row in subjects])
        return f"{names} clearly {verb}{'s' * (len(subjects) == 1)} the worst attack"

    defended = [row for row in rows if row.is_defended]
    ranked = [row for row in defended if row.rank is not None]
    if reducing := [row for row in rows if row.clearly_reduces_effect]:
        findings = [format_clause(reducing, "reduce")]
    elif not defended:
        findings = ["no defence applies"]
    elif all(row.trials and not row.knows_defence for row in defended):
        findings = ["no defence is shown to reduce the worst attack, since none met an attack that knows it"]
    elif not ranked:
        findings = ["no defence has a rank, so none is shown to reduce the worst attack"]
    elif not any(row.trials for row in rows if not row.is_defended):
        findings = ["there is no undefended trial to compare with"]
    else:
        findings = [f"no {'ranked ' * (len(ranked) < len(defended))}defence clearly reduces the worst attack"]
    if increasing := [row for row in rows if row.clearly_increases_effect]:
        findings.append(format_clause(increasing, "increase"))
    return findings
