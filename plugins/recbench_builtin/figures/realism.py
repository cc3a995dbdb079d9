"""Figure 1: how closely the fake users resemble real ones."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from recbench import Chart, ChartAxis, ChartBars, ChartLine, Record, ReferenceLine
from recbench_builtin.figures.pages import (
    GREY,
    average_divergence_curves,
    compute_mean,
    create_figures,
    group_by_attacker,
)

_EIGENVALUE_RANKS = range(1, 11)


def draw_realism(records: list[Record]) -> Iterator[Figure]:
    """Draw the fake users' eigenvalues and divergence, and the generator's training curve if there is one."""
    return create_figures(
        (record for record in records if record.realism),
        _build_charts,
        lambda record: f"Fake users on {record.dataset}, budget {record.budget}",
    )


def _build_charts(records: list[Record]) -> list[Chart | None]:
    spectra, divergences, training_curves = [], [], []
    for index, (attacker, trials, colour) in enumerate(group_by_attacker(records)):
        spectra.append(ChartLine(_EIGENVALUE_RANKS, _average_spectra(trials, "fake"), colour, attacker, "o-"))
        divergences.append(ChartBars([index], [_average_metric(trials, "fake", "js_divergence")], colour))
        # The trials of one seed share a generator, so each seed counts once.
        trials_by_seed = {trial.seed: trial for trial in trials}
        if (curve := average_divergence_curves(trials_by_seed.values(), "generator_loss")) is not None:
            training_curves.append(ChartLine(range(1, len(curve) + 1), curve, colour))
    real_spectrum = _average_spectra(records, "real")
    spectra.append(ChartLine(_EIGENVALUE_RANKS, real_spectrum, GREY, "equally many real users", "--"))
    rank_axis = ChartAxis("eigenvalue", ticks={rank: str(rank) for rank in _EIGENVALUE_RANKS})
    real_divergence = ReferenceLine("y", _average_metric(records, "real", "js_divergence"))
    training_chart = Chart(
        ChartAxis("epoch of the generator"),
        ChartAxis("divergence of 700 users (bits)", limits=(0, None)),
        training_curves,
    )
    return [
        Chart(rank_axis, ChartAxis("size", is_logarithmic=True), spectra),
        Chart(ChartAxis(ticks={}), ChartAxis("divergence (bits)"), divergences, [real_divergence]),
        training_chart if training_curves else None,
    ]


def _average_spectra(trials: list[Record], population: str) -> list[float]:
    return [_average_metric(trials, population, f"eigenvalue_{rank}") for rank in _EIGENVALUE_RANKS]


def _average_metric(trials: list[Record], population: str, metric: str) -> float:
    return compute_mean(trial.realism[population][metric] for trial in trials)
