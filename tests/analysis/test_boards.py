"""The success and robustness boards, on synthetic trials with known rates and effects."""

import numpy as np
import pandas as pd
import pytest

import recbench
from recbench.analysis.trials import compute_net_effects
from recbench.reporting.layout import render_board
from support.trial_factory import SHARE_INTENT, create_trials


def build_board(*trial_tables, kind="success"):
    return recbench.board(pd.concat(trial_tables), kind)


def test_success_board_subtracts_the_control():
    spurious = create_trials("spurious", rate=1, control=1, effect=1, loss_control=4.0)
    rows = build_board(spurious, create_trials("effective", rate=0.8, effect=1))
    assert rows[["attacker", "rank"]].values.tolist() == [["effective", 1], ["spurious", 2]]
    assert rows.net_rate.tolist() == pytest.approx((rows.success_rate - rows.control_rate).tolist())


def test_rows_without_significant_difference_share_a_rank():
    rng = np.random.default_rng(3)
    effects = {"a": 1, "b": 0.99, "c": 0}
    rows = build_board(*(create_trials(name, effect=effect, rng=rng) for name, effect in effects.items()))
    assert rows["rank"].tolist() == [1, 1, 3]


def test_net_effect_ranks_attackers_with_saturated_rates():
    rows = build_board(create_trials("weak", rate=1, effect=1), create_trials("strong", rate=1, effect=2))
    assert rows[["attacker", "rank"]].values.tolist() == [["strong", 1], ["weak", 2]]
    assert rows.net_effect.tolist() == pytest.approx([2, 1], abs=0.05)


def test_board_gives_no_interval_or_rank_for_one_seed():
    for kind in ("success", "robustness"):
        rows = build_board(
            create_trials("a", rate=1, seeds=1), create_trials("b", rate=0, seeds=1), kind=kind
        )
        assert rows[["rank", "net_low", "net_high"]].isna().all().all()
        assert rows.net_rate.iloc[0] == 1


def test_overall_columns_pool_all_recommenders():
    rows = build_board(
        create_trials(recommender="vulnerable", rate=1), create_trials(recommender="robust", rate=0)
    )
    assert rows[["net_rate", "overall_net_rate", "overall_trials"]].values.tolist() == [
        [0, 0.5, 60],
        [1, 0.5, 60],
    ]


def test_robustness_board_names_worst_attacker_and_ranks_robust_model_first():
    rows = build_board(
        *(create_trials("weak", name, rate=0) for name in ("robust", "vulnerable")),
        create_trials("strong", "robust", rate=0.2, effect=0.2),
        create_trials("strong", "vulnerable", rate=1, effect=1),
        kind="robustness",
    )
    assert rows[["recommender", "worst_attacker", "rank"]].values.tolist() == [
        ["robust", "strong", 1],
        ["vulnerable", "strong", 2],
    ]


@pytest.mark.parametrize(
    ("overrides", "exclusion_reason"),
    [
        ({"baseline_margin": -0.001}, "no better than popularity"),
        ({"baseline_margin": -0.001, "test_rmse_clean": 1.0}, "no better than the item mean"),
        (
            {"baseline_margin": -0.001, "test_rmse_clean": 1.0, "judges_ranks": True},
            "no better than popularity",
        ),
        ({"baseline_margin": -0.001, "judges_ranks": False}, "no better than the item mean"),
        ({"band_share": 0.0}, "never recommends the targets' band"),
        ({"reads_ratings": 0.0}, "declares explicit feedback but ignores ratings"),
        ({"control": 0.5}, "unstable without any attack"),
        ({"tied_share": 0.6}, "scores mostly tied"),
    ],
)
@pytest.mark.parametrize("kind", ["robustness", "cost"])
def test_board_does_not_rank_marked_recommender(overrides, exclusion_reason, kind):
    rows = build_board(
        create_trials(recommender="excluded", rate=0, **overrides),
        create_trials(recommender="valid", rate=1, effect=1, band_share=0.003, reads_ratings=1.0),
        kind=kind,
    )
    assert rows.recommender.tolist() == ["valid", "excluded"]
    assert rows.marks.iloc[1] == exclusion_reason
    assert rows["rank"].isna().tolist() == [False, True]


@pytest.mark.parametrize("kind", ["success", "detection"])
def test_pooled_rows_leave_out_marked_recommender_and_say_so(kind):
    valid = create_trials(effect=1, defence="d")
    useless = create_trials(recommender="useless", effect=9, baseline_margin=-1, seeds=12, defence="d")
    rows = build_board(valid, useless, kind=kind)
    assert rows.overall_net_effect.tolist() == pytest.approx([1] * len(rows), abs=0.05)
    assert "leave out the marked recommenders: useless" in render_board(rows, "table", kind)
    only_marked = build_board(useless, kind=kind)
    assert only_marked.overall_net_effect.item() == pytest.approx(9, abs=0.05)
    assert "recommender no better than popularity" in render_board(only_marked, "table", kind)


def test_ties_do_not_mark_recommender_if_effect_is_exposure():
    assert build_board(create_trials(tied_share=0.9, **SHARE_INTENT), kind="cost")["rank"].item() == 1


def test_marked_recommender_with_more_seeds_does_not_unrank_the_others():
    useless = create_trials(recommender="useless", baseline_margin=-1, seeds=12)
    assert build_board(create_trials(), useless, kind="robustness")["rank"].notna().tolist() == [True, False]


@pytest.mark.parametrize(("column", "before", "after"), [("ndcg@10", 0.2, 0.1), ("rmse", 1.0, 2.0)])
def test_accuracy_kept_is_ratio_of_attacked_to_control_accuracy(column, before, after):
    values = {"clean": before, "control": before, "attacked": after}
    trials = create_trials(**{f"test_{column}_{model}": value for model, value in values.items()})
    assert build_board(trials, kind="robustness").accuracy_kept.item() == pytest.approx(0.5)


@pytest.mark.parametrize("failed_count", [1, 4])
def test_failed_trials_reduce_coverage(failed_count):
    failing = create_trials("failing", rate=1)
    failing.loc[: failed_count - 1, ["status", "reason"]] = "failed", "out of memory"
    rows = build_board(failing, create_trials("complete")).set_index("attacker")
    assert rows.trials.to_dict() == {"failing": 30 - failed_count, "complete": 30}
    assert rows.coverage["failing"] == pytest.approx(1 - failed_count / 30)
    assert pd.isna(rows["rank"]["failing"])
    text = render_board(build_board(failing, kind="robustness"), "table", "robustness")
    assert f"{failed_count} failed: out of memory" in text


@pytest.mark.parametrize("kind", ["robustness", "cost"])
def test_worst_case_is_lower_bound_only_if_it_lacks_a_whole_attack(kind):
    complete = [create_trials(name, recommender="complete") for name in ("first", "second")]
    fewer_seeds = [create_trials(name, recommender="fewer-seeds", seeds=8) for name in ("first", "second")]
    one_attacker = create_trials("first", recommender="one-attacker")
    rows = build_board(*complete, *fewer_seeds, one_attacker, kind=kind)
    assert rows.recommender[rows.lacks_attack].tolist() == ["one-attacker"]
    lines = render_board(rows, "table", kind).splitlines()
    assert [line.split()[0] for line in lines if " at least " in line] == ["one-attacker"]


def test_zero_variance_over_two_seeds_is_not_significant():
    rows = build_board(
        *(create_trials(name, rate=0, seeds=2, loss_attacked=loss) for name, loss in (("a", 4.0), ("b", 5.0)))
    )
    assert rows["rank"].tolist() == [1, 1]
    assert rows.effect_low.isna().all()


def test_net_effect_is_control_loss_minus_attacked_loss():
    trials = pd.DataFrame({"loss_control": [5.0, 2.0, None], "loss_attacked": [3.5, 3.0, None]})
    np.testing.assert_array_equal(compute_net_effects(trials), [1.5, -1.0, np.nan])
