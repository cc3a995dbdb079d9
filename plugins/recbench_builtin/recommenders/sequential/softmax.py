"""The softmax cross-entropy over shared negatives, fused with its gradient."""

from typing import Any

import torch
from torch import Tensor

# The number of logits that exist at a time. They fit in a processor's cache, unless the catalogue is large.
LOGITS_PER_CHUNK = 2**17
MIN_ROWS_PER_CHUNK = 128


def compute_softmax_loss(
    states: Tensor, positive_logits: Tensor, negatives: Tensor, excluded_columns: Tensor
) -> Tensor:
    """Return the summed cross-entropy of each row's positive logit against `states @ negatives.T`.

    Args:
        states: The encoder's states, with shape (rows, dim).
        positive_logits: The logit of each row's next item.
        negatives: The embeddings of the negatives that all rows share, with shape (negatives, dim).
        excluded_columns: For each row, the index of its next item in `negatives`, or -1 if it is not there.
    """
    loss: Tensor = _FusedSoftmaxLoss.apply(states, positive_logits, negatives, excluded_columns)
    return loss


class _FusedSoftmaxLoss(torch.autograd.Function):
    """Computes the gradients in the forward pass, one chunk of rows at a time, and stores no logits."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, positive_logits: Tensor, negatives: Tensor, excluded_columns: Tensor
    ) -> Tensor:
        # The zero row adds a last column of logits, which holds the positives.
        candidates = torch.cat([negatives, torch.zeros_like(negatives[:1])])
        transposed_candidates = candidates.T.contiguous()
        state_gradient, candidate_gradient = torch.empty_like(states), torch.zeros_like(candidates)
        positive_probabilities = torch.empty_like(positive_logits)
        chunk_size = max(LOGITS_PER_CHUNK // len(candidates), MIN_ROWS_PER_CHUNK)
        for start in range(0, len(states), chunk_size):
            rows = slice(start, start + chunk_size)
            logits = states[rows] @ transposed_candidates
            logits[torch.arange(len(logits), device=logits.device), excluded_columns[rows]] = -torch.inf
            logits[:, -1] = positive_logits[rows]
            probabilities = logits.softmax(1)
            positive_probabilities[rows] = probabilities[:, -1]
            torch.mm(probabilities, candidates, out=state_gradient[rows])
            candidate_gradient.addmm_(probabilities.T, states[rows])
        ctx.save_for_backward(state_gradient, positive_probabilities - 1, candidate_gradient[:-1])
        return -positive_probabilities.clamp_min(torch.finfo(states.dtype).tiny).log().sum()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad_output * gradient for gradient in ctx.saved_tensors), None
