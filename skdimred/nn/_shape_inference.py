"""Inferring the output size of a user's module."""

import torch
from torch import nn


def infer_output_width(module: nn.Module, sample_shape: tuple[int, ...], role: str) -> int:
    """Return the output size of ``module`` for one sample. ``role`` names it in an error."""
    try:
        return module(torch.zeros(2, *sample_shape)).flatten(1).shape[1]
    except (RuntimeError, IndexError) as error:
        raise ValueError(
            f"The {role} cannot read samples of shape {tuple(sample_shape)}: {error}"
        ) from error
