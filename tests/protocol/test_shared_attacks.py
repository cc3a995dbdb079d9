"""An attacker that declares `caches_profiles` crafts once for all trials with the same attack inputs."""

import pytest

import recbench
import support
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector


def record_feedback(task):
    support.record_call(task.feedback)
    return support.push_targets(task)


@pytest.mark.parametrize(
    ("level", "substitute", "expected_count"),
    [("data", None, 2), ("query", None, 6), ("white-box", "als", 6), ("query", "als", 4)],
)
def test_victims_and_defences_share_profiles_unless_attacker_accesses_them(
    run, spy_calls, level, substitute, expected_count
):
    attacker = support.create_attacker(record_feedback, level, substitute=lambda self: substitute)
    trials = run(
        recommenders=["als", "popularity", support.NoisyRecommender],
        attackers=attacker,
        defences=["none", "fap"],
    )
    assert len(spy_calls) == expected_count and set(spy_calls) == {"explicit", "implicit"}
    assert trials.status.tolist() == ["ok"] * 6 and trials.attack_seconds.nunique() == expected_count


def test_attacker_without_caches_profiles_crafts_in_every_trial(run, spy_calls):
    run(attackers=support.create_attacker(record_feedback, caches_profiles=False), defences=["none", "fap"])
    assert len(spy_calls) == 2


@pytest.mark.slow
def test_profile_caching_does_not_change_records(run, tmp_path, monkeypatch):
    settings = {
        "recommenders": ["popularity", support.NoisyRecommender],
        "attackers": ["segment", "zero-order-plus:surrogate=als"],
        "intents": ["promote-item", "remove-top-item"],
        "budgets": ["4", "8"],
        "seeds": 2,
        "queries": 4,
    }
    for caches_profiles, directory in ((True, "shared"), (False, "alone")):
        for selector in settings["attackers"]:
            attacker = resolve_selector(discover_plugins(), recbench.Attacker, selector).plugin
            monkeypatch.setattr(attacker, "caches_profiles", caches_profiles)
        run(**settings, out=tmp_path / directory)
    assert support.read_stored_records(tmp_path / "shared") == support.read_stored_records(tmp_path / "alone")
