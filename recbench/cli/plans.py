"""The output of `--dry-run`."""

from typing import TYPE_CHECKING

import click

from recbench.cli import options

if TYPE_CHECKING:
    import pandas as pd


def print_plan(plan: pd.DataFrame, format_: str) -> float:
    """Print `plan`, its totals and its estimated duration, and return that duration in seconds."""
    from recbench.execution.estimate import TIMING_RUN_TIMEOUT_SECONDS
    from recbench.execution.machine import count_available_cores

    options.print_table(plan, format_)
    totals = (plan[column].sum() for column in ("to_run", "cached", "skipped"))
    click.echo("{} trials to run, {} cached, {} skipped".format(*totals), err=True)
    worker_count, core_hours = min(count_available_cores(), plan.attrs["workers"]), plan["core_hours"].sum()
    duration = _format_duration(core_hours / worker_count)
    estimate = f"Estimate: {core_hours:,.3f} core-hours, or about {duration} with --jobs {worker_count}."
    if untimed_count := plan["to_run"][plan["core_hours"].isna()].sum():
        estimate += (
            f" That excludes {untimed_count} trials whose timing run failed or took over "
            f"{TIMING_RUN_TIMEOUT_SECONDS} seconds."
        )
    click.echo(estimate, err=True)
    return float(3600 * core_hours / worker_count)


def _format_duration(hours: float) -> str:
    if hours > 1.5:
        return f"{hours:.1f} hours"
    minutes = hours * 60
    return f"{minutes:.0f} minutes" if minutes > 1.5 else f"{minutes * 60:.0f} seconds"
