"""Formats and conventions of ordinary exports. Each is read correctly, or rejected with its remedy."""

import json
import shutil
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

import recbench
import support
from recbench import InputError, Scale
from recbench.data.reading import read_path, read_table

ROWS = [("1", "1", 5), ("1", "3", 2), ("2", "2", 4), ("2", "3", 1)]
FRAME = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
CSV_TEXT = FRAME.to_csv(index=False)
BODY = CSV_TEXT.partition("\n")[2]


def read_rows_of(path, **options):
    return support.list_rows(read_path(path, **options).interactions)


def write_workbook(path, rows_by_sheet):
    """Write a minimal .xlsx file."""

    def format_cell(value):
        is_text = isinstance(value, str)
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"

    namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    sheets = relations = ""
    with zipfile.ZipFile(path, "w") as archive:
        for index, (name, rows) in enumerate(rows_by_sheet.items(), 1):
            sheets += f'<sheet name="{name}" sheetId="{index}" r:id="r{index}"/>'
            relations += (
                f'<Relationship Id="r{index}" Type="{namespace}/worksheet" Target="worksheets/{index}.xml"/>'
            )
            cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/worksheets/{index}.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
            )
        archive.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{namespace}"><sheets>{sheets}</sheets></workbook>'
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{relations}</Relationships>")
        archive.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Id="r" Type="{namespace}/officeDocument" '
            'Target="xl/workbook.xml"/></Relationships>',
        )
    return path


def test_ids_written_as_floats_equal_integer_ids_across_files(write_file, tmp_path):
    write_file("user,item,rating\n1.0,1.0,5\n1,3,2\n2.00,2,4\n", "train.csv")
    write_file("user,item,rating\n2.0,3.0,1\n", "test.csv")
    assert read_rows_of(tmp_path) == ROWS


def test_ids_written_by_savetxt_equal_integer_ids(write_file, tmp_path):
    write_file("user,item,rating\n1,1,5\n1,3,2\n2,2,4\n", "train.csv")
    np.savetxt(tmp_path / "test.csv", [[2, 3, 1]])
    assert read_rows_of(tmp_path) == ROWS


def test_full_width_digits_equal_ascii_digits(write_file):
    assert read_rows_of(write_file(CSV_TEXT.replace("1,1", "\N{FULLWIDTH DIGIT ONE},1"))) == ROWS


def test_decimal_codes_stay_distinct_ids(write_file):
    assert read_path(write_file("a,1\na,1.0\na,1.1\na,1.10\n")).interactions.n_items == 4


def test_id_with_three_zero_decimals_beside_its_integer_is_ambiguous(write_file, tmp_path):
    write_file("user,item\n1.000,1\n2,1\n", "train.csv")
    write_file("user,item\n1,2\n", "test.csv")
    with pytest.raises(InputError, match=r"user ids 1\.000 and 1 may be the same"):
        read_path(tmp_path)
    loaded = read_path(write_file("user,item\n1.000,1\n1,1\n1.001,1\n"))
    assert loaded.interactions.n_users == 3
    assert "1.000 and 1" in loaded.notes[-1]


def test_id_in_exponent_notation_is_rejected(write_file):
    with pytest.raises(InputError, match=r"line 3: .*spreadsheet.*'2E\+00'"):
        read_path(write_file("user,item\n2,1\n2E+00,2\n"))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("user,item,rating,comment\n1,2,4,\n1,4,1,5,\n", 3),
        ('user,item,rating,comment,tag\n1,2,4,"a, b",\n1,4,1,5,,\n', 3),
        ("user,item,rating,comment\n1,2,4,0,\n1,4,1,5,\n", 2),
        ("user,item,rating,comment\n1,2,4\n1,4,1,5\n", 3),
        ("user,item,rating,comment\n" + "1,2,4,\n" * 300 + "1,4,1,5,\n", 302),
        ("user,item,rating,comment\n1,2,4,2,\n1,4,1,7,\n", 2),
        ("user,item,rating,timestamp,comment\n1,2,4,1600000000\n1,4,1,5,1600000001\n", 3),
    ],
    ids=["one row", "quotes", "every row", "short rows", "after the sample", "tenths", "timestamp"],
)
def test_read_path_rejects_decimal_comma_before_unused_column(write_file, text, line):
    with pytest.raises(InputError, match=f"line {line}: .*decimal comma"):
        read_path(write_file(text))


def test_read_path_accepts_trailing_separators_after_unused_column(write_file):
    assert read_rows_of(write_file("user,item,rating,comment\n\n" + BODY.replace("\n", ',"a,b",\n'))) == ROWS


@pytest.mark.parametrize(
    ("ratings", "options", "scale"),
    [
        ([-1, 1], {}, Scale(-1, 1, 2)),
        ([-1, 1], {"scale": "-1..1"}, Scale(-1, 1, 2)),
        ([20, 40, 60, 80, 100], {}, Scale(20, 100, 20)),
        ([1, 3, 7], {}, Scale(1, 7, 1)),
        ([5], {"scale": "1..5"}, Scale(1, 5, 1)),
    ],
)
def test_equally_spaced_ratings_set_step(ratings, options, scale):
    frame = pd.DataFrame({"user": 1, "item": range(len(ratings)), "rating": ratings})
    assert read_table(frame, **options).interactions.scale == scale


@pytest.mark.parametrize(
    "template", ["170000000000000000{}", "1700000000.00000000{}", "2023-11-14T22:13:20.00000000{}Z"]
)
@pytest.mark.parametrize("line_end", ["\n", "\n\n"])
def test_timestamps_one_nanosecond_apart_keep_their_order(write_file, template, line_end):
    rows = [("x", 5, 2), ("x", 1, 1), ("y", 4, 4), ("z", 3, 3)]
    body = "".join(f"a,{item},{rating},{template.format(time)}{line_end}" for item, rating, time in rows)
    data = read_path(write_file("user,item,rating,timestamp\n" + body)).interactions
    assert data.ratings.tolist() == [5, 4, 3]
    assert data.timestamps[0] < data.timestamps[2] < data.timestamps[1]


@pytest.mark.parametrize(
    ("name", "labels"),
    [("label:float", [1, 0, 0, 1]), ("is_click", [True, False, False, True]), ("liked", [1, -1, -1, 1])],
)
def test_only_rows_with_positive_label_are_interactions(write_file, name, labels):
    frame = FRAME[["user", "item"]].assign(**{name: labels})
    for loaded in (read_table(frame), read_path(write_file(frame.to_csv(index=False)))):
        assert support.list_rows(loaded.interactions) == [("1", "1", 1), ("2", "3", 1)]
        assert loaded.interactions.n_items == 3


def test_binary_column_with_unknown_name_needs_role():
    frame = FRAME[["user", "item"]].assign(y=[1, 0, 0, 1])
    with pytest.raises(InputError, match=r"columns=label=y\..*columns=label=_"):
        read_table(frame)
    assert len(read_table(frame, columns="label=y").interactions) == 2
    assert len(read_table(frame, columns="label=_").interactions) == 4


def test_label_beside_ratings_drops_no_rows():
    frame = FRAME.assign(label=[0, 1, 0, 1])
    assert support.list_rows(read_table(frame).interactions) == ROWS
    assert len(read_table(frame, columns="rating=_").interactions) == 4


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json"])
def test_only_other_numeric_column_is_rating(tmp_path, suffix):
    frame = FRAME.rename(columns={"rating": "Hours"}).assign(Title="a", shop_id=3, price=9.5)
    path = tmp_path / f"data.{suffix}"
    getattr(frame, f"to_{suffix}")(path, **({"orient": "records"} if suffix == "json" else {"index": False}))
    assert read_rows_of(path) == ROWS


def test_several_numeric_columns_are_listed_as_unused():
    loaded = read_table(FRAME.rename(columns={"rating": "watch_ratio"}).assign(length=7))
    assert not loaded.interactions.has_ratings
    assert "not used: watch_ratio, length. Set columns=" in loaded.notes[0]


@pytest.mark.parametrize(
    ("column", "parameters"),
    [
        ({"x_label": [0, 2, 0, 1]}, ""),
        ({"x_label": [0.0, 2.0, 0.0, 1.0]}, ""),
        ({"Split": ["train", "TEST", "train", "valid"]}, ""),
        ({"part": [0, 2, 0, 1]}, ":columns=split=part"),
    ],
)
def test_split_column_gives_split(write_file, column, parameters):
    split = recbench.load_split(f"{write_file(FRAME.assign(**column).to_csv(index=False))}{parameters}")
    assert (support.list_rows(split.train), support.list_rows(split.test)) == ([ROWS[0], ROWS[2]], [ROWS[1]])


def test_split_column_with_unknown_codes_is_noted():
    loaded = read_table(FRAME.assign(split=[0, 1, 0, 1]))
    assert loaded.given_test is None
    assert "columns=split=split" in loaded.notes[0]


@pytest.mark.parametrize("marker", [-1, 99, -999])
def test_marker_of_unrated_items_must_be_declared(marker):
    frame = FRAME.assign(rating=[5, 2, 4, marker])
    with pytest.raises(InputError, match=f"missing_rating={marker} ") as error:
        read_table(frame)
    assert support.list_rows(read_table(frame, missing_rating=marker, scale="1..5").interactions) == ROWS[:3]
    suggested_scale = str(error.value).split("scale=")[1].split()[0]
    assert marker in read_table(frame, scale=suggested_scale).interactions.ratings


def test_note_on_headerless_file_shows_how_to_swap_columns(write_file):
    path = write_file("B001,ANN,5,1600000000\nB002,ANN,3,1600000001\n")
    (note,) = read_path(path).notes
    assert "users such as 'B001' and items such as 'ANN'" in note
    assert read_path(path, columns=note.split("columns=")[1].rstrip(".")).interactions.user_ids == ("ANN",)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("3,-7.87,99,1.5,2.25\n4,4.46,1.2,99,0.5\n", {}),
        ("3,-7.87,99,1.5,2.25\n4,4.46,1.2,99,0.5\n", {"columns": "1+2+3"}),
        ("user,a,b,c,d,e\n1,5,,3,,1\n2,,4,,2,\n", {}),
        ("0 0 5 0 1\n0 3 0 0 2\n", {}),
    ],
)
def test_read_path_rejects_wide_matrix_with_remedy(write_file, text, options):
    with pytest.raises(InputError, match=r"matrix.*one row per rating"):
        read_path(write_file(text), **options)


@pytest.mark.parametrize("separator", ["\t", ","])
def test_unbalanced_quotation_mark_in_attributes_is_text(write_file, tmp_path, separator):
    write_file(CSV_TEXT, "shop.inter")
    write_file('item_id;title\n1;"Quiet\n2;"Heat"\n3;12"\n'.replace(";", separator), "shop.item")
    assert read_path(tmp_path).interactions.item_attributes["title"].tolist() == ['"Quiet', "Heat", '12"']


@pytest.mark.parametrize("header", ["user-id,game-title,value", "user,place,rating", "critic,movie,stars"])
def test_only_remaining_column_holds_other_id(write_file, header):
    assert read_rows_of(write_file(f"{header}\n{BODY}")) == ROWS


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_read_path_reads_json_array(write_file, tmp_path, indent, is_wrapped):
    records = FRAME.to_dict("records")
    write_file(json.dumps({"count": 4, "data": records} if is_wrapped else records, indent=indent), "a.json")
    assert read_rows_of(tmp_path / "a.json") == read_rows_of(tmp_path) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"user": 1, "item": 2}, {"user": 1}]', "object 2: the item is missing"),
        ('[{"user": 1, "item": 2},\n{"user"', "not valid JSON: .*line 2"),
        ('[{"user": 1, "item": 2}, 3]', "an object for each row"),
        ('// export\n[{"user": 1, "item": 2}]', "line 1: expected one JSON object"),
        (FRAME.to_json(), 'orient="records"'),
    ],
)
def test_read_path_rejects_malformed_json_array(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_path(write_file(text, "a.json"))


def test_json_beside_other_data_file_is_ignored(write_file, tmp_path):
    write_file(CSV_TEXT, "dump.csv")
    write_file('{"version": 1}', "ratings_info.json")
    assert read_rows_of(tmp_path) == ROWS


def test_json_named_as_ratings_takes_precedence_over_other_data_file(write_file, tmp_path):
    write_file("1,2\n2,1\n", "friends.csv")
    write_file(FRAME.to_json(orient="records"), "ratings.json")
    assert read_rows_of(tmp_path) == ROWS


def test_read_path_reads_workbook_and_requires_sheet_if_ambiguous(tmp_path):
    rows = [["Export of 2024"], list(FRAME), [1, "007", 4.5], [1, 7, 0]]
    path = write_workbook(tmp_path / "a.xlsx", {"Empty": [], "Ratings": rows})
    assert read_rows_of(path) == [("1", "007", 4.5), ("1", "7", 0)]
    write_workbook(path, {"Read me": [["Notes"]], "Ratings": [list(FRAME), *ROWS]})
    with pytest.raises(InputError, match="Set sheet="):
        read_path(path)
    write_workbook(path, {"Ratings": rows[1:], "Old": [list(FRAME), *ROWS]})
    with pytest.raises(InputError, match=r"\['Ratings', 'Old'\]\. Set sheet="):
        read_path(path)
    assert read_rows_of(path, sheet="Old") == ROWS


def test_text_with_workbook_extension_is_read_as_text(write_file):
    assert read_rows_of(write_file(CSV_TEXT, "export.xls")) == ROWS


def test_read_path_reads_matrix_files_with_their_own_indices(tmp_path):
    matrix = sp.csr_array([[5, 0, 2, 0], [0, 4, 1, 0]])
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix)
    sp.save_npz(tmp_path / "a.npz", matrix)
    assert read_rows_of(tmp_path / "a.mtx") == ROWS
    assert read_path(tmp_path / "a.mtx").interactions.item_ids == ("1", "2", "3", "4")
    npz_data = read_path(tmp_path / "a.npz").interactions
    assert npz_data.content_hash == read_table(matrix).interactions.content_hash


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", b"PK\3\4 truncated", "Cannot read"),
        ("a.npz", b"user,item", "Cannot read"),
        ("a.mtx", b"user,item", "Cannot read"),
        ("a.tar.gz", b"user,item", "Cannot read"),
        ("a.mtx", b"%%MatrixMarket matrix array real general\n1 1\n3\n", "dense"),
        ("a.mtx", b"%%MatrixMarket matrix coordinate real general\n1 99999999999 1\n1 1 3\n", "limit"),
        ("a.mtx", b"%%MatrixMarket matrix coordinate real general\n9 9 99999999999\n1 1 3\n", "limit"),
    ],
)
def test_read_path_rejects_corrupt_or_oversized_file(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_path(write_file(content, name))


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_read_path_reads_archive_as_directory(write_file, tmp_path, monkeypatch, archive_format):
    (tmp_path / "shop").mkdir()
    for name, text in {"ratings.csv": CSV_TEXT, "movies.csv": "item,title\n1,x\n", "README.txt": "?"}.items():
        write_file(text, f"shop/{name}")
    path = shutil.make_archive(tmp_path / "download", archive_format, tmp_path, "shop")
    data = read_path(path).interactions
    assert (support.list_rows(data), data.item_attributes["title"].tolist()) == (ROWS, ["x", "", ""])
    monkeypatch.setattr("recbench.data.compression.MAX_DECOMPRESSED_BYTES", 20)
    with pytest.raises(InputError, match="expansion ratio"):
        read_path(path)


@pytest.mark.parametrize(
    "files",
    [
        {"u1.base": ROWS[:3], "u1.test": ROWS[3:]},
        {"a.part1.inter": ROWS[:3], "a.part2.inter": [("1", "9", 1)], "a.part3.inter": ROWS[3:]},
    ],
    ids=["MovieLens", "RecBole"],
)
def test_read_path_reads_given_split_by_file_names(write_file, tmp_path, files):
    for name, rows in files.items():
        write_file("".join(f"{user}\t{item}\t{rating}\n" for user, item, rating in rows), name)
    split = recbench.load_split(tmp_path)
    assert (support.list_rows(split.train), support.list_rows(split.test)) == (ROWS[:3], ROWS[3:])


def test_complete_ratings_take_precedence_over_fold(write_file, tmp_path):
    for name, text in {"u.data": BODY, "ua.base": "1,1,5\n", "ua.test": "1,3,2\n"}.items():
        write_file(text, name)
    assert read_rows_of(tmp_path) == ROWS


def test_empty_rating_column_of_test_file_counts_as_absent(write_file, tmp_path):
    write_file(CSV_TEXT, "train.csv")
    write_file("user,item,rating\n1,2,\n2,1,\n", "test.csv")
    loaded = read_path(tmp_path)
    assert (len(loaded.interactions), loaded.given_test.sum()) == (6, 2)
    assert "Dropped the ratings" in loaded.notes[-1]


@pytest.mark.parametrize("row", ["3,1,4,", "3,1,NaN,5", "3,,4,5", "NULL,1,4,5", "3,#N/A,4,5"])
def test_skip_incomplete_drops_rows_with_missing_field(write_file, row):
    text = f"user,item,rating,timestamp\n{row}\n" + BODY.replace("\n", ",1600000000.5\n")
    with pytest.raises(InputError, match=r"line 2: .*skip_incomplete=true"):
        read_path(write_file(text))
    assert read_rows_of(write_file(text), skip_incomplete=True) == ROWS
    with pytest.raises(InputError, match="line 7: the rating 'good'"):
        read_path(write_file(text + "4,1,good,5\n"), skip_incomplete=True)


def test_headerless_file_with_withheld_ratings_is_read_as_pairs(write_file):
    data = read_path(write_file("1 7 None 1 None\n1 8 None -1 None\n")).interactions
    assert support.list_rows(data) == [("1", "7", 1), ("1", "8", 1)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "counts"),
    # Users, items and distinct pairs, as the sources publish them.
    list(
        {
            "ml-100k": (943, 1682, 100_000),
            "ml-100k-recbole": (943, 1682, 100_000),
            "ml-1m-ncf": (6040, 3706, 1_000_209),
            "ml-1m-csv": (6040, 3706, 1_000_209),
            "ml-1m-seq": (6040, 3416, 999_611),
            "pinterest-37k": (37_501, 9836, 1_000_154),
            "gowalla": (29_858, 40_981, 1_027_370),
            "yelp-hin": (16_239, 14_284, 198_397),
            "filmtrust": (1508, 2071, 35_497 - 3),
            "movietweetings-100k": (16_554, 10_506, 100_000),
            "book-crossing-excerpt": (4287, 29_248, 39_268),
            "amazon-spammers": (4902, 16_885, 51_346 - 248),
            "lastfm-seq": (1090, 3646, 52_551),
            "amazon-beauty": (22_363, 12_101, 198_502),
            "amazon-automotive": (2928, 1835, 20_473),
            "yelpchi": (38_063, 201, 67_395),
        }.items()
    ),
)
def test_real_dataset_loads_with_published_counts(real_data, name, counts):
    if not (real_data / name).is_dir():
        pytest.skip(f"RECBENCH_DATA has no {name}")
    data = read_path(real_data / name).interactions
    assert (data.n_users, data.n_items, len(data)) == counts


@pytest.mark.slow
def test_publish_hides_sheet_name_unless_arguments_are_included(run, tmp_path):
    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    path = write_workbook(tmp_path / "a.xlsx", {"Confidential": [list(FRAME), *rows]})
    assert run(datasets=f"file:path={path},sheet=Confidential").status.item() == "ok"
    for include in ([], ["arguments"]):
        site = recbench.publish(tmp_path / "out", tmp_path / f"site-{len(include)}", include=include).parent
        contents = [file.read_bytes() for file in site.rglob("*") if file.is_file()]
        assert any(b"Confidential" in content for content in contents) == bool(include)


@pytest.mark.parametrize(("name", "partitions"), [("export", ["rating"]), ("a.parquet.gzip", None)])
def test_read_path_recognises_parquet_as_pandas_names_it(tmp_path, name, partitions):
    FRAME.to_parquet(tmp_path / name, partition_cols=partitions)
    assert read_rows_of(tmp_path / name) == ROWS


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_long_integer_ids_beside_nulls_stay_exact(tmp_path, name):
    frame = pd.DataFrame({"user": pd.array([2**62, 2**62 + 1, None], "Int64"), "item": 1})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    loaded = read_path(tmp_path / name, skip_incomplete=True)
    assert loaded.interactions.user_ids == (str(2**62), str(2**62 + 1))


def test_decimal_ids_are_integers(tmp_path):
    users = [Decimal("0E-10"), Decimal("7.0000000000")]
    pd.DataFrame({"user": users, "item": 1}).to_parquet(tmp_path / "a.parquet")
    assert read_path(tmp_path / "a.parquet").interactions.user_ids == ("0", "7")


def test_padding_of_sparse_blocks_is_not_read_as_ratings(tmp_path):
    sp.save_npz(tmp_path / "a.npz", sp.bsr_array(np.array([[4, 0], [0, 5]]), blocksize=(2, 2)))
    assert read_rows_of(tmp_path / "a.npz") == [("0", "0", 4), ("1", "1", 5)]


@pytest.mark.parametrize(("text", "layout"), [("1: 5 6\n2: 7\n", "auto"), ("1:5,6\n2:7\n", "sequences")])
def test_colon_after_user_of_sequence_line_is_separator(write_file, text, layout):
    assert read_rows_of(write_file(text), layout=layout) == [("1", "5", 1), ("1", "6", 1), ("2", "7", 1)]


def test_python_literals_are_not_read_as_delimited_text(write_file):
    with pytest.raises(InputError, match="line 1: expected one JSON object"):
        read_path(write_file("{'user': 1, 'item': 2}\n{'user': 1, 'item': 3}\n"))


def test_json_lines_are_located_and_keys_found_beyond_first_batch(write_file):
    text = '{"user": 1, "item": 2}\n\n' * 2000
    with pytest.raises(InputError, match="line 4001: expected one JSON object"):
        read_path(write_file(text + '{"user": 1, "item": 2}, {"user": 1, "item": 3}\n'))
    loaded = read_path(write_file(text + '{"user": 7, "item": 3, "rating": 4}\n'), skip_incomplete=True)
    assert support.list_rows(loaded.interactions) == [("7", "3", 4)]
