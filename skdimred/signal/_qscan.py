"""Computing Gravity Spy's views at given times of a strain series."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import batched
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike, NDArray

from .._utils.sklearn_private import StrOptions, validate_params
from ._qtransform import SEGMENT_SECONDS, TIME_STEP
from ._render import MIN_PARALLEL_GLITCHES, allocate_views, render_views
from ._strain import MAX_GATE_SECONDS, Strain, convert_units, find_gaps, open_strain
from ._whiten import (
    BLOCK_SECONDS,
    FILTER_SECONDS,
    NoNoiseError,
    Normalisation,
    compute_mean_power,
    compute_median_power,
    whiten,
)

MARGIN_SECONDS = (SEGMENT_SECONDS + FILTER_SECONDS) / 2  # Required on either side of a time.
TIMES_PER_TASK = 32

# Called with the index of a time that has no views, a short reason, and the full error.
type ErrorHandler = Callable[[int, str, ValueError], None]


@validate_params(
    {"normalisation": [StrOptions({"mean", "median"})], "n_jobs": [Integral, None]},
    prefer_skip_nested_validation=True,
)
def qscan(
    strain: Any,
    sample_rate: float | None = None,
    times: ArrayLike | None = None,
    *,
    start_time: float | None = None,
    normalisation: Normalisation = "mean",
    n_jobs: int | None = -1,
) -> NDArray[np.uint8]:
    """Compute Gravity Spy's four views at each of ``times`` in a strain series.

    The strain is whitened on up to 64 s around the time. Of the planes with Q from 4 to 64,
    the one with the loudest tile within 0.25 s is drawn, from 10 to 2048 Hz on a log axis,
    on the scale of :func:`~skdimred.datasets.load_gravity_spy`.

    Parameters
    ----------
    strain : array-like of shape (n_samples,), gwpy TimeSeries, path or h5py.File
        One channel, in any unit, with NaN, a mask or untapered zeros for gaps. A file must be in
        GWOSC's HDF5 format. Of a file or an array on disk, only the parts near ``times`` are read.
    sample_rate : float, optional
        In hertz, or an astropy quantity. A TimeSeries or a file carries its own.
    times : float or array-like of shape (n_times,)
        The centres of the views, in seconds, or as astropy quantities or times. Each needs 4 s of
        data on either side.
    start_time : float, optional
        The time of the first sample, in the same forms. It is 0 for an array, and the GPS time
        that a TimeSeries or a file carries.
    normalisation : {"mean", "median"}, default="mean"
        The statistic that normalises each frequency's energy. The mean gives the background of
        Gravity Spy's training set, and the median the brighter one of later plots, such as O3's.
    n_jobs : int or None, default=-1
        The number of processes, with -1 for every core. The result does not depend on it.

    Returns
    -------
    views : uint8 ndarray of shape (n_times, 4, 140, 170)
        Views of 0.5, 1, 2 and 4 s. Row 0 is the highest frequency.

    Examples
    --------
    >>> import numpy as np
    >>> from skdimred.signal import qscan
    >>> strain = np.random.default_rng(0).normal(scale=1e-21, size=16 * 4096)
    >>> strain[8 * 4096] += 1e-19
    >>> views = qscan(strain, 4096, [5.0, 8.0])
    >>> views.shape
    (2, 4, 140, 170)
    >>> views[:, 0, 70, 84] > 200
    array([False,  True])
    """
    times = check_times(times)
    views = allocate_views(len(times))
    n_jobs = n_jobs if len(times) >= MIN_PARALLEL_GLITCHES else 1
    with open_strain(strain, sample_rate, start_time) as data:
        for i, rendered in iter_views(data, times, normalisation, _raise_error, n_jobs):
            views[i] = rendered
    return views


def iter_views(
    data: Strain,
    times: NDArray[np.float64],
    normalisation: Normalisation,
    on_error: ErrorHandler,
    n_jobs: int | None = 1,
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Yield the index and views of each time. Call ``on_error`` for those near unusable data."""
    centers = _get_center_indices(data, times)
    tasks = (
        delayed(_render_span)(
            samples, data.sample_rate, {i: centers[i] - start for i in batch}, normalisation
        )
        for start, samples, time_indices in _iter_contiguous_spans(data, centers, on_error)
        for batch in batched(time_indices, TIMES_PER_TASK, strict=False)
    )
    for results in Parallel(n_jobs, return_as="generator", max_nbytes=None)(tasks):
        for i, result in results.items():
            if isinstance(result, NoNoiseError):
                on_error(i, "no noise", result)
            else:
                yield i, result


def _render_span(
    samples: NDArray[np.float64],
    sample_rate: float,
    centers: dict[int, int],
    normalisation: Normalisation,
) -> dict[int, NDArray[np.uint8] | NoNoiseError]:
    """Map each key of ``centers`` to the views at that index of ``samples``, or to the error."""
    try:
        whitened = whiten(samples, sample_rate)
    except NoNoiseError as error:
        return dict.fromkeys(centers, error)
    if normalisation == "mean":
        power = compute_mean_power(whitened, sample_rate)
    else:
        power = compute_median_power(sample_rate)
    length = round(SEGMENT_SECONDS * sample_rate)
    return {
        i: render_views(whitened[center - length // 2 :][:length], power)
        for i, center in centers.items()
    }


def _raise_error(_index: int, _reason: str, error: ValueError) -> NoReturn:
    raise error


def check_times(times: Any) -> NDArray[np.float64]:
    """Return ``times`` as a 1-D array of finite seconds."""
    if times is None:
        raise ValueError("times is required. With a TimeSeries or a file, pass it as times=...")
    times = np.atleast_1d(np.asarray(convert_units(times, "s", "times")))
    if times.dtype.kind in "mM":
        raise ValueError(f"times must be seconds or an astropy Time, but has dtype {times.dtype}.")
    if times.dtype == np.float32 and (np.abs(np.spacing(times)) > TIME_STEP).any():
        raise ValueError("times is float32, which is too coarse for times this large. Use float64.")
    times = times.astype(np.float64)
    if times.ndim != 1:
        raise ValueError(f"times must be a scalar or 1-dimensional, but has shape {times.shape}.")
    if not np.isfinite(times).all():
        raise ValueError(f"times must be finite, but includes {times[~np.isfinite(times)][0]}.")
    return times


def _get_center_indices(data: Strain, times: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the index of the sample nearest to each time; raise if it is near an edge."""
    centers = np.round((times - data.start_time) * data.sample_rate)
    margin = round(MARGIN_SECONDS * data.sample_rate)
    outside = (centers < margin) | (centers > len(data) - margin)
    if outside.any():
        lacks_start_time = data.start_time == 0 and (centers > len(data)).all()
        hint = " For GPS times, pass the first sample's as start_time." if lacks_start_time else ""
        raise ValueError(
            f"Time {times[outside][0]} is too near an edge of the strain, or beyond it "
            f"({outside.sum()} of {len(times)} times are). The strain runs from {data.get_time(0)} "
            f"to {data.get_time(len(data))}, "
            f"and each time needs {MARGIN_SECONDS:g} s on either side.{hint}"
        )
    return centers.astype(np.intp)


def _iter_contiguous_spans(
    data: Strain, centers: NDArray[np.intp], on_error: ErrorHandler
) -> Iterator[tuple[int, NDArray[np.float64], list[int]]]:
    """Yield the start index, samples and time indices of each gap-free span to whiten.

    Blocks start on a fixed grid, so that nearby times share one whitening pass and no view
    depends on the other requested times.
    """
    length, margin = (
        round(BLOCK_SECONDS * data.sample_rate),
        round(MARGIN_SECONDS * data.sample_rate),
    )
    step = length // 4
    starts = ((centers - (length - step) // 2) // step * step).clip(0, max(len(data) - length, 0))
    for start in np.unique(starts).tolist():
        block = data.read(start, start + length)
        gaps = np.r_[-1, np.flatnonzero(find_gaps(block, data.sample_rate)), len(block)]
        time_indices = defaultdict(list)
        for i in np.flatnonzero(starts == start):
            center = centers[i] - start
            after = np.searchsorted(gaps, center)
            low, high = gaps[after - 1] + 1, gaps[after]
            if min(center - low, high - center) < margin:
                gap = high if high - center < margin else low - 1
                kind = "NaN, infinite or masked"
                if block[gap] == 0:
                    kind = (
                        f"zeros with no noise, and not a tapered gate of up to {MAX_GATE_SECONDS} s"
                    )
                error = ValueError(
                    f"The strain has a gap ({kind}) at {data.get_time(start + gap)}, "
                    f"within {MARGIN_SECONDS:g} s of time {data.get_time(centers[i])}."
                )
                on_error(int(i), "gap", error)
                continue
            time_indices[low, high].append(int(i))
        for (low, high), indices in time_indices.items():
            yield start + low, block[low:high], indices
