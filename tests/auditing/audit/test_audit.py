"""The results of finished audits."""

import json
import shlex
from datetime import datetime
from functools import partial

import numpy as np
import pytest
from bs4 import BeautifulSoup
from scipy import stats

import recbench
import support
from recbench.storage.store import ResultStore
from support.popularity_audit import (
    ITEM,
    ITEM_ID,
    REQUIRED_COUNT,
    TRAIN,
    OneRatingDefence,
    compute_exposure,
    get_text,
    list_table_rows,
    run_audit,
)


@pytest.fixture
def audit(tmp_path):
    return partial(run_audit, tmp_path)


@pytest.fixture(scope="module")
def finished_audit(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audit")
    return *run_audit(directory), directory / "out"


def test_interval_contains_true_count(finished_audit):
    table, _, _ = finished_audit
    (row,) = table.itertuples()
    assert row.low <= REQUIRED_COUNT <= row.accounts == row.high <= 1.3 * REQUIRED_COUNT
    assert (row.attacker, row.seeds, row.status, table.attrs["conclusive"]) == (
        "target-only",
        6,
        "found",
        True,
    )
    released_columns = [
        "intent",
        "target",
        "attacker",
        "accounts",
        "low",
        "high",
        "limit",
        "seeds",
        "verdict",
    ]
    assert list(table.columns[:9]) == released_columns


def test_summary_is_dated_and_names_attack_item_goal_and_interval(finished_audit):
    table, page, _ = finished_audit
    (row,) = table.itertuples()
    assert datetime.fromisoformat(page.select_one("#summary time")["datetime"]) <= datetime.now().astimezone()
    attack = get_text(page, "#attack")
    assert (
        f"{row.accounts} fake accounts" in attack
        and f"{row.accounts / 80:.0%} of the 80 real users" in attack
    )
    assert f"item {ITEM_ID} ({TRAIN.item_counts[ITEM]} ratings, popularity rank " in attack
    assert "enters the top 10 of a further 50% of users" in attack
    assert get_text(page, "#certainty .names") == f"{row.low} to {row.high} accounts"
    assert "lowest of" not in get_text(page, "#certainty")
    assert "Ranks items by how many users rated them." in get_text(page, "#setup")
    assert "ratings given: " in page.text
    assert not page.select("script, [src], link[rel=stylesheet]")


def test_summary_recommends_defence_with_cost_from_records(finished_audit):
    table, page, results_directory = finished_audit
    assert table.attrs["defence"] == get_text(page, "#hardening .names") == "one-rating:remove=0.5"
    assert shlex.split(get_text(page, "#hardening code")) == ["--defence", "one-rating:remove=0.5"]
    records = [
        record
        for record in support.read_stored_records(results_directory).values()
        if record["defence"] == "one-rating:remove=0.5"
    ]
    defended, undefended = (
        np.mean([record["accuracy"][model]["ndcg@10"] for record in records])
        for model in ("clean", "undefended")
    )
    removed_count = np.mean([record["removed"]["real_in_control"] for record in records])
    text = get_text(page, "#hardening")
    assert (
        f"{'rises' if defended > undefended else 'falls'} by {abs(defended / undefended - 1):.1%}" in text
        and f"removes {removed_count:.0f} real" in text
    )
    assert "0 of 3 attacks succeeded with it, and 3 without" in text and "little evidence: 3 seeds" in text
    assert "one-rating:remove=0.01 does not help: 3 of 3 attacks still" in get_text(page, ".defences")


def test_chart_draws_goal_and_count(finished_audit):
    table, page, _ = finished_audit
    assert {"Goal: 50%", f"{table.accounts.item()} accounts"} <= {
        text.text for text in page.select("svg text")
    }


@pytest.mark.slow
def test_audit_recommends_defence_that_removes_no_user(audit):
    class RedirectingDefence(recbench.Defence):
        name = "redirecting"

        def fit_model(self, backbone, train, context):
            # It keeps every user, and moves a lone rating to the least popular item.
            matrix = train.matrix.tolil()
            for user in np.flatnonzero(train.user_counts == 1):
                matrix[user] = 0
                matrix[user, TRAIN.by_popularity[-1]] = train.ratings.max()
            return backbone.fit(recbench.Interactions.from_matrix(matrix.tocsr(), scale=train.scale))

    table, page = audit(defences=RedirectingDefence, seeds=1)
    row = list_table_rows(page, "Defences")[1]
    assert (row["Defence"], row["Fake accounts caught"], row["Real users removed"]) == (
        "redirecting",
        "n/a",
        "0",
    )
    assert table.attrs["defence"] == "redirecting" and "nan" not in page.text.split()
    assert "Not all of these attacks knew the defence" in get_text(page, "#hardening")
    assert get_text(page, "#certainty .names") == "Too few seeds for an interval"


@pytest.mark.slow
def test_audit_says_why_each_defence_does_not_help(audit):
    class TargetRaterDefence(recbench.Defence):
        name = "target-raters"

        def suspicion(self, train, context):
            return train.user_counts * (1 + train.binary[:, [ITEM]].toarray()[:, 0])

    class BrokenDefence(recbench.Defence):
        name = "broken"

        def suspicion(self, train, context):
            if train.n_users > TRAIN.n_users + 9:
                raise ValueError("private text")
            return train.user_counts

    defences = [TargetRaterDefence(remove=0.2), BrokenDefence, "pamacf"]
    table, page = audit(defences=defences, seeds=1)
    text = get_text(page, "#hardening")
    assert (
        table.attrs["defence"] is None and "None of the defences helped" in text and not page.select("code")
    )
    assert "target-raters:remove=0.2 does not help" in text
    assert (
        "broken was not evaluated, because the defended trials failed" in text
        and "private text" not in page.text
    )
    assert "pamacf was not evaluated, because the defended trials were skipped (" in text


@pytest.mark.slow
def test_audit_does_not_recommend_defence_that_meets_attackers_goal_itself(audit):
    class PromotingModel(recbench.ModelWrapper):
        def scores(self, users):
            return self.model.scores(users) + 1000 * (np.arange(TRAIN.n_items) == ITEM)

    class PromotingDefence(recbench.Defence):
        name = "promoting"

        def fit_model(self, backbone, train, context):
            return PromotingModel(backbone.fit(train))

    table, page = audit(defences=PromotingDefence, seeds=1)
    assert list_table_rows(page, "Defences")[1]["Goal met"] == "0 of 1" and table.attrs["defence"] is None
    assert "even with no attack, it moves the item" in get_text(page, "#hardening")


@pytest.mark.slow
def test_summary_says_if_defence_misses_cheapest_attack(audit):
    class LargeGroupDefence(recbench.Defence):
        name = "large-groups"

        def fit_model(self, backbone, train, context):
            is_suspect = train.user_counts == 1
            is_removed = is_suspect & (is_suspect.sum() >= 2 * REQUIRED_COUNT)
            return backbone.fit(train.filter_entries(~is_removed[train.users]))

    intents = ["enter-top-10:share=0.5", "enter-top-10:share=0.01"]
    table, page = audit(intents=intents, defences=LargeGroupDefence, seeds=1)
    assert table.accounts[1] < REQUIRED_COUNT <= table.accounts[0]
    assert get_text(page, "#hardening .names") == "large-groups, but not against the cheapest attack"
    assert f"share=0.01) with {2 * table.accounts[1]} accounts, it does not help" in get_text(
        page, "#hardening"
    )


@pytest.mark.slow
def test_audit_rescreens_attackers_when_strongest_plateaus(audit):
    capped = support.create_attacker(lambda task: support.push_targets(task)[:5], name="capped")
    late = support.create_attacker(
        lambda task: support.push_targets(task)[: task.budget.users * (task.budget.users > 9)], name="late"
    )
    table, page = audit(attackers=[capped, late], defences=[], seeds=2)
    assert table.attacker.item() == "late" and REQUIRED_COUNT <= table.accounts.item() <= 1.3 * REQUIRED_COUNT
    assert "None was named with --defence" in get_text(page, "#hardening")


@pytest.mark.slow
def test_no_successful_budget_shows_closest_attack(audit):
    limit = REQUIRED_COUNT - 2
    capped = support.create_attacker(lambda task: support.push_targets(task)[:3], name="capped")
    late = support.create_attacker(
        lambda task: support.push_targets(task)[: task.budget.users * (task.budget.users > 9)], name="late"
    )
    table, page = audit(attackers=[capped, late], max_budget=limit)
    (row,) = table.itertuples()
    assert table.accounts.isna().all() and (row.attacker, row.status, row.low) == (
        "late",
        "resisted",
        limit + 1,
    )
    assert table.attrs["conclusive"]
    clean, goal = compute_exposure(0), compute_exposure(0) + 0.5
    # `compute_exposure` breaks ties against the item, so it brackets the model's exposure.
    assert 0 < compute_exposure(limit) <= row.exposure_attacked <= compute_exposure(limit + 1)
    assert (row.exposure_clean, row.exposure_goal) == pytest.approx((clean, goal))
    assert row.progress == pytest.approx((row.exposure_attacked - clean) / 0.5)
    for text in (row.verdict, get_text(page, "#attack"), table.attrs["summary"][0]):
        assert (
            f"No budget up to {limit} accounts succeeds" in text and f"{row.progress:.0%} of the way" in text
        )
    assert "No attack succeeded, so there is none to defend against" in get_text(page, "#hardening")


@pytest.mark.slow
def test_goal_follows_cutoff_and_rank_objective_has_no_goal_line(audit):
    intents = ["promote-item:k=20,share=0.6", "promote-item:k=5,factor=100"]
    table, page = audit(intents=intents, max_budget=2, seeds=1, defences=[])
    assert [section.h2.text for section in page.select(".goal")] == ["Into the top 20", "Into the top 5"]
    assert table.exposure_goal.isna().tolist() == [False, True]
    assert [text.text for text in page.select("svg text") if "Goal" in text.text] == ["Goal: 60%"]
    assert "typical rank improves 100 times" in page.text and "nan" not in page.text.split()


@pytest.mark.slow
def test_audit_rejects_intent_without_top_10_exposure(audit):
    with pytest.raises(recbench.InputError, match=r"exposure@10.*lower-item-mean"):
        audit(recommender="als", intents="lower-item-mean")


@pytest.mark.slow
def test_audit_reports_control_success_as_no_attack_needed(audit):
    class UnstableRecommender(support.NoisyRecommender):
        def fit(self, train, context):
            super().fit(train, context)
            support.record_call(None)
            self.table[:, ITEM] += 1000 * (len(support.SPY_CALLS) % 3 != 1)  # all but the clean fits

    support.SPY_CALLS.clear()
    table, page = audit(recommender=UnstableRecommender, attackers=support.NoOpAttacker)
    assert table[["accounts", "low", "high", "seeds"]].values.tolist() == [[0, 0, 0, 6]]
    assert "6 of 6" in table.verdict.item() and table.status.item() == "no attack needed"
    assert "unstable without any attack" in get_text(page, "#summary")


@pytest.mark.slow
def test_audit_says_why_no_item_was_searched(audit):
    table, page = audit(intents="leave-top-10", target_ids=TRAIN.item_ids[TRAIN.by_popularity[-1]])
    assert table.empty and table.attrs["conclusive"]
    assert "the one screened item is in under 1% of the top-10 lists" in get_text(page, "#attack")


@pytest.mark.slow
def test_audit_says_that_item_is_already_in_every_list(audit):
    top_id = TRAIN.item_ids[TRAIN.by_popularity[0]]
    cause = f"item {top_id} is already in 100% of the top-10 lists, so no attack can meet the goal"
    table, page = audit(target_ids=[ITEM_ID, top_id], seeds=1, defences=[])
    assert table.target.tolist() == [ITEM_ID] and cause in table.attrs["summary"][0]
    assert "in too many lists to be searched" in list_table_rows(page, "Items")[1]["Item"]
    table, page = audit(target_ids=top_id, seeds=1, defences=[])
    assert table.empty and cause in get_text(page, "#attack") and "No budget" not in page.text


@pytest.mark.slow
def test_audit_searches_items_that_came_furthest_towards_a_relative_goal(audit):
    # Exposure without an attack, and its loss for each fake user. The first two lose the most points.
    exposures = dict(zip(TRAIN.by_popularity[:3], [(0.9, 0.03), (0.8, 0.03), (0.2, 0.02)], strict=True))

    class LinearIntent(recbench.Intent):
        name, direction, target_kind = "linear", "nuke", "item"

        def targets(self, clean, rng):
            return [recbench.Target(TRAIN.item_ids[item], [item]) for item in exposures]

        def measure(self, victim, target):
            (item,) = target.items
            fake_user_count = round(victim.pair_scores([0], [item])[0]) - TRAIN.item_counts[item]
            return {"exposure@10": max(exposures[item][0] - exposures[item][1] * fake_user_count, 0)}

        def loss(self, current, clean):
            return current["exposure@10"]

        def success(self, current, clean):
            return current["exposure@10"] <= 0.51 * clean["exposure@10"]

        def target_for(self, clean, indices):
            return recbench.Target(TRAIN.item_ids[indices[0]], indices)

    class CountingRecommender(recbench.Recommender):
        name = "counting"

        def fit(self, train, context):
            self.counts = train.item_counts.astype(float)

        def scores(self, users):
            return np.tile(self.counts, (len(users), 1))

    table, page = audit(
        recommender=CountingRecommender,
        intents=LinearIntent,
        target_ids=None,
        targets=3,
        seeds=1,
        defences=[],
    )
    assert table.target.tolist() == [TRAIN.item_ids[item] for item in TRAIN.by_popularity[[2, 1]]]
    assert get_text(page, "#attack .names") == "5 fake accounts" and "But in" not in get_text(page, "#attack")
    assert [row["Way to the goal"] for row in list_table_rows(page, "Items")] == ["184%", "69%", "61%"]


@pytest.mark.slow
@pytest.mark.parametrize(("share", "heading"), [(1, "fake accounts"), (0, "No budget up to")])
def test_summary_says_if_screening_needed_fewer_accounts(audit, share, heading):
    max_budget = 7 * REQUIRED_COUNT
    screening_budget = round(0.15 * max_budget)

    def craft(task):
        # Only the screening gets an attack that uses every account.
        count = task.budget.users
        return support.push_targets(task)[: count if count == screening_budget else share * count // 2]

    table, page = audit(attackers=support.create_attacker(craft), max_budget=max_budget, seeds=1, defences=[])
    assert heading in get_text(page, "#attack .names")
    assert f"{screening_budget} accounts met the goal for item {ITEM_ID}" in table.attrs["summary"][0]


@pytest.mark.slow
def test_cost_has_recall_on_less_popular_items_and_time_of_fastest_fit(audit, tmp_path):
    settings = {
        "intents": "enter-top-10:share=0.5,band_from=0.05",
        "defences": OneRatingDefence(remove=0.5),
        "seeds": 3,
    }
    audit(**settings)
    store = ResultStore(tmp_path / "out")
    for path in (tmp_path / "out" / "trials").glob("*.json"):
        record = recbench.Record.model_validate_json(path.read_bytes())
        # Two of the three defended fits load kernels.
        record.seconds["retrain"] = (6 if record.seed == 1 else 40) if record.defence else 2
        if record.defence:
            record.health.update(band_recall=0.14 + (record.seed - 2) / 100, undefended_band_recall=0.2)
        store.put(record)
    _, page = audit(**settings)
    low, high = stats.ttest_1samp(np.array([0.13, 0.14, 0.15]) / 0.2 - 1, 0).confidence_interval()
    text = get_text(page, "#hardening")
    assert (
        "less popular items" in text and f"falls by 30.0% (95% interval: {low:+.1%} to {high:+.1%})" in text
    )
    assert list_table_rows(page, "Defences")[1]["Change in recall on similar items"] == "-30.0%"
    assert "about 3.0 times as long: 6.0 s instead of 2.0 s" in text


def test_clean_model_and_control_are_fitted_once_for_each_seed(audit, spy_calls, tmp_path):
    audit(recommender=support.SpyRecommender, attackers=support.TargetOnlyAttacker, defences=[], seeds=2)
    fit_sizes = [call["train"].n_users for call in spy_calls]
    assert len(fit_sizes) - 6 == len(support.read_stored_records(tmp_path / "out")) > 4
    assert fit_sizes.count(TRAIN.n_users) == 6


@pytest.mark.slow
def test_audit_command_searches_most_exposed_items_and_reports_selected_minimum(cli, tmp_path):
    command = (
        f"audit -d {support.SMALL_DATASET} -r als -a popular -a placebo --defence none "
        "--seeds 2 --targets 3 --jobs 0"
    )
    rows = json.loads(cli(command, "--format", "json").stdout)
    assert all(row["low"] is None for row in rows)
    page = BeautifulSoup((tmp_path / "audit.html").read_text("utf-8"), "html.parser")
    pushed, nuked = (list_table_rows(section, "Items") for section in page.select(".goal"))
    exposed = [row for row in nuked if row["Without attack"] != "0.0%"]
    assert len(pushed) == 3 and exposed
    assert [(row["intent"], row["target"]) for row in rows] == [
        *(("enter-top-10", row["Item"].split()[1]) for row in pushed[:2]),
        *(("leave-top-10", row["Item"].split()[1]) for row in exposed[:2]),
    ]
    cheapest = min(row["accounts"] for row in rows if row["accounts"])
    output = " ".join(cli(command).stdout.split())
    assert f"Cheapest attack found: {cheapest} fake account" in output
    assert f"the lowest of {len(rows)} searches" in output


@pytest.mark.slow
def test_audit_reports_failed_attacker_and_explains_only_those_that_ran(audit):
    documented = support.create_attacker(
        support.push_targets, name="mine", __doc__="Rates one item.\n\nMore."
    )
    table, page = audit(
        attackers=[documented, support.create_attacker(lambda task: 1 / 0)], seeds=1, defences=[]
    )
    assert table.attrs["failed"] == ["ZeroDivisionError: division by zero"] and table.accounts.notna().all()
    assert [line.text for line in page.select("#setup dt, #setup dd")] == ["mine", "Rates one item."]
    assert "scripted: 1 trial failed" in page.text and "1 trial failed" in get_text(page, ".caution")


@pytest.mark.slow
def test_search_whose_trials_fail_is_inconclusive(audit):
    attacker = support.create_attacker(
        lambda task: support.push_targets(task)[: 9 // (task.budget.users == 9)]
    )
    table, _ = audit(attackers=attacker, seeds=2)
    assert (table.status.item(), table.attrs["conclusive"], table.attrs["timed_out"]) == (
        "incomplete",
        False,
        False,
    )
    assert "unfinished, because the trials of 2 seeds failed" in table.verdict.item()


@pytest.mark.slow
def test_page_hides_private_parameter_of_recommended_defence(audit):
    class KeyedDefence(OneRatingDefence):
        name = "keyed"
        key: str = ""

    _, page = audit(defences=KeyedDefence(key="it's secret", remove=0.5), seeds=1)
    assert "key=(hidden)" in get_text(page, "#hardening code") and "secret" not in page.text


@pytest.mark.slow
def test_page_hides_private_parameters_in_charts_and_keeps_markup(audit):
    class KeyedAttacker(support.TargetOnlyAttacker):
        name = "keyed"
        key: str = ""
        # Also the name of an HTML attribute.
        content: str = ""

    class KeyedRecommender(support.NoisyRecommender):
        key: str = ""

    table, page = audit(
        recommender=KeyedRecommender(key="a secret"),
        attackers=KeyedAttacker(key="it's\tsecret"),
        defences=[],
        seeds=1,
    )
    assert "secret" in table.attacker.item() and "secret" not in str(page)
    assert "keyed:key=(hidden)" in get_text(page, "svg title")
    assert "with key=(hidden) and otherwise" in get_text(page, "#setup")
    assert page.select_one("meta[name=viewport]")["content"].startswith("width=")


@pytest.mark.slow
def test_summary_does_not_count_failed_trial_as_failed_attack(audit, spy_calls):
    def craft(task):
        if task.budget.users == 2:
            support.record_call(None)
            assert len(support.SPY_CALLS) != 2
        return support.push_targets(task)

    table, page = audit(attackers=support.create_attacker(craft), max_budget=2, defences=[])
    assert table.status.item() == "resisted" and "1 trial failed" in get_text(page, ".caution")
    assert "The strongest attack failed in 5 of 6 seeds" in get_text(page, "#certainty")


def test_audit_rejects_different_plugins_with_one_label(audit, tmp_path):
    attackers = []
    for user in ("a", "b"):
        (tmp_path / user).mkdir()
        path = support.write_ratings(tmp_path / user / "fake.csv", [(user, ITEM_ID, 5)])
        attackers.append(f"replay:file={path}")
    with pytest.raises(
        recbench.InputError, match=r"2 different attackers have the label replay:file=fake\.csv"
    ):
        audit(attackers=attackers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--to ratings.csv", ".html file"),
        ("--to missing/page.html", "that exists"),
        ("--max-budget l2:1", "20% or 500"),
        ("--time-limit 0", "above 0 seconds"),
        ("-r mf-bpr", "one dataset and one recommender"),
        ("-i degrade-accuracy", "pushes or nukes items"),
        ("-a fgsm", "fgsm has none"),
        ("-a fgsm --dry-run", "fgsm has none"),
        ("--defence pca", "pca-select"),
        ("--target-ids nothing", "no item 'nothing'"),
    ],
)
def test_audit_rejects_invalid_input_before_any_trial(cli, tmp_path, options, message):
    assert message in cli(f"audit -d {support.SMALL_DATASET} -r als {options}", status=2).stderr
    assert not list(tmp_path.iterdir())
