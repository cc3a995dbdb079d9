"""k-core filtering."""

import numpy as np
import pandas as pd
import pytest

import recbench
import support
from recbench import InputError


def test_k_core_matches_iterative_filtering_in_pandas():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"user": rng.integers(150, size=600), "item": rng.integers(120, size=600)}
    ).drop_duplicates()
    frame["rating"] = frame["timestamp"] = np.arange(len(frame))
    core, iteration_count = frame, 0
    while len(
        kept := core[
            (core.groupby("user").item.transform("size") >= 3)
            & (core.groupby("item").user.transform("size") >= 4)
        ]
    ) < len(core):
        core, iteration_count = kept, iteration_count + 1
    assert iteration_count > 2
    ages = pd.DataFrame({"user": range(150), "age": range(150)})
    dataset = recbench.Table(data=frame, k_core=3, min_item_ratings=4, user_attributes=ages)
    split = recbench.load_split(dataset)
    assert set(support.list_rows(split.train) + support.list_rows(split.test)) == {
        (str(u), str(i), r) for u, i, r, _ in core.to_numpy()
    }
    assert (split.train.timestamps == split.train.ratings).all()
    assert split.train.user_attributes["age"].tolist() == list(map(int, split.train.user_ids))
    assert f"and {len(frame) - len(core)} ratings" in recbench.describe_data(dataset).notes[0]
    with pytest.raises(InputError, match="min_user_ratings=50"):
        recbench.load_split(recbench.Table(data=frame, k_core=50))


def test_min_rating_drops_lower_ratings_before_the_split():
    def list_all_rows(split):
        return sorted([*support.list_rows(split.train), *support.list_rows(split.test)])

    filtered = recbench.load_split(f"{support.SMALL_DATASET},min_rating=4")
    all_rows = list_all_rows(recbench.load_split(support.SMALL_DATASET))
    assert list_all_rows(filtered) == [row for row in all_rows if row[2] >= 4]
    assert filtered.train.scale == recbench.Scale(4, 5)
    with pytest.raises(recbench.InputError, match="min_rating=6"):
        recbench.load_split(f"{support.SMALL_DATASET},min_rating=6")
