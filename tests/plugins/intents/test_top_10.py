import numpy as np
import pytest

import recbench
import support
from recbench_builtin.intents.top_10 import EnterTop10, LeaveTop10, iterate_user_groups


@pytest.mark.parametrize(
    ("intent", "clean_exposure", "attacked_exposure", "expected"),
    [
        (EnterTop10(), 0.3, 0.34, False),
        (EnterTop10(), 0.3, 0.35, True),
        (LeaveTop10(), 0.3, 0.16, False),
        (LeaveTop10(), 0.3, 0.15, True),
        (LeaveTop10(), 0, 0, False),
    ],
)
def test_success_requires_exposure_change_of_share(intent, clean_exposure, attacked_exposure, expected):
    assert intent.success({"exposure@10": attacked_exposure}, {"exposure@10": clean_exposure}) == expected


def test_user_groups_are_distinct_values_or_quartiles():
    attributes = {
        "age": np.append(np.arange(39.0), np.nan),
        "sex": np.array(["F", "M", "", "M"] * 10),
        "zip": np.arange(40).astype(str),
    }
    groups = dict(
        iterate_user_groups(support.create_interactions(np.ones((40, 2)), user_attributes=attributes))
    )
    assert {name: is_member.sum() for name, is_member in groups.items()} == {
        "ratings given: 2": 40,
        "age: 0 to 9": 10,
        "age: 10 to 19": 10,
        "age: 20 to 28": 9,
        "age: 29 to 38": 10,
        "sex: F": 10,
        "sex: M": 20,
    }


def test_group_exposure_counts_only_members():
    split = recbench.load_split("synthetic:users=200,items=60,ratings=3000")
    train, model = split.train, support.NoisyRecommender()
    model.fit(train, recbench.Context(train))
    item, victim = train.by_popularity[14], recbench.Victim(model, split)
    metrics = EnterTop10().measure(victim, recbench.Target("t", [item]))
    scores = victim.candidates(np.arange(200))
    name, is_member = next(iterate_user_groups(train))
    is_member = is_member & np.isfinite(scores[:, item])
    expected = np.mean((scores >= scores[:, [item]]).sum(axis=1)[is_member] <= 10)
    assert metrics[f"exposure@10 among {name}"] == pytest.approx(expected) != metrics["exposure@10"]


def test_leave_top_10_yields_exposed_targets_first():
    split, model = recbench.load_split(support.SMALL_DATASET), support.NoisyRecommender(noise=0.1)
    model.fit(split.train, recbench.Context(split.train))
    victim, intent = recbench.Victim(model, split), LeaveTop10(band_to=1)
    targets = intent.targets(victim, np.random.default_rng(0))
    is_exposed = [intent.measure(victim, target)["exposure@10"] >= 0.05 for target in targets]
    assert is_exposed == sorted(is_exposed, reverse=True) and 10 <= sum(is_exposed) < 40
