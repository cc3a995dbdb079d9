"""Parquet files and partitioned Parquet directories."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.compute

from recbench.data import compression
from recbench.data.reading.raw_table import RawTable, TableSource
from recbench.errors import InputError

_BYTES_PER_VALUE = 8


def is_parquet(path: Path) -> bool:
    """Return True for the name of a Parquet file, or for a directory of its parts or partitions."""
    if path.is_dir() and any(any(path.glob(pattern)) for pattern in ("part*.parquet", "*=*/**/*.parquet")):
        return True
    return bool(re.search(r"\.(parquet(\.gzip|\.snappy)?|pq|parq)$", path.name.lower()))


def read_parquet(path: Path, notes: list[str]) -> RawTable:
    """Open a Parquet file or directory. Raise InputError if it is corrupt or exceeds the expansion limit."""
    import pyarrow.dataset  # slow to import

    keys = sorted({entry.name.partition("=")[0] for entry in path.rglob("*=*") if entry.is_dir()})
    # Type inference would turn the id 007 into 7.
    schema = pyarrow.schema([(key, pyarrow.string()) for key in keys])
    partitioning = pyarrow.dataset.partitioning(schema, flavor="hive") if keys else "hive"
    with _translate_errors(path):
        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning=partitioning)
    file_bytes = sum(Path(file).stat().st_size for file in dataset.files)
    max_bytes = compression.EXPANSION_ALLOWANCE_BYTES + compression.MAX_EXPANSION_RATIO * file_bytes

    def load_columns(indices: dict[str, int], row_limit: int | None) -> pd.DataFrame:
        names = [dataset.schema.names[index] for index in indices.values()]
        with _translate_errors(path):
            if any(total > max_bytes for total in accumulate(_iter_decoded_sizes(dataset, names))):
                raise InputError(
                    f"{path} expands from {file_bytes:,} bytes to over {max_bytes:,}. The limit is an "
                    f"expansion ratio of {compression.MAX_EXPANSION_RATIO}. Export it as CSV."
                )
            table = dataset.head(row_limit, names) if row_limit else dataset.to_table(names)
            frame: pd.DataFrame = table.to_pandas(
                ignore_metadata=True, date_as_object=False, integer_object_nulls=True
            )
        return frame.set_axis(frame.index + 1)

    return RawTable(
        TableSource(path, notes, format_location="row {}".format), dataset.schema.names, load_columns
    )


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # pyarrow's MemoryError is also an ArrowException
        raise
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}. Check that it is complete.") from None


def _iter_decoded_sizes(dataset: Any, names: list[str]) -> Iterator[int]:
    """Yield parts of the decoded size of the columns `names`. A page is counted before it is read."""
    import pyarrow.parquet

    for fragment in dataset.get_fragments():
        metadata = fragment.metadata
        leaves = {
            index: leaf
            for index, leaf in enumerate(metadata.schema)
            if {leaf.path, leaf.path.partition(".")[0]} & set(names)
        }
        strings = [leaf.path for leaf in leaves.values() if leaf.physical_type == "BYTE_ARRAY"]
        with pyarrow.parquet.ParquetFile(fragment.path, metadata=metadata, read_dictionary=strings) as file:
            for row_group, index in product(range(metadata.num_row_groups), leaves):
                chunk, leaf = metadata.row_group(row_group).column(index), leaves[index]
                yield chunk.total_uncompressed_size + chunk.num_values * max(_BYTES_PER_VALUE, leaf.length)
                # The metadata counts each dictionary entry once, however many rows refer to it.
                if chunk.has_dictionary_page and leaf.path in strings and leaf.path in names:
                    for values in file.read_row_group(row_group, [leaf.path]).column(0).chunks:
                        if pyarrow.types.is_dictionary(values.type):
                            lengths = pyarrow.compute.binary_length(values.dictionary).take(values.indices)
                            yield pyarrow.compute.sum(lengths).as_py() or 0
