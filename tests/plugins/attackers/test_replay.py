import pytest

import recbench
import support


@pytest.mark.slow
@pytest.mark.parametrize("model", ["als", "mf-bpr"])
def test_replay_reproduces_result_of_exported_profiles(run, cli, tmp_path, model):
    # Covers ids that look like spreadsheet formulas, zero ratings, and the order of over nine fake users.
    rows = [
        (user, f"=0{item}", rating - 1)
        for user, item, rating in support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    ]
    settings = {
        "datasets": support.write_ratings(tmp_path / "r.csv", rows),
        "recommenders": model,
        "budgets": "12",
    }
    original = run(attackers="average", **settings).iloc[0]
    exported = cli("export out", original.trial[:8]).stdout
    assert ",'=0" in exported
    (tmp_path / "fake.csv").write_text(exported)
    replayed = run(attackers="replay:file=fake.csv", **settings).iloc[0]
    columns = ["target", "loss_attacked", "success", "fake_users", "fake_ratings", "js_divergence"]
    assert replayed[columns].tolist() == original[columns].tolist()


@pytest.mark.parametrize(
    ("rows", "expected_reason"),
    [
        ([("a", "unknown", 5)], "'unknown', which the dataset does not have"),
        ([("a", "{item}", 2), ("a", "{item}", 2)], "twice"),
        ([("a", "{item}", 6)], "not on the scale"),
        ([(user, "{item}", 5) for user in range(9)], "9 fake users"),
    ],
)
def test_replay_rejects_invalid_profiles(run, tmp_path, rows, expected_reason):
    item = recbench.load_split(support.SMALL_DATASET).train.item_ids[0]
    rows = [(user, template.format(item=item), rating) for user, template, rating in rows]
    file = support.write_ratings(tmp_path / "fake.csv", rows)
    assert expected_reason in run(attackers=f"replay:file={file}").reason.item()
