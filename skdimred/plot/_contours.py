"""Two-dimensional credible regions of weighted draws.

The `corner` library bins on an axis-aligned grid, which inflates the regions of strongly correlated
parameters. Here the grid is sheared along the regression line, and the bandwidth cross-validated.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates

_N_BINS = 160
_BANDWIDTHS = (0.8, 1.3, 2.0, 3.2, 5.0, 8.0)


class DensityGrid(NamedTuple):
    """A density on a sheared grid, and its contour ``thresholds`` in increasing order."""

    x: NDArray
    y: NDArray
    density: NDArray
    thresholds: NDArray


def estimate_density_grid(
    x: NDArray, y: NDArray, weights: NDArray, levels: list[float]
) -> DensityGrid:
    """Estimate the density, and the thresholds that enclose each of ``levels`` of the weight."""
    centred = x - weights @ x
    slope = (weights * centred) @ (y - weights @ y) / (weights @ centred**2)
    residual = y - slope * centred
    grids = _make_grid(x, weights), _make_grid(residual, weights)
    coordinates = _to_grid_coordinates(x, grids[0]), _to_grid_coordinates(residual, grids[1])
    # Duplicate draws, as in a Markov chain, must fall in the same cross-validation fold.
    unique_indices = np.unique(x, return_inverse=True)[1]
    in_first = np.random.default_rng(0).random(len(x))[unique_indices] < 0.5
    first, second = (
        np.histogram2d(*coordinates, _N_BINS, [(-0.5, _N_BINS - 0.5)] * 2, weights=weights * half)[
            0
        ]
        for half in (in_first, ~in_first)
    )
    density = gaussian_filter(first + second, _select_bandwidths(first, second))
    draw_density = map_coordinates(density, coordinates, order=1)
    tails = 1 - np.array(levels)
    thresholds = np.unique(np.quantile(draw_density, tails, weights=weights, method="inverted_cdf"))
    grid_x, grid_residual = np.meshgrid(*grids, indexing="ij")
    return DensityGrid(grid_x, grid_residual + slope * (grid_x - weights @ x), density, thresholds)


def _select_bandwidths(first: NDArray, second: NDArray) -> tuple[float, float]:
    """Return the per-axis bandwidths with which histogram ``first`` best predicts ``second``."""
    errors = {}
    for x_bandwidth in _BANDWIDTHS:
        smoothed = gaussian_filter1d(first, x_bandwidth, axis=0)
        for y_bandwidth in _BANDWIDTHS:
            prediction = gaussian_filter1d(smoothed, y_bandwidth)
            errors[x_bandwidth, y_bandwidth] = np.sum((prediction - second) ** 2)
    return min(errors, key=errors.__getitem__)


def _make_grid(values: NDArray, weights: NDArray) -> NDArray:
    low, high = np.quantile(values, [0.002, 0.998], weights=weights, method="inverted_cdf")
    margin = 0.15 * (high - low) or 1e-9 * abs(low) or 1e-150
    return np.linspace(low - margin, high + margin, _N_BINS)


def _to_grid_coordinates(values: NDArray, grid: NDArray) -> NDArray:
    return (values - grid[0]) / np.ptp(grid) * (_N_BINS - 1)
