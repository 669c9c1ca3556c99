"""Rendering a Q-plane like a Gravity Spy plot after cropping, greyscaling and downsampling."""

from functools import cache

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from scipy import sparse
from scipy.interpolate import CubicSpline

from ._qtransform import FREQUENCY_RANGE, SEGMENT_SECONDS, TIME_STEP, Plane, find_loudest_plane
from ._views import CROP_X, CROP_Y, DURATIONS, GREY_WEIGHTS, HEIGHT, WIDTH

MAX_ENERGY = 25.5
MAX_GLITCHES = 250_000  # 24 GB of views
MIN_PARALLEL_GLITCHES = 400  # Fewer take less time to render than processes take to start.

# Where the axes lie in an 800 x 600 plot, in pixels.
_AXES_X, _AXES_Y = (100, 674), (60, 540)

_VIRIDIS_GREY_LEVELS = (colormaps["viridis"](np.arange(256))[:, :3] @ GREY_WEIGHTS * 255).astype(
    "f4"
)


def render_views(whitened: NDArray[np.float32], power: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Return the four views of a segment. The arguments are those of `find_loudest_plane`."""
    plane, energy = find_loudest_plane(whitened, power)
    columns, time_resampler = _make_time_resampler()
    # The colour map precedes downsampling, as in a plot, so a thin saturated line becomes dim.
    raster = _make_frequency_interpolator(plane) @ energy.take(columns, axis=1)
    grey = _VIRIDIS_GREY_LEVELS.take((raster * (256 / MAX_ENERGY)).clip(0, 255).astype(np.uint8))
    views = time_resampler @ ((grey[::2] + grey[1::2]) / 2).T
    return views.round().astype(np.uint8).reshape(-1, WIDTH, HEIGHT).transpose(0, 2, 1)


def allocate_views(n_glitches: int) -> NDArray[np.uint8]:
    """Allocate the views of ``n_glitches``; raise if that exceeds `MAX_GLITCHES`."""
    if n_glitches > MAX_GLITCHES:
        raise ValueError(
            f"One call makes at most {MAX_GLITCHES:,} glitches, at 95 kB each, "
            f"but {n_glitches:,} were requested. Split them over several calls."
        )
    return np.empty((n_glitches, len(DURATIONS), HEIGHT, WIDTH), np.uint8)


def get_view_frequencies(n_rows: int = HEIGHT) -> NDArray[np.float64]:
    """Return the frequency at the centre of each row of a view, from the top down."""
    low, high = FREQUENCY_RANGE
    return high * (low / high) ** _get_axis_fractions(n_rows, CROP_Y, _AXES_Y)


def get_view_times(duration: float, n_columns: int = WIDTH) -> NDArray[np.float64]:
    """Return the time at the centre of each column of a view, in seconds from the glitch."""
    # A plot draws each sample from its own time up to the next one's, the last included.
    offsets = _get_axis_fractions(n_columns, CROP_X, _AXES_X) * (duration + TIME_STEP)
    return offsets - (duration + TIME_STEP) / 2


def _get_axis_fractions(
    n_cells: int, crop: tuple[int, int], axes: tuple[int, int]
) -> NDArray[np.float64]:
    """Return the axis coordinates, from 0 to 1, of ``n_cells`` equal cells that fill ``crop``."""
    return (np.linspace(*crop, 2 * n_cells + 1)[1::2] - axes[0]) / (axes[1] - axes[0])


@cache
def _make_frequency_interpolator(plane: Plane) -> sparse.csr_array:
    """Return the cubic spline from a plane's rows to twice a view's rows, as a matrix."""
    rows = plane.frequencies
    weights = CubicSpline(rows, np.eye(len(rows)))(
        get_view_frequencies(2 * HEIGHT).clip(*rows[[0, -1]])
    )
    return sparse.csr_array(np.where(abs(weights) > 2e-3, weights, 0), dtype=np.float32)


@cache
def _make_time_resampler() -> tuple[NDArray[np.intp], sparse.csr_array]:
    """Return the plane's columns that the plots show, and the matrix that averages them.

    A plot's pixel shows the nearest sample, not a mean, which keeps the long views grainy.
    """
    n_pixels = CROP_X[1] - CROP_X[0]
    times = np.concatenate([get_view_times(duration, n_pixels) for duration in DURATIONS])
    samples = np.round((times + SEGMENT_SECONDS / 2) / TIME_STEP).astype(np.intp)
    columns, source = np.unique(samples, return_inverse=True)
    target = ((np.arange(len(times)) + 0.5) * WIDTH / n_pixels).astype(np.intp)
    weights = 1 / np.bincount(target)[target]
    return columns, sparse.csr_array((weights, (target, source)), dtype=np.float32)
