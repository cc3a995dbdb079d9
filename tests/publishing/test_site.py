"""The site in headless Chromium, opened from disk."""

import shlex

import pytest
from playwright.sync_api import expect

import recbench
import support

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 360, "height": 740}}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
CONTRAST_SCRIPT = """(cell) => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const getLuminance = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const pixel = [...canvas.getImageData(0, 0, 1, 1).data];
    const [r, g, b] = pixel.map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const background = getComputedStyle(cell.closest("td")).backgroundColor;
  return getLuminance(getComputedStyle(cell).color) / getLuminance(background);
}"""


def find_board_page(directory, budget):
    return next(directory.glob(f"boards/*-{budget}/index.html"))


def list_row_names(table):
    return table.locator("tbody tr:visible th > a").all_inner_texts()


def test_first_screen_has_the_ranking_and_switches_dataset_without_scripts(visit, leaderboard):
    page = visit(leaderboard / "index.html", **DESKTOP, java_script_enabled=False)
    table = page.get_by_role("region", name="Recommenders")
    assert len(list_row_names(table)) == 12
    for element in (
        table.locator("table"),
        page.get_by_role("img"),
        page.get_by_text("An attack succeeds if the"),
    ):
        expect(element).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="+3.1 pts").click()
    expect(page.locator("dialog:target textarea")).to_be_visible()
    page.get_by_role("link", name="Close").click()
    page.get_by_role("group", name="Dataset").first.get_by_text("songs").click()
    expect(table.locator("td.n a")).to_have_text(["+6.2 pts", "+9.3 pts"])
    page.get_by_role("navigation").get_by_text("Defences").click()
    expect(page.get_by_role("region", name="Defences of model-0")).to_be_in_viewport()


def test_each_kind_of_page_fits_a_phone_and_keeps_row_names_visible(visit, leaderboard):
    page = visit(leaderboard / "index.html", **PHONE)
    table = page.get_by_role("region", name="Attackers")
    table.scroll_into_view_if_needed()
    assert table.evaluate("(region) => ((region.scrollLeft = 1000), region.scrollLeft)") > 100
    assert table.get_by_role("rowheader").first.bounding_box()["x"] == pytest.approx(
        table.bounding_box()["x"], abs=1
    )
    board_pages = [
        next(leaderboard.glob(f"boards/{name}/index.html")) for name in ("defences-*", "films-*-4pct")
    ]
    for path in [*leaderboard.glob("*.html"), *board_pages]:
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth && image.alt)")


def test_filter_and_sort_order_survive_navigation(visit, leaderboard):
    page = visit(leaderboard / "index.html")
    table, search = page.get_by_role("region", name="Attackers"), page.get_by_role("searchbox")
    search.press_sequentially("Popular")
    assert list_row_names(table) == ["popular"]
    search.press("Backspace")
    matches = ["popular", "average-over-popular", "popularity-aware"]
    assert list_row_names(table) == matches
    table.get_by_role("button", name="Sort by Net effect").press("Enter")
    table.get_by_role("link", name="popular", exact=True).click()
    expect(page.locator("article:target h3")).to_have_text("popular")
    page.go_back()
    expect(page.locator("output")).to_have_text("3 of 8 rows")
    assert list_row_names(table) == matches[::-1]
    table.get_by_role("button", name="Sort by Net effect").press("Enter")
    assert list_row_names(table) == matches


def test_dialog_follows_the_history_and_copies_its_command(visit, leaderboard):
    page = visit(leaderboard / "index.html", permissions=["clipboard-read", "clipboard-write"])
    page_url, dialog, cell = page.url, page.locator("dialog[open]"), page.get_by_role("link", name="+3.1 pts")
    cell.press("Enter")
    command, dialog_url = dialog.get_by_role("textbox").input_value(), page.url
    assert command.startswith("recbench run -d films -r model-0:dim=16,") and dialog_url != page_url
    dialog.get_by_role("button", name="Copy").press("Enter")
    expect(dialog.get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == command
    page.evaluate("navigator.clipboard.writeText('')")
    for keys in ("Shift+Tab", "ControlOrMeta+c"):
        page.keyboard.press(keys)
    assert page.evaluate("navigator.clipboard.readText()") == command
    page.go_back()
    expect(dialog).to_have_count(0)
    page.go_forward()
    expect(dialog).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page).to_have_url(page_url)
    expect(cell).to_be_focused()
    # A shared link opens the dialog, and closing that must not leave the site.
    page.goto("about:blank")
    page.goto(dialog_url)
    dialog.get_by_role("link", name="Close").click()
    expect(page).to_have_url(page_url)


def test_heat_map_shows_reason_of_failed_and_skipped_trials(visit, published):
    page = visit(published / "index.html")
    for budget, status, reason in [("4", "failed", "not published"), ("rel-0-2", "skipped", "no embeddings")]:
        page.goto(find_board_page(published, budget).as_uri())
        page.locator("#attackers td a", has_text=status).last.click()
        expect(page.locator("dialog[open] .trials")).to_contain_text(reason)


def test_heat_map_and_charts_have_sufficient_contrast_in_both_colour_schemes(visit, leaderboard):
    page = visit(leaderboard / "index.html")
    is_light = r"(element) => getComputedStyle(element).fill.match(/\d+/)[0] > 128"
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        page.goto((leaderboard / "index.html").as_uri())
        ratios = set(page.locator(".shade small").evaluate_all(f"(cells) => cells.map({CONTRAST_SCRIPT})"))
        assert len(ratios) == 8
        assert min(ratios if scheme == "dark" else (1 / ratio for ratio in ratios)) >= 4.5
        page.goto((leaderboard / "figures/films.svg").as_uri())
        assert set(page.locator("text").evaluate_all(f"(texts) => texts.map({is_light})")) == {
            scheme == "dark"
        }
        assert page.locator("#patch_1 path").evaluate(is_light) == (scheme == "light")


def test_site_escapes_names_and_ids(visit, run, tmp_path):
    payload = "</textarea></td><script>alert(1)</script><img src=x onerror=alert(1)>\"'&amp;"

    class MarkupRecommender(support.NoisyRecommender):
        __doc__ = citation = payload
        tag: str = ""

    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    data = support.write_ratings(
        tmp_path / "<b>$(r).csv", [(user, f"<b>{item}", rating) for user, item, rating in rows]
    )
    recommenders = [MarkupRecommender(tag=payload.replace("/", "") + suffix) for suffix in "ab"]
    labels = set(run(datasets=data, recommenders=recommenders, seeds=2).recommender)
    site = recbench.publish(
        tmp_path / "out", tmp_path / "site", title=payload, note=payload, include="arguments"
    ).parent
    page = visit(site / "index.html")
    arguments = shlex.split(page.locator("dialog textarea").first.input_value())
    assert arguments[3] == data.name and arguments[5] in labels
    assert "<b>" in page.locator(".trials").first.text_content()
    for path in site.rglob("*.html"):
        page.goto(path.as_uri())
        assert payload in page.locator("footer").inner_text()
        assert page.locator("body script, img[onerror], :is(td, th, h1, h3, a) b").count() == 0
    page.goto(next(site.glob("figures/*.svg")).as_uri())
    assert page.locator("text").count() and not page.locator("script, parsererror").count()
