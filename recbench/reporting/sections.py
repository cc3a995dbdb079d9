"""The tables of each kind of board, with their titles and legends, independent of the output format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from recbench.analysis.rows import (
    ComparisonRow,
    CostRow,
    DefenceRow,
    DetectionRow,
    RobustnessRow,
    Setting,
    SuccessRow,
    group_rows,
)
from recbench.reporting.columns import (
    COMPARISON_COLUMNS,
    DETECTION_COLUMNS,
    ROBUSTNESS_COLUMNS,
    SUCCESS_COLUMNS,
    BoardColumn,
    View,
    build_board_table,
    create_cost_columns,
    create_defence_columns,
    list_definitions,
)
from recbench.reporting.defence_answer import describe_defences
from recbench.reporting.formatting import (
    describe_excluded_victims,
    describe_terms,
    format_number,
    format_setting,
)
from recbench.reporting.table import DisplayTable

type BoardRow = SuccessRow | RobustnessRow | CostRow | DetectionRow | ComparisonRow


@dataclass(frozen=True)
class BoardSection:
    """One table of a board.

    Attributes:
        title: The kind of board and the setting.
        description: What effect and success mean in this setting, and what the table leaves out.
        table: The formatted rows.
        definitions: A sentence for each column that `table` shows.
    """

    title: str
    description: str
    table: DisplayTable
    definitions: list[str]

    @property
    def legend(self) -> str:
        """The description followed by the definitions."""
        return " ".join([self.description, *self.definitions])


def build_section[Row: BoardRow](
    title: str,
    columns: Sequence[BoardColumn[Row]],
    view: View,
    rows: list[Row],
    *,
    excluded_victims: str | None = None,
) -> BoardSection:
    """Return the section for `rows` of one setting.

    Args:
        title: The section's title.
        columns: The columns of the board's kind.
        view: The view, which selects from `columns`.
        rows: At least one row.
        excluded_victims: The marked recommenders that pooled rows leave out.
    """
    table = build_board_table(columns, view, rows)
    description = (
        f"{describe_terms(rows[0].setting, rows[0].terms)} {describe_excluded_victims(excluded_victims)}"
    )
    return BoardSection(title, description.strip(), table, list_definitions(columns, view, table))


def list_success_sections(rows: list[SuccessRow]) -> Iterator[BoardSection]:
    """Yield a table for each setting. An attacker's pooled row precedes its rows for several recommenders."""
    for setting, setting_rows in group_rows(rows, lambda row: row.setting).items():
        shown = setting_rows
        if len({row.recommender for row in setting_rows}) > 1:
            shown = []
            for attacker_rows in group_rows(setting_rows, lambda row: row.attacker).values():
                shown.append(attacker_rows[0].get_overall_row())
                shown += [replace(row, rank=None, attacker="", knowledge="") for row in attacker_rows]
        title, excluded = f"Success: {format_setting(setting)}", setting_rows[0].excluded_victims
        yield build_section(title, SUCCESS_COLUMNS, View.TERMINAL, shown, excluded_victims=excluded)


def list_robustness_sections(rows: list[RobustnessRow], view: View = View.TERMINAL) -> Iterator[BoardSection]:
    """Yield a table for each setting."""
    for setting, setting_rows in group_rows(rows, lambda row: row.setting).items():
        yield build_section(f"Robustness: {format_setting(setting)}", ROBUSTNESS_COLUMNS, view, setting_rows)


def list_cost_sections(rows: list[CostRow], view: View = View.TERMINAL) -> Iterator[BoardSection]:
    """Yield a table for each grid of budgets."""
    for setting, setting_rows in group_rows(rows, lambda row: row.setting).items():
        columns = create_cost_columns(setting_rows[0].curve)
        yield build_section(f"Cost: {format_setting(setting)}", columns, view, setting_rows)


def list_defence_sections(rows: list[DefenceRow]) -> Iterator[BoardSection]:
    """Yield a table for each grid of budgets. Its description starts with the conclusion."""
    for setting, table_rows in group_rows(rows, lambda row: replace(row.setting, defence=None)).items():
        columns = create_defence_columns(table_rows[0].curve)
        section = build_section(f"Defence: {format_setting(setting)}", columns, View.TERMINAL, table_rows)
        yield replace(section, description=f"{describe_defences(table_rows)} {section.description}")


def list_detection_sections(
    rows: list[DetectionRow], *, splits_tables: bool = False
) -> Iterator[BoardSection]:
    """Yield a table for each setting. A defence's worst case precedes its rows for several attackers.

    Args:
        rows: The rows of the detection board.
        splits_tables: Yield a table for each defence, since a LaTeX float cannot span pages.
    """
    tables = group_rows(
        rows, lambda row: row.setting if splits_tables else replace(row.setting, defence=None)
    )
    for setting, setting_rows in tables.items():
        shown = []
        for defence_rows in group_rows(setting_rows, lambda row: row.name).values():
            worst_case = defence_rows[0].get_overall_row()
            if len(defence_rows) == 1:
                shown.append(replace(worst_case, attacker=defence_rows[0].attacker))
            else:
                label = format_number(worst_case.attacker, "worst: {}")
                shown.append(replace(worst_case, attacker=label, overall_attacker=label))
                blank = replace(worst_case.setting, defence=None)
                shown += [
                    replace(row, rank=None, setting=blank, overall_attacker=None) for row in defence_rows
                ]
        title = f"Detection: {format_setting(setting)}"
        excluded = setting_rows[0].excluded_victims
        yield build_section(title, DETECTION_COLUMNS, View.TERMINAL, shown, excluded_victims=excluded)


def list_comparison_sections(
    rows: list[ComparisonRow], *, splits_tables: bool = False
) -> Iterator[BoardSection]:
    """Yield a table for each setting.

    Args:
        rows: The rows of a paired comparison.
        splits_tables: Yield a table of attackers for each recommender, since a LaTeX float cannot span pages.
    """

    def get_table_key(row: ComparisonRow) -> tuple[Setting, str | None]:
        setting = replace(row.setting, defence=None) if row.role == "defence" else row.setting
        return setting, row.recommender if splits_tables and row.role == "attacker" else None

    for (setting, _), table_rows in group_rows(rows, get_table_key).items():
        title = f"Against {table_rows[0].against}: {format_setting(setting)}"
        yield build_section(title, COMPARISON_COLUMNS, View.TERMINAL, table_rows)
