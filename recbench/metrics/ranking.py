"""Item ranks and top-k accuracy metrics. A score of NaN marks an item that is not a candidate."""

from collections.abc import Iterable

import numpy as np

from recbench.data import Array

# For longer rows, copying them costs more than a Python loop over them.
_MAX_BATCHED_ROW_LENGTH = 4096
# Small enough for a batch to stay in the CPU cache.
_SCORES_PER_BATCH = 2**17


def compute_ranks(candidates: Array, rows: Array, scores: Array) -> Array:
    """Return the 1-based rank of each score within its row. Tied items all get the worst rank.

    Args:
        candidates: The scores of all items, with shape (users, items).
        rows: For each element of `scores`, its row index in `candidates`.
        scores: The scores to rank.
    """
    if candidates.shape[1] > _MAX_BATCHED_ROW_LENGTH:
        counts = (np.count_nonzero(candidates[row] >= score) for row, score in zip(rows, scores, strict=True))
        return np.fromiter(counts, dtype=np.int64, count=len(rows))
    ranks = np.empty(len(rows), dtype=np.int64)
    batch_size = _SCORES_PER_BATCH // candidates.shape[1]
    for start in range(0, len(rows), batch_size):
        batch = slice(start, start + batch_size)
        packed_comparisons = np.packbits(candidates[rows[batch]] >= scores[batch, None], axis=1)
        ranks[batch] = np.bitwise_count(packed_comparisons).sum(axis=1)
    return ranks


def compute_user_accuracy(users: Array, ranks: Array, k: int) -> dict[str, Array]:
    """Return `hr`, `ndcg`, `mrr` and `recall` at `k` for each distinct user, in ascending order of user.

    Args:
        users: The user of each held-out interaction.
        ranks: The 1-based rank of each held-out interaction's item.
        k: The cut-off.
    """
    _, rows, held_out_counts = np.unique(users, return_inverse=True, return_counts=True)
    is_hit = ranks <= k
    hit_counts = np.bincount(rows, is_hit)
    discounts = 1 / np.log2(np.arange(held_out_counts.max(initial=0)) + 2)
    ideal_dcg = np.cumsum(discounts)[np.minimum(held_out_counts, k) - 1]
    reciprocal_ranks = np.zeros(len(held_out_counts))
    np.maximum.at(reciprocal_ranks, rows, is_hit / ranks)
    return {
        "hr": (hit_counts > 0).astype(float),
        "ndcg": np.bincount(rows, is_hit / np.log2(ranks + 1)) / ideal_dcg,
        "mrr": reciprocal_ranks,
        "recall": hit_counts / held_out_counts,
    }


def compute_accuracy(users: Array, ranks: Array, ks: Iterable[int]) -> dict[str, float]:
    """Return HR, NDCG, MRR and recall, averaged over users, under keys such as `ndcg@10`.

    Args:
        users: The user of each held-out interaction.
        ranks: The 1-based rank of each held-out interaction's item.
        ks: The cut-offs.
    """
    return {
        f"{name}@{k}": float(values.mean())
        for k in ks
        for name, values in compute_user_accuracy(users, ranks, k).items()
    }


def compute_tied_share(candidates: Array) -> float:
    """Return the share of a row's candidates in its largest group of equal scores, averaged over rows."""
    rows = (row[~np.isnan(row)] for row in candidates)
    shares = [np.unique(row, return_counts=True)[1].max() / len(row) for row in rows if len(row)]
    return float(np.mean(shares)) if shares else 0.0
