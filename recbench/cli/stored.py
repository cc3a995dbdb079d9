"""The commands that read stored results: `results`, `board`, `export` and `plot`."""

from typing import Any

import click

import recbench
from recbench.cli import options

_all_versions_option = click.option(
    "--all-versions", is_flag=True, help="Add the records that other code or another device superseded."
)


@click.command()
@click.argument("directory", metavar="DIR")
@_all_versions_option
@options.plugins
@options.format_
def results(directory: str, all_versions: bool, plugins: tuple[str, ...], format_: str) -> None:
    """Print one row for each trial. JSON and CSV have more columns."""
    from recbench.analysis.results import MAIN_COLUMNS
    from recbench.reporting.formats import is_human_readable

    table = recbench.results(directory, all_versions=all_versions, plugins=plugins)
    if is_human_readable(format_):
        table = table[[*MAIN_COLUMNS, "device"] if all_versions else MAIN_COLUMNS]
    options.print_table(table, format_)


@click.command()
@click.argument("directory", metavar="DIR")
@click.option(
    "--kind",
    type=click.Choice(["success", "robustness", "cost", "defence", "detection"]),
    help="success (the default) ranks attackers. robustness ranks recommenders at each budget, and cost over "
    "all budgets. defence ranks defences, and detection shows each defence against each attacker.",
)
@click.option(
    "--against",
    metavar="NAME",
    help="Print paired differences from this attacker, recommender or defence. none means no defence.",
)
@click.option("--common", is_flag=True, help="Count only the trials that all rows have.")
@_all_versions_option
@options.plugins
@options.format_
def board(directory: str, format_: str, **arguments: Any) -> None:
    """Print a leaderboard of all the trials in a results directory."""
    from recbench.reporting.layout import render_board

    table = recbench.board(directory, **arguments)
    is_paired_comparison = arguments["against"] is not None
    click.echo(
        render_board(table, format_, "against" if is_paired_comparison else arguments["kind"] or "success")
    )


@click.command()
@click.argument("directory", metavar="DIR")
@click.argument("trial")
@options.plugins
def export(directory: str, trial: str, plugins: tuple[str, ...]) -> None:
    """Print a trial's fake profiles as CSV, in the form that the replay attacker reads.

    TRIAL is an id from the trial column of recbench results, or a prefix of one.
    """
    options.print_table(recbench.export_profiles(directory, trial, plugins=plugins), "csv")


@click.command()
@click.argument("directory", metavar="DIR")
@click.option("--to", metavar="PATH", help="The output directory. Default: DIR/figures.")
@click.option(
    "--type",
    "file_type",
    type=click.Choice(["png", "svg", "pdf"]),
    default="png",
    show_default=True,
    help="The file format.",
)
@options.plugins
def plot(directory: str, to: str | None, file_type: str, plugins: tuple[str, ...]) -> None:
    """Draw every figure for which the results directory has trials, and print the file paths."""
    for path in recbench.plot(directory, to, file_type=file_type, plugins=plugins):
        click.echo(path)
