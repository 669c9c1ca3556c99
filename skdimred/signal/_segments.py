"""Segment lists: float64 arrays of shape (n_segments, 2), with a start and an end time per row."""

from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from .._utils.sklearn_private import Interval, validate_params

type Segments = NDArray[np.float64]


@validate_params(
    {"triggers": [pd.DataFrame], "padding": [Interval(Real, 0, None, closed="left")]},
    prefer_skip_nested_validation=True,
)
def make_segments(triggers: pd.DataFrame, *, padding: float = 0.25) -> NDArray[np.float64]:
    """Make a veto segment list that covers the triggers of one detector.

    Parameters
    ----------
    triggers : DataFrame
        Rows of the ``metadata`` of :func:`scan_strain` or of a loader. A trigger extends from
        ``start_time`` to ``end_time`` where it has them, and is otherwise the instant ``gps_time``.
    padding : float, default=0.25
        The seconds to add on either side of each trigger.

    Returns
    -------
    segments : ndarray of shape (n_segments, 2)
        Start and end times, sorted and disjoint.

    Examples
    --------
    >>> import pandas as pd
    >>> from skdimred.signal import make_segments
    >>> make_segments(pd.DataFrame({"gps_time": [30, 10, 10.5]}), padding=0.5).tolist()
    [[9.5, 11.0], [29.5, 30.5]]
    """
    if "detector" in triggers and len(detectors := triggers["detector"].dropna().unique()) > 1:
        raise ValueError(
            f"A segment list is for one detector, but the triggers are from "
            f"{' and '.join(sorted(detectors))}. Select one detector."
        )
    columns = triggers.reindex(columns=["gps_time", "start_time", "end_time"]).astype(float)
    times = columns["gps_time"]
    if n_missing := np.sum(~np.isfinite(times)):
        raise ValueError(f"{n_missing:,} of the {len(times):,} triggers have no gps_time.")
    # Other trigger generators store only the integer part of the start time under this name.
    has_extent = times.between(columns["start_time"], columns["end_time"])
    starts, ends = (columns[name].where(has_extent, times) for name in ("start_time", "end_time"))
    return merge_segments(np.column_stack([starts - padding, ends + padding]))


def group_segments(segments: Segments, max_gap: float = 0) -> tuple[NDArray, NDArray, Segments]:
    """Group the segments that are connected by gaps of at most ``max_gap``.

    Returns the indices that sort ``segments``, each group's offset in them, and its extent.
    """
    order = np.argsort(segments[:, 0], kind="stable")
    starts, ends = segments[order].T
    previous_ends = np.r_[-np.inf, np.maximum.accumulate(ends)][:-1]
    offsets = np.flatnonzero(starts > previous_ends + max_gap)
    return order, offsets, np.column_stack([starts[offsets], np.maximum.reduceat(ends, offsets)])


def merge_segments(segments: ArrayLike) -> Segments:
    """Return the union of ``segments``, sorted and disjoint."""
    return group_segments(np.asarray(segments, np.float64).reshape(-1, 2))[2]


def find_runs(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the start and stop index of each run of True, with shape (n_runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def is_near(times: NDArray[np.float64], segments: Segments, distance: float) -> NDArray[np.bool_]:
    """Return whether each time is less than ``distance`` from the sorted, disjoint segments."""
    n_started = np.searchsorted(segments[:, 0], times + distance, side="left")
    return n_started > np.searchsorted(segments[:, 1], times - distance, side="right")
