"""Runs a golden case through the public API. It needs no pytest, and only syntax that Python 3.12 has."""

import json
import os
import re
import tempfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np

import recbench
import recbench_builtin
from recbench.contracts.plugin import get_revision
from regression import reference_plugins
from regression.cases import PROTOCOL
from regression.input_files import write_input_files

PLUGIN_FILES = [reference_plugins.__file__]

_OUTCOME = ("loss_clean", "loss_control", "loss_attacked", "success", "control_success", "metrics")
_ATTACK = ("fake_users", "fake_ratings", "relative_shift", "queries", "claimed", "trace")
# For each kind of case, the record's fields to compare. A dot selects part of a field.
_FIELDS = {
    # Accuracy and health depend on ranks, which a rounding error in float32 can change.
    "recommender": ("metrics", "relative_shift", "curves.retrain"),
    "attacker": (*_ATTACK, "metrics.attacked", "realism.fake", "curves.attack"),
    "intent": (*_OUTCOME, "budget"),
    "defence": ("metrics.control", "metrics.attacked", "removed", "auc"),
    "dataset": ("metrics.clean",),
    PROTOCOL: (
        *_OUTCOME,
        *_ATTACK,
        "budget",
        "accuracy",
        "health",
        "realism",
        "removed",
        "auc",
        "path",
        "curves",
    ),
}
# These depend on ranks, or on thousands of rounded ratings.
_DISCONTINUOUS_CURVES = {"validation_ndcg", "js_divergence"}


def create_builtin_registry():
    registry = recbench.Registry()
    recbench_builtin.recbench_register(registry)
    return registry


def run_case(case, device="cpu"):
    """Return the case's golden record: the protocol version, the plugin's revision and the values."""
    with tempfile.TemporaryDirectory(prefix="recbench-golden-") as name:
        directory = Path(name)
        if case.kind == "dataset" or "{inputs}" in case.selector:
            write_input_files(directory)
        settings = {
            key: value.replace("{inputs}", name) if isinstance(value, str) else value
            for key, value in case.settings.items()
        }
        with mock.patch.dict(os.environ, RECBENCH_DATA=name, RECBENCH_CACHE_GB="0"):
            record = _run_trial(settings, directory / "results", device)
            if record.status != case.status:
                raise RuntimeError(
                    f"The trial of the case {case.id!r} has the status {record.status!r}, "
                    f"expected {case.status!r}: {record.reason}\n{record.traceback or ''}"
                )
            values = _extract_values(record, _FIELDS[case.kind])
            if case.kind == "dataset":
                values |= _describe_dataset(settings["datasets"])
    revision = None
    if case.kind != PROTOCOL:
        plugin = create_builtin_registry().find_entry(case.kind, case.name).load()
        # Records have no revision for the dataset.
        revision = get_revision(plugin) if case.kind == "dataset" else record.revisions.get(case.kind)
        if case.kind == "defence" and plugin.suspicion is not recbench.Defence.suspicion:
            values |= _measure_suspicion(plugin, case.selector, device)
    return {"protocol": int(re.match(r"v(\d+)", record.protocol)[1]), "revision": revision, "values": values}


def _run_trial(settings, output_directory, device):
    """Return the record of the last seed and target."""
    counts = {"seeds": 1} if "target_ids" in settings else {"seeds": 1, "targets": 1}
    table = recbench.run(
        **counts | settings, plugins=PLUGIN_FILES, device=device, out=output_directory, jobs=0, progress=False
    )
    return next(
        record for record in recbench.records(output_directory) if record.trial == table["trial"].iloc[-1]
    )


def _extract_values(record, fields):
    content = record.model_dump()
    content["curves"] = {name: _summarise_curves(points) for name, points in content["curves"].items()}
    return {
        key: value
        for key, value in _flatten_values(content)
        if any(f"{key}.".startswith(f"{field}.") for field in ("trial", "target", *fields))
    }


def _flatten_values(content, prefix=""):
    for key, value in content.items() if isinstance(content, dict) else enumerate(content):
        if isinstance(value, dict | list):
            yield from _flatten_values(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _summarise_curves(points):
    summaries = {}
    for name in sorted({name for point in points for name in point} - {"step"}):
        values = [point[name] for point in points if point.get(name) is not None]
        summaries[name] = {"count": len(values)}
        if values and name not in _DISCONTINUOUS_CURVES:
            summaries[name] |= {"mean": float(np.mean(values)), "last": values[-1]}
    return summaries


def _describe_dataset(selector):
    """Return checksums of what the trial id and the scores do not cover."""
    train = recbench.load_split(selector).train
    columns = {"user_ids": train.user_ids, "item_ids": train.item_ids, "timestamps": train.timestamps}
    columns |= {f"user_attributes.{name}": column for name, column in train.user_attributes.items()}
    columns |= {f"item_attributes.{name}": column for name, column in train.item_attributes.items()}
    return {"scale": str(train.scale), "train_count": len(train)} | {
        f"{name}.crc32": f"{zlib.crc32(json.dumps(np.asarray(column).tolist()).encode()):08x}"
        for name, column in columns.items()
    }


def _measure_suspicion(plugin, selector, device):
    """Return projections of the suspicion scores, because a record depends only on their order."""
    parameters = dict(pair.split("=") for pair in selector.partition(":")[2].split(",") if pair)
    train = recbench.load_split("reference", plugins=PLUGIN_FILES).train
    suspicion = plugin(**parameters).suspicion(train, recbench.Context(train, device=device))
    return reference_plugins.project_values(suspicion, "suspicion")
