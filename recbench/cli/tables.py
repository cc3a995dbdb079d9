"""`recbench table`."""

from typing import Any

import click

import recbench
from recbench.cli import options


@click.command()
@click.argument("directory", metavar="DIR")
@click.option(
    "--metric",
    metavar="NAME",
    help="A metric that the intent records, or success, effect or loss. Default: the intent's own.",
)
@click.option(
    "--against",
    metavar="NAME",
    help="Test against this attacker, recommender or defence, or none for no defence. Default: the control.",
)
@click.option(
    "--budget",
    "budgets",
    multiple=True,
    metavar="BUDGET",
    help="A budget to show. Repeat to average several. Default: the mean over all.",
)
@click.option(
    "-d",
    "--dataset",
    "datasets",
    multiple=True,
    metavar="NAME",
    help="A dataset to show. Default: a table for each.",
)
@click.option(
    "-i",
    "--intent",
    "intents",
    multiple=True,
    metavar="NAME",
    help="An intent to show. Default: a table for each.",
)
@options.plugins
@options.create_format_option("latex")
def table(directory: str, format_: str, **arguments: Any) -> None:
    """Print a table of recommenders, defences and attackers for a paper."""
    from recbench.reporting.metric_table import render_metric_table

    click.echo(render_metric_table(recbench.table(directory, **arguments), format_))
