"""The steps from validated rows to `Interactions`, which do not depend on the rows' source."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from recbench.data.preparation.indexing import index_rows
from recbench.data.preparation.options import ReadOptions
from recbench.data.preparation.row_selection import assign_positions, select_rows
from recbench.data.preparation.values import check_missing_markers, transform_values
from recbench.data.splits import Loaded
from recbench.errors import InputError


def prepare_interactions(
    rows: pd.DataFrame,
    options: ReadOptions,
    extra_item_ids: Iterable[str],
    notes: list[str],
    *,
    holds_counts: bool,
) -> Loaded:
    """Select and weight the rows, combine repeated pairs, and transform the values.

    Args:
        rows: `user`, `item` and any `event` as categorical strings, and any `rating`, `timestamp`, `label`
            and `split` as numbers. A column that only one of a train and a test file has is partly NaN.
        options: The user's options.
        extra_item_ids: Items to include even if they have no rows.
        notes: The list that notes are appended to.
        holds_counts: Whether the rows are events, counts or weights, and not ratings.

    Raises:
        InputError: If an option does not fit the rows, or their values are ambiguous.
    """
    rows = select_rows(rows, options, notes)
    repeats = _resolve_repeats(rows, options, holds_counts)
    if "rating" in rows and not holds_counts and not options.scale:
        check_missing_markers(rows["rating"].to_numpy())
    if has_positions := options.ordered or options.layout == "sequences":
        if "timestamp" in rows:
            notes.append("The timestamps were replaced by positions, since ordered is set.")
        rows = assign_positions(rows)
    loaded = index_rows(rows, repeats, extra_item_ids, notes)
    if has_positions or "timestamp" not in rows:
        user_ids = pd.Index(loaded.interactions.user_ids, dtype=object)
        loaded = replace(
            loaded, users_by_first_row=user_ids.get_indexer(rows["user"].unique().astype(object))
        )
    has_values = repeats == "sum" or "rating" in rows
    data = transform_values(loaded.interactions, has_values, options)
    if unrated_count := int((data.item_counts == 0).sum()):
        notes.append(f"Items without interactions that stay in the catalogue: {unrated_count:,}.")
    if holds_counts and data.scale.low <= 0:
        notes.append(
            "Pairs with a count of 0 or less are interactions too. missing_rating=0 drops rows with 0."
        )
    has_counts = holds_counts or repeats == "sum"
    return replace(loaded, interactions=data, has_positions=has_positions, has_counts=has_counts)


def _resolve_repeats(rows: pd.DataFrame, options: ReadOptions, holds_counts: bool) -> str:
    """Resolve repeats=auto. Raise InputError if the latest rating could be that of a lesser event."""
    if options.repeats != "auto":
        return options.repeats
    if holds_counts:
        return "sum"
    pair = ["user", "item", "is_train"]
    if {"event", "rating"} <= set(rows) and (
        rows.duplicated(pair) != rows.duplicated([*pair, "event"])
    ).any():
        raise InputError(
            f"Some pairs have rows of several event types, and {rows.attrs['rating']} may hold ratings or "
            "the weights of events. Set repeats=latest for ratings, or repeats=sum or max for weights."
        )
    return "latest"
