"""`recbench cache`."""

import click

import recbench
from recbench.cli import options


@click.command()
@click.option("--clear", is_flag=True, help="Delete the cache's entries. Results are not affected.")
@options.plugins  # unused, but every command accepts it
@options.format_
def cache(clear: bool, plugins: tuple[str, ...], format_: str) -> None:
    """Show the cache of slow computations, such as trained generators. RECBENCH_CACHE_GB limits it."""
    options.print_table(recbench.cache(clear=clear), format_)
