"""Imputation from templates, for a gap that covers most of an oscillating signal.

The observed part of such a signal fits many signals almost equally well, each with another phase
in the gap, and a smooth network cannot average over them. So each template is fitted with a free
amplitude and phase in each channel, and the gap gets the posterior mean of those fits.
"""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from .._torch.inference import map_rows, read_rows
from ._data import TrainingSet
from ._subspace import MAX_AXES, Subspace, compute_principal_axes, count_axes

_MIN_SERIES_LENGTH = 32
_MAX_TOTAL_CHANNELS = 2**16
_MAX_BASIS_VALUES = 2**22
_BASIS_TOLERANCE = 1e-5
#: No template is exact, so this fraction of a row's energy is added to its noise variance.
_MISMATCH = 3e-4
_CHUNK_VALUES = 2**20
_DRAW_CHUNK_SIZE = 8


class Templates(nn.Module):
    """For groups of similar training series, orthonormal pairs, u and v, that span any phase."""

    #: Of shape (times, axes).
    basis: Tensor
    #: The pairs in that basis, of shape (2, templates, axes).
    pairs: Tensor
    amplitude_variance: Tensor

    def __init__(self, n_times: int, n_templates: int, n_axes: int) -> None:
        super().__init__()
        self.register_buffer("basis", torch.zeros(n_times, n_axes))
        self.register_buffer("pairs", torch.zeros(2, n_templates, n_axes))
        self.register_buffer("amplitude_variance", torch.ones(()))

    @classmethod
    def from_training_set(cls, data: TrainingSet, space: Subspace, group_size: int) -> Self | None:
        """Return None unless the training rows could be series of one signal each."""
        n_times = data.X.shape[-1]
        if data.y is not None or data.X.ndim > 3 or n_times < _MIN_SERIES_LENGTH:
            return None
        if len(data.train_indices) < group_size:
            return None

        def add_quadratures(rows: Tensor) -> Tensor:
            series = (rows.flatten(1) / space.scale).view(len(rows), -1, n_times)
            quadratures = torch.fft.irfft(-1j * torch.fft.rfft(series), n_times)
            return torch.cat([series, quadratures], dim=1)

        def draw_indices(max_values: int) -> np.ndarray:
            max_rows = max_values // space.n_values
            return np.unique(data.subsample_indices(data.train_indices, max_rows))

        series = add_quadratures(read_rows(data.X, draw_indices(_MAX_BASIS_VALUES))).flatten(0, 1)
        basis, variances = compute_principal_axes(series, MAX_AXES)
        basis = basis[:, : max(count_axes(variances, _BASIS_TOLERANCE * variances.sum()), 2)]
        if basis.shape[1] == MAX_AXES:  # The rows are too diverse to approximate each other.
            return None
        indices = draw_indices(_MAX_TOTAL_CHANNELS * n_times)
        coordinates = map_rows(lambda x: add_quadratures(x) @ basis, data.X, indices)
        pairs = _average_neighbors(_compute_pairs(coordinates), group_size)
        templates = cls(n_times, *pairs.shape[::2])
        templates.basis[:] = basis
        templates.pairs[:] = pairs.transpose(0, 1)
        templates.amplitude_variance.fill_(coordinates.square().sum(2).mean() / 2)
        return templates

    def can_impute(self, missing: Tensor) -> Tensor:
        """Whether each flat mask is equal in all channels, which templates model separately."""
        missing = missing.unflatten(1, (-1, len(self.basis)))
        return (missing == missing[:, :1]).flatten(1).all(1)

    def forward(self, rows: Tensor, missing: Tensor, space: Subspace) -> Tensor:
        """Return expected values for flat ``rows`` (gaps, draws, values) that it `can_impute`."""
        n_times, noise_variance = len(self.basis), space.noise_variance
        series = (rows / space.scale).where(~missing[:, None], 0).unflatten(2, (-1, n_times))
        gap_products = self._compute_gap_products(missing[:, :n_times])
        means = [
            self._compute_posterior_mean(chunk, products, noise_variance)
            for draws, products in zip(series @ self.basis, gap_products, strict=True)
            for chunk in draws.split(_DRAW_CHUNK_SIZE)
        ]
        return (torch.cat(means) @ self.basis.T).view_as(rows) * space.scale

    def _compute_gap_products(self, missing: Tensor) -> Tensor:
        """Sum uu, uv and vv over each gap's times, to shape (gaps, 3, templates)."""
        times = missing.any(0)
        basis, missing = self.basis[times], missing[:, times].to(self.basis)
        products = []
        for pairs in self.pairs.split(math.ceil(_CHUNK_VALUES / len(basis)), dim=1):
            u, v = pairs @ basis.T
            products.append(torch.stack([missing @ x.T for x in (u * u, u * v, v * v)], 1))
        return torch.cat(products, dim=2)

    def _compute_posterior_mean(self, x: Tensor, products: Tensor, noise: Tensor) -> Tensor:
        """``x`` (draws, channels, axes) has the coordinates of series with zeros in the gap."""
        # The amplitudes of u and v have a Gaussian prior, so they solve a 2 x 2 ridge system.
        ridge = noise / self.amplitude_variance
        (uu, vv), uv = (1 - products[::2]).clamp(min=0) + ridge, -products[1]
        determinant = (uu * vv - uv**2).maximum(ridge**2)
        xu, xv = x @ self.pairs[0].T, x @ self.pairs[1].T
        a, b = (vv * xu - uv * xv) / determinant, (uu * xv - uv * xu) / determinant
        explained = (a * xu + b * xv).sum(1, keepdim=True)
        variance = noise + _MISMATCH * explained.amax(2, keepdim=True)
        weights = ((explained / variance - x.shape[1] * determinant.log()) / 2).softmax(2)
        weights[weights < 1e-12] = 0  # Subnormal numbers are slow to multiply.
        return (weights * a) @ self.pairs[0] + (weights * b) @ self.pairs[1]


def _compute_pairs(vectors: Tensor) -> Tensor:
    """Return the orthonormal pair that best spans each group of ``vectors`` (groups, n, axes)."""
    return torch.linalg.svd(vectors, full_matrices=False).Vh[:, :2]


def _average_neighbors(pairs: Tensor, group_size: int) -> Tensor:
    """Replace each pair by the one that best spans the ``group_size`` pairs most similar to it."""
    averages, group_size = [], min(group_size, len(pairs))
    for centers in pairs.split(math.ceil(_CHUNK_VALUES / len(pairs))):
        # A pair's span is closed under a change of phase, so one vector of a center suffices.
        overlaps = (centers[:, 0] @ pairs[:, 0].T).square() + (
            centers[:, 0] @ pairs[:, 1].T
        ).square()
        groups = pairs[overlaps.topk(group_size).indices]
        averages.append(_compute_pairs(groups.flatten(1, 2)))
    return torch.cat(averages)
