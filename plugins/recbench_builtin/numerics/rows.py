"""Operations on the rows of dense arrays: iteration in blocks, and scatter-add."""

from collections.abc import Iterator

from recbench import Array
from recbench_builtin.numerics.jit import kernel


def iterate_row_blocks(row_count: int, column_count: int, max_elements: int) -> Iterator[slice]:
    """Return consecutive slices of the rows. Each has at most `max_elements` elements, or else one row."""
    rows_per_block = max(max_elements // column_count, 1)
    return (slice(start, start + rows_per_block) for start in range(0, row_count, rows_per_block))


@kernel
def add_to_rows(total: Array, rows: Array, values: Array) -> None:
    """Add `values[n]` to `total[rows[n]]`, for every n. Unlike NumPy's indexing, it makes no copy."""
    for index, row in enumerate(rows):
        for column in range(total.shape[1]):
            total[row, column] += values[index, column]
