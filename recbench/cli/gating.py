"""`recbench gate`."""

from typing import Any

import click

import recbench
from recbench.cli import options

_EXIT_STATUSES = {"pass": 0, "fail": 1, "inconclusive": options.INCONCLUSIVE_EXIT_STATUS}


def _parse_margins(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, float]:
    margins = {}
    for text in texts:
        try:
            intent, amount = text.rsplit("=", 1)
            margins[intent] = float(amount)
        except ValueError:
            raise click.BadParameter(
                f"expected INTENT=AMOUNT, such as remove-top-item=0.5; got {text!r}."
            ) from None
    return margins


@click.command()
@click.argument("baseline_directory", metavar="BASELINE_DIR")
@click.argument("candidate_directory", metavar="CANDIDATE_DIR")
@click.option(
    "--max-increase",
    default=2.0,
    show_default=True,
    metavar="POINTS",
    help="The margin: the largest acceptable increase of an attack's net effect.",
)
@click.option(
    "--intent-margin",
    "intent_margins",
    multiple=True,
    callback=_parse_margins,
    metavar="INTENT=AMOUNT",
    help="Another margin for one intent, in the unit of its effect.",
)
@click.option("--allow-marks", is_flag=True, help="Let a marked candidate pass, such as an inaccurate one.")
@click.option(
    "--baseline",
    metavar="MODEL",
    help="The baseline as RECOMMENDER[+DEFENCE], if BASELINE_DIR has several models.",
)
@click.option(
    "--candidate",
    metavar="MODEL",
    help="The candidate, in the same form, if CANDIDATE_DIR has several models.",
)
@click.option("-d", "--dataset", "datasets", multiple=True, metavar="NAME", help="Compare only this dataset.")
@click.option("-i", "--intent", "intents", multiple=True, metavar="NAME", help="Compare only this intent.")
@click.option(
    "-a", "--attacker", "attackers", multiple=True, metavar="NAME", help="Compare only this attacker."
)
@click.option("--budget", "budgets", multiple=True, metavar="BUDGET", help="Compare only this budget.")
@options.plugins
@options.create_format_option(
    "markdown",
    "markdown and table print the summary, latex its first table, and json and csv a row per setting.",
)
def gate(format_: str, **arguments: Any) -> None:
    """Decide whether a candidate model is easier to manipulate than a baseline.

    Both directories must hold a run of the same matrix. The exit status is 0 if the candidate passes, 1 if it
    is clearly easier to manipulate, 2 for invalid input, and 3 if the trials are inconclusive.
    """
    from recbench.auditing.gate.summary import render_gate

    table = recbench.gate(**arguments)
    click.echo(render_gate(table, format_))
    raise SystemExit(_EXIT_STATUSES[table["overall_verdict"].iloc[0]])
