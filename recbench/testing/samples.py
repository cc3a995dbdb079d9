"""The small generated dataset on which plugins are checked."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from recbench.data import Array, Interactions, Split, create_rng
from recbench.data.splits import select_held_out

USER_COUNT, ITEM_COUNT = 90, 100
# With `has_empty_rows=True`, these have no ratings.
EMPTY_USERS, EMPTY_ITEMS = [0, USER_COUNT - 1], [1, ITEM_COUNT - 1]

# Functions from an affinity quantile in (0, 1] to a rating. Every scale includes the rating 1.
SCALES: dict[str, Callable[[Array], Array]] = {
    "1 to 5 stars": lambda quantile: np.ceil(5 * quantile),
    "half stars": lambda quantile: np.ceil(10 * quantile) / 2,
    "ratings from 0 to 10": lambda quantile: np.round(10 * quantile),
    "ratings from -2 to 2": lambda quantile: np.ceil(5 * quantile) - 3,
    "play counts": lambda quantile: np.ceil(1 / (1.025 - quantile)),
    "no ratings": np.ones_like,
}


def create_sample_split(scale: str = "1 to 5 stars", *, has_empty_rows: bool = False) -> Split:
    """Generate the sample split. Every call allocates new arrays, since a faulty plugin may write to them.

    Args:
        scale: A key of SCALES.
        has_empty_rows: Whether EMPTY_USERS and EMPTY_ITEMS have no ratings.
    """
    rng = create_rng("checks")
    affinity = rng.normal(size=(USER_COUNT, 2)) @ rng.normal(size=(2, ITEM_COUNT))
    selection_scores = affinity + rng.normal(size=ITEM_COUNT) + rng.gumbel(size=affinity.shape)
    is_rated = (-selection_scores).argsort(axis=1).argsort(axis=1) < rng.integers(8, 25, size=(USER_COUNT, 1))
    if has_empty_rows:
        is_rated[EMPTY_USERS] = is_rated[:, EMPTY_ITEMS] = False
    noisy_affinity = (affinity + rng.normal(0, 0.5, affinity.shape))[is_rated]
    ratings = SCALES[scale]((noisy_affinity.argsort().argsort() + 1) / len(noisy_affinity))
    data = Interactions.from_matrix(
        sp.csr_array((ratings, np.nonzero(is_rated)), shape=is_rated.shape),
        timestamps=1e9 + rng.permutation(len(ratings)),
        user_attributes={
            "age": rng.integers(15, 70, USER_COUNT) * 1.0,
            "gender": rng.choice(["F", "M"], USER_COUNT),
        },
        item_attributes={"genre": rng.choice(["comedy", "drama"], ITEM_COUNT)},
    )
    in_test = select_held_out(data, 1, rng, latest=True)
    remaining = data.filter_entries(~in_test)
    in_target = select_held_out(remaining, 2, rng)
    return Split(
        remaining.filter_entries(~in_target),
        data.filter_entries(in_test),
        remaining.filter_entries(in_target),
        "for checks",
    )
