"""Estimating the density of the prior that the training parameters were drawn from."""

import math

import torch
from torch import Tensor

from ._buffers import Mixture
from ._support import Support
from ._transforms import TruncatedNormalTransform

_COMPONENT_COUNTS = 1, 2, 4, 8, 16
_N_EM_STEPS = 30
_FLAT_SCALE = 1e3


def fit_prior_mixture(support: Support, theta: Tensor) -> Mixture:
    """Fit a mixture to the unbounded image of ``theta``, adding components while its BIC falls."""
    points = _map_to_unbounded(support, theta)[0]
    n_rows, n_columns = points.shape
    penalty = (n_columns + 1) * (n_columns + 2) / 2 * math.log(n_rows)
    fits: list[tuple[float, Mixture]] = []
    for count in _COMPONENT_COUNTS:
        if count > 1 and count * penalty > n_rows:
            break
        mixture = Mixture.from_points(points, count, _N_EM_STEPS)
        bic = count * penalty - 2 * float(mixture.compute_log_density(points).sum())
        if fits and bic > fits[-1][0]:
            break
        fits.append((bic, mixture))
    return fits[-1][1]


def compute_log_prior(support: Support, mixture: Mixture | None, theta: Tensor) -> Tensor:
    """Return the log density of `fit_prior_mixture`'s result or, for None, a uniform one."""
    if mixture is not None:
        points, log_determinant = _map_to_unbounded(support, theta)
        values = mixture.compute_log_density(points) + log_determinant
    elif (values := -(support.high - support.low).log().sum()).isinf():
        raise ValueError("log_prior is unknown: the model has no finite bounds or fitted prior.")
    return torch.where(support.contains(theta).all(1), values, -torch.inf)


def _map_to_unbounded(support: Support, theta: Tensor) -> tuple[Tensor, Tensor]:
    """Map bounded parameters so that a uniform one becomes normal; also return the log Jacobian."""
    standard, log_determinant = support(theta)
    scale = torch.where((support.high - support.low).isfinite(), _FLAT_SCALE, 1).double()
    transform = TruncatedNormalTransform(0 * scale, scale, *support.get_standard_bounds())
    points, log_slope = transform.call_and_ladj(standard)
    return points, log_determinant + log_slope
