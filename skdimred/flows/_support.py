"""The support of the parameters, and their map from the user's units to standard ones."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ._weights import resample_rows

_LINEAR_RANGE = 4.0
MAX_PARAMETERS = 256
# The central 95% of a normal is 6 times as wide as its densest quarter; of a Cauchy, 31 times.
_MAX_LINEAR_DYNAMIC_RANGE = 50
_MIN_LOG_SCALER_ROWS = 100

_MAX_STANDARD_MAGNITUDE = 1e30
# A value on a bound has no finite image, so it is moved inside by this many standard units.
_BOUNDARY_MARGIN = 1e-7


class SoftScaler(nn.Module):
    """Centre and scale each column or channel, and shrink far tails logarithmically.

    It works in float64, so a narrow range far from zero keeps its precision.
    """

    center: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(shape, dtype=torch.float64))

    def fit_statistics(self, x: Tensor) -> None:
        """Fit an outlier-robust centre and scale for each entry of the second axis of ``x``."""
        # Use each row's extremes, since a short burst is a small fraction of a series.
        values = x.reshape(*x.shape[:2], -1).double()
        minima, maxima = values.amin(2).sort(0).values, values.amax(2).sort(0).values
        n_trimmed = len(x) // 40
        width = maxima[-1 - n_trimmed] - minima[n_trimmed]
        width = torch.where(width > 0, width, maxima[-1] - minima[0])
        self.center = values.mean(2).median(0).values.view_as(self.center)
        # A constant column gets an infinite scale, and so maps to zero.
        self.scale = torch.where(width > 0, width / 4, torch.inf).view_as(self.scale)

    def forward(self, x: Tensor) -> Tensor:
        u = (x - self.center) / self.scale
        return u.clamp(-_LINEAR_RANGE, _LINEAR_RANGE) + _compute_tail_excess(u).log1p().copysign(u)

    def inverse(self, y: Tensor) -> Tensor:
        u = y.clamp(-_LINEAR_RANGE, _LINEAR_RANGE) + _compute_tail_excess(y).expm1().copysign(y)
        return self.center + self.scale * u

    def compute_log_slope(self, y: Tensor) -> Tensor:
        """Return the log of the derivative at the values that map to ``y``."""
        return -_compute_tail_excess(y) - self.scale.log()


class LogScaler(nn.Module):
    """Apply ``asinh((x - center) / scale)`` to the columns or channels that span many decades.

    Linear scaling would map most of their values to almost the same number. The others have a
    ``scale`` of zero, and are unchanged.
    """

    center: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("scale", torch.zeros(shape, dtype=torch.float64))

    def fit_statistics(self, x: Tensor) -> None:
        if len(x) < _MIN_LOG_SCALER_ROWS:
            return
        values = x.reshape(*x.shape[:2], -1).double()
        medians, quarter = values.median(2).values.sort(0).values, len(x) // 4
        start = (medians[quarter:] - medians[:-quarter]).argmin(0, keepdim=True)
        center = medians.gather(0, start + quarter // 2)
        deviations = (values - center[..., None]).abs().amax(2).sort(0).values
        # Exclude ties with the centre, such as zero counts.
        n_tied = (deviations == 0).sum(0, keepdim=True).clamp(max=len(x) - 1)
        scale, quartile, upper = (
            deviations.gather(0, n_tied + (level * (len(x) - 1 - n_tied)).long())
            for level in (0.05, 0.25, 0.95)
        )
        self.center = center.view_as(self.center)
        self.scale = (scale * (upper > _MAX_LINEAR_DYNAMIC_RANGE * quartile)).view_as(self.scale)

    def forward(self, x: Tensor) -> Tensor:
        return torch.where(self.scale > 0, ((x - self.center) / self.scale).asinh(), x)


def _compute_tail_excess(values: Tensor) -> Tensor:
    return (values.abs() - _LINEAR_RANGE).clamp(min=0)


class Support(nn.Module):
    """A box whose dimensions may be unbounded or periodic.

    In standard units an angle runs from -pi to pi, with the branch cut where its density is
    lowest. Any other parameter has unit scale.
    """

    low: Tensor
    high: Tensor
    periodic: Tensor

    def __init__(self, n_parameters: int) -> None:
        super().__init__()
        check_parameter_count(n_parameters)
        self.scaler = SoftScaler((n_parameters,))
        self.register_buffer("low", torch.zeros(n_parameters, dtype=torch.float64))
        self.register_buffer("high", torch.ones(n_parameters, dtype=torch.float64))
        self.register_buffer("periodic", torch.zeros(n_parameters, dtype=torch.bool))

    def fit_statistics(
        self, theta: Tensor, bounds: Any, periodic: Any, names: Any, weights: Tensor | None = None
    ) -> None:
        """Parse ``bounds`` and ``periodic``, and fit the scaler to the weighted ``theta``."""
        bounds, names = _order_bounds(bounds, names, len(self.low)), self._get_names(names)
        self.low, self.high = torch.tensor(_parse_bounds(bounds, names)).T.contiguous()
        self.periodic = torch.from_numpy(_parse_periodic(periodic, names))
        for column in (self.periodic & (self.high - self.low).isinf()).nonzero()[:, 0].tolist():
            self.low[column], self.high[column] = _infer_angle_bounds(
                theta[:, column], names[column]
            )
        periods_away = ((theta - self.low) / (self.high - self.low) - 0.5).abs().amax(0)
        for column in (self.periodic & (periods_away > 1.5)).nonzero()[:, 0].tolist():
            raise ValueError(
                f"The angle {names[column]!r} goes more than a period past its bounds. "
                "Use the same units for the values and the bounds, or wrap the values first."
            )
        if weights is not None:
            theta = theta[resample_rows(weights, len(theta))]
        self.scaler.fit_statistics(theta)
        if constant := self.scaler.scale.isinf().nonzero()[:, 0].tolist():
            raise ValueError(
                f"The parameters {[names[column] for column in constant]} never vary, "
                "so they have no density. Remove these columns."
            )
        for column in self.periodic.nonzero()[:, 0].tolist():
            period = (self.high - self.low)[column]
            self.scaler.center[column] = _find_sparsest_angle(theta[:, column], period) + period / 2
            self.scaler.scale[column] = period / math.tau

    def contains(self, theta: Tensor) -> Tensor:
        """Return whether each value is within its bounds, rounded to the dtype of ``theta``."""
        inside = (theta >= self.low.to(theta)) & (theta <= self.high.to(theta))
        return (inside | self.periodic) & theta.isfinite()

    def check_bounds(self, theta: Tensor, names: Any) -> None:
        """Raise ValueError if any value of ``theta`` is outside its bounds."""
        if len(outside := (~self.contains(theta)).nonzero()):
            row, column = outside[0].tolist()
            raise ValueError(
                f"{len(outside):,} values lie outside the bounds. The first is parameter "
                f"{self._get_names(names)[column]!r} at {theta[row, column]:.9g}, which is not "
                f"between {self.low[column]:.9g} and {self.high[column]:.9g}."
            )

    def get_standard_bounds(self) -> Tensor:
        """Return the lower and upper bounds in standard units, clamped to be finite."""
        bounds = self.scaler(torch.stack([self.low, self.high]))
        limit = math.log(_MAX_STANDARD_MAGNITUDE)
        angle_bounds = bounds.new_tensor([[-math.pi], [math.pi]])
        return torch.where(self.periodic, angle_bounds, bounds.clamp(-limit, limit))

    def forward(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return standard values, clamped inside the bounds, and the log Jacobian determinant."""
        low, high = self.get_standard_bounds()
        theta = self._wrap(theta.double(), self.scaler.center - math.pi * self.scaler.scale)
        standard = self.scaler(theta).clamp(low + _BOUNDARY_MARGIN, high - _BOUNDARY_MARGIN)
        return standard, self.scaler.compute_log_slope(standard).sum(-1)

    def inverse(self, standard: Tensor) -> Tensor:
        return self._wrap(self.scaler.inverse(standard), self.low).clamp(self.low, self.high)

    def map_to_unit_cube(self, theta: Tensor) -> Tensor:
        """Map the box, which must be finite, linearly onto the unit cube. Angles are wrapped."""
        return ((self._wrap(theta.double(), self.low) - self.low) / (self.high - self.low)).clamp(
            0, 1
        )

    def compute_mean(self, theta: Tensor) -> Tensor:
        """Return the mean over axis -2; for angles, the circular mean."""
        angles = self(theta)[0]
        direction = torch.atan2(angles.sin().mean(-2), angles.cos().mean(-2))
        return torch.where(self.periodic, self.inverse(direction), theta.mean(-2))

    def _get_names(self, names: Any) -> list:
        return list(range(len(self.low)) if names is None else names)

    def _wrap(self, theta: Tensor, start: Tensor) -> Tensor:
        if not self.periodic.any():
            return theta
        return torch.where(self.periodic, start + (theta - start) % (self.high - self.low), theta)


def check_parameter_count(n_parameters: int) -> None:
    if n_parameters > MAX_PARAMETERS:
        raise ValueError(f"There are {n_parameters:,} parameters; the limit is {MAX_PARAMETERS}.")


def _order_bounds(bounds: Any, names: Any, n_parameters: int) -> Any:
    """Put labelled ``bounds`` in the order of the parameters; return others unchanged.

    If the parameters have no ``names``, integer labels are indices and others are read in order.
    """
    keys = list(range(n_parameters) if names is None else names)
    if isinstance(bounds, pd.DataFrame):
        has_parameter_columns = bounds.shape[1] != 2 or (
            len(bounds) == 2 and bounds.columns.isin(keys).sum() > bounds.index.isin(keys).sum()
        )
        table = bounds.T if has_parameter_columns else bounds
        bounds = pd.Series(table.to_numpy().tolist(), table.index)
    if isinstance(bounds, pd.Series):
        is_positional = bounds.index.equals(pd.RangeIndex(len(bounds))) and (
            names is None or 0 not in keys
        )
        if is_positional or not np.ndim(bounds.iloc[0]):
            return bounds.tolist()
        if bounds.index.has_duplicates:
            raise ValueError(f"bounds has duplicate labels: {list(bounds.index)}.")
        bounds = bounds.to_dict()
    if not isinstance(bounds, Mapping):
        return bounds
    if names is None and all(isinstance(key, str) for key in bounds):
        return list(bounds.values())
    if unknown := [key for key in bounds if key not in keys]:
        raise ValueError(f"bounds names {unknown}, but the parameters are {keys}.")
    return [bounds.get(key, (-np.inf, np.inf)) for key in keys]


def _parse_bounds(bounds: Any, names: list) -> NDArray[np.float64]:
    if bounds is None:
        return np.tile([-np.inf, np.inf], (len(names), 1))
    expected = f"bounds must have shape ({len(names)}, 2): a low and a high for each parameter"
    try:
        box = np.atleast_2d(np.asarray(bounds).astype(np.float64))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}, all numbers.") from error
    if box.shape != (len(names), 2):
        raise ValueError(f"{expected}. Its shape is {box.shape}.")
    for name, (low, high) in zip(names, box, strict=True):
        if not low < high:
            raise ValueError(
                f"The bounds of parameter {name!r} are {low} and {high}. The first must be the "
                "lower, and an open side is -inf or inf."
            )
    return box


def _parse_periodic(periodic: Any, names: list) -> NDArray[np.bool_]:
    """Convert ``periodic``, a mask or a list of column indices or names, to a mask."""
    is_labelled_mask = isinstance(periodic, pd.Series) and periodic.dtype == bool
    if is_labelled_mask and periodic.index.isin(names).any():
        periodic = periodic.index[periodic]
    entries = [] if periodic is None else list(periodic)
    if entries and np.asarray(entries).dtype == bool:
        if len(entries) != len(names):
            raise ValueError(f"periodic has {len(entries)} flags for {len(names)} parameters.")
        return np.array(entries)
    indices: dict[Any, int] = {index: index for index in range(-len(names), len(names))}
    indices |= {name: index for index, name in enumerate(names)}
    if unknown := [name for name in entries if name not in indices]:
        raise ValueError(f"periodic names {unknown}, but the parameters are {names}.")
    mask = np.zeros(len(names), bool)
    mask[[indices[name] for name in entries]] = True
    return mask


def _find_sparsest_angle(angles: Tensor, period: Tensor) -> Tensor:
    """Return the midpoint of the longest arc that contains 2% of ``angles``."""
    starts = (angles % period).sort().values
    count = 1 + len(starts) // 50
    ends = torch.cat([starts[count:], starts[:count] + period])
    return ((starts + ends) / 2)[(ends - starts).argmax()]


def _infer_angle_bounds(angles: Tensor, name: Any) -> tuple[float, float]:
    """Return (0, 2 pi) or (-pi, pi), whichever contains ``angles``; raise if neither does."""
    for low, high in (0.0, math.tau), (-math.pi, math.pi):
        if angles.min() >= low and angles.max() <= high:
            return low, high
    raise ValueError(
        f"The angle {name!r} is not between 0 and 2 pi, nor between -pi and pi. "
        "Set its bounds to one period."
    )
