"""The distribution of samples over time and detector."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from .style import NEUTRAL_COLOR, TEXT_COLOR, VIVID_COLORS, escape_mathtext

MAX_DETECTORS = 5

_N_BINS = 20
_MAX_NAME_LENGTH = 8
_SECONDS_PER_DAY = 86_400
_GPS_EPOCH = np.datetime64("1980-01-06")
_MAX_GPS_TIME = 1e10
# The conventional detector colours in gravitational-wave plots.
_DETECTOR_COLORS = {
    "H1": "#dd5a55",
    "L1": "#6aaef0",
    "V1": "#9b59b6",
    "K1": "#ffb200",
    "G1": "#222222",
}


class Timeline:
    """The times and detectors of all samples, binned once so that clusters share one time axis."""

    def __init__(self, metadata: pd.DataFrame) -> None:
        if not isinstance(metadata, pd.DataFrame):
            raise TypeError(f"metadata must be a DataFrame, not {type(metadata).__name__}.")
        columns = metadata.reindex(columns=["gps_time", "detector"])
        self.times, self.time_label = _convert_gps_times(columns["gps_time"])
        self.detectors = _categorize_detectors(columns["detector"])
        self.has_times = bool(np.isfinite(self.times).any())
        self.has_detectors = bool(columns["detector"].notna().any())
        self.is_empty = not (self.has_times or self.has_detectors)
        self.total_counts, self.edges = np.histogram(self.times[np.isfinite(self.times)], _N_BINS)
        self.colors = [
            (_DETECTOR_COLORS | {"unknown": NEUTRAL_COLOR}).get(name, VIVID_COLORS[-1 - index])
            for index, name in enumerate(self.detectors.categories)
        ]

    def draw(self, rows: Any, ax: Axes) -> Axes:
        (self._draw_histogram if self.has_times else self._draw_detector_bars)(rows, ax)
        ax.set_ylabel("count")
        ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        ax.spines[["top", "right"]].set_visible(False)
        return ax

    def _draw_detector_bars(self, rows: Any, ax: Axes) -> None:
        counts = self.detectors[rows].value_counts()
        names = [escape_mathtext(name, _MAX_NAME_LENGTH) for name in counts.index]
        ax.bar_label(ax.bar(range(len(names)), counts, color=self.colors, tick_label=names))

    def _draw_histogram(self, rows: Any, ax: Axes) -> None:
        times, detectors = self.times[rows], self.detectors[rows]
        baseline = np.zeros(_N_BINS)
        for name, color in zip(detectors.categories, self.colors, strict=True):
            if len(detector_times := times[detectors == name]):
                top = baseline + np.histogram(detector_times, self.edges)[0]
                title = escape_mathtext(name, _MAX_NAME_LENGTH) if self.has_detectors else "count"
                label = f"{title}: {len(detector_times):,}"
                ax.stairs(top, self.edges, baseline=baseline, fill=True, color=color, label=label)
                baseline = top
        expected = self.total_counts * baseline.sum() / self.total_counts.sum()
        ax.stairs(
            expected,
            self.edges,
            baseline=None,
            color=TEXT_COLOR,
            linestyle="--",
            linewidth=0.7,
            label="pool",
        )
        ax.set_xlim(*self.edges[[0, -1]])
        ax.set_ylim(bottom=0)
        if self.time_label:
            ax.set_xlabel(self.time_label)
            ax.xaxis.set_major_locator(MaxNLocator(4))
        else:
            locator = dates.AutoDateLocator(minticks=2, maxticks=6)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        ax.legend(
            frameon=False,
            ncols=3,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            borderaxespad=0,
            handlelength=1,
            columnspacing=1,
        )


def _convert_gps_times(gps_times: pd.Series) -> tuple[NDArray[np.float64], str | None]:
    """Return (matplotlib dates, None), or (seconds, axis label) for a span under three days."""
    seconds = pd.to_numeric(gps_times, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    is_invalid = gps_times.notna() & ~(abs(seconds) <= _MAX_GPS_TIME)
    if is_invalid.any():
        raise ValueError(
            f"gps_time must be in seconds, but holds {gps_times[is_invalid].iloc[0]!r}."
        )
    if np.isnan(seconds).all():
        return seconds, None
    start = np.floor(np.nanmin(seconds))
    if np.nanmax(seconds) - start < 3 * _SECONDS_PER_DAY:
        return seconds - start, f"seconds after GPS {start:.0f}"
    # Leap seconds are negligible compared with the bin width.
    return dates.date2num(_GPS_EPOCH) + seconds / _SECONDS_PER_DAY, None


def _categorize_detectors(column: pd.Series) -> pd.Categorical:
    names = column.astype(object).fillna("unknown").astype(str)
    most_frequent = names.value_counts().index[:MAX_DETECTORS]
    return pd.Categorical(names.where(names.isin(most_frequent), "other"))
