"""Selection and weighting of rows by their label, rating, event type and split, before pairs are combined."""

import numpy as np
import pandas as pd

from recbench.data.preparation.options import ReadOptions
from recbench.errors import InputError

# The codes in the column `split`.
TRAIN, VALIDATION, TEST = range(3)
_MAX_LISTED_TYPES = 10


def select_rows(rows: pd.DataFrame, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    """Return the rows that count as interactions, with the column `is_train` and without incomplete columns.

    An item whose rows are all dropped stays in the catalogue. A user does not.

    Raises:
        InputError: If an option does not fit the data, or leaves no train rows or no test rows.
    """

    def drop_rows(is_dropped: pd.Series[bool], reason: str) -> pd.DataFrame:
        if not is_dropped.any():
            return rows
        if (kept := rows[~is_dropped])["is_train"].nunique() < rows["is_train"].nunique():
            raise InputError(f"No rows remain after dropping those {reason}. Change that, or the data.")
        notes.append(f"Dropped the rows {reason}: {is_dropped.sum():,}.")
        return kept.assign(user=kept["user"].cat.remove_unused_categories())

    if "split" in rows and not {TRAIN, TEST} <= set(rows["split"].unique()):
        notes.append(
            f"Did not split by {rows.attrs['split']}: it needs rows with train or 0, and with test or 2."
        )
        rows = rows.drop(columns="split")
    elif (name := rows.attrs.get("split")) and "split" not in (options.columns or ""):
        train_users, test_users = (rows["user"][rows["split"] == split] for split in (TRAIN, TEST))
        if not train_users.isin(test_users.unique()).any():  # is_test may also mark test accounts
            notes.append(
                f"Did not split by {name}: no user has both train and test rows. "
                f"To split by it, set columns=split={name}."
            )
            rows = rows.drop(columns="split")
    rows = rows.assign(is_train=rows.get("split", TRAIN) != TEST)
    if "split" in rows:
        reason = "that are for validation (columns=split=_ ignores the given split)"
        rows = drop_rows(rows["split"] == VALIDATION, reason)
    if options.events or ("event" in rows and not rows["event"].hasnans):
        _check_event_types(rows, options, notes)
    if "label" in rows:
        rows = drop_rows(rows["label"] == 0, f"whose {rows.attrs['label']} is negative or 0")
    if (marker := options.missing_rating) is not None:
        if "rating" not in rows:
            raise InputError(f"missing_rating={marker:g} is set, but no ratings were read. Omit it.")
        rows = drop_rows(rows["rating"] == marker, f"with missing_rating={marker:g}")
    if weights := options.event_weights:
        rows = drop_rows(~rows["event"].isin(weights), f"whose type is not in events={options.events}")
        type_weights = np.array([weights.get(name, 0) for name in rows["event"].cat.categories])
        values = rows["rating"].fillna(1) if "rating" in rows else 1
        rows = rows.assign(rating=type_weights[rows["event"].cat.codes] * values)
    for name in ("rating", "timestamp"):
        if name in rows and "split" in rows and rows[name].hasnans:
            notes.append(f"Dropped the {name}s: only one of the train and test files has them.")
            rows = rows.drop(columns=name)
    return rows


def assign_positions(rows: pd.DataFrame) -> pd.DataFrame:
    """Set each row's timestamp to its position among its user's rows, from 1. Test rows follow train rows."""
    rows = rows.sort_values("is_train", ascending=False, kind="stable", ignore_index=True)
    return rows.assign(timestamp=rows.groupby("user").cumcount() + 1.0)


def _check_event_types(rows: pd.DataFrame, options: ReadOptions, notes: list[str]) -> None:
    """Note the number of rows of each event type. Raise InputError if `events` lists an absent type."""
    if "event" not in rows or rows["event"].hasnans:
        raise InputError(
            f"events={options.events} is set, but no column of event types was found. "
            "Set columns=event=NAME, or by position, such as columns=1+2+_+4+event=3."
        )
    counts = rows["event"].value_counts()
    listing = ", ".join(f"{name} ({count:,})" for name, count in counts[:_MAX_LISTED_TYPES].items())
    if absent_types := options.event_weights.keys() - set(counts.index):
        raise InputError(f"events={options.events} lists {min(absent_types)!r}, but the types are {listing}.")
    if not options.events:
        notes.append(
            f"All event types count: {listing}. Set events=TYPE=WEIGHT+TYPE to weight or select them."
        )
    elif "rating" in rows and set(options.event_weights.values()) != {1}:
        name = rows.attrs["rating"]
        notes.append(f"The weights in events multiply {name}. Set columns=rating=_ to use them alone.")
