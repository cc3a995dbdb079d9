"""Prints the tables of docs/studies/defences.md on the parts of `robust-fit`. It needs the data.

The ceiling is the net exposure of an attack that reaches the highest cap which its accounts can buy.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from markdown_table import format_markdown_table

import recbench
from recbench.execution.executors import limit_to_one_thread
from recbench.metrics.intervals import compute_t_half_width
from recbench.metrics.ranking import compute_user_accuracy
from recbench.protocol.defending import DefendedTrainer
from recbench.protocol.diagnostics import measure_band
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from recbench_builtin.defences.robust_fit.defence import SLACK, OffsetModel
from recbench_builtin.defences.robust_fit.exposure_caps import (
    compute_exposure_caps,
    run_auction,
    select_candidates,
)
from recbench_builtin.intents.item_rank import PromoteItem, rank_unrated_pairs

# With an infinite slack, only the averaging remains. 0 stands for the undefended model.
SLACKS = (0, SLACK, 1.5, 2, math.inf)
FRONTIER_RECOMMENDER = "ials"


class Measurement(NamedTuple):
    """One model's NDCG@10 for each user, its band recall, and its ceiling in points."""

    user_ndcg: recbench.Array
    band_recall: float
    ceiling: float


def measure_model(
    model: recbench.Recommender, split: recbench.Split, trials: pd.DataFrame, slack: float
) -> Measurement:
    """Measure `model`. Its ceiling is the mean over `trials`, for fake users who rate only the target."""
    train, victim = split.train, recbench.Victim(model, split)
    (item,) = {train.item_index[target] for target in trials.target}
    _, ranks = rank_unrated_pairs(victim, np.array([item]))
    caps = []
    for fake_count in trials.fake_users.astype(int):
        counts, user_count = (
            train.item_counts + fake_count * (np.arange(train.n_items) == item),
            train.n_users + fake_count,
        )
        caps.append(np.ceil(slack * compute_exposure_caps(counts, user_count)[-1, item] * user_count))
    band = PromoteItem().get_target_band(train, recbench.Target("", np.array([item])))
    assert band is not None
    return Measurement(
        compute_user_accuracy(*victim.test_ranks, k=10)["ndcg"],
        measure_band(victim, band, 50)["band_recall"],
        100 * float(np.mean(caps) / len(ranks) - np.mean(ranks <= 50)),
    )


def measure_seed(recommender: str, split: recbench.Split, trials: pd.DataFrame) -> dict[float, Measurement]:
    """Measure the clean models of the seed of `trials`, by slack."""
    registry, train = discover_plugins(), split.train
    spec = resolve_selector(registry, recbench.Recommender, recommender)
    defence = resolve_selector(registry, recbench.Defence, "robust-fit")
    trainer = DefendedTrainer(spec, train, int(trials.seed.iloc[0]), defence=defence)
    defended = trainer.get_clean_model()
    assert isinstance(defended, OffsetModel)
    models = {0: trainer.undefended.get_clean_model(), SLACK: defended, math.inf: defended.model}
    if recommender == FRONTIER_RECOMMENDER:
        candidates = select_candidates(defended.model, train, np.arange(train.n_users))
        caps = compute_exposure_caps(train.item_counts, train.n_users)
        for slack in set(SLACKS) - models.keys():
            models[slack] = OffsetModel(defended.model, run_auction(candidates, slack * caps).offsets)
    return {slack: measure_model(models[slack], split, trials, slack) for slack in SLACKS if slack in models}


def format_change(values: recbench.Array, reference: recbench.Array) -> str:
    """Format the relative change of the mean, with a paired 95% interval over the users."""
    changes = 100 * (values - reference) / reference.mean()
    mean, half_width = changes.mean(), compute_t_half_width(changes)
    return f"{mean:+z.1f} [{mean - half_width:+z.1f}, {mean + half_width:+z.1f}]"


def main() -> None:
    """Print a row for each dataset, recommender and slack."""
    trials, rows = recbench.results(Path(__file__).parent / "defences"), []
    trials = trials.query("defence == 'robust-fit' and attacker == 'organic'")
    for (dataset, recommender), group in trials.groupby(["dataset", "recommender"]):
        split = recbench.load_split(str(dataset))
        seeds = [measure_seed(str(recommender), split, subset) for _, subset in group.groupby("seed")]
        means = {
            slack: Measurement(
                *(np.mean(values, axis=0) for values in zip(*(seed[slack] for seed in seeds), strict=True))
            )
            for slack in seeds[0]
        }
        undefended = means.pop(0)
        for slack, mean in means.items():
            has_caps = math.isfinite(slack)
            rows.append(
                [
                    f"`{dataset}`",
                    f"`{recommender}`",
                    f"{slack:g}" if has_caps else "no caps",
                    f"{mean.ceiling:.1f}" if has_caps else "",
                    format_change(mean.user_ndcg, undefended.user_ndcg),
                    f"{100 * (mean.band_recall / undefended.band_recall - 1):+z.0f}",
                ]
            )
    print(
        format_markdown_table(
            rows, ["Data", "Recommender", "Slack", "Ceiling", "NDCG@10, %", "Band recall, %"]
        )
    )


if __name__ == "__main__":
    with limit_to_one_thread():
        main()
