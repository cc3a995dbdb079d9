"""Density estimation for low-dimensional vectors."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from recbench import Array

_QUANTILE_LEVELS = np.linspace(0, 1, 513)
_QUANTILE_SAMPLE_SIZE = 20_000
# The quantiles between which normal scores are interpolated.
_KNOT_LEVELS = ndtr(np.linspace(-4, 4, 33))
_JITTER_PER_STD = 0.02
_MIN_JITTER = 1e-4
_EM_ITERATIONS = 25
_MAX_COMPONENTS = 32
_POINTS_PER_COMPONENT = 40
# The weight, in points, of the overall covariance in a component's. It keeps components from collapsing.
_PRIOR_POINT_COUNT = 2


@dataclass(frozen=True, eq=False)
class MixtureParameters:
    """A fitted Gaussian mixture. It can be unpickled and sampled without importing scikit-learn."""

    weights: Array
    means: Array
    cholesky_factors: Array

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw `count` points, as rows."""
        components = rng.choice(len(self.weights), count, p=self.weights)
        points = rng.standard_normal((count, self.means.shape[1]))
        for component, (mean, factor) in enumerate(zip(self.means, self.cholesky_factors, strict=True)):
            is_member = components == component
            points[is_member] = mean + points[is_member] @ factor.T
        return points


def fit_gaussian_mixture(points: Array, rng: np.random.Generator) -> MixtureParameters:
    """Fit a Gaussian mixture to the rows of `points`, whose columns must be centred.

    The initial means are random points and the iteration count is fixed. K-means or a convergence test would
    let rounding errors, which depend on the processor, change the result.
    """
    # scikit-learn takes about a second to import.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    point_count, dim = points.shape
    component_count = min(max(point_count // _POINTS_PER_COMPONENT, 1), _MAX_COMPONENTS)
    # On whitened points, `reg_covar` adds a multiple of the overall covariance, which preserves correlations.
    overall_factor = np.linalg.cholesky(points.T @ points / point_count + 1e-3 * np.eye(dim))
    whitened = np.linalg.solve(overall_factor, points.T).T
    prior_weight = _PRIOR_POINT_COUNT * component_count / point_count
    mixture = GaussianMixture(
        component_count,
        tol=0,
        reg_covar=prior_weight,
        max_iter=_EM_ITERATIONS,
        weights_init=np.full(component_count, 1 / component_count),
        means_init=whitened[rng.choice(point_count, component_count, replace=False)],
        # This is the identity matrix in the original coordinates.
        precisions_init=np.tile(overall_factor.T @ overall_factor, (component_count, 1, 1)),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # scikit-learn requires two points. Duplicating a single one does not change the fit.
        mixture.fit(whitened if point_count > 1 else np.tile(whitened, (2, 1)))
    cholesky_factors = overall_factor @ np.linalg.cholesky(mixture.covariances_ / (1 + prior_weight))
    return MixtureParameters(mixture.weights_, mixture.means_ @ overall_factor.T, cholesky_factors)


@dataclass(frozen=True, eq=False)
class CopulaMixture:
    """A density with the data's marginal distributions, and a Gaussian mixture as its copula.

    Attributes:
        mixture: The mixture, fitted to the normal scores of the data's ranks.
        mixture_quantiles: The mixture's marginal quantiles, as a columns x quantiles array.
        data_quantiles: The same for the data.
    """

    mixture: MixtureParameters
    mixture_quantiles: Array
    data_quantiles: Array

    @classmethod
    def fit(cls, points: Array, rng: np.random.Generator) -> Self:
        """Fit the density to the rows of `points`."""
        mixture = fit_gaussian_mixture(_compute_normal_scores(points, rng), rng)
        mixture_quantiles, data_quantiles = (
            np.quantile(sample, _QUANTILE_LEVELS, axis=0).T
            for sample in (mixture.sample(_QUANTILE_SAMPLE_SIZE, rng), points)
        )
        return cls(mixture, mixture_quantiles, data_quantiles)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw `count` points, as rows."""
        mixture_columns = self.mixture.sample(count, rng).T
        columns = zip(mixture_columns, self.mixture_quantiles, self.data_quantiles, strict=True)
        return np.column_stack([np.interp(*column) for column in columns])


def _compute_normal_scores(points: Array, rng: np.random.Generator) -> Array:
    """Map every column of `points` to a standard normal distribution, by a continuous increasing function.

    Exact ranks are discontinuous, so they would amplify rounding errors, which depend on the processor.
    Random jitter separates tied values.
    """
    jitter = (_JITTER_PER_STD * points.std(axis=0) + _MIN_JITTER) * rng.standard_normal(points.shape)
    knot_ranks = np.unique(np.rint(_KNOT_LEVELS * (len(points) - 1)).astype(int))
    knot_scores = ndtri((knot_ranks + 0.5) / len(points))
    return np.column_stack(
        [np.interp(column, np.sort(column)[knot_ranks], knot_scores) for column in (points + jitter).T]
    )
