"""Interactions, their rating scale and their splits. Files are read by `recbench.data.reading`."""

from recbench.data.arrays import Array, compute_hash, create_rng
from recbench.data.interactions import Interactions, Profiles
from recbench.data.profiles import FakeProfiles, ProfileSequences
from recbench.data.scale import Scale
from recbench.data.splits import Loaded, Split

__all__ = [
    "Array",
    "FakeProfiles",
    "Interactions",
    "Loaded",
    "ProfileSequences",
    "Profiles",
    "Scale",
    "Split",
    "compute_hash",
    "create_rng",
]
