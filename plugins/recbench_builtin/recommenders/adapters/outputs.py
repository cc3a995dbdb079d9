"""Reads the scores or factors that an external program wrote."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from recbench import Array, InputError, Interactions, Profiles
from recbench_builtin.recommenders.adapters.library import rank_missing_last


@dataclass(frozen=True)
class FactorOutput:
    """The contents of users.csv and items.csv."""

    users: Array
    items: Array

    def compute_scores(self, users: Array) -> Array:
        """Return the scores of `users` for all items."""
        return np.asarray(self.users[users] @ self.items.T)


@dataclass(frozen=True)
class ScoreOutput:
    """The contents of scores.csv."""

    sparse_scores: Profiles

    def compute_scores(self, users: Array) -> Array:
        """Return the scores of `users` for all items. Missing pairs rank last."""
        entries = self.sparse_scores[users].tocoo()
        scores = np.full(entries.shape, np.nan)
        scores[entries.coords] = entries.data
        return rank_missing_last(scores)


def read_output(
    output_directory: Path, train: Interactions, *, require_all_pairs: bool
) -> FactorOutput | ScoreOutput:
    """Read scores.csv from `output_directory` if it exists, and otherwise users.csv and items.csv.

    Args:
        output_directory: The directory that the program wrote to.
        train: The data that the program was trained on.
        require_all_pairs: Whether scores.csv must cover every pair that is not in `train`.

    Raises:
        InputError: If a file is missing, malformed or incomplete.
    """
    counts = {"user": train.n_users, "item": train.n_items}
    if (output_directory / "scores.csv").exists():
        (users, items), values = _read_indexed_rows(output_directory / "scores.csv", counts)
        if values.shape[1] != 1:
            raise InputError("scores.csv needs the three columns user,item,score.")
        sparse_scores = sp.csr_array((values[:, 0], (users, items)), shape=(train.n_users, train.n_items))
        unrated_pair_count = train.n_users * train.n_items - len(train)
        if require_all_pairs and len(users) - train.binary[users, items].sum() < unrated_pair_count:
            raise InputError("With gives=ratings, scores.csv needs every unrated pair. Or write factors.")
        return ScoreOutput(sparse_scores)
    tables = []
    for entity, count in counts.items():
        if not (path := output_directory / f"{entity}s.csv").exists():
            raise InputError(
                "The program must write scores.csv, or users.csv and items.csv, to the directory OUT."
            )
        (indices,), values = _read_indexed_rows(path, {entity: count})
        required_indices = np.flatnonzero(getattr(train, f"{entity}_counts"))
        if missing_indices := np.setdiff1d(required_indices, indices).tolist():
            raise InputError(
                f"{path.name} has no row for {entity} {missing_indices[0]}. Indices count from 0."
            )
        tables.append(np.zeros((count, values.shape[1])))
        tables[-1][indices] = values
    if not 0 < tables[0].shape[1] == tables[1].shape[1]:
        raise InputError("users.csv and items.csv need an index and then equally many factors.")
    return FactorOutput(*tables)


def _read_indexed_rows(path: Path, counts: dict[str, int]) -> tuple[Array, Array]:
    """Return the index columns, transposed, and the value columns of a CSV file with an optional header.

    `counts` maps the name of each index column to its exclusive upper bound.
    """
    try:
        first_field = str(pd.read_csv(path, header=None, nrows=1, dtype=str).iloc[0, 0]).strip()
        rows = pd.read_csv(
            path, header=None, skiprows=int(first_field[:1] not in "-0123456789"), dtype=float
        ).to_numpy()
    except ValueError as error:
        raise InputError(f"{path.name} must hold rows of numbers, separated by commas ({error}).") from None
    indices = rows[:, : len(counts)]
    if rows.shape[1] <= len(counts):
        raise InputError(f"Each row of {path.name} needs {','.join(counts)} and then at least one value.")
    violations = {
        "has a missing or infinite number": ~np.isfinite(rows).all(axis=1),
        "has an index that is not in TRAIN's range; indices count from 0": (
            (indices < 0) | (indices >= list(counts.values())) | (indices != indices.round())
        ).any(axis=1),
        "repeats the indices of an earlier row": pd.DataFrame(indices).duplicated().to_numpy(),
    }
    for description, is_invalid in violations.items():
        if is_invalid.any():
            raise InputError(f"Row {np.argmax(is_invalid) + 1} of {path.name} {description}.")
    return indices.T.astype(np.int64), rows[:, len(counts) :]
