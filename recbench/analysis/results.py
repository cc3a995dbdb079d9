"""Converts records to the results table, which has one row for each trial."""

import copy
import itertools
import struct
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, cast

import numpy as np
import pandas as pd

from recbench.analysis.duplicates import get_attack_identity, group_duplicates, sort_by_status_and_id
from recbench.analysis.rows import group_rows
from recbench.data import Array
from recbench.planning.budgets import BudgetSpec, BudgetUnit
from recbench.registry.selectors import HIDDEN
from recbench.storage.decoder import HeaderDecoder, Measurements
from recbench.storage.header import RecordHeader, RecordLike, create_header
from recbench.storage.record import IntentTraits, Record, create_alias

# The record fields that hold the label of a dataset or a plugin.
ROLES = ("dataset", "recommender", "attacker", "intent", "defence")
MAIN_COLUMNS = [
    "trial", *ROLES, "budget", "seed", "target", "status", "reason", "loss_clean", "loss_control",
    "loss_attacked", "success", "control_success", "fake_users", "fake_ratings", "js_divergence",
]  # fmt: skip
_LEADING_COLUMNS = [
    *MAIN_COLUMNS, "threat", "protocol", "knowledge", "device", "queries", "relative_shift", "traceback",
    "key", "auc", "warnings", "claimed_loss", "claimed_success",
]  # fmt: skip
_SORT_COLUMNS = [
    "dataset", "intent", "budget", "defence", "recommender", "attacker", "seed", "target", "trial",
]  # fmt: skip
_COLUMN_DTYPES = {
    **dict.fromkeys(["success", "control_success", "claimed_success"], "boolean"),
    **dict.fromkeys(["fake_users", "fake_ratings", "queries"], "Int64"),
}
_FLOAT_FIELDS = ("loss_clean", "loss_control", "loss_attacked", "claimed_loss", "relative_shift", "auc")
_COUNT_PREFIX = "removed_"
# Few enough for the processor's cache.
_ROWS_PER_COPY = 4096


def build_results_table(records: Iterable[Record], *, keep_duplicates: bool = False) -> pd.DataFrame:
    """Return a row for each normalised record, sorted so that the order of `records` has no effect."""
    builder = ResultsBuilder()
    return builder.build_table(list(map(builder.add_record, records)), keep_duplicates=keep_duplicates)


@dataclass
class _NumberBlock:
    """The numbers of the records that have the same metrics in the same order.

    Attributes:
        columns: The table's column for each number of one record.
        count_columns: Those of `columns` that hold integers.
        is_defended: Whether the records are finished trials of a defended system.
        positions: The position of each record's header.
        content: Each record's numbers, as doubles.
    """

    columns: list[str]
    count_columns: list[str]
    is_defended: bool
    positions: array[int] = field(default_factory=lambda: array("q"))
    content: bytearray = field(default_factory=bytearray)


class ResultsBuilder:
    """Builds the results table from a stream of records. It keeps 8 bytes for each of their numbers."""

    def __init__(self) -> None:
        self._blocks: dict[Hashable, _NumberBlock] = {}
        self._record_count = 0

    @cached_property
    def _decoder(self) -> HeaderDecoder:
        return HeaderDecoder()

    def add_record(self, record: Record) -> RecordHeader:
        """Keep the numbers of `record`, and return its header. Positions count the records from 0."""
        return self._add(create_header(record, self._record_count), record)

    def add_json(self, content: bytes, location: str) -> RecordHeader | None:
        """Parse a record as `parse_record` does, and add it. Return None if it is damaged."""
        decoded = self._decoder.decode(content, location, self._record_count)
        return decoded and self._add(*decoded)

    def _add(self, header: RecordHeader, record: Measurements) -> RecordHeader:
        groups = _list_number_groups(record)
        layout: list[object] = []
        values: list[float | None] = []
        for affixes, numbers in groups:
            layout.append(affixes)
            layout += numbers
            values += numbers.values()
        if (block := self._blocks.get(key := tuple(layout))) is None:
            block = self._blocks[key] = _NumberBlock(
                [prefix + name + suffix for (prefix, suffix), numbers in groups for name in numbers],
                [_COUNT_PREFIX + name for name in record.removed],
                "undefended" in record.accuracy,
            )
        try:
            block.content += struct.pack(f"{len(values)}d", *values)
        except struct.error:  # a None, which NumPy converts to NaN at a third of the speed
            block.content += np.array(values, float).tobytes()
        block.positions.append(self._record_count)
        self._record_count += 1
        return header

    def build_table(self, headers: Iterable[RecordHeader], *, keep_duplicates: bool = False) -> pd.DataFrame:
        """Return the table of `build_results_table` for any of the headers that this builder returned.

        It releases the numbers, and so can be called only once.
        """
        headers = _normalize(list(headers), keep_duplicates)
        # In the order of reading, which is also their order in memory.
        fields = dict(zip(RecordHeader._fields, zip(*headers, strict=True), strict=True))
        other_columns = _create_header_columns(fields)
        sort_keys = pd.DataFrame({name: other_columns[name] for name in _SORT_COLUMNS})
        order = sort_keys.sort_values(_SORT_COLUMNS, key=_get_sort_key).index.to_numpy()
        positions = np.array(fields["position"])
        row_indices = np.full(self._record_count, -1)
        row_indices[positions[order]] = np.arange(len(headers))
        blocks = [block for block in self._blocks.values() if (row_indices[block.positions] >= 0).any()]
        self._blocks.clear()

        if defended_positions := [block.positions for block in blocks if block.is_defended]:
            is_defended = np.isin(positions, np.concatenate(defended_positions))
            flags = np.where(is_defended, np.array(fields["knows_defence"], object), np.nan)
            other_columns["knows_defence"] = pd.Series(flags).infer_objects()
        names = {name for block in blocks for name in block.columns}.union(other_columns)
        columns = _LEADING_COLUMNS + sorted(names.difference(_LEADING_COLUMNS))
        count_columns = set.intersection(*(set(block.count_columns) for block in blocks))

        # All floats are in one array, in the table's order, so that pandas need not copy them.
        float_columns = [name for name in columns if name not in other_columns]
        floats = np.full((len(float_columns), len(headers)), np.nan)
        floats_by_column = dict(zip(float_columns, floats, strict=True))
        while blocks:
            _copy_numbers(blocks.pop(), row_indices, floats_by_column)
        for name in _FLOAT_FIELDS:
            floats_by_column[name][:] = np.array(fields[name], float)[order]
        table = pd.concat(
            [
                pd.DataFrame(other_columns).take(order).reset_index(drop=True),
                pd.DataFrame(floats.T, columns=float_columns, copy=False),
            ],
            axis="columns",
        )[columns]
        for name in count_columns:
            table[name] = table[name].astype("int64")
        return table


def _list_number_groups(record: Measurements) -> list[tuple[tuple[str, str], Mapping[str, float | None]]]:
    """Return each dictionary of numbers, with the prefix and the suffix that turn its keys into columns."""
    return [
        (("", "_seconds"), record.seconds),
        *[(("", f"_{model}"), metrics) for model, metrics in record.metrics.items()],
        *[(("test_", f"_{model}"), metrics) for model, metrics in record.accuracy.items()],
        ((_COUNT_PREFIX, ""), record.removed),
        (("", ""), record.health),
        (("", ""), record.realism.get("fake", {})),
        (("", "_real"), record.realism.get("real", {})),
    ]


def _copy_numbers(block: _NumberBlock, row_indices: Array, floats_by_column: dict[str, Array]) -> None:
    """Write the numbers of `block` to their rows. A row index of -1 marks a record that has no row."""
    numbers = np.frombuffer(block.content).reshape(len(block.positions), len(block.columns))
    rows = row_indices[block.positions]
    for start in range(0, len(rows), _ROWS_PER_COPY):
        part = slice(start, start + _ROWS_PER_COPY)
        has_row = rows[part] >= 0
        part_rows = rows[part][has_row]
        for name, values in zip(block.columns, numbers[part][has_row].T, strict=True):
            if name in floats_by_column:
                floats_by_column[name][part_rows] = values


def _create_header_columns(fields: dict[str, tuple[Any, ...]]) -> dict[str, pd.Series[Any]]:
    """Return the columns, except those of floats, for the values of each of the headers' `fields`."""
    columns = {
        name: _create_column(fields[name], _COLUMN_DTYPES.get(name))
        for name in _LEADING_COLUMNS
        if name in fields and name not in _FLOAT_FIELDS
    }
    columns["slot"] = _create_column([request and str(request.target) for request in fields["request"]])
    for name in IntentTraits.model_fields if any(fields["intent_traits"]) else ():
        columns[name] = _create_column([getattr(traits, name, np.nan) for traits in fields["intent_traits"]])
    return columns


def _create_column(values: Sequence[Any], dtype: str | None = None) -> pd.Series[Any]:
    """Return `pd.Series(values, dtype=dtype)`, converting each distinct value once."""
    distinct_values = list(dict.fromkeys(values))
    codes = dict(zip(distinct_values, itertools.count()))
    indices = np.fromiter(map(codes.__getitem__, values), np.intp, len(values))
    return pd.Series(distinct_values, dtype=dtype).take(indices).reset_index(drop=True)


def _get_sort_key(column: pd.Series[Any]) -> pd.Series[Any]:
    """Sort budgets by unit and amount, and other columns by value."""
    if column.name != "budget":
        return column
    specs = {text: BudgetSpec.parse(text) for text in column.unique()}
    budgets = sorted(specs, key=lambda text: (list(BudgetUnit).index(specs[text].unit), specs[text].amount))
    return column.map(budgets.index)


def normalize_records[R: RecordLike](records: Iterable[R], *, keep_duplicates: bool = False) -> list[R]:
    """Return `records`, or copies of them, in which for each protocol equal labels mean equal versions.

    Args:
        records: Records from any number of runs or published directories.
        keep_duplicates: Keep all records of one attack on one target, and not only the preferred one.
    """
    normalized = _normalize(list(records), keep_duplicates)
    return normalized if keep_duplicates else sort_by_status_and_id(normalized)


def _normalize[R: RecordLike](records: list[R], keep_duplicates: bool) -> list[R]:
    records = _unify_hidden_targets(records)
    if not keep_duplicates:
        records = [group[0] for group in group_duplicates(records, get_attack_identity)]
    get_labels = attrgetter(*ROLES)
    indices_by_setup = defaultdict(list)
    for index, record in enumerate(records):
        indices_by_setup[record.protocol_version, get_labels(record), *record.versions.items()].append(index)
    # Protocols are never pooled, so each can use the plain labels for its own versions.
    for setups in group_rows(
        indices_by_setup.values(), lambda indices: records[indices[0]].protocol_version
    ).values():
        samples = [records[indices[0]] for indices in setups]
        labels = {role: _create_unique_labels(samples, role) for role in ROLES}
        for sample, indices in zip(samples, setups, strict=True):
            unique_labels = {role: labels[role].get(sample.versions.get(role, "")) for role in ROLES}
            if tuple(unique_labels.values()) != get_labels(sample):
                for index in indices:
                    records[index] = _replace_labels(records[index], unique_labels)
    return records


def _replace_labels[R: RecordLike](record: R, labels: dict[str, str | None]) -> R:
    return cast(R, copy.replace(cast(Any, record), **labels))


def _unify_hidden_targets[R: RecordLike](records: list[R]) -> list[R]:
    """Use one label for a target that some records disclose and others hide, so that their trials pair."""
    if not any(HIDDEN in (record.target or "") for record in records):
        return records

    def get_sampling_key(record: RecordLike) -> Hashable:
        """Return the values that determine which target is sampled."""
        versions = (record.versions.get(role) for role in ("dataset", "recommender", "intent"))
        slot = str(record.request.target) if record.request else record.trial
        return *versions, record.protocol_version, record.seed, slot

    def get_label_priority(record: RecordLike) -> tuple[bool, str]:
        """Sort disclosed labels first, then hidden ones, then missing ones."""
        return HIDDEN in (record.target or HIDDEN), record.target or "~"

    # By sampling key, and by published alias.
    labels: dict[Hashable, str | None] = {}
    for record in sorted(records, key=get_label_priority):
        labels.setdefault(get_sampling_key(record), record.target)
        if record.target and record.user_id_salt:
            labels[create_alias(record.target, record.user_id_salt)] = record.target
    return [
        _replace_labels(record, {"target": labels.get(record.target) or labels[get_sampling_key(record)]})
        if HIDDEN in (record.target or "")
        else record
        for record in records
    ]


def get_shortest_labels(records: Sequence[RecordLike], role: str) -> dict[str, str]:
    """Return the shortest label of each version of the dataset or plugin in `role`."""
    labels_by_version = defaultdict(set)
    for record in records:
        if role in record.versions:
            labels_by_version[record.versions[role]].add(getattr(record, role) or "")
    return {
        version: min(labels, key=lambda label: (len(label), label))
        for version, labels in labels_by_version.items()
    }


def _create_unique_labels(records: Sequence[RecordLike], role: str) -> dict[str, str]:
    """Return a label for each version. Versions that share one get a suffix, so they are never pooled."""
    shortest_labels = get_shortest_labels(records, role)
    labels = list(shortest_labels.values())
    return {
        version: label if labels.count(label) == 1 else f"{label}@{version[:6]}"
        for version, label in shortest_labels.items()
    }


def get_plugin_name(label: str) -> str:
    """Return the plugin name in a label of the form `name[:parameters][@version]`."""
    return label.partition("@")[0].partition(":")[0]
