"""Choosing the shard of a plan to run, and the number of worker processes."""

import logging
import re
from dataclasses import replace

from recbench.errors import InputError
from recbench.execution import machine
from recbench.planning.plan import Plan
from recbench.planning.spec import TrialGroup

log = logging.getLogger(__name__)


def choose_worker_count(plan: Plan, jobs: int | None) -> int:
    """Return `jobs` or, if it is None, the number of workers that cores and memory allow.

    Raises:
        InputError: The largest model of `plan` does not fit in memory.
    """
    worker_bytes: dict[tuple[str, str], int] = {}
    for trial in plan.trials:
        if trial in plan.planning_failures:
            continue
        for model in filter(None, (trial.group.recommender, trial.substitute)):
            if (key := (model.label, trial.group.dataset_label)) not in worker_bytes:
                train = plan.splits[trial.group.split_fingerprint].train
                worker_bytes[key] = machine.estimate_worker_bytes(
                    len(train), model.build().memory_needed(train)
                )
    max_worker_bytes = max(worker_bytes.values(), default=1)
    if worker_bytes:
        check_memory(*max(worker_bytes, key=worker_bytes.__getitem__), max_worker_bytes)
    return count_affordable_workers(max_worker_bytes) if jobs is None else jobs


def count_affordable_workers(max_worker_bytes: int) -> int:
    """Return the number of workers of `max_worker_bytes` each that cores and memory allow."""
    max_workers, core_count = machine.get_memory_limit() // max_worker_bytes, machine.count_available_cores()
    if max_workers < core_count:
        log.info(
            "Memory allows %d workers of about %s each.",
            max_workers,
            machine.format_gigabytes(max_worker_bytes),
        )
    return min(max_workers, core_count)


def check_memory(model_label: str, dataset_label: str, needed_bytes: int) -> None:
    """Raise InputError if `needed_bytes` exceeds the memory limit of one process."""
    if needed_bytes > (limit := machine.get_process_memory_limit()):
        raise InputError(
            f"{model_label} on {dataset_label} needs about {machine.format_gigabytes(needed_bytes)}, "
            f"and there are {machine.format_gigabytes(limit)}. "
            "Use a smaller model, or reduce the data with k_core."
        )


def select_shard(plan: Plan, shard: str | None) -> Plan:
    """Return the part `i/n` of `plan`, or all of it if `shard` is None.

    Whole groups are assigned round-robin, so that each shard has a share of every dataset and recommender.

    Raises:
        InputError: `shard` is malformed, or contains no trials.
    """
    if shard is None:
        return plan
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(
            f"Cannot read the shard {shard[:40]!r}. Write i/n with i from 1 to n, such as 2/8, "
            "and at most 9 digits in each."
        )
    sorted_keys = sorted({_get_shard_key(trial.group) for trial in plan.trials})
    selected_keys = set(sorted_keys[int(match[1]) - 1 :: int(match[2])])
    if not selected_keys:
        raise InputError(f"This suite makes at most {len(sorted_keys)} shards, so {shard} is empty.")
    trials = [trial for trial in plan.trials if _get_shard_key(trial.group) in selected_keys]
    failures = {trial: plan.planning_failures[trial] for trial in trials if trial in plan.planning_failures}
    return replace(plan, trials=trials, planning_failures=failures)


def _get_shard_key(group: TrialGroup) -> tuple[str, str, str, int]:
    defence = group.defence.identity if group.defence else ""
    return group.split_fingerprint, group.recommender.identity, defence, group.seed
