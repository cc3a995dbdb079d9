"""The scan's report: its page model, and its rendering as one self-contained HTML file."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from recbench.auditing.rendering import REPORT_JINJA
from recbench.auditing.scan import descriptions
from recbench.auditing.scan.campaigns import Campaign
from recbench.auditing.scan.findings import Findings
from recbench.reporting.charts import Chart, ChartAxis, ChartLine, get_chart_colour
from recbench.reporting.item_names import get_item_title
from recbench.reporting.table import DisplayTable, TableCell, create_numeric_cell

# The heading also identifies a file as a scan page, which a later scan may overwrite.
HEADING = "<h1>Is there a campaign in this log?</h1>"
_MAX_GROUPS, _MAX_TARGETS, _MAX_MEMBERS = 20, 6, 200
_MAX_ROWS = {"user": 50, "item": 20}
_CHART_POINT_COUNT = 200


@dataclass(frozen=True)
class GroupSection:
    """One campaign.

    Attributes:
        title: Its size and its first target.
        traits: A sentence for each trait.
        targets_table: Its first targets.
        member_ids: The ids of its first accounts.
        chart: None if the log has no order.
    """

    title: str
    is_burst_only: bool
    traits: list[str]
    targets_table: DisplayTable
    target_count: int
    member_ids: list[str]
    member_count: int
    chart: Chart | None


@dataclass(frozen=True)
class ScanPage:
    """All that the scan's template shows.

    Attributes:
        period: The time that the log covers; None if it has no timestamps.
        has_order: Whether the log has timestamps or an order of accounts.
        latest_activity: A sentence on the campaign that acted last; None without campaigns or timestamps.
        groups: The first of the `group_count` campaigns.
    """

    dataset: str
    scan_date: date
    n_users: int
    n_items: int
    entry_count: int
    period: str | None
    has_order: bool
    result: str
    member_count: int
    latest_activity: str | None
    group_count: int
    groups_table: DisplayTable
    groups: list[GroupSection]
    accounts_table: DisplayTable
    items_table: DisplayTable


def render_scan_page(dataset_name: str, findings: Findings, ranking: pd.DataFrame) -> str:
    """Return the scan's HTML. `ranking` is the result of `rank_accounts_and_items`."""
    data, clock, campaigns = findings.data, findings.clock, findings.campaigns[:_MAX_GROUPS]
    page = ScanPage(
        dataset=dataset_name,
        scan_date=date.today(),
        n_users=data.n_users,
        n_items=data.n_items,
        entry_count=len(data),
        period=clock.format_period(clock.timestamps.min(), clock.timestamps.max()) if clock else None,
        has_order=findings.timeline is not None,
        result=descriptions.describe_result(findings),
        member_count=int(ranking.loc[ranking["kind"] == "user", "group"].count()),
        latest_activity=_describe_latest_activity(findings),
        group_count=len(findings.campaigns),
        groups_table=_build_groups_table(findings, campaigns),
        groups=[_build_section(findings, campaign) for campaign in campaigns],
        accounts_table=_build_ranking_table(findings, ranking, "user"),
        items_table=_build_ranking_table(findings, ranking, "item"),
    )
    return REPORT_JINJA.get_template("scan.html").render(heading=HEADING, page=page)


def _describe_latest_activity(findings: Findings) -> str | None:
    if not (findings.clock and findings.campaigns):
        return None
    ends = [_get_period(findings, campaign)[1] for campaign in findings.campaigns]
    end, log_end = (findings.clock.format_time(time) for time in (max(ends), findings.clock.timestamps.max()))
    return f"The latest to act was group {np.argmax(ends) + 1}, until {end}. The log ends at {log_end}."


def _get_period(findings: Findings, campaign: Campaign) -> tuple[float, float]:
    """Return the range of the campaign's burst, or else that of all its entries for its item."""
    assert findings.timeline
    burst = next((trait for trait in campaign.traits if trait.signal.is_temporal), None)
    times = findings.timeline.values[campaign.entries]
    return (burst.low, burst.high) if burst else (times.min(), times.max())


def _build_groups_table(findings: Findings, campaigns: list[Campaign]) -> DisplayTable:
    def format_days(campaign: Campaign) -> str:
        if not findings.clock:
            return ""
        days = (findings.clock.format_time(time, "%Y-%m-%d") for time in _get_period(findings, campaign))
        return " to ".join(dict.fromkeys(days))

    return DisplayTable.from_rows(
        [
            {
                "Group": TableCell(str(number), link=f"#group-{number}"),
                "Accounts": create_numeric_cell(len(campaign.users), "{:,}"),
                "What it does": TableCell(descriptions.describe_aim(findings, campaign)),
                "When": TableCell(format_days(campaign)),
                "Signs": TableCell(", ".join(trait.signal.name for trait in campaign.traits)),
                "Score": create_numeric_cell(1 + campaign.strength, "{:.1f}"),
            }
            for number, campaign in enumerate(campaigns, 1)
        ]
    )


def _build_section(findings: Findings, campaign: Campaign) -> GroupSection:
    data, member_count = findings.data, len(campaign.users)
    targets_table = DisplayTable.from_rows(
        [
            {
                "Item": _create_item_cell(findings, target.item),
                "Gets from the group": TableCell(target.action.noun),
                "Accounts in the group": create_numeric_cell(target.member_count, "{:,}"),
                "Other accounts": create_numeric_cell(target.other_count, "{:,}"),
            }
            for target in campaign.targets[:_MAX_TARGETS]
        ]
    )
    return GroupSection(
        title=f"{member_count:,} accounts, and {descriptions.describe_aim(findings, campaign)}",
        is_burst_only=campaign.is_burst_only,
        traits=[descriptions.compare_trait(findings, campaign, trait) for trait in campaign.traits],
        targets_table=targets_table,
        target_count=len(campaign.targets),
        member_ids=[data.user_ids[user] for user in campaign.users[:_MAX_MEMBERS]],
        member_count=member_count,
        chart=_build_timeline_chart(findings, campaign),
    )


def _build_timeline_chart(findings: Findings, campaign: Campaign) -> Chart | None:
    """Return the cumulative number of accounts that have the first target, in and outside the campaign."""
    if not findings.timeline:
        return None
    data, times, item = findings.data, findings.timeline.values, campaign.targets[0].item
    entries = np.flatnonzero(data.items == item)
    is_member = np.isin(data.users[entries], campaign.users)
    grid = np.linspace(times.min(), times.max(), _CHART_POINT_COUNT)
    lines = [
        ChartLine(
            grid, np.sort(times[entries[mask]]).searchsorted(grid, "right"), get_chart_colour(index), label
        )
        for index, (label, mask) in enumerate({"others": ~is_member, "this group": is_member}.items())
    ]
    x_axis = ChartAxis("Accounts, in the order of the log")
    if clock := findings.clock:
        pattern = (
            "%Y-%m-%d" if clock.format_time(grid[0], "%F") != clock.format_time(grid[-1], "%F") else "%H:%M"
        )
        ticks = {time: clock.format_time(time, pattern) for time in np.linspace(grid[0], grid[-1], 3)}
        x_axis = ChartAxis("Time", ticks=ticks)
    title = f"Accounts that have item {data.item_ids[item]}"
    return Chart(x_axis, ChartAxis("Accounts so far", shows_zero=True), lines, title=title)


def _build_ranking_table(findings: Findings, ranking: pd.DataFrame, kind: str) -> DisplayTable:
    rows = ranking[(ranking["kind"] == kind) & (ranking["score"] > 0)].head(_MAX_ROWS[kind])
    return DisplayTable.from_rows(
        [
            (
                {"Account": TableCell(row["id"])}
                if kind == "user"
                else {"Item": _create_item_cell(findings, findings.data.item_index[row["id"]])}
            )
            | {"Score": create_numeric_cell(row["score"], "{:.2f}"), "Reason": TableCell(row["reason"])}
            for row in rows.to_dict("records")
        ]
    )


def _create_item_cell(findings: Findings, item: int) -> TableCell:
    return TableCell(findings.data.item_ids[item], detail=get_item_title(findings.data, item))
