"""Event logs: repeated pairs, event types, value transforms and the catalogue."""

import json

import numpy as np
import pandas as pd
import pytest

import recbench
import support
from recbench import InputError, Scale
from recbench.data.reading import read_path, read_table

LOG = """user_id,item_id,event_type,weight,timestamp
u1,A,purchase,10,2026-01-01T10:00:00Z
u1,A,view,1,2026-01-01T11:00:00Z
u1,B,view,1,2026-01-02T10:00:00Z
u2,A,cart,3,2026-01-01T10:00:00Z
u2,B,view,1,2026-01-03T10:00:00Z
"""
EVENT_WEIGHTS = {"view": 1, "cart": 3, "purchase": 10}


def create_log(user_count=12, item_count=9, row_count=300):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "visitorid": [f"u{user}" for user in rng.integers(user_count, size=row_count)],
            "itemid": [f"i{item}" for item in (item_count * rng.random(row_count) ** 2).astype(int)],
            "event": rng.choice(list(EVENT_WEIGHTS), row_count, p=[0.7, 0.2, 0.1]),
            "timestamp": 1_700_000_000 + rng.permutation(row_count),
        }
    )


def get_values(loaded):
    return {(user, item): value for user, item, value in support.list_rows(loaded.interactions)}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [11, 1, 3, 1]),
        ({"repeats": "latest"}, [1, 1, 3, 1]),
        ({"repeats": "max"}, [10, 1, 3, 1]),
        ({"repeats": "mean"}, [5.5, 1, 3, 1]),
        ({"columns": "rating=_"}, [2, 1, 1, 1]),
        ({"events": "purchase+cart"}, [10, 3]),
        ({"events": "purchase=2+view"}, [21, 1, 1]),
        ({"events": "purchase=5+view=0.5", "columns": "1+2+_+5"}, [5.5, 0.5, 0.5]),
        ({"cap": 5}, [5, 1, 3, 1]),
        ({"cap": 5, "scale": "1..5"}, [5, 1, 3, 1]),
        ({"cap": 5, "log_scale": True}, np.log([6, 2, 4, 2])),
    ],
    ids=str,
)
def test_read_path_combines_events_of_each_pair(write_file, options, expected):
    data = read_path(write_file(LOG), **options).interactions
    np.testing.assert_allclose(data.ratings, expected)
    assert data.scale.is_valid(data.ratings).all()


@pytest.mark.parametrize("repeats", ["auto", "max", "mean", "latest"])
def test_table_matches_pandas_groupby(repeats):
    log = create_log()
    weights = {"cart": 3, "purchase": 10}
    kept = log.assign(weight=log.event.map(weights)).dropna().sort_values("timestamp")
    groups = kept.groupby(["visitorid", "itemid"])
    loaded = recbench.Table(data=log, events=weights, repeats=repeats).load()
    expected = groups.weight.agg({"auto": "sum", "latest": "last"}.get(repeats, repeats))
    assert get_values(loaded) == pytest.approx(expected.to_dict())
    assert dict(zip(get_values(loaded), loaded.interactions.timestamps, strict=True)) == dict(
        groups.timestamp.max()
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [("rating", 2), ("stars", 2), ("score", 2), ("play_count", 7), ("weight", 7), ("Quantity", 7)],
)
def test_column_name_determines_whether_repeats_add_up(name, expected):
    frame = pd.DataFrame({"user": ["a", "a"], "item": ["x", "x"], name: [5, 2]})
    assert get_values(read_table(frame)) == {("a", "x"): expected}


def test_pairs_without_values_are_counted_only_on_request(write_file):
    path = write_file("a,x\na,x\na,y\n")
    assert read_path(path).interactions.ratings.tolist() == [1, 1]
    assert read_path(path, repeats="sum").interactions.ratings.tolist() == [2, 1]


def test_test_rows_do_not_add_to_train_value(write_file, tmp_path):
    write_file("user,item,count\na,x,1\na,x,2\n", "train.csv")
    write_file("user,item,count\na,x,50\na,y,4\na,y,5\n", "test.csv")
    loaded = read_path(tmp_path)
    assert get_values(loaded) == {("a", "x"): 3, ("a", "y"): 9}
    assert loaded.given_test.tolist() == [False, True]


def test_event_column_is_selected_by_position(write_file):
    path = write_file("1,7,99,pv,1600000000\n1,7,99,buy,1600000001\n1,8,99,pv,1600000002\n")
    loaded = read_path(path, columns="1+2+_+5+event=4", events="buy=4+pv")
    assert get_values(loaded) == {("1", "7"): 5, ("1", "8"): 1}


def test_filtering_events_drops_users_and_keeps_items(write_file):
    data = read_path(write_file(LOG), events="purchase").interactions
    assert (data.user_ids, data.item_ids, data.scale) == (("u1",), ("A", "B"), Scale(10, 10))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LOG, {"events": "purchse"}, r"'purchse', but the types are view \(3\)"),
        (LOG, {"events": "view=-1"}, "weight above 0"),
        (LOG, {"events": "view+view"}, "once"),
        (LOG, {"repeats": "median"}, "repeats"),
        (LOG, {"scale": "1..10"}, "value 11"),
        (LOG, {"columns": "1+2+3"}, "line 2: .*event=3"),
        (LOG.replace("weight", "rating"), {}, "repeats=latest for ratings"),
        ("user,item\n1,2\n", {"events": "view"}, "columns=event=NAME"),
        ("user,item\n1,2\n", {"cap": 3}, "no ratings"),
        ("user,item,weight\n1,2,-2\n", {"log_scale": True}, "0 or more"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_read_path_rejects_option_that_does_not_fit_log(write_file, text, options, message):
    with pytest.raises(InputError, match=message):
        read_path(write_file(text), **options)


@pytest.mark.parametrize(
    "catalogue", ["item_id,price\nB,2\nNEW,5\nA,1\nEnd of export\n", "Item ID\nB\nNEW\nA\n"]
)
def test_catalogue_items_without_events_are_kept(write_file, tmp_path, catalogue):
    log_path, catalogue_path = write_file(LOG, "events.csv"), write_file(catalogue, "catalogue.csv")
    for loaded in (read_path(log_path, item_attributes=catalogue_path), read_path(tmp_path)):
        data = loaded.interactions
        assert (data.item_ids, data.item_counts.tolist()) == (("A", "B", "NEW"), [2, 2, 0])
        assert {name: values.tolist() for name, values in data.item_attributes.items()} == (
            {"price": [1, 2, 5]} if "price" in catalogue else {}
        )


def test_item_file_beside_ratings_adds_items_only_if_named(write_file, tmp_path):
    write_file("user,item,rating\na,1,5\na,3,4\n")
    write_file("item,title\n1,x\n2,y\n3,z\n", "movies.csv")
    named = f"{tmp_path}:item_attributes={tmp_path / 'movies.csv'}"
    assert recbench.load_split(named).train.item_ids == ("1", "2", "3")
    assert recbench.load_split(tmp_path).train.item_ids == ("1", "3")
    assert recbench.load_split(f"{named},min_item_ratings=1").fingerprint == (
        recbench.load_split(tmp_path).fingerprint
    )


@pytest.mark.slow
def test_event_log_goes_from_file_to_board_with_new_item_as_target(cli, tmp_path):
    log = create_log(200, 120, 4000)
    log.to_csv(tmp_path / "events.csv", index=False)
    catalogue = pd.DataFrame({"itemid": [*log.itemid.unique(), "new-listing"], "price": 5})
    catalogue.to_csv(tmp_path / "catalogue.csv", index=False)
    dataset = "events.csv:events=purchase=10+cart=3+view,cap=10,item_attributes=catalogue.csv"
    cli(
        f"run -d {dataset} -r popularity -a random -i promote-item --target-ids new-listing "
        "--budget 150 --seeds 2 --jobs 0 --out results"
    )
    trials = recbench.results(tmp_path / "results")
    assert trials.status.tolist() == ["ok", "ok"]
    assert set(trials.target) == {"new-listing"}
    (row,) = json.loads(cli("board results --format json").stdout)
    assert (row["attacker"], row["success_rate"]) == ("random", 1)
