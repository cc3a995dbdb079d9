"""`recbench publish` and `recbench verify`."""

from typing import Any

import click

import recbench
from recbench.cli import options


@click.command()
@click.argument("sources", metavar="DIR..", nargs=-1, required=True)
@click.option("--to", required=True, metavar="DIR", help="Output directory for the records, boards and site.")
@click.option(
    "--layout",
    type=click.Choice(["site", "repository"]),
    help="site writes the whole site. repository is for version control, and writes only record files that "
    "two branches can merge, a README and its figures. Default: the directory's layout, or site.",
)
@click.option("--title", help="The site's name.")
@click.option("--note", help="Text for the footer of every page, such as credits for the data.")
@click.option(
    "--link",
    "links",
    multiple=True,
    metavar="TEXT=URL",
    help="Add a link to the navigation. Repeat it for more. The URL may be relative to the site's root. "
    "--link '' removes the existing links.",
)
@click.option("--replace", is_flag=True, help="Remove published trials that are in no source DIR.")
@click.option(
    "--drop-stale", is_flag=True, help="Remove the trials whose protocol or plugin revision is not installed."
)
@click.option(
    "--include",
    multiple=True,
    type=click.Choice(["arguments", "failure-text", "user-ids"]),
    help="Also publish free-text parameters, the error messages of failed trials, or private user ids.",
)
@options.plugins
def publish(sources: tuple[str, ...], links: tuple[str, ...], **arguments: Any) -> None:
    """Merge results into leaderboards: records, Markdown, CSV, LaTeX and a static site.

    A source DIR is a results directory or a published one. No real ratings, pickles or local paths are
    published.
    """
    urls_by_text = dict(link.partition("=")[::2] for link in links if link) if links else None
    click.echo(recbench.publish(sources, links=urls_by_text, **arguments))


@click.command()
@click.argument("directory", metavar="DIR")
@click.option(
    "--sample", metavar="N|all", help="How many trials to run again. Default: 5; with --since, all."
)
@click.option("--since", metavar="DIR", help="An earlier copy: run only the trials that are new or changed.")
@click.option("--strict", is_flag=True, help="Fail if a sampled trial cannot be verified in full.")
@click.option(
    "--timeout", default=3600.0, show_default=True, metavar="SECONDS", help="Timeout for one trial."
)
@click.option("--seed", type=int, help="Random seed of the sample.")
@click.option("--jobs", type=int, help="Worker processes. Default: one per core.")
@options.allow_programs
@options.plugins
@options.format_
def verify(directory: str, format_: str, **arguments: Any) -> None:
    """Check that published boards follow from their records, and run a sample of the trials again."""
    from recbench.reporting.formats import replace_control_characters

    table = recbench.verify(directory, **arguments)
    if format_ == "table":
        for subject, status, reason in table.itertuples(index=False):
            click.echo(replace_control_characters(f"{status:7}  {subject}: {reason}"))
    else:
        options.print_table(table, format_)
    if failure_count := (table["status"] == "failed").sum():
        click.echo(f"{failure_count} checks failed.", err=True)
        raise SystemExit(1)
