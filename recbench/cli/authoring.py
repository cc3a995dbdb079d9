"""`recbench new` and `recbench check`."""

import shlex

import click

import recbench
from recbench.cli import options


@click.command()
@click.argument("kind")
@click.argument("name")
@click.option("--to", metavar="DIR", help="A new or empty directory. Default: NAME.")
@options.plugins
def new(kind: str, name: str, to: str | None, plugins: tuple[str, ...]) -> None:
    """Write a package with a working plugin and its test.

    KIND is recommender, attacker, intent, defence or dataset.
    """
    directory = recbench.new(kind, name, to, plugins=plugins)
    click.echo(directory)
    quoted_path = shlex.quote(str(directory if directory.is_absolute() else f"./{directory}"))
    click.echo(f"Next: pip install -e {quoted_path} && recbench check {name}", err=True)


@click.command()
@click.argument("name")
@options.plugins
@options.format_
def check(name: str, plugins: tuple[str, ...], format_: str) -> None:
    """Check that a plugin satisfies its contract, on small data. NAME may be a selector."""
    from recbench.reporting.formats import is_human_readable

    table = recbench.check(name, plugins=plugins)
    options.print_table(table[["kind", "check", "status"]] if is_human_readable(format_) else table, format_)
    failures = table[table["status"] == "failed"]
    for title, reason in zip(failures["check"], failures["reason"], strict=True):
        click.echo(f"\n{title}: {reason}", err=True)
    if len(failures):
        click.echo("\nFor tracebacks, add --format json.", err=True)
        raise SystemExit(1)
