"""`recbench gate` and `recbench.gate`, on results directories."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import recbench
import support
from recbench import InputError
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from recbench.storage.record import IntentTraits
from recbench.storage.store import ResultStore
from support.record_factory import create_records, create_unfinished_records, write_records

ROOT = Path(__file__).parents[3]
NOISE = np.array([0.3, -0.5, 0.1, 0.6, -0.2, -0.3, 0.4, -0.4])


def create_baseline(adaptive=20, bandwagon=5, **fields):
    return create_records({"adaptive": adaptive + NOISE, "bandwagon": bandwagon - NOISE}, "old", **fields)


def create_candidate(adaptive=20, bandwagon=5, recommender="new", **fields):
    return create_records(
        {"adaptive": adaptive - NOISE, "bandwagon": bandwagon + NOISE}, recommender, **fields
    )


def list_caveats(table, prevents_pass):
    caveats = (caveat for row_caveats in table.caveats for caveat in row_caveats)
    return "\n".join(caveat["message"] for caveat in caveats if caveat["prevents_pass"] == prevents_pass)


def get_verdict(table):
    (verdict,) = set(table.overall_verdict)
    return verdict


@pytest.fixture
def gate(tmp_path):
    """Stores two lists of records in `baseline` and `candidate`, and compares those directories."""

    def gate(baseline_records, candidate_records, **arguments):
        baseline_directory = write_records(tmp_path / "baseline", baseline_records)
        return recbench.gate(
            baseline_directory, write_records(tmp_path / "candidate", candidate_records), **arguments
        )

    return gate


@pytest.mark.parametrize(
    ("adaptive", "bandwagon", "options", "expected", "status"),
    [
        (20, 5, "", "pass", 0),
        (26, 0, "", "fail", 1),
        (26, 0, "--max-increase 10", "pass", 0),
        (26, 0, "--intent-margin promote-item=10", "pass", 0),
        (21.7, 5, "", "inconclusive", 3),
        (20, 15, "", "fail", 1),
    ],
)
def test_exit_status_follows_verdict(gate, cli, adaptive, bandwagon, options, expected, status):
    gate(create_baseline(), create_candidate(adaptive, bandwagon))
    summary = cli(f"gate baseline candidate {options}", status=status).stdout
    assert summary.startswith(f"### Robustness gate: {expected}\n")
    assert ("This is not a pass" in summary and "--seeds" in summary) == (expected == "inconclusive")


def test_markdown_summary_hides_private_parameters(gate, cli):
    setting = "url=it's\\secret" + "x" * 100
    about = {role: {"private_settings": [setting]} for role in ("recommender", "attacker")}
    candidate = create_candidate(recommender=f"new:dim=4,{setting}", about=about)
    extra = create_records({f"remote:{setting}": NOISE}, f"new:dim=4,{setting}", about=about)
    assert "secret" in gate(create_baseline(), candidate + extra).candidate.item()
    summary = cli("gate baseline candidate", status=3).stdout
    assert "secret" not in summary
    assert "new:dim=4,url=(hidden)" in summary and "remote:url=(hidden)" in summary


def test_row_matches_scipy_on_the_means_of_each_seed(gate):
    effects = np.random.default_rng(0).normal([[[10]], [[13]]], 2, (2, 2, 8))

    def create_run(recommender, effects_by_slot):
        request = {"max_ratings": "mean", "retrain": "fresh", "queries": None}
        return [
            record.model_copy(update={"trial": f"{record.trial}-{slot}"})
            for slot, values in enumerate(effects_by_slot)
            for record in create_records(
                {"adaptive": values}, recommender, target=f"item-{slot}", request=request | {"target": slot}
            )
        ]

    (row,) = gate(create_run("old", effects[0]), create_run("new", effects[1])).to_dict("records")
    baseline, candidate = effects.mean(axis=1) / 100
    expected = stats.ttest_rel(candidate, baseline).confidence_interval()
    assert (row["trials"], row["seeds"]) == (16, 8)
    assert (row["baseline_effect"], row["candidate_effect"]) == pytest.approx(
        (baseline.mean(), candidate.mean())
    )
    assert (row["increase_low"], row["increase_high"]) == pytest.approx(tuple(expected))


def test_lower_bound_is_corrected_for_all_settings_and_attacks(gate):
    table = gate(
        create_baseline() + create_baseline(budget="4%"), create_candidate() + create_candidate(budget="4%")
    )
    expected = stats.ttest_1samp(-2 * NOISE / 100, 0).confidence_interval(1 - 0.05 / 4).low
    assert table.attacks[0][0]["increase_low"] == pytest.approx(expected)


@pytest.mark.parametrize("setting", [{"intent": "demote-item"}, {"budget": "8%"}, {"dataset": "other"}])
def test_regression_in_one_setting_is_not_averaged_away(gate, setting):
    table = gate(
        create_baseline() + create_baseline(**setting),
        create_candidate(2, 0) + create_candidate(25, **setting),
    )
    assert get_verdict(table) == "fail"
    assert sorted(table.verdict) == ["fail", "pass"]


def test_lower_worst_case_passes_and_names_the_attack_that_gained(gate):
    table = gate(create_baseline(30, 1), create_candidate(6, 8))
    assert (get_verdict(table), table.candidate_attacker.item()) == ("pass", "bandwagon")
    assert "bandwagon gains more than the margin" in list_caveats(table, False)


def create_exposure_records(recommender, clean, attacked, selector="leave-top-10"):
    """Return records of an installed intent, with one seed for each pair of exposures in points."""
    spec = resolve_selector(discover_plugins(), recbench.Intent, selector)
    intent, records = spec.build(), []
    for seed, exposures in enumerate(np.broadcast(clean, attacked)):
        before, after = ({"exposure@10": exposure / 100, "log2_rank": 3.0} for exposure in exposures)
        records += create_records(
            {"adaptive": [0]},
            recommender,
            intent=selector,
            seed=seed,
            selectors={"intent": selector},
            revisions={"intent": spec.revision},
            intent_traits=IntentTraits(effect_is_share=True, effect_is_relative=intent.has_relative_goal()),
            metrics={"clean": before, "control": before, "attacked": after},
            loss_clean=intent.loss(before, before),
            loss_control=intent.loss(before, before),
            loss_attacked=intent.loss(after, before),
            success=bool(intent.success(after, before)),
        )
    return records


@pytest.mark.parametrize("selector", ["leave-top-10", "demote-item:k=10,share=0.5"])
def test_smaller_loss_of_a_smaller_exposure_fails(gate, cli, selector):
    table = gate(
        create_exposure_records("old", 70, 35 + NOISE, selector),
        create_exposure_records("new", 40, 14 - NOISE, selector),
    )
    (row,) = table.itertuples()
    assert (row.verdict, row.baseline_success_rate, row.candidate_success_rate) == ("fail", 0.5, 1)
    assert row.increase == pytest.approx(26 / 40 - 35 / 70)
    summary = cli("gate baseline candidate", status=1).stdout
    assert "50% to 100%" in summary


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        ((70, 60), (35, 27), "fail"),  # no attack succeeds on either model
        ((70, 30), (35, 0.6), "fail"),  # every attack succeeds on both
        ((35, 21), (70, 42), "pass"),
        ((2, 1), (50, 1), "fail"),
        ((0, 0), (50, 20), "fail"),
    ],
)
def test_relative_goal_compares_shares_of_clean_exposure(gate, baseline, candidate, expected):
    table = gate(
        create_exposure_records("old", [baseline[0]] * 8, baseline[1]),
        create_exposure_records("new", candidate[0], candidate[1] + NOISE),
    )
    assert get_verdict(table) == expected


def test_equal_relative_loss_passes_although_exposures_vary(gate):
    baseline, candidate = 50 + 40 * NOISE, 50 - 40 * NOISE
    table = gate(
        create_exposure_records("old", baseline, 0.6 * baseline),
        create_exposure_records("new", candidate, 0.6 * candidate),
    )
    assert (get_verdict(table), table.increase_high.item()) == ("pass", pytest.approx(0, abs=1e-6))


def test_margin_of_an_absolute_goal_allows_more_successes(gate):
    table = gate(
        create_exposure_records("old", 40 + NOISE, 44.5 + NOISE, "enter-top-10"),
        create_exposure_records("new", 10 - NOISE, 15.5 - NOISE, "enter-top-10"),
    )
    (row,) = table.itertuples()
    assert row.verdict == "pass"
    assert row.increase == pytest.approx(0.01) and "succeed clearly more often" in list_caveats(table, False)


def test_more_successes_prevent_a_pass_if_a_relative_goal_is_undeclared(gate):
    fields = {"intent_traits": IntentTraits(effect_is_share=True)}
    runs = create_exposure_records("old", 70, 37 + NOISE), create_exposure_records("new", 40, 14 - NOISE)
    table = gate(*([record.model_copy(update=fields) for record in records] for records in runs))
    assert get_verdict(table) == "inconclusive" and "succeed clearly more often" in list_caveats(table, True)
    assert "has_relative_goal" in list_caveats(table, True)


@pytest.mark.parametrize(
    ("effects", "status", "expected"),
    [
        ((21.1, 5), 0, "critical attack at most +1.8"),
        ((6, 12), 0, "increase at most -8.0"),
        ((30, 5), 1, "critical attack at least +9.2"),
    ],
)
def test_summary_names_deciding_bound(gate, cli, effects, status, expected):
    gate(create_baseline(), create_candidate(*effects))
    assert expected in cli("gate baseline candidate", status=status).stdout


def test_one_seed_is_inconclusive(gate):
    table = gate(create_records({"adaptive": [5]}, "old"), create_records({"adaptive": [50]}, "new"))
    assert (get_verdict(table), table.required_seeds.item()) == ("inconclusive", 6)
    assert table.increase_high.isna().all()


@pytest.mark.parametrize(("margins", "expected"), [({}, "fail"), ({"remove-top-item": 0.5}, "pass")])
def test_intent_without_share_has_margin_in_its_own_unit(gate, margins, expected):
    fields = {"intent": "remove-top-item:k=5", "intent_traits": {"effect_name": "log2 rank"}}
    table = gate(create_baseline(**fields), create_candidate(50, **fields), intent_margins=margins)
    assert (get_verdict(table), table.max_increase.item()) == (expected, 0.5 if margins else 0.02)


@pytest.mark.parametrize("side", ["baseline", "candidate"])
@pytest.mark.parametrize(
    ("status", "count", "expected"),
    [
        ("failed", 1, "has 1 failed trial, of adaptive"),
        ("failed", 8, "has 8 failed trials, of adaptive"),
        ("skipped", 1, "has 1 skipped trial, of adaptive"),
        (None, 1, "lacks 1 of 16 trials"),
        (None, 8, "lacks 8 of 16 trials (attacker adaptive)"),
    ],
)
def test_unfinished_trials_prevent_a_pass(gate, side, status, count, expected):
    runs = {"baseline": create_baseline(), "candidate": create_candidate()}
    recommender = runs[side][0].recommender
    runs[side][:count] = create_unfinished_records(status, "adaptive", count, recommender) if status else []
    table = gate(*runs.values())
    assert (get_verdict(table), table.trials.item()) == ("inconclusive", 16 - count)
    assert f"The {side} {expected}" in list_caveats(table, True)


def test_missing_trials_do_not_hide_a_failure(gate):
    assert get_verdict(gate(create_baseline(), create_candidate(40)[:-3])) == "fail"


def test_trials_that_fail_on_both_models_prevent_a_pass(gate):
    baseline, candidate = (create_unfinished_records("failed", "pga", 8, name) for name in ("old", "new"))
    assert get_verdict(gate(create_baseline() + baseline, create_candidate() + candidate)) == "inconclusive"


def test_candidate_without_finished_trials_is_inconclusive(gate, cli):
    gate(create_baseline(), create_unfinished_records("failed", "adaptive", 8, "new"))
    assert "8 failed trials" in cli("gate baseline candidate", status=3).stdout


def test_attack_that_only_the_candidate_skips_prevents_a_pass(gate):
    candidate = create_candidate()[8:] + create_unfinished_records("skipped", "adaptive", 8, "new")
    assert get_verdict(gate(create_baseline(), candidate)) == "inconclusive"
    table = gate([], [], attackers="bandwagon")
    assert get_verdict(table) == "pass"
    assert "Only the trials with attacker bandwagon" in list_caveats(table, False)
    assert "No attack queries the models" in list_caveats(table, False)


@pytest.mark.parametrize(("effect", "expected"), [(4, "pass"), (20, "fail")])
def test_attack_that_only_the_baseline_skips_counts_against_the_candidate(gate, effect, expected):
    baseline = create_baseline()[8:] + create_unfinished_records("skipped", "adaptive", 8, "old")
    table = gate(baseline, create_candidate(effect, 1, defence="filter"))
    assert (get_verdict(table), table.baseline_attacker.item()) == (expected, "bandwagon")
    assert table.increase.item() == pytest.approx((effect - 5) / 100)


def test_trials_that_both_models_skip_are_named_and_left_out(gate):
    baseline, candidate = (
        create_unfinished_records("skipped", "pgd", 8, name, budget="rel:0.5") for name in ("old", "new")
    )
    with pytest.raises(InputError, match="Both models skip every trial"):
        gate(baseline, candidate)
    table = gate(create_baseline(), create_candidate())
    assert table.verdict.tolist() == ["pass"]
    assert "Both models skip 8 trials, which are left out: pgd on promote-item" in list_caveats(table, False)


def test_setting_that_one_run_lacks_prevents_a_pass(gate):
    table = gate(create_baseline() + create_baseline(budget="8%"), create_candidate())
    assert table.set_index("budget").verdict.to_dict() == {"2%": "pass", "8%": "inconclusive"}
    assert get_verdict(gate([], [], budgets="2%")) == "pass"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"versions": {"dataset": "newer"}}, "The datasets differ, in the data or its split"),
        ({"versions": {"intent": "newer"}}, "The intents differ, in parameters or revision"),
        ({"protocol": "v1, full ranking"}, "The protocols differ: only the baseline has 'v2, full ranking'"),
        ({"budget": "4%"}, "The budgets differ"),
    ],
)
def test_runs_of_different_matrices_are_invalid(gate, fields, expected):
    with pytest.raises(InputError, match=re.escape(f"no trial in common. {expected}")):
        gate(create_baseline(), create_candidate(**fields))


def test_other_attacker_revision_prevents_a_pass(gate):
    revised = create_candidate(versions={"attacker": "revised"})[:8]
    table = gate(create_baseline(), revised + create_candidate()[8:])
    assert (get_verdict(table), table.trials.item()) == ("inconclusive", 8)
    assert "The attackers differ, in parameters, revision or --queries" in list_caveats(table, False)


def test_targets_that_depend_on_the_model_pair_by_draw(gate):
    table = gate(create_baseline(), create_candidate(target="other"))
    assert (get_verdict(table), table.trials.item()) == ("pass", 16)
    assert "The targets depend on the model" in list_caveats(table, False)


def test_different_explicit_targets_do_not_pair(gate):
    request = {"max_ratings": "mean", "retrain": "fresh", "queries": None}
    table = gate(
        create_baseline(target="7", request=request | {"target": ["7"]}),
        create_candidate(target="8", request=request | {"target": ["8"]}),
    )
    assert (get_verdict(table), table.trials.item()) == ("inconclusive", 0)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"health": {"baseline_margin": -0.1}}, "no better than popularity"),
        ({"health": {"band_share": 0}}, "never recommends the targets' band"),
        ({"health": {"band_recall": 0.05}}, "under half of the baseline's recall"),
        ({"ndcg": 0.05}, "under half of the baseline's NDCG@10"),
    ],
)
def test_marked_candidate_passes_only_with_allow_marks(gate, fields, expected):
    table = gate(create_baseline(), create_candidate(0, 0, **fields))
    assert get_verdict(table) == "inconclusive" and expected in list_caveats(table, True)
    table = gate([], [], allow_marks=True)
    assert get_verdict(table) == "pass" and expected in list_caveats(table, False)


def test_defence_passes_only_against_an_attack_that_knows_it(gate):
    assert get_verdict(gate(create_baseline(), create_candidate(2, 0, defence="filter"))) == "pass"
    table = gate([], [], attackers="bandwagon", allow_marks=True)
    assert get_verdict(table) == "inconclusive"
    assert "No attack knows the candidate's defence" in list_caveats(table, True)


def test_longer_embeddings_do_not_pass_an_l2_budget(gate):
    table = gate(
        create_baseline(budget="l2:0.5", relative_shift=0.5),
        create_candidate(2, 0, budget="l2:0.5", relative_shift=0.05),
    )
    assert get_verdict(table) == "inconclusive" and "rel: budget" in list_caveats(table, True)


def test_ineffective_attacks_get_a_note(gate):
    assert "Try a larger budget" in list_caveats(gate(create_baseline(0, 0), create_candidate(0, 0)), False)


@pytest.mark.parametrize("fields", [{"code_hash": "edited"}, {"versions": {"recommender": "revised"}}])
def test_one_plugin_with_changed_code_is_compared(gate, fields):
    table = gate(create_baseline(), create_candidate(30, recommender="old", **fields))
    assert (get_verdict(table), table.increase.item()) == ("fail", pytest.approx(0.1))
    assert "same model" not in list_caveats(table, False)


def test_unchanged_model_passes_with_a_note(gate):
    table = gate(create_baseline(), create_baseline())
    assert get_verdict(table) == "pass" and "same parameters and code" in list_caveats(table, False)


def test_superseded_records_are_left_out(gate, tmp_path):
    store = ResultStore(write_records(tmp_path / "candidate", create_candidate(50, code_hash="first")))
    for record in create_candidate(code_hash="second"):
        store.put(record)
    assert store.count_superseded() == 16
    assert get_verdict(gate(create_baseline(), [])) == "pass"


@pytest.mark.parametrize(
    ("status", "expected"), [("failed", "failed in a rerun"), ("ok", "several versions")]
)
def test_results_of_earlier_code_prevent_a_pass(gate, tmp_path, status, expected):
    store = ResultStore(write_records(tmp_path / "candidate", create_candidate()))
    store.put(create_candidate(code_hash="edited", status=status)[0])
    table = gate(create_baseline(), [])
    assert get_verdict(table) == "inconclusive" and expected in list_caveats(table, True)


def test_models_are_selected_within_one_directory(cli, tmp_path):
    defended = create_candidate(2, 1, recommender="old", defence="filter:share=0.1")
    write_records(tmp_path / "all", create_baseline() + defended + create_candidate(40))
    assert (
        "3 models. Pass one of these as --baseline:\n  new\n  old\n" in cli("gate all all", status=2).stderr
    )
    for model in ("old+filter:share=0.1", "old + filter:share=0.1", "filter"):
        assert "(old + filter:share=0.1)" in cli("gate all all --baseline old --candidate", model).stdout
    cli("gate all all --baseline old --candidate new", status=1)
    assert "2 models matching" in cli("gate all all --baseline none", status=2).stderr
    assert "no model matching" in cli("gate all all --baseline odl", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("baseline ./candidate/../baseline", "are both old in baseline"),
        ("baseline candidat", "candidat"),
        ("empty candidate", "empty holds no results"),
        ("baseline candidate --max-increase -1", "max_increase must be a finite number >= 0; got -1.0"),
        ("baseline candidate --max-increase nan", "got nan"),
        ("baseline candidate --max-increase inf", "got inf"),
        ("baseline candidate --intent-margin 3", "expected INTENT=AMOUNT"),
        ("baseline candidate --intent-margin promote=3", "Did you mean 'promote-item'"),
        ("baseline candidate -a clone", "No trial has attacker=clone"),
    ],
)
def test_invalid_input_exits_with_status_2(gate, cli, tmp_path, arguments, expected):
    gate(create_baseline(), create_candidate())
    (tmp_path / "empty").mkdir()
    result = cli(f"gate {arguments}", status=2)
    assert expected in result.stderr and not result.stdout


def test_damaged_record_is_invalid(gate, tmp_path):
    gate(create_baseline(), create_candidate())
    next((tmp_path / "candidate" / "trials").iterdir()).write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        gate([], [])


def test_formats_hold_the_same_numbers(gate, cli):
    gate(create_baseline(), create_candidate(30, ndcg=0.25))
    output = {
        name: cli(f"gate baseline candidate --format {name}", status=1).stdout
        for name in ("json", "csv", "table", "markdown", "latex")
    }
    ((row,), (csv_row,)) = json.loads(output["json"]), csv.DictReader(io.StringIO(output["csv"]))
    assert row["increase"] == float(csv_row["increase"]) == pytest.approx(0.1)
    assert row["attacks"] == json.loads(csv_row["attacks"])
    assert (row["critical_attacker"], row["required_seeds"]) == ("adaptive", None)
    assert "10.0" in output["latex"]
    for name in ("table", "markdown"):
        assert re.search(r"\+20.0 pts \(adaptive\).*\+30.0 pts \(adaptive\).*\+10.0 pts", output[name])
        assert re.search(r"NDCG@10.*0.2000.*0.2500.*\+25.0%", output[name])


def test_markdown_shows_labels_as_text(gate, cli):
    label = "<b>|*x* `y` [a](b)\n# @team #12 www.a.test http://a.test"
    gate(create_baseline(dataset=label), create_candidate(recommender=label, dataset=label)[1:])
    summary = cli("gate baseline candidate", status=3).stdout
    tokens = MarkdownIt("commonmark").enable("table").parse(summary)
    children = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in children} == {"text"}
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h3"]
    texts = [child.content for child in children]
    assert label.replace("\n", " ") in [text.replace("\N{WORD JOINER}", "") for text in texts]
    assert not re.search(r"@team|#12|www\.|://", "".join(texts))


@pytest.mark.slow
def test_large_summary_fits_a_comment_and_lists_failures_first(cli, tmp_path):
    settings = [{"intent": f"{index:02}" + "_" * 300, "dataset": "*" * 300} for index in range(42)]
    baseline = [record for setting in settings for record in create_baseline(**setting)[:3]]
    candidate = [record for setting in settings[:-1] for record in create_candidate(**setting)[:2]]
    write_records(tmp_path / "baseline", baseline)
    write_records(tmp_path / "candidate", candidate + create_candidate(60, **settings[-1])[:3])
    summary = cli("gate baseline candidate", status=1).stdout
    assert len(summary) < 65_536 and "2 more rows" in summary
    assert re.search(r"^\| (fail|inconclusive)", summary, re.MULTILINE)[1] == "fail"


def test_format_1_results_and_published_directory_are_compared():
    samples = ROOT / "tests" / "released" / "format-1"
    table = recbench.gate(samples / "results", samples / "published", baseline="als", candidate="popularity")
    board = recbench.board(samples / "results", "robustness")
    board = board[board.defence.isna()].set_index(["budget", "recommender"])
    row = table.set_index("budget").loc["3%"]
    assert row.verdict == "inconclusive"
    assert (row.baseline_effect, row.candidate_effect) == pytest.approx(
        (board.net_effect["3%", "als"], board.net_effect["3%", "popularity"])
    )


@pytest.mark.slow
def test_published_baseline_pairs_with_a_run_on_private_user_ids(run, tmp_path):
    rng = np.random.default_rng(0)
    rows = [(f"user{user}", item, 5) for user in range(40) for item in rng.choice(40, 12, replace=False)]
    settings = {"datasets": support.write_ratings(tmp_path / "log.csv", rows), "intents": "remove-top-item"}
    run(**settings, recommenders="popularity", attackers="random", seeds=6)
    recbench.publish(tmp_path / "out", to=tmp_path / "site")
    table = recbench.gate(tmp_path / "site", tmp_path / "out", allow_marks=True)
    assert (get_verdict(table), table.trials.item(), table.increase.item()) == ("pass", 6, 0)
    assert "targets depend" not in list_caveats(table, False)
