"""The chart of one item's search: the effect of each trial against its number of fake users, and the goal."""

import math

import pandas as pd

from recbench.auditing.audit.search import TargetSearch
from recbench.reporting.charts import Chart, ChartAxis, ChartLine, ReferenceLine, get_chart_colour
from recbench.reporting.drawing import REFERENCE_COLOUR
from recbench.reporting.wrapping import format_count

# Up to this many fake users, the automatic ticks would include fractions.
_MAX_EXPLICIT_TICK = 10
_X_MARGIN_SHARE = 0.05


def build_budget_chart(search: TargetSearch, item_name: str) -> Chart | None:
    """Return the chart, or None if no trial of the search has a defined effect.

    The effect is relative to each seed's clean model, as the goal is, so that all seeds share one goal line.
    """
    attack, goal = search.best_attack, search.goal
    trials = attack.select_finished_trials()
    clean = trials["exposure_clean"].astype(float)

    def compute_effects(column: str) -> pd.Series[float]:
        change = 100 * (trials[column].astype(float) - clean)
        return change if goal.is_push else -change / clean.where(clean > 0)

    effects, required_effect = compute_effects("exposure_attacked"), compute_effects("exposure_goal").mean()
    if effects.isna().all():
        return None
    # Each seed's control is a point at zero fake users.
    points = pd.concat(
        [
            trials.assign(effect=effects),
            trials.assign(
                effect=compute_effects("exposure_control"),
                success=trials["control_success"],
                fake_user_budget=0,
            ).drop_duplicates("seed"),
        ]
    )
    successes, budgets = points["success"].to_numpy(bool), points["fake_user_budget"].to_numpy(int)
    series = [
        ChartLine(budgets[mask], points["effect"].to_numpy()[mask], get_chart_colour(index), style=marker)
        for index, (mask, marker) in enumerate([(~successes, "x"), (successes, "o")])
    ]
    max_budget = int(budgets.max())
    limits = -_X_MARGIN_SHARE * max_budget, (1 + _X_MARGIN_SHARE) * max_budget
    if not math.isnan(required_effect):
        label = f"Goal: {required_effect:.3g}%"
        series.insert(0, ChartLine(limits, [required_effect] * 2, REFERENCE_COLOUR, label, "--"))
    threshold_lines = []
    if 0 < (threshold := attack.threshold.accounts) < math.inf:
        threshold_lines.append(ReferenceLine("x", threshold, format_count(int(threshold), "account")))
    ticks = (
        {float(count): str(count) for count in range(max_budget + 1)}
        if max_budget <= _MAX_EXPLICIT_TICK
        else None
    )
    effect_label = "Further users reached (%)" if goal.is_push else f"Top-{goal.cutoff} lists lost (%)"
    return Chart(
        ChartAxis("Fake accounts", limits=limits, ticks=ticks),
        ChartAxis(effect_label, shows_zero=True),
        series,
        threshold_lines,
        title=f"Effect of {attack.attacker} on {item_name}, by the number of fake accounts",
    )
