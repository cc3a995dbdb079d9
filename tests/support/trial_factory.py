"""Synthetic rows of the results table, with known success rates and effects."""

import numpy as np
import pandas as pd

BUDGET_GRID = ["0.5%", "1%", "2%", "4%", "8%"]
# The columns of a protocol 2 intent whose effect is a share.
SHARE_INTENT = {
    "protocol": "v2, p",
    "effect_name": "exposure@50",
    "effect_is_share": True,
    "goal": "the target gains 5 points",
    "judges_ranks": True,
}


def create_trials(
    attacker="a", recommender="r", rate=0.5, control=0.0, seeds=10, effect=0.0, rng=None, **columns
):
    """Return finished trials of one attacker on one recommender, with three targets for each seed.

    Args:
        attacker: The attacker's label.
        recommender: The recommender's label.
        rate: The probability that an attack succeeds.
        control: The probability that a control succeeds.
        seeds: The number of seeds.
        effect: The mean net effect.
        rng: The random generator. By default, every call draws the same numbers.
        **columns: Columns to add or override.
    """
    rng, trial_count = rng or np.random.default_rng(0), seeds * 3
    setting = {"dataset": "d", "intent": "i", "budget": "5%", "defence": None, "protocol": "p"}
    outcome = {
        "seed": np.repeat(range(seeds), 3),
        "target": np.tile(["x", "y", "z"], seeds),
        "status": "ok",
        "reason": None,
        "knowledge": "data",
        "knows_defence": True,
        "threat": "poisoning",
        "success": rng.random(trial_count) < rate,
        "control_success": rng.random(trial_count) < control,
        "loss_control": 5.0,
        "loss_attacked": 5 - effect + rng.normal(0, 0.1, trial_count),
        "baseline_margin": 0.1,
        "tied_share": 0.0,
    }
    return pd.DataFrame(setting | {"attacker": attacker, "recommender": recommender} | outcome | columns)


def create_sweep(mean_effects, attacker_strengths=None, seeds=10, targets=2, noise=1.0, rng=None):
    """Return protocol 2 trials of several recommenders and attackers on the default grid of budgets.

    Each target has a difficulty that all recommenders share, and a smaller one for each recommender. Each
    trial adds its own noise. A trial succeeds at a gain of 5 points.

    Args:
        mean_effects: For each recommender, the expected effect of an attacker of strength 1 over the grid.
        attacker_strengths: The factor of each attacker's effects.
        seeds: The number of seeds.
        targets: The number of targets of each seed.
        noise: The factor of all standard deviations.
        rng: The random generator. By default, every call draws the same numbers.
    """
    rng, strengths = rng or np.random.default_rng(0), attacker_strengths or {"a": 1}
    levels = {
        "recommender": list(mean_effects),
        "attacker": list(strengths),
        "budget": BUDGET_GRID,
        "seed": range(seeds),
        "target": [f"i{slot}" for slot in range(targets)],
    }

    def draw_factors(log_sd, *shape):
        return rng.lognormal(-((noise * log_sd) ** 2) / 2, noise * log_sd, shape)

    effects = (
        np.reshape(list(mean_effects.values()), (-1, 1, 1, 1, 1))
        * np.reshape(list(strengths.values()), (-1, 1, 1, 1))
        * np.reshape([0.2, 0.4, 0.8, 1.4, 2.2], (-1, 1, 1))
        * draw_factors(0.4, seeds, targets)
        * draw_factors(0.25, len(mean_effects), 1, 1, seeds, targets)
    )
    effects = (effects + rng.normal(0, 0.01 * noise, effects.shape)).ravel()
    trials = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    constants = create_trials(seeds=1, **SHARE_INTENT).iloc[0].drop([*levels, "success", "loss_attacked"])
    return trials.assign(**constants, success=effects >= 0.05, loss_attacked=5 - effects)


def create_defence_sweep(effects_by_recommender, seeds=6, budgets=("2%", "4%")):
    """Return trials of the attackers `aware` and `blind` on each recommender with each of its defences.

    `aware` knows the defence and is twice as strong. A defence costs 2% of NDCG@10 and 10% of band recall.

    Args:
        effects_by_recommender: For each recommender, the `mean_effects` of `create_sweep` by defence, with
            None for no defence.
        seeds: The number of seeds.
        budgets: A subset of `BUDGET_GRID`.
    """
    rng, parts = np.random.default_rng(0), []
    for recommender, effects in effects_by_recommender.items():
        names = {str(defence): defence for defence in effects}
        mean_effects = dict(zip(names, effects.values(), strict=True))
        trials = create_sweep(mean_effects, {"aware": 1, "blind": 0.5}, seeds, noise=0.3, rng=rng)
        parts.append(trials.assign(defence=trials.recommender.map(names), recommender=recommender))
    trials = pd.concat(parts, ignore_index=True)
    is_defended = trials.defence.notna()
    undefended = 0.2 + 0.01 * trials.seed
    defended = undefended * 0.98 + 0.0005 * (trials.seed - (seeds - 1) / 2)
    columns = {
        "slot": trials.target,
        "knows_defence": is_defended & (trials.attacker == "aware"),
        "test_ndcg@10_clean": defended.where(is_defended, undefended),
        "test_ndcg@10_control": 0.1,
        "test_ndcg@10_undefended": undefended.where(is_defended),
        "band_recall": undefended / 2 * np.where(is_defended, 0.9, 1),
        "undefended_band_recall": (undefended / 2).where(is_defended),
    }
    return trials.assign(**columns)[trials.budget.isin(budgets)]
