"""The sections that board pages consist of: recommenders, attackers and defences."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from recbench.analysis.rows import (
    NO_DEFENCE,
    CostRow,
    DefenceRow,
    OutcomeSummary,
    RobustnessRow,
    SuccessRow,
    group_rows,
)
from recbench.analysis.trial_view import TrialView
from recbench.analysis.trials import select_by_label, split_by_defence, split_trials
from recbench.metrics.intervals import Estimate
from recbench.publishing import descriptions, tables
from recbench.publishing.board_charts import ChartFile, build_accuracy_chart
from recbench.publishing.boards import AnyBoard, Board, CostBoard, DefenceBoard
from recbench.publishing.dialogs import Dialog, DialogCollector
from recbench.publishing.downloads import list_download_links
from recbench.publishing.names import DisplayName
from recbench.publishing.navigation import Link, TabRow
from recbench.publishing.tables import SiteTable
from recbench.publishing.tracks import Catalogue, GridKey
from recbench.reporting.columns import (
    create_accuracy_change_cell,
    create_mean_effect_cell,
    create_own_effect_cell,
    create_removed_effect_cell,
    create_worst_effect_cell,
)
from recbench.reporting.formatting import (
    create_cost_cell,
    create_effect_cell,
    create_rate_cell,
    describe_excluded_victims,
    format_number,
)
from recbench.reporting.layout import BoardKind
from recbench.storage.header import RecordHeader

_BAND_RECALL = "Recall on items as popular as the targets"


@dataclass(frozen=True)
class Panel:
    """A table, with what is shown around it.

    Attributes:
        label: The table's accessible name. It is also the summary of a collapsed panel.
        heading: The recommender that the table is about.
        conclusion: A sentence above the table.
        has_filter: Whether a long table gets a search field.
    """

    label: str
    content: SiteTable
    heading: DisplayName | None = None
    conclusion: str = ""
    chart: ChartFile | None = None
    is_collapsed: bool = False
    has_filter: bool = True


@dataclass(frozen=True)
class Section:
    """A part of a page.

    Attributes:
        element_id: The HTML id, which the navigation links to.
        introduction: Sentences above the panels.
        conclusion: What the tables show, in a sentence.
        footnotes: Sentences under the first panel.
        links: The downloads, and further pages.
    """

    element_id: str
    heading: str
    introduction: list[str]
    panels: list[Panel]
    conclusion: str = ""
    footnotes: list[str] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    dialogs: list[Dialog] = field(default_factory=list)
    switcher: list[TabRow] = field(default_factory=list)

    @property
    def definitions(self) -> dict[str, str]:
        """The definition of each column of the section's tables, by its header."""
        return {header: text for panel in self.panels for header, text in panel.content.definitions.items()}


@dataclass(frozen=True)
class SectionBuilder:
    """Builds the sections of the boards in `catalogue`, whose trials are in `records_by_key`."""

    catalogue: Catalogue
    records_by_key: Mapping[str, RecordHeader]

    def build_recommenders(self, board: Board | CostBoard, chart: ChartFile | None = None) -> Section:
        """Return the ranking of the recommenders, with `chart` beside it."""
        collector = DialogCollector(board.directory, self.records_by_key)
        trials_by_recommender = split_trials(board.trials, "recommender")
        further_panels = []
        if isinstance(board, CostBoard):

            def add_row_dialog(row: CostRow) -> str:
                title = f"The worst attack on {board.names.recommenders[row.name].text}"
                trials, links = trials_by_recommender[row.name], self._list_board_links(row)
                return collector.add_dialog(
                    title,
                    _list_cost_facts(board, row),
                    trials,
                    "cost",
                    board_links=links,
                    grid=_list_averaged_budgets(row),
                )

            def add_point_dialog(row: CostRow, index: int) -> str:
                name = board.names.recommenders[row.name].text
                return self._add_point_dialog(
                    collector, board, name, trials_by_recommender[row.name], row, index
                )

            content = tables.build_cost_table(board, add_row_dialog)
            curves = tables.build_curve_table(
                board.recommender_rows, "Recommender", board.names.recommenders, add_point_dialog
            )
            accuracy_chart = build_accuracy_chart(board, self.catalogue.recommender_order)
            label = "The worst attack at each budget" + (", and against accuracy" if accuracy_chart else "")
            further_panels.append(
                Panel(label, curves, chart=accuracy_chart, is_collapsed=True, has_filter=False)
            )
        else:

            def add_worst_case_dialog(row: RobustnessRow) -> str:
                title = f"The worst attack on {board.names.recommenders[row.name].text}"
                facts = _list_robustness_facts(board, row)
                return collector.add_dialog(title, facts, trials_by_recommender[row.name], "robustness")

            content = tables.build_robustness_table(board, add_worst_case_dialog)
        return Section(
            "recommenders",
            "Recommenders",
            [*descriptions.explain_ranking(board), descriptions.describe_subset(board)],
            [Panel("Recommenders", content, chart=chart, has_filter=chart is None), *further_panels],
            descriptions.describe_recommenders(board),
            [descriptions.describe_attacks(board), f"Protocol: {board.setting.protocol}."],
            list_download_links(board, "cost" if isinstance(board, CostBoard) else "robustness"),
            collector.dialogs,
        )

    def build_attackers(self, board: Board) -> Section:
        """Return the ranking of the attackers, with their effect on each recommender."""
        collector = DialogCollector(board.directory, self.records_by_key)
        trials_by_attacker = split_trials(board.trials, "attacker")

        @cache
        def split_attacker_trials(attacker: str) -> dict[str, TrialView]:
            return split_trials(trials_by_attacker[attacker], "recommender")

        def add_pooled_dialog(row: SuccessRow) -> str:
            title = f"{board.names.attackers[row.attacker].text} on all recommenders"
            return collector.add_dialog(
                title, _list_attack_facts(row), trials_by_attacker[row.attacker], "success"
            )

        def add_pair_dialog(row: SuccessRow) -> str:
            attacker, victim = board.names.attackers[row.attacker], board.names.recommenders[row.recommender]
            title = f"{attacker.text} on {victim.text}"
            trials = split_attacker_trials(row.attacker)[row.recommender]
            return collector.add_dialog(title, _list_attack_facts(row), trials, "success", lists_trials=True)

        content = tables.build_attacker_table(board, add_pooled_dialog, add_pair_dialog)
        return Section(
            "attackers",
            "Attackers",
            [descriptions.describe_pooling(board), descriptions.describe_subset(board)],
            [Panel("Attackers", content)],
            descriptions.describe_attackers(board),
            links=list_download_links(board, "success"),
            dialogs=collector.dialogs,
        )

    def build_defences(self, boards: Sequence[DefenceBoard]) -> Section:
        """Return a ranking of the defences of each recommender on `boards`, which differ only in the grid."""
        introduction = [
            "Each defence is ranked by the worst attack on the defended recommender. It has a rank only if "
            "one of those attacks knew the defence."
        ]
        panels, links, dialogs = list[Panel](), list[Link](), list[Dialog]()
        for board in boards:
            collector = DialogCollector(board.directory, self.records_by_key)
            for recommender, trials in split_trials(board.trials, "recommender").items():
                panels += self._build_defence_panels(board, collector, recommender, trials)
            dialogs += collector.dialogs
            suffix = f" at {board.setting.budget}" if len(boards) > 1 else ""
            links += [
                link._replace(text=link.text + suffix) for link in list_download_links(board, "defence")
            ]
        return Section("defences", "Defences", introduction, panels, links=links, dialogs=dialogs)

    def _build_defence_panels(
        self, board: DefenceBoard, collector: DialogCollector, recommender: str, trials: TrialView
    ) -> Iterator[Panel]:
        rows = [row for row in board.rows if row.recommender == recommender]
        name, trials_by_defence = board.names.recommenders[recommender], split_by_defence(trials)
        undefended_kind: BoardKind = "cost" if board.budget.threat == "poisoning" else "robustness"

        def describe_system(row: DefenceRow) -> str:
            return f"{name.text} with {board.names.defences[row.name].text}"

        def add_row_dialog(row: DefenceRow) -> str:
            # The share of the effect that a defence removes needs the undefended trials too.
            parts = [part for label, part in trials_by_defence.items() if label in (row.name, NO_DEFENCE)]
            return collector.add_dialog(
                f"The worst attack on {describe_system(row)}",
                _list_cost_facts(board, row) | _list_defence_facts(board, row),
                TrialView.concatenate(parts),
                "defence" if row.is_defended else undefended_kind,
                board_links=self._list_board_links(row),
                grid=_list_averaged_budgets(row),
            )

        def add_point_dialog(row: DefenceRow, index: int) -> str:
            return self._add_point_dialog(
                collector, board, describe_system(row), trials_by_defence[row.name], row, index
            )

        content = tables.build_defence_table(board, rows, add_row_dialog)
        conclusion = (
            f"{descriptions.describe_defences(board, rows)} {descriptions.describe_attacks(board, trials)}"
        )
        yield Panel(f"Defences of {name.text}", content, name, conclusion, has_filter=False)
        if len(rows[0].curve) > 1:
            curves = tables.build_curve_table(rows, "Defence", board.names.defences, add_point_dialog)
            yield Panel(
                f"The worst attack on {name.text} at each budget", curves, is_collapsed=True, has_filter=False
            )

    def _add_point_dialog(
        self,
        collector: DialogCollector,
        board: CostBoard | DefenceBoard,
        system: str,
        trials: TrialView,
        row: CostRow,
        index: int,
    ) -> str:
        """Add the dialog of point `index` of the curve of `row`. `system` names the row."""
        point = row.curve[index]
        effect = Estimate(point.net_effect, point.effect_low, point.effect_high)
        facts = {
            "Net effect": create_effect_cell(effect, row.terms).full_text,
            "Worst attacker": _get_attacker_name(board, point.worst_attacker),
            "Highest success rate": format_number(point.success_rate, "{:.0%}"),
        }
        return collector.add_dialog(
            f"The worst attack on {system} at {point.budget}",
            facts,
            select_by_label(trials, "budget", [point.budget]),
            "robustness",
            board_links=[link for link in self._list_board_links(row) if link.text == point.budget],
        )

    def _list_board_links(self, row: CostRow) -> list[Link]:
        """Link to the board of each budget that lists trials of the recommender and defence of `row`."""
        defence = None if row.setting.defence == NO_DEFENCE else row.setting.defence
        urls: dict[str, str] = {}
        for board in self.catalogue.boards_by_grid[GridKey.from_setting(row.setting)]:
            if board.setting.defence == defence and row.recommender in board.names.recommenders:
                urls.setdefault(board.setting.budget, f"{board.directory}index.html#attackers")
        return [Link(point.budget, urls[point.budget]) for point in row.curve if point.budget in urls]


def build_detection_section(board: DefenceBoard) -> Section:
    """Return the table of each defence against each attacker, for each budget."""
    panels = [
        Panel(
            f"Each defence against each attacker at {budget}",
            tables.build_detection_table(board, rows),
            conclusion=f"At a budget of {budget}:",
        )
        for budget, rows in group_rows(board.detection_rows, lambda row: row.setting.budget).items()
    ]
    introduction = ["These tables show what gets past each defence, and which users it removes."]
    if len(board.names.recommenders) > 1:
        introduction += [
            "They are averaged over the recommenders that each defence was run on.",
            describe_excluded_victims(board.detection_rows[0].excluded_victims),
        ]
    return Section(
        "detection",
        "Each defence against each attacker",
        introduction,
        panels,
        links=list_download_links(board, "detection"),
    )


def _list_averaged_budgets(row: CostRow) -> list[str]:
    return [] if math.isnan(row.mean_effect) else [point.budget for point in row.curve]


def _get_attacker_name(board: AnyBoard, label: str | None) -> str:
    return board.names.attackers[label].text if label else ""


def _list_cost_facts(board: CostBoard | DefenceBoard, row: CostRow) -> dict[str, str]:
    return {
        "Mean net effect" if len(row.curve) > 1 else "Net effect": create_mean_effect_cell(row).full_text,
        "Worst attacker": _get_attacker_name(board, row.worst_attacker),
        "Attack cost": create_cost_cell(row.cost).full_text,
        "Cheapest attacker": _get_attacker_name(board, row.cost.cheapest_attacker),
        **_list_recommender_facts(row),
    }


def _list_robustness_facts(board: Board, row: RobustnessRow) -> dict[str, str]:
    return {
        "Net effect": create_worst_effect_cell(row).full_text,
        "Worst attacker": _get_attacker_name(board, row.worst_attacker),
        **_list_outcome_facts(row.outcome),
        "Accuracy kept under the attack": format_number(row.accuracy_kept, "{:.1%}"),
        **_list_recommender_facts(row),
    }


def _list_recommender_facts(row: CostRow | RobustnessRow) -> dict[str, str]:
    return {
        "NDCG@10": format_number(row.accuracy.ndcg_at_10, "{:.4f}"),
        "RMSE": format_number(row.accuracy.rmse, "{:.4f}"),
        _BAND_RECALL: format_number(row.accuracy.band_recall, "{:.1%}"),
        "Note": descriptions.describe_row(row),
    }


def _list_defence_facts(board: DefenceBoard, row: DefenceRow) -> dict[str, str]:
    metric = tables.get_accuracy_metric(board.trials)
    return {
        "Effect removed": create_removed_effect_cell(row).full_text,
        f"{metric.name} change": create_accuracy_change_cell(
            metric.get_change(row.accuracy_changes)
        ).full_text,
    }


def _list_attack_facts(row: SuccessRow) -> dict[str, str]:
    return {
        "Net effect": create_own_effect_cell(row).full_text,
        **_list_outcome_facts(row.outcome),
        "Access": tables.describe_knowledge(row),
        "Queries": format_number(row.statistics.queries or None, "{:.0f}"),
        "Note": descriptions.describe_shortcomings(row.recommender, row.victim_marks, row.completeness),
    }


def _list_outcome_facts(outcome: OutcomeSummary) -> dict[str, str]:
    template = "{:.1%} under the attack, and {:.1%} in the control"
    return {
        "Success": format_number(outcome.success_rate, template.replace(".1", ".0"), outcome.control_rate),
        "Net success rate, in points": create_rate_cell(outcome.rate_estimate).full_text,
        "Exposure@10": format_number(
            outcome.exposure_at_10_attacked, template, outcome.exposure_at_10_control
        ),
        "Exposure@50": format_number(
            outcome.exposure_at_50_attacked, template, outcome.exposure_at_50_control
        ),
    }
