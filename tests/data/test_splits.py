"""Training, test, target and validation splits, and sampled negatives."""

import numpy as np
import pytest

import recbench
import support
from recbench.data.splits import create_validation_split


def test_load_split_holds_out_latest_rating_unless_user_has_one(tmp_path):
    (tmp_path / "r.csv").write_text(
        "user,item,rating,timestamp\na,x,1,30\na,y,2,10\na,z,0,20\nb,x,4,5\nc,x,1,1\nc,z,0,2\n"
    )
    split = recbench.load_split(tmp_path / "r.csv")
    assert support.list_rows(split.test) == [("a", "x", 1), ("c", "z", 0)]
    assert support.list_rows(split.train) == [("a", "y", 2), ("a", "z", 0), ("b", "x", 4), ("c", "x", 1)]


def test_ratio_split_partitions_ratings_of_every_user():
    split = recbench.load_split(support.SMALL_DATASET + ",test_share=0.25,target_share=0.1")
    totals = split.train.user_counts + split.test.user_counts + split.target.user_counts
    assert np.abs(split.test.user_counts - totals * 0.25).max() <= 0.5
    assert np.abs(split.target.user_counts - np.maximum(totals * 0.1, 1)).max() <= 0.5
    assert (
        len({row[:2] for part in (split.train, split.test, split.target) for row in support.list_rows(part)})
        == 1200
    )


def test_split_is_determined_by_split_seed():
    first, repeated, reseeded = (
        recbench.load_split(f"{support.SMALL_DATASET},split=ratio,split_seed={seed}") for seed in (0, 0, 1)
    )
    assert first.fingerprint == repeated.fingerprint != reseeded.fingerprint


def test_validation_split_of_real_users_is_independent_of_fake_users():
    train = recbench.load_split(support.SMALL_DATASET).train
    poisoned = create_validation_split(train.append_users(train.matrix[:5]))
    assert support.list_rows(poisoned.test)[:80] == support.list_rows(create_validation_split(train).test)


def test_sampled_negatives_are_distinct_and_unrated():
    split = recbench.load_split(support.SMALL_DATASET)
    for user, row in enumerate(split.get_negatives(40)[0]):
        rated = {*split.train.items_of(user), *split.test.items_of(user)}
        assert len(set(row) - rated - {-1}) == np.sum(row >= 0) == min(40, 60 - len(rated))


def test_load_split_rejects_given_split_without_training_entries(tmp_path):
    (tmp_path / "train.csv").write_text("user,item,rating\na,x,1\nb,y,2\n")
    (tmp_path / "test.csv").write_text("user,item,rating\na,y,5\nb,x,4\n")
    with pytest.raises(recbench.InputError, match="nothing to train on"):
        recbench.load_split(f"{tmp_path}:min_rating=4")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("split=given", "split=given"),
        ("split=latest,test_share=0.1", "test_share.*split=latest"),
        ("positive_from=6", "positive_from=6"),
        ("test_share=0.001", "nothing to test"),
    ],
)
def test_load_split_rejects_infeasible_parameters(parameters, message):
    with pytest.raises(recbench.InputError, match=message):
        recbench.load_split(f"{support.SMALL_DATASET},{parameters}")
