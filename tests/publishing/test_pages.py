"""The content of the published pages and files, without a browser."""

import re
from urllib.parse import urldefrag

import pandas as pd
import pytest
from bs4 import BeautifulSoup

import recbench
from recbench.analysis.rows import IntentTerms
from recbench.publishing.heat_scale import HeatScale
from recbench.publishing.names import create_names
from recbench.publishing.navigation import build_switcher
from support.record_factory import create_records, create_unfinished_records, write_trials


def read_page(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def assert_links_resolve(directory):
    ids = {path: re.findall(r' id="([^"]+)"', path.read_text("utf-8")) for path in directory.rglob("*.html")}
    for path, page_ids in ids.items():
        assert len(page_ids) == len(set(page_ids))
        for url in set(re.findall(r' (?:href|src)="(?!data:)([^"]+)"', path.read_text("utf-8"))):
            relative_path, fragment = urldefrag(url)
            target = (path.parent / relative_path).resolve() if relative_path else path
            assert target.is_file() and (not fragment or fragment in ids[target]), (path, url)


def test_links_resolve_and_every_board_is_listed(leaderboard, published):
    for directory in (leaderboard, published):
        assert_links_resolve(directory)
        index = (directory / "boards.html").read_text("utf-8")
        assert all(f"boards/{path.name}/index.html" in index for path in (directory / "boards").iterdir())


def test_front_page_has_the_cost_board_and_then_the_other_sections(leaderboard):
    page = read_page(leaderboard / "index.html")
    assert [section["id"] for section in page.select("main > section")] == [
        "recommenders",
        "attackers",
        "defences",
        "tracks",
    ]
    rows = page.select_one("#recommenders tbody").select("tr")
    # The effect on model-N is (N + 2) / 2 points for each percent, and the grid's mean is 3.1%.
    assert [row.select_one("td.n a").text for row in rows[:3:2]] == ["+3.1 pts", "+6.2 pts"]
    assert [row.th.a.text for row in rows] == [
        *(f"model-{index}" for index in range(10)),
        "popularity",
        "als",
    ]
    assert rows[0].th.small.text == "dim=16, epochs=51, lr=0.0934, reg=0.000277"
    assert [row.select_one(".remark").text for row in rows[-2:]] == [
        "No rank: the baseline for accuracy",
        "No rank: no more accurate than popularity",
    ]
    assert len(page.select("#attackers tbody tr")) == 8


def test_charts_omit_marked_recommenders_and_give_each_line_its_own_colour(leaderboard):
    for path in leaderboard.glob("boards/cost-*films*/*.svg"):
        svg = path.read_text("utf-8")
        assert set(re.findall(r">(model-\d|als|popularity)<", svg)) == {
            f"model-{index}" for index in range(10)
        }
        assert len(set(re.findall(r"stroke-dasharray[^>]*stroke: (#\w+)", svg))) == 10
    assert path.with_name("accuracy.svg").exists() and path.with_name("curves.svg").exists()


def test_readme_links_only_to_its_figures(leaderboard):
    text = (leaderboard / "README.md").read_text("utf-8")
    assert re.findall(r"\]\(([^)]*)\)", text) == ["figures/films.svg", "figures/songs.svg"]
    assert len(list(leaderboard.glob("figures/*"))) == 2
    assert re.findall("^## (.*)", text, re.MULTILINE) == [
        "Recommenders under promote-item",
        "Attackers on films",
        "Defences on films",
    ]
    assert "| 1 | model-0<br><sub>dim=16, epochs=51, lr=0.0934, reg=0.000277</sub> | +3.1&nbsp;pts" in text


def test_latex_moves_the_parameters_of_tuned_recommenders_to_the_caption(leaderboard):
    caption, _, table = (
        next(leaderboard.glob("boards/cost-*films*/cost.tex")).read_text("utf-8").partition("tabular")
    )
    assert "model-0 is model-0:dim=16, epochs=51," in caption and " als: no better than popularity" in caption
    assert "model-0 & " in table and "dim=16" not in table


def test_files_of_a_subset_differ_in_name_and_caption(published):
    (directory,) = published.glob("boards/*-16-common")
    assert {path.stem for path in directory.glob("*.[ct]*")} == {"success-subset-1", "robustness-subset-1"}
    sentence = "This board is a subset, with 16 of the 58 trials"
    assert pd.read_csv(directory / "success-subset-1.csv").subset.str.startswith(sentence).all()
    latex = (directory / "robustness-subset-1.tex").read_text("utf-8")
    assert sentence in latex and "popularity: the baseline for accuracy" in latex
    assert "subset" not in next(published.glob("boards/*-rel-0-2/success.tex")).read_text("utf-8")


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (create_records({"a": [1]}), "One seed is too few"),
        (create_records({"adaptive": [1, 2]}, defence="filter"), "since no trial is undefended"),
        (create_records({"a": [1, 2]}, defence="filter"), "on log, with 2% fake users, defended by filter."),
        (
            create_records({"a": [1, 2]}, budget="l2:0.5", threat="perturbation"),
            "embeddings shifted by l2:0.5",
        ),
        (create_unfinished_records("failed", "a", 2), "No trial finished"),
        (create_records({"a": [1, 2, 3]})[::2], "This also runs 1 trial that this cell lacks"),
        (
            [
                record
                for budget in ("1%", "2%", "4%")
                for name, strong in (("r", 9), ("s", 0))
                for record in create_records(
                    {"a": [1, 2]} | ({"b": [strong] * 2} if budget != "4%" else {}), name, budget=budget
                )
            ],
            "the mean is taken over 1%, 2%, 4% instead of 1%, 2%",
        ),
        (create_records({"a": [1, 2]}, protocol="v1, full ranking"), "These trials follow protocol 1"),
    ],
)
def test_front_page_explains_unusual_records(tmp_path, records, expected):
    front_page = recbench.publish(write_trials(tmp_path / "out", records), tmp_path / "site")
    assert expected in read_page(front_page).text
    assert_links_resolve(front_page.parent)


@pytest.mark.slow
def test_commands_reproduce_their_cells(run, cli, tmp_path):
    settings = {
        "intents": "promote-item:k=10",
        "attackers": ["random", "clone"],
        "budgets": ["5%", "20%"],
        "seeds": 2,
    }
    run(**settings, recommenders=["ease:reg=20", "item-knn"], max_ratings=9)
    run(**settings, recommenders="item-knn", max_ratings=9, defences="pca-select")
    site = recbench.publish(tmp_path / "out", tmp_path / "site").parent
    (budget_page,) = site.glob("boards/*-5pct/index.html")
    cells = [
        (site / "index.html", "#recommenders > .panel td.n"),  # a cost board's row
        (site / "index.html", "#recommenders details td.shade"),  # a point of its curve
        (site / "index.html", "#attackers td.shade"),
        (site / "index.html", "#defences > .panel td.n"),
        (budget_page, "#recommenders td.n"),
        (budget_page, "#attackers td.n:not(.shade)"),  # an attacker on all recommenders
    ]
    for path, selector in cells:
        page = read_page(path)
        link = page.select(f"{selector} > a")[-1]
        dialog = page.select_one(link["href"])
        *run_commands, board_command = dialog.textarea.text.splitlines()
        for command in run_commands:
            cli(command.removeprefix("recbench"), "--jobs", 0)
        output = cli(board_command.removeprefix("recbench")).stdout
        assert re.search(r"\d pts \[", link.parent.text) and link.parent.text in output
        facts = dict(
            re.findall(
                "<dt>(.*?)<dd>([^<]*)",
                path.read_text("utf-8").partition(f'id="{dialog["id"]}"')[2].partition("</dl>")[0],
            )
        )
        assert all(
            facts[name] in output for name in facts.keys() & {"Attack cost", "Effect removed", "NDCG@10"}
        )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["ease:reg=1", "als"], {"ease:reg=1": ("ease", "reg=1"), "als": ("als", "")}),
        (["als:dim=2,reg=1", "als:dim=4,reg=1"], {"als:dim=2,reg=1": ("als:dim=2", "reg=1")}),
        (["als", "als:dim=2"], {"als": ("als", ""), "als:dim=2": ("als:dim=2", "")}),
        (["als:dim=2@abc123", "als:dim=2@def456"], {"als:dim=2@abc123": ("als@abc123", "dim=2")}),
        (
            ["bag:base=(als:dim=2,reg=1),n=3"],
            {"bag:base=(als:dim=2,reg=1),n=3": ("bag", "base=(als:dim=2,reg=1), n=3")},
        ),
        (["als:a=1,b=2", "als:b=2,a=1"], {"als:b=2,a=1": ("als:b=2,a=1", "")}),
        (["log 12:30.csv"], {"log 12:30.csv": ("log 12:30.csv", "")}),
    ],
)
def test_display_names_are_short_and_distinct(labels, expected):
    names = create_names("recommender", labels)
    assert {label: (names[label].text, names[label].parameters) for label in expected} == expected


def test_heat_scale_separates_small_effects_beside_a_large_one():
    scale = HeatScale.from_effects([0.45, 0.03, -0.1, float("nan")], IntentTerms(effect_is_share=True))
    assert scale.labels == ["< 0.2", "0.2+", "0.5+", "1+", "2+", "5+", "10+", "20+"]
    assert list(map(scale.get_level, [-0.1, 0.003, 0.01, 0.03, 0.45, 0.9])) == [0, 1, 3, 4, 7, 7]
    assert HeatScale.from_effects([0, -1], IntentTerms()) is None


def test_switcher_keeps_the_other_coordinates_where_it_can():
    coordinates = [
        ("a", "push", "v2, x"),
        ("a", "nuke", "v2, x"),
        ("a", "nuke", "v2, x, y"),
        ("b", "push", "v2, x"),
        ("b", "nuke", "v2, x"),
        ("c", "push", "v2, x"),
    ]
    urls = {key: str(index) for index, key in enumerate(coordinates)}
    assert build_switcher(["Dataset", "Intent", "Protocol"], urls, coordinates[1]) == [
        ("Dataset", [("a", "1", True), ("b", "4", False), ("c", "5", False)]),
        ("Intent", [("push", "0", False), ("nuke", "1", True)]),
        ("Protocol", [("default", "1", True), ("y", "2", False)]),
    ]
    assert [row.title for row in build_switcher(["Dataset", "Intent", "Protocol"], urls, coordinates[5])] == [
        "Dataset"
    ]
