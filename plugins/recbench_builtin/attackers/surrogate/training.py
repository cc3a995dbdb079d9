"""The optimiser step of the attacks that train PyTorch networks."""

import torch
from torch import Tensor


def take_optimizer_step(optimizer: torch.optim.Optimizer, *losses: Tensor) -> None:
    """Update the parameters of `optimizer` by one step on the sum of `losses`.

    No gradient is computed for other parameters, such as those of a GAN's other network.
    """
    optimizer.zero_grad()
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    torch.autograd.backward(losses, inputs=parameters)
    optimizer.step()
