"""`recbench evaluate` and `recbench data`."""

from typing import Any

import click

import recbench
from recbench.cli import options


@click.command()
@click.argument("suite", required=False)
@options.datasets
@options.columns
@options.recommenders
@click.option(
    "--negatives", type=int, metavar="N", help="Rank against N unrated items, not the whole catalogue."
)
@click.option(
    "-k",
    multiple=True,
    type=int,
    default=(5, 10, 20),
    show_default=True,
    help="A cut-off of the ranking metrics. Repeat for more.",
)
@click.option("--seed", default=0, show_default=True, help="The seed of the fits.")
@click.option("--validation", is_flag=True, help="Measure on validation data: use this to tune parameters.")
@click.option("--last-epochs", type=int, metavar="N", help="Average over the last N epochs of training.")
@click.option("--every", type=int, metavar="N", help="Print a learning curve, with a row every N epochs.")
@options.device
@options.allow_programs
@options.plugins
@options.format_
def evaluate(
    datasets: tuple[str, ...], recommenders: tuple[str, ...], format_: str, **arguments: Any
) -> None:
    """Measure the accuracy of recommenders without any attack. Options override the SUITE."""
    from recbench.reporting.formats import is_human_readable

    table = recbench.evaluate(datasets, recommenders, **arguments)
    displayed_table = (
        table.drop(columns="traceback", errors="ignore") if is_human_readable(format_) else table
    )
    options.print_table(displayed_table, format_)
    options.exit_if_failed(table, "fits", "For tracebacks, add --format json.")


@click.command()
@click.argument("dataset")
@options.columns
@options.plugins
@options.format_
def data(dataset: str, columns: str | None, plugins: tuple[str, ...], format_: str) -> None:
    """Show what is read from a dataset, file or directory, and how it is split."""
    from recbench.reporting.formats import is_human_readable

    table = recbench.describe_data(dataset, columns=columns, plugins=plugins)
    if is_human_readable(format_):
        table = table.iloc[0].dropna().rename_axis("property").reset_index(name="value")
    options.print_table(table, format_)
