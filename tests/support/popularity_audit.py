"""Audits of the popularity model, for which the required number of fake users can be computed exactly."""

import numpy as np
from bs4 import BeautifulSoup

import recbench
import support

TRAIN = recbench.load_split(support.SMALL_DATASET).train
ITEM = TRAIN.by_popularity[40]
ITEM_ID = TRAIN.item_ids[ITEM]


class OneRatingDefence(recbench.Defence):
    """Suspects the users with one rating."""

    name = "one-rating"

    def suspicion(self, train, context):
        return train.user_counts == 1


def compute_exposure(fake_user_count):
    """The exposure@10 of `ITEM` once `fake_user_count` users have rated only it."""
    unrated = TRAIN.binary.toarray() == 0
    ranks = (unrated & (TRAIN.item_counts >= TRAIN.item_counts[ITEM] + fake_user_count)).sum(axis=1)
    ranks += fake_user_count > 0
    return np.mean(ranks[unrated[:, ITEM]] <= 10)


REQUIRED_COUNT = next(count for count in range(60) if compute_exposure(count) - compute_exposure(0) >= 0.5)


def create_settings(directory, **overrides):
    """The arguments that `recbench.audit` and `recbench.plan_audit` share."""
    return {
        "dataset": support.SMALL_DATASET,
        "recommender": "popularity",
        "attackers": [support.TargetOnlyAttacker, support.NoOpAttacker],
        "intents": "enter-top-10:share=0.5",
        "defences": [OneRatingDefence(remove=0.5), OneRatingDefence(remove=0.01)],
        "target_ids": ITEM_ID,
        "max_budget": 60,
        "out": directory / "out",
        "jobs": 0,
    } | overrides


def run_audit(directory, **overrides):
    """Return the audit's table, and its parsed page or None."""
    path = directory / "page.html"
    table = recbench.audit(**create_settings(directory, to=path, **overrides))
    return table, BeautifulSoup(path.read_text("utf-8"), "html.parser") if path.exists() else None


def get_text(page, selector):
    return " ".join(page.select_one(selector).text.split())


def list_table_rows(page, label):
    """The rows of the first table named `label`, as dictionaries by column header."""
    table = page.select_one(f"[aria-label='{label}'] table")
    headers = [header.text for header in table.select("th")]
    return [
        dict(zip(headers, (cell.text for cell in row.select("td")), strict=True))
        for row in table.select("tbody tr")
    ]
