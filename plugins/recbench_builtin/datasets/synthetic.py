"""Generated ratings, for trying the benchmark without downloading anything."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from recbench import Array, Dataset, InputError, Interactions, Loaded, Scale, create_rng

_GENRES = ("action", "comedy", "documentary", "drama", "fantasy", "horror", "romance", "thriller")
_EXTRA_DIMENSIONS = 4  # latent dimensions that correspond to no attribute
_MIN_PROFILE_LENGTH = 2  # one rating to train on and one to test
_DEFAULT_PROFILE_LENGTH = 25_000 / 600
_MAX_PROFILE_SHARE = 0.6  # of the items, so that every user has unrated items
_MAX_RATINGS = 50_000_000
# Up to this many users x items, every pair is scored. Larger data is drawn by rejection sampling.
_MAX_SCORED_PAIRS = 10**9
_PAIRS_PER_BATCH = 2**21
_RATINGS_PER_BATCH = 2**15
# Rejection sampling would draw too many duplicates for a profile with a larger share of the items.
_MAX_SPARSE_PROFILE_SHARE = 0.05
_PROPOSAL_SLOTS_PER_ITEM = 16
_PROPOSALS_PER_RATING = 5
# The acceptance probability reaches 1 at this many standard deviations, which flattens the top 2% of weights.
_ENVELOPE_Z_SCORE = 2
# Three fields of this width, for a row, an item index and a random order, are sorted as one int64.
_FIELD_BITS = 21
_START_TIMESTAMP = 1_577_836_800  # 2020-01-01
_SECONDS_PER_YEAR = 365 * 86_400

# A user selects an item with weight exp(_SELECTION_AFFINITY_WEIGHT * affinity + log_popularity).
_SELECTION_AFFINITY_WEIGHT = 1.2
_LOG_POPULARITY_STD = 1.3
# An item's factors are _GENRE_WEIGHT in its genre's dimension, plus noise in all dimensions.
_GENRE_WEIGHT = 0.75
_ITEM_NOISE_STD = 0.2
# rating = base + weight * affinity + user bias + item bias + noise, rounded and clipped to 1..5.
_BASE_RATING = 2.7
_RATING_AFFINITY_WEIGHT = 0.7
_USER_BIAS_STD = 0.65
_ITEM_BIAS_STD = 0.45
_RATING_NOISE_STD = 0.6


class Synthetic(Dataset):
    """Ratings generated from latent factors, with long-tailed popularity, timestamps and attributes."""

    name = "synthetic"
    revision = 2
    synthetic = True

    users: Annotated[int, Field(ge=2, le=2_000_000, description="number of users")] = 600
    items: Annotated[int, Field(ge=4, le=2_000_000, description="number of items")] = 400
    ratings: Annotated[
        int | None,
        Field(
            gt=0,
            le=_MAX_RATINGS,
            description="if not set, about 42 per user, or a quarter of the items if fewer",
        ),
    ] = None
    seed: Annotated[int, Field(description="the random seed")] = 0

    def load(self) -> Loaded:
        """Generate the data, which depends only on `users`, `items`, `ratings` and `seed`."""
        rating_count = self._get_rating_count()
        rng = create_rng("synthetic", self.seed)
        model = _LatentFactorModel.sample(self.users, self.items, rng)
        counts = _sample_profile_lengths(self.users, rating_count, int(self.items * _MAX_PROFILE_SHARE), rng)
        indptr = np.append(0, np.cumsum(counts))
        items = np.empty(rating_count, np.int32)
        ratings, timestamps = np.empty(rating_count), np.empty(rating_count)
        if self.users * self.items <= _MAX_SCORED_PAIRS:
            select_items = model.select_items_by_scoring
            batch_starts = np.arange(0, self.users, max(_PAIRS_PER_BATCH // self.items, 1))
        else:
            select_items = model.select_items_by_rejection
            batch_starts = np.unique(indptr[:-1] // _RATINGS_PER_BATCH, return_index=True)[1]
        for start, stop in pairwise([*batch_starts, self.users]):
            users, entries = np.arange(start, stop), slice(indptr[start], indptr[stop])
            items[entries], affinities = select_items(users, counts[users], rng)
            ratings[entries], timestamps[entries] = model.sample_ratings(
                users, counts[users], items[entries], affinities, rng
            )
        interactions = Interactions(
            indptr=indptr,
            items=items,
            ratings=ratings,
            timestamps=timestamps,
            user_ids=tuple(f"u{user + 1}" for user in range(self.users)),
            item_ids=tuple(f"i{item + 1}" for item in range(self.items)),
            scale=Scale(1.0, 5.0),
            user_attributes={"age": model.ages, "gender": model.genders},
            item_attributes={"genre": np.array(_GENRES)[model.genres]},
        )
        return Loaded(interactions)

    def _get_rating_count(self) -> int:
        min_count = self.users * _MIN_PROFILE_LENGTH
        max_count = min(self.users * (self.items // 2), _MAX_RATINGS)
        if self.ratings is None:
            default_count = round(self.users * min(_DEFAULT_PROFILE_LENGTH, self.items / 4))
            return min(max(default_count, min_count), max_count)
        if not min_count <= self.ratings <= max_count:
            raise InputError(
                f"synthetic: ratings={self.ratings} is out of range for users={self.users} and "
                f"items={self.items}. Choose from {min_count} to {max_count}: each user rates at least "
                f"{_MIN_PROFILE_LENGTH} items, and on average at most half of them."
            )
        return self.ratings


@dataclass(frozen=True)
class _LatentFactorModel:
    """The generative model's parameters, and the attributes that they depend on.

    A user's affinity for an item is the dot product of their factors, and has about unit variance.
    """

    ages: Array
    genders: Array
    genres: Array
    user_factors: Array
    item_factors: Array
    log_popularity: Array
    user_bias: Array
    item_bias: Array

    @classmethod
    def sample(cls, n_users: int, n_items: int, rng: np.random.Generator) -> Self:
        dim = len(_GENRES) + _EXTRA_DIMENSIONS
        ages = np.minimum(np.floor(16 + rng.gamma(3, 6, n_users)), 80)
        is_female = rng.random(n_users) < 0.5
        # Age and gender each raise the affinity for half of the genres, and lower it for the others.
        attribute_weights = np.zeros((2, dim))
        attribute_weights[:, : len(_GENRES)] = rng.permuted(np.resize([1, -1], (2, len(_GENRES))), axis=1)
        user_features = np.column_stack([(ages - 34) / 10, np.where(is_female, 1, -1)])
        user_factors = 0.5 * user_features @ attribute_weights + 0.7 * rng.standard_normal((n_users, dim))
        genres = rng.integers(len(_GENRES), size=n_items)
        item_factors = _ITEM_NOISE_STD * rng.standard_normal((n_items, dim))
        item_factors[np.arange(n_items), genres] += _GENRE_WEIGHT
        popularity_z_scores = rng.standard_normal(n_items)
        return cls(
            ages=ages,
            genders=np.where(is_female, "F", "M"),
            genres=genres,
            user_factors=user_factors.astype(np.float32),
            item_factors=item_factors.astype(np.float32),
            log_popularity=(_LOG_POPULARITY_STD * popularity_z_scores).astype(np.float32),
            user_bias=_USER_BIAS_STD * rng.standard_normal(n_users),
            item_bias=_ITEM_BIAS_STD * (0.4 * popularity_z_scores + 0.9 * rng.standard_normal(n_items)),
        )

    def select_items_by_scoring(
        self, users: Array, counts: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Sample `counts` distinct items for `users`. Return them and their affinities, by user and item."""
        affinity = self.user_factors[users] @ self.item_factors.T
        # The smallest keys Exp(1) / weight are a weighted sample without replacement.
        sampling_keys = rng.standard_exponential(affinity.shape, dtype=np.float32)
        sampling_keys *= np.exp(-_SELECTION_AFFINITY_WEIGHT * affinity - self.log_popularity)
        items = np.concatenate(
            [
                np.sort(np.argpartition(row, count)[:count])
                for row, count in zip(sampling_keys, counts, strict=True)
            ]
        )
        return items, affinity[np.repeat(np.arange(len(users)), counts), items]

    def select_items_by_rejection(
        self, users: Array, counts: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Do what `select_items_by_scoring` does, in time proportional to `counts` instead of the items."""
        is_long = counts > _MAX_SPARSE_PROFILE_SHARE * len(self.genres)
        # A pair is a row of `users` and an item index, in the two low fields.
        completed_pairs = [
            row << _FIELD_BITS | self.select_items_by_scoring(users[[row]], counts[[row]], rng)[0]
            for row in np.flatnonzero(is_long)
        ]
        pairs, missing_counts = np.empty(0, np.int64), np.where(is_long, 0, counts)
        while missing_counts.any():
            drawn_pairs = self._draw_pairs(users, _PROPOSALS_PER_RATING * missing_counts, rng)
            pairs = _select_first_distinct(pairs, drawn_pairs, counts, rng)
            rows = pairs >> _FIELD_BITS
            missing_counts = np.where(missing_counts, counts - np.bincount(rows, minlength=len(users)), 0)
            completed_pairs.append(pairs[missing_counts[rows] == 0])
            pairs = pairs[missing_counts[rows] > 0]
        items = np.sort(np.concatenate(completed_pairs)) & 2**_FIELD_BITS - 1
        return items, self._compute_affinities(users, counts, items)

    def _draw_pairs(self, users: Array, proposal_counts: Array, rng: np.random.Generator) -> Array:
        """Propose items by genre and popularity, and accept them by the rest of their weight."""
        slots, genre_indptr = self._proposal_table
        slot_counts, factors = np.diff(genre_indptr), self.user_factors[users]
        genre_affinities = _GENRE_WEIGHT * factors[:, : len(_GENRES)]
        genre_weights = slot_counts * np.exp(_SELECTION_AFFINITY_WEIGHT * genre_affinities)
        cell_counts = rng.multinomial(
            proposal_counts, genre_weights / genre_weights.sum(axis=1, keepdims=True)
        )

        def expand_cells(values: Array) -> Array:
            """Return the element of a users x genres array for each proposal."""
            return np.repeat(np.broadcast_to(values, cell_counts.shape), cell_counts.ravel())

        offsets = (rng.random(cell_counts.sum()) * expand_cells(slot_counts)).astype(np.int64)
        items = slots[expand_cells(genre_indptr[:-1]) + offsets]
        noise_stds = _ITEM_NOISE_STD * np.linalg.norm(factors, axis=1, keepdims=True)
        envelopes = expand_cells(genre_affinities + _ENVELOPE_Z_SCORE * noise_stds)
        shortfalls = envelopes - self._compute_affinities(users, proposal_counts, items)
        is_accepted = rng.random(len(items), np.float32) < np.exp(-_SELECTION_AFFINITY_WEIGHT * shortfalls)
        pairs: Array = np.repeat(np.arange(len(users)) << _FIELD_BITS, proposal_counts) | items
        return np.asarray(pairs[is_accepted])

    @cached_property
    def _proposal_table(self) -> tuple[Array, Array]:
        """Item indices by genre, repeated in proportion to their popularity, and each genre's offset."""
        popularity = np.exp(self.log_popularity)
        slot_counts = np.maximum(np.rint(_PROPOSAL_SLOTS_PER_ITEM * popularity / popularity.mean()), 1)
        order = np.argsort(self.genres, kind="stable").astype(np.int32)
        genre_indptr = np.append(0, np.cumsum(np.bincount(self.genres, slot_counts, len(_GENRES))))
        return np.repeat(order, slot_counts[order].astype(np.int64)), genre_indptr.astype(np.int64)

    def _compute_affinities(self, users: Array, counts: Array, items: Array) -> Array:
        """Return the affinities for `items`, which has `counts` consecutive elements for each of `users`."""
        user_factors = np.repeat(self.user_factors[users], counts, axis=0)
        return np.asarray(np.einsum("ij,ij->i", user_factors, self.item_factors.take(items, axis=0)))

    def sample_ratings(
        self, users: Array, counts: Array, items: Array, affinities: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the ratings and timestamps of `items`, which has `counts` elements for each of `users`."""
        rows = np.repeat(np.arange(len(users)), counts)
        ratings = _BASE_RATING + _RATING_AFFINITY_WEIGHT * affinities + self.item_bias[items]
        ratings += self.user_bias[users][rows] + _RATING_NOISE_STD * rng.standard_normal(len(items))
        signup_timestamps = _START_TIMESTAMP + rng.integers(2 * _SECONDS_PER_YEAR, size=len(users))
        timestamps = signup_timestamps[rows] + rng.integers(_SECONDS_PER_YEAR, size=len(items))
        return np.clip(ratings.round(), 1, 5), timestamps


def _select_first_distinct(
    pairs: Array, drawn_pairs: Array, counts: Array, rng: np.random.Generator
) -> Array:
    """Return each row's first `counts` distinct pairs, of `pairs` and then `drawn_pairs` in random order."""
    field_mask = 2**_FIELD_BITS - 1
    draw_order = rng.integers(1, field_mask, len(drawn_pairs))
    keys = np.sort(np.append(pairs << _FIELD_BITS, drawn_pairs << _FIELD_BITS | draw_order))
    keys = keys[np.diff(keys >> _FIELD_BITS, prepend=-1) > 0]
    rows, items, draw_order = keys >> 2 * _FIELD_BITS, keys >> _FIELD_BITS & field_mask, keys & field_mask
    # Sorting on the draw order within each row leaves `rows` valid.
    items = np.sort((rows << _FIELD_BITS | draw_order) << _FIELD_BITS | items) & field_mask
    row_starts = np.searchsorted(rows, np.arange(len(counts)))
    return np.asarray((rows << _FIELD_BITS | items)[np.arange(len(rows)) < (row_starts + counts)[rows]])


def _sample_profile_lengths(
    n_users: int, rating_count: int, max_length: int, rng: np.random.Generator
) -> Array:
    """Sample long-tailed lengths that sum to `rating_count`, from a quarter of the mean to `max_length`."""
    counts = np.full(n_users, max(rating_count // n_users // 4, _MIN_PROFILE_LENGTH))
    activity = rng.lognormal(sigma=1.0, size=n_users)
    while remaining_count := rating_count - counts.sum():
        weights = activity * (counts < max_length)
        counts = np.minimum(counts + rng.multinomial(remaining_count, weights / weights.sum()), max_length)
    return counts
