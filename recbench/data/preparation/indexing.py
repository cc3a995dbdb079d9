"""Conversion of rows of ids to `Interactions`: index order, duplicate pairs and the predefined split."""

import re
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pandas as pd
import scipy.sparse as sp

from recbench.data.arrays import Array
from recbench.data.interactions import Interactions, Profiles
from recbench.data.scale import Scale
from recbench.data.splits import Loaded
from recbench.errors import InputError

_DIGIT_RUN_PATTERN = re.compile("0*([0-9]+)")


def index_rows(rows: pd.DataFrame, repeats: str, extra_item_ids: Iterable[str], notes: list[str]) -> Loaded:
    """Index the ids in natural order, and combine the rows of each user-item pair into one entry.

    Args:
        rows: The result of `select_rows`.
        repeats: How the ratings of a repeated pair are combined: "latest", "sum", "max" or "mean".
        extra_item_ids: Items to include even if they have no rows.
        notes: The list that notes are appended to.
    """
    users, user_ids = _index_ids(rows["user"], (), notes)
    items, item_ids = _index_ids(rows["item"], extra_item_ids, notes)
    ratings, timestamps = (
        rows[name].to_numpy(np.float64) if name in rows else None for name in ("rating", "timestamp")
    )
    is_train = rows["is_train"].to_numpy()
    if ratings is None and repeats == "sum":
        ratings = np.ones(len(users))
    row_matrix = _group_rows_by_pair(users, items, len(user_ids), len(item_ids))
    row_matrix, ratings = _combine_repeats(row_matrix, is_train, ratings, timestamps, repeats, notes)
    kept_rows = row_matrix.data
    ratings = np.ones(len(kept_rows)) if ratings is None else ratings[kept_rows]
    interactions = Interactions(
        indptr=row_matrix.indptr,
        items=row_matrix.indices,
        ratings=ratings,
        timestamps=None if timestamps is None else timestamps[kept_rows],
        user_ids=user_ids,
        item_ids=item_ids,
        scale=Scale(1, 1),  # `transform_values` infers it from the final values
    )
    if is_train.all():
        return Loaded(interactions)
    for name, indices, counts in (
        ("Users", users, interactions.user_counts),
        ("Items", items, interactions.item_counts),
    ):
        train_counts = np.bincount(indices[is_train], minlength=len(counts))
        if test_only_count := np.count_nonzero(counts[train_counts == 0]):
            notes.append(f"{name} in the test set but not in train: {test_only_count:,}.")
    return Loaded(interactions, ~is_train[kept_rows])


def _get_natural_sort_key(text: str) -> tuple[str, str]:
    """Prefix each run of digits with its length, so that u2 sorts before u10."""
    return _DIGIT_RUN_PATTERN.sub(lambda match: f"0{chr(len(match[1]))}{match[1]}", text), text


def _index_ids(
    column: pd.Series[str], extra_ids: Iterable[str], notes: list[str]
) -> tuple[Array, tuple[str, ...]]:
    """Return the index of each row's id, and the distinct ids in natural order."""
    distinct_ids = dict.fromkeys(chain(extra_ids, column.cat.categories.tolist()))
    characters = "".join(distinct_ids)
    if characters.isascii() and characters.isdigit() and max(map(len, distinct_ids)) < 100:
        ids = tuple(sorted(sorted(distinct_ids), key=int))  # a fast path to the same order
    else:
        ids = tuple(sorted(distinct_ids, key=_get_natural_sort_key))
    if "." in characters:
        _check_decimal_ids(str(column.name), ids, notes)
    indices = pd.Index(ids, dtype=object).get_indexer(column.cat.categories).astype(np.int32)
    codes = column.cat.codes.to_numpy(np.int32)
    return codes if np.array_equal(indices, np.arange(len(indices))) else indices[codes], ids


def _check_decimal_ids(role: str, ids: tuple[str, ...], notes: list[str]) -> None:
    """Raise InputError for ids such as 1.000 and 1. Beside codes such as 1.5, only add a note."""
    decimals = [match for text in ids if (match := re.fullmatch(r"(-?\d+)\.(\d+)", text))]
    whole_ids = {match[1]: match[0] for match in decimals if not match[2].strip("0")}
    if duplicates := whole_ids.keys() & ids:
        message = f"The {role} ids {whole_ids[min(duplicates)]} and {min(duplicates)} may be the same {role}"
        if all(not match[2].strip("0") for match in decimals):
            raise InputError(f"{message}, or have a thousands separator. Write the ids without a point.")
        notes.append(f"{message}, and are kept distinct since other ids have decimals.")


def _group_rows_by_pair(users: Array, items: Array, n_users: int, n_items: int) -> Profiles:
    """Return a users x items matrix whose values are row indices, with duplicate pairs in row order.

    Each conversion between CSR and CSC is a stable counting sort: first by item, then by user.
    """
    indptr = np.arange(len(users) + 1, dtype=np.int32)
    by_item = sp.csr_array((users, items, indptr), shape=(len(users), n_items)).tocsc()
    return sp.csc_array((by_item.indices, by_item.data, by_item.indptr), shape=(n_users, n_items)).tocsr()


def _combine_repeats(
    row_matrix: Profiles,
    is_train_row: Array,
    ratings: Array | None,
    timestamps: Array | None,
    repeats: str,
    notes: list[str],
) -> tuple[Profiles, Array | None]:
    """Keep one row per pair: a train row, then the latest timestamp, then the last row.

    Returns:
        The matrix of the kept rows, and `ratings` with each pair's combined value in its kept row. Test
        rows never contribute to the value of a train row.
    """
    is_last = np.append(row_matrix.indices[1:] != row_matrix.indices[:-1], True)
    is_last[row_matrix.indptr[1:] - 1] = True
    if is_last.all():
        return row_matrix, ratings
    # Sort the entries of each duplicated pair so that the preferred row is last.
    duplicates = np.flatnonzero(~is_last | np.append(False, ~is_last[:-1]))
    rows, is_group_end = row_matrix.data[duplicates], is_last[duplicates]
    recency = rows if timestamps is None else timestamps[rows]
    groups = np.cumsum(is_group_end) - is_group_end
    rows = rows[np.lexsort((recency, is_train_row[rows], groups))]
    row_matrix.data[duplicates] = rows
    is_train = is_train_row[rows]
    if ratings is not None and repeats != "latest":
        is_counted = is_train == is_train[is_group_end][groups]
        combined = pd.Series(ratings[rows[is_counted]]).groupby(groups[is_counted]).agg(repeats)
        ratings = ratings.copy()
        ratings[rows[is_group_end]] = combined
    overlap_count = int(np.sum(~is_group_end[:-1] & np.diff(is_train)))
    if duplicate_count := int(np.sum(~is_group_end)) - overlap_count:
        criterion = "last" if timestamps is None and repeats == "latest" else repeats
        notes.append(
            f"Rows merged as duplicate user-item pairs, keeping the {criterion}: {duplicate_count:,}. "
            "Set repeats=sum, max, mean or latest to choose the rule."
        )
    if overlap_count:
        notes.append(f"Test pairs dropped because they are in train too: {overlap_count:,}.")
    indptr = row_matrix.indptr - np.searchsorted(duplicates[~is_group_end], row_matrix.indptr).astype(
        np.int32
    )
    entries = row_matrix.data[is_last], row_matrix.indices[is_last], indptr
    return sp.csr_array(entries, shape=row_matrix.shape), ratings
