"""Fake profiles as they are stored and published."""

import base64
import json
import zlib

import numpy as np
import scipy.sparse as sp

from recbench.data import Array, FakeProfiles, Interactions, Profiles, ProfileSequences
from recbench.errors import ProtocolError

MAX_PUBLISHED_RATINGS = 100_000
_MAX_DECODED_BYTES = 40 * MAX_PUBLISHED_RATINGS
# A fake profile counts as a copy if it shares this many items with a real one, and this share of either's.
_MIN_COPIED_ITEMS, _MIN_COPIED_SHARE = 5, 0.9
_PROFILES_PER_BLOCK = 32
# Above this many real ratings, a dense product with each block costs more than transposing them once.
_MAX_DENSE_PRODUCT_RATINGS = 2**18


def pack_profiles(profiles: FakeProfiles, train: Interactions) -> dict[str, Array]:
    """Return the entries in their order, with the dataset's item ids, so that reading them needs no data."""
    items, ratings = profiles.get_ordered_entries()
    is_rated = np.bincount(items) > 0
    rated_items, codes = np.flatnonzero(is_rated), (np.cumsum(is_rated) - 1)[items]
    with np.errstate(over="ignore"):
        # Exact for typical rating scales, and faster to compress.
        half_precision = ratings.astype(np.float16)
    return {
        "lengths": np.diff(profiles.matrix.indptr),
        "item_ids": np.array([train.item_ids[item].encode() for item in rated_items.tolist()], dtype=bytes),
        "items": codes.astype(np.min_scalar_type(len(rated_items))),
        "ratings": half_precision if np.array_equal(half_precision, ratings) else ratings,
    }


def unpack_profiles(arrays: dict[str, Array]) -> dict[str, Array]:
    """Convert the result of `pack_profiles` to the columns `user`, `item` and `rating`."""
    users = np.array([f"fake-{row + 1}" for row in range(len(arrays["lengths"]))], dtype=str)
    return {
        "user": np.repeat(users, arrays["lengths"]),
        "item": np.strings.decode(arrays["item_ids"], "utf-8")[arrays["items"]],
        "rating": arrays["ratings"].astype(float),
    }


def encode_profiles(profiles: FakeProfiles) -> str:
    """Return the profiles as text for a record. Items are indices, which are useless without the data."""
    matrix = profiles.matrix
    columns = [matrix.indptr, np.diff(matrix.indices, prepend=0), matrix.data]
    if profiles.order is not None:
        columns.append(profiles.order - matrix.indptr[profiles.users])
    content = json.dumps([column.tolist() for column in columns], separators=(",", ":"))
    return base64.b64encode(zlib.compress(content.encode())).decode()


def decode_profiles(text: str, n_items: int) -> Profiles | ProfileSequences:
    """Return the encoded profiles as their attacker did. Damaged text raises ProtocolError."""
    try:
        content = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_DECODED_BYTES)
        indptr, index_steps, ratings, *positions = json.loads(content)
        matrix = sp.csr_array((ratings, np.cumsum(index_steps), indptr), shape=(len(indptr) - 1, n_items))
        if not positions:
            return matrix
        order = np.array(positions[0], np.int64) + matrix.indptr[FakeProfiles(matrix).users]
        return FakeProfiles(matrix, order).to_sequences()
    except (IndexError, OverflowError, TypeError, ValueError, zlib.error) as error:
        raise ProtocolError(f"The stored profiles are damaged: {error}.") from None


def resembles_real_profile(profiles: Profiles, train: Interactions) -> bool:
    """Return True if a fake profile nearly contains a real user's items, or is nearly contained in them."""
    real, lengths = train.binary, np.diff(profiles.indptr)
    fake = sp.csr_array((np.ones(profiles.nnz), profiles.indices, profiles.indptr), shape=profiles.shape)
    raters = None
    if len(train) > _MAX_DENSE_PRODUCT_RATINGS:
        rated_items = np.unique(profiles.indices)
        fake, raters = fake[:, rated_items], real[:, rated_items].T.tocsr()
    for start in range(0, len(lengths), _PROFILES_PER_BLOCK):
        block = slice(start, start + _PROFILES_PER_BLOCK)
        if raters is None:
            shared_counts = real @ fake[block].T.toarray()
            shorter_lengths = np.minimum.outer(train.user_counts, lengths[block])
        else:
            overlaps = (fake[block] @ raters).tocoo()
            shared_counts = overlaps.data
            shorter_lengths = np.minimum(train.user_counts[overlaps.col], lengths[block][overlaps.row])
        if (shared_counts >= np.maximum(_MIN_COPIED_SHARE * shorter_lengths, _MIN_COPIED_ITEMS)).any():
            return True
    return False
