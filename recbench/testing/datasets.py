"""The contract checks for datasets."""

import numpy as np

from recbench.contracts.dataset import Dataset
from recbench.planning.datasets import read_dataset
from recbench.registry.selectors import PluginSpec
from recbench.testing.rules import PICKLING_HINT, Rules, copy_by_pickling, require

RULES = Rules()


@RULES.add("shapes", "load() returns recbench.Loaded(data). Build data with Interactions.from_matrix.")
def _check_shapes(spec: PluginSpec[Dataset]) -> None:
    data = read_dataset(spec)[0].interactions
    require(
        len(data.indptr) == data.n_users + 1,
        f"user_ids has {data.n_users} entries for {len(data.indptr) - 1} rows",
    )
    require(
        0 <= data.items.min() <= data.items.max() < data.n_items,
        f"an item index is outside [0, {data.n_items}), the range of item_ids",
    )
    pair_keys = data.users.astype(np.int64) * data.n_items + data.items
    require((np.diff(pair_keys) > 0).all(), "a user's items are repeated or out of order")
    require(
        data.timestamps is None or len(data.timestamps) == len(data),
        "timestamps and ratings differ in length",
    )
    for attributes, count in ((data.user_attributes, data.n_users), (data.item_attributes, data.n_items)):
        for name, values in attributes.items():
            require(
                values.shape == (count,), f"the attribute {name} has shape {values.shape}, not ({count},)"
            )


@RULES.add("ids", "Give every user and every item a unique string id.")
def _check_ids(spec: PluginSpec[Dataset]) -> None:
    data = spec.build().load().interactions
    for ids in (data.user_ids, data.item_ids):
        require(all(isinstance(id_, str) for id_ in ids), "some ids are not strings")
        require(len(set(ids)) == len(ids), "an id occurs twice")


@RULES.add("finite ratings", "Drop missing ratings, and omit scale so that it is inferred from the data.")
def _check_ratings(spec: PluginSpec[Dataset]) -> None:
    data = spec.build().load().interactions
    require(data.scale.is_valid(data.ratings).all(), f"some ratings are not on the scale {data.scale}")


@RULES.add("same seed, same result", "Seed any randomness from a parameter, and sort unordered collections.")
def _check_determinism(spec: PluginSpec[Dataset]) -> None:
    first, second = (read_dataset(spec)[1].fingerprint for _ in range(2))
    require(first == second, "two loads give different data")


@RULES.add("survives pickling", f"Attributes must be arrays of numbers or of text. {PICKLING_HINT}")
def _check_pickling(spec: PluginSpec[Dataset]) -> None:
    split = read_dataset(spec)[1]
    require(copy_by_pickling(split).fingerprint == split.fingerprint, "a pickled copy differs")
