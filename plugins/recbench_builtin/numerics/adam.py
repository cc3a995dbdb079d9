"""Adam (Kingma and Ba, ICLR 2015) on one float32 table, with torch's defaults."""

import numpy as np

from recbench import Array
from recbench_builtin.numerics.jit import kernel

BETA_1, BETA_2, EPSILON = np.float32(0.9), np.float32(0.999), np.float32(1e-8)
_ONE = np.float32(1)


class Adam:
    """Updates `table` in place."""

    def __init__(self, table: Array) -> None:
        self.table, self.step_count = table, 0
        self.first_moment, self.second_moment = np.zeros_like(table), np.zeros_like(table)

    def step(self, gradient: Array, lr: float) -> None:
        """Update the moments with `gradient`, and take one step at the learning rate `lr`."""
        self.step_count += 1
        table, first_moment, second_moment = (
            array.reshape(-1) for array in (self.table, self.first_moment, self.second_moment)
        )
        _update_elements(
            table,
            first_moment,
            second_moment,
            gradient.reshape(-1),
            *compute_bias_corrections(lr, self.step_count),
        )


def compute_bias_corrections(lr: float, step_count: int) -> tuple[np.float32, np.float32]:
    """Return the step size and the epsilon that apply the bias corrections of both moments."""
    second_correction = (1 - float(BETA_2) ** step_count) ** 0.5
    return np.float32(lr * second_correction / (1 - float(BETA_1) ** step_count)), np.float32(
        EPSILON * second_correction
    )


@kernel
def _update_elements(
    table: Array,
    first_moment: Array,
    second_moment: Array,
    gradient: Array,
    step_size: np.float32,
    eps: np.float32,
) -> None:
    for index in range(len(table)):
        first_moment[index] = BETA_1 * first_moment[index] + (_ONE - BETA_1) * gradient[index]
        second_moment[index] = (
            BETA_2 * second_moment[index] + (_ONE - BETA_2) * gradient[index] * gradient[index]
        )
        table[index] -= step_size * first_moment[index] / (np.sqrt(second_moment[index]) + eps)
