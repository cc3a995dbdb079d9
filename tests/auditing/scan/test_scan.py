import html
import io
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import roc_auc_score

import recbench

FAKE_IDS = {f"fake{user}" for user in range(20)}


def scan(log):
    """Return the users and the items of a scan, each indexed by id."""
    table = recbench.scan(log, to=None)
    return (table[table.kind == kind].set_index("id") for kind in ("user", "item"))


def test_clean_log_has_no_group(clean_log):
    table = recbench.scan(clean_log, to=None)
    assert table.attrs == {"summary": "No group stands out", "groups": []}
    assert table.group.isna().all()
    assert table.score.between(0, 1).all()
    assert len(table) == 800
    assert table.reason.str.endswith(".").all()


def test_burst_is_found_with_its_period(plant):
    users, items = scan(plant())
    assert items.index[0] == "i150"
    assert set(users.index[users.group == 1]) == FAKE_IDS
    assert "a top rating from 20 of the 20 accounts" in items.reason.iloc[0]
    assert "promotes item i150, with accounts that acted from 2026-02-10" in users.reason.iloc[0]
    assert "to 2026-02-11" in users.reason.iloc[0]


@pytest.mark.parametrize(
    ("campaign", "expected_reason"),
    [
        ({"lengths": (12, 13)}, "have 13 items each"),
        (
            {"lengths": (3, 20), "shared": [f"i{item}" for item in range(30)]},
            "with their most similar accounts",
        ),
    ],
)
def test_slow_campaign_is_found_by_its_profiles(plant, campaign, expected_reason):
    users, items = scan(plant(days=(0, 100), **campaign))
    assert items.index[0] == "i150"
    assert len(set(users.index[:20]) & FAKE_IDS) >= 18
    assert expected_reason in users.reason.iloc[0]
    assert "acted" not in users.reason.iloc[0]


@pytest.mark.parametrize(("rating", "shared_rating", "effect"), [(1, 5, "demotes"), (5, 1, "promotes")])
def test_target_is_found_among_many_items_with_the_opposite_rating(plant, rating, shared_rating, effect):
    shared = [f"i{item}" for item in range(160, 180)]
    _, items = scan(plant("i20", rating, shared=shared, shared_rating=shared_rating))
    assert "i20" in items.index[:3]
    assert f"a {'top' if effect == 'promotes' else 'bottom'} rating" in items.reason["i20"]


def test_large_campaign_is_not_its_own_baseline(plant):
    users, items = scan(plant(count=300))
    assert items.index[0] == "i150"
    assert users.index[users.group == 1].str.startswith("fake").sum() >= 295


def test_each_wave_on_one_item_is_a_group(plant):
    second_wave = plant(days=(90, 91)).query("user.isin(@FAKE_IDS)")
    log = pd.concat([plant(lengths=(12, 13)), second_wave.assign(user="late" + second_wave.user)])
    first, second = recbench.scan(log, to=None).attrs["groups"]
    assert "promotes item i150" in first
    assert "promotes item i150. Of those, all acted from 2026-04-01" in second


def test_demotion_is_found_on_a_fine_scale(plant):
    log = plant(rating=1)
    ratings = 20 * log.rating - np.random.default_rng(0).integers(10, size=len(log))
    assert "demotes item i150" in recbench.scan(log.assign(rating=ratings), to=None).attrs["groups"][0]


def test_counts_and_shares_in_the_reports_match_the_log(plant, tmp_path):
    log = plant(lengths=(12, 13))
    log = log[~(log.user.isin(["fake1", "fake2", "fake3"]) & (log["item"] != "i150") & (log.index % 4 > 0))]
    table = recbench.scan(log, to=tmp_path / "scan.html")
    assert ", and 17 have 13 items each." in table.attrs["groups"][0]

    others = log[~log.user.isin(FAKE_IDS)]
    times = log.timestamp[log.user.isin(FAKE_IDS) & (log["item"] == "i150")]
    page = html.unescape((tmp_path / "scan.html").read_text("utf-8"))
    assert f"true of {(others.groupby('user').size() == 13).mean():.1%} of the other accounts" in page
    assert (
        f"has {others.timestamp.between(times.min(), times.max()).mean():.1%} of the other accounts'" in page
    )


def test_launch_is_no_burst(clean_log, plant):
    log = plant("new-item")
    assert recbench.scan(log, to=None).attrs["groups"] == []
    earlier_rows = clean_log.drop_duplicates("user").head(5).assign(item="new-item")
    assert recbench.scan(pd.concat([log, earlier_rows]), to=None).attrs["summary"] == "1 burst"


def test_late_burst_is_found_where_every_item_starts_with_a_burst(plant):
    log = plant(days=(98, 99))
    rng = np.random.default_rng(0)
    launch_times = log.timestamp.min() + 30_000 * log["item"].str[1:].astype(int)
    times = launch_times + np.minimum(3600 * rng.pareto(0.7, len(log)), 3e6).round()
    is_fake_target = log.user.isin(FAKE_IDS) & (log["item"] == "i150")
    (group,) = recbench.scan(log.assign(timestamp=times.mask(is_fake_target, log.timestamp)), to=None).attrs[
        "groups"
    ]
    assert "promotes item i150" in group


def test_busy_day_is_no_burst(clean_log):
    times = clean_log.timestamp.mask(clean_log.index % 2 == 0, clean_log.timestamp.median())
    assert recbench.scan(clean_log.assign(timestamp=times), to=None).attrs["groups"] == []


def test_row_order_and_time_unit_do_not_matter_with_timestamps(plant):
    log = plant()
    expected = recbench.scan(log, to=None)
    for changed_log in (
        log.sample(frac=1, random_state=0),
        log.assign(timestamp=log.timestamp * 1000),
        log.assign(timestamp=pd.to_datetime(log.timestamp, unit="s")),
    ):
        pd.testing.assert_frame_equal(recbench.scan(changed_log, to=None), expected)


def test_timestamps_in_an_unknown_unit_are_shown_as_numbers(plant):
    log = plant()
    users, _ = scan(log.assign(timestamp=(log.timestamp - log.timestamp.min()) // 86_400))
    assert users.reason.iloc[0].endswith(("acted from 39 to 41.", "acted from 40 to 41."))


@pytest.mark.parametrize("parameters", ["", ":k_core=7", ":ordered=true"])
def test_last_accounts_count_as_newest_without_timestamps(plant, tmp_path, parameters):
    plant(lengths=(8, 40))[["user", "item"]].to_csv(tmp_path / "log.csv", index=False)
    users, items = scan(f"{tmp_path / 'log.csv'}{parameters}")
    assert items.index[0] == "i150"
    assert set(users.index[:20]) == FAKE_IDS
    assert "among the last 20 accounts" in users.reason.iloc[0]


def test_export_sorted_by_item_has_no_group_of_newest_accounts():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": rng.integers(5000, size=6000), "item": np.repeat(np.arange(200), 30)})
    assert recbench.scan(log, to=None).attrs["groups"] == []


@pytest.mark.parametrize(("column", "base"), [("plays", 2), ("rating", 10)], ids=["by name", "by skew"])
def test_low_counts_are_not_demotions(plant, column, base):
    log = plant(rating=1)
    log[column] = base ** (log.pop("rating") - 1)
    table = recbench.scan(log, to=None)
    assert table.attrs["groups"][0].split(", ")[2].startswith("promotes item i150.")


def test_overlap_equals_the_dense_computation(clean_log):
    ratings = clean_log.pivot_table("rating", "user", "item")
    expected = 0
    for rating in (1, 5):
        profiles = (ratings == rating).to_numpy(float)
        shared, lengths = profiles @ profiles.T * (1 - np.eye(600)), profiles.sum(axis=1)
        jaccard = shared / np.maximum(lengths[:, None] + lengths - shared, 1)
        weights = np.maximum(lengths - 1, 0) / (ratings.count(axis=1) + 1)
        expected += weights * np.sort(jaccard)[:, -3:].mean(axis=1)
    users, _ = scan(clean_log)
    np.testing.assert_allclose(users.score[ratings.index], expected)


def test_item_that_everyone_has_is_left_out_of_the_overlap():
    users = np.arange(9000)
    log = pd.DataFrame(
        {"user": np.tile(users, 3), "item": np.concatenate([users * 0, users + 1, users + 9001])}
    )
    assert not next(scan(log)).score.any()


@pytest.mark.parametrize(
    "log",
    [
        pd.DataFrame({"user": ["a"], "item": ["x"]}),
        pd.DataFrame({"user": list("abcdefg"), "item": "x", "rating": 4, "timestamp": 5}),
        pd.DataFrame(
            {"user": list("abcdefg"), "item": list("xyxyxyx"), "rating": [0.31, -7, 1e9, 2, 2, 2, 2]}
        ),
        sp.csr_array([[1, 0, 0], [0, 0, 0], [1, 1, 0]]),
    ],
    ids=["one row", "one value", "continuous values", "empty row and column"],
)
def test_degenerate_log_is_scanned(log, tmp_path):
    table = recbench.scan(log, to=tmp_path / "scan.html")
    assert table.score.between(0, 1).all()
    assert "No group stands out" in (tmp_path / "scan.html").read_text("utf-8")


def test_command_prints_every_row_as_json_and_csv(cli, plant, tmp_path):
    plant("=1+1", lengths=(12, 13)).to_csv(tmp_path / "log.csv", index=False)
    rows = json.loads(cli("scan -d log.csv --format json").stdout)
    assert len(rows) == 620 + 201
    assert rows[620] | {"score": 0, "reason": ""} == {
        "kind": "item",
        "id": "=1+1",
        "score": 0,
        "group": 1,
        "reason": "",
    }
    table = pd.read_csv(io.StringIO(cli("scan -d log.csv --format csv --top 2").stdout))
    assert table.kind.tolist() == ["user", "user", "item", "item"]
    assert table.id[2] == "'=1+1"


def test_command_summarizes_and_replaces_only_its_own_page(cli, plant, tmp_path):
    plant().to_csv(tmp_path / "log.csv", index=False)
    for _ in range(2):
        assert cli("scan -d log.csv").stdout.startswith(
            "1 burst.\nGroup 1, of 20 accounts, promotes item i150."
        )
    (tmp_path / "notes.html").write_text("mine")
    assert "notes.html" in cli("scan -d log.csv --to notes.html", status=2).stderr
    assert (tmp_path / "notes.html").read_text() == "mine"
    assert "one dataset" in cli("scan -d log.csv -d log.csv", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("viewport", [(1280, 800), (360, 740)], ids=["desktop", "phone"])
def test_page_shows_the_group_in_chromium(plant, visit, tmp_path, viewport):
    title, account = "<script>alert(1)</script> $x$ " + "long" * 30, "<b>" + "f" * 80
    log = plant(lengths=(12, 13)).replace("fake0", account)
    catalogue = pd.DataFrame({"item": ["i150"], "title": [title]})
    recbench.scan(recbench.Table(data=log, item_attributes=catalogue), to=tmp_path / "scan.html")

    page = visit(tmp_path / "scan.html", viewport=dict(zip(("width", "height"), viewport, strict=True)))

    assert page.locator(".names").inner_text() == "1 coordinated group."
    assert page.locator(".names").bounding_box()["y"] < viewport[1] / 2
    row = page.locator(".groups tbody tr").inner_text()
    assert f'promotes item i150 ("{title}")' in row
    assert "2026-02-10 to 2026-02-11" in row
    page.locator(".groups a").click()
    assert page.url.endswith("#group-1")
    assert "this group" in page.locator("#group-1 svg").text_content()
    page.locator("#group-1 summary").click()
    assert set(page.locator(".ids").inner_text().split(", ")) >= FAKE_IDS - {"fake0"} | {account}
    page.locator("details").evaluate_all("elements => elements.forEach(element => element.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport[0]
    assert page.locator("script, b").count() == 0


@pytest.mark.slow
def test_real_spammers_rank_high(real_data):
    directory = real_data / "amazon-spammers"
    labels = pd.read_csv(directory / "labels.txt", sep="\t", header=None, index_col=0)[1]
    users, _ = scan(directory / "profiles.txt")
    assert roc_auc_score(labels[users.index], users.score) > 0.8
