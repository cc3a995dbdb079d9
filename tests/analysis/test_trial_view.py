"""`TrialView` against pandas, and the results table of records with different metrics."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import recbench
from recbench.analysis.results import build_results_table
from recbench.analysis.trial_view import TrialView
from recbench.analysis.trials import compute_mean, drop_repeated_trials, group_by_columns
from support.record_factory import create_records


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {
        "row": np.arange(60),
        "seed": rng.integers(4, size=60),
        "defence": rng.choice(np.array(["a", "b", None]), 60),
        "success": pd.array(rng.choice(np.array([True, False, None]), 60), "boolean"),
        "loss": np.where(rng.random(60) < 0.3, np.nan, rng.random(60)),
    }
    return pd.DataFrame(columns, index=rng.permutation(60))


def test_groups_of_a_view_equal_those_of_pandas(table):
    expected_groups = [group for _, group in table.groupby(["defence", "seed"], dropna=False, sort=False)]
    groups = [group for _, group in group_by_columns(TrialView(table), ["defence", "seed"])]
    for group, expected in zip(groups, expected_groups, strict=True):
        assert group["row"].tolist() == expected["row"].tolist()
        for column in ("loss", "success"):
            assert compute_mean(group, column) == pytest.approx(
                expected[column].astype(float).mean(), nan_ok=True
            )


def test_drop_repeated_trials_equals_drop_duplicates(table):
    rows = drop_repeated_trials(TrialView(table), ["seed", "defence"])["row"]
    assert rows.tolist() == table.drop_duplicates(["seed", "defence"])["row"].tolist()


def test_assign_leaves_other_views_unchanged_and_cannot_be_concatenated_with_them(table):
    view = TrialView(table)
    first, second = view.take(np.array([5, 3])), view.take(np.array([4]))
    assigned = first.assign(row=-1, extra=np.array([1.0, 2.0])).take(np.array([1]))
    assert (assigned["row"].tolist(), assigned["extra"].tolist()) == ([-1], [2])
    assert assigned["seed"].tolist() == [table["seed"].iloc[3]] and "extra" not in first
    assert TrialView.concatenate([first, second])["row"].tolist() == [5, 3, 4]
    assert TrialView.concatenate([first, second], sort=True)["row"].tolist() == [3, 4, 5]
    with pytest.raises(ValueError, match="one TrialView"):
        TrialView.concatenate([first, assigned])


def test_results_table_aligns_metrics_by_name_and_omits_those_of_dropped_duplicates():
    first, second, third = create_records({"a": [1, 2, 3]}, removed={"fake": 2})
    first.metrics, second.metrics = {"clean": {"x": 1.0, "y": None}}, {"clean": {"y": 3.0, "x": 4.0}}
    third.metrics, third.removed = {"control": {"x": 5.0}}, {"fake": 7, "real": 1}
    duplicate = first.model_copy(update={"status": "failed", "metrics": {"clean": {"z": 0.0}}, "removed": {}})
    table = build_results_table([third, duplicate, second, first])
    expected = {
        "x_clean": [1, 4, np.nan],
        "y_clean": [np.nan, 3, np.nan],
        "x_control": [np.nan, np.nan, 5],
        "removed_fake": [2, 2, 7],
        "removed_real": [np.nan, np.nan, 1],
    }
    pd.testing.assert_frame_equal(table[list(expected)], pd.DataFrame(expected))
    assert "z_clean" not in table


@pytest.mark.slow
def test_reading_results_keeps_no_curves_in_memory(tmp_path):
    curves = {"attack": [{"step": step / 7, "loss": step / 3} for step in range(500)]}
    records = create_records({"a": np.ones(300)}, curves=curves)
    archive = tmp_path / "records.jsonl"
    archive.write_text("".join(f"{record.model_dump_json()}\n" for record in records))
    recbench.results(tmp_path)  # imports modules
    tracemalloc.start()
    try:
        row_count = len(recbench.results(tmp_path))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert row_count == 300 and peak_bytes < archive.stat().st_size
