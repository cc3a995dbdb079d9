"""The Arrow-based CSV parser agrees with Python's `csv` module."""

import csv
import io
import random

import pandas as pd
import pytest

from recbench import InputError
from recbench.data.reading import csv_parser, read_rows

FIELDS = ["", "1", "ab", '"a,b"', '"a\nb"', '"a ""b"", c"', '""', '12"', ' "a,b"', '"a"b', " 7", '"open']


@pytest.mark.parametrize("delimiter", [",", "\t", " ", "|"])
def test_parse_columns_matches_csv_module(delimiter):
    rng = random.Random(0)
    for _ in range(150):
        fields, widths = rng.sample(FIELDS, 3), rng.choice([[3], [1, 2, 3, 4]])
        lines = [",".join(rng.choices(fields, k=rng.choice(widths))) for _ in range(rng.randint(1, 5))]
        text = "\n".join(lines).replace(",", delimiter) + "\n"
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
        frame, _ = csv_parser.parse_columns("file", f"header\n{text}".encode(), 7, delimiter, 2)
        expected = [[field.strip() for field in row] + [""] * (frame.shape[1] - len(row)) for row in rows]
        assert [[field.strip() for field in row] for row in frame.to_numpy()] == expected, text


def test_parse_columns_counts_unquoted_fields():
    _, field_counts = csv_parser.parse_columns("file", b'a,"b,\nc"\nd\ne,,"f""",g', 0, ",", 2)
    assert field_counts.tolist() == [2, 1, 4]


@pytest.mark.parametrize("last_field", [",", ""], ids=["regular rows", "ragged rows"])
def test_read_rows_parses_multi_line_fields_across_blocks(write_file, monkeypatch, last_field):
    monkeypatch.setattr(csv_parser, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(csv_parser, "_MIN_BYTES_FOR_THREADS", 0)
    text = "user,item,rating,review\n" + "".join(
        f'{row},a,4,"one\n\ntwo, ""three"""\n{row},b,2{last_field}\n' for row in range(300)
    )
    expected = pd.read_csv(io.StringIO(text), dtype={"user": str, "rating": float}).drop(columns="review")
    pd.testing.assert_frame_equal(read_rows(write_file(text)), expected)
    with pytest.raises(InputError, match="line 1202: the rating 'bad'"):
        read_rows(write_file(text + "1,c,bad,\n"))


def test_read_rows_distinguishes_multi_line_text_from_merged_rows(write_file):
    text = 'user,item,rating,review\n1,2,5,"Good\n{}"\n1,4,3,fine\n'
    assert read_rows(write_file(text.format("fast, cheap, light, small")))["item"].tolist() == ["2", "4"]
    with pytest.raises(InputError, match="line 2: a quotation mark"):
        read_rows(write_file(text.format("1,3,4,size 12")))
