import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from recbench.metrics.detection import compute_auc


def test_auc_matches_scikit_learn_with_ties():
    is_positive = np.arange(60) < 20
    scores = np.random.default_rng(0).integers(6, size=60) + is_positive
    expected = roc_auc_score(is_positive, scores)
    assert compute_auc(scores[is_positive], scores[~is_positive]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("positive_scores", "negative_scores", "expected"),
    [
        # Of the 9 pairs, 4 are ordered correctly and 3 are tied.
        ([-np.inf, 1, np.inf], [-np.inf, -np.inf, np.inf], 5.5 / 9),
        ([2, 2], [2, 2, 2], 0.5),
        ([1], [0], 1),
        ([0], [1], 0),
    ],
)
def test_auc_counts_ties_half_and_accepts_infinite_scores(positive_scores, negative_scores, expected):
    assert compute_auc(np.array(positive_scores), np.array(negative_scores)) == pytest.approx(expected)
