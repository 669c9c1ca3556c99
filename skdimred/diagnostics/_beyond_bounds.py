"""Importance sampling for a prior that extends beyond the proposal's bounds."""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from scipy.stats import multivariate_t

from ._proposals import LogDensity

_N_PROBES = 32
# Distances beyond a bound, in units of the parameter's range.
_NEAR_OFFSET, _FAR_OFFSET = 1e-6, 1e6
_MAX_STDS_TO_BOUND = 8
_N_ADAPTATION_STEPS, _N_ADAPTATION_DRAWS = 5, 500
_DEGREES_OF_FREEDOM = 3


def find_open_sides(
    log_prior: LogDensity, draws: NDArray, bounds: NDArray, periodic: NDArray
) -> NDArray[np.bool_]:
    """Return whether the prior continues beyond each of ``bounds``, as an integrable density.

    A formula that does not decay, such as ``2 * log(distance)``, or that is undefined far outside
    the bounds, can only be a density within them.
    """
    is_open = np.zeros(bounds.shape, bool)
    widths = np.ptp(bounds, axis=1)
    widths = np.where(np.isfinite(widths), widths, np.ptp(draws, axis=0))
    for column, side in np.argwhere(np.isfinite(bounds) & ~periodic[:, None]):
        near, far = draws[:_N_PROBES].copy(), draws[:_N_PROBES].copy()
        for probes, offset in (near, _NEAR_OFFSET), (far, _FAR_OFFSET):
            probes[:, column] = bounds[column, side] + (2 * side - 1) * offset * widths[column]
        with suppress(ValueError), np.errstate(all="ignore"):
            decays = log_prior(far) + math.log(100 * _FAR_OFFSET) < log_prior(near)
            is_open[column, side] = decays.any()
    return is_open


def sample_beyond_bounds(
    draws: NDArray,
    log_proposal: LogDensity,
    log_target: LogDensity,
    bounds: NDArray,
    is_open: NDArray[np.bool_],
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray, NDArray]:
    """Return draws, and the log densities of the target and of their own distribution.

    If ``draws`` are near an open side, half are replaced by those of a Student's t, which is
    adapted to the target by population Monte Carlo. Otherwise they are unchanged.
    """
    center, std = draws.mean(axis=0), draws.std(axis=0)
    is_near = abs(bounds - center[:, None]) < _MAX_STDS_TO_BOUND * std[:, None]
    if not (is_open & is_near).any():
        return draws, log_target(draws), log_proposal(draws)
    low, high = np.where(is_open, [-np.inf, np.inf], bounds).T

    def compute_log_target(theta: NDArray) -> NDArray:
        values, inside = np.full(len(theta), -np.inf), ((low <= theta) & (theta <= high)).all(1)
        values[inside] = log_target(theta[inside])
        return values

    standard = (draws - center) / std
    shape = standard.T @ standard / len(draws) + 0.01 * np.eye(len(std))
    student = multivariate_t(None, shape, _DEGREES_OF_FREEDOM)
    for _ in range(_N_ADAPTATION_STEPS):
        pilot = student.rvs(_N_ADAPTATION_DRAWS, rng).reshape(-1, len(std))
        log_weights = compute_log_target(center + std * pilot) - student.logpdf(pilot)
        if (is_valid := np.isfinite(log_weights)).any():
            weights, offsets = softmax(log_weights[is_valid]), pilot[is_valid] - student.loc
            # Moments about the previous centre widen the distribution while it is still moving.
            shape = (student.shape + (weights * offsets.T) @ offsets) / 2
            student = multivariate_t(student.loc + weights @ offsets, shape, _DEGREES_OF_FREEDOM)

    n_replaced = len(draws) // 2
    replacements = center + std * student.rvs(n_replaced, rng).reshape(-1, len(std))
    draws, fraction = np.vstack([draws[n_replaced:], replacements]), n_replaced / len(draws)
    log_mixture = np.logaddexp(
        math.log1p(-fraction) + log_proposal(draws),
        math.log(fraction) + student.logpdf((draws - center) / std) - np.log(std).sum(),
    )
    return draws, compute_log_target(draws), log_mixture
