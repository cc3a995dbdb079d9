import shutil
from pathlib import Path

import pytest

import recbench
import support
from support.record_factory import create_records, write_trials
from support.trial_factory import BUDGET_GRID


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """A results directory with skipped and failed trials. One recommender, `als:dim=2`, has fewer attacks."""
    results_directory = tmp_path_factory.mktemp("results")
    common_settings = {
        "datasets": support.SMALL_DATASET,
        "intents": "promote-item",
        "out": results_directory,
        "jobs": 0,
        "progress": False,
    }
    attackers = ["placebo", "average", "love-hate", "fgsm"]
    budgets = ["4", "16", "rel:0.2"]
    recbench.run(
        **common_settings,
        recommenders=["popularity", "als", "mf-bpr:dim=4"],
        attackers=attackers,
        budgets=budgets,
        seeds=3,
        targets=2,
    )
    recbench.run(
        **common_settings, recommenders="als:dim=2", attackers=attackers[:2], budgets="16", seeds=2, targets=1
    )
    failing_attacker = support.create_attacker(
        lambda task: Path("/home/ann lee/secret/weights.pt").read_bytes(), name="broken"
    )
    recbench.run(
        **common_settings,
        recommenders=["popularity", "als", "mf-bpr:dim=4"],
        attackers=failing_attacker,
        budgets="4",
        seeds=1,
        targets=1,
    )
    return results_directory


@pytest.fixture(scope="session")
def published(results, tmp_path_factory):
    """The published directory of `results`. Tests must not modify it."""
    return recbench.publish(results, tmp_path_factory.mktemp("published"), note="Made-up data.").parent


@pytest.fixture
def site(published, tmp_path):
    """A copy of `published` that the test may modify."""
    return shutil.copytree(published, tmp_path / "site")


@pytest.fixture(scope="session")
def leaderboard(tmp_path_factory):
    """A site from synthetic records, in the shape of the suite `standard`. Tests must not modify it.

    On the dataset `films`, twelve recommenders have the grid of budgets, of which `popularity` and `als` are
    marked. Two of them also have eight attackers at 3%, and one has a defence. The dataset `songs` has two
    recommenders, and a further track.
    """
    names = ["als", "popularity", *(f"model-{index}" for index in range(10))]
    labels = [
        name if name == "popularity" else f"{name}:dim=16,epochs=51,lr=0.0934,reg=0.000277" for name in names
    ]
    goal = "the target enters the top 50 of a further 5% of users"
    records = []

    def add_records(strengths, index, budget, dataset="films", defence=None, **fields):
        scale = float(budget.removesuffix("%")) * (11 if index == 0 else index / 2)
        records.extend(
            create_records(
                {
                    name: [scale * strength * factor for factor in (0.98, 1.02)]
                    for name, strength in strengths.items()
                },
                labels[index],
                defence,
                ndcg=0.01 if index < 2 else 0.05 + index / 1000,
                health={"baseline_margin": index - 1.5},
                intent_traits={"effect_name": "exposure@50", "effect_is_share": True, "goal": goal},
                dataset=dataset,
                budget=budget,
                **fields,
            )
        )

    attackers = [
        "adaptive",
        "popular",
        "average-over-popular",
        "popularity-aware",
        "clone",
        "pga",
        "feo",
        "gan",
    ]
    for budget in BUDGET_GRID:
        for index in range(len(labels)):
            add_records({"adaptive": 1}, index, budget)
        for index in (2, 3):
            add_records({"adaptive": 2}, index, budget, "songs")
    for index in (2, 11):
        add_records({name: 0.5**position for position, name in enumerate(attackers)}, index, "3%")
    add_records({"adaptive": 0.1}, 2, "4%", defence="robust-fit")
    add_records({"clone": 1}, 2, "1%", "songs", intent="remove-top-item")
    source = write_trials(tmp_path_factory.mktemp("records"), records)
    return recbench.publish(
        source, tmp_path_factory.mktemp("leaderboard"), links={"Manual": "method.html"}
    ).parent
