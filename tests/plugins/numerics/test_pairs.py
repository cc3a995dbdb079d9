import pytest
import torch

from recbench_builtin.numerics.pairs import IndexedPairs

USERS, ITEMS = torch.tensor([2, 0, 2, 1]), torch.tensor([[0, 4, 4, 1], [3, 3, 0, 1]])


@pytest.mark.slow
@pytest.mark.parametrize("use_kernels", [True, False], ids=["CPU kernels", "GPU code path"])
@pytest.mark.parametrize(
    ("method_name", "reference"),
    [("compute_dot_products", lambda p, q: (p * q).sum(dim=-1)), ("add_relu", lambda p, q: (p + q).relu())],
)
def test_indexed_pairs_match_torch_indexing_in_values_and_gradients(
    method_name, reference, use_kernels, monkeypatch
):
    monkeypatch.setattr(torch.Tensor, "is_cpu", use_kernels)
    generator = torch.Generator().manual_seed(0)
    p, q = (torch.randn(rows, 7, generator=generator, requires_grad=True) for rows in (3, 5))
    actual, expected = getattr(IndexedPairs(USERS, ITEMS), method_name)(p, q), reference(p[USERS], q[ITEMS])
    torch.testing.assert_close(actual, expected)
    grad_output = torch.randn(expected.shape, generator=generator)
    torch.testing.assert_close(
        *(torch.autograd.grad(output, (p, q), grad_output) for output in (actual, expected))
    )
