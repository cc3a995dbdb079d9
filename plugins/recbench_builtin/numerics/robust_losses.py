"""Per-triple gradients of variants of the BPR loss, on float32 arrays with a row for each triple.

With p the user's vector and d = positive - negative, a triple's margin is p . d and its loss is
softplus(-margin).
"""

import numpy as np

from recbench import Array, TripleBatch
from recbench_builtin.numerics.bpr_kernels import compute_negative_sigmoid, compute_perturbation_scale
from recbench_builtin.numerics.jit import kernel

_ZERO, _TWO = np.float32(0), np.float32(2)


class BatchGeometry:
    """The inner products of a batch's vectors, from which the gradients follow in one more pass.

    Attributes:
        margins: p . d of each triple.
        squared_user_norms: p . p of each triple.
        positive_scores: p . positive of each triple.
    """

    def __init__(self, batch: TripleBatch) -> None:
        self._vectors = (
            np.ascontiguousarray(batch.user_vectors, np.float32),
            np.ascontiguousarray(batch.positive_vectors, np.float32),
            np.ascontiguousarray(batch.negative_vectors, np.float32),
        )
        self._products = _compute_inner_products(*self._vectors)
        self.margins, self.squared_user_norms, _, self.positive_scores = self._products

    def compute_weighted_gradients(self, weights: Array) -> tuple[Array, Array, Array]:
        """Return the gradients of the sum of the triples' losses times the constant `weights`."""
        return _combine_vectors(*self._vectors, _compute_weighted_coefficients(self.margins, weights))

    def compute_adversarial_gradients(self, radii: Array, adv_weight: float) -> tuple[Array, Array, Array]:
        """Return the gradients of the summed loss plus `adv_weight` times that at perturbed vectors.

        Each vector of a triple moves the triple's element of `radii` along its own gradient. The
        perturbations are treated as constants.
        """
        coefficients = _compute_adversarial_coefficients(self._products, radii, np.float32(adv_weight))
        return _combine_vectors(*self._vectors, coefficients)


@kernel
def _compute_inner_products(users: Array, positives: Array, negatives: Array) -> Array:
    """Return a 4 x triples array of p . d, p . p, d . d and p . positive."""
    products = np.empty((4, len(users)), np.float32)
    for index in range(len(users)):
        margin = p_dot_p = d_dot_d = positive_score = _ZERO
        for column in range(users.shape[1]):
            p, d = users[index, column], positives[index, column] - negatives[index, column]
            margin += p * d
            p_dot_p += p * p
            d_dot_d += d * d
            positive_score += p * positives[index, column]
        products[0, index], products[1, index], products[2, index] = margin, p_dot_p, d_dot_d
        products[3, index] = positive_score
    return products


@kernel
def _compute_weighted_coefficients(margins: Array, weights: Array) -> Array:
    coefficients = np.zeros((3, len(margins)), np.float32)
    for index in range(len(margins)):
        coefficients[0, index] = weights[index] * compute_negative_sigmoid(margins[index])
    return coefficients


@kernel
def _compute_adversarial_coefficients(products: Array, radii: Array, adv_weight: np.float32) -> Array:
    coefficients = np.empty((3, len(radii)), np.float32)
    for index in range(len(radii)):
        margin, p_dot_p, d_dot_d = products[0, index], products[1, index], products[2, index]
        # The perturbations turn p into p - p_shift * d, and d into d - d_shift * p.
        p_shift = compute_perturbation_scale(d_dot_d, radii[index])
        d_shift = _TWO * compute_perturbation_scale(p_dot_p, radii[index])
        perturbed_margin = margin + margin * p_shift * d_shift - d_shift * p_dot_p - p_shift * d_dot_d
        adversarial_slope = adv_weight * compute_negative_sigmoid(perturbed_margin)
        coefficients[0, index] = compute_negative_sigmoid(margin) + adversarial_slope
        coefficients[1, index] = adversarial_slope * d_shift
        coefficients[2, index] = adversarial_slope * p_shift
    return coefficients


@kernel
def _combine_vectors(
    users: Array, positives: Array, negatives: Array, coefficients: Array
) -> tuple[Array, Array, Array]:
    """With a triple's `coefficients` a, b and c, return the gradients b p - a d, c d - a p and a p - c d."""
    gradients = np.empty((3, len(users), users.shape[1]), np.float32)
    for index in range(len(users)):
        a, b, c = coefficients[0, index], coefficients[1, index], coefficients[2, index]
        for column in range(users.shape[1]):
            p, d = users[index, column], positives[index, column] - negatives[index, column]
            gradients[0, index, column] = b * p - a * d
            gradients[1, index, column] = c * d - a * p
            gradients[2, index, column] = a * p - c * d
    return gradients[0], gradients[1], gradients[2]
