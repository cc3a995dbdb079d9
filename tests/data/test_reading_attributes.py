"""Reading of user and item attribute tables."""

import gzip

import numpy as np
import pandas as pd
import pytest

from recbench import InputError
from recbench.data.reading import read_path, read_table

RATINGS = pd.DataFrame(
    {"userId": ["Zoë", "NA", "Zoë", "NA"], "movie_id": ["007", "7", "10", "007"], "Stars": [4.5, 0, 3, 1]}
)

USERS_CSV = "Users of 2024\nAge;User-ID;zip;gender\n31,5;Zoë;01234;F\n;NA;99999;\n40;unrated;1;M\n"


def test_attributes_are_joined_by_id(write_file):
    users_path = write_file(gzip.compress(USERS_CSV.encode("utf-16")), "u.csv.gz")
    items = pd.DataFrame({"id": ["7", "007"], "genres": [["a", "b"], []], "plot": "x" * 300})
    loaded = read_table(RATINGS, user_attributes=users_path, item_attributes=items)
    users, items = loaded.interactions.user_attributes, loaded.interactions.item_attributes
    np.testing.assert_equal(
        dict(users), {"Age": [np.nan, 31.5], "zip": ["99999", "01234"], "gender": ["", "F"]}
    )
    np.testing.assert_equal(dict(items), {"genres": ["", "a|b", ""]})
    assert all(
        any(fragment in note for note in loaded.notes)
        for fragment in ("no ratings: 1", "no row here: 1", "plot")
    )


def test_read_table_notes_numeric_attribute_read_as_text(write_file):
    loaded = read_table(RATINGS, user_attributes=write_file("user;income\nNA;900\nZoë;1 200\n", "u.csv"))
    assert "read as text, since '1 200'" in loaded.notes[-1]


def test_read_path_discovers_attribute_files_in_directory(write_file, tmp_path):
    RATINGS.to_csv(tmp_path / "x.inter", sep="\t", index=False)
    write_file("user_id:token\tage:float\nNA\t3\n", "x.user")
    write_file("7\tno header\n", "x.item")
    loaded = read_path(tmp_path)
    np.testing.assert_equal(dict(loaded.interactions.user_attributes), {"age": [3, np.nan]})
    assert "not read: x.item" in loaded.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NA,3\nZoë,4\n", "needs a header"),
        ("user,age\nNA,3\nNA,4\n", "line 3: .*another row"),
        ("user,age\n1,3\n", "same format in both"),
        ("user,age\nNA,3,5\n", "line 2: .*more fields"),
        ('user,age\nNA,"3,5\nZoë,4\n', "line 2: a quotation mark"),
        ("user,age,age\nNA,3,5\n", "same name"),
    ],
)
def test_read_table_rejects_invalid_attribute_file(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_table(RATINGS, user_attributes=write_file(text, "u.csv"))


def test_attributes_join_on_ratings_id_column_and_reject_ambiguous_ids():
    ratings = pd.DataFrame({"Kunde": [1, 2], "sku": [1, 2]})
    items = pd.DataFrame({"id": [2, 1], "sku": [1, 2], "genre": ["a", "b"]})
    users = pd.DataFrame({"Kunde": [2, 1], "age": [5, 6]})
    data = read_table(ratings, columns="1+2", user_attributes=users, item_attributes=items).interactions
    assert (data.item_attributes["genre"].tolist(), data.user_attributes["age"].tolist()) == (
        ["a", "b"],
        [6, 5],
    )
    with pytest.raises(InputError, match="may be id or artist_id"):
        read_table(ratings, columns="1+2", item_attributes=items.rename(columns={"sku": "artist_id"}))


def test_rows_after_very_long_field_are_read(write_file):
    path = write_file(f"item,plot,year\n7,{'x' * 200_000},1990\n007,y,1991\n10,z,1992\n", "i.csv")
    attributes = read_table(RATINGS, item_attributes=path).interactions.item_attributes
    assert attributes["year"].tolist() == [1991, 1990, 1992]


def test_summary_row_does_not_join_catalogue(write_file):
    with pytest.raises(InputError, match="line 4: 'Total' looks like a summary row"):
        read_table(RATINGS, item_attributes=write_file("item,price\n7,2\n10,3\nTotal,5\n", "i.csv"))


def test_prices_with_currency_symbol_are_noted_as_text(write_file):
    loaded = read_table(RATINGS, item_attributes=write_file("item,price\n7,$2\n10,$3\n", "i.csv"))
    assert "price is read as text" in loaded.notes[-1]
