"""Maps that are measured from the data once, rather than trained."""

from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from ._log_scale import compute_log_floors

_TRIMMED_FRACTION = 0.001
_TAIL_FRACTION = 0.02
_MAX_RANGE_RATIO = 5
_OVERSHOOT = 2
_MAX_EXCESS = 1e6
_N_EXTRA_AXES = 16
_N_POWER_ITERATIONS = 2


class RangeScaler(nn.Module):
    """Map each column or channel's usual range onto [0, 1], in float32.

    Far outliers do not set the range. More than two ranges outside it, the values of a table or a
    series are compressed logarithmically, and those of an image are clipped.
    What was constant maps to zero. A table's column that spans decades is read as its logarithm.
    """

    low: Tensor
    width: Tensor
    #: Zero, but for a logarithmic column: the least value that it tells apart.
    floor: Tensor
    #: The factor of the compressed excess. Zero clips.
    tail_weight: Tensor
    #: Scaled cluster centres of a table. A missing value is filled from the row's nearest.
    imputation_centers: Tensor

    def __init__(self, sample_shape: tuple[int, ...]) -> None:
        super().__init__()
        shape = (sample_shape[0], *[1] * (len(sample_shape) - 1))
        self.register_buffer("low", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("width", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("floor", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("tail_weight", torch.tensor(1.0))
        self.register_buffer("imputation_centers", torch.zeros(0, sample_shape[0]))

    @staticmethod
    def extremes(x: Tensor) -> Tensor:
        """Each row's least and greatest value by channel, of shape (n, 2, channels)."""
        values = x.reshape(*x.shape[:2], -1)
        return torch.stack([values.amin(2), values.amax(2)], dim=1)

    def measure(self, extremes: Tensor) -> None:
        """Set the ranges from the rows' `extremes`, or from ``table[:, None]``."""
        # NumPy sorts several times faster than torch.
        extremes = torch.from_numpy(np.sort(extremes.numpy(), axis=0)).double()
        if self.low.ndim == 1 and len(extremes) >= 10:
            self.floor = compute_log_floors(extremes[:, 0], int(_TAIL_FRACTION * len(extremes)))
            extremes = self._logs(extremes)
        least, greatest = extremes[:, 0], extremes[:, -1]

        def trimmed(count: int) -> tuple[Tensor, Tensor]:
            return least[count], greatest[-1 - count]

        low, high = trimmed(0)
        if len(least) >= 10:
            inner_low, inner_high = trimmed(1 + int(_TRIMMED_FRACTION * len(least)))
            bulk_low, bulk_high = trimmed(1 + int(_TAIL_FRACTION * len(least)))
            max_range = _MAX_RANGE_RATIO * (bulk_high - bulk_low)
            max_range[max_range == 0] = torch.inf
            varies = inner_high > inner_low
            low = torch.where(varies, inner_low.maximum(bulk_high - max_range), low)
            high = torch.where(varies, inner_high.minimum(bulk_low + max_range), high)
        self.low, self.width = low.view_as(self.low), (high - low).view_as(self.width)

    def forward(self, x: Tensor) -> Tensor:
        width = torch.where(self.width > 0, self.width, torch.inf)
        scaled = (self._logs(x) - self.low.to(x)).div_(width.to(x))
        if x.ndim == 4:
            return scaled.clamp_(-_OVERSHOOT, 1 + _OVERSHOOT).float()
        clipped = scaled.clamp(-_OVERSHOOT, 1 + _OVERSHOOT)
        excess = scaled.sub_(clipped).clamp_(-_MAX_EXCESS, _MAX_EXCESS)
        scaled = clipped.addcmul_(excess.asinh_(), self.tail_weight).float()
        return self._fill_missing(scaled) if x.ndim == 2 and scaled.isnan().any() else scaled

    def inverse(self, scaled: Tensor) -> Tensor:
        """Return to the data's units, in float64."""
        values = scaled * self.width + self.low
        return torch.where(self.floor > 0, values.exp(), values) if self._has_logs else values

    def _fill_missing(self, table: Tensor) -> Tensor:
        if not len(centers := self.imputation_centers):
            raise ValueError("X contains NaN, which this model cannot fill. Fit it again.")
        is_observed = ~table.isnan()
        scores = is_observed.float() @ centers.square().T - 2 * table.nan_to_num() @ centers.T
        return table.where(is_observed, centers[scores.argmin(1)])

    def _logs(self, x: Tensor) -> Tensor:
        if not self._has_logs:
            return x
        return torch.where(self.floor > 0, x.maximum(self.floor.to(x)).log(), x)

    @property
    def _has_logs(self) -> bool:
        # On a GPU, asking would cost more than the logarithms.
        return self.floor.ndim == 1 and (not self.floor.is_cpu or bool(self.floor.any()))


class Projection(nn.Module):
    """Coordinates along the leading principal axes, scaled so that a typical one is 1."""

    _saved_keys: ClassVar[dict[str, str]] = {"components": "axes"}
    mean: Tensor
    axes: Tensor

    def __init__(self, in_features: int, at_most: int) -> None:
        super().__init__()
        self.out_features = min(in_features, at_most)
        self.register_buffer("mean", torch.zeros(in_features))
        self.register_buffer("axes", torch.zeros(in_features, self.out_features))

    @classmethod
    def from_axes(cls, mean: Tensor, axes: Tensor) -> Self:
        """Return the projection ``(x - mean) @ axes``."""
        projection = cls(*axes.shape)
        projection.mean, projection.axes, projection.out_features = mean, axes, axes.shape[1]
        return projection

    def measure(self, x: Tensor) -> None:
        """Find the axes of the rows ``x``. Axes that too few rows leave open stay zero."""
        self.mean = x.flatten(1).mean(0)
        centered = x.flatten(1) - self.mean
        if centered.shape[1] == self.out_features:
            self.axes, total = torch.eye(self.out_features), centered.square().sum()
        else:
            axes, energies = _compute_principal_axes(centered, self.out_features)
            self.axes[:, : axes.shape[1]], total = axes, energies.sum()
        rms = (total / (len(x) * self.out_features)).sqrt()
        self.axes /= torch.where(rms > 1e-6, rms, 1)

    def forward(self, x: Tensor) -> Tensor:
        return (x.flatten(1) - self.mean) @ self.axes

    def inverse(self, coordinates: Tensor) -> Tensor:
        """The flat rows that have these coordinates."""
        return coordinates @ self.axes.T / self.axes[:, 0].square().sum() + self.mean


def _compute_principal_axes(centered: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return up to ``count`` leading axes, and the sum of squares along each.

    This subspace iteration takes half the time of `torch.svd_lowrank`, which also orthogonalises
    the tall products.
    """
    basis = torch.randn(centered.shape[1], min(count + _N_EXTRA_AXES, *centered.shape))
    for _ in range(_N_POWER_ITERATIONS):
        basis = torch.linalg.qr(centered.T @ (centered @ basis)).Q
    coordinates = (centered @ basis).double()
    energies, rotation = torch.linalg.eigh(coordinates.T @ coordinates)
    return basis @ rotation.flip(1)[:, :count].float(), energies.flip(0)[:count].float()
