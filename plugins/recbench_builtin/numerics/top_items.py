"""Top-k selection whose result does not depend on the processor."""

import numpy as np

from recbench import Array


def select_top_items(scores: Array, candidates: Array, count: int) -> Array:
    """Return the `count` highest-scoring `candidates` of every row, or all of them if there are fewer.

    Earlier candidates win ties. With `np.argpartition`, the winners would depend on the processor.
    """
    if count == 0 or count >= len(candidates):
        return np.tile(candidates[:count], (len(scores), 1))
    candidate_scores = scores.take(candidates, axis=1)
    thresholds = np.partition(candidate_scores, -count, axis=1)[:, [-count]]
    is_selected = candidate_scores >= thresholds
    excess_counts = np.count_nonzero(is_selected, axis=1) - count
    for row in np.flatnonzero(excess_counts):
        tied_columns = np.flatnonzero(candidate_scores[row] == thresholds[row])
        is_selected[row, tied_columns[-excess_counts[row] :]] = False
    columns = np.flatnonzero(is_selected) % len(candidates)
    return np.asarray(candidates[columns].reshape(len(scores), count))
