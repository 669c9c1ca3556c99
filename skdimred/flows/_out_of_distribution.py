"""Comparing observations with the simulations: an outlier test, and a test for missing noise."""

import math
import warnings
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import false_discovery_control
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from .._validation.simulations import OutOfDistributionWarning
from ._buffers import Mixture

N_STATISTICS = 4

_MAX_PRINCIPAL_COMPONENTS = 16
_MIN_MIXTURE_COMPONENTS, _MIXTURE_COMPONENTS_PER_DIMENSION = 16, 4
_MIN_ROWS_PER_DIMENSION = 8
_N_EM_STEPS = 6
_MIN_TAIL_ROWS = 20
_MIN_STD, _MAX_SCORE = 1e-6, 1e6
_MIN_LOG_ODDS = math.log(100)


class OutOfDistributionTest(Mixture):
    """A conformal test on the largest of four standardised statistics.

    One is a log likelihood ratio on the features' principal components: a normal with twice their
    variance, as for two sources, against a Gaussian mixture. The others are the energies in those
    components, in the rest of the features and outside the SVD basis.
    """

    center: Tensor
    weights: Tensor
    components: Tensor
    residual_std: Tensor
    component_std: Tensor
    statistic_median: Tensor
    statistic_scale: Tensor
    calibration_scores: Tensor

    @classmethod
    def from_features(cls, features: Tensor, weights: Tensor) -> Self:
        """Fit the density model to ``features`` (n, values), with columns scaled by ``weights``."""
        center = features.mean(0)
        centered = (features - center) * weights
        max_dimensions = max(1, len(features) // _MIN_ROWS_PER_DIMENSION)
        n_dimensions = min(_MAX_PRINCIPAL_COMPONENTS, features.shape[1], max_dimensions)
        components = torch.tensor(
            randomized_svd(centered.numpy(), n_dimensions, n_iter=2, random_state=0)[2]
        )
        projected = centered @ components.T
        n_components = max(
            _MIN_MIXTURE_COMPONENTS, _MIXTURE_COMPONENTS_PER_DIMENSION * n_dimensions
        )
        return cls.from_points(
            projected,
            min(n_components, max_dimensions // n_dimensions),
            _N_EM_STEPS,
            center=center,
            weights=weights,
            components=components,
            component_std=projected.std(0).clamp(min=1e-3),
            residual_std=(centered - projected @ components).std(0).clamp(min=1e-3),
        )

    def compute_statistics(self, features: Tensor, log_basis_residual: Tensor) -> Tensor:
        """Return the four statistics of each row. Each is larger for an outlier."""
        centered = (features.flatten(1).cpu() - self.center) * self.weights
        projected = centered @ self.components.T
        log_alternative = -(projected / self.component_std).square().sum(1) / 4
        log_ratio = log_alternative - self.compute_log_density(projected)
        residual = (centered - projected @ self.components) / self.residual_std
        # The floor makes the statistic constant if the components span all the features.
        log_residual = residual.square().mean(1).clamp(min=1e-2).log()
        log_energy = projected.square().sum(1).log1p()
        return torch.stack([log_ratio, log_energy, log_residual, log_basis_residual.cpu()], 1)

    def calibrate(self, statistics: Tensor) -> None:
        """Set the null distribution from simulations that `from_features` did not receive."""
        median, upper = statistics.quantile(statistics.new_tensor([0.5, 0.95]), dim=0)
        self.register_buffer("statistic_median", median.clone())
        self.register_buffer("statistic_scale", (upper - median).clamp(min=_MIN_STD))
        self.register_buffer("calibration_scores", self._compute_scores(statistics).sort().values)

    def compute_p_values(self, statistics: Tensor) -> NDArray[np.float64]:
        """Return conformal p-values, with an exponential tail above every calibration score."""
        scores, null_scores = self._compute_scores(statistics), self.calibration_scores
        n_larger = len(null_scores) - torch.searchsorted(null_scores, scores)
        p_values = (1 + n_larger.double()) / (1 + len(null_scores))
        if len(null_scores) >= 2 * _MIN_TAIL_ROWS:
            tail = null_scores[-1 - max(_MIN_TAIL_ROWS, len(null_scores) // 50) :]
            tail_scale = (tail[1:] - tail[0]).mean().clamp(min=_MIN_STD)
            p_values *= (-(scores - tail[-1]).clamp(min=0) / tail_scale).exp()
        return p_values.numpy()

    def _compute_scores(self, statistics: Tensor) -> Tensor:
        # asinh turns a power-law tail into an exponential one. NaN results from overflow.
        standard = (statistics - self.statistic_median) / self.statistic_scale
        # A constant statistic counts only if it is exceeded; otherwise it would tie the scores.
        standard[(self.statistic_scale == _MIN_STD) & (standard < 1)] = -_MAX_SCORE
        return standard.nan_to_num(torch.inf).amax(1).asinh()


def compute_log_basis_residual(x: Tensor, coefficients: Tensor) -> Tensor:
    """Return the log energy of ``x`` that its orthonormal ``coefficients`` do not capture."""
    real_view = torch.view_as_real(x) if x.is_complex() else x
    total, captured = (v.flatten(1).double().square().sum(1) for v in (real_view, coefficients))
    rounding_error = 10 * torch.finfo(torch.float32).eps * total + torch.finfo(total.dtype).tiny
    return (total - captured).maximum(rounding_error).log()


def warn_if_out_of_distribution(p_values: NDArray, alpha: float) -> None:
    """Warn if the Benjamini-Hochberg procedure rejects any row at the level ``alpha``."""
    if p_values.min() > alpha:
        return
    if len(rows := np.flatnonzero(false_discovery_control(p_values) <= alpha)):
        warnings.warn(
            f"{len(rows):,} of {len(p_values):,} observations are unlike the simulations, so their "
            f"posteriors are unreliable. The first is row {rows[0]}, with a p-value of "
            f"{p_values[rows[0]]:.2g}. Check the prior, the noise and the number of sources.",
            OutOfDistributionWarning,
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )


def fit_clean_discriminant(clean: Tensor, noisy: Tensor) -> NDArray[np.float64]:
    """Fit diagonal LDA to the statistics of both classes; return its midpoint and its slope."""
    variance = (clean.var(0, correction=0) + noisy.var(0, correction=0)) / 2
    difference = clean.mean(0) - noisy.mean(0)
    # The floor keeps one nearly constant statistic from overriding the others.
    slope = difference / (variance + difference.square() / 16 + _MIN_STD)
    return torch.stack([noisy.mean(0) + difference / 2, slope]).numpy()


def is_clean(statistics: Tensor, discriminant: NDArray) -> bool:
    """Return whether the odds that all rows are clean, rather than all noisy, exceed 100."""
    midpoint, slope = discriminant
    log_odds = (statistics.numpy() - midpoint) @ slope
    # The second condition allows for correlated statistics, and for a noise level in between.
    return bool(log_odds.sum() > _MIN_LOG_ODDS and np.median(log_odds) > 0)
