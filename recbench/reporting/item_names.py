"""The names of items in reports."""

import pandas as pd

from recbench.data import Interactions


def get_item_title(data: Interactions, item: int) -> str:
    """Return the attribute `title` or `name` of the item with the index `item`, or "" if it has neither."""
    titles = next(
        (data.item_attributes[key] for key in ("title", "name") if key in data.item_attributes), None
    )
    return "" if titles is None or pd.isna(titles[item]) else str(titles[item]).strip()


def format_item_name(data: Interactions, item: int) -> str:
    """Return a noun phrase with the item's id and any title, such as `item 1 ("Toy Story")`."""
    title = get_item_title(data, item)
    return f'item {data.item_ids[item]} ("{title}")' if title else f"item {data.item_ids[item]}"
