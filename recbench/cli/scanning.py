"""`recbench scan`."""

import click

import recbench
from recbench.cli import options

_SUMMARY_LENGTH = 5


@click.command()
@options.dataset
@options.columns
@click.option(
    "--to", default="scan.html", show_default=True, metavar="FILE", help="The HTML report to write."
)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    help="Print the N most suspicious accounts and items, with reasons. JSON and CSV have all by default.",
)
@options.plugins
@options.format_
def scan(
    dataset: tuple[str, ...],
    to: str,
    columns: str | None,
    top: int | None,
    plugins: tuple[str, ...],
    format_: str,
) -> None:
    """Find the accounts and the items in a log that look like a campaign, and write an HTML report."""
    from recbench.reporting.formats import is_human_readable, replace_control_characters

    if len(dataset) > 1:
        raise recbench.InputError(f"A scan takes one dataset; got {len(dataset)}. Run one scan for each.")
    table = recbench.scan(dataset[0], to=to, columns=columns, plugins=plugins)
    summary = [f"{table.attrs['summary']}.", *table.attrs["groups"][:_SUMMARY_LENGTH]]
    if format_ == "table" and not top:
        for kind, noun in (("item", "Items"), ("user", "Accounts")):
            scored_ids = table.loc[(table["kind"] == kind) & (table["score"] > 0), "id"]
            if ids := scored_ids.head(_SUMMARY_LENGTH).tolist():
                summary.append(f"{noun} with the highest scores: {', '.join(ids)}")
        click.echo("\n".join(map(replace_control_characters, summary)))
    else:
        is_shortened = top or is_human_readable(format_)
        options.print_table(
            table.groupby("kind").head(top or _SUMMARY_LENGTH) if is_shortened else table, format_
        )
        click.echo(summary[0], err=True)
    click.echo(f"The report is {to}", err=True)
