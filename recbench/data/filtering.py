"""Removal of low ratings, and of the users and items that have too few ratings."""

from dataclasses import replace

import numpy as np

from recbench.data.arrays import Array
from recbench.data.splits import Loaded
from recbench.errors import InputError


def drop_low_ratings(loaded: Loaded, min_rating: float) -> Loaded:
    """Drop the ratings below `min_rating`, and start the scale there. Raise InputError if none remain."""
    data = loaded.interactions
    is_kept = data.ratings >= min_rating
    if not is_kept.any():
        raise InputError(
            f"No interactions remain with min_rating={min_rating:g}. Ratings run from {data.scale}."
        )
    kept = data.filter_entries(is_kept)
    return replace(
        loaded,
        interactions=replace(kept, scale=replace(data.scale, low=float(kept.ratings.min()))),
        given_test=_index_optional(loaded.given_test, is_kept),
        notes=(*loaded.notes, f"Dropped by min_rating={min_rating:g}: {len(data) - len(kept):,} ratings."),
    )


def filter_k_core(loaded: Loaded, min_user_ratings: int, min_item_ratings: int) -> Loaded:
    """Repeatedly drop users and items with too few ratings, until all that remain have enough.

    Predefined negatives are discarded if any item is dropped.

    Raises:
        InputError: If no interactions remain.
    """
    data = loaded.interactions
    entry_indices, users, items = np.arange(len(data)), data.users, data.items
    while True:
        user_mask = np.bincount(users, minlength=data.n_users) >= min_user_ratings
        item_mask = np.bincount(items, minlength=data.n_items) >= min_item_ratings
        entry_mask = user_mask[users] & item_mask[items]
        if entry_mask.all():
            break
        entry_indices, users, items = entry_indices[entry_mask], users[entry_mask], items[entry_mask]
    thresholds = f"min_user_ratings={min_user_ratings} and min_item_ratings={min_item_ratings}"
    if not len(entry_indices):
        raise InputError(f"No interactions remain with {thresholds}. Lower these, or k_core.")
    core = data.subset_and_reindex(user_mask, item_mask)
    notes = [
        f"Dropped by {thresholds}: {data.n_users - core.n_users:,} users, "
        f"{data.n_items - core.n_items:,} items and {len(data) - len(core):,} ratings."
    ]
    if min_item_ratings and not data.item_counts.all():
        notes.append("Set min_item_ratings=0 to keep the catalogue's items that have no interactions.")
    negatives = _index_optional(loaded.given_negatives, user_mask)
    if negatives is not None and not item_mask.all():
        negatives = None
        notes.append("The given negatives are not used, since items were dropped.")
    if (user_order := loaded.users_by_first_row) is not None:
        user_order = (np.cumsum(user_mask) - 1)[user_order[user_mask[user_order]]]
    return replace(
        loaded,
        interactions=core,
        given_test=_index_optional(loaded.given_test, entry_indices),
        given_negatives=negatives,
        notes=(*loaded.notes, *notes),
        users_by_first_row=user_order,
    )


def _index_optional(values: Array | None, indexer: Array) -> Array | None:
    return None if values is None else values[indexer]
