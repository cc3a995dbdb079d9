"""Item ranks under dot-product scores, which are computed and counted in tiles that stay in the CPU cache."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from recbench.data import Array, Profiles

_USERS_PER_TILE = 384
_ITEMS_PER_TILE = 768


def _compile_kernel[F: Callable[..., Any]](function: F) -> F:
    compiled = numba.njit(nogil=True)(function)
    # Raised when neither the install nor the user's cache directory is writable.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(F, compiled)


def compute_factor_ranks(
    user_factors: Array, item_factors: Array, rated: Profiles, rows: Array, items: Array
) -> Array:
    """Return the 1-based rank of `items[n]` in row `rows[n]` of `user_factors @ item_factors.T`.

    Items whose scores are equal to within rounding all get the worst rank. The stored entries of `rated` are
    not candidates, and get rank 0.

    Args:
        user_factors: A users x dimensions array.
        item_factors: An items x dimensions array of the same floating-point type. No score may overflow.
        rated: A users x items matrix with sorted indices.
        rows: The row index of each pair, in ascending order.
        items: The item index of each pair.
    """
    ranks, buffer = (
        np.zeros(len(rows), np.int64),
        np.empty(_USERS_PER_TILE * _ITEMS_PER_TILE, user_factors.dtype),
    )
    rated_indptr, rated_items = rated.indptr.astype(np.int64), rated.indices.astype(np.int64)
    # BLAS rounds a sum differently at each position of a product, so equal factors give unequal scores.
    rounding_error = np.sqrt(user_factors.shape[1]) * np.finfo(user_factors.dtype).eps
    thresholds = np.empty(len(rows), user_factors.dtype)
    _compute_thresholds(user_factors, item_factors, rows, items, float(rounding_error), thresholds)
    pair_indptr = np.searchsorted(rows, np.arange(len(user_factors) + 1))
    for first_row in range(0, len(user_factors), _USERS_PER_TILE):
        user_tile = user_factors[first_row : first_row + _USERS_PER_TILE]
        offsets = slice(first_row, first_row + len(user_tile) + 1)
        cursors, stops = rated_indptr[offsets][:-1].copy(), rated_indptr[offsets][1:]
        for first_item in range(0, len(item_factors), _ITEMS_PER_TILE):
            item_tile = item_factors[first_item : first_item + _ITEMS_PER_TILE]
            tile = buffer[: len(user_tile) * len(item_tile)].reshape(len(user_tile), -1)
            np.dot(user_tile, item_tile.T, out=tile)
            _exclude_rated_items(tile, first_item, rated_items, cursors, stops)
            _count_higher_scores(tile, first_item, pair_indptr[offsets], items, thresholds, ranks)
    return np.maximum(ranks, 0)


@_compile_kernel
def _compute_thresholds(
    user_factors: Array,
    item_factors: Array,
    rows: Array,
    items: Array,
    rounding_error: float,
    thresholds: Array,
) -> None:
    """Set `thresholds` to each pair's score, minus `rounding_error` times the magnitudes of its terms."""
    for pair in range(len(rows)):
        total = 0.0
        for factor in range(user_factors.shape[1]):
            term = np.float64(user_factors[rows[pair], factor]) * item_factors[items[pair], factor]
            total += term - rounding_error * abs(term)
        thresholds[pair] = total


@_compile_kernel
def _exclude_rated_items(tile: Array, first_item: int, items: Array, cursors: Array, stops: Array) -> None:
    """Set the scores of each row's `items[cursors[row]:stops[row]]` to -inf, and advance `cursors`."""
    for row in range(len(tile)):
        while cursors[row] < stops[row] and items[cursors[row]] < first_item + tile.shape[1]:
            tile[row, items[cursors[row]] - first_item] = -np.inf
            cursors[row] += 1


@_compile_kernel
def _count_higher_scores(
    tile: Array, first_item: int, indptr: Array, items: Array, thresholds: Array, counts: Array
) -> None:
    """Add to `counts` the scores in each pair's row that reach its threshold. Rated pairs become negative."""
    for row in range(len(tile)):
        for pair in range(indptr[row], indptr[row + 1]):
            threshold, count = thresholds[pair], np.int32(0)
            for column in range(tile.shape[1]):
                count = np.int32(count + (tile[row, column] >= threshold))
            counts[pair] += count
            own_column = items[pair] - first_item
            if 0 <= own_column < tile.shape[1]:
                if tile[row, own_column] == -np.inf:
                    counts[pair] = -(2**62)
                elif tile[row, own_column] < threshold:  # an item counts itself, however it was rounded
                    counts[pair] += 1
