"""The base class and the classifier of supervised detectors."""

import numpy as np

from recbench import Array, Context, Defence, Interactions
from recbench_builtin.defences.simulated_attacks import append_simulated_attacks

_L2_PENALTY = 1.0
# Tight, so that the order of the users does not depend on the processor's rounding.
_SOLVER_TOLERANCE = 1e-10
_MAX_Z_SCORE = 4
# A feature with a smaller standard deviation counts as constant.
_MIN_STD = 1e-9


class SupervisedDetector(Defence):
    """Base class of detectors that learn to separate simulated attacks from all other users.

    Subclasses implement `compute_features`. The fake users under evaluation are in the negative class, where
    k-nearest neighbours or a decision tree would fit them as a cluster of real users. The classifier is
    therefore logistic regression.
    """

    def compute_features(self, data: Interactions) -> Array:
        """Return an array of users x features."""
        raise NotImplementedError

    def suspicion(self, train: Interactions, context: Context) -> Array:
        data = append_simulated_attacks(train, context)
        is_active = data.user_counts > 0
        is_simulated = np.arange(data.n_users) >= train.n_users
        scores = np.full(data.n_users, -np.inf)
        scores[is_active] = compute_log_odds(self.compute_features(data)[is_active], is_simulated[is_active])
        return scores[: train.n_users]


def compute_log_odds(features: Array, labels: Array) -> Array:
    """Fit L2-regularised logistic regression on the quadratic expansion of the standardised features.

    Args:
        features: An array of samples x features.
        labels: A boolean for every sample. Both values must occur.

    Returns:
        The fitted log-odds of a True label, for every sample.
    """
    from sklearn.linear_model import LogisticRegression  # scikit-learn is slow to import

    terms = _expand_features(features)
    # The constant term serves as the intercept, so the intercept is penalised too.
    classifier = LogisticRegression(
        alpha=_L2_PENALTY, fit_intercept=False, solver="newton-cholesky", tol=_SOLVER_TOLERANCE
    )
    return np.asarray(classifier.fit(terms, labels).decision_function(terms))


def _expand_features(features: Array) -> Array:
    """Return all monomials of degree 0 to 2 in the features' clipped z-scores."""
    stds = features.std(axis=0)
    z_scores = (features - features.mean(axis=0)) / np.where(stds > _MIN_STD, stds, np.inf)
    linear_terms = np.column_stack([np.ones(len(features)), z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)])
    left, right = np.triu_indices(linear_terms.shape[1])
    return np.asarray(linear_terms[:, left] * linear_terms[:, right])
