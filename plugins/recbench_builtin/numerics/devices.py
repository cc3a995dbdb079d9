"""Validation of the torch device."""

import torch

from recbench import InputError


def require_device(device: str) -> None:
    """Raise `InputError` unless torch can allocate a tensor on `device`."""
    try:
        torch.zeros(1, device=device)
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            f"torch cannot use the device {device} ({str(error).splitlines()[0][:100]}). "
            "Install a build of torch for it, or use --device cpu."
        ) from None
