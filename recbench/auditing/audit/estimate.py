"""The expected number of an audit's trials and their duration, for `--dry-run`."""

from collections import Counter

import pandas as pd

from recbench.auditing.audit.phases import Audit, Phase
from recbench.auditing.audit.workload import ExpectedTrial, list_expected_trials
from recbench.execution.estimate import measure_timings
from recbench.registry.discovery import PluginFile

_KEY_COLUMNS = ["phase", "attacker", "defence"]


def estimate_audit(audit: Audit, worker_count: int, plugin_files: tuple[PluginFile, ...]) -> pd.DataFrame:
    """Return a row for each phase, attacker and defence, with the columns of `recbench.plan`.

    Until the screening has selected the attackers, the later phases assume the slowest one.

    Args:
        audit: An audit that has the stored results.
        worker_count: The number of processes for the timing runs.
        plugin_files: The files that they load.
    """
    scenarios = [list_expected_trials(audit, attacker) for attacker in audit.matrix.attackers]
    plan = audit.matrix.create_plan([trial for scenario in scenarios for _, trial in scenario])
    runnable_trials = [trial for trial in plan.trials if trial not in plan.planning_failures]
    timings = measure_timings(runnable_trials, plan, worker_count, plugin_files)

    def build_rows(scenario: list[ExpectedTrial]) -> pd.DataFrame:
        seconds = timings.estimate_seconds(
            [trial for _, trial in scenario if trial not in plan.planning_failures]
        )
        rows = [
            {
                "phase": str(phase),
                "attacker": trial.labels["attacker"],
                "defence": trial.labels["defence"],
                "state": "to_run" if trial in seconds else "skipped",
                "core_hours": seconds.get(trial, 0) / 3600,
                "reason": (failure := plan.planning_failures.get(trial)) and failure.reason,
            }
            for phase, trial in scenario
        ]
        return pd.DataFrame([*_list_stored_rows(audit), *rows])

    def get_scenario_cost(rows: pd.DataFrame) -> tuple[int, float]:
        # An attacker that does not apply is never selected. One without a timing has timed out or failed.
        runnable = rows[rows["state"] == "to_run"]
        return len(runnable), runnable["core_hours"].fillna(float("inf")).sum()

    rows = max(map(build_rows, scenarios), key=get_scenario_cost)
    phase_order = list(map(str, Phase))
    rows = rows.sort_values("phase", key=lambda phases: phases.map(phase_order.index), kind="stable")
    return pd.DataFrame(
        {
            **dict(zip(_KEY_COLUMNS, key, strict=True)),
            **{state: Counter(group["state"])[state] for state in ("to_run", "cached", "skipped")},
            "core_hours": group["core_hours"].sum(skipna=False),
            "reason": next(iter(group["reason"].dropna()), None),
        }
        for key, group in rows.groupby(_KEY_COLUMNS, dropna=False, sort=False)
    )


def _list_stored_rows(audit: Audit) -> list[dict[str, object]]:
    rows: dict[str, dict[str, object]] = {}
    for phase in Phase:
        for trial_id in audit.select_trials(phase)["trial"]:
            record = audit.records[trial_id]
            row: dict[str, object] = {
                "phase": str(Phase.SEARCH if phase is Phase.INTERVALS else phase),
                "attacker": record.attacker,
                "defence": record.defence,
                "state": "cached" if record.status == "ok" else "skipped",
                "core_hours": 0.0,
                "reason": record.reason,
            }
            rows.setdefault(trial_id, row)
    return list(rows.values())
