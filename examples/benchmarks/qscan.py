"""Compare qscan with gwpy on the strain around GW150914, in agreement and in speed."""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gwpy.segments import Segment
from gwpy.timeseries import TimeSeries
from matplotlib import colormaps
from scipy.interpolate import make_interp_spline

from skdimred.signal import qscan
from skdimred.signal._render import get_view_frequencies, get_view_times
from skdimred.signal._views import DURATIONS

GW150914 = 1126259462.42


def compute_gwpy_views(whitened: TimeSeries, gps: float) -> np.ndarray:
    """Return gwpy's views of one time, from one transform that all four share."""
    plane = whitened.q_transform(
        qrange=(4, 64),
        frange=(10, 2048),
        gps=gps,
        search=0.5,
        outseg=Segment(gps - 2, gps + 2.002),
        tres=0.002,
        fres=None,  # No interpolation, since only 140 rows are needed.
        norm="mean",
        whiten=False,
    )
    rows = plane.frequencies.value
    energy = make_interp_spline(rows, plane.value.T)(get_view_frequencies().clip(rows[0], rows[-1]))
    greys = colormaps["viridis"](np.arange(256))[:, :3] @ [0.2125, 0.7154, 0.0721] * 255
    grey = greys[(energy * 256 / 25.5).clip(0, 255).astype(int)]
    # As in Gravity Spy's plots: 566 pixels show the nearest sample, and are then averaged to 170.
    starts = np.ceil(np.arange(170) * 566 / 170 - 0.5).astype(int)
    pixels = np.stack(
        [grey[:, np.rint((get_view_times(d, 566) + 2) / 0.002).astype(int)] for d in DURATIONS]
    )
    return np.add.reduceat(pixels, starts, axis=2) / np.diff(starts, append=566)


def run_gwpy_scan(strain: TimeSeries, times: np.ndarray, *, crop: bool) -> np.ndarray:
    """Whiten once, and transform at the lowest rate at which gwpy reaches 2048 Hz.

    Cropping to the 6 s that a time needs is quickest, but normalises over those seconds alone.
    """
    whitened = strain.whiten(fftlength=2, overlap=1).resample(8192)
    parts = (whitened.crop(gps - 3, gps + 3) if crop else whitened for gps in times)
    return np.stack([compute_gwpy_views(part, gps) for part, gps in zip(parts, times, strict=True)])


def time_call(function: Callable, *args: Any, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the result, and the wall time and CPU time in seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*args, **kwargs)
    return result, np.array([time.perf_counter() - wall, time.process_time() - cpu])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    directory = os.environ.get("SKDIMRED_DATA")
    parser.add_argument("--data", type=Path, default=directory, required=not directory)
    paths = sorted((parser.parse_args().data / "strain").glob("*.hdf5"))
    if not paths:
        parser.error("the data directory has no strain/*.hdf5")

    times = GW150914 + np.arange(-10, 10)
    for path in paths:
        strain = TimeSeries.read(path, format="hdf5.gwosc")
        actual, seconds = time_call(qscan, strain, times=times)
        expected, full = time_call(run_gwpy_scan, strain, times, crop=False)
        _, cropped = time_call(run_gwpy_scan, strain, times, crop=True)
        correlations = np.array(
            [
                [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(*pair, strict=True)]
                for pair in zip(actual, expected, strict=True)
            ]
        )
        noise_correlations = correlations[times != GW150914].min(axis=1)
        print(path.name, "(includes building the tiles)" if path == paths[0] else "")
        print("  correlation on GW150914, by view:", correlations[times == GW150914][0].round(3))
        print(
            f"  at 19 times of noise, worst view: median {np.median(noise_correlations):.3f}, "
            f"lowest {noise_correlations.min():.3f}, {(noise_correlations < 0.95).sum()} under 0.95"
        )
        for clock, qscan_seconds, full_seconds, cropped_seconds in zip(
            ("wall", "CPU"), seconds, full, cropped, strict=True
        ):
            print(
                f"  20 times, {clock}: {qscan_seconds:.2f} s; "
                f"gwpy {full_seconds:.2f} s ({full_seconds / qscan_seconds:.1f}x), "
                f"cropped {cropped_seconds:.2f} s ({cropped_seconds / qscan_seconds:.1f}x)"
            )


if __name__ == "__main__":
    main()
