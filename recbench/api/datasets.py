"""Loading and inspection of a dataset, as a run reads and splits it."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd

from recbench.data import Split
from recbench.planning.datasets import read_dataset
from recbench.registry.datasets import resolve_dataset
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.registry.selectors import Selector


def load_split(dataset: Selector, *, columns: str | None = None, plugins: PluginFiles = ()) -> Split:
    """Load a dataset and split it as a run does.

    Args:
        dataset: A selector, a path, a `Dataset` class or instance, a DataFrame or a sparse matrix.
        columns: The user, item, rating and timestamp columns, for a table that does not set them itself.
        plugins: Python files that define additional plugins.

    Raises:
        InputError: If the dataset is unknown, or cannot be read or split.
    """
    return read_dataset(resolve_dataset(discover_plugins(plugins), dataset, columns))[1]


def describe_data(
    dataset: Selector, *, columns: str | None = None, plugins: PluginFiles = ()
) -> pd.DataFrame:
    """Return one row with a dataset's size, scale, attributes, split and reading notes.

    The parameters and errors are those of `load_split`.
    """
    spec = resolve_dataset(discover_plugins(plugins), dataset, columns)
    loaded, split = read_dataset(spec)
    data = loaded.interactions
    row = {
        "dataset": spec.label,
        "synthetic": spec.plugin.synthetic,
        "users": data.n_users,
        "items": data.n_items,
        "interactions": len(data),
        "rating_min": data.ratings.min() if data.has_ratings else None,
        "rating_max": data.ratings.max() if data.has_ratings else None,
        "scale": str(data.scale) if data.has_ratings else None,
        "timestamps": data.timestamps is not None,
        "user_attributes": ", ".join(data.user_attributes) or None,
        "item_attributes": ", ".join(data.item_attributes) or None,
        "held_out": split.method,
        "train": len(split.train),
        "test": len(split.test),
        "target_set": len(split.target),
        "given_negatives": None if split.given_negatives is None else split.given_negatives.shape[1],
        "notes": " ".join(loaded.notes) or None,
    }
    return pd.DataFrame([row])


def create_dataset_labels(datasets: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Map each pair of a label and a split's fingerprint to a unique label, suffixed as on boards."""
    distinct_datasets = set(datasets)
    counts = Counter(label for label, _ in distinct_datasets)
    return {
        (label, fingerprint): f"{label}@{fingerprint[:6]}" if counts[label] > 1 else label
        for label, fingerprint in distinct_datasets
    }
