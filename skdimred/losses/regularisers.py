"""The reconstruction term and the weight penalty."""

import torch
from torch import Tensor, nn


def reconstruction_loss(reconstruction: Tensor, x: Tensor) -> Tensor:
    r"""Eqs. 5 and 6: the mean over rows of :math:`\|\hat{x} - x\|_2`, not squared."""
    return (reconstruction - x).flatten(1).norm(dim=1).mean()


def weight_norm(*networks: nn.Module) -> Tensor:
    r"""The last term of eq. 7: the sum over networks of :math:`\|\Theta\|_2`, not squared."""
    norms = [
        torch.stack([p.norm() for p in network.parameters() if p.requires_grad]).norm()
        for network in networks
    ]
    return torch.stack(norms).sum()
