"""Loading a dataset, and splitting it according to its parameters."""

import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from recbench.contracts.dataset import Dataset
from recbench.data import Array, Loaded, Split, create_rng
from recbench.data.filtering import drop_low_ratings, filter_k_core
from recbench.data.splits import compute_held_out_counts, select_held_out
from recbench.errors import InputError
from recbench.registry.selectors import PluginSpec

log = logging.getLogger(__name__)

# The splits that have been loaded, by `get_dataset_key`.
SplitCache = dict[object, Split]


def read_dataset(spec: PluginSpec[Dataset]) -> tuple[Loaded, Split]:
    """Load, filter and split a dataset. Raise InputError if it is invalid or does not fit in memory."""
    loaded = load_dataset(spec)
    with _translate_memory_error(spec):
        return loaded, split_dataset(spec.build(), loaded)


def load_dataset(spec: PluginSpec[Dataset]) -> Loaded:
    """Load and filter a dataset, and log its notes. The errors are those of `read_dataset`."""
    with _translate_memory_error(spec):
        loaded = _load_and_filter(spec.build())
    for note in loaded.notes:
        log.info("%s: %s", spec.label, note)
    return loaded


@contextmanager
def _translate_memory_error(spec: PluginSpec[Dataset]) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(
            f"{spec.label} does not fit in memory. Use a smaller dataset, or allow more memory."
        ) from None


def get_dataset_key(dataset: PluginSpec[Dataset]) -> Hashable:
    """Return a key that specs of the same data share within this process, without reading the data."""
    # The repr of an array or a table omits most of its content.
    array_ids = [id(value) for value in dataset.parameters.values() if getattr(value, "shape", ())]
    return dataset.plugin, repr(dataset.parameters), *array_ids


def load_split_once(dataset: PluginSpec[Dataset], split_cache: SplitCache) -> Split:
    """Return the split of `dataset` from `split_cache`, loading it if it is not there."""
    if (key := get_dataset_key(dataset)) not in split_cache:
        split_cache[key] = read_dataset(dataset)[1]
    return split_cache[key]


def _load_and_filter(dataset: Dataset) -> Loaded:
    """Load `dataset`, and remove the ratings below `min_rating` and the users and items with too few."""
    loaded = dataset.load()
    if not isinstance(loaded, Loaded):
        raise InputError(f"{dataset.name}.load() must return recbench.Loaded(interactions).")
    if dataset.min_rating is not None:
        loaded = drop_low_ratings(loaded, dataset.min_rating)
    min_user_ratings, min_item_ratings = (
        dataset.k_core if count is None else count
        for count in (dataset.min_user_ratings, dataset.min_item_ratings)
    )
    if min_user_ratings or min_item_ratings:
        loaded = filter_k_core(loaded, min_user_ratings, min_item_ratings)
    scale = loaded.interactions.scale
    if dataset.positive_from is None and scale.low <= 0 and scale.high == 1:
        note = f"Ratings of {scale.low:g} count as implicit feedback too. Set positive_from to exclude them."
        loaded = replace(loaded, notes=(*loaded.notes, note))
    return loaded


def split_dataset(dataset: Dataset, loaded: Loaded) -> Split:
    """Split `loaded` into training, test and target sets, according to the parameters of `dataset`.

    Raises:
        InputError: The parameters conflict, or leave the training or test set empty.
    """
    data = replace(loaded.interactions, positive_from=dataset.positive_from)
    in_test, method = _select_test_entries(dataset, loaded)
    test, non_test = data.filter_entries(in_test), data.filter_entries(~in_test)
    is_predefined = in_test is loaded.given_test
    in_target = np.zeros(len(non_test), dtype=bool)
    if dataset.target_share:
        # A predefined test set must not influence the training data.
        counts = compute_held_out_counts(non_test if is_predefined else data, dataset.target_share)
        in_target = select_held_out(
            non_test, np.maximum(counts, 1), create_rng("target set", dataset.split_seed)
        )
    train = non_test.filter_entries(~in_target)
    if not len(test):
        raise InputError(
            f"The split ({method}) leaves nothing to test on. Users need at least two ratings: "
            "check that the user column comes first, raise test_share, or set layout=sequences if each line "
            "lists a user's items."
        )
    if not len(train):
        raise InputError(
            f"The split ({method}) leaves nothing to train on. Lower min_rating, or set split=latest."
        )
    if not len(test.positives()) or not len(train.positives()):
        raise InputError(
            f"positive_from={dataset.positive_from:g} leaves no feedback to train or test on. "
            f"Ratings run from {data.scale}: choose a lower value."
        )
    negatives = loaded.given_negatives if is_predefined else None
    return Split(train, test, non_test.filter_entries(in_target), method, negatives)


def _select_test_entries(dataset: Dataset, loaded: Loaded) -> tuple[Array, str]:
    """Return the mask of the test entries, and a description of the split method."""
    data, rng = loaded.interactions, create_rng("test set", dataset.split_seed)
    if dataset.test_share is not None and dataset.split not in ("auto", "ratio"):
        raise InputError(f"test_share has no effect with split={dataset.split}. Use split=ratio.")
    if dataset.split == "ratio" or dataset.test_share is not None:
        share = dataset.test_share or 0.2
        in_test = select_held_out(data, compute_held_out_counts(data, share), rng)
        return in_test, f"{share * 100:g}% of each user at random"
    if dataset.split != "latest" and loaded.given_test is not None:
        return loaded.given_test, "given in the files"
    if dataset.split == "given":
        raise InputError("split=given needs train and test files, or a split column. Use latest or ratio.")
    method = "one of each user at random" if data.timestamps is None else "the latest of each user"
    return select_held_out(data, 1, rng, latest=True), method
