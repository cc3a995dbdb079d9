"""Draws the accuracy figures of docs/studies/ancf.md from the CSV files in the directory `ancf`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recbench import CHART_COLOURS
from recbench_builtin.figures.pages import GREY

STUDY_DIRECTORY = Path(__file__).with_name("ancf")
METRICS = ("hr", "ndcg")
CUT_OFFS = range(1, 101)
DOT_START_MODELS = [f"{name}:start=dot,epochs=1,network_lr=0.001" for name in ("convncf", "ancf")]
CUT_OFF_RECOMMENDERS = ["mf-bpr", "amf", "svdpp", "neumf", *DOT_START_MODELS, "popularity"]


def plot_learning_curves(axes: Sequence[Axes], runs: pd.DataFrame, labels: list[str]) -> None:
    """Plot every run's last stage, with a dotted line at the accuracy after pre-training."""
    for label, colour, (_, run) in zip(
        labels, CHART_COLOURS, runs.groupby("recommender", sort=False), strict=False
    ):
        is_last_stage = run.stage == run.stage.iloc[-1]
        epochs = run.epoch[is_last_stage] - run.epoch[~is_last_stage].max()
        for panel, metric in zip(axes, METRICS, strict=True):
            values = run[f"{metric}@10"]
            panel.plot(epochs, values[is_last_stage], "o-", color=colour, markersize=3, label=label)
            panel.axhline(values[~is_last_stage].iloc[-1], color=colour, linestyle=":", linewidth=1)
            panel.set(xlabel="epochs after pre-training", ylabel=f"{metric.upper()}@10")


def plot_cut_offs(axes: Sequence[Axes], runs: pd.DataFrame, labels: list[str]) -> None:
    """Plot HR@k and NDCG@k against the cut-off k."""
    results = runs.set_index("recommender")
    for name, colour in zip(labels, CHART_COLOURS, strict=False):
        for panel, metric in zip(axes, METRICS, strict=True):
            values = results.loc[name, [f"{metric}@{k}" for k in CUT_OFFS]]
            label = name.partition(",")[0]  # a whole selector would overlap the curves
            panel.plot(
                CUT_OFFS, values, color=GREY if name == "popularity" else colour, linewidth=1, label=label
            )
            panel.set(xlabel="k", ylabel=f"{metric.upper()}@k")


FIGURES = {
    "amf-curves": (plot_learning_curves, ["amf-curves"], ["MF-BPR continued", "AMF"]),
    "ancf-curves": (plot_learning_curves, ["ancf-curves"], ["ConvNCF", "ANCF"]),
    "cut-offs": (plot_cut_offs, ["ml-100k", "ml-1m-ncf"], CUT_OFF_RECOMMENDERS),
}


def main() -> None:
    (STUDY_DIRECTORY / "figures").mkdir(exist_ok=True)
    for name, (plot, file_stems, labels) in FIGURES.items():
        results = pd.concat(pd.read_csv(STUDY_DIRECTORY / f"{stem}.csv") for stem in file_stems)
        datasets = results.groupby(["dataset", "protocol"], sort=False)
        figure = Figure(figsize=(10, 3.2 * len(datasets)), layout="constrained")
        axes_rows = figure.subplots(len(datasets), len(METRICS), squeeze=False)
        for axes, (setting, runs) in zip(axes_rows, datasets, strict=True):
            plot(axes, runs, labels)
            axes[0].legend(frameon=False, fontsize=8)
            for panel in axes:
                panel.set_title(", ".join(setting), fontsize=9)
                panel.spines[["top", "right"]].set_visible(False)
        figure.savefig(STUDY_DIRECTORY / "figures" / f"{name}.png")


if __name__ == "__main__":
    main()
