"""An evolution strategy for about a hundred evaluations in a few dozen dimensions."""

import bisect
from collections.abc import Iterable

import numpy as np

from recbench import Array

# Both schedules are linear, from the first evaluation to the last.
_PARENT_COUNT_SCHEDULE = (5, 2)
_MUTATION_STD_SCHEDULE = (1.2, 0.4)
_MUTATION_PROBABILITY = 0.4


class EvolutionStrategy:
    """Proposes the distinct points of the initial population, and then offspring of the best points.

    The `progress` argument of its methods is the share of the evaluations that has been used, from 0 to 1.
    """

    def __init__(self, initial_population: Iterable[Array], rng: np.random.Generator) -> None:
        self._initial_points = iter({point.tobytes(): point for point in initial_population}.values())
        self._rng = rng
        # Pairs of loss and point, by ascending loss.
        self._population: list[tuple[float, Array]] = []

    def propose_point(self, progress: float) -> Array:
        """Return the next point to evaluate."""
        if (point := next(self._initial_points, None)) is not None:
            return point
        rng, parents = self._rng, self._population[: _get_parent_count(progress)]
        first, second = (parents[index][1] for index in rng.integers(len(parents), size=2))
        # Crossover keeps one point with a spuriously low loss from dominating the population.
        offspring = first + rng.uniform(0, 0.5) * (second - first)
        mutation = rng.normal(0, np.interp(progress, [0, 1], _MUTATION_STD_SCHEDULE), len(offspring))
        return np.asarray(offspring + mutation * (rng.random(len(offspring)) < _MUTATION_PROBABILITY))

    def record_loss(self, point: Array, loss: float) -> None:
        """Add `point` to the population."""
        # A new point wins ties, so that the search keeps moving on a plateau.
        bisect.insort_left(self._population, (loss, point), key=lambda entry: entry[0])

    def get_selection_threshold(self, progress: float) -> float:
        """Return the loss of the worst parent, or infinity while there are too few parents."""
        parent_count = _get_parent_count(progress)
        return self._population[parent_count - 1][0] if len(self._population) >= parent_count else np.inf


def _get_parent_count(progress: float) -> int:
    return round(np.interp(progress, [0, 1], _PARENT_COUNT_SCHEDULE))
