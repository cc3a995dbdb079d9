"""Simulates the verdicts of `recbench gate` at its default margin, on the published trials of promotion.

    python tests/speed/gate_error_rates.py

Each repetition draws a dataset and two recommenders, and resamples their 10 seeds. The candidate's effects
are shifted so that the true increases are known, which keeps their real skew and correlation.
"""

from collections import Counter
from pathlib import Path

import numpy as np
from tabulate import tabulate

import recbench
from recbench.analysis.results import get_plugin_name
from recbench.auditing.gate.decision import PairedEffects, combine_verdicts

LEADERBOARDS = Path(__file__).parents[2] / "leaderboards"
DATASETS = ["ml-100k", "lastfm-seq"]
RECOMMENDERS = ["amf", "ease", "ials", "item-knn", "lightgcn", "mf-bpr"]
BUDGETS = ["0.5%", "1%", "2%", "4%", "8%"]
SEED_COUNTS = [3, 5, 10, 20]
REPETITIONS = 2000
MARGIN = 0.02
# Each has its budgets, the increase of the worst attack, that of the others, and the verdict to count.
SCENARIOS = {
    "False failure: equal models, five budgets": (BUDGETS, 0, 0, "fail"),
    "False failure: every attack at the margin, five budgets": (BUDGETS, MARGIN, MARGIN, "fail"),
    "False pass: the worst attack at the margin, budget 2%": (["2%"], MARGIN, 0, "pass"),
    "False pass: the worst attack at twice the margin, budget 2%": (["2%"], 2 * MARGIN, 0, "pass"),
    "Pass: equal models, budget 2%": (["2%"], 0, 0, "pass"),
    "Pass: equal models, five budgets": (BUDGETS, 0, 0, "pass"),
    "Failure: the worst attack gains 5 points, budget 2%": (["2%"], 0.05, 0, "fail"),
}


def read_effects():
    """Return the net effects, with the axes dataset, recommender, budget, attacker and seed."""
    trials = recbench.results(LEADERBOARDS)
    trials = trials.assign(recommender=trials.recommender.map(get_plugin_name)).query(
        "dataset in @DATASETS and recommender in @RECOMMENDERS and budget in @BUDGETS"
        " and intent == 'promote-item' and defence.isna()"
    )
    trials = trials.assign(
        effect=trials.loss_control - trials.loss_attacked, budget=trials.budget.map(BUDGETS.index)
    )
    means = trials.groupby(["dataset", "recommender", "budget", "attacker", "seed"]).effect.mean()
    return means.to_numpy().reshape(means.index.levshape)


def simulate_verdict(effects, rng, seed_count, budgets, worst_increase, other_increase):
    models = rng.choice(effects.shape[1], 2, replace=False)
    baseline, candidate = effects[rng.integers(len(effects)), models][:, list(map(BUDGETS.index, budgets))]
    means = baseline.mean(axis=2, keepdims=True)
    increases = np.where(means == means.max(axis=1, keepdims=True), worst_increase, other_increase)
    candidate = candidate - candidate.mean(axis=2, keepdims=True) + means + increases
    seeds = rng.integers(effects.shape[-1], size=seed_count)
    settings = map(PairedEffects.from_seed_means, baseline[..., seeds], candidate[..., seeds], strict=True)
    return combine_verdicts([setting.decide_verdict(MARGIN, means.size) for setting in settings])


def main():
    effects, rng, rows = read_effects(), np.random.default_rng(0), []
    differences = np.array([effects[:, i] - effects[:, j] for i in range(effects.shape[1]) for j in range(i)])
    medians = 100 * np.median(differences.std(axis=-1, ddof=1).max(axis=-1), axis=(0, 1))
    print("Median standard deviation of the noisiest attack's differences, in points:")
    print(dict(zip(BUDGETS, medians.round(1).tolist(), strict=True)))
    for name, (*scenario, verdict) in SCENARIOS.items():
        counts = [
            Counter(simulate_verdict(effects, rng, seed_count, *scenario) for _ in range(REPETITIONS))
            for seed_count in SEED_COUNTS
        ]
        rows.append([name, *(f"{count[verdict] / REPETITIONS:.1%}" for count in counts)])
    print(tabulate(rows, ["Outcome", *(f"{count} seeds" for count in SEED_COUNTS)], "github"))


if __name__ == "__main__":
    main()
