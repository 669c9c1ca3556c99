"""Imputation by Gaussian conditioning in the subspace, and a network that corrects it.

The Gaussian model of a scaled row is ``components @ signal`` plus white noise. It depends on a gap
only through the gap's *overlap* matrix, ``components[gap].T @ components[gap]``.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ..nn import GatedFilter
from ._subspace import Subspace

_GAPS_PER_BATCH = 8
_MAX_GAPS = 1024
_MAX_BANK_VALUES = 2**23
_MAX_BANK_MULTIPLICATIONS = 2**38


class Conditionals(NamedTuple):
    """The Gaussian posterior of the signal for each of several gaps. Matrices are symmetric."""

    overlap: Tensor
    #: Maps the coordinates of a row with zeros in its gap to the posterior mean.
    gain: Tensor
    #: The square root of the posterior covariance.
    std: Tensor
    #: The log of the gap's inflation of each coordinate's variance: the network's view of the gap.
    context: Tensor

    @classmethod
    def from_masks(cls, missing: Tensor, space: Subspace) -> Self:
        """Condition on the observed values of each flat mask in ``missing``."""
        blocks = (space.components[mask].double() for mask in missing)
        overlap = torch.stack([block.T @ block for block in blocks])
        noise = space.noise_variance
        wiener_gain = 1 - noise / space.variances.double().clamp(min=1.1 * noise)
        precisions, directions = torch.linalg.eigh(wiener_gain.reciprocal().diag() - overlap)
        std = directions * (noise / precisions).sqrt()[:, None] @ directions.mT
        gain = std @ std / noise
        context = (gain.diagonal(dim1=1, dim2=2) / wiener_gain).log1p() - math.log(2)
        return cls(*(x.to(space.components) for x in (overlap, gain, std, context[:, None])))


class Imputer(nn.Module):
    """Corrects the posterior mean of the signal's coordinates, of shape (gaps, rows, axes)."""

    axis_scale: Tensor

    def __init__(self, space: Subspace, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("axis_scale", space.axis_scale)
        self.network = GatedFilter(space.n_axes, space.n_axes, hidden_sizes, space.n_axes)

    def forward(self, mean: Tensor, std: Tensor, context: Tensor) -> Tensor:
        # In units of the posterior std, the correction is of order 1 for any gap and noise level.
        return mean + self.network(mean / self.axis_scale, context.expand_as(mean)) @ std

    def compute_loss(self, batch: dict[str, Tensor]) -> Tensor:
        """Return the weighted squared error for a batch of `GapBank.mask_batch`.

        It covers the whole signal, because the error within the gap gives too weak a gradient.
        """
        error = self(batch["mean"], batch["std"], batch["context"]) - batch["signal"]
        return (error.square().sum(2).mean(1) * batch["weights"]).mean()


class GapBank:
    """Groups of training gaps, drawn once because conditioning costs more than a step."""

    def __init__(
        self, space: Subspace, shape: tuple[int, ...], max_fraction: float, max_groups: int
    ) -> None:
        max_values = min(_MAX_BANK_VALUES, _MAX_BANK_MULTIPLICATIONS // space.n_values)
        n_gaps = min(max_values // space.n_axes**2, max_groups * _GAPS_PER_BATCH, _MAX_GAPS)
        self.groups = [
            Conditionals.from_masks(draw_gaps(_GAPS_PER_BATCH, shape, max_fraction), space)
            for _ in range(max(n_gaps // _GAPS_PER_BATCH, 1))
        ]
        residual_std = space.residual_variance.sqrt()
        self.leakage = [_factor_leakage(group.overlap) * residual_std for group in self.groups]
        # A compromise between equal weight for each gap and weight in proportion to its error.
        norms = torch.stack([group.std.norm(dim=(1, 2)) for group in self.groups])
        self.weights = 1 / (norms * norms.mean())

    def mask_batch(self, observed: Tensor, signal: Tensor, index: int) -> dict[str, Tensor]:
        """Apply the gaps of group ``index``, modulo their number, to rows given as coordinates."""
        index %= len(self.groups)
        group, rows_per_gap = self.groups[index], math.ceil(len(signal) / _GAPS_PER_BATCH)
        indices = torch.arange(_GAPS_PER_BATCH * rows_per_gap).view(-1, rows_per_gap) % len(signal)
        observed = observed[indices]
        masked = observed @ group.overlap + torch.randn_like(observed) @ self.leakage[index]
        return {
            "mean": (observed - masked) @ group.gain,
            "std": group.std,
            "context": group.context,
            "signal": signal[indices],
            "weights": self.weights[index],
        }


def compute_conditional_mean(
    rows: Tensor, missing: Tensor, space: Subspace, imputer: Any, imputer_weight: float
) -> Tensor:
    """Return expected values for flat ``rows`` (gaps, draws, values), valid where ``missing``."""
    posterior = Conditionals.from_masks(missing, space)
    observed = torch.where(missing[:, None], space.mean, rows)
    mean = space(observed.flatten(0, 1)).unflatten(0, rows.shape[:2]) @ posterior.gain
    if imputer_weight:
        mean = mean.lerp(imputer(mean, posterior.std, posterior.context), imputer_weight)
    return space.inverse_transform(mean)


def draw_gaps(count: int, shape: tuple[int, ...], max_fraction: float) -> Tensor:
    """Draw flat masks, each of which covers up to about ``max_fraction`` of a sample."""
    return torch.stack([_draw_gap(shape, max_fraction) for _ in range(count)])


def _draw_gap(shape: tuple[int, ...], max_fraction: float) -> Tensor:
    """Draw one block, three blocks, or scattered values. A block spans all channels."""
    n_values = math.prod(shape)
    size, kind = torch.rand(2).tolist()
    fraction = max_fraction * size
    missing = torch.zeros(shape, dtype=torch.bool)
    # The order of a small table's columns is arbitrary, so it gets mostly scattered gaps.
    if kind < (0.8 if n_values <= 32 else 0.15):
        missing.view(-1)[torch.randperm(n_values)[: math.ceil(fraction * n_values)]] = True
        return missing.flatten()
    sides = shape[1:] or shape
    n_blocks = 3 if kind > 0.85 else 1
    for _ in range(n_blocks):
        exponents = torch.rand(len(sides)) + 1e-3  # These set a random aspect ratio.
        lengths = torch.tensor(sides) * (fraction / n_blocks) ** (exponents / exponents.sum())
        block: Any = (..., *map(_draw_slice, sides, lengths.ceil().int().tolist(), strict=False))
        missing[block] = True
    return missing.flatten()


def _draw_slice(size: int, length: int) -> slice:
    start = int(torch.randint(size - length + 1, ()))
    return slice(start, start + length)


def _factor_leakage(overlap: Tensor) -> Tensor:
    """Factor the covariance of the coordinates of masked unit noise from outside the subspace."""
    overlap = overlap.double()
    covariance = overlap - overlap @ overlap + 1e-5 * torch.eye(overlap.shape[-1])
    return torch.linalg.cholesky(covariance).mT.float()
