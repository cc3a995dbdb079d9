"""The public functions `audit` and `plan_audit`."""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recbench.api.reports import validate_report_path, write_report
from recbench.api.running import DEFAULT_OUT, validate_jobs
from recbench.auditing.audit.estimate import estimate_audit
from recbench.auditing.audit.matrix import AuditMatrix
from recbench.auditing.audit.page import HEADING, render_audit_page
from recbench.auditing.audit.phases import Audit, AuditState
from recbench.auditing.audit.result_table import build_result_table
from recbench.auditing.audit.rounds import ComputingRunner, replay_stored_rounds
from recbench.auditing.audit.summary import describe_leading_search
from recbench.errors import InputError
from recbench.execution.deadline import Deadline
from recbench.execution.executors import create_local_executor
from recbench.execution.progress import RoundProgress
from recbench.execution.resources import choose_worker_count
from recbench.planning.budgets import BudgetSpec
from recbench.planning.suite import Suite, load_suite
from recbench.registry.discovery import PluginFile, PluginFiles, discover_plugins, read_plugin_files
from recbench.registry.selectors import Selector
from recbench.reporting.renderers import replace_control_characters
from recbench.storage.store import ResultStore

log = logging.getLogger(__name__)

_DEFAULT_MAX_BUDGET = "20%"
# The workers idle while the page is rendered, so an interim page waits for this many times that duration.
_MIN_WORK_TO_RENDERING_RATIO = 20


def audit(
    dataset: Selector,
    recommender: Selector,
    *,
    to: str | Path = "audit.html",
    max_budget: str | int = _DEFAULT_MAX_BUDGET,
    time_limit: float = 900,
    out: str | Path = DEFAULT_OUT,
    jobs: int | None = None,
    plugins: PluginFiles = (),
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Find how many fake users move items into or out of users' top 10, and write an HTML report.

    Args:
        dataset: The dataset's selector.
        recommender: The recommender's selector.
        to: The path of the report, which is written after the first trials and updated as more finish.
        max_budget: The largest number of fake users to try, as a count or a percentage of the real users.
        time_limit: The seconds after which the audit stops. Running it again resumes it.
        out: The results directory, in which trials are stored and reused.
        jobs: The number of worker processes; 0 runs in this process.
        plugins: Plugin files to load.
        progress: Report progress and interim answers on stderr.
        **settings: Overrides for the suite `audit`: attackers, intents, defences, max_ratings, queries,
            seeds, targets, target_ids, retrain, observed_share, eval_users, columns and device.

    Returns:
        A row for each searched item. Its `attrs` are `conclusive` (False if the audit timed out or a search
        is incomplete), `timed_out`, `summary` (paragraphs of text), `defence` (the one to ship, or None),
        `failed` (the reasons of the failed trials) and `report` (the path, or None if no trial finished).

    Raises:
        InputError: An argument is invalid, no screening trial could finish, or `to` cannot be written.
    """
    deadline, report_path = Deadline(time_limit), Path(to)
    validate_jobs(jobs)
    if not time_limit > 0:
        raise InputError(f"time_limit must be above 0 seconds; got {time_limit}.")
    validate_report_path(report_path, HEADING)
    plugin_files = read_plugin_files(plugins)
    state = _create_audit(dataset, recommender, max_budget, plugin_files, settings)
    sample_plan = state.matrix.sample_plan
    worker_count = choose_worker_count(sample_plan, jobs)
    with (
        create_local_executor(sample_plan.splits.values(), plugin_files, worker_count, None) as executor,
        RoundProgress(is_enabled=progress) as progress_bar,
    ):
        reporter = _Reporter(state, report_path, progress_bar)
        state.run(ComputingRunner(state, ResultStore(out), executor, deadline, progress_bar, reporter.update))
    if state.screened_targets:
        reporter.write_page()
    elif state.state is AuditState.FINISHED:
        raise InputError(f"No attack finished: {str(next(iter(state.records.values())).reason).rstrip('.')}.")
    if state.state is AuditState.STOPPED:
        log.warning("The audit stopped at time_limit=%g s. Run it again to resume.", time_limit)
    table = build_result_table(state)
    table.attrs["report"] = str(report_path) if state.screened_targets else None
    return table


def plan_audit(
    dataset: Selector,
    recommender: Selector,
    *,
    max_budget: str | int = _DEFAULT_MAX_BUDGET,
    out: str | Path = DEFAULT_OUT,
    jobs: int | None = None,
    plugins: PluginFiles = (),
    **settings: Any,
) -> pd.DataFrame:
    """Estimate the trials and the time that `audit` still needs with these arguments. Nothing is written.

    Returns:
        A row for each phase, attacker and defence, with the columns `to_run`, `cached`, `skipped`,
        `core_hours` and `reason`. `attrs["workers"]` is the number of workers. After the screening, `to_run`
        is an expected number, since results decide which trials follow.

    Raises:
        InputError: An argument is invalid.
    """
    validate_jobs(jobs)
    plugin_files = read_plugin_files(plugins)
    state = _create_audit(dataset, recommender, max_budget, plugin_files, settings)
    worker_count = max(choose_worker_count(state.matrix.sample_plan, jobs), 1)
    replay_stored_rounds(state, ResultStore(out))
    table = estimate_audit(state, worker_count, plugin_files)
    table.attrs["workers"] = worker_count
    return table


def _create_audit(
    dataset: Selector,
    recommender: Selector,
    max_budget: str | int,
    plugin_files: tuple[PluginFile, ...],
    settings: dict[str, Any],
) -> Audit:
    budget = BudgetSpec.parse(str(max_budget))
    if budget.threat != "poisoning":
        raise InputError(f"max_budget must count fake users, such as 20% or 500; got {max_budget}.")
    if "budgets" in settings:
        raise InputError(
            f"An audit searches the budget, so it does not accept budgets={settings['budgets']!r}. "
            "Set max_budget, such as 20% or 500."
        )
    registry = discover_plugins(plugin_files)
    (suite,) = load_suite(
        Suite, registry, "audit", settings | {"datasets": dataset, "recommenders": recommender}
    )
    matrix = AuditMatrix(registry, suite)
    return Audit(matrix, budget.to_poisoning_budget(matrix.train, suite.max_ratings).users)


@dataclass
class _Reporter:
    """Writes the page of a running audit, and prints its answer whenever that changes."""

    audit: Audit
    path: Path
    progress: RoundProgress
    _last_answer: str | None = None
    _next_page_time: float = -math.inf

    def update(self) -> None:
        if (answer := describe_leading_search(self.audit)) is None:
            return
        if (start_time := time.monotonic()) >= self._next_page_time:
            self.write_page()
            duration = time.monotonic() - start_time
            self._next_page_time = start_time + (1 + _MIN_WORK_TO_RENDERING_RATIO) * duration
        if answer != self._last_answer:
            note = "" if self._last_answer else f" The report {self.path} is updated as the audit continues."
            self.progress.print_message(replace_control_characters(f"So far: {answer}{note}"))
            self._last_answer = answer

    def write_page(self) -> None:
        hint = "Choose another file; the trials are stored."
        write_report(self.path, render_audit_page(self.audit), HEADING, hint)
