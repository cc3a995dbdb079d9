"""`recbench tune`."""

import shlex
from typing import TYPE_CHECKING, Any

import click

import recbench
from recbench.cli import options

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@options.datasets
@options.columns
@options.recommenders
@click.option("--to", required=True, metavar="FILE.toml", help="The suite file to write.")
@click.option(
    "--trials", default=30, show_default=True, help="Configurations to try for each dataset and recommender."
)
@click.option(
    "--metric",
    type=click.Choice(["ndcg@10", "rmse"], case_sensitive=False),
    default="ndcg@10",
    show_default=True,
    help="The metric to optimise. Use rmse only for intents on predicted ratings.",
)
@click.option("--seed", default=0, show_default=True, help="The seed of the search and of the fits.")
@options.device
@options.out
@options.jobs
@click.option("--timeout", type=float, metavar="SECONDS", help="Fail a configuration that takes longer.")
@options.plugins
@options.format_
def tune(datasets: tuple[str, ...], recommenders: tuple[str, ...], format_: str, **arguments: Any) -> None:
    """Tune recommenders on validation data, and write them as a suite.

    Parameters that a selector sets stay fixed. Run the same command to resume, or raise --trials to continue.
    """
    from recbench.reporting.formats import is_human_readable

    with options.report_resume_on_interrupt(arguments["out"]):
        table = recbench.tune(datasets, recommenders, **arguments)
    options.print_table(_select_displayed_columns(table) if is_human_readable(format_) else table, format_)
    is_written = (table["status"] == "ok").any()
    if is_written:
        _print_next_steps(table, arguments)
    else:
        click.echo(f"No recommender has a score, so {arguments['to']} was not written.", err=True)
    options.exit_if_failed(table, "searches", "For tracebacks, add --format json.")
    if not is_written:
        raise SystemExit(1)


def _get_baseline_name(table: pd.DataFrame) -> str:
    return "item mean" if table["metric"].iloc[0] == "rmse" else "popularity"


def _select_displayed_columns(table: pd.DataFrame) -> pd.DataFrame:
    is_ok = table["status"] == "ok"
    models = table["selector"].where(is_ok, table["recommender"] + " (" + table["status"] + ")")
    scores = table[["dataset", "baseline", "default", "tuned"]].assign(recommender=models)
    return scores.rename(columns={"baseline": _get_baseline_name(table)})


def _print_next_steps(table: pd.DataFrame, arguments: dict[str, Any]) -> None:
    from recbench.reporting.formats import replace_control_characters
    from recbench.tuning.scoring import convert_to_loss

    metric = arguments["metric"]
    lines = [f"Scores are {metric.upper()} on validation data. The tuned ones are optimistic."]
    lines += [
        f"{row['recommender']} on {row['dataset']} does not beat the {_get_baseline_name(table)} baseline."
        for row in table[table["status"] == "ok"].to_dict("records")
        if convert_to_loss(metric, row["tuned"]) >= convert_to_loss(metric, row["baseline"])
        and row["recommender"] != "popularity"
    ]
    suite_arguments = [
        arguments["to"],
        *(word for file in arguments["plugins"] for word in ("--plugin", file)),
    ]
    suite_arguments += ["--allow-programs"] if table.attrs["runs_programs"] else []
    suite_arguments += ["--device", arguments["device"]] if arguments["device"] else []
    lines += [
        f"Wrote {arguments['to']}. Next, measure the models on the test set, or attack them:",
        f"  recbench evaluate {shlex.join(suite_arguments)}",
        f"  recbench run {shlex.join(suite_arguments)} -a bandwagon -a clone -i promote-item",
    ]
    click.echo("\n".join(map(replace_control_characters, lines)), err=True)
