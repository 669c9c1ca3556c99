"""Reading strain in blocks from an array, a gwpy TimeSeries or a GWOSC file, and finding gaps."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from .._arrays.out_of_core import get_known_shape, is_out_of_core

SAMPLE_RATE_RANGE = (256, 131_072)
MAX_GATE_SECONDS = 4  # A longer run of zeros would bias the noise estimate.

# A gate is tapered if the peak amplitude in the edge is below a fraction of that in the taper,
# or of the median amplitude: between two close gates the taper never reaches full amplitude.
_GATE_EDGE_SECONDS = 0.004
_GATE_TAPER_SECONDS = 0.5
_MAX_GATE_EDGE_RATIO = 0.01


@dataclass(frozen=True)
class Strain:
    """Evenly spaced samples, which may still be on disk."""

    samples: Any
    sample_rate: float
    start_time: float

    def __post_init__(self) -> None:
        if self.samples.ndim != 1 or self.samples.dtype.kind not in "fiu":
            raise ValueError(
                "strain must be one channel of real numbers, "
                f"but it has shape {self.samples.shape} and dtype {self.samples.dtype}."
            )
        low, high = SAMPLE_RATE_RANGE
        if not low <= self.sample_rate <= high:
            raise ValueError(f"sample_rate must be {low} to {high} Hz, not {self.sample_rate}.")
        if not np.isfinite(self.start_time):
            raise ValueError(f"start_time must be finite, not {self.start_time}.")

    def __len__(self) -> int:
        return get_known_shape(self.samples)[0]

    def get_time(self, index: int) -> float:
        """Return the time of the sample at ``index``."""
        return self.start_time + index / self.sample_rate

    def read(self, start: int, stop: int) -> NDArray[np.float64]:
        """Return a copy of the samples from ``start`` to ``stop``, with NaN for masked values."""
        block = np.ma.filled(np.asanyarray(self.samples[start:stop]).astype(np.float64), np.nan)
        _repair_gates(block)
        return block


@contextmanager
def open_strain(source: Any, sample_rate: Any, start_time: Any) -> Iterator[Strain]:
    """Open any ``source`` that ``qscan`` accepts. ``start_time`` overrides the source's."""
    with ExitStack() as files:
        if isinstance(source, str | PathLike):
            source = files.enter_context(_open_hdf5(Path(source)))
        samples, source_rate, source_start = unpack_source(source)
        if sample_rate is None and source_rate is None:
            raise ValueError("sample_rate is required when strain is a plain array.")
        rate = source_rate if sample_rate is None else sample_rate
        rate = _check_float(rate, "Hz", "sample_rate")
        if source_rate is not None and not np.isclose(rate, source_rate):
            raise ValueError(f"sample_rate is {rate:g} Hz, but the strain has {source_rate:g}.")
        start = _check_float(source_start if start_time is None else start_time, "s", "start_time")
        yield Strain(samples, rate, start)


def unpack_source(source: Any) -> tuple[Any, float | None, float]:
    """Return the samples, sample rate and start time of ``source``."""
    if isinstance(source, h5py.File):
        samples = source.get("strain/Strain")
        if samples is None or not {"Xspacing", "Xstart"} <= set(samples.attrs):
            raise ValueError(
                f"{source.filename} is not a GWOSC strain file: "
                "it has no dataset strain/Strain with the attributes Xspacing and Xstart."
            )
        return samples, 1 / samples.attrs["Xspacing"], samples.attrs["Xstart"]
    if hasattr(source, "sample_rate") and hasattr(source, "t0"):
        return source.value, source.sample_rate.to_value("Hz"), source.t0.to_value("s")
    is_array = np.ma.isMaskedArray(source) or is_out_of_core(source)
    return source if is_array else np.asarray(source), None, 0.0


def _open_hdf5(path: Path) -> h5py.File:
    path = path.expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"The strain file {path} does not exist.")
    if not h5py.is_hdf5(path):
        raise ValueError(
            f"{path} is not an HDF5 file. Read other formats with gwpy, and pass that."
        )
    return h5py.File(path, "r")


def convert_units(value: Any, unit: str, name: str) -> Any:
    """Convert astropy quantities to numbers in ``unit``, and astropy times to GPS seconds."""
    if isinstance(value, list | tuple):
        return [convert_units(item, unit, name) for item in value]
    if unit == "s" and hasattr(value, "gps"):
        return value.gps
    if not hasattr(value, "to") or getattr(value, "unit", unit) in (None, ""):
        return value
    try:
        return value.to(unit).value
    except ValueError:  # The base class of astropy's UnitConversionError.
        raise ValueError(f"{name} must be convertible to {unit}, but is {value!r}.") from None


def _check_float(value: Any, unit: str, name: str) -> float:
    value = convert_units(value, unit, name)
    try:
        return float(value)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be a number, not {value!r}.") from None


def find_gaps(strain: NDArray[np.float64], sample_rate: float) -> NDArray[np.bool_]:
    """Return the mask of non-finite samples and of zero-filled dropouts.

    The step at a dropout's edge becomes a very loud glitch after whitening. A gate is tapered to
    zero, has no such step, and is treated as data.
    """
    is_gap = ~np.isfinite(strain)
    if not len(runs := _find_zero_runs(strain)):
        return is_gap
    amplitudes = np.abs(strain[~is_gap & (strain != 0)])
    median_amplitude = float(np.median(amplitudes)) if len(amplitudes) else 0.0
    for start, stop in runs:
        is_gap[start:stop] = not (
            stop - start <= MAX_GATE_SECONDS * sample_rate
            and _is_tapered(strain[:start][::-1], sample_rate, median_amplitude)
            and _is_tapered(strain[stop:], sample_rate, median_amplitude)
        )
    return is_gap


def _find_zero_runs(strain: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the start and stop index of each run of zeros that is too long to be chance."""
    if strain.all():
        return np.empty((0, 2), np.intp)
    bounds = np.r_[0, np.flatnonzero(strain[1:] != strain[:-1]) + 1, len(strain)]
    lengths, is_zero = np.diff(bounds), strain[bounds[:-1]] == 0
    # Coarsely digitised noise repeats every value by chance, zero among them.
    runs = np.flatnonzero(is_zero & (lengths >= 2 * lengths[~is_zero].max(initial=1)))
    return np.column_stack([bounds[runs], bounds[runs + 1]])


def _repair_gates(strain: NDArray[np.float64]) -> None:
    """Zero any single sample between a zero and a run of zeros, in place.

    Between two gates, gwpy's taper usually ends one sample early. That sample keeps its full
    amplitude, and would be a loud glitch after whitening.
    """
    indices = _find_zero_runs(strain)[:, 0] - 1
    indices = indices[indices > 0]
    strain[indices[(strain[indices - 1] == 0) & np.isfinite(strain[indices])]] = 0


def _is_tapered(strain: NDArray[np.float64], sample_rate: float, median_amplitude: float) -> bool:
    edge, taper = (
        np.abs(strain[: round(seconds * sample_rate)]).max(initial=0)
        for seconds in (_GATE_EDGE_SECONDS, _GATE_TAPER_SECONDS)
    )
    max_edge = _MAX_GATE_EDGE_RATIO * np.maximum(taper, median_amplitude)
    return len(strain) > 0 and bool(edge < max_edge)
