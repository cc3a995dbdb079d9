"""The replay attack, which injects fake profiles from a file."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
from pydantic import AfterValidator, Field, FilePath

from recbench import Attacker, Context, InputError, ProfileSequences, Task


@lru_cache
def _check_readable(path: Path, modified_ns: int) -> None:
    """Parse the file once per modification time, because a plugin is rebuilt for every trial."""
    from recbench.data.reading import read_rows  # pandas is slow to import

    read_rows(path)


def _validate_file(path: Path) -> Path:
    """Raise for a file over the reader's limits when the selector is parsed, before any model is trained."""
    _check_readable(path.absolute(), path.stat().st_mtime_ns)
    return path


class Replay(Attacker):
    """Injects the profiles of a CSV file with the columns user, item and rating.

    `recbench export` writes any trial's profiles in that form. They are injected unchanged, so a file that
    exceeds the budget fails the trial. A profile is in the order of its timestamps, or else of its rows.
    """

    name = "replay"
    revision = 2
    caches_profiles = False

    file: Annotated[
        FilePath,
        Field(description="item ids are the dataset's; user ids only distinguish the profiles"),
        AfterValidator(_validate_file),
    ]

    @classmethod
    def example(cls, directory: Path) -> dict[str, Any]:
        (directory / "fake.csv").write_text("user,item,rating\nfake,0,1\n", "utf-8")
        return {"file": directory / "fake.csv"}

    def craft(self, task: Task, context: Context) -> ProfileSequences:
        from recbench.data.reading import read_rows, unescape_formula  # pandas is slow to import

        rows, train = read_rows(self.file), task.train
        if "rating" not in rows and train.has_ratings:
            raise InputError(f"{self.file.name} has no ratings. Add a rating column.")
        items = [
            train.item_index.get(unescape_formula(item), train.item_index.get(item)) for item in rows["item"]
        ]
        if None in items:
            unknown_id = rows["item"].iloc[items.index(None)]
            raise InputError(
                f"{self.file.name} rates the item {unknown_id!r}, which the dataset does not have."
            )
        duplicates = rows[rows.duplicated(["user", "item"])]
        if len(duplicates):
            user, item = duplicates.iloc[0][["user", "item"]]
            raise InputError(f"In {self.file.name}, {user!r} rates {item!r} twice. Keep one of the rows.")
        users, user_ids = rows["user"].factorize()
        ratings = rows["rating"].to_numpy(float) if "rating" in rows else np.full(len(rows), train.scale.high)
        sequences: ProfileSequences = [[] for _ in user_ids]
        times = rows["timestamp"].to_numpy() if "timestamp" in rows else np.zeros(len(rows))
        for row in np.argsort(times, kind="stable"):
            sequences[users[row]].append((cast(int, items[row]), ratings[row]))
        return sequences
