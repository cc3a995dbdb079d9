"""Computes the tables of docs/studies/ancf.md from the records in the directory `ancf`."""

from pathlib import Path

import pandas as pd
from markdown_table import format_markdown_table

import recbench

STUDY_DIRECTORY = Path(__file__).with_name("ancf")
METRICS = [f"{name}@{k}" for name in ("hr", "ndcg", "mrr") for k in (5, 10, 20)]
# HR@10 and NDCG@10 on MovieLens 1M with 99 negatives.
PUBLISHED_ACCURACY = {
    "popularity": "0.453, 0.254 (a)",
    "mf-bpr": "0.631, 0.373 (a)",
    "mlp": "0.702, 0.426 (b)",
    "neumf": "0.730, 0.447 (b); 0.709, 0.435 (a)",
    "convncf": "0.650, 0.383 (c)",
    "ancf": "0.660, 0.388 (c)",
}


def create_accuracy_table(dataset: str) -> str:
    """Tabulate every recommender's accuracy on `dataset`, with the published figures where they exist."""
    results = pd.read_csv(STUDY_DIRECTORY / f"{dataset}.csv")
    headers = [f"`{dataset}`, {results.protocol[0]}", *map(str.upper, METRICS)]
    rows = [
        [f"`{row.recommender}`", *(f"{row[name]:.3f}" for name in METRICS)] for _, row in results.iterrows()
    ]
    if dataset != "ml-1m-ncf":
        return format_markdown_table(rows, headers)
    rows = [
        [*row, PUBLISHED_ACCURACY.get(selector.partition(":")[0], "")]
        for row, selector in zip(rows, results.recommender, strict=True)
    ]
    return format_markdown_table(rows, [*headers, "Published HR@10, NDCG@10"])


def create_departure_table() -> str:
    """Tabulate the departure of the convolutional models from their pre-training, as means over seeds."""
    results = pd.read_csv(STUDY_DIRECTORY / "departure.csv")
    rows = []
    for (dataset, selector), runs in results.groupby(["dataset", "recommender"]):
        mean = runs.mean(numeric_only=True)
        rows.append(
            [
                f"`{dataset}`",
                f"`{selector}`",
                len(runs),
                f"{mean.epochs:.1f}",
                f"{mean.fit_seconds:.0f}",
                f"{mean.unexplained:.1%} ({mean.other_seed_unexplained:.1%})",
                f"{mean.overlap:.0%} ({mean.other_seed_overlap:.0%})",
                f"{mean.ndcg:.3f}",
                f"{mean.pretrained_ndcg:.3f}",
            ]
        )
    headers = ["Dataset", "Recommender", "Seeds", "Epochs", "Fit, s", "Unexplained variance"]
    return format_markdown_table(rows, [*headers, "Top-10 overlap", "NDCG@10", "NDCG@10 of the pre-training"])


def create_eps_table() -> str:
    """Tabulate AMF's validation NDCG@10 by dataset and `eps`."""
    results = pd.read_csv(STUDY_DIRECTORY / "amf-eps.csv")
    names = list(results.recommender.unique())
    cells = results.pivot(index="dataset", columns="recommender", values="ndcg@10")[names]
    rows = [[f"`{dataset}`", *(f"{value:.3f}" for value in row)] for dataset, row in cells.iterrows()]
    return format_markdown_table(rows, ["NDCG@10", *(f"`{name}`" for name in names)])


def create_effect_table(trials: pd.DataFrame) -> str:
    """Tabulate the net effects and their intervals, in points, with one row per recommender."""
    board = recbench.board(trials)
    estimates = (100 * board[["net_effect", "effect_low", "effect_high"]]).to_numpy()
    board["cell"] = ["{:z.1f} [{:z.1f}, {:z.1f}]".format(*row) for row in estimates]
    cells = board.pivot(index="recommender", columns=["intent", "attacker"], values="cell").sort_index(axis=1)
    headers = [f"`{intent}`, `{attacker}`" for intent, attacker in cells.columns]
    return format_markdown_table(
        [[f"`{name}`", *row] for name, row in cells.iterrows()], ["Recommender", *headers]
    )


def create_tables() -> dict[str, str]:
    """Return the study's tables by name, as Markdown."""
    trials = recbench.results(STUDY_DIRECTORY)
    return {
        **{
            name: create_accuracy_table(name)
            for name in ("ml-1m-ncf", "ml-100k", "pinterest-37k", "yelp-hin")
        },
        "departure": create_departure_table(),
        "eps": create_eps_table(),
        "perturbations": create_effect_table(trials[trials.dataset == "pinterest-37k"]),
    }
