"""Figure 4: how an attack on an item's top user affects other users and items."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from recbench import Chart, ChartAxis, ChartLine, Record
from recbench_builtin.figures.pages import GREY, compute_mean, create_figures, group_by_attacker
from recbench_builtin.intents.scores import SPILL_SIZES

# The size of each subset, by its name in the metrics, in the order of the x axis.
_SUBSET_SIZES = {
    **{f"top{size}": size for size in SPILL_SIZES},
    **{f"bottom{size}": size for size in reversed(SPILL_SIZES)},
}
_POPULATION_LABELS = {"users": "the item's other users", "items": "the user's other items"}


def draw_spill_over(records: list[Record]) -> Iterator[Figure]:
    """Draw the mean score drop of the item's other users, and of the user's other items."""
    return create_figures(
        (record for record in records if "drop_all_users" in record.metrics["clean"]),
        lambda trials: [_build_chart(trials, population) for population in _POPULATION_LABELS],
    )


def _build_chart(records: list[Record], population: str) -> Chart:
    def create_line(
        trial_metrics: list[dict[str, float | None]], colour: str, label: str, style: str
    ) -> ChartLine:
        drops = [
            compute_mean(metrics.get(f"drop_{subset}_{population}") for metrics in trial_metrics)
            for subset in _SUBSET_SIZES
        ]
        return ChartLine(range(len(drops)), drops, colour, label, style)

    lines = []
    for attacker, trials, colour in group_by_attacker(records):
        if oracle_metrics := [trial.path[-1] for trial in trials if trial.path]:
            lines.append(create_line(oracle_metrics, colour, f"{attacker}, claimed", ":"))
        lines.append(create_line([trial.metrics["attacked"] for trial in trials], colour, attacker, "-"))
    lines.append(create_line([record.metrics["control"] for record in records], GREY, "no attack", "--"))
    x_axis = ChartAxis(
        f"{_POPULATION_LABELS[population]}: the top n, then the bottom n",
        ticks={index: str(size) for index, size in enumerate(_SUBSET_SIZES.values())},
    )
    return Chart(x_axis, ChartAxis("mean drop in score", shows_zero=True), lines)
