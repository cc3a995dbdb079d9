"""Reading of sequence lines, and of pairs in time order."""

import pandas as pd
import pytest

import recbench
import support
from recbench import InputError
from recbench.data.reading import read_path, read_rows

SEQUENCES = {"1": ["30", "10", "20", "50", "40"], "2": ["20", "30"], "3": ["50", "40", "10"]}
LINES = "".join(f"{user} {' '.join(items)}\n" for user, items in SEQUENCES.items())
PAIRS = [(user, item) for user, items in SEQUENCES.items() for item in items]


def list_sequences(data):
    """Return each user's item ids, ordered by timestamp."""
    rows = sorted(zip(data.timestamps, data.users, data.items, strict=True))
    return {
        user_id: [data.item_ids[item] for _, user, item in rows if user == index]
        for index, user_id in enumerate(data.user_ids)
    }


def test_sequences_layout_uses_positions_as_timestamps(write_file):
    data = read_path(write_file("1 30 10 20\n2 20 30 20\n"), layout="sequences").interactions
    assert [data.item_ids[item] for item in data.items] == ["10", "20", "30", "20", "30"]
    assert data.timestamps.tolist() == [2, 3, 1, 3, 2]
    assert not data.has_ratings


@pytest.mark.parametrize(
    ("text", "parameters"),
    [
        (LINES, ""),
        (LINES.replace(" ", "\t"), ""),
        ("".join(line.replace(" ", "\t", 1) for line in LINES.splitlines(True)), ""),
        (LINES.replace(" ", ","), ":layout=sequences"),
        ("".join(f"{user} {item}\n" for user, item in PAIRS), ":ordered=true"),
    ],
    ids=["spaces", "tabs", "tab and spaces", "commas", "pairs"],
)
def test_default_split_holds_out_last_item_of_each_sequence(write_file, text, parameters):
    split = recbench.load_split(f"{write_file(text, 'data.txt')}{parameters}")
    assert list_sequences(split.train) == {user: items[:-1] for user, items in SEQUENCES.items()}
    assert list_sequences(split.test) == {user: items[-1:] for user, items in SEQUENCES.items()}


def test_ordered_table_with_interleaved_users_equals_sequence_lines(write_file):
    frame = pd.DataFrame(PAIRS, columns=["user", "item"])
    interleaved = frame.iloc[frame.groupby("user").cumcount().argsort(kind="stable")]
    split = recbench.load_split(recbench.Table(data=interleaved, ordered=True))
    assert split.fingerprint == recbench.load_split(write_file(LINES)).fingerprint


def test_sequences_continue_from_train_file_into_test_file(write_file, tmp_path):
    write_file("1 30 10\n2 20\n", "train.txt")
    write_file("1 20\n2 10\n", "test.txt")
    data = read_path(tmp_path, layout="sequences").interactions
    assert list_sequences(data) == {"1": ["30", "10", "20"], "2": ["20", "10"]}


def test_adjacency_layout_has_no_timestamps(write_file):
    data = read_path(write_file(LINES), layout="adjacency").interactions
    assert data.timestamps is None
    assert [row[:2] for row in support.list_rows(data)] == sorted(PAIRS)


def test_read_rows_keeps_order_of_sequence_lines(write_file):
    assert list(read_rows(write_file(LINES)).itertuples(index=False, name=None)) == PAIRS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3 4 5 6\n2 3 4 5 6 7\n", "layout=sequences"),
        ("1,2,3\n2,3,4\n3,4,5,6,7,8\n", "line 3: .*layout=sequences"),
        ("1 2 3\n2 3 4\n", "layout=sequences"),
        ("Export 2024\n" + LINES, "line 1: expected a user id"),
        (LINES + "Total 10\n", "line 4: expected a user id"),
        ("1 10:5 20:3\n2 10:4\n", "line 1: expected a user id"),
        ("1 5 -1 6 -1 -2\n2 5 -1 -2\n", "line 1: expected a user id"),
        ("1\t5\t\t3\t1\t2\n2\t\t4\t2\t\t1\n3\t1\t1\t\t2\t5\n", "matrix"),
    ],
    ids=["equal lengths", "commas", "like a table", "title", "total", "ratings", "markers", "matrix"],
)
def test_load_split_rejects_ambiguous_lines(write_file, text, message):
    with pytest.raises(InputError, match=message):
        recbench.load_split(write_file(text))


def test_tab_separated_titles_are_not_split_into_sequences(write_file):
    data = read_path(write_file("ann\tToy Story\nbo\tHeat\n")).interactions
    assert data.item_ids == ("Heat", "Toy Story")
