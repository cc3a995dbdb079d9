import numpy as np
import pytest
import torch

from recbench_builtin.numerics.pairs import IndexedPairs
from recbench_builtin.recommenders.neural.convolution import ConvolutionInteraction, apply_tower
from support.conv2d_reference import Conv2dTower
from support.devices import DEVICES


def create_operands(dim, channels, pair_count, device="cpu", initialization="random"):
    rng = np.random.default_rng(dim + channels)
    interaction = ConvolutionInteraction(dim, channels, initialization)

    def create_leaf(values):
        return torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)

    weights = {name: create_leaf(values) for name, values in interaction.initialize_weights(rng).items()}
    return (
        interaction,
        weights,
        create_leaf(rng.normal(size=(pair_count, dim))),
        create_leaf(rng.normal(size=(pair_count, dim))),
    )


def score_aligned_rows(interaction, weights, p, q):
    rows = torch.arange(len(p), device=p.device)
    return interaction(weights, p, q, IndexedPairs(rows, rows[None]))[0]


def assert_close(actual, expected):
    scale = float(expected.detach().abs().max()) if expected.numel() else 1
    assert scale > 0
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=1e-4 * scale)


# The paper's sizes, and channel and pair counts that do not fill the kernel's tiles and blocks.
@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dim", "channels", "pair_count"),
    [(64, 32, 5), (16, 32, 70), (8, 5, 131), (4, 40, 1), (2, 3, 9), (128, 4, 2)],
)
def test_outputs_and_gradients_match_conv2d(dim, channels, pair_count, device):
    interaction, weights, p, q = create_operands(dim, channels, pair_count, device)
    reference = Conv2dTower({name: values.cpu() for name, values in weights.items()})
    reference_p, reference_q = (vectors.detach().cpu().requires_grad_() for vectors in (p, q))
    actual, expected = score_aligned_rows(interaction, weights, p, q), reference(reference_p, reference_q)
    assert_close(actual, expected)

    grad_output = torch.linspace(-1, 2, pair_count)
    actual.backward(grad_output.to(device))
    expected.backward(grad_output)
    assert_close(p.grad, reference_p.grad)
    assert_close(q.grad, reference_q.grad)
    for name, expected_gradient in reference.get_gradients().items():
        if expected_gradient.numel():
            assert_close(weights[name].grad, expected_gradient)


def test_device_independent_tower_matches_conv2d():
    _, weights, p, q = create_operands(32, 6, 7)
    actual = apply_tower(p, q, weights["first layer"], weights["later layers"]) @ weights["output"]
    assert_close(actual, Conv2dTower(weights)(p, q))


def test_paper_configuration_has_published_parameter_count():
    weights = ConvolutionInteraction(64, 32, "random").initialize_weights(np.random.default_rng(0))
    # 20,833 with the output bias, which BPR cancels.
    assert sum(values.size for values in weights.values()) == 20_832


def test_dot_initialization_computes_dot_product():
    interaction, weights, p, q = create_operands(64, 2, 40, initialization="dot")
    assert_close(score_aligned_rows(interaction, weights, p, q), (p * q).sum(dim=1))
