"""Samples an epoch's (user, positive, negative) triples, so that similar data gives similar triples.

Every random draw is a hash of the seed, the user and the item. Appended users therefore change no other
user's negatives, and each of their triples displaces only one existing triple, to the end of the order.
"""

import numpy as np

from recbench import Array, Interactions
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.simd import prefetch

# Numba turns sums of signed and unsigned integers into floats, so constants carry their type.
_ONE, _WORD_BITS, _LOW_WORD_MASK = np.uint64(1), np.uint64(32), np.uint64(0xFFFFFFFF)
_PREFETCH_DISTANCE = np.uint64(32)  # in triples


class TripleSampler:
    """Pairs each interaction with an item that its user has not rated, and shuffles the triples.

    Triples index one table that holds the items, then the users. A user who rated every item has no triples.

    Attributes:
        weights: The float32 sample weights of the latest draw's triples, or None if the data has none.
    """

    def __init__(self, train: Interactions) -> None:
        self._train = train
        triple_count = train.user_counts[train.user_counts < train.n_items].sum()
        self._triples = np.empty((triple_count, 3), dtype=np.uint32)
        self._swap_indices = np.empty(triple_count, dtype=np.uint32)
        self.weights: Array | None = None

    def __len__(self) -> int:
        return len(self._triples)

    def draw(self, seed: np.uint64) -> Array:
        """Return one epoch's triples, in a buffer that the next call overwrites."""
        negative_pool = np.arange(self._train.n_items, dtype=np.uint32)
        _sample_triples(
            self._train.indptr,
            self._train.items.view(np.uint32),
            seed,
            negative_pool,
            self._triples,
            self._swap_indices,
        )
        if self._train.weights is not None:
            counts = self._train.user_counts
            self.weights = self._train.weights[np.repeat(counts < len(negative_pool), counts)].astype(
                np.float32
            )
        _shuffle_triples(self._triples, self.weights, self._swap_indices)
        return self._triples


@kernel
def _hash_splitmix64(counter: np.uint64) -> np.uint64:
    """Return the output of SplitMix64 at step `counter` of its sequence."""
    bits = counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _sample_triples(
    indptr: Array, items: Array, seed: np.uint64, negative_pool: Array, triples: Array, swap_indices: Array
) -> None:
    """Write the triples in entry order, and for each a random swap index that is at most its index."""
    n_items = np.uint64(len(negative_pool))
    triple_count = np.uint64(0)
    for user in range(len(indptr) - 1):
        start, stop = np.uint64(indptr[user]), np.uint64(indptr[user + 1])
        if stop - start == n_items:
            continue
        # Overwriting the rated items from the end, highest first, leaves the unrated ones at the front.
        negative_count = n_items
        for offset_from_end in range(stop - start):
            negative_count -= _ONE
            negative_pool[items[stop - _ONE - np.uint64(offset_from_end)]] = negative_pool[negative_count]
        for entry in range(start, stop):
            bits = _hash_splitmix64(seed + (np.uint64(user) << _WORD_BITS) + items[entry])
            triples[triple_count, 0] = n_items + np.uint64(user)
            triples[triple_count, 1] = items[entry]
            triples[triple_count, 2] = negative_pool[((bits & _LOW_WORD_MASK) * negative_count) >> _WORD_BITS]
            swap_indices[triple_count] = ((bits >> _WORD_BITS) * (triple_count + _ONE)) >> _WORD_BITS
            triple_count += _ONE
        for entry in range(start, stop):
            negative_pool[items[entry]] = items[entry]


@kernel
def _shuffle_triples(triples: Array, weights: Array | None, swap_indices: Array) -> None:
    """Apply one forward Fisher-Yates shuffle to `triples` and `weights`, in place."""
    triple_count = np.uint64(len(triples))
    for index in range(triple_count):
        if index + _PREFETCH_DISTANCE < triple_count:
            prefetch(triples, swap_indices[index + _PREFETCH_DISTANCE], 1)
        swap_index = swap_indices[index]
        first = triples[index, 0], triples[index, 1], triples[index, 2]
        second = triples[swap_index, 0], triples[swap_index, 1], triples[swap_index, 2]
        triples[index, 0], triples[index, 1], triples[index, 2] = second
        triples[swap_index, 0], triples[swap_index, 1], triples[swap_index, 2] = first
        if weights is not None:
            weights[index], weights[swap_index] = weights[swap_index], weights[index]
