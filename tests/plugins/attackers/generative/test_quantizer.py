"""Conversion between ratings and quantizer."""

import numpy as np
import pytest

import support
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ([1, 2, 4, 5], [1, 2, 4, 5]),
        ([0.5, 1, 3.5, 5], [1, 2, 7, 10]),
        ([0, 1, 7, 10], [1, 2, 8, 11]),
        ([-2, -1, 0, 2], [1, 2, 3, 5]),
        ([1, 1, 1, 1], [1, 1, 1, 1]),
        ([0, 0, 0, 0], [1, 1, 1, 1]),
    ],
)
def test_quantizer_has_one_level_per_rating_of_short_scale(ratings, expected):
    train = support.create_interactions([[*ratings, None], [None] * 5])
    quantizer = RatingQuantizer.from_interactions(train)
    encoded = quantizer.encode(train.matrix)
    assert quantizer.level_count == expected[-1]
    assert encoded.tolist() == [[*expected, 0], [0] * 5]
    np.testing.assert_array_equal(support.to_dense(quantizer.decode(encoded)), support.to_dense(train.matrix))


@pytest.mark.parametrize("kind", ["continuous", "counts"])
def test_quantizer_spans_long_scale_with_few_levels(kind):
    draws = np.random.default_rng(0).normal(size=(20, 50))
    ratings = draws if kind == "continuous" else np.ceil(np.exp(3 * draws))
    train = support.create_interactions(ratings)
    quantizer = RatingQuantizer.from_interactions(train)
    decoded = quantizer.decode(quantizer.encode(train.matrix)).toarray()
    assert 5 <= quantizer.level_count <= 11
    assert (decoded.min(), decoded.max()) == (ratings.min(), ratings.max())
    assert train.scale.is_valid(decoded).all()
    np.testing.assert_allclose(
        abs(decoded - ratings), abs(ratings[..., None] - quantizer.ratings).min(axis=2)
    )


def test_decode_rounds_clips_and_drops_level_zero():
    quantizer = RatingQuantizer.from_interactions(support.create_interactions([[1, 5]]))
    values = np.random.default_rng(0).uniform(-3, 8, (9, 7)).T
    values[0, :3], values[-1] = [0.5, 1.5, 2.5], 0
    decoded = quantizer.decode(values)
    np.testing.assert_array_equal(decoded.toarray(), values.round().clip(0, 5))
    assert decoded.data.min() == 1
