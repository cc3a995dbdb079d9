"""Reading of Parquet, JSON Lines, DataFrames and sparse matrices, and the columns and scale options."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import recbench
import support
from recbench import InputError, Scale
from recbench.data.reading import read_path, read_table

FRAME = pd.DataFrame(
    {
        "Stars": [4.5, 0, 3, 1],
        "review": ["a", "b", "c", "d"],
        "userId": ["Zoë", "NA", "Zoë", "NA"],
        "movie_id": ["007", "7", "10", "007"],
        "date": pd.to_datetime([300, 100, 200, 400], unit="s"),
    }
)
ROWS = [("NA", "007", 1), ("NA", "7", 0), ("Zoë", "007", 4.5), ("Zoë", "10", 3)]


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_partitioned_parquet(frame):
    frame.to_parquet("export.parquet", partition_cols=["review"])
    return read_path("export.parquet")


READERS = {
    "frame": read_table,
    "indexed": lambda frame: read_table(frame.set_index(["userId", "movie_id"])),
    "categories": lambda frame: read_table(frame.astype({"userId": pd.CategoricalDtype(["Zoë", "x", "NA"])})),
    "nullable": lambda frame: read_table(frame.convert_dtypes()),
    "arrow": lambda frame: read_table(frame.convert_dtypes(dtype_backend="pyarrow")),
    "text": lambda frame: read_table(frame.astype(str)),
    "time zone": lambda frame: read_table(
        frame.assign(date=frame.date.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    ),
    "parquet": lambda frame: frame.to_parquet("r.parquet") or read_path("r.parquet"),
    "partitioned parquet": read_partitioned_parquet,
    "json lines": lambda frame: (
        frame.to_json("r.jsonl.gz", orient="records", lines=True, date_format="iso")
        or read_path("r.jsonl.gz")
    ),
}


@pytest.mark.parametrize("format_name", READERS)
def test_all_formats_yield_same_interactions(format_name):
    frame = FRAME.copy()
    data = READERS[format_name](frame).interactions
    assert support.list_rows(data) == ROWS
    assert data.timestamps.tolist() == [400, 100, 300, 200]
    assert (data.user_ids, data.scale) == (("NA", "Zoë"), Scale(0, 4.5, 0.5))
    assert frame.equals(FRAME)


def test_numeric_ids_are_formatted_as_in_csv(write_file):
    large_id = 2**60 + 1
    frame = pd.DataFrame(
        {"user": [1.0, 2.0], "item": [large_id, large_id + 1], "rating": np.float32([0.1, 0.3])}
    )
    assert support.list_rows(read_table(frame).interactions) == [
        ("1", str(large_id), 0.1),
        ("2", str(large_id + 1), 0.3),
    ]
    mixed_types_path = write_file(
        '{"user": 7, "item": "007"}\n\n{"item": 7, "user": "7", "more": [1]}\n', "r.json"
    )
    assert support.list_rows(read_path(mixed_types_path).interactions) == [("7", "007", 1), ("7", "7", 1)]


@pytest.mark.parametrize(
    "late_id", ["007", "+7", "-0", "7.5", "7e0", "x", "True", "99999999999999999999", '"007"']
)
def test_read_path_keeps_noncanonical_id_after_numeric_sample(write_file, late_id):
    numeric_rows = "".join(f"{row},{row % 9},3\n" for row in range(300))
    assert read_path(write_file(f"{numeric_rows}1,{late_id},3\n", "r.csv")).interactions.n_items == 10


@pytest.mark.slow
def test_read_path_handles_file_that_pandas_parses_in_chunks():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        rng.integers([10**6, 50, 5, 10**9], size=(400_000, 4)), columns=["user", "item", "rating", "time"]
    )
    frame.to_csv("r.csv", index=False)
    with Path("r.csv").open("a") as stream:
        stream.write("0x,1,2,3\n")
    latest = frame.sort_values("time", kind="stable").groupby(["user", "item"]).rating.last()
    expected = {(str(user), str(item), rating) for (user, item), rating in latest.items()} | {("0x", "1", 2)}
    assert set(support.list_rows(read_path("r.csv").interactions)) == expected


def test_read_table_preserves_matrix_shape_and_explicit_zeros():
    matrix = sp.coo_matrix(([5, 0, 2, 3], ([0, 0, 2, 2], [11, 1, 1, 1])), shape=(4, 13))
    loaded = read_table(matrix)
    assert support.list_rows(loaded.interactions) == [("0", "1", 0), ("0", "11", 5), ("2", "1", 3)]
    assert loaded.interactions.matrix.shape == (4, 13)
    assert "duplicate" in loaded.notes[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.assign(Stars=[1, 2, None, 3]), "row 2: the rating is missing"),
        (FRAME.assign(Stars=[1, np.inf, 2, 3]), "row 1: the rating 'inf'"),
        (FRAME.assign(userId=[1, 2, 3, None]).set_axis(list("abcd")), "row d: the user is missing"),
        (FRAME.assign(userId=[1.0, 2.0**60, 3, 4]), "row 1: .*too large for a float"),
        (FRAME.assign(movie_id=[1, [2, 3], 4, 5]), "row 1: .*several values"),
        (FRAME.assign(movie_id=["1", "9.78031E+12", "2", "3"]), "row 1: .*spreadsheet has rounded"),
        (FRAME.assign(date=[None, *FRAME.date[1:]]), "row 0: the timestamp is missing"),
        (FRAME[:0], "no rows"),
        (pd.DataFrame([[1, 2, 3]]), "no standard names"),
        (pd.DataFrame(), "no standard names"),
        (np.ones((3, 3)), "sparse matrix"),
        (sp.csr_array([[1, np.nan]]), r"entry \(0, 1\): the rating is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_table_reports_cause_and_row_for_invalid_data(data, message):
    with pytest.raises(InputError, match=message):
        read_table(data)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.jsonl", '{"user": 1, "item": 2}\n\n{"user": 1, "item"', "line 3: .*JSON object"),
        ("r.jsonl", '{"user": 1, "item": 2}\n\n{"user": 1}', "line 3: the item is missing"),
        ("r.jsonl", '// export\n{"user":1,"item":2}\n{"user":1,"item":3}', "line 1: .*JSON object"),
        ("r.json", '{\n "user": 1\n}', "line 1: .*JSON Lines"),
        ("r.parquet", "user,item\n1,2\n", "as Parquet"),
    ],
)
def test_read_path_rejects_malformed_json_lines_and_parquet(write_file, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_path(write_file(text, name))


@pytest.mark.parametrize("columns", ["who,what,how", "1+2+3", "item=what,user=who,rating=how", "who+2+how"])
def test_read_table_applies_columns_option(columns):
    frame = pd.DataFrame({"who": ["a"], "what": ["b"], "how": [4]})
    assert support.list_rows(read_table(frame, columns=columns).interactions) == [("a", "b", 4)]


def test_columns_option_by_role_detects_remaining_roles(cli):
    FRAME.rename(columns={"Stars": "Note"}).to_csv("r.csv", index=False)
    (row,) = json.loads(cli("data r.csv --columns rating=Note --format json").stdout)
    assert (row["dataset"], row["rating_max"], row["timestamps"]) == ("r.csv:columns=rating=Note", 4.5, True)
    assert not read_table(FRAME, columns="rating=_").interactions.has_ratings


@pytest.mark.parametrize(
    ("scale_option", "scale"),
    [("0..5", Scale(0, 5, 0.5)), ("-10 to 10/0.25", Scale(-10, 10, 0.25)), ("0-10", Scale(0, 10, 0.5))],
)
def test_read_table_applies_scale_option(scale_option, scale):
    assert read_table(FRAME, scale=scale_option).interactions.scale == scale


@pytest.mark.parametrize(
    ("scale_option", "message"),
    [
        ("1..5", "line 3: the rating 0 is not on"),
        ("0..5/1", "line 2: the rating 4.5"),
        ("5..1", "Cannot read"),
        ("0..5/2", "Cannot read"),
    ],
)
def test_read_path_rejects_invalid_or_mismatched_scale(scale_option, message):
    FRAME.to_csv("r.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_path("r.csv", scale=scale_option)


@pytest.mark.slow
def test_in_memory_datasets_run_in_workers_with_distinct_labels(run):
    matrix = recbench.load_split(support.SMALL_DATASET).train.matrix
    frame = pd.DataFrame(
        dict(zip(("user", "item"), matrix.tocoo().coords, strict=True)) | {"rating": matrix.data}
    )
    modified_frame = frame.copy()
    modified_frame.loc[len(modified_frame) // 2, "rating"] += 1
    table = run(datasets=[frame, modified_frame], jobs=1)
    assert table.status.tolist() == ["ok", "ok"]
    assert table.dataset.nunique() == 2
    accuracy = recbench.evaluate([frame, matrix], "popularity")
    assert accuracy["hr@10"][0] == accuracy["hr@10"][1]


def test_named_index_does_not_shift_column_positions():
    frame = pd.DataFrame({"who": ["a"], "what": ["b"], 0: [4]}).rename_axis("day")
    assert support.list_rows(read_table(frame, columns="1,2,3").interactions) == [("a", "b", 4)]


def test_parquet_partition_keys_are_read_as_text():
    FRAME.to_parquet("r.parquet", partition_cols=["movie_id"])
    assert support.list_rows(read_path("r.parquet").interactions) == ROWS


def test_read_path_skips_unrecognized_header_when_columns_are_positions(write_file):
    loaded = read_path(write_file("Kunde;ISBN13\n1;2\n1;3\n2;2\n", "r.csv"), columns="1,2")
    assert loaded.interactions.user_ids == ("1", "2")
    assert "read as a header" in loaded.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '{"user": 1, "item": 2}\n' * 300 + '{"user": 1, "item": 3, "rating": 5}',
            "line 1: the rating is missing",
        ),
        (
            'user\titem\ttext\trating\n1\t1\t"Great\t5\n1\t2\tok\t4\n1\t3\t12"\t1\n',
            "line 2: a quotation mark",
        ),
        ("user,item,date\n1,1,31012023\n1,2,01022024\n", "year last"),
        ("user,item,date\n1,1,12.2023\n1,2,01.2024\n", "year last"),
    ],
    ids=range(4),
)
def test_read_path_rejects_input_that_could_be_silently_misread(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_path(write_file(text, "r.txt"))
