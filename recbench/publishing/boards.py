"""The boards of a site. Each has a directory with its page, Markdown, CSV and LaTeX."""

from collections import Counter
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import cached_property
from typing import Any

from recbench.analysis.common_sets import find_common_trial_sets, find_widest_common_set
from recbench.analysis.cost import build_cost_rows, group_budget_sweeps
from recbench.analysis.defence import build_defence_rows
from recbench.analysis.defended_trials import group_defence_sweeps, has_defended_trials
from recbench.analysis.detection import build_detection_rows
from recbench.analysis.robustness import build_robustness_rows
from recbench.analysis.rows import (
    CostRow,
    DefenceRow,
    DetectionRow,
    RobustnessRow,
    Setting,
    SuccessRow,
    get_overall_rows,
)
from recbench.analysis.success import build_success_rows
from recbench.analysis.trial_view import Trials, TrialView, create_view
from recbench.analysis.trials import count_distinct, group_by_setting
from recbench.data import compute_hash
from recbench.metrics.intervals import Estimate
from recbench.planning.budgets import BudgetSpec
from recbench.publishing.names import BoardNames, slugify
from recbench.reporting.formatting import format_defence_suffix

# The last bits of a sum vary with the machine. Rounding keeps them from changing a published digit.
STABLE_DECIMALS = 10


@dataclass(frozen=True, eq=False)
class BoardBase:
    """What all kinds of board have.

    Attributes:
        setting: The dataset, intent, budget, defence and protocol. Over a grid, `budget` lists the budgets.
        trials: The rows of the results table.
        all_trials: The setting's trials, of which `trials` may be a subset.
    """

    setting: Setting
    trials: TrialView
    all_trials: TrialView

    @property
    def is_subset(self) -> bool:
        """Whether the board leaves out some trials of its setting."""
        return len(self.trials) < len(self.all_trials)

    @cached_property
    def names(self) -> BoardNames:
        """The display names of the board's plugins. They differ from those of the plugins that it omits."""
        return BoardNames.from_trials(self.all_trials).select(self.trials)

    @cached_property
    def seed_count(self) -> int:
        """The number of distinct seeds."""
        return count_distinct(self.trials, "seed")

    @cached_property
    def budget(self) -> BudgetSpec:
        """The parsed budget, or the first of the grid."""
        return parse_first_budget(self.setting)


@dataclass(frozen=True, eq=False)
class Board(BoardBase):
    """The success and robustness boards of one budget, on trials that all their recommenders have.

    Attributes:
        common_set_index: 0 for the setting's largest such set of trials, and higher for the others.
        slug: The name of the board's directory.
    """

    common_set_index: int
    slug: str = ""

    @cached_property
    def pair_rows(self) -> list[SuccessRow]:
        """The success board: a row for each attacker and recommender."""
        return _round_rows(build_success_rows(self.trials))

    @cached_property
    def attacker_rows(self) -> list[SuccessRow]:
        """A row for each attacker, pooled over the recommenders, the strongest first."""
        return get_overall_rows(self.pair_rows)

    @cached_property
    def recommender_rows(self) -> list[RobustnessRow]:
        """The robustness board: a row for each recommender, the most robust first."""
        return _round_rows(build_robustness_rows(self.trials))

    @property
    def directory(self) -> str:
        """The path from the site's root, with a trailing slash."""
        return f"boards/{self.slug}/"


@dataclass(frozen=True, eq=False)
class CostBoard(BoardBase):
    """The cost board of one dataset, intent, defence, protocol and unit of budget."""

    recommender_rows: list[CostRow]

    @property
    def directory(self) -> str:
        """The path from the site's root, with a trailing slash."""
        setting = self.setting
        title = f"Cost of {setting.intent} on {setting.dataset}{format_defence_suffix(setting.defence)}"
        key = title, setting.protocol, self.recommender_rows[0].cost.budget_unit
        return f"boards/{slugify(title)}-{compute_hash(key)[:6]}/"


@dataclass(frozen=True, eq=False)
class DefenceBoard(BoardBase):
    """The defence board of one dataset, intent, protocol and grid."""

    @cached_property
    def rows(self) -> list[DefenceRow]:
        """A row for each recommender and defence, with each recommender's best defence first."""
        return _round_rows(build_defence_rows(self.trials))

    @cached_property
    def detection_rows(self) -> list[DetectionRow]:
        """A row for each budget, defence and attacker, pooled over the recommenders."""
        return _round_rows(build_detection_rows(self.trials))

    @property
    def directory(self) -> str:
        """The path from the site's root, with a trailing slash."""
        setting = self.setting
        title = f"Defences against {setting.intent} on {setting.dataset}, budget {setting.budget}"
        key = {name: value for name, value in asdict(setting).items() if name != "defence"}
        return f"boards/{slugify(title)}-{compute_hash(key)[:6]}/"


type AnyBoard = Board | CostBoard | DefenceBoard


def parse_first_budget(setting: Setting) -> BudgetSpec:
    """Return the budget of `setting`, or the first of its grid."""
    return BudgetSpec.parse(setting.budget.partition(", ")[0])


def build_boards(results: Trials) -> list[Board]:
    """Return a board, with a unique slug, for each setting and common set of trials in `results`."""
    boards = [
        Board(setting, common_trials, trials, index)
        for setting, trials in group_by_setting(create_view(results))
        for index, common_trials in enumerate(find_common_trial_sets(trials))
    ]
    slug_counts = Counter(map(_create_slug, boards))

    def create_unique_slug(board: Board) -> str:
        slug = _create_slug(board)
        if slug_counts[slug] == 1:
            return slug
        return f"{slug}-{compute_hash(asdict(board.setting), board.common_set_index)[:6]}"

    return [replace(board, slug=create_unique_slug(board)) for board in boards]


def build_cost_board(results: TrialView) -> CostBoard | None:
    """Return the cost board of trials that differ only in their budget's amount, if it has several budgets.

    It equals that of `recbench board`, so that no attack is left out. If missing trials then leave fewer than
    two recommenders with a rank, and a common set of trials ranks more, it holds that set.
    """
    sweep = next((trials for _, trials in group_budget_sweeps(results)), None)
    if sweep is None or count_distinct(sweep, "budget") < 2:
        return None

    def build_board(trials: TrialView) -> CostBoard:
        rows = _round_rows(build_cost_rows(trials))
        return CostBoard(rows[0].setting, trials, sweep, rows)

    def ranks_several(board: CostBoard) -> bool:
        return sum(row.rank is not None for row in board.recommender_rows) > 1

    board = build_board(sweep)
    if not ranks_several(board) and any(row.completeness.mismatch for row in board.recommender_rows):
        subsets = map(build_board, (find_common_trial_sets(sweep)[0], find_widest_common_set(sweep)))
        board = next(filter(ranks_several, subsets), board)
    return board if len(board.recommender_rows[0].curve) > 1 else None


def build_defence_boards(results: Trials) -> list[DefenceBoard]:
    """Return a defence board for each grid of budgets in `results` that has defended trials."""
    boards = []
    for sweeps in group_defence_sweeps(results):
        trials = TrialView.concatenate(
            (part for sweep in sweeps for part in sweep.systems.trials.values()), sort=True
        )
        if has_defended_trials(trials):
            boards.append(DefenceBoard(sweeps[0].setting, trials, trials))
    return boards


def _round_rows[Row](rows: list[Row]) -> list[Row]:
    return list(map(_round_numbers, rows))


def _round_numbers(value: Any) -> Any:
    """Return `value` with each float in its dataclasses and tuples rounded to `STABLE_DECIMALS`."""
    if isinstance(value, float):
        return round(float(value), STABLE_DECIMALS) + 0.0  # the sum turns -0.0 into 0.0
    if isinstance(value, tuple):
        items = map(_round_numbers, value)
        return Estimate(*items) if isinstance(value, Estimate) else tuple(items)
    if is_dataclass(value) and not isinstance(value, type):
        return type(value)(*map(_round_numbers, vars(value).values()))
    return value


def _create_slug(board: Board) -> str:
    setting, suffix = board.setting, "common" if board.common_set_index else ""
    budget = setting.budget.replace("%", "pct")
    return slugify(f"{setting.dataset} {setting.intent} {budget} {setting.defence or ''} {suffix}")
