"""Predefined negatives in the NCF layout: each line holds `(user,test item)`, followed by negative items."""

import re
import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from recbench.data.reading.limits import MAX_VALUE_LENGTH, check_table_size, describe_long_value
from recbench.data.reading.text_file import TextFile
from recbench.data.splits import Loaded
from recbench.errors import InputError

_LINE_PATTERN = re.compile(r"\s*\(\s*([^\s,]+)\s*,\s*([^\s)]+)\s*\)\s+(\S.*)")
# Higher than for other tables: the array has a row for every user, though the file may list few of them.
_MIN_CELL_LIMIT = 250_000_000


def add_negatives(
    loaded: Loaded, negatives_by_user: dict[str, list[str]], test: pd.DataFrame, negatives_file: TextFile
) -> Loaded:
    """Return `loaded` with the result of `parse_negatives` as `given_negatives`."""
    data = loaded.interactions
    shape = data.n_users, len(next(iter(negatives_by_user.values())))
    check_table_size(negatives_file.name, *shape, len(negatives_file.content), _MIN_CELL_LIMIT)
    negatives = np.full(shape, -1, dtype=np.int32)
    for user_id in negatives_by_user.keys() & data.user_ids:  # a user's rows may all have been dropped
        negatives[data.user_index[user_id]] = [data.item_index[item] for item in negatives_by_user[user_id]]
    dropped_count = 0
    test = test[test["user"].isin(data.user_ids)]
    for user_id, item_id in set(zip(test["user"], test["item"], strict=True)):
        row = negatives[data.user_index[user_id]]
        is_test_item = row == data.item_index[item_id]
        row[is_test_item] = -1
        dropped_count += is_test_item.any()
    if dropped_count:
        negatives_file.add_note(f"test items dropped from the same user's negatives: {dropped_count:,}.")
    return replace(loaded, given_negatives=negatives)


def parse_negatives(file: TextFile, test: pd.DataFrame) -> dict[str, list[str]]:
    """Return the negative item ids of each user id.

    Raises:
        InputError: Unless the file has one line per user of `test`, all with the same number of negatives.
    """
    test_pairs = set(zip(test["user"], test["item"], strict=True))
    negatives_by_user: dict[str, list[str]] = {}
    expected_count = None
    for line_number, line in file.iter_lines():
        if not (match := _LINE_PATTERN.match(line)):
            raise file.create_error(
                line_number, "expected (user,item) and then the negative items. Correct the line."
            )
        user_id, test_item_id, item_ids = match[1], match[2], [*map(sys.intern, match[3].split())]
        expected_count = expected_count or len(item_ids)
        if (user_id, test_item_id) not in test_pairs:
            raise file.create_error(
                line_number, f"({user_id},{test_item_id}) is not in the test file. Use files of one split."
            )
        if user_id in negatives_by_user:
            raise file.create_error(line_number, f"user {user_id} has a second line. Keep one line per user.")
        if len(item_ids) != expected_count:
            raise file.create_error(
                line_number, f"{len(item_ids)} negatives, not {expected_count}. List as many on every line."
            )
        if len(longest := max(item_ids, key=len)) > MAX_VALUE_LENGTH:
            raise file.create_error(line_number, describe_long_value("item", longest))
        negatives_by_user[user_id] = item_ids
    if missing_users := {user_id for user_id, _ in test_pairs} - negatives_by_user.keys():
        raise InputError(
            f"{file.name} has no line for test user {min(missing_users)}. Add it or remove the file."
        )
    return negatives_by_user
