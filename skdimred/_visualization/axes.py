"""The axes and colour scale of a thumbnail's panels, for enlarging it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from ..signal._render import get_view_frequencies, get_view_times

_FREQUENCY_TICKS = (16, 32, 64, 128, 256, 512, 1024)


class Axis(NamedTuple):
    """Each of ``ticks`` is a fraction of the panel, from its left or top edge, and a text."""

    label: str
    ticks: list[tuple[float, str]]


class Panel(NamedTuple):
    """A part of a thumbnail. ``left`` and ``width`` are fractions of the thumbnail's width."""

    x: Axis
    y: Axis
    left: float = 0
    width: float = 1


def make_index_axis(label: str, length: int) -> Axis:
    """Return an axis of ``length`` equal cells, with ticks at round indices."""
    ticks = MaxNLocator(5, integer=True, min_n_ticks=1).tick_values(0, length - 0.5)
    return Axis(label, [((i + 0.5) / length, f"{i:.0f}") for i in ticks if 0 <= i < length])


def make_color_axis(label: str, low: float, high: float) -> Axis:
    """Return the axis of a horizontal colour bar from ``low`` to ``high``."""
    ticks = MaxNLocator(6).tick_values(low, high) if high > low else []
    return Axis(label, [((v - low) / (high - low), f"{v:g}") for v in ticks if low <= v <= high])


def make_frequency_axis() -> Axis:
    """Return the vertical axis of a glitch's view."""
    octaves = -np.log2(get_view_frequencies())
    return _locate_ticks("Frequency (Hz)", octaves, -np.log2(_FREQUENCY_TICKS), _FREQUENCY_TICKS)


def make_time_axis(duration: float) -> Axis:
    """Return the horizontal axis of a glitch's view. It has no ticks if ``duration`` is NaN."""
    if np.isnan(duration):
        return Axis("Time (duration unknown)", [])
    ticks = duration * np.arange(-2, 3) / 5
    return _locate_ticks("Time (s)", get_view_times(duration), ticks, ticks)


def _locate_ticks(
    label: str, cell_centers: np.ndarray, ticks: np.ndarray, values: Sequence[float] | np.ndarray
) -> Axis:
    n_cells = len(cell_centers)
    fractions = np.interp(ticks, cell_centers, (np.arange(n_cells) + 0.5) / n_cells)
    return Axis(label, [(x, f"{value:g}") for x, value in zip(fractions, values, strict=True)])
