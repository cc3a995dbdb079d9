"""The steps from converted rows to a `Loaded` dataset, which all formats share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from recbench.data.preparation import prepare_interactions
from recbench.data.preparation.options import ReadOptions
from recbench.data.preparation.row_selection import TEST, TRAIN
from recbench.data.reading.attributes import AttributeInput, join_attributes, read_attributes
from recbench.data.reading.column_mapping import is_additive
from recbench.data.reading.directories import DatasetFiles, format_names
from recbench.data.reading.negatives import add_negatives, parse_negatives
from recbench.data.reading.text_file import TextFile
from recbench.data.splits import Loaded
from recbench.errors import InputError


def assemble_dataset(
    frames: Sequence[pd.DataFrame],
    files: DatasetFiles,
    attribute_inputs: Mapping[str, AttributeInput],
    options: ReadOptions,
    notes: list[str],
) -> Loaded:
    """Prepare the interactions, and read and join their attributes and negatives.

    Args:
        frames: The training rows and any predefined test rows, as `convert_table` returns them.
        files: The files that were found with the interactions.
        attribute_inputs: The attribute tables that the user named, under "user" and "item".
        options: The user's options.
        notes: The notes so far.
    """
    tables, unused_paths, extra_item_ids = {}, list(files.unused), []
    for role, requested in attribute_inputs.items():
        if requested is not None:
            tables[role] = read_attributes(requested, role, frames[0], options.encoding, notes)
        elif path := files.attributes.get(role):
            try:
                tables[role] = read_attributes(path, role, frames[0], options.encoding, notes)
            except InputError as error:  # not fatal, since the user did not request this file
                notes.append(f"No {role} attributes: {str(error).replace(f'{path.parent}{os.sep}', '')}")
                unused_paths.append(path)
    if unused_paths:
        notes.insert(0, f"Read {format_names(files.interactions)}; not read: {format_names(unused_paths)}.")
    # An item file that is merely found beside ratings is no catalogue: published counts omit unrated items.
    if "item" in tables and (attribute_inputs["item"] is not None or "event" in frames[0]):
        extra_item_ids = tables["item"][0].index.tolist()
    negatives: dict[str, list[str]] = {}
    if files.negatives:
        negatives_file = TextFile.from_path(files.negatives, options.encoding, notes)
        negatives = parse_negatives(negatives_file, frames[1])

    # Omitting unrated negatives would make the ranking task easier than the published one.
    unrated_ids = chain(extra_item_ids, *negatives.values())
    rows = _concatenate_split(*frames) if frames[1:] else frames[0]
    loaded = prepare_interactions(
        rows, options, unrated_ids, notes, holds_counts=is_additive(frames[0].attrs)
    )
    data = loaded.interactions
    attributes: dict[str, Any] = {
        f"{role}_attributes": join_attributes(
            *table, role, data.user_ids if role == "user" else data.item_ids
        )
        for role, table in tables.items()
    }
    loaded = replace(loaded, interactions=replace(data, **attributes))
    if files.negatives:
        loaded = add_negatives(loaded, negatives, frames[1], negatives_file)
    return replace(loaded, notes=tuple(dict.fromkeys(notes)))


def _concatenate_split(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of a train file and a test file as one table with a `split` column."""
    for role in train.select_dtypes("category").columns.intersection(test.columns):
        dtype = pd.CategoricalDtype(train[role].cat.categories.union(test[role].cat.categories, sort=False))
        train, test = train.astype({role: dtype}), test.astype({role: dtype})
    rows = pd.concat(
        [train.assign(split=np.int8(TRAIN)), test.assign(split=np.int8(TEST))], ignore_index=True
    )
    rows.attrs = {**test.attrs, **train.attrs, "split": ""}
    return rows
