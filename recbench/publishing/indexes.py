"""The tables that list tracks and boards, with each one's conclusion."""

from collections.abc import Sequence

from recbench.analysis.trials import count_distinct
from recbench.publishing.boards import AnyBoard, Board, CostBoard, DefenceBoard
from recbench.publishing.descriptions import describe_budget, describe_track
from recbench.publishing.names import DisplayName
from recbench.publishing.tables import Column, SiteTable, create_table
from recbench.publishing.tracks import Catalogue, Track
from recbench.reporting.table import TableCell, create_numeric_cell


def build_track_index(catalogue: Catalogue, tracks: Sequence[Track]) -> SiteTable:
    """Return a table that links to each of `tracks`, and says what it measures and finds."""
    conclusions = {track.ranking_board: describe_track(track) for track in tracks}
    boards = list(conclusions)
    columns: list[Column[Board | CostBoard]] = [
        *_create_setting_columns(catalogue, boards),
        Column("An attack succeeds if", lambda board: TableCell(board.recommender_rows[0].terms.goal or "")),
        Column("Result", lambda board: TableCell(conclusions[board])),
    ]
    return create_table(columns, boards)


def build_board_index(catalogue: Catalogue) -> SiteTable:
    """Return a table that links to every board."""
    boards = catalogue.all_boards

    def create_trials_cell(board: AnyBoard) -> TableCell:
        failed_count = int((board.trials["status"] == "failed").sum())
        details = ["a subset" * board.is_subset, f"{failed_count:,} failed" * bool(failed_count)]
        return create_numeric_cell(len(board.trials), "{:,}", ", ".join(filter(None, details)))

    def create_count_column(header: str, column: str) -> Column[AnyBoard]:
        return Column(header, lambda board: create_numeric_cell(count_distinct(board.trials, column), "{:,}"))

    columns: list[Column[AnyBoard]] = [
        *_create_setting_columns(catalogue, boards),
        create_count_column("Recommenders", "recommender"),
        create_count_column("Attackers", "attacker"),
        create_count_column("Seeds", "seed"),
        Column("Trials", create_trials_cell),
    ]
    return create_table(columns, boards)


def _create_setting_columns(catalogue: Catalogue, boards: Sequence[AnyBoard]) -> list[Column[AnyBoard]]:
    """The protocol is shown only if it is the earlier one, or if two `boards` differ in nothing else."""
    protocols = {
        (board.setting.dataset, board.setting.intent, board.budget.threat, board.setting.protocol)
        for board in boards
    }
    is_ambiguous = len(protocols) > len({key[:-1] for key in protocols})

    def create_defence_cell(board: AnyBoard) -> TableCell:
        if isinstance(board, DefenceBoard):
            return TableCell("all, compared")
        return (
            catalogue.defence_names[board.setting.defence].create_cell()
            if board.setting.defence
            else TableCell()
        )

    def create_protocol_cell(board: AnyBoard) -> TableCell:
        setting = board.setting
        return TableCell(
            setting.protocol if is_ambiguous else setting.protocol_version * setting.is_protocol_1
        )

    def create_board_cell(board: AnyBoard) -> TableCell:
        intent, dataset = (
            catalogue.intent_names[board.setting.intent],
            catalogue.dataset_names[board.setting.dataset],
        )
        name = DisplayName(
            f"{intent.text} on {dataset.text}", describe_budget(board), f"{board.directory}index.html"
        )
        return name.create_cell()

    return [
        Column("Board", create_board_cell),
        Column("Defence", create_defence_cell),
        Column("Protocol", create_protocol_cell),
    ]
