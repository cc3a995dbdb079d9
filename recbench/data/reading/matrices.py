"""Sparse users x items matrices: in memory, in SciPy's .npz format, or in Matrix Market format."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from recbench.data.compression import check_zip_size, read_decompressed, translate_read_errors
from recbench.data.reading.limits import check_table_size
from recbench.data.reading.raw_table import RawTable, TableSource
from recbench.errors import InputError


def is_matrix_file(path: Path) -> bool:
    """Return True for the name of a .npz file, or of a Matrix Market file, which may be compressed."""
    return bool(re.search(r"\.(npz|(mtx|mm)(\.\w+)?)$", path.name.lower()))


def read_matrix_file(path: Path, notes: list[str]) -> RawTable:
    """Read a matrix file as `wrap_matrix` does. Ids start at 1 in Matrix Market, as in its text."""
    from scipy.io import mminfo, mmread  # slow to import

    first_id = 0 if path.suffix.lower() == ".npz" else 1
    with translate_read_errors(path, KeyError, OverflowError):
        if first_id:
            content = read_decompressed(path)
            check_table_size(path, mminfo(io.BytesIO(content))[2], 1, len(content))
            matrix: Any = mmread(io.BytesIO(content), spmatrix=False)
        else:
            check_zip_size(path)
            matrix = sp.load_npz(path)
            if matrix.format in ("csr", "csc", "bsr"):
                matrix.check_format()
    if isinstance(matrix, np.ndarray):
        raise InputError(f"{path} holds a dense matrix. Save only its ratings, in coordinate format.")
    check_table_size(path, sum(matrix.shape), 1, path.stat().st_size)
    table = wrap_matrix(path, matrix, notes, first_id)
    table.source.add_note(f"rows were read as users and columns as items, with ids from {first_id}.")
    return table


def wrap_matrix(name: str | Path, matrix: Any, notes: list[str], first_id: int = 0) -> RawTable:
    """Return a row for each stored entry, including zeros. Every index becomes an id, from `first_id`."""
    if matrix.format == "bsr":  # its blocks are padded with zeros
        (matrix := matrix.tocsr(copy=True)).eliminate_zeros()
    matrix = sp.coo_array(matrix)
    if matrix.ndim != 2:
        raise InputError(f"{name} must have two axes, users x items; got shape {matrix.shape}.")
    users, items = (indices + first_id for indices in matrix.coords)
    source = TableSource(name, notes, format_location=lambda row: f"entry ({users[row]}, {items[row]})")
    frame = pd.DataFrame({"user": users, "item": items, "rating": matrix.data}, copy=False)
    user_ids, item_ids = (range(first_id, first_id + size) for size in matrix.shape)
    return RawTable.from_frame(
        source, frame, has_fixed_roles=True, id_ranges={"user": user_ids, "item": item_ids}
    )
