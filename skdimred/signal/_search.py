"""Finding triggers: tiles of the Q-transform with excess energy, clustered in time."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, signal

from ._qscan import MARGIN_SECONDS
from ._qtransform import compute_half_bandwidth, compute_tile_rate, get_planes, make_window
from ._segments import find_runs, group_segments
from ._strain import Strain, find_gaps
from ._whiten import BLOCK_SECONDS, FILTER_SECONDS, NoNoiseError, whiten

TRIGGER_DTYPE = np.dtype(
    [(name, "f8") for name in ("gps_time", "start_time", "end_time", "peak_frequency", "q", "snr")]
)
STRIDE_SECONDS = BLOCK_SECONDS - 2 * MARGIN_SECONDS  # The part of a block that is searched.

_CLUSTER_GAP_SECONDS = 0.25
_MAX_MEDIAN_SAMPLES = 4096

# Rows of short tiles are transformed in overlapping frames, since short FFTs stay in the CPU cache.
_FRAME_SECONDS = 4
_FRAME_PADDING_SECONDS = 0.25
_MIN_FRAMED_TILE_RATE = 256

# A row is first computed at half its tile rate, where an impulse keeps at least 0.8 of its peak
# amplitude. Only frames that reach this fraction of the threshold are computed at the full rate.
_SCREENING_FRACTION = 0.75


class _Row(NamedTuple):
    """The tiles of one Q and frequency."""

    q: float
    frequency: float
    tile_rate: int
    seconds: int  # The duration of each FFT.
    first_bin: int
    window: NDArray[np.float32]


class _Frames(NamedTuple):
    """The spectra of overlapping frames, which are valid except for ``padding`` at either end."""

    spectra: NDArray[np.complex64]
    start_times: NDArray[np.float64]
    padding: float


def search_interval(
    data: Strain, start: int, stop: int, min_snr: float
) -> tuple[NDArray, list[tuple[float, float]]]:
    """Return the triggers between two sample indices, and the time segments that were searched."""
    rate = data.sample_rate
    length, stride, invalid = (
        round(seconds * rate) for seconds in (BLOCK_SECONDS, STRIDE_SECONDS, FILTER_SECONDS / 2)
    )
    offset = max(start - length, 0)
    samples = data.read(offset, stop + length)
    triggers, searched = [np.empty(0, TRIGGER_DTYPE)], []
    for low, high in (find_runs(~find_gaps(samples, rate)) + offset).tolist():
        if high - low < 2 * MARGIN_SECONDS * rate:
            continue
        first, last = max(low + invalid, start), min(high - invalid, stop)
        for bounds in pairwise([*range(first, last, stride), last]):
            # Centre the block on the bounds, unless that takes it out of the gap-free span.
            block_start = max(min((sum(bounds) - length) // 2, high - length), low)
            block = samples[block_start - offset : min(block_start + length, high) - offset]
            try:
                tiles = find_tiles(whiten(block, rate), rate, min_snr, data.get_time(block_start))
            except NoNoiseError:
                continue
            segment = data.get_time(bounds[0]), data.get_time(bounds[1])
            # A tile at the boundary may be in two blocks, and is then clustered with its copy.
            is_inside = (tiles["end_time"] > segment[0]) & (tiles["start_time"] < segment[1])
            triggers.append(cluster_triggers(tiles[is_inside]))
            searched.append(segment)
    return np.concatenate(triggers), searched


def find_tiles(
    whitened: NDArray[np.float32], sample_rate: float, min_snr: float, start_time: float
) -> NDArray:
    """Return the tiles of ``whitened`` whose SNR is at least ``min_snr``, as `TRIGGER_DTYPE`.

    For a tile whose energy is ``E`` times the noise's mean, the SNR is ``sqrt(2 * (E - 1))``.
    """
    seconds = 2 ** int(np.ceil(np.log2((len(whitened) - 1) / sample_rate)))
    spectrum = fft.rfft(whitened, round(seconds * sample_rate), norm="ortho")
    frames = {
        _FRAME_SECONDS: _compute_frames(whitened, sample_rate, start_time),
        seconds: _Frames(spectrum[None], np.array([start_time]), 0),
    }
    duration, min_amplitude = len(whitened) / sample_rate, float(np.sqrt(1 + min_snr**2 / 2))
    tiles = (
        _find_row_tiles(row, frames[row.seconds], duration, min_amplitude)
        for row in _get_rows(seconds, sample_rate)
    )
    return np.concatenate([np.empty(0, TRIGGER_DTYPE), *(t for t in tiles if t is not None)])


def _compute_frames(whitened: NDArray[np.float32], sample_rate: float, start: float) -> _Frames:
    length = round(_FRAME_SECONDS * sample_rate)
    stride = int((_FRAME_SECONDS - 2 * _FRAME_PADDING_SECONDS) * sample_rate)
    frames = sliding_window_view(np.pad(whitened, (0, stride)), length)[::stride]
    # The taper keeps a loud glitch at one end of a frame from wrapping around to the other.
    taper = signal.windows.tukey(length, _FRAME_PADDING_SECONDS / _FRAME_SECONDS).astype("f4")
    start_times = start + np.arange(len(frames)) * stride / sample_rate
    return _Frames(fft.rfft(frames * taper, norm="ortho"), start_times, _FRAME_PADDING_SECONDS)


def _find_row_tiles(
    row: _Row, frames: _Frames, duration: float, min_amplitude: float
) -> NDArray | None:
    """Return the tiles of ``row`` that reach ``min_amplitude``, or None if none can."""
    # The band is shifted to zero frequency, which changes only the phase of its tiles.
    bands = frames.spectra[:, row.first_bin : row.first_bin + len(row.window)] * row.window
    n_tiles = row.tile_rate * row.seconds
    coarse = np.abs(fft.ifft(bands, n_tiles // 2, norm="forward"))
    is_candidate = coarse.max(axis=1) >= _SCREENING_FRACTION * min_amplitude
    if not is_candidate.any():
        return None
    amplitudes = np.abs(fft.ifft(bands[is_candidate], n_tiles, norm="forward"))
    if amplitudes.max() < min_amplitude:
        return None

    # Whitening leaves excess noise in some rows, such as those of a drifting line. A level below 1
    # is not used, since a narrow row has too few independent tiles to establish it.
    padding = round(frames.padding * row.tile_rate)
    noise = coarse[:, padding // 2 : (n_tiles - padding) // 2].ravel()
    noise = noise[: int(duration * row.tile_rate / 2)]
    median = np.median(noise[:: len(noise) // _MAX_MEDIAN_SAMPLES + 1])
    amplitudes /= max(median / np.sqrt(np.log(2)), 1)

    padding = max(padding, 1)  # A tile needs two neighbours.
    frame_indices, indices = np.nonzero(amplitudes[:, padding:-padding] >= min_amplitude)
    indices += padding
    neighbors = amplitudes[frame_indices, indices + np.array([[-1], [0], [1]])].astype(np.float64)
    # A peak is nearly Gaussian, so a parabola through the logarithms locates it between tiles.
    before, center, after = np.log(neighbors.clip(1e-30))
    shifts = ((after - before) / (2 * (2 * center - before - after)).clip(1e-9)).clip(-0.5, 0.5)

    step = 1 / row.tile_rate
    times = frames.start_times[is_candidate][frame_indices] + indices * step
    tiles = np.empty(len(times), TRIGGER_DTYPE)
    tiles["gps_time"] = times + shifts * step
    tiles["start_time"], tiles["end_time"] = times - step, times + step
    tiles["peak_frequency"], tiles["q"] = row.frequency, row.q
    tiles["snr"] = np.sqrt(2 * (neighbors[1] ** 2 - 1).clip(0))
    return tiles


def cluster_triggers(triggers: NDArray) -> NDArray:
    """Replace triggers that are contiguous in time by the loudest, with their joint extent."""
    extents = np.column_stack([triggers["start_time"], triggers["end_time"]])
    order, offsets, extents = group_segments(extents, _CLUSTER_GAP_SECONDS)
    snr = triggers["snr"][order]
    peaks = [first + snr[first:last].argmax() for first, last in pairwise([*offsets, len(snr)])]
    clusters = triggers[order[peaks]]
    clusters["start_time"], clusters["end_time"] = extents.T
    return clusters


@cache
def _get_rows(block_seconds: int, sample_rate: float) -> list[_Row]:
    """Return the rows of all planes whose band is below the Nyquist frequency."""
    rows = []
    for plane in get_planes():
        for frequency in plane.frequencies:
            half_bandwidth = compute_half_bandwidth(plane.q, frequency)
            if frequency + half_bandwidth >= sample_rate / 2:
                break
            tile_rate = compute_tile_rate(plane.q, frequency)
            seconds = _FRAME_SECONDS if tile_rate >= _MIN_FRAMED_TILE_RATE else block_seconds
            bins = np.arange(*np.ceil(seconds * (frequency + np.r_[-1, 1] * half_bandwidth)))
            window = make_window(plane.q, frequency, bins / seconds).astype(np.float32)
            rows.append(_Row(plane.q, frequency, tile_rate, seconds, int(bins[0]), window))
    return rows
