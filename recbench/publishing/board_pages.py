"""The page models of boards: all that their HTML and Markdown templates show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from recbench.analysis.rows import NO_DEFENCE, Setting
from recbench.analysis.trials import count_distinct, get_intent_terms
from recbench.planning.budgets import BudgetUnit
from recbench.publishing.board_charts import build_main_chart
from recbench.publishing.boards import AnyBoard, Board, DefenceBoard, parse_first_budget
from recbench.publishing.descriptions import (
    describe_budget,
    describe_effect,
    describe_success,
    describe_track,
)
from recbench.publishing.indexes import build_track_index
from recbench.publishing.names import DisplayName
from recbench.publishing.navigation import Coordinates, Link, TabRow, build_switcher
from recbench.publishing.sections import Panel, Section, SectionBuilder, build_detection_section
from recbench.publishing.tracks import Catalogue, GridKey, Track
from recbench.reporting.wrapping import format_count
from recbench.storage.header import RecordHeader

_TRACK_AXES = ("Attack", "Dataset", "Intent", "Protocol", "Defence")
_BOARD_AXES = ("Defence", "Budget", "Trials")
_UNIT_LABELS = {
    BudgetUnit.PERCENT_OF_USERS: "fake users",
    BudgetUnit.USERS: "fake users (by number)",
    BudgetUnit.RELATIVE_NORM: "shifted embeddings",
    BudgetUnit.L2_NORM: "shifted embeddings (by L2 norm)",
}


@dataclass(frozen=True)
class BoardPage:
    """The page of a board, which may also show other boards of its track.

    Attributes:
        directory: The board's directory.
        title: The setting, which is the heading unless the page is a leaderboard's.
        conditions: The threat, the budgets and the defence, as a phrase.
        intent_summary: What the attacker wants, or an empty string if the intent defines its success.
        parent: The link to the page of the board's track, if that is another page.
        is_leaderboard: Whether it is the page of a main track.
    """

    directory: str
    title: str
    intent: DisplayName
    dataset: DisplayName
    conditions: str
    intent_summary: str
    switcher: list[TabRow]
    sections: list[Section]
    parent: Link | None = None
    is_leaderboard: bool = False


@dataclass(frozen=True)
class PageBuilder:
    """Builds the pages of the boards in `catalogue`, whose trials are in `records_by_key`."""

    catalogue: Catalogue
    records_by_key: Mapping[str, RecordHeader]

    def iterate_pages(self) -> Iterator[BoardPage]:
        """Yield the page of each board. The first one is also the site's front page."""
        tracks = self.catalogue.tracks
        yield from map(self._build_track_page, tracks)
        ranking_boards = {track.ranking_board for track in tracks}
        yield from (
            self._build_budget_page(board) for board in self.catalogue.boards if board not in ranking_boards
        )
        yield from map(self._build_defence_page, self.catalogue.defence_boards)

    def list_navigation_links(self) -> list[Link]:
        """Return the links to the kinds of result that the site has."""
        front_track = self.catalogue.main_tracks[0]
        links = [Link("Leaderboard", "index.html"), Link("Attackers", "index.html#attackers")]
        if track := next((track for track in self.catalogue.tracks if track.defence_boards), None):
            links.append(
                Link("Defences", f"{'index.html' if track is front_track else track.page_link}#defences")
            )
        if self.catalogue.further_tracks:
            links.append(Link("Further tracks", "index.html#tracks"))
        return links

    @cached_property
    def _sections(self) -> SectionBuilder:
        return SectionBuilder(self.catalogue, self.records_by_key)

    @cached_property
    def _further_tracks_section(self) -> Section:
        index = build_track_index(self.catalogue, self.catalogue.further_tracks)
        introduction = "These have other goals, threats or protocols, and cannot be compared with the above."
        return Section("tracks", "Further tracks", [introduction], [Panel("Further tracks", index)])

    def _build_track_page(self, track: Track) -> BoardPage:
        board, is_main = track.ranking_board, track in self.catalogue.main_tracks
        siblings = self.catalogue.main_tracks if is_main else self.catalogue.further_tracks
        switcher = self._build_track_switcher(track, siblings)
        budget_switcher = self._build_board_switcher(track.attacker_board, track.boards)
        attackers = self._sections.build_attackers(track.attacker_board)
        if isinstance(board, Board):
            switcher += budget_switcher
        else:
            attackers = replace(
                attackers,
                switcher=self._build_track_switcher(track, siblings, "#attackers")
                + _link_to_attackers(budget_switcher),
            )
        chart = build_main_chart(track, self.catalogue.recommender_order)
        recommenders = self._sections.build_recommenders(board, chart)
        sections = [replace(recommenders, conclusion=describe_track(track)), attackers]
        if track.defence_boards:
            defences = self._sections.build_defences(track.defence_boards)
            detection_links = [
                Link(
                    f"Each defence against each attacker at {other.setting.budget}",
                    f"{other.directory}index.html#detection",
                )
                for other in track.defence_boards
            ]
            defended_siblings = [other for other in siblings if other.defence_boards]
            defences_switcher = self._build_track_switcher(track, defended_siblings, "#defences")
            sections.append(
                replace(defences, switcher=defences_switcher, links=defences.links + detection_links)
            )
        if is_main and self.catalogue.further_tracks:
            sections.append(self._further_tracks_section)
        page = self._create_page(board, switcher, sections)
        return replace(page, parent=None, is_leaderboard=is_main)

    def _build_budget_page(self, board: Board) -> BoardPage:
        switcher = self._build_board_switcher(
            board, self.catalogue.boards_by_grid[GridKey.from_setting(board.setting)]
        )
        attackers = self._sections.build_attackers(board)
        budget_rows = _link_to_attackers([row for row in switcher if row.title == "Budget"])
        # The first section has already described a subset.
        attackers = replace(attackers, introduction=attackers.introduction[:1], switcher=budget_rows)
        sections = [self._sections.build_recommenders(board), attackers]
        return self._create_page(board, switcher, sections)

    def _build_defence_page(self, board: DefenceBoard) -> BoardPage:
        defences, terms = self._sections.build_defences([board]), board.rows[0].terms
        introduction = [
            describe_success(terms),
            describe_effect(board.setting, terms),
            *defences.introduction,
        ]
        defences = replace(
            defences, introduction=introduction, footnotes=[f"Protocol: {board.setting.protocol}."]
        )
        page = self._create_page(board, [], [defences, build_detection_section(board)])
        return replace(page, title=f"Defences against {page.title}")

    def _create_page(self, board: AnyBoard, switcher: list[TabRow], sections: list[Section]) -> BoardPage:
        setting, catalogue = board.setting, self.catalogue
        intent, dataset = catalogue.intent_names[setting.intent], catalogue.dataset_names[setting.dataset]
        conditions = describe_budget(board) + catalogue.describe_defence(setting)
        title = f"{intent.text} on {dataset.text}, with {conditions}"
        if isinstance(board, Board) and board.common_set_index:
            title += f" (subset {board.common_set_index})"
        metadata = self.records_by_key[board.trials["key"][0]].about.get("intent")
        tracks = catalogue.tracks_by_grid[GridKey.from_setting(setting)]
        track = next((track for track in tracks if track.setting.defence == setting.defence), tracks[0])
        parent = Link(f"All results for {intent.text} on {dataset.text}", track.page_link)
        return BoardPage(
            board.directory,
            title,
            intent,
            dataset,
            conditions,
            metadata.summary if metadata and not get_intent_terms(board.trials).goal else "",
            switcher,
            sections,
            parent,
        )

    def _build_track_switcher(
        self, track: Track, siblings: Sequence[Track], fragment: str = ""
    ) -> list[TabRow]:
        def get_coordinates(setting: Setting) -> Coordinates:
            return (
                _UNIT_LABELS[parse_first_budget(setting).unit],
                self.catalogue.dataset_names[setting.dataset].text,
                self.catalogue.intent_names[setting.intent].text,
                setting.protocol,
                self._get_defence_label(setting),
            )

        urls = {get_coordinates(other.setting): other.page_link + fragment for other in siblings}
        return build_switcher(_TRACK_AXES, urls, get_coordinates(track.setting))

    def _build_board_switcher(self, board: Board, siblings: Sequence[Board]) -> list[TabRow]:
        def get_coordinates(other: Board) -> Coordinates:
            return self._get_defence_label(other.setting), other.setting.budget, _describe_trial_set(other)

        urls = {get_coordinates(other): f"{other.directory}index.html" for other in siblings}
        return build_switcher(_BOARD_AXES, urls, get_coordinates(board))

    def _get_defence_label(self, setting: Setting) -> str:
        return self.catalogue.defence_names[setting.defence].text if setting.defence else NO_DEFENCE


def _link_to_attackers(rows: list[TabRow]) -> list[TabRow]:
    return [TabRow(row.title, [tab._replace(url=f"{tab.url}#attackers") for tab in row.tabs]) for row in rows]


def _describe_trial_set(board: Board) -> str:
    """Return the label of a tab that tells `board` from the other common sets of its setting."""
    if not board.is_subset:
        return "all"
    recommenders, attackers = (
        format_count(count_distinct(board.trials, role), role) for role in ("recommender", "attacker")
    )
    name = f"subset {board.common_set_index}" if board.common_set_index else "main board"
    return f"{name}: {recommenders} under {attackers} on {format_count(board.seed_count, 'seed')}"
