"""The page model of the top-level `README.md`: a few tables and pictures that read well on a code host."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from recbench.analysis.rows import DefenceRow, group_rows
from recbench.publishing import descriptions, tables
from recbench.publishing.board_charts import ChartFile, build_main_chart
from recbench.publishing.boards import CostBoard, DefenceBoard
from recbench.publishing.indexes import build_track_index
from recbench.publishing.names import DisplayName, slugify
from recbench.publishing.tracks import Catalogue, Track
from recbench.reporting.columns import create_mean_effect_cell
from recbench.reporting.table import DisplayTable, TableCell

_MAX_RANKING_COUNT, _MAX_ROW_COUNT = 4, 15


@dataclass(frozen=True)
class OverviewTable:
    """A table under a heading, with sentences before and after it, and a picture."""

    heading: str
    introduction: str
    table: DisplayTable
    footnote: str = ""
    chart: ChartFile | None = None


@dataclass(frozen=True)
class Overview:
    """The top-level README.

    Attributes:
        intent: The intent of the front page, which `rankings` has for each dataset.
        definitions: What success and the net effect mean for that intent.
        further_tables: The front page's attackers and defences, and the conclusions of the other main tracks.
        further_intents: The intents of the further tracks, as a phrase.
    """

    trial_count: int
    intent: DisplayName
    definitions: str
    rankings: list[OverviewTable]
    further_tables: list[OverviewTable]
    further_intents: str

    @classmethod
    def from_catalogue(cls, catalogue: Catalogue, trial_count: int) -> Self:
        """Summarise the main tracks of `catalogue`."""
        front_track = catalogue.main_tracks[0]
        setting = front_track.setting
        shown = [track for track in catalogue.main_tracks if track.setting.intent == setting.intent][
            :_MAX_RANKING_COUNT
        ]
        further_tables = [_build_attackers(catalogue, front_track)]
        if defended_track := next((track for track in shown if track.defence_boards), None):
            further_tables.append(_build_defences(catalogue, defended_track.defence_boards[0]))
        if other_tracks := [track for track in catalogue.main_tracks if track not in shown]:
            index = build_track_index(catalogue, other_tracks[:_MAX_ROW_COUNT]).table
            further_tables.append(
                OverviewTable("Other leaderboards", "", index, _describe_truncation(len(other_tracks)))
            )
        intents = dict.fromkeys(
            catalogue.intent_names[track.setting.intent].text
            if track.ranking_board.budget.threat == "poisoning"
            else "shifted embeddings"
            for track in catalogue.further_tracks
        )
        return cls(
            trial_count,
            catalogue.intent_names[setting.intent],
            " ".join(descriptions.explain_ranking(front_track.ranking_board)),
            [_build_ranking(catalogue, track, shown) for track in shown],
            further_tables,
            descriptions.join_names(list(intents)) if intents else "",
        )


def _build_ranking(catalogue: Catalogue, track: Track, shown: list[Track]) -> OverviewTable:
    board, setting = track.ranking_board, track.setting
    if isinstance(board, CostBoard):
        content = tables.build_cost_table(board, lambda row: None)
    else:
        content = tables.build_robustness_table(board, lambda row: None)
    heading = _describe_dataset(catalogue, track)
    is_unique = [slugify(other.setting.dataset) for other in shown].count(slugify(setting.dataset)) == 1
    if chart := build_main_chart(track, catalogue.recommender_order):
        stem = slugify(setting.dataset) if is_unique else f"ranking-{shown.index(track) + 1}"
        chart = replace(chart, path=f"figures/{stem or 'ranking'}.svg")
    footnotes = [
        descriptions.describe_attacks(board),
        descriptions.describe_subset(board),
        f"Protocol: {setting.protocol}.",
    ]
    return OverviewTable(
        heading,
        descriptions.describe_track(track),
        content.table,
        " ".join(filter(None, footnotes)),
        chart,
    )


def _build_attackers(catalogue: Catalogue, track: Track) -> OverviewTable:
    board = track.attacker_board
    table = tables.build_attacker_table(board, lambda row: None, None).table
    sentences = [
        descriptions.describe_attackers(board),
        descriptions.describe_pooling(board),
        descriptions.describe_subset(board),
    ]
    return OverviewTable(
        f"Attackers on {_describe_dataset(catalogue, track)}",
        " ".join(filter(None, sentences)),
        DisplayTable(
            [
                replace(column, cells=column.cells[:_MAX_ROW_COUNT])
                for column in table.columns
                if column.header != "Divergence"
            ]
        ),
        _describe_truncation(len(board.attacker_rows)),
    )


def _build_defences(catalogue: Catalogue, board: DefenceBoard) -> OverviewTable:
    """Return a table with a row for each defence and a column for each recommender."""

    def get_sort_key(rows: list[DefenceRow]) -> tuple[bool, float]:
        """Put the undefended row first, and then the defences that remove the most on average."""
        shares = [
            row.effect_removed.value for row in rows if row.rank and math.isfinite(row.effect_removed.value)
        ]
        return rows[0].is_defended, -fmean(shares) if shares else math.inf

    rows_by_defence = sorted(group_rows(board.rows, lambda row: row.name).values(), key=get_sort_key)

    def create_effect_column(recommender: str) -> tables.Column[list[DefenceRow]]:
        def create_cell(rows: list[DefenceRow]) -> TableCell:
            row = next((row for row in rows if row.recommender == recommender), None)
            if row is None:
                return TableCell("not run")
            cell = create_mean_effect_cell(row)
            return replace(cell, is_bold=row.clearly_reduces_effect, note="no rank" * (row.rank is None))

        return tables.Column(board.names.recommenders[recommender].text, create_cell)

    columns: list[tables.Column[list[DefenceRow]]] = [
        tables.Column("Defence", lambda rows: board.names.defences[rows[0].name].create_cell()),
        *map(create_effect_column, board.names.recommenders),
    ]
    return OverviewTable(
        f"Defences on {catalogue.dataset_names[board.setting.dataset].text}",
        "Each cell is the net effect of the worst attack. "
        + (
            "It is bold where the defence clearly reduces that."
            if any(row.clearly_reduces_effect for row in board.rows)
            else descriptions.describe_defences(board, board.rows)
        ),
        tables.create_table(columns, rows_by_defence).table,
        descriptions.describe_attacks(board),
    )


def _describe_dataset(catalogue: Catalogue, track: Track) -> str:
    return catalogue.dataset_names[track.setting.dataset].text + catalogue.describe_defence(track.setting)


def _describe_truncation(row_count: int) -> str:
    return f"These are the first {_MAX_ROW_COUNT} of {row_count:,}." if row_count > _MAX_ROW_COUNT else ""
