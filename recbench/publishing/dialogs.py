"""The dialog that a table cell opens: its figures, the commands that reproduce it, and its trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from recbench.analysis.budget_grids import list_budgets
from recbench.analysis.cost import choose_grid
from recbench.analysis.marks import Victims
from recbench.analysis.rows import IntentTerms
from recbench.analysis.trial_view import TrialView
from recbench.analysis.trials import (
    compute_net_effects,
    count_distinct,
    get_intent_terms,
    get_setting,
    list_trial_keys,
    select_finished,
)
from recbench.data import compute_hash
from recbench.publishing.boards import STABLE_DECIMALS
from recbench.publishing.navigation import Link
from recbench.publishing.reproduction import format_run_commands
from recbench.registry.selectors import HIDDEN
from recbench.reporting.formatting import format_effect
from recbench.reporting.layout import BoardKind
from recbench.reporting.wrapping import format_count
from recbench.storage.header import RecordHeader

_TRIAL_COLUMNS = ["seed", "target", "status", "reason", "success", "control_success", "trial"]


class TrialLine(NamedTuple):
    """One trial in a dialog. `effect` is empty if it did not finish, and `outcome` then says why."""

    seed: int
    target: str
    effect: str
    outcome: str
    trial_id: str


@dataclass(frozen=True)
class Dialog:
    """The details of one cell.

    Attributes:
        element_id: The HTML id.
        facts: The cell's figures, by their names.
        command: Shell commands that run the cell's trials and print its board.
        cautions: Sentences on why the commands may not give the same figures.
        trial_lines: The cell's trials, if no other page lists them.
        board_links: The pages that list the trials otherwise.
    """

    element_id: str
    title: str
    facts: dict[str, str]
    command: str
    cautions: list[str]
    trial_lines: list[TrialLine]
    board_links: list[Link]


@dataclass(frozen=True)
class DialogCollector:
    """Creates the dialogs of one board while its tables are built.

    Attributes:
        directory: The board's directory, which makes the ids unique in the site.
    """

    directory: str
    records_by_key: Mapping[str, RecordHeader]
    dialogs: list[Dialog] = field(default_factory=list)

    def add_dialog(
        self,
        title: str,
        facts: dict[str, str],
        trials: TrialView,
        kind: BoardKind,
        *,
        lists_trials: bool = False,
        board_links: Iterable[Link] = (),
        grid: Sequence[str] = (),
    ) -> str:
        """Add the dialog of a cell, and return the link that opens it.

        Args:
            title: The heading, which no other dialog of the board with the same `kind` has.
            facts: The cell's figures. Empty ones are left out.
            trials: All trials that the figures come from.
            kind: The board that prints the figures.
            lists_trials: Whether to show a line for each trial.
            board_links: The pages that list the trials.
            grid: The budgets that the cell's effect is averaged over, if it is a mean.
        """
        element_id = f"trials-{compute_hash(self.directory, kind, title)[:8]}"
        records = [self.records_by_key[key] for key in trials["key"]]
        # A directory of its own keeps the trials of other cells out of the printed board.
        lines, trial_count = format_run_commands(records, output_directory=element_id)
        command = "\n".join([*lines, f"recbench board {element_id} --kind {kind}"]) if lines else ""
        cautions = []
        if get_setting(trials).is_protocol_1:
            cautions.append(
                "These trials follow protocol 1. Only the version of recbench that ran them gives them again."
            )
        if HIDDEN in command:
            cautions.append(f"A private value was not published. Replace {HIDDEN} with it.")
        if trial_count > len(records):
            further_trials = format_count(trial_count - len(records), "trial")
            cautions.append(f"This also runs {further_trials} that this cell lacks, so the means may differ.")
        if grid and (own_grid := _find_own_grid(trials)) != list(grid):
            cautions.append(
                f"Without the other rows, the mean is taken over {', '.join(own_grid)} instead of "
                f"{', '.join(grid)}. The effect at each budget is the same."
            )
        self.dialogs.append(
            Dialog(
                element_id,
                title,
                {name: text for name, text in facts.items() if text},
                command,
                cautions,
                _list_trial_lines(trials, get_intent_terms(trials)) if lists_trials else [],
                list(board_links),
            )
        )
        return f"#{element_id}"


def _find_own_grid(trials: TrialView) -> list[str]:
    """Return the budgets that `recbench board` averages over if it is given only `trials`."""
    budgets, pairs = (
        list_budgets(trials),
        set(list_trial_keys(select_finished(trials), ["attacker", "budget"])),
    )
    is_complete = len(pairs) == len(budgets) * count_distinct(trials, "attacker")
    return budgets if is_complete else choose_grid(Victims.from_trials(trials))


def _list_trial_lines(trials: TrialView, terms: IntentTerms) -> list[TrialLine]:
    lines = []
    effects = compute_net_effects(trials).round(STABLE_DECIMALS).tolist()
    for values, effect in zip(list_trial_keys(trials, _TRIAL_COLUMNS), effects, strict=True):
        seed, target, status, reason, success, control_success, trial_id = values
        if status == "ok":
            effect_text = format_effect(effect, terms) + terms.unit_suffix
            outcome = ("success" if success else "no success") + (
                "; the control succeeds" if control_success else ""
            )
        else:
            effect_text, outcome = "", f"{status}: {reason}" if isinstance(reason, str) else status
        lines.append(
            TrialLine(seed, target if isinstance(target, str) else "", effect_text, outcome, trial_id[:8])
        )
    return lines
