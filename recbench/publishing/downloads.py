"""The CSV and LaTeX files of each board."""

from typing import Any

from recbench.analysis.frames import create_frame
from recbench.publishing.boards import AnyBoard, Board, CostBoard, DefenceBoard
from recbench.publishing.descriptions import describe_subset
from recbench.publishing.navigation import Link
from recbench.reporting.formats import render_dataframe
from recbench.reporting.layout import BoardKind, render_latex_board

_CSV_DECIMALS = 6


def render_downloads(board: AnyBoard) -> dict[str, str]:
    """Return the text of each file by its path. A subset says so in a CSV column and in each caption."""
    files, subset = {}, describe_subset(board)
    for kind, rows in _get_rows_by_kind(board).items():
        frame = create_frame(rows, _CSV_DECIMALS)
        stem = _get_stem(board, kind)
        files[f"{stem}.csv"] = (
            render_dataframe(frame.assign(subset=subset) if subset else frame, "csv") + "\n"
        )
        files[f"{stem}.tex"] = render_latex_board(rows, kind, subset) + "\n"
    return files


def list_download_links(board: AnyBoard, kind: BoardKind) -> list[Link]:
    """Return the links to the files of `board` that hold its rows of `kind`."""
    return [Link("CSV", f"{_get_stem(board, kind)}.csv"), Link("LaTeX", f"{_get_stem(board, kind)}.tex")]


def _get_stem(board: AnyBoard, kind: BoardKind) -> str:
    """A saved file loses its directory, so the name tells a further subset from the main board."""
    index = board.common_set_index if isinstance(board, Board) else 0
    return f"{board.directory}{kind}-subset-{index}" if index else f"{board.directory}{kind}"


def _get_rows_by_kind(board: AnyBoard) -> dict[BoardKind, list[Any]]:
    match board:
        case Board():
            return {"success": board.pair_rows, "robustness": board.recommender_rows}
        case CostBoard():
            return {"cost": board.recommender_rows}
        case DefenceBoard():
            return {"defence": board.rows, "detection": board.detection_rows}
