"""Hashes of the code that plugins run on: the framework, the numerical libraries and installed packages."""

import logging
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from recbench.data import compute_hash

log = logging.getLogger(__name__)

# These are identified by version number, because they are too large to hash.
VERSIONED_LIBRARIES = ("llvmlite", "numba", "numpy", "pandas", "pydantic", "scipy", "torch")

_FIRST_HASHES: dict[Path, str] = {}


@cache
def compute_framework_hash() -> str:
    """Return a hash of recbench's source, the Python version and the versions of the numerical libraries."""
    library_versions = [version(name) for name in VERSIONED_LIBRARIES]
    return compute_hash(
        hash_package(Path(__file__).parents[1]), platform.python_version_tuple()[:2], library_versions
    )


def hash_package(path: Path) -> str:
    """Return a hash of the Python files under the directory `path`, or of the single module at `path`."""
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    # A dangling link, such as an editor's lock file, is not a source file.
    return compute_hash([_hash_file(file, file.stat().st_mtime_ns) for file in files if file.is_file()])


def find_outdated_hash(path: Path, current_hash: str) -> str | None:
    """Return the hash that `path` had when this process first read it, if that is not `current_hash`.

    The process may still run the old code. Its results must then get a hash that no new process computes.
    """
    first_hash = _FIRST_HASHES.setdefault(path, current_hash)
    if first_hash == current_hash:
        return None
    log.warning("%s has changed, and this process may still run the old code. Restart Python.", path)
    return first_hash


@cache
def _hash_file(path: Path, modification_time: int) -> str:
    """Hash the file's content. `modification_time` only invalidates the cache."""
    return xxh3_128_hexdigest(path.read_bytes().replace(b"\r\n", b"\n"))
