"""Step 4 of a trial: adding fake users to the data, so that only their ratings differ from real users'."""

import itertools
import random
import re
import string
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recbench.contracts.recommender import Recommender
from recbench.contracts.wrapper import ModelWrapper
from recbench.data import Array, FakeProfiles, Interactions

# The number of ids to try before one more character of the donor's id is replaced.
_ATTEMPTS_PER_SUFFIX_LENGTH = 4
_LAST_NUMBER_PATTERN = re.compile(r"(?<!\d)(\d++)\D*+$")


def order_profiles(profiles: FakeProfiles, rng: np.random.Generator) -> FakeProfiles:
    """Return `profiles` with a random order for each user, unless they have an order."""
    if profiles.order is not None:
        return profiles
    return replace(profiles, order=np.argsort(profiles.users + rng.random(profiles.matrix.nnz) / 2))


def append_fake_users(train: Interactions, profiles: FakeProfiles, rng: np.random.Generator) -> Interactions:
    """Return `train` followed by the fake users of `profiles`, which must have an order.

    Each fake user is modelled on a random real user: it has that user's attributes, timestamps from the
    period in which that user was active, and a similar id.
    """
    donors = rng.choice(np.flatnonzero(train.user_counts), profiles.matrix.shape[0])
    return train.append_users(
        profiles.matrix,
        timestamps=None if train.timestamps is None else _draw_timestamps(train, profiles, donors, rng),
        user_ids=_draw_user_ids(train, donors, rng),
        attribute_donors=donors,
    )


def _draw_timestamps(
    train: Interactions, profiles: FakeProfiles, donors: Array, rng: np.random.Generator
) -> Array:
    """Resample each donor's timestamps. Ties move to the next real timestamps, so that the order holds."""
    assert train.timestamps is not None and profiles.order is not None
    users, indptr = profiles.users, profiles.matrix.indptr
    lengths, entry_donors = np.diff(indptr), donors[users]
    sampled = train.timestamps[train.indptr[entry_donors] + rng.integers(train.user_counts[entry_donors])]
    valid_times = train.distinct_timestamps
    # Coarse timestamps, such as years, can have too few values to order a profile.
    missing_count = max(lengths.max(initial=0) - len(valid_times), 0)
    if missing_count:
        first_gap = valid_times[1] - valid_times[0] if len(valid_times) > 1 else 1
        extra_times = valid_times[0] + first_gap * np.arange(1, missing_count + 1) / (missing_count + 1)
        valid_times = np.union1d(valid_times, extra_times)
    # The offset separates the users, so that one sort and one running maximum serve all of them.
    offsets = users * 2 * len(valid_times)
    positions = np.arange(len(users)) - indptr[users]
    first_indices = np.maximum.accumulate(np.sort(offsets + valid_times.searchsorted(sampled)) - positions)
    indices = np.minimum(first_indices - offsets, len(valid_times) - lengths[users]) + positions
    timestamps = np.empty(len(users))
    timestamps[profiles.order] = valid_times[indices]
    return timestamps


def _draw_user_ids(train: Interactions, donors: Array, rng: np.random.Generator) -> tuple[str, ...]:
    """Return unused ids: each donor's, with other final digits, or other final letters if it has no digit."""
    fake_ids: dict[str, str] = {}
    # One call of a NumPy generator costs more than a whole attempt.
    draw_uniform, real_ids = random.Random(int(rng.integers(2**63))).random, train.user_index
    for donor in donors.tolist():
        donor_id = train.user_ids[donor]
        number = _LAST_NUMBER_PATTERN.search(donor_id)
        start, end = number.span(1) if number else (0, len(donor_id))
        alphabet = string.digits if number else string.ascii_lowercase
        for attempt in itertools.count():
            length = 1 + attempt // _ATTEMPTS_PER_SUFFIX_LENGTH
            suffix = [alphabet[int(draw_uniform() * len(alphabet))] for _ in range(length)]
            fake_id = donor_id[: max(end - length, start)] + "".join(suffix) + donor_id[end:]
            # A model may convert ids to integers, which ignores leading zeros.
            stripped_id = fake_id.lstrip("0") or "0"
            if not (fake_id in real_ids or stripped_id in real_ids or stripped_id in fake_ids):
                fake_ids[stripped_id] = fake_id
                break
    return tuple(fake_ids.values())


def draw_user_order(real_count: int, total_count: int, rng: np.random.Generator) -> Array:
    """Return, for each row that the model sees, its index in data that ends with the fake users.

    Each fake user takes a uniformly random row, and the real user of that row moves to the end. The other
    real users keep their rows, so a model that draws random numbers by row treats them as in the control.
    """
    fake_rows = rng.choice(total_count, total_count - real_count, replace=False)
    order = np.arange(total_count)
    order[np.setdiff1d(order[real_count:], fake_rows)] = fake_rows[fake_rows < real_count]
    order[fake_rows] = np.arange(real_count, total_count)
    return order


class ReorderedModel(ModelWrapper):
    """Scores the original user indices with a `model` that was fitted on `train.reorder_users(order)`."""

    def __init__(self, model: Recommender, order: Array) -> None:
        super().__init__(model)
        self._rows = np.argsort(order)

    def score_gradients(self, users: Array, items: Array, weights: Array) -> Mapping[str, Array]:
        return self.model.score_gradients(self._rows[users], items, weights)

    def scores(self, users: Array) -> Array:
        return self.model.scores(self._rows[users])

    def score_factors(self, users: Array) -> tuple[Array, Array] | None:
        return self.model.score_factors(self._rows[users])

    def pair_scores(self, users: Array, items: Array) -> Array:
        return self.model.pair_scores(self._rows[users], items)
