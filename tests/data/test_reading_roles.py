"""Detection of the role of a column whose name is not a standard one."""

import pandas as pd
import pytest

import support
from recbench import InputError
from recbench.data.reading import read_table

PAIRS = pd.DataFrame({"user": ["a", "a", "b"], "item": ["x", "y", "x"]})


def list_values(frame, **options):
    return read_table(frame, **options).interactions.ratings.tolist()


@pytest.mark.parametrize("name", ["store", "region", "order_no", "discount"])
def test_numeric_column_with_unknown_name_is_used_only_on_request(name):
    frame = PAIRS.assign(**{name: [7, 2, 3]})
    loaded = read_table(frame)
    assert not loaded.interactions.has_ratings
    assert f"columns=rating={name}." in loaded.notes[0]
    assert list_values(frame, columns=f"rating={name}") == [7, 2, 3]


@pytest.mark.parametrize(
    "values", [[1] * 250 + [0], [True, False], ["like", "dislike"]], ids=["sorted", "booleans", "words"]
)
def test_binary_column_with_unknown_name_is_ambiguous(values):
    frame = pd.DataFrame({"user": "a", "item": range(len(values)), "outcome": values})
    with pytest.raises(InputError, match="columns=label=outcome"):
        read_table(frame)
    assert len(list_values(frame, columns="label=outcome")) == len(values) - 1


@pytest.mark.parametrize("name", ["type", "interaction", "activity"])
def test_event_column_is_detected_by_its_values(name):
    frame = pd.DataFrame({"user": "a", "item": "x", name: ["purchase", "view"], "value": [5, 1]})
    assert list_values(frame) == [6]
    assert list_values(frame.assign(**{name: ["film", "cartoon"]})) == [1]


@pytest.mark.parametrize(
    "column",
    [{"liked": [1, 0, 1]}, {"action": [1, 0, 1]}, {"event": ["sale", None, None]}, {"set": list("abc")}],
)
def test_descriptive_column_beside_scores_changes_nothing(column):
    frame = PAIRS.assign(score=[5, 2, 4], **column)
    assert list_values(pd.concat([frame, frame])) == [5, 2, 4]


@pytest.mark.parametrize("name", ["Minutes_Watched", "listen_count", "num_clicks", "my_score", "watch_ratio"])
def test_only_numeric_column_with_conventional_name_is_rating(name):
    assert list_values(PAIRS.assign(**{name: [7, 2, 3]})) == [7, 2, 3]


@pytest.mark.parametrize("name", ["review_count", "avg_rating", "item_weight", "duration", "label"])
def test_numeric_column_that_may_describe_item_is_ambiguous(name):
    frame = PAIRS.assign(**{name: [7, 2, 3]})
    with pytest.raises(InputError, match=rf"columns=rating={name}\..*columns=label=_"):
        read_table(frame)
    assert list_values(frame, columns=f"rating={name}") == [7, 2, 3]
    assert list_values(frame, columns="label=_") == [1, 1, 1]


def test_event_column_may_hold_items_unless_it_has_event_types():
    frame = pd.DataFrame({"user": "a", "event": [31, 32], "interested": [1, 0]})
    with pytest.raises(InputError, match=r"columns=item=NAME .*\['interested', 'event'\]"):
        read_table(frame)
    assert support.list_rows(read_table(frame, columns="item=event,label=interested").interactions) == [
        ("a", "31", 1)
    ]
    log = pd.DataFrame({"user": "a", "listing": "x", "event": ["view", "purchase"]})
    assert support.list_rows(read_table(log).interactions) == [("a", "x", 2)]


def test_missing_event_type_beside_values_does_not_disable_event_column():
    frame = pd.DataFrame({"user": "a", "item": "x", "event": ["purchase", "view", None], "value": [5, 1, 1]})
    with pytest.raises(InputError, match="row 2: the event is missing"):
        read_table(frame)
    assert list_values(frame, skip_incomplete=True) == [6]


@pytest.mark.parametrize(
    "column", [{"is_test": [0, 1, 0]}, {"isTest": [False, True, False]}, {"is_train": [1, 0, 1]}], ids=str
)
def test_flag_column_gives_split(column):
    assert read_table(PAIRS.assign(**column)).given_test.tolist() == [False, True, False]


def test_split_column_with_other_values_is_not_used():
    loaded = read_table(PAIRS.assign(set=["dev", "ops", "dev"]))
    assert (loaded.given_test, len(loaded.interactions)) == (None, 3)
    assert "columns=split=set" in loaded.notes[0]


@pytest.mark.parametrize("name", ["comment", "age", "genre"])
def test_descriptive_column_does_not_replace_missing_id(name):
    with pytest.raises(InputError, match="no standard names for the item"):
        read_table(PAIRS.rename(columns={"item": name}))


@pytest.mark.parametrize("lists", [["1 2 3", "2 4"], ["[1, 2, 3]", "[2, 4]"]])
def test_lists_of_items_are_not_taken_for_ids(lists):
    frame = pd.DataFrame({"user": ["a", "b"], "sequence": lists})
    with pytest.raises(InputError, match="layout=sequences"):
        read_table(frame)
    assert [row[1] for row in support.list_rows(read_table(frame, columns="1+2").interactions)] == lists


@pytest.mark.parametrize("values", ["tft", "YNY"])
def test_one_letter_booleans_are_labels(values):
    loaded = read_table(PAIRS.assign(clicked=list(values)))
    assert support.list_rows(loaded.interactions) == [("a", "x", 1), ("b", "x", 1)]
    assert list_values(PAIRS.assign(verified=list(values))) == [1, 1, 1]


def test_flag_that_marks_whole_users_gives_split_only_on_request():
    frame = PAIRS.assign(is_test=[0, 0, 1])
    loaded = read_table(frame)
    assert loaded.given_test is None
    assert "set columns=split=is_test" in loaded.notes[-1]
    assert read_table(frame, columns="split=is_test").given_test.tolist() == [False, False, True]
