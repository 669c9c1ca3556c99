"""The P-P plot of a posterior's calibration."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import binom

from .._validation.simulations import find_finite_simulations
from .._visualization.style import (
    NEUTRAL_COLOR,
    TEXT_COLOR,
    VIVID_COLORS,
    escape_mathtext,
    get_or_create_axes,
)
from ..diagnostics._parameters import check_levels, check_parameter_table


def plot_pp(coverage: Any, *, band: float = 0.95, ax: Axes | None = None) -> Axes:
    """Plot the fraction of injections within each credible level (a P-P plot).

    A calibrated posterior follows the diagonal. A parameter's curve on one side of it indicates
    bias; an S-shaped curve that is flat in the middle indicates a posterior that is too narrow.
    The "joint" curve falls below the diagonal in both cases.

    Parameters
    ----------
    coverage : Coverage, or array-like of shape (injections, parameters)
        The result of ``skdimred.diagnostics.coverage``, or credible levels in [0, 1].
    band : float, default=0.95
        Probability of the binomial confidence band. The band is pointwise, so a calibrated curve
        may leave it at some levels.
    ax : Axes, optional
        Target axes. By default, those of a new figure.

    Returns
    -------
    Axes
    """
    (band,) = check_levels(band)
    table = check_parameter_table(getattr(coverage, "credible_levels", coverage), "coverage")
    table = table.iloc[find_finite_simulations(table.to_numpy())]
    if ((table < 0) | (table > 1)).any(axis=None):
        raise ValueError("Credible levels must lie between 0 and 1.")
    ax, n_injections = get_or_create_axes(ax), len(table)
    grid = np.linspace(0, 1, 201)
    low, high = np.divide(binom.interval(band, n_injections, grid), n_injections)
    label = f"{100 * band:g}% band, {n_injections:,} injections"
    handles: list = [
        ax.fill_between(grid, low, high, color=NEUTRAL_COLOR, alpha=0.6, lw=0, label=label)
    ]
    ax.plot([0, 1], [0, 1], color=TEXT_COLOR, linestyle=":", linewidth=0.8)
    for (name, levels), color in zip(table.items(), cycle(VIVID_COLORS)):
        color, width = (TEXT_COLOR, 2.0) if name == "joint" else (color, 1.2)
        steps = np.r_[0, np.sort(levels), 1], np.r_[np.arange(n_injections + 1) / n_injections, 1]
        handles += ax.step(*steps, where="post", color=color, lw=width, label=escape_mathtext(name))
    ax.set(xlabel="credible level", ylabel="fraction of injections within it")
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(handles=handles, frameon=False, loc="upper left", fontsize="small")
    return ax
