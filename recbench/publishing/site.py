"""Rendering of every published file except the records. The same records give the same text."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import matplotlib
import pandas as pd

from recbench.data import compute_hash
from recbench.publishing.board_charts import ChartFile
from recbench.publishing.board_pages import PageBuilder
from recbench.publishing.downloads import render_downloads
from recbench.publishing.indexes import build_board_index
from recbench.publishing.manifest import MANIFEST, RECBENCH_VERSION, Manifest
from recbench.publishing.overview import Overview
from recbench.publishing.provenance import Provenance
from recbench.publishing.rendering import JINJA, TEMPLATE_DIRECTORY
from recbench.publishing.reproduction import format_suite
from recbench.publishing.tracks import Catalogue
from recbench.reporting.svg import render_svg
from recbench.storage.header import RecordHeader
from recbench.storage.record import FORMAT_VERSION

MATPLOTLIB_VERSION = matplotlib.__version__


@dataclass(frozen=True)
class SiteInfo:
    """What all pages share: the title, the footer's note, and the navigation's further URLs by their text."""

    title: str
    note: str
    links: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        """Return the settings of a published directory."""
        return cls(manifest.title, manifest.note, manifest.links)


def render_site_files(
    records: list[RecordHeader],
    results: pd.DataFrame,
    site: SiteInfo,
    matplotlib_version: str = MATPLOTLIB_VERSION,
) -> dict[str, str]:
    """Render the pages, tables, charts, suite and manifest of `records`.

    Args:
        records: The headers of the records to publish.
        results: Their results table.
        site: The title, note and links.
        matplotlib_version: The version to record in the manifest. If it is not the installed one, the
            charts cannot be reproduced, and their text is empty.

    Returns:
        The text of each file, by its path from the site's root. The manifest lists the other files.
    """
    catalogue, provenance = Catalogue.from_results(results), Provenance.from_records(records)
    records_by_key = {record.key: record for record in records}
    can_draw = matplotlib_version == MATPLOTLIB_VERSION
    builder = PageBuilder(catalogue, records_by_key)
    navigation = builder.list_navigation_links()

    def render_page(template: str, path: str, **context: object) -> dict[str, str]:
        root = "../" * path.count("/")
        return {
            path: JINJA.get_template(template).render(
                site=site, navigation=navigation, path=path, root=root, **context
            )
        }

    files = _render_overview(catalogue, site, len(records), can_draw)
    for page in builder.iterate_pages():
        if "index.html" not in files:
            files |= render_page("board.html", "index.html", page=page)
        files |= render_page("board.html", f"{page.directory}index.html", page=page)
        files |= render_page("board.md", f"{page.directory}README.md", page=page)
        files |= _render_charts(
            (panel.chart for section in page.sections for panel in section.panels), can_draw
        )
    for board in catalogue.all_boards:
        files |= render_downloads(board)
    files |= render_page("boards.html", "boards.html", content=build_board_index(catalogue))
    files |= render_page("method.html", "method.html", trial_count=len(records), provenance=provenance)
    files |= render_page("plugins.html", "plugins.html", page=provenance)
    files["site.css"] = _read_asset("common.css") + _read_asset("site.css")
    files["site.js"] = _read_asset("site.js")
    files["suite.toml"] = format_suite(records)
    manifest = {
        "format": FORMAT_VERSION,
        "published_by": RECBENCH_VERSION,
        "matplotlib": matplotlib_version,
        "title": site.title,
        "note": site.note,
        "links": dict(site.links),
        "trials": len(records),
        "keys": compute_hash(sorted(records_by_key)),
        **provenance.to_manifest_fields(),
        "files": sorted(files),
    }
    return files | {MANIFEST: json.dumps(manifest, indent=1) + "\n"}


def render_overview_files(
    records: list[RecordHeader],
    results: pd.DataFrame,
    site: SiteInfo,
    matplotlib_version: str = MATPLOTLIB_VERSION,
) -> dict[str, str]:
    """Render only `README.md` and its pictures in `figures/`, exactly as `render_site_files` does."""
    can_draw = matplotlib_version == MATPLOTLIB_VERSION
    return _render_overview(Catalogue.from_results(results), site, len(records), can_draw)


def _render_overview(
    catalogue: Catalogue, site: SiteInfo, trial_count: int, can_draw: bool
) -> dict[str, str]:
    page = Overview.from_catalogue(catalogue, trial_count)
    readme = JINJA.get_template("overview.md").render(site=site, page=page)
    return {"README.md": readme} | _render_charts((ranking.chart for ranking in page.rankings), can_draw)


def _render_charts(charts: Iterable[ChartFile | None], can_draw: bool) -> dict[str, str]:
    return {file.path: render_svg(file.chart, file.height) if can_draw else "" for file in charts if file}


def _read_asset(name: str) -> str:
    return (TEMPLATE_DIRECTORY / name).read_text("utf-8")
