"""`recbench run`."""

from typing import TYPE_CHECKING, Any

import click

import recbench
from recbench.cli import options
from recbench.cli.plans import print_plan

if TYPE_CHECKING:
    import pandas as pd

    from recbench.reporting.layout import BoardKind


@click.command()
@click.argument("suite", required=False)
@options.datasets
@options.columns
@options.recommenders
@options.attackers
@options.intents
@options.defences
@click.option(
    "--budget",
    "budgets",
    multiple=True,
    metavar="BUDGET",
    help="The fake users, as a share of the real ones (5%) or a count (64), or the size of an embedding "
    "perturbation (l2:0.5 or rel:0.5). Default: 0.5, 1, 2, 4 and 8%.",
)
@options.max_ratings
@options.queries
@options.seeds
@options.targets
@options.target_ids
@options.retrain
@options.observed_share
@options.eval_users
@options.device
@options.out
@options.jobs
@click.option("--timeout", type=float, metavar="SECONDS", help="Fail a trial that takes longer.")
@click.option("--scheduler", metavar="tcp://HOST:PORT", help="Run on the workers of this Dask scheduler.")
@click.option("--shard", metavar="I/N", help="Run only the I-th of N parts of the trials, counted from 1.")
@click.option(
    "--dry-run", is_flag=True, help="Show what would run, is cached or is skipped, and estimate the hours."
)
@options.allow_programs
@options.plugins
@options.format_
def run(
    suite: str | None,
    out: str,
    jobs: int | None,
    timeout: float | None,
    scheduler: str | None,
    dry_run: bool,
    format_: str,
    **arguments: Any,
) -> None:
    """Run a matrix of attacks, and print one ranked table and its conclusion.

    SUITE is the name of a built-in suite or a TOML file, and options override its settings. The default suite
    is quick, or basic if you give any of -d, -r, -a and -i. Repeat those options, --defence and --budget to
    form the matrix.

    The formats markdown and latex print the full boards, and json and csv print the success board.
    """
    from recbench.cli.log_limit import limit_log_lines
    from recbench.reporting.run_summary import MAX_LINES, render_failures, render_run_summary

    settings = {name: value for name, value in arguments.items() if value != ()}
    if dry_run:
        print_plan(recbench.plan(suite, out=out, estimate=True, jobs=jobs, **settings), format_)
        return
    with options.report_resume_on_interrupt(out), limit_log_lines(out, is_enabled=format_ == "table") as log:
        results = recbench.run(suite, out=out, jobs=jobs, timeout=timeout, scheduler=scheduler, **settings)
    failure_lines = render_failures(results, out)
    if format_ == "table":
        click.echo(render_run_summary(results, out, MAX_LINES - log.line_count - len(failure_lines)))
    else:
        _print_boards(results, format_)
        click.echo(f"Results are in {out}", err=True)
    if failure_lines:
        click.echo("\n".join(failure_lines), err=True)
        raise SystemExit(1)


def _print_boards(results: pd.DataFrame, format_: str) -> None:
    from recbench.analysis.defended_trials import has_defended_trials
    from recbench.reporting.formats import is_human_readable
    from recbench.reporting.layout import render_board

    kinds: list[BoardKind] = ["success"]
    if is_human_readable(format_):
        kinds.append("robustness")
        poisoning = results[results["threat"] == "poisoning"]
        if poisoning["budget"].nunique() > 1:
            kinds.append("cost")
        if has_defended_trials(results):
            kinds.append("defence")
    click.echo("\n\n".join(render_board(recbench.board(results, kind), format_, kind) for kind in kinds))
