"""Each attack's effect as a function of its budget."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from recbench import BudgetSpec, Record
from recbench_builtin.figures.effect_curves import EffectPoint, draw_effect_curves
from recbench_builtin.figures.pages import format_defence_suffix, group_records


def draw_budgets(records: list[Record]) -> Iterator[Figure]:
    """Draw a figure for each setting with several budgets: a chart per recommender, a line per attacker."""
    attackers = sorted({record.attacker for record in records})
    for trials in group_records(
        records, lambda record: (_format_title(record), _describe_unit(record), record.protocol)
    ).values():
        if len({trial.budget for trial in trials}) > 1:
            groups = group_records(trials, lambda trial: (trial.recommender, trial.attacker, trial.budget))
            points = [
                EffectPoint(recommender, attacker, float(BudgetSpec.parse(budget).amount), point_trials)
                for (recommender, attacker, budget), point_trials in groups.items()
            ]
            yield draw_effect_curves(_format_title(trials[0]), _describe_unit(trials[0]), points, attackers)


def _format_title(record: Record) -> str:
    return f"{record.intent} on {record.dataset}{format_defence_suffix(record)}"


def _describe_unit(record: Record) -> str:
    return BudgetSpec.parse(record.budget).unit.description
