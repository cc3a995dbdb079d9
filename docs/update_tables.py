"""Writes the tables that come from records into README.md and the pages of the manual.

A page marks a region with the path of a script, relative to the repository, and the name of a table:

    <!-- table: leaderboards/studies/oblivious_tables.py:claims -->
    <!-- end of table -->

The script's `create_tables()` returns a dict from each table's name to its Markdown.
"""

import contextlib
import re
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path

import click

ROOT = Path(__file__).parents[1]
MARKER = re.compile(r"^<!-- (?:table:|end of table)", re.MULTILINE)
REGION = re.compile(
    r"^(?P<start><!-- table: (?P<script>[^\s:]+):(?P<name>\S+) -->)\n"
    r"(?:(?!<!--).*\n)*"
    r"(?P<end><!-- end of table -->)",
    re.MULTILINE,
)


class TableSource:
    """Computes tables on demand, and runs each script once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._tables_by_script: dict[str, dict[str, str]] = {}
        self._used_tables: set[tuple[str, str]] = set()

    def get_table(self, script: str, name: str) -> str:
        """Return the Markdown of the table `name` of `script`."""
        if script not in self._tables_by_script:
            path = self._root / script
            if not path.is_file():
                raise click.UsageError(f"A marker names the script {script}, which does not exist.")
            with _prepend_import_path(path.parent):
                self._tables_by_script[script] = runpy.run_path(str(path))["create_tables"]()
        tables = self._tables_by_script[script]
        if name not in tables:
            raise click.UsageError(f"{script} has no table {name}. Its tables are {', '.join(tables)}.")
        self._used_tables.add((script, name))
        return tables[name].strip()

    def list_unused_tables(self) -> list[str]:
        """Return the tables that the scripts computed and that no marker requested."""
        return [
            f"{script}:{name}"
            for script, tables in self._tables_by_script.items()
            for name in tables
            if (script, name) not in self._used_tables
        ]


@contextlib.contextmanager
def _prepend_import_path(directory: Path) -> Iterator[None]:
    sys.path.insert(0, str(directory))
    try:
        yield
    finally:
        sys.path.remove(str(directory))


def render_page(page: Path, source: TableSource) -> str:
    """Return the text of `page` with the current table in each marked region."""
    text = page.read_text("utf-8")
    if len(MARKER.findall(text)) != 2 * len(REGION.findall(text)):
        raise click.UsageError(
            f"{page} has a malformed region. Expected the line <!-- table: SCRIPT:NAME -->, "
            "and later the line <!-- end of table -->."
        )
    return REGION.sub(
        lambda region: "\n\n".join(
            [region["start"], source.get_table(region["script"], region["name"]), region["end"]]
        ),
        text,
    )


@click.command()
@click.argument("pages", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--check", is_flag=True, help="Write nothing, and exit with status 1 if a page is out of date.")
def main(pages: tuple[Path, ...], check: bool) -> None:
    """Update the marked tables of PAGES, or by default those of README.md and of every page in docs/."""
    source = TableSource(ROOT)
    outdated_pages = []
    for page in pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        if (text := render_page(page, source)) == page.read_text("utf-8"):
            continue
        outdated_pages.append(str(page))
        if not check:
            page.write_text(text, "utf-8", newline="\n")
            click.echo(f"Updated {page}")
    if check and outdated_pages:
        raise click.ClickException(
            f"The tables of {', '.join(outdated_pages)} are out of date. Run python docs/update_tables.py."
        )
    if not pages and (unused_tables := source.list_unused_tables()):
        raise click.ClickException(
            f"No page shows {', '.join(unused_tables)}. Add a marker, or delete the table."
        )


if __name__ == "__main__":
    main()
