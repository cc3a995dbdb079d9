"""Reading of dataset directories: predefined splits, negatives and adjacency lists."""

import pytest

import support
from recbench import InputError, Scale
from recbench.data.reading import read_path

NCF_FILES = {
    "x.train.rating": "0\t0\t5\n0\t1\t3\n1\t2\t4\n",
    "x.test.rating": "0\t2\t1\t978824351\n1\t10\t2\t978300174\n",
    "x.test.negative": "(0,2)\t10\t2\n(1,10)\t0\t5\n",
}


@pytest.fixture
def write_and_read(tmp_path):
    def write_and_read(files, **options):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return read_path(tmp_path, **options)

    return write_and_read


def list_split_rows(loaded):
    """Return the train and test entries as (user, item, rating)."""
    data = loaded.interactions
    return tuple(
        support.list_rows(data.filter_entries(mask)) for mask in (~loaded.given_test, loaded.given_test)
    )


def test_read_path_reads_ncf_layout(write_and_read):
    loaded = write_and_read(NCF_FILES)
    assert list_split_rows(loaded) == (
        [("0", "0", 5), ("0", "1", 3), ("1", "2", 4)],
        [("0", "2", 1), ("1", "10", 2)],
    )
    assert loaded.interactions.item_ids == ("0", "1", "2", "5", "10")
    assert loaded.given_negatives.tolist() == [[4, -1], [0, 3]]
    assert loaded.interactions.timestamps is None


@pytest.mark.parametrize(
    ("negatives", "message"),
    [
        ("(0,2)\t10\t1\n", "no line for test user 1"),
        ("(0,2)\t10\t1\n(1,10)\t0\n", "line 2: 1 negatives, not 2"),
        ("(0,2)\t10\n(1,1)\t0\n", r"line 2: \(1,1\) is not in the test file"),
        ("(0,2)\t10\n(0,2)\t10\n", "line 2: user 0 has a second line"),
        ("0\t10\n", "line 1: expected"),
    ],
)
def test_read_path_rejects_negatives_that_mismatch_test_file(write_and_read, negatives, message):
    with pytest.raises(InputError, match=message):
        write_and_read(NCF_FILES | {"x.test.negative": negatives})


def test_read_path_detects_adjacency_lists_of_equal_length(write_and_read):
    loaded = write_and_read({"train.txt": "0 1 2 \n\n1 2 03\n", "test.txt": "0 03\n1\n"})
    assert list_split_rows(loaded) == (
        [("0", "1", 1), ("0", "2", 1), ("1", "2", 1), ("1", "03", 1)],
        [("0", "03", 1)],
    )
    assert loaded.interactions.scale == Scale(1, 1)


def test_read_path_rejects_title_in_adjacency_list(write_and_read):
    with pytest.raises(InputError, match=r"train\.txt, line 1"):
        write_and_read({"train.txt": "my lists\n0 1 2\n1 2\n", "test.txt": "0 3\n"})


def test_read_path_reads_train_txt_with_repeated_users_as_table(write_and_read):
    loaded = write_and_read({"train.txt": "0 1 2\n0 2 3\n", "test.txt": "0 3 4\n"})
    assert list_split_rows(loaded) == ([("0", "1", 2), ("0", "2", 3)], [("0", "3", 4)])


def test_read_path_keeps_train_row_of_pair_in_both_files(write_and_read):
    header = "user,item,rating,time\n"
    loaded = write_and_read(
        {
            "train.csv": header + "a,x,2,5\na,x,1,4\n",
            "test.csv": header + "a,x,5,9\na,x,4,8\na,y,3,1\nb,y,3,1\n",
            "valid.csv": header + "a,z,1,1\n",
        }
    )
    assert list_split_rows(loaded) == ([("a", "x", 2)], [("a", "y", 3), ("b", "y", 3)])
    fragments = ("not read: valid.csv.", "latest: 2.", "in train too: 1.", "not in train: 1.", "Items in")
    assert all(fragment in note for note, fragment in zip(loaded.notes, fragments, strict=True))


@pytest.mark.parametrize(
    "names", [("ratings.csv", "movies.csv", "other.csv"), ("dump.txt", "README", "labels.txt")]
)
def test_read_path_selects_ratings_file_by_name(write_and_read, names):
    loaded = write_and_read({name: f"{name},1\n{name},2\n" for name in names})
    assert loaded.interactions.user_ids == names[:1]
    assert loaded.given_test is None


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ((), "no data files"),
        (("a.csv", "b.csv"), "a.csv, b.csv"),
        (("a.train", "b.train", "a.test"), "one train and one test file"),
    ],
)
def test_read_path_rejects_ambiguous_directory(write_and_read, names, message):
    with pytest.raises(InputError, match=message):
        write_and_read(dict.fromkeys(names, "1,2\n"))


def test_column_that_only_test_file_has_applies_to_its_rows(write_and_read):
    test_text = "user,item,event,label\na,y,view,1\na,y,buy,1\na,z,view,0\n"
    loaded = write_and_read({"train.csv": "user,item\na,x\n", "test.csv": test_text})
    assert list_split_rows(loaded) == ([("a", "x", 1)], [("a", "y", 1)])


def test_negatives_of_user_without_remaining_rows_are_ignored(write_and_read):
    files = NCF_FILES | {"x.test.rating": "0\t2\t1\n1\t10\t4\n"}
    assert write_and_read(files, missing_rating=4).given_negatives.tolist() == [[4, -1]]
