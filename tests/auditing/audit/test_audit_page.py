"""The audit's page in headless Chromium, opened from disk."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import support
from support.popularity_audit import ITEM_ID, TRAIN, OneRatingDefence, run_audit

pytestmark = pytest.mark.slow

PAYLOAD = "</title></svg></td><script>alert(1)</script><img src=x onerror=alert(1)>\"'&amp;$x$"
LONG_WORD = "W" * 100
# A summary loses whatever looks like a directory.
DOCSTRING = f"{PAYLOAD.replace('/', '')} {LONG_WORD}"


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    """A page with both goals, in which each text that users provide has markup and a long word."""
    directory, text = tmp_path_factory.mktemp("audit"), f"{PAYLOAD} {LONG_WORD}"

    class MarkupDefence(OneRatingDefence):
        __doc__ = DOCSTRING
        name = LONG_WORD.lower()

    class MarkupRecommender(support.NoisyRecommender):
        __doc__ = DOCSTRING

    item_id, popular_id = f"<i>{LONG_WORD}", TRAIN.item_ids[TRAIN.by_popularity[0]]
    rows = [
        (user, item_id if item == ITEM_ID else item, rating)
        for user, item, rating in support.list_rows(TRAIN)
    ]
    ratings_path = support.write_ratings(directory / f"<i>{LONG_WORD}.csv", rows)
    pd.DataFrame({"item": [popular_id], "title": [text]}).to_csv(directory / "titles.csv", index=False)
    run_audit(
        directory,
        dataset=f"{ratings_path}:item_attributes={directory / 'titles.csv'}",
        recommender=MarkupRecommender,
        attackers=support.create_attacker(support.push_targets, __doc__=DOCSTRING),
        intents=["enter-top-10:share=0.5", "leave-top-10"],
        defences=MarkupDefence(remove=0.5),
        target_ids=[item_id, popular_id],
        seeds=2,
    )
    return directory / "page.html"


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 844), (320, 640)])
def test_page_fits_viewport_and_opens_with_cheapest_attack(visit, page_path, width, height):
    page = visit(page_path, viewport={"width": width, "height": height})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#attack").bounding_box()["y"] < page.locator("#setup").bounding_box()["y"]
    for element in page.locator(".answer, svg").all():
        box = element.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= width
    expect(page.locator("svg text", has_text="Goal: 50%").first).to_be_visible()


def test_users_text_stays_text(visit, page_path):
    page = visit(page_path)
    assert page.locator("script, img, h3 i, td i, #attack i, .lead i").count() == 0
    assert page.locator("#setup").inner_text().count(DOCSTRING) == 3
    assert f"Item <i>{LONG_WORD}" in page.locator(".goal").first.inner_text()
    assert f"“{PAYLOAD} {LONG_WORD}”" in page.locator(".goal").last.inner_text()
    assert f"<i>{LONG_WORD}.csv" in page.title()
