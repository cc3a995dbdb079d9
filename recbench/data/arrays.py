"""Read-only arrays, content hashes, and random generators seeded by content."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]


def make_read_only(values: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return `values` as an array over an immutable buffer, on which `setflags(write=True)` fails."""
    array = np.asarray(values, dtype=dtype)
    if isinstance(array.base, bytes):
        return array
    return np.ndarray(array.shape, array.dtype, array.tobytes())


def concatenate_read_only(parts: Iterable[ArrayLike], dtype: DTypeLike) -> Array:
    """Return `make_read_only` of the concatenated one-dimensional `parts`, with one copy instead of two."""
    return np.frombuffer(b"".join([np.ascontiguousarray(part, dtype).data for part in parts]), dtype)


def compute_hash(*parts: object) -> str:
    """Return a hash of `parts`, as 32 hexadecimal digits, that is the same in every process.

    Arrays, files and directories are hashed by content. Other values that JSON cannot encode are hashed by
    their `repr`.
    """
    text = json.dumps(parts, sort_keys=True, default=_encode_for_hash)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def create_rng(*seed_parts: object) -> np.random.Generator:
    """Create a random generator whose stream depends only on `seed_parts`, as `compute_hash` hashes them."""
    return np.random.default_rng(int(compute_hash(*seed_parts), 16))


def _encode_for_hash(value: object) -> object:
    """Return a substitute for a value that `json.dumps` cannot encode."""
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()]
    if isinstance(value, Path) and value.is_file():
        with value.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    if isinstance(value, Path) and value.is_dir():
        return {entry.name: entry for entry in value.iterdir()}
    return value.item() if isinstance(value, np.generic) else repr(value)
