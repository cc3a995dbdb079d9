"""Reading of delimited text files."""

import bz2
import gzip
import lzma
import zipfile
from datetime import UTC, datetime

import numpy as np
import pytest

from recbench import InputError, Scale
from recbench.data.reading import read_path, read_rows

ROWS = [("Zoë", "007", 4.5, 1700000300), ("NA", "7", 0, 1700000100), ("Zoë", "10", 3, 1700000200)]
EXPECTED = {(user, item): (rating, timestamp) for user, item, rating, timestamp in ROWS}
HEADER = "user,item,rating,timestamp\n"
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
CSV_TEXT = HEADER + BODY
ROWS_BEYOND_SAMPLE = "".join(f"{row},{row},3\n" for row in range(300))


def get_entries(loaded):
    data = loaded.interactions
    timestamps = [None] * len(data) if data.timestamps is None else data.timestamps
    return {
        (data.user_ids[user], data.item_ids[item]): (rating, timestamp)
        for user, item, rating, timestamp in zip(
            data.users, data.items, data.ratings, timestamps, strict=True
        )
    }


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "   ", "::", "|", " , ", ", "])
@pytest.mark.parametrize("text", [CSV_TEXT, BODY])
def test_read_path_detects_separator_with_and_without_header(write_file, separator, text):
    assert get_entries(read_path(write_file(text.replace(",", separator)))) == EXPECTED


EXPORT_VARIANTS = {
    "bom": CSV_TEXT.encode("utf-8-sig"),
    "bom, no header": BODY.encode("utf-8-sig"),
    "utf-16": CSV_TEXT.encode("utf-16"),
    "latin-1": CSV_TEXT.encode("latin-1"),
    "crlf": CSV_TEXT.replace("\n", "\r\n"),
    "cr": CSV_TEXT.replace("\n", "\r"),
    "no last newline": CSV_TEXT.strip(),
    "blank rows": "\n\n" + CSV_TEXT.replace("\n", "\n\n,,,\n  \n"),
    "quotes": '"' + CSV_TEXT.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "title": "Ratings, exported 2024\nsep=,\n\n" + CSV_TEXT,
    "title, no header": "User item ratings\n# a, b\n" + BODY,
    "trailing separators": HEADER + BODY.replace("\n", ",\n"),
    "empty first column": "".join("," + line for line in BODY.splitlines(True)),
    "decimal commas": BODY.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": BODY.replace(",", " ").replace(".", ",").replace(" 3 ", " 3,0 "),
    "quoted decimal commas": CSV_TEXT.replace("4.5", '"4,5"'),
    "recbole": ("user_id:token,item_id:token,rating:float,timestamp:float\n" + BODY).replace(",", "\t"),
    "other names and order": ",Time,Movie ID,Stars,review,userId\n"
    + "".join(f'0,{t},{i},{r},"so,\nso",{u}\n' for u, i, r, t in ROWS),
    "timestamp before rating": "".join(f"{u},{i},{t},{r}\n" for u, i, r, t in ROWS),
}


@pytest.mark.parametrize("variant", EXPORT_VARIANTS)
def test_read_path_accepts_export_variants(write_file, variant):
    assert get_entries(read_path(write_file(EXPORT_VARIANTS[variant]))) == EXPECTED


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_read_path_decompresses_and_rejects_truncated_archive(write_file, suffix, module):
    compressed = module.compress(CSV_TEXT.encode())
    assert get_entries(read_path(write_file(compressed, f"r.csv.{suffix}"))) == EXPECTED
    with pytest.raises(InputError, match="Cannot read"):
        read_path(write_file(compressed[:-9], f"r.csv.{suffix}"))


def test_read_path_requires_one_ratings_file_in_zip(tmp_path):
    path = tmp_path / "r.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("r.csv", CSV_TEXT)
    assert get_entries(read_path(path)) == EXPECTED
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", CSV_TEXT)
    with pytest.raises(InputError, match=r"r\.zip\. It holds other\.csv, r\.csv"):
        read_path(path)


def test_read_path_indexes_text_ids_in_natural_order_for_any_row_order(write_file):
    lines = ["u10,007", "u2,7", "u2,1e3", "u1,1000", "u1,20", "u10,7.5"]
    forward, backward = (read_path(write_file("\n".join(rows))).interactions for rows in (lines, lines[::-1]))
    assert forward.user_ids == backward.user_ids == ("u1", "u2", "u10")
    assert forward.item_ids == backward.item_ids == ("1e3", "007", "7", "7.5", "20", "1000")
    assert forward.fingerprint == backward.fingerprint
    assert forward.scale == Scale(1, 1)
    assert forward.ratings.tolist() == [1] * 6


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_read_path_keeps_spaces_in_ids(write_file, separator):
    loaded = read_path(write_file(f"ann lee{separator}big fish 2\nbo ek{separator}red sun 3\n"))
    assert set(get_entries(loaded)) == {("ann lee", "big fish 2"), ("bo ek", "red sun 3")}


def test_read_path_does_not_treat_row_with_number_as_header(write_file):
    assert len(read_path(write_file("ann,time,4\nmember,book,5\n")).interactions) == 2


def test_read_path_keeps_ids_with_invalid_utf8_distinct(write_file):
    loaded = read_path(write_file(b"a\xe9,1\na\xe8,1\na\x81,1\na\x8d,1\n"))
    assert loaded.interactions.n_users == 4
    assert "not UTF-8" in loaded.notes[0]


def test_read_path_notes_ids_that_differ_in_case_or_padding(write_file):
    loaded = read_path(write_file("user,item\nann,a \nAnn,a\n"))
    assert (loaded.interactions.n_users, loaded.interactions.n_items) == (2, 1)
    assert "kept distinct" in loaded.notes[0]
    assert "count as one" in loaded.notes[1]


def test_read_path_applies_encoding_option(write_file):
    path = write_file("1,a\nЮля,b\n".encode("cp1251"))
    assert "Юля" in read_path(path, encoding="cp1251").interactions.user_ids
    with pytest.raises(InputError, match=r"line 2: .*encoding=utf-8"):
        read_path(path, encoding="utf-8")


def test_read_path_keeps_latest_then_last_duplicate(write_file):
    rng = np.random.default_rng(0)
    rows = rng.integers([9, 9, 6, 4], size=(400, 4)).tolist()
    text = HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows)
    latest = {(str(u), str(i)): (r, t) for u, i, r, t in sorted(rows, key=lambda row: row[3])}
    loaded = read_path(write_file(text))
    assert get_entries(loaded) == latest
    assert str(400 - len(latest)) in loaded.notes[-1]
    last = {(str(u), str(i)): (r, None) for u, i, r, _ in rows}
    assert get_entries(read_path(write_file(text), columns="user+item+rating")) == last


@pytest.mark.parametrize("timestamp", ["1700000000", "1700000000123", "2023-11-14", "14 Nov 2023"])
def test_read_path_detects_timestamps_in_third_column(write_file, timestamp):
    data = read_path(write_file(f"1,2,{timestamp}\n1,3,{timestamp}\n")).interactions
    assert not data.has_ratings
    assert data.timestamps[0] > 1.6e9


DATES = [datetime(2023, 5, 2, 9, 30, tzinfo=UTC), datetime(2023, 12, 25, 18, 5, tzinfo=UTC)]


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"],
)
def test_read_path_infers_date_format(write_file, date_format):
    text = "user,item,date\n" + "".join(f"1,{item},{date:{date_format}}\n" for item, date in enumerate(DATES))
    assert read_path(write_file(text)).interactions.timestamps.tolist() == [
        date.timestamp() for date in DATES
    ]


def test_read_path_converts_time_zones_to_utc(write_file):
    text = "user,item,date\n1,1,1970-01-01T03:00+02:00\n1,2,1970-01-01 02:00\n"
    assert read_path(write_file(text)).interactions.timestamps.tolist() == [3600, 7200]


def test_read_path_requires_date_format_for_ambiguous_dates(write_file):
    path = write_file("user,item,date\n1,1,01/01/1970\n1,2,02/01/1970\n")
    with pytest.raises(InputError, match=r"line 3: .*day or the month.*date_format"):
        read_path(path)
    assert read_path(path, date_format="%d/%m/%Y").interactions.timestamps.tolist() == [0, 86400]


def test_read_path_selects_columns_by_name_or_position(write_file):
    assert (
        get_entries(read_path(write_file("who,what,how,when\n" + BODY), columns="who+what+how+when"))
        == EXPECTED
    )
    swapped = get_entries(read_path(write_file(BODY), columns="2+1+_+4"))
    assert swapped == {(item, user): (1, timestamp) for user, item, _, timestamp in ROWS}


def test_read_path_notes_unused_columns(write_file):
    assert "not used: Titel" in read_path(write_file("user,item,Titel\n1,2,Heat\n")).notes[0]


@pytest.mark.parametrize("suffix", ["", "  \n"], ids=["regular rows", "irregular rows"])
def test_read_path_parses_quotes_and_locates_errors_with_either_parser(write_file, suffix):
    text = 'user,item,rating\n"a,b","x""y""",1\n\nc,12",2\nd,e,3\n'
    assert set(get_entries(read_path(write_file(text + suffix)))) == {
        ("a,b", 'x"y"'),
        ("c", '12"'),
        ("d", "e"),
    }
    with pytest.raises(InputError, match="line 6: the rating 'bad'"):
        read_path(write_file(f"{text}f,g,bad\n{suffix}"))


def test_read_path_accepts_trailing_separator_after_sample(write_file):
    assert len(read_path(write_file(ROWS_BEYOND_SAMPLE + "a,b,3,\n")).interactions) == 301


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (",,\n,,\n", "one column|empty fields"),
        ("1\n2\n", "line 1: found one column"),
        (b"PK\3\4\0\0", "not plain text"),
        ("[[1, 2], [1, 3]]\n", "nested lists"),
        ("Title\n\n" + CSV_TEXT + "\na,b,good,1\n", "line 8: the rating 'good' is not a number"),
        ('user,item,rating,text\n1,2,3,"a\nb"\n1,3,nan,c\n', "line 4: the rating 'nan'"),
        (CSV_TEXT + "a,b,1e999,1\n", "line 5: the rating"),
        (CSV_TEXT + "a,b,,1\n", "line 5: the rating is missing"),
        (CSV_TEXT + "a,b,1\n", "line 5: the timestamp is missing"),
        (CSV_TEXT + "a,b,1,inf\n", "line 5: the timestamp 'inf'"),
        (CSV_TEXT + "a,b,1,soon\n", "line 5: the timestamp 'soon'"),
        (CSV_TEXT + ",b,1,1\n", "line 5: the user is missing"),
        (CSV_TEXT + "Total,,7.5,\n", "line 5: the item is missing"),
        ("user,item,rating\n1,2,3,5\n", "line 2: .*more fields"),
        ("1,2,3,5\n1,3,4,0\n", "line 1: .*decimal comma"),
        (ROWS_BEYOND_SAMPLE + "a,b,3,5\n", "line 301: .*more fields"),
        (ROWS_BEYOND_SAMPLE + "a,b,3,5,6,7\n", "line 301: .*more fields"),
        (ROWS_BEYOND_SAMPLE + 'a,"b,3\n' + ROWS_BEYOND_SAMPLE, "line 301: a quotation mark"),
        ('user,item,text\n1,2,"so\n1,3,fine\n1,4,"good" one\n', "line 2: a quotation mark"),
        ('"user","item"\n"1","23"\n"4","5', "line 3: a quotation mark"),
        (CSV_TEXT + "a,b,0x1,1\n", "line 5: the rating '0x1'"),
        ('user,item\n1,"2\n3"\n', "line 2: the item has a line break"),
        ("user;item;plays\n1;2;12\n1;3;1,234\n", "line 3: .*thousands"),
        ("user;item;plays\n1;2;12\n1;3;1.234\n", "line 3: .*thousands"),
        ("user;item;rating\n1;2;1.5\n1;3;2,5\n", "line 3: .*one decimal mark"),
        ("user,item,date\n1,1,25/01/2020\n1,2,01/25/2020\n", "line [23]: .*all rows share"),
        ("user,item,date\n1,1,-020-01-02\n1,2,never\n", "line [23]: the timestamp"),
        ("who,what\n1,2\n", "no standard names for the user and the item.*columns="),
        ("user,thing,other\nann,pen,ink\n", "no standard names for the item"),
        ("user,item,item\n1,2,3\n", "two columns are called"),
        ("user,item\n1,2\nuser,item\n", "line 3: the header appears again"),
        ("0 1 2 3 4 5\n1 2 3 4 5 6\n", "layout=sequences"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_read_path_reports_cause_and_line_for_malformed_file(write_file, content, message):
    with pytest.raises(InputError, match=rf"ratings\.csv.*({message})"):
        read_path(write_file(content))


@pytest.mark.parametrize(
    "options",
    [
        *({"columns": columns} for columns in ("1", "1+1", "0+1", "1+9", "user+1", "who+item")),
        {"separator": "dash"},
        {"encoding": "martian"},
        {"date_format": "%Q"},
    ],
    ids=str,
)
def test_read_path_rejects_invalid_option(write_file, options):
    with pytest.raises(InputError, match=next(iter(options))):
        read_path(write_file(CSV_TEXT), **options)


def test_read_path_rejects_missing_file(tmp_path):
    with pytest.raises(InputError, match="no file or directory"):
        read_path(tmp_path / "absent.csv")


def test_read_rows_preserves_order_duplicates_and_precision(write_file):
    rows = read_rows(write_file(f"user,item,rating\nb,007,{10 / 3}\na,7,0\nb,007,2\n"))
    assert rows.to_dict("list") == {
        "user": ["b", "a", "b"],
        "item": ["007", "7", "007"],
        "rating": [10 / 3, 0, 2],
    }
