"""Runs the trials of docs/studies/published-attacks.md, and prints its table.

Usage: python leaderboards/studies/measure_published_attacks.py RESULTS_DIRECTORY
"""

import sys

import pandas as pd
from markdown_table import format_markdown_table

import recbench
from recbench.metrics import estimate_mean_over_seeds

RANKERS = ["ials", "mf-bpr"]
# An attack, its starting point or another reference, and the victims.
COMPARISONS = [
    ("pga", "pga:steps=0", [*RANKERS, "als"]),
    ("revadv", "revadv:steps=0", RANKERS),
    ("leg-up", "leg-up:rounds=0", [*RANKERS, "als"]),
    ("feo", "feo:weight=0", RANKERS),
    ("rapu-r", "rapu-r:epochs=0", RANKERS),
    ("clear", "clear:rounds=0", RANKERS),
    ("clear", "clear:steps=0", RANKERS),
    ("dpa2dl", "dpa2dl:weight=0", RANKERS),
    ("aush", "aush:steps=0", ["als"]),
    ("organic", "clone", RANKERS),
]
HEADERS = ["Attack", "Reference", "Victim", "Exposure@50", "Difference", "Log2 rank", "Difference"]


def run_trials(attackers: list[str], victims: list[str], output_directory: str) -> pd.DataFrame:
    """Run the trials that `output_directory` lacks, and return all of them."""
    return recbench.run(
        datasets="ml-100k",
        recommenders=victims,
        attackers=attackers,
        intents="promote-item",
        budgets="3%",
        seeds=10,
        targets=1,
        out=output_directory,
        jobs=0,
        progress=False,
    )


def format_comparison(attack: pd.DataFrame, start: pd.DataFrame, metric: str, factor: int) -> list[str]:
    """Format the attack's net change of `factor` times `metric`, and its paired difference from the start."""
    attack_gains, start_gains = (
        factor * (trials[f"{metric}_attacked"] - trials[f"{metric}_control"]) for trials in (attack, start)
    )
    differences = attack_gains - start_gains
    estimate = estimate_mean_over_seeds(differences.to_numpy(), differences.index.to_numpy())
    digits = 2 if abs(factor) == 1 else 1
    value, low, high = (f"{number:+.{digits}f}" for number in estimate)
    return [f"{attack_gains.mean():.{digits}f}", f"{value} [{low}, {high}]"]


def create_table(output_directory: str) -> str:
    """Return the study's table, as Markdown."""
    rows = []
    for attack, start, victims in COMPARISONS:
        trials = run_trials([attack, start], victims, output_directory).set_index("seed")
        for victim in victims:
            pair = [
                trials[(trials.recommender == victim) & (trials.attacker == name)] for name in (attack, start)
            ]
            exposure_cells = format_comparison(*pair, "exposure@50", 100)
            rank_cells = format_comparison(*pair, "log2_rank", -1)
            rows.append([f"`{attack}`", f"`{start}`", f"`{victim}`", *exposure_cells, *rank_cells])
    return format_markdown_table(rows, HEADERS)


if __name__ == "__main__":
    print(create_table(sys.argv[1]))
