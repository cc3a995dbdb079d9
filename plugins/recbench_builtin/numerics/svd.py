"""A randomised truncated SVD whose result depends on the processor only through rounding."""

from collections.abc import Callable
from functools import partial

import numpy as np

from recbench import Array


def create_svd_function(
    power_iterations: int, rng: np.random.Generator
) -> Callable[..., tuple[Array, Array, Array]]:
    """Return scikit-learn's `randomized_svd`, with a fixed iteration count and normalised signs.

    All calls of the result use the same seed, which is drawn from `rng`.
    """
    from sklearn.utils.extmath import randomized_svd  # scikit-learn takes about a second to import

    return partial(
        randomized_svd,
        n_iter=power_iterations,
        power_iteration_normalizer="QR",
        flip_sign=True,
        random_state=int(rng.integers(2**32)),
    )
