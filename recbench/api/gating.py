"""The release gate."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from recbench.analysis.frames import create_frame
from recbench.analysis.results import ResultsBuilder
from recbench.api.tables import select_trials, to_list
from recbench.auditing.gate.comparison import GatePolicy, build_gate_rows
from recbench.auditing.gate.rows import Caveat
from recbench.auditing.gate.runs import join_runs, list_run_caveats, read_model_runs
from recbench.planning.budgets import BudgetSpec
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.storage.staleness import warn_about_stale_records


def gate(
    baseline_directory: str | Path,
    candidate_directory: str | Path,
    *,
    max_increase: float = 2.0,
    intent_margins: Mapping[str, float] | None = None,
    allow_marks: bool = False,
    baseline: str | None = None,
    candidate: str | None = None,
    datasets: str | Sequence[str] = (),
    intents: str | Sequence[str] = (),
    attackers: str | Sequence[str] = (),
    budgets: str | Sequence[str] = (),
    plugins: PluginFiles = (),
) -> pd.DataFrame:
    """Decide whether a candidate model is easier to manipulate than a baseline, from two runs of one matrix.

    Args:
        baseline_directory: The baseline's results directory or published directory.
        candidate_directory: The candidate's directory. It may be the same one, if that holds both models.
        max_increase: The margin: the largest acceptable increase of an attack's net effect, in points. A
            point is 0.01 of the intent's loss, and so a percentage point if that is a share.
        intent_margins: Other margins, by an intent's label or name. Each is in points if the intent's loss
            is a share, and otherwise in the unit of that loss.
        allow_marks: Let a marked candidate pass, such as one that is no better than popularity.
        baseline: The baseline model, if its directory has several: `RECOMMENDER`, `RECOMMENDER + DEFENCE`,
            or a defence alone, which may be `none`.
        candidate: The candidate model, in the same form.
        datasets: The labels or names of the datasets to compare. The default is all.
        intents: Likewise for intents.
        attackers: Likewise for attackers.
        budgets: Likewise for budgets.
        plugins: Plugin files, whose revisions are compared with the records'.

    Returns:
        A row for each dataset, intent, budget and protocol, with its `verdict`: `pass`, `fail` or
        `inconclusive`. `overall_verdict` is that of the whole gate. Shares are fractions.
        `attrs["private_settings"]` has the `key=value` texts that the Markdown summary hides.

    Raises:
        InputError: A directory has no records or a damaged one, a model is ambiguous, both sides are the same
            records, the runs have no trial in common, or an argument is invalid.
    """
    policy = GatePolicy(max_increase, intent_margins or {}, allow_marks)
    selections = {
        "dataset": to_list(datasets),
        "intent": to_list(intents),
        "attacker": to_list(attackers),
        "budget": [str(BudgetSpec.parse(text)) for text in to_list(budgets)],
    }
    builder = ResultsBuilder()
    baseline_run, candidate_run = read_model_runs(
        baseline_directory, candidate_directory, baseline, candidate, builder
    )
    trials = join_runs(baseline_run, candidate_run, builder)
    caveats = list_run_caveats(baseline_run, candidate_run)
    records = baseline_run.records + candidate_run.records
    warn_about_stale_records(records, discover_plugins(plugins))
    for column, names in selections.items():
        selected = select_trials(trials, column, names)
        if len(selected) < len(trials):
            caveats.append(Caveat(f"Only the trials with {column} {', '.join(names)} are compared.", False))
        trials = selected
    rows = build_gate_rows(trials, policy, caveats)
    table = create_frame(rows).astype({"required_seeds": "Int64"})
    table.attrs["private_settings"] = {
        setting
        for record in records
        for metadata in record.about.values()
        for setting in metadata.private_settings
    }
    return table
