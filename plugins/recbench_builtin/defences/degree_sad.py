"""DegreeSAD: supervised detection from the popularity of a profile's items."""

import numpy as np

from recbench import Array, Interactions
from recbench_builtin.defences.ratings import compute_user_means
from recbench_builtin.defences.supervised import SupervisedDetector


class DegreeSAD(SupervisedDetector):
    """Classifies users by the popularity of the items that they rated, after training on simulated attacks.

    The features are the mean, the range and the first quartile of those items' degrees (rating counts).
    Rating values are ignored. The paper uses a decision tree, and this detector logistic regression.
    """

    name = "degree-sad"
    revision = 2
    citation = (
        "Li, Gao et al., Shilling Attack Detection in Recommender Systems via Selecting Patterns Analysis, "
        "IEICE Transactions on Information and Systems, 2016"
    )

    def compute_features(self, data: Interactions) -> Array:
        degrees = data.item_counts[data.items]
        # Sorted within every user. The sentinel keeps the indices of users without ratings in bounds.
        sorted_degrees = np.append(degrees[np.lexsort((degrees, data.users))], 0)
        first_indices, last_indices = data.indptr[:-1], data.indptr[1:] - 1
        ranges = sorted_degrees[last_indices] - sorted_degrees[first_indices]
        first_quartiles = sorted_degrees[first_indices + data.user_counts // 4]
        return np.column_stack([compute_user_means(data, degrees), ranges, first_quartiles])
