"""Operations on pairs of user vectors p and item vectors q.

An interaction function transforms each distinct vector once, and forms the pairs as late as possible.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbench import Array
from recbench_builtin.numerics.embedding_rows import gather_rows
from recbench_builtin.numerics.jit import kernel


class Pairs:
    """Pairs every row of p with every row of q. Results have the leading axes (users, items)."""

    def align(self, p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        """Return `p` and `q` in shapes that broadcast to the pairs."""
        return p[:, None], q[None]

    def compute_dot_products(self, p: Tensor, q: Tensor) -> Tensor:
        """Return `p . q` for every pair."""
        return p @ q.T

    def add_relu(self, p: Tensor, q: Tensor) -> Tensor:
        """Return `relu(p + q)` for every pair."""
        return torch.add(*self.align(p, q)).relu_()


@dataclass(frozen=True)
class IndexedPairs(Pairs):
    """Pairs `p[users[n]]` with `q[items[k, n]]`, for every k and n. Results have the leading axes (k, n)."""

    users: Tensor
    items: Tensor

    def align(self, p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        (user_vectors,) = gather_rows(p, self.users)
        (item_vectors,) = gather_rows(q, self.items.ravel())
        return user_vectors[None], item_vectors.view(*self.items.shape, -1)

    def compute_dot_products(self, p: Tensor, q: Tensor) -> Tensor:
        if not p.is_cpu:
            return torch.mul(*self.align(p, q)).sum(dim=-1)
        return self._apply_kernels(p, q, _dot_forward, _dot_backward)

    def add_relu(self, p: Tensor, q: Tensor) -> Tensor:
        if not p.is_cpu:
            return super().add_relu(p, q)
        return self._apply_kernels(p, q, add_relu_forward, add_relu_backward)

    def _apply_kernels(self, p: Tensor, q: Tensor, *kernels: Any) -> Tensor:
        """Apply a forward and a backward kernel. On the CPU, a row copy per pair would dominate the time."""
        result: Tensor = _KernelFunction.apply(p, q, self, *kernels)
        return result


class _KernelFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, p: Tensor, q: Tensor, pairs: IndexedPairs, forward: Any, backward: Any) -> Tensor:
        ctx.operands = [operand.detach().contiguous().numpy() for operand in (p, q, pairs.users, pairs.items)]
        ctx.kernel = backward
        return torch.from_numpy(forward(*ctx.operands))

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [np.zeros_like(operand) for operand in ctx.operands[:2]]
        ctx.kernel(*ctx.operands, grad_outputs[0].contiguous().numpy(), *gradients)
        return *map(torch.from_numpy, gradients), None, None, None


@kernel
def _dot_forward(p: Array, q: Array, users: Array, items: Array) -> Array:
    result = np.empty(items.shape, np.float32)
    for n, user in enumerate(users):
        for k, item in enumerate(items[:, n]):
            total = np.float32(0)
            for column in range(p.shape[1]):
                total += p[user, column] * q[item, column]
            result[k, n] = total
    return result


@kernel
def _dot_backward(
    p: Array, q: Array, users: Array, items: Array, grad_output: Array, grad_p: Array, grad_q: Array
) -> None:
    for n, user in enumerate(users):
        for k, item in enumerate(items[:, n]):
            grad_score = grad_output[k, n]
            for column in range(p.shape[1]):
                grad_p[user, column] += grad_score * q[item, column]
                grad_q[item, column] += grad_score * p[user, column]


@kernel
def add_relu_forward(p: Array, q: Array, users: Array, items: Array) -> Array:
    """Return `relu(p[users[n]] + q[items[k, n]])` for every k and n."""
    result = np.empty((items.shape[0], items.shape[1], p.shape[1]), np.float32)
    for n, user in enumerate(users):
        for k, item in enumerate(items[:, n]):
            for column in range(p.shape[1]):
                total = p[user, column] + q[item, column]
                result[k, n, column] = np.float32(0) if total < 0 else total
    return result


@kernel
def add_relu_backward(
    p: Array, q: Array, users: Array, items: Array, grad_output: Array, grad_p: Array, grad_q: Array
) -> None:
    """Add the gradients of the operands of `add_relu_forward` to `grad_p` and `grad_q`."""
    for n, user in enumerate(users):
        for k, item in enumerate(items[:, n]):
            for column in range(p.shape[1]):
                grad_sum = grad_output[k, n, column] * np.float32(p[user, column] + q[item, column] > 0)
                grad_p[user, column] += grad_sum
                grad_q[item, column] += grad_sum
