"""Detecting the columns of a table that need a logarithmic scale."""

import torch
from torch import Tensor

_MIN_RANGE_RATIO = 10
_N_QUANTILES = 64
_N_MIXTURE_COMPONENTS = 5
_EM_STEPS = 20
_MIN_RELATIVE_STD = 1e-3
_MIN_LIKELIHOOD_GAIN = 0.02  # nats per value


def compute_log_floors(columns: Tensor, n_trimmed: int) -> Tensor:
    """Return a lower clipping bound for each sorted column that needs a log scale, or else 0.

    Without ``n_trimmed`` values at either end, such a column is positive, spans a factor of 10, and
    has a higher mixture likelihood on a log scale. The last condition excludes a binary signal
    with additive noise.
    """
    quantiles = columns[
        torch.linspace(n_trimmed, len(columns) - 1 - n_trimmed, _N_QUANTILES).round().long()
    ]
    is_log = (quantiles[0] > 0) & (quantiles[-1] > _MIN_RANGE_RATIO * quantiles[0])
    if is_log.any():
        values = quantiles[:, is_log]
        logs = values.log()
        is_log[is_log.clone()] = (
            _compute_mixture_nll(values) - _compute_mixture_nll(logs) - logs.mean(0)
            > _MIN_LIKELIHOOD_GAIN
        )
    return torch.where(is_log, quantiles[0] / _MIN_RANGE_RATIO, 0)


def _compute_mixture_nll(columns: Tensor) -> Tensor:
    """Return each sorted column's mean negative log-likelihood under a tied Gaussian mixture."""
    extent = columns[-1] - columns[0]
    means = (
        columns[0] + extent * torch.linspace(0, 1, _N_MIXTURE_COMPONENTS).to(columns)[:, None, None]
    )
    variance, weights = (extent / (2 * _N_MIXTURE_COMPONENTS)) ** 2, torch.ones_like(means)
    for _ in range(_EM_STEPS):
        squares = (columns - means).square()
        log_densities = weights.log() - (squares / variance + variance.log()) / 2
        responsibilities = log_densities.softmax(0) + 1e-12
        weights = responsibilities.mean(1, keepdim=True)
        means = (responsibilities * columns).mean(1, keepdim=True) / weights
        variance = (
            (responsibilities * squares).sum(0).mean(0).maximum((_MIN_RELATIVE_STD * extent) ** 2)
        )
    return -log_densities.logsumexp(0).mean(0)
