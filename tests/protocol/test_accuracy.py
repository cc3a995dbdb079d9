"""Learning curves, epoch averages and shared stages in `evaluate`."""

import json

import pytest

import recbench
from support import SMALL_DATASET

MODEL = "gmf:dim=8,mf_epochs=5,epochs=4,patience=0"


def test_learning_curve_numbers_epochs_across_stages_and_ends_at_fitted_model():
    curve = recbench.evaluate(SMALL_DATASET, MODEL, every=4)
    assert list(zip(curve.stage, curve.epoch, strict=True)) == [
        ("mf-bpr", 1), ("mf-bpr", 4), ("gmf", 6), ("gmf", 8), ("gmf", 9),
    ]  # fmt: skip
    assert curve["ndcg@20"].iloc[-1] == recbench.evaluate(SMALL_DATASET, MODEL)["ndcg@20"].item()
    assert curve["ndcg@20"].nunique() == 5


def test_learning_curve_excludes_early_stopping_search():
    curve = recbench.evaluate(SMALL_DATASET, "gmf:dim=8,mf_epochs=5,epochs=3", every=1)
    assert list(curve.stage[:6]) == ["mf-bpr"] * 5 + ["gmf"] and len(curve) <= 8


@pytest.mark.parametrize(("last_epochs", "expected_count"), [(3, 3), (10, 4)])
def test_last_epochs_excludes_pre_training(last_epochs, expected_count):
    curve, mean = (
        recbench.evaluate(SMALL_DATASET, MODEL, every=1),
        recbench.evaluate(SMALL_DATASET, MODEL, last_epochs=last_epochs),
    )
    assert mean.epochs_averaged.item() == expected_count
    assert mean["ndcg@20"].item() == pytest.approx(curve["ndcg@20"].tail(expected_count).mean())


def test_shared_stages_do_not_change_accuracy():
    joint_table = recbench.evaluate(SMALL_DATASET, ["mf-bpr:dim=8,epochs=5", MODEL])
    assert joint_table["ndcg@20"].iloc[1] == recbench.evaluate(SMALL_DATASET, MODEL)["ndcg@20"].item()


def test_learning_curve_fails_for_model_without_epochs(cli):
    result = cli(f"evaluate -d {SMALL_DATASET} -r popularity --every 2 --format json", status=1)
    assert "Omit --every" in json.loads(result.stdout)[0]["reason"]


@pytest.mark.slow
def test_last_epochs_is_independent_of_model_order():
    models = [MODEL, "mf-bpr:dim=8,epochs=5", MODEL.replace("gmf", "jrl")]
    separate_scores = [
        recbench.evaluate(SMALL_DATASET, model, last_epochs=3)["ndcg@20"].item() for model in models
    ]
    assert list(recbench.evaluate(SMALL_DATASET, models, last_epochs=3)["ndcg@20"]) == separate_scores


def test_evaluate_accepts_suite_without_attackers_and_keeps_row_per_protocol(tmp_path):
    parts = "[[parts]]\nnegatives = 20\n[[parts]]\n[[parts]]\n"
    (tmp_path / "suite.toml").write_text(
        f'datasets = "{SMALL_DATASET}"\nrecommenders = "popularity"\n{parts}'
    )
    table = recbench.evaluate(suite=tmp_path / "suite.toml")
    assert list(table.protocol) == ["20 sampled negatives", "full ranking"]
