"""`recbench audit`."""

from typing import TYPE_CHECKING, Any

import click

import recbench
from recbench.cli import options
from recbench.cli.plans import print_plan

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@options.dataset
@options.columns
@click.option(
    "-r", "--recommender", required=True, multiple=True, metavar="SELECTOR", help="The model to audit."
)
@options.target_ids
@click.option(
    "--max-budget",
    default="20%",
    show_default=True,
    metavar="BUDGET",
    help="The most fake users to try, as a count or a share of the real users.",
)
@click.option(
    "--time-limit",
    default=900.0,
    show_default=True,
    metavar="SECONDS",
    help="Stop after this time, report the bounds so far, and exit with status 3.",
)
@click.option(
    "--to", default="audit.html", show_default=True, metavar="FILE", help="The HTML report to write."
)
@click.option("--dry-run", is_flag=True, help="Estimate the number of trials and the time, and run none.")
@options.attackers
@options.intents
@options.defences
@options.max_ratings
@options.queries
@options.seeds
@options.targets
@options.retrain
@options.observed_share
@options.eval_users
@options.device
@options.out
@options.jobs
@options.plugins
@options.format_
def audit(to: str, time_limit: float, dry_run: bool, format_: str, **arguments: Any) -> None:
    """Find how many fake users move an item into or out of users' top 10, and write an HTML report.

    The defaults come from the suite audit, which "recbench show audit" prints. The exit status is 3 if the
    audit is inconclusive, for example because it reached the time limit.
    """
    from recbench.reporting.formats import replace_control_characters

    settings = {key: value for key, value in arguments.items() if value != ()}
    if dry_run:
        _print_estimate(recbench.plan_audit(**settings), time_limit, format_)
        return
    with options.report_resume_on_interrupt(arguments["out"]):
        table = recbench.audit(to=to, time_limit=time_limit, **settings)
    if format_ == "table":
        _print_findings(table)
    else:
        options.print_table(table, format_)
    has_report = table.attrs["report"] is not None
    click.echo(
        f"The report is {to}" if has_report else "No trial finished, so no report was written.", err=True
    )
    if failures := table.attrs["failed"]:
        click.echo(
            "\n  ".join(["Some trials failed:", *map(replace_control_characters, failures[:10])]), err=True
        )
        raise SystemExit(1)
    if not table.attrs["conclusive"]:
        raise SystemExit(options.INCONCLUSIVE_EXIT_STATUS)


def _print_findings(table: pd.DataFrame) -> None:
    from recbench.reporting.formats import replace_control_characters
    from recbench.reporting.wrapping import wrap_text

    for row in table.to_dict("records"):
        title = "" if row["item"].startswith("item ") else f" {row['item']}"
        line = f"{row['intent']}, item {row['target']}{title}: {row['verdict']}"
        click.echo(replace_control_characters(line))
    for paragraph in table.attrs["summary"] if table.attrs["report"] else ():
        click.echo("\n".join(["", *wrap_text(replace_control_characters(paragraph))]))


def _print_estimate(plan: pd.DataFrame, time_limit: float, format_: str) -> None:
    seconds = print_plan(plan, format_)
    if plan["to_run"].sum():
        assumption = "each search succeeds"
        if plan.loc[plan["phase"] == "screening", "to_run"].sum():
            assumption += ", and that the slowest attack is the strongest"
        click.echo(f"Results decide which trials follow. This assumes that {assumption}.", err=True)
    if seconds > time_limit:
        click.echo(f"That exceeds --time-limit {time_limit:g}. Increase it, or resume the audit.", err=True)
