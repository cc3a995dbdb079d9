"""`recbench list` and `recbench show`."""

import click

import recbench
from recbench.cli import options


@click.command("list")
@click.argument("kind", required=False)
@options.plugins
@options.format_
def list_plugins(kind: str | None, plugins: tuple[str, ...], format_: str) -> None:
    """List the plugins. KIND is recommender, attacker, intent, defence, dataset or suite."""
    options.print_table(recbench.list_plugins(kind, plugins=plugins), format_)


@click.command()
@click.argument("name")
@options.plugins
@options.format_
def show(name: str, plugins: tuple[str, ...], format_: str) -> None:
    """Describe a plugin and its parameters, or a suite and its settings."""
    from recbench.api.catalogue import PARAMETER_COLUMNS

    table = recbench.show(name, plugins=plugins)
    if format_ != "table":
        options.print_table(table, format_)
        return
    for _, rows in table.groupby(["kind", "provider"], sort=False):
        metadata = rows.iloc[0].dropna()
        paragraphs = [
            "{name} ({kind}, from {provider}): {summary}".format_map(metadata),
            metadata.get("details"),
        ]
        paragraphs += [
            f"{key.capitalize()}: {metadata[key]}"
            for key in ("declares", "revision", "citation")
            if metadata.get(key)
        ]
        click.echo("\n\n".join(filter(None, paragraphs)) + "\n")
        if "parameter" in metadata:
            options.print_table(rows[PARAMETER_COLUMNS], format_)
