import numpy as np
import pytest
import torch

from recbench_builtin.numerics.perceptron import (
    Perceptron,
    draw_glorot_normal,
    draw_glorot_uniform,
    draw_he_normal,
    initialize_layers,
)


@pytest.mark.parametrize("batch_shape", [(), (6,), (2, 3)])
def test_perceptron_applies_activation_between_layers_only(batch_shape):
    rng = np.random.default_rng(0)
    w1, b1, w2, b2 = arrays = [rng.normal(size=shape) for shape in ((4, 5), 5, (5, 2), 2)]
    inputs = rng.normal(size=(*batch_shape, 4)).astype(np.float32)
    outputs = Perceptron.from_arrays(arrays, torch.tanh, "cpu")(torch.from_numpy(inputs))
    np.testing.assert_allclose(outputs.detach(), np.tanh(inputs @ w1 + b1) @ w2 + b2, atol=1e-5)


@pytest.mark.parametrize(
    ("initializer", "variance"),
    [(draw_glorot_uniform, 2 / 400), (draw_glorot_normal, 2 / 400), (draw_he_normal, 2 / 100)],
)
def test_initialize_layers_gives_scaled_weights_and_zero_biases(initializer, variance):
    parameters = initialize_layers([100, 300, 7], initializer, np.random.default_rng(0))
    assert [array.shape for array in parameters] == [(100, 300), (300,), (300, 7), (7,)]
    assert parameters[0].var() == pytest.approx(variance, rel=0.05)
    assert not np.concatenate(parameters[1::2]).any()


def test_to_arrays_returns_copies():
    perceptron = Perceptron.from_arrays([np.ones((2, 1)), np.zeros(1)], torch.relu, "cpu")
    perceptron.to_arrays()[0][:] = 5
    assert perceptron(torch.ones(2)).item() == 2
