"""Tracks: the boards that answer one question, and the choice of those that form the leaderboard."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from recbench.analysis.budget_grids import split_budget_grids
from recbench.analysis.results import get_plugin_name
from recbench.analysis.rows import Setting, group_rows
from recbench.analysis.trial_view import Trials, TrialView, create_view
from recbench.analysis.trials import (
    count_distinct,
    find_defended,
    get_setting,
    select_trials,
    split_by_defence,
)
from recbench.planning.budgets import BudgetUnit
from recbench.publishing.boards import (
    AnyBoard,
    Board,
    CostBoard,
    DefenceBoard,
    build_boards,
    build_cost_board,
    build_defence_boards,
    parse_first_budget,
)
from recbench.publishing.names import DisplayName, create_names
from recbench.reporting.formatting import format_defence_suffix


class GridKey(NamedTuple):
    """What the boards of a track share, and what its defended boards share with them."""

    dataset: str
    intent: str
    protocol: str
    unit: BudgetUnit

    @classmethod
    def from_setting(cls, setting: Setting) -> Self:
        """Return the key of a board with `setting`."""
        return cls(setting.dataset, setting.intent, setting.protocol, parse_first_budget(setting).unit)


@dataclass(frozen=True, eq=False)
class Track:
    """The boards of one dataset, intent, protocol and unit of budget, without a defence if there are such.

    Attributes:
        trials: The trials at all budgets.
        boards: The boards of each budget, in ascending order.
        defence_boards: The boards that compare defences in the same setting.
    """

    trials: TrialView
    boards: list[Board]
    defence_boards: list[DefenceBoard]

    @property
    def setting(self) -> Setting:
        """The setting of `ranking_board`."""
        return self.ranking_board.setting

    @cached_property
    def ranking_board(self) -> CostBoard | Board:
        """The board that ranks the recommenders. Its page is the track's page."""
        return build_cost_board(self.trials) or _select_largest(self.boards, "recommender")

    @cached_property
    def attacker_board(self) -> Board:
        """The board that ranks the attackers."""
        board = self.ranking_board
        return board if isinstance(board, Board) else _select_largest(self.boards, "attacker")

    @cached_property
    def comparable_boards(self) -> list[Board]:
        """If one budget's board ranks the recommenders, it and the other budgets' with the same attackers."""
        attackers = self.ranking_board.names.attackers.keys()
        boards = [
            board
            for board in self.boards
            if not board.common_set_index and board.names.attackers.keys() == attackers
        ]
        return boards if self.ranking_board in boards and len(boards) > 1 else []

    @property
    def page_link(self) -> str:
        """The URL of the track's page, relative to the site's root."""
        return f"{self.ranking_board.directory}index.html"


@dataclass(frozen=True)
class Catalogue:
    """All boards of a site.

    Attributes:
        main_tracks: The tracks of the leaderboard, with the front page's first.
        further_tracks: The other tracks.
    """

    boards: list[Board]
    defence_boards: list[DefenceBoard]
    main_tracks: list[Track]
    further_tracks: list[Track]

    @classmethod
    def from_results(cls, results: Trials) -> Self:
        """Build the boards of the results table, and group them into tracks."""
        trials = create_view(results)
        boards, defence_boards = build_boards(trials), build_defence_boards(trials)
        tracks = _build_tracks(trials, boards, defence_boards)
        return cls(boards, defence_boards, *_partition_tracks(tracks))

    @property
    def tracks(self) -> list[Track]:
        """The main tracks, followed by the further ones."""
        return self.main_tracks + self.further_tracks

    @property
    def all_boards(self) -> list[AnyBoard]:
        """Every board, track by track: the ranking, the comparisons of defences, and each budget's."""
        boards: list[AnyBoard] = []
        for track in self.tracks:
            boards += [
                track.ranking_board,
                *track.defence_boards,
                *self.boards_by_grid[GridKey.from_setting(track.setting)],
            ]
        return list(dict.fromkeys(boards))

    @cached_property
    def boards_by_grid(self) -> dict[GridKey, list[Board]]:
        """The boards that differ only in the defence, the budget's amount and the set of trials."""
        return group_rows(self.boards, lambda board: GridKey.from_setting(board.setting))

    @cached_property
    def tracks_by_grid(self) -> dict[GridKey, list[Track]]:
        """The tracks that differ only in the defence."""
        return group_rows(self.tracks, lambda track: GridKey.from_setting(track.setting))

    @cached_property
    def dataset_names(self) -> dict[str, DisplayName]:
        """The display name of each dataset."""
        return create_names("dataset", (board.setting.dataset for board in self.boards))

    @cached_property
    def intent_names(self) -> dict[str, DisplayName]:
        """The display name of each intent."""
        return create_names("intent", (board.setting.intent for board in self.boards))

    @cached_property
    def defence_names(self) -> dict[str, DisplayName]:
        """The display name of each defence."""
        return create_names("defence", filter(None, (board.setting.defence for board in self.boards)))

    def describe_defence(self, setting: Setting) -> str:
        """Return `, defended by NAME`, or an empty string if `setting` has no defence."""
        return format_defence_suffix(setting.defence and self.defence_names[setting.defence].text)

    @cached_property
    def recommender_order(self) -> list[str]:
        """The plugin name of each recommender, those of the main tracks first. It determines the colours."""
        labels = (label for track in self.tracks for label in sorted(set(track.trials["recommender"])))
        return list(dict.fromkeys(map(get_plugin_name, labels)))


def _build_tracks(trials: TrialView, boards: list[Board], defence_boards: list[DefenceBoard]) -> list[Track]:
    boards_by_key = group_rows(
        boards, lambda board: (GridKey.from_setting(board.setting), board.setting.defence)
    )
    defence_boards_by_key = group_rows(defence_boards, lambda board: GridKey.from_setting(board.setting))
    tracks = []
    for grid_trials in split_budget_grids(trials):
        undefended = select_trials(grid_trials, ~find_defended(grid_trials))
        for sweep in [undefended] if len(undefended) else split_by_defence(grid_trials).values():
            key = GridKey.from_setting(setting := get_setting(sweep))
            track_boards = sorted(boards_by_key[key, setting.defence], key=lambda board: board.budget.amount)
            tracks.append(Track(sweep, track_boards, defence_boards_by_key.get(key, [])))
    return tracks


def _partition_tracks(tracks: list[Track]) -> tuple[list[Track], list[Track]]:
    """Return the main and the further tracks. An intent is main or further on all of its datasets."""

    def get_question(track: Track) -> tuple[str, str, str, bool]:
        setting = track.setting
        return (
            setting.intent,
            setting.protocol_version,
            track.ranking_board.budget.threat,
            not setting.defence,
        )

    def get_priority(track: Track) -> tuple[bool, ...]:
        return (
            not track.setting.is_protocol_1,
            track.ranking_board.budget.threat == "poisoning",
            not track.setting.defence,
            count_distinct(track.trials, "recommender") > 1,
            isinstance(track.ranking_board, CostBoard),
        )

    def get_sort_key(track: Track) -> tuple[tuple[bool, ...], int, int, str, str]:
        recommender_count = count_distinct(track.trials, "recommender")
        return (
            get_priority(track),
            recommender_count,
            len(track.trials),
            track.setting.intent,
            track.setting.dataset,
        )

    questions = group_rows(sorted(tracks, key=get_sort_key, reverse=True), get_question).values()
    top_priority = max(map(get_priority, tracks))
    main_tracks, further_tracks = list[Track](), list[Track]()
    for group in questions:
        (main_tracks if get_priority(group[0]) == top_priority else further_tracks).extend(group)
    return main_tracks, further_tracks


def _select_largest(boards: list[Board], role: str) -> Board:
    """Select the board that compares the most plugins of `role`. Ties go to the median budget.

    A board that can rank is preferred to one that cannot, and a budget's main board to its other subsets.
    """

    def get_size(board: Board) -> tuple[bool, bool, bool, int, int]:
        count = count_distinct(board.trials, role)
        return board.seed_count > 1, count > 1, board.common_set_index == 0, count, len(board.trials)

    sizes = group_rows(boards, get_size)
    largest = sizes[max(sizes)]
    return largest[len(largest) // 2]
