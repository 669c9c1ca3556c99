"""The corner plot of posterior draws."""

import math
from collections.abc import Mapping
from itertools import combinations_with_replacement, cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from .._validation.simulations import find_finite_simulations
from .._visualization.style import TEXT_COLOR, VIVID_COLORS, escape_mathtext
from ..diagnostics import WeightedDraws
from ..diagnostics._parameters import (
    attach_names,
    check_levels,
    check_matching_tables,
    check_parameter_table,
)
from ._contours import estimate_density_grid

MAX_PARAMETERS = 20

_COLORS = (VIVID_COLORS[1], VIVID_COLORS[0], *VIVID_COLORS[2:])
_TRUTH_STYLE: dict[str, Any] = {"color": TEXT_COLOR, "linewidth": 0.8, "linestyle": "--"}


class _DrawSet(NamedTuple):
    """Draws with normalised weights. ``extent`` has each parameter's 0.1% and 99.9% quantiles."""

    values: NDArray
    weights: NDArray
    extent: NDArray
    color: str


def plot_corner(
    draws: Any,
    *,
    weights: Any = None,
    truth: Any = None,
    labels: Any = None,
    levels: Any = (0.5, 0.9),
    figure: Figure | None = None,
) -> Figure:
    """Plot each parameter's histogram and each pair's credible regions.

    Parameters
    ----------
    draws : array-like of shape (n, parameters) or (n,), WeightedDraws, or a dict of them
        Up to 20 parameters. A dict's sets are overlaid, and named in a legend. DataFrames are
        matched by column name. Draws with NaN are dropped with a warning.
    weights : array-like of shape (n,), or a dict of them, optional
        For a dict of draws, the weights of the sets that have any.
    truth : array-like of shape (parameters,), dict or Series, optional
        True values to mark. NaN values are skipped.
    labels : list of str, optional
        Axis labels. By default, the column names of a DataFrame.
    levels : sequence of float, default=(0.5, 0.9)
        The weighted fraction of the draws that each contour encloses.
    figure : Figure, optional
        An empty figure to draw on. By default, a new one.

    Returns
    -------
    Figure

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from skdimred.plot import plot_corner
    >>> flow, chain = np.random.default_rng(0).normal(size=(2, 1000, 2))
    >>> figure = plot_corner({"flow": flow, "MCMC": chain}, truth=[0, 0], figure=Figure())
    >>> len(figure.axes)
    3
    """
    levels = check_levels(levels)
    draw_sets, names = _validate_draw_sets(draws, weights)
    true_values = _validate_truth(truth, names)
    labels, n_parameters = names if labels is None else list(labels), len(names)
    if len(labels) != n_parameters:
        raise ValueError(f"Got {len(labels)} labels for {n_parameters} parameters.")
    extents = np.column_stack([true_values, *(draw_set.extent for draw_set in draw_sets)])
    limits = [_compute_limits(extent[np.isfinite(extent)]) for extent in extents]

    figure = _create_figure(n_parameters) if figure is None else figure
    grid = figure.add_gridspec(n_parameters, n_parameters)
    for column, row in combinations_with_replacement(range(n_parameters), 2):
        ax = figure.add_subplot(grid[row, column], xlim=limits[column])
        ax.spines[["top", "right"]].set_visible(False)
        _format_axis(ax.xaxis, labels[column], limits[column], show_labels=row == n_parameters - 1)
        if row == column:
            _draw_histograms(ax, draw_sets, column)
        else:
            ax.set_ylim(limits[row])
            _format_axis(ax.yaxis, labels[row], limits[row], show_labels=column == 0)
            _draw_regions(ax, draw_sets, [column, row], levels)
            if np.isfinite(true_values[row]):
                ax.axhline(true_values[row], **_TRUTH_STYLE)
        if np.isfinite(true_values[column]):
            ax.axvline(true_values[column], **_TRUTH_STYLE)
    if isinstance(draws, Mapping):
        handles = [Line2D([], [], color=draw_set.color) for draw_set in draw_sets]
        figure.legend(handles, map(escape_mathtext, draws), frameon=False, loc="upper right")
    figure.align_labels()
    return figure


def _validate_draw_sets(draws: Any, weights: Any) -> tuple[list[_DrawSet], list]:
    if not isinstance(draws, Mapping):
        draws, weights = {"draws": draws}, {"draws": weights}
    weights = {} if weights is None else weights
    if not draws:
        raise ValueError("draws is an empty dict: there is no set of draws to plot.")
    if not isinstance(weights, Mapping) or not set(weights) <= set(draws):
        raise ValueError(f"weights must be a dict with keys among those of draws, {list(draws)}.")
    values, weights = dict(draws), dict(weights)
    for name, draw_set in draws.items():
        if isinstance(draw_set, WeightedDraws):
            values[name] = attach_names(draw_set.draws, draw_set.parameter_names)
            if weights.get(name) is None:
                weights[name] = draw_set.weights
    tables = check_matching_tables(values)
    if tables[0].shape[1] > MAX_PARAMETERS:
        raise ValueError(f"{tables[0].shape[1]} parameters exceed the limit of {MAX_PARAMETERS}.")
    draw_sets = [
        _make_draw_set(table.to_numpy(), weights.get(name), color)
        for name, table, color in zip(draws, tables, cycle(_COLORS))
    ]
    return draw_sets, list(tables[0])


def _make_draw_set(values: NDArray, weights: Any, color: str) -> _DrawSet:
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, float)
    if weights.shape != (len(values),):
        raise ValueError(f"weights have shape {weights.shape}, for {len(values):,} draws.")
    rows = find_finite_simulations(values, weights)
    if weights[rows].min() < 0 or not weights[rows].any():
        raise ValueError("weights must not be negative, or all zero.")
    values, weights = values[rows], weights[rows] / weights[rows].sum()
    extent = np.quantile(values, [0.001, 0.999], axis=0, weights=weights, method="inverted_cdf")
    return _DrawSet(values, weights, extent.T, color)


def _validate_truth(truth: Any, names: list) -> NDArray:
    if truth is None:
        return np.full(len(names), np.nan)
    is_named = isinstance(truth, Mapping | pd.Series)
    row = pd.DataFrame([truth]) if is_named else np.reshape(truth, (1, -1))
    return check_parameter_table(row, "truth", names).to_numpy()[0]


def _compute_limits(values: NDArray) -> tuple[float, float]:
    margin = 0.05 * np.ptp(values) or 0.05 * abs(values[0]) or 1.0
    return values.min() - margin, values.max() + margin


def _create_figure(n_parameters: int) -> Figure:
    # Deferred import: writing a report must not load pyplot or select a backend.
    import matplotlib.pyplot as plt

    inches = max(4.0, 1 + 1.5 * n_parameters)
    return plt.figure(figsize=(inches, inches), layout="constrained")


def _draw_histograms(ax: Axes, draw_sets: list[_DrawSet], column: int) -> None:
    for values, weights, extent, color in draw_sets:
        low, high = extent[column]
        if low == high:
            ax.axvline(low, color=color)
            continue
        n_bins = int(np.clip(2 * np.sum(weights**2) ** (-1 / 3), 5, 60))
        mass, edges = np.histogram(values[:, column], n_bins, (low, high), weights=weights)
        ax.stairs(mass / np.diff(edges), edges, color=color, linewidth=1.3)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def _draw_regions(
    ax: Axes, draw_sets: list[_DrawSet], pair: list[int], levels: list[float]
) -> None:
    for values, weights, extent, color in draw_sets:
        if not np.ptp(extent[pair], axis=1).all():  # A constant parameter has no 2-D density.
            ax.plot(*extent[pair], color=color, marker=".")
            continue
        first, second = values.T[pair]
        x, y, density, thresholds = estimate_density_grid(first, second, weights, levels)
        shades = [(color, alpha) for alpha in np.linspace(0.1, 0.3, len(thresholds))]
        ax.contourf(x, y, density, [*thresholds, 2 * density.max()], colors=shades)
        ax.contour(x, y, density, thresholds, colors=color, linewidths=1.0)


def _format_axis(
    axis: Axis, name: object, limits: tuple[float, float], *, show_labels: bool
) -> None:
    """Set the ticks. Any offset or scale goes in the label, where no other panel overlaps it."""
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axis.set_tick_params(labelsize="small", label1On=show_labels)
    low, high = limits
    exponent = math.floor(math.log10(high - low))
    offset = round(float(low + high) / 2, -exponent - 1) if abs(low) > 1000 * (high - low) else 0
    unit = 1 if -2 <= exponent <= 3 else 10.0**exponent
    axis.set_major_formatter(lambda value, _: f"{round((value - offset) / unit, 4) + 0:g}")
    text = escape_mathtext(name)
    if offset:
        text = f"{text} {'-' if offset > 0 else '+'} {abs(offset):.15g}"
    if show_labels:
        axis.set_label_text(text if unit == 1 else f"{text}\nin units of {unit:.0e}")
