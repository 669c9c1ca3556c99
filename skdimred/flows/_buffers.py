"""Modules that consist of fitted tensors alone, and the Gaussian mixture among them."""

import math
import warnings
from typing import Self

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn


class BufferModule(nn.Module):
    """A module that is built from its buffers, so loading it needs no knowledge of their shapes."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, values in buffers.items():
            self.register_buffer(name, values.contiguous())

    @classmethod
    def from_saved_weights(cls, weights: dict[str, Tensor], key: str) -> Self | None:
        """Build the module that was saved under ``key``, if there is one."""
        prefix = f"{key}."
        buffers = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        return cls(**buffers) if buffers else None


class Mixture(BufferModule):
    """A Gaussian mixture in float64."""

    means: Tensor
    precision_cholesky: Tensor
    log_normalisers: Tensor

    @classmethod
    def from_points(
        cls, points: Tensor, n_components: int, n_steps: int, **buffers: Tensor
    ) -> Self:
        """Fit it by up to ``n_steps`` of expectation-maximisation. ``buffers`` are a subclass's."""
        mixture = GaussianMixture(n_components, max_iter=n_steps, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture.fit(points.double().numpy())
        cholesky = torch.tensor(mixture.precisions_cholesky_)
        log_determinants = (cholesky.diagonal(dim1=1, dim2=2) / math.tau**0.5).log().sum(1)
        return cls(
            means=torch.tensor(mixture.means_),
            precision_cholesky=cholesky,
            log_normalisers=torch.tensor(mixture.weights_).log() + log_determinants,
            **buffers,
        )

    def compute_log_density(self, points: Tensor) -> Tensor:
        whitened = (points - self.means[:, None]) @ self.precision_cholesky
        return (self.log_normalisers[:, None] - whitened.square().sum(2) / 2).logsumexp(0)
