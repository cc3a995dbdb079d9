"""The public function `scan`."""

from pathlib import Path

import pandas as pd

from recbench.api.reports import validate_report_path, write_report
from recbench.auditing.scan import descriptions
from recbench.auditing.scan.findings import scan_log
from recbench.auditing.scan.overlap import NEIGHBOUR_COUNT
from recbench.auditing.scan.page import HEADING, render_scan_page
from recbench.auditing.scan.ranking import rank_accounts_and_items
from recbench.contracts.defence import Defence
from recbench.planning.datasets import load_dataset
from recbench.registry.datasets import resolve_dataset
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.registry.selectors import Selector, resolve_selector


def scan(
    dataset: Selector,
    *,
    to: str | Path | None = "scan.html",
    columns: str | None = None,
    plugins: PluginFiles = (),
) -> pd.DataFrame:
    """Rank the accounts and the items of a log by how much they look like a campaign, and write a report.

    The scan needs no labels and no model. It reads all rows, whatever split the dataset has.

    Args:
        dataset: A selector, a path, a `Dataset` class or instance, a DataFrame or a sparse matrix.
        to: The path of the HTML report, or None for no report.
        columns: The user, item, rating and timestamp columns, for a table that does not set them itself.
        plugins: Python files that define additional plugins.

    Returns:
        A row for every user and then for every item, each by descending score, with the columns `kind`, `id`,
        `score`, `group` and `reason`. `attrs["summary"]` counts the groups, and `attrs["groups"]` has a
        description of each.

    Raises:
        InputError: The dataset is unknown or cannot be read, or `to` cannot be written.
    """
    if to is not None:
        validate_report_path(Path(to), HEADING)
    registry = discover_plugins(plugins)
    spec = resolve_dataset(registry, dataset, columns)
    overlap_detector = resolve_selector(registry, Defence, f"overlap:neighbours={NEIGHBOUR_COUNT}").build()
    findings = scan_log(load_dataset(spec), overlap_detector)
    ranking = rank_accounts_and_items(findings)
    if to is not None:
        # The label's parameters can hold paths, and the page is meant to be shared.
        write_report(Path(to), render_scan_page(spec.label.partition(":")[0], findings, ranking), HEADING)
    ranking.attrs["summary"] = descriptions.describe_result(findings)
    ranking.attrs["groups"] = [
        descriptions.describe_campaign(findings, number, campaign)
        for number, campaign in enumerate(findings.campaigns, 1)
    ]
    return ranking
