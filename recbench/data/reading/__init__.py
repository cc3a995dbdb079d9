"""Readers of interactions in files, directories, archives and in-memory tables.

Reading has four steps:

1. `file_formats` turns a file of any format into a `RawTable`.
2. `column_mapping` gives its columns their roles.
3. `column_conversion` validates them and converts them to ids and numbers.
4. `recbench.data.preparation` turns the rows into interactions, which attributes and negatives then join.

Whatever a step drops or assumes is appended to a shared list of notes, which becomes `Loaded.notes`.
Only these two packages of `recbench.data` import pandas.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow
import scipy.sparse as sp

from recbench.data.compression import extract_archive, is_archive
from recbench.data.preparation.options import ReadOptions
from recbench.data.reading.assembly import assemble_dataset
from recbench.data.reading.attributes import AttributeInput
from recbench.data.reading.column_conversion import convert_table
from recbench.data.reading.column_mapping import POSITIONAL_ROLES
from recbench.data.reading.directories import DatasetFiles, find_dataset_files
from recbench.data.reading.file_formats import read_raw_table
from recbench.data.reading.matrices import wrap_matrix
from recbench.data.reading.raw_table import wrap_frame
from recbench.data.splits import Loaded
from recbench.data.spreadsheet import unescape_formula
from recbench.errors import InputError

__all__ = ["read_path", "read_rows", "read_table", "unescape_formula"]


def read_path(
    path: Path | str,
    *,
    user_attributes: AttributeInput = None,
    item_attributes: AttributeInput = None,
    **options: Any,
) -> Loaded:
    """Read the interactions in a file, directory or archive.

    Args:
        path: A file of interactions, or a directory or archive that holds one, or a train and a test file.
        user_attributes: A file or DataFrame with one row per user.
        item_attributes: A file or DataFrame with one row per item. Items without interactions are kept.
        **options: The fields of `ReadOptions`. Those that are omitted are inferred from the data.

    Returns:
        The interactions, any predefined split, and notes on what was dropped or assumed.

    Raises:
        InputError: If the input is unreadable, malformed or ambiguous, or exceeds a size limit.
    """
    attribute_inputs = {"user": user_attributes, "item": item_attributes}
    if is_archive(path := Path(path).expanduser()):
        with TemporaryDirectory(prefix="recbench-archive-") as directory:
            extract_archive(path, Path(directory))
            try:
                return read_path(
                    directory, user_attributes=user_attributes, item_attributes=item_attributes, **options
                )
            except InputError as error:
                raise InputError(str(error).replace(directory, str(path))) from None
    read_options, files = ReadOptions(**options), find_dataset_files(path)
    frames, notes = [], list[str]()
    for file in files.interactions:
        table, read_options = read_raw_table(
            file, read_options, notes, has_test_file=len(files.interactions) > 1
        )
        frames.append(convert_table(table, read_options))
        del table  # frees the text
        pyarrow.default_memory_pool().release_unused()
    return assemble_dataset(frames, files, attribute_inputs, read_options, notes)


def read_table(
    data: Any,
    *,
    user_attributes: AttributeInput = None,
    item_attributes: AttributeInput = None,
    **options: Any,
) -> Loaded:
    """Read a DataFrame with one row per rating or event, or a sparse users x items matrix.

    The other parameters, the result and the errors are those of `read_path`.
    """
    read_options, notes = ReadOptions(**options), list[str]()
    if isinstance(data, pd.DataFrame):
        table = wrap_frame("the DataFrame", data, notes)
    elif sp.issparse(data):
        table = wrap_matrix("the matrix", data, notes)
    else:
        raise InputError(
            f"Cannot read data of type {type(data).__name__}. Pass a pandas DataFrame with one row per "
            "rating, or a SciPy sparse matrix, which distinguishes a rating of 0 from a missing value."
        )
    attribute_inputs = {"user": user_attributes, "item": item_attributes}
    return assemble_dataset(
        [convert_table(table, read_options)], DatasetFiles([]), attribute_inputs, read_options, notes
    )


def read_rows(path: Path | str) -> pd.DataFrame:
    """Read the rows of a file in their order, including duplicate pairs.

    Returns:
        The columns `user` and `item` as strings, and `rating` and `timestamp` if the file has them.

    Raises:
        InputError: As `read_path` does.
    """
    rows = convert_table(*read_raw_table(Path(path).expanduser(), ReadOptions(), []))
    return rows.filter(POSITIONAL_ROLES).astype({"user": str, "item": str}).reset_index(drop=True)
