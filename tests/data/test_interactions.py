"""`Interactions` and its rating scale."""

import pickle

import numpy as np
import pytest

import recbench
import support
from recbench import Scale


@pytest.mark.parametrize(
    ("ratings", "scale"),
    [
        ([1, 3, 5], Scale(1, 5, 1)),
        ([0.5, 4, 2], Scale(0.5, 4, 0.5)),
        ([0.1, 0.3, 0.4], Scale(0.1, 0.4, 0.1)),
        ([-2, 0, 1], Scale(-2, 1, 1)),
        ([0.123, 1], Scale(0.123, 1, None)),
    ],
)
def test_scale_is_inferred_from_ratings(ratings, scale):
    assert Scale.from_ratings(ratings) == scale
    assert scale.is_valid(ratings).all()


def test_unpickled_interactions_are_read_only():
    copy = pickle.loads(pickle.dumps(recbench.load_split(support.SMALL_DATASET).train))
    for array in (copy.ratings, copy.matrix.indices, copy.item_counts, copy.user_attributes["age"]):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [0, 4, 2, 3, 1], [2, 3, 4, 0, 1]])
def test_reorder_users_equals_indexing_the_dense_matrix(order):
    ratings = np.array([[1, 0, 2], [0, 0, 0], [3, 4, 5], [0, 1, 0], [2, 2, 0]], float)
    train = recbench.Interactions.from_matrix(ratings, timestamps=10 * ratings[ratings > 0])
    reordered = train.reorder_users(np.array(order))
    np.testing.assert_array_equal(reordered.matrix.toarray(), ratings[order])
    np.testing.assert_array_equal(reordered.timestamps, 10 * reordered.ratings)
    assert reordered.user_ids == tuple(map(str, order)) and not reordered.ratings.flags.writeable
