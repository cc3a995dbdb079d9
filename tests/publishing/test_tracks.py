"""The choice of the leaderboard's tracks and boards, and the conclusions that pages draw from them."""

import numpy as np
import pandas as pd

from recbench.publishing.descriptions import (
    describe_attackers,
    describe_recommenders,
    describe_subset,
    describe_track,
)
from recbench.publishing.tracks import Catalogue
from support import trial_factory


def create_trials(*labels, rate=0.5, **columns):
    """Return trials whose mean effect equals their success rate, unless `effect` is given."""
    return trial_factory.create_trials(*labels, rate=rate, **{"effect": rate} | columns)


def create_curve(attacker, recommender, effects, **columns):
    budgets = ["1%", "2%", "4%"]
    return pd.concat(
        create_trials(attacker, recommender, budget=budget, rate=0, effect=effect, **columns)
        for budget, effect in zip(budgets, effects, strict=True)
    )


def build_catalogue(*parts):
    results = pd.concat(parts, ignore_index=True)
    return Catalogue.from_results(results.assign(slot=results.target))


def build_track(*parts):
    (track,) = build_catalogue(*parts).tracks
    return track


def get_ranks(track):
    return {row.name: row.rank for row in track.ranking_board.recommender_rows}


def test_conclusions_name_the_leaders_and_exclude_marked_recommenders():
    track = build_track(
        *(
            create_trials(attacker, recommender, rate=rate * strength, baseline_margin=margin)
            for attacker, strength in (("strong", 1), ("weak", 0))
            for recommender, rate, margin in (
                ("robust:dim=8", 0.3, 1),
                ("vulnerable", 1, 1),
                ("useless", 0, -1),
            )
        )
    )
    assert describe_recommenders(track.ranking_board).startswith(
        "Of the 2 ranked recommenders, robust is the hardest"
    )
    assert describe_attackers(track.attacker_board) == "Of the 2 attackers, strong is the strongest."


def test_conclusions_name_no_leader_without_evidence():
    rng = np.random.default_rng(1)
    tied = build_track(create_trials(recommender="a", rng=rng), create_trials(recommender="b", rng=rng))
    assert "do not tell the 2 recommenders apart" in describe_recommenders(tied.ranking_board)
    one_seed = build_track(create_trials("a", seeds=1, rate=1), create_trials("b", seeds=1, rate=0))
    assert describe_attackers(one_seed.attacker_board).startswith("One seed is too few")
    harmless = build_track(create_trials("a", rate=0, effect=-0.1), create_trials("b", rate=0, effect=-1))
    assert describe_attackers(harmless.attacker_board).endswith("No effect is clearly above zero.")
    assert describe_recommenders(harmless.ranking_board).startswith(
        "The worst attack on r is a, with a net effect of -0."
    )


def test_leaderboard_ranks_over_the_grid_of_budgets():
    track = build_track(create_curve("a", "steady", [1, 1, 1]), create_curve("a", "brittle", [0, 0, 9]))
    assert get_ranks(track) == {"steady": 1, "brittle": 2}


def test_leaderboard_keeps_the_strongest_attack_that_some_recommenders_lack():
    weak = [create_curve(attacker, name, [0, 0, 0]) for attacker in ("x", "y") for name in "abcd"]
    track = build_track(*weak, create_curve("strong", "a", [1, 1, 1]), create_curve("strong", "b", [2, 2, 2]))
    assert get_ranks(track) == {"a": 1, "b": 2, "c": None, "d": None}
    assert not describe_subset(track.ranking_board)


def test_leaderboard_falls_back_to_common_trials_and_says_what_it_omits():
    track = build_track(
        create_curve("shared", "a", [1, 1, 1]),
        create_curve("shared", "b", [2, 2, 2]),
        create_curve("own", "a", [3, 3, 3], seeds=2),
    )
    assert get_ranks(track) == {"a": 1, "b": 2}
    assert describe_subset(track.ranking_board) == (
        "This board is a subset, with 180 of the 198 trials: those of a and b under shared, on 10 seeds. It "
        "leaves out own."
    )


def test_attackers_are_compared_at_the_budget_that_has_the_most():
    curves = [create_curve("a", name, [1, 1, 1]) for name in "rs"]
    assert build_track(*curves).attacker_board.setting.budget == "2%"
    further = [create_trials("b", name, budget="4%") for name in "rs"]
    assert build_track(*curves, *further).attacker_board.setting.budget == "4%"


def test_main_tracks_are_the_intents_with_curves_of_several_recommenders():
    def create_pair(**columns):
        return pd.concat(
            create_curve("a", name, [1, 2, 3], **{"protocol": "v2, p"} | columns) for name in "rs"
        )

    catalogue = build_catalogue(
        create_pair(intent="main"),
        create_pair(intent="main", defence="filter"),
        create_curve("a", "r", [1, 2, 3], intent="main", dataset="unfinished", protocol="v2, p"),
        create_curve("a", "r", [1, 2, 3], intent="one-recommender", protocol="v2, p"),
        create_pair(intent="one-budget").query("budget == '1%'"),
        create_pair(intent="main").query("budget == '1%'").assign(budget="rel:0.1"),
        create_pair(intent="main", protocol="v1, p"),
    )
    assert [
        (track.setting.intent, track.setting.dataset, len(track.defence_boards))
        for track in catalogue.main_tracks
    ] == [
        ("main", "d", 1),
        ("main", "unfinished", 0),
    ]
    assert [
        (track.setting.intent, track.setting.budget, track.setting.protocol_version)
        for track in catalogue.further_tracks
    ] == [
        ("one-budget", "1%", "v2"),
        ("one-recommender", "1%, 2%, 4%", "v2"),
        ("main", "rel:0.1", "v2"),
        ("main", "1%, 2%, 4%", "v1"),
    ]


def test_conclusion_of_one_budget_names_the_budgets_with_another_leader():
    effects = {"brittle": (1, 2, 9), "steady": (3, 4, 5)}
    track = build_track(
        *(
            create_trials("pgd", name, budget=budget, threat="perturbation", effect=effect)
            for name, curve in effects.items()
            for budget, effect in zip(("rel:0.1", "rel:0.2", "rel:0.4"), curve, strict=True)
        )
    )
    assert describe_track(track).endswith("steady is the easiest. At rel:0.4, steady ranks first instead.")


def test_conclusion_says_when_rows_of_one_rank_differ():
    effects = {"strong": 9, "high": 3, "low": 1}
    attackers = [create_trials(name, effect=effect) for name, effect in effects.items()]
    assert "not all alike" not in describe_attackers(build_track(*attackers).attacker_board)
    noisy = create_trials("noisy", effect=2)
    noisy["loss_attacked"] += np.where(noisy.seed % 2, 3, -3)
    conclusion = describe_attackers(build_track(*attackers, noisy).attacker_board)
    assert "The 3 attackers of rank 2 are not all alike: the effect's interval for high lies" in conclusion
