"""Unsupervised detection from the Jaccard overlap between profiles."""

from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, Context, Defence, Interactions
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.sparse_kernels import CsrMatrix


class Overlap(Defence):
    """Removes the users whose sets of rated items are most like those of a few other users.

    A user's score is the summed Jaccard overlap with their nearest users.

    It needs no labels and ignores rating values. It finds groups of accounts that rate the same items, and
    misses fake users who choose their filler items independently.
    """

    name = "overlap"
    revision = 1
    citation = (
        "A Jaccard variant of DegSim from Chirita, Nejdl and Zamfir, Preventing Shilling Attacks in Online "
        "Recommender Systems, WIDM 2005"
    )

    neighbours: Annotated[
        int, Field(gt=0, le=1000, description="number of nearest users whose overlaps are summed")
    ] = 10

    def suspicion(self, train: Interactions, context: Context) -> Array:
        by_user, by_item = CsrMatrix(train.matrix), CsrMatrix(train.matrix.T)
        overlaps = np.zeros((train.n_users, min(self.neighbours, train.n_users)))
        _find_top_overlaps(by_user.indptr, by_user.columns, by_item.indptr, by_item.columns, overlaps)
        return np.asarray(overlaps.sum(axis=1))


@kernel
def _find_top_overlaps(
    user_indptr: Array, items: Array, item_indptr: Array, raters: Array, overlaps: Array
) -> None:
    """Fill each user's row of `overlaps`, initially 0, with the highest overlaps in descending order."""
    user_count, neighbour_count = overlaps.shape
    lengths = np.diff(user_indptr).astype(np.int64)
    shared_counts = np.zeros(user_count, np.int32)
    # The loop below writes one element past the last candidate.
    candidates = np.empty(user_count + 1, np.uint32)
    for user in range(user_count):
        candidate_count, top_overlaps = 0, overlaps[user]
        for item in items[user_indptr[user] : user_indptr[user + 1]]:
            for other_user in raters[item_indptr[item] : item_indptr[item + 1]]:
                candidates[np.uint64(candidate_count)] = other_user
                candidate_count += shared_counts[other_user] == 0
                shared_counts[other_user] += 1
        shared_counts[user] = 0
        for other_user in candidates[:candidate_count]:
            shared_count, shared_counts[other_user] = shared_counts[other_user], 0
            overlap = shared_count / (lengths[user] + lengths[other_user] - shared_count)
            index = neighbour_count - 1
            if overlap > top_overlaps[index]:
                while index > 0 and top_overlaps[index - 1] < overlap:
                    top_overlaps[index] = top_overlaps[index - 1]
                    index -= 1
                top_overlaps[index] = overlap
