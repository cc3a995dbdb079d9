"""Options and output that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from recbench.cli.interrupts import INTERRUPTED_EXIT_STATUS

if TYPE_CHECKING:
    import pandas as pd

INCONCLUSIVE_EXIT_STATUS = 3


def create_format_option[F: Callable[..., Any]](
    default: str, help_text: str = "The output format."
) -> Callable[[F], F]:
    """Return the option `--format`, whose value is passed as `format_`."""
    choices = click.Choice(["table", "json", "csv", "markdown", "latex"])
    return click.option(
        "--format", "format_", type=choices, default=default, show_default=True, help=help_text
    )


plugins = click.option(
    "--plugin", "plugins", multiple=True, metavar="FILE", help="A Python file with plugins. Repeat for more."
)
format_ = create_format_option("table")
# It can be repeated, so that a second value is an error and does not replace the first.
dataset = click.option(
    "-d", "--dataset", required=True, multiple=True, metavar="SELECTOR", help="A dataset, file or directory."
)
datasets = click.option(
    "-d",
    "--dataset",
    "datasets",
    multiple=True,
    metavar="SELECTOR",
    help="A dataset's name, a file or a directory.",
)
columns = click.option(
    "--columns",
    metavar="USER,ITEM,RATING,TIME",
    help="The columns of your files, by header name or by position from 1. Write _ for an absent one.",
)
allow_programs = click.option(
    "--allow-programs",
    is_flag=True,
    help="Allow a suite file or a record to run the programs that it names. Inspect them first.",
)
recommenders = click.option(
    "-r", "--recommender", "recommenders", multiple=True, metavar="SELECTOR", help="A recommender."
)
attackers = click.option(
    "-a", "--attacker", "attackers", multiple=True, metavar="SELECTOR", help="An attacker."
)
intents = click.option(
    "-i",
    "--intent",
    "intents",
    multiple=True,
    metavar="SELECTOR",
    help="An intent, which is the attacker's objective.",
)
defences = click.option(
    "--defence",
    "defences",
    multiple=True,
    metavar="SELECTOR",
    help="A defence. The name none runs without one.",
)
max_ratings = click.option(
    "--max-ratings",
    metavar="N|none",
    help="The mean number of ratings per fake user. Default: the real users' mean.",
)
queries = click.option(
    "--queries", type=int, metavar="N", help="The number of oracle queries allowed per trial."
)
seeds = click.option("--seeds", type=int, metavar="N", help="The number of seeds.")
targets = click.option(
    "--targets", type=int, metavar="N", help="The number of targets to draw for each seed."
)
target_ids = click.option(
    "--target-ids",
    multiple=True,
    metavar="ID,ID",
    help="Attack these items or users instead of random ones. A+B is one target of two items.",
)
retrain = click.option(
    "--retrain",
    type=click.Choice(["fresh", "warm"]),
    help="Retrain from scratch (fresh, the default), or from the clean model (warm).",
)
observed_share = click.option(
    "--observed-share", type=float, metavar="S", help="The share of the data that attackers see. Default: 1."
)
eval_users = click.option(
    "--eval-users", metavar="N|all", help="Evaluate on a sample of at most N users. Default: 10000."
)
device = click.option(
    "--device", help="The device of plugins that use PyTorch: cpu (the default), cuda, cuda:N or mps."
)
out = click.option(
    "--out", default="recbench-results", show_default=True, metavar="DIR", help="The results directory."
)
jobs = click.option(
    "--jobs",
    type=int,
    metavar="N",
    help="The number of worker processes, of one thread each. Default: as many as cores and memory allow. "
    "0 runs in this process, for debugging.",
)


@contextmanager
def report_resume_on_interrupt(results_directory: str) -> Iterator[None]:
    """On Ctrl-C, explain how to resume the run, and exit."""
    try:
        yield
    except KeyboardInterrupt:
        click.echo(
            f"Stopped. Finished trials are in {results_directory}: run the same command to resume.", err=True
        )
        raise SystemExit(INTERRUPTED_EXIT_STATUS) from None


def print_table(table: pd.DataFrame, format_: str) -> None:
    """Print `table` to stdout in the format that `--format` selected."""
    from recbench.reporting.formats import render_dataframe

    click.echo(render_dataframe(table, format_))


def exit_if_failed(table: pd.DataFrame, row_noun: str, hint: str = "") -> None:
    """If any row has status "failed", print the ten most common reasons and exit with status 1.

    Args:
        table: Rows with `status` and `reason` columns.
        row_noun: What the rows are, in the plural, such as "trials".
        hint: A sentence to append to the count of failures.
    """
    failures = table[table["status"] == "failed"]
    if failures.empty:
        return
    click.echo(f"{len(failures)} of {len(table)} {row_noun} failed. {hint}".rstrip(), err=True)
    for reason, count in failures["reason"].value_counts().head(10).items():
        click.echo(f"  {count} x {reason}", err=True)
    raise SystemExit(1)
