"""The constant-Q transform of Chatterji et al. (2004), on a short segment of white data."""

from functools import cache, cached_property
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from scipy import fft, sparse

FREQUENCY_RANGE = (10.0, 2048.0)
Q_RANGE = (4.0, 64.0)
SEGMENT_SECONDS = 6  # The longest view, plus padding for the longest tile.
SEARCH_SECONDS = 0.5  # The central interval whose loudest tile selects the plane.
TIME_STEP = 0.002  # seconds between the columns of a plane

# The frequency bins of a segment's spectrum, up to the upper edge of the widest window.
FREQUENCIES = np.arange(3300 * SEGMENT_SECONDS) / SEGMENT_SECONDS

# The distance between tiles at which a signal loses at most a fifth of its energy.
_TILE_SPACING = 2 * np.sqrt(0.2 / 3)


def find_loudest_plane(
    whitened: NDArray[np.float32], power: NDArray[np.float32]
) -> tuple[Plane, NDArray[np.float32]]:
    """Transform a segment at the Q that maximises the energy at its centre.

    Parameters
    ----------
    whitened : ndarray of shape (n_samples,)
        ``SEGMENT_SECONDS`` of data, at any sample rate, in which noise has unit variance.
    power : ndarray of the shape of ``FREQUENCIES``
        The power spectrum that normalises the energy. It is 1 for unit white noise.

    Returns
    -------
    plane : Plane
        The plane with the loudest tile near the centre.
    energy : ndarray of shape (n_rows, n_times)
        Its normalised energy, every ``TIME_STEP`` from the start of the segment.
    """
    spectra = {
        seconds: _compute_central_spectrum(whitened, seconds) for seconds in (1, SEGMENT_SECONDS)
    }
    plane = max(get_planes(), key=lambda plane: plane.compute_peak_energy(spectra, power))
    return plane, plane.rows.compute_energy(spectra[SEGMENT_SECONDS]) / plane.compute_mean_energy(
        power
    )[:, None]


class Plane:
    """The tiles of one Q, in rows of rising frequency."""

    def __init__(self, q: float) -> None:
        self.q = q
        self.frequencies = _get_log_centers(
            *FREQUENCY_RANGE, step=2 * _TILE_SPACING / np.hypot(q, 2**0.5)
        )
        self.rows = _TileRows(
            q, self.frequencies, SEGMENT_SECONDS, round(SEGMENT_SECONDS / TIME_STEP)
        )
        self._response = _make_windows(q, self.frequencies, SEGMENT_SECONDS).power(2).tocsr()

    def compute_mean_energy(self, power: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return each row's mean energy, by Parseval's theorem."""
        energy = self._response @ power
        # A row above the Nyquist frequency has no power, and must normalise to 0.
        return np.where(energy > 0, energy, np.inf)

    def compute_peak_energy(
        self, spectra: dict[int, NDArray[np.complex64]], power: NDArray[np.float32]
    ) -> float:
        """Return the normalised energy of the loudest tile near the centre."""
        peaks = []
        for rows in self._search_rows:
            center, half_width = (
                rows.n_times // 2,
                int(rows.n_times * SEARCH_SECONDS / rows.seconds / 2),
            )
            energy = rows.compute_energy(spectra[rows.seconds])
            peaks.append(energy[:, center - half_width : center + half_width + 1].max(axis=1))
        return float(np.max(np.concatenate(peaks) / self.compute_mean_energy(power)))

    @cached_property
    def _search_rows(self) -> list[_TileRows]:
        """The rows, grouped by the shortest duration and lowest rate that resolve their tiles."""

        def get_grid_shape(frequency: float) -> tuple[int, int]:
            # The window's impulse response has decayed 4 Q / 11 cycles from its peak.
            seconds = (
                1 if 4 * self.q / 11 / frequency < (1 - SEARCH_SECONDS) / 2 else SEGMENT_SECONDS
            )
            min_rate = 256 if seconds == 1 else 32  # Avoids the overhead of small groups.
            return seconds, seconds * max(min_rate, compute_tile_rate(self.q, frequency))

        return [
            _TileRows(self.q, np.array(list(frequencies)), *shape)
            for shape, frequencies in groupby(self.frequencies, get_grid_shape)
        ]


class _TileRows:
    """Rows of tiles that are sampled at the same ``n_times`` times across ``seconds``."""

    def __init__(self, q: float, frequencies: NDArray, seconds: int, n_times: int) -> None:
        self.seconds, self.n_times = seconds, n_times
        windows = _make_windows(q, frequencies, seconds)
        # Aliasing a spectrum into n_times bins samples its signal exactly at n_times points,
        # so one sparse product selects, weights and aliases every row.
        wrapped = windows.row * n_times + windows.col % n_times
        self._window_matrix = sparse.csc_array(
            (windows.data.astype(np.complex64), (wrapped, windows.col)),
            shape=(len(frequencies) * n_times, windows.shape[1]),
        )

    def compute_energy(self, spectrum: NDArray[np.complex64]) -> NDArray[np.float32]:
        """Return the energy by row and time, with mean 1 for unit white noise."""
        bands = (self._window_matrix @ spectrum).reshape(-1, self.n_times)
        return np.abs(fft.ifft(bands, norm="forward", overwrite_x=True)) ** 2


def compute_tile_rate(q: float, frequency: float) -> int:
    """Return the lowest power of two, in tiles per second, that keeps the tile spacing."""
    return 2 ** int(np.ceil(np.log2(2 * np.pi * frequency / q / _TILE_SPACING)))


def compute_half_bandwidth(q: float, frequency: float) -> float:
    """Return the distance in hertz from the centre of a tile's window to its edge."""
    return frequency * np.sqrt(11) / q


def make_window(q: float, frequency: float, bins: NDArray) -> NDArray[np.float64]:
    """Return a tile's unit-norm bisquare window over ``bins``, in hertz."""
    offset = (bins - frequency) / compute_half_bandwidth(q, frequency)
    window = np.clip(1 - offset**2, 0, None) ** 2
    return window / np.linalg.norm(window)


@cache
def get_planes() -> list[Plane]:
    """Return the planes of the tiling, by increasing Q."""
    return [Plane(q) for q in _get_log_centers(*Q_RANGE, step=2**0.5 * _TILE_SPACING)]


def _get_log_centers(low: float, high: float, *, step: float) -> NDArray[np.float64]:
    """Return the centres of equal logarithmic bins whose width is at most ``step``."""
    n_cells = int(np.ceil(np.log(high / low) / step))
    return np.geomspace(low, high, 2 * n_cells + 1)[1::2]


def _make_windows(q: float, frequencies: NDArray, seconds: int) -> sparse.coo_array:
    """Return one unit-norm bisquare window per row, over the bins of a ``seconds`` spectrum."""
    bins = FREQUENCIES[:: SEGMENT_SECONDS // seconds]
    rows = [sparse.csr_array([make_window(q, f, bins)], dtype=np.float32) for f in frequencies]
    return sparse.coo_array(sparse.vstack(rows))


def _compute_central_spectrum(whitened: NDArray[np.float32], seconds: int) -> NDArray[np.complex64]:
    """Return the spectrum of the central ``seconds``, truncated or padded to the windows' bins."""
    length = round(len(whitened) * seconds / SEGMENT_SECONDS)
    start = len(whitened) // 2 - length // 2
    spectrum = np.zeros(len(FREQUENCIES) * seconds // SEGMENT_SECONDS, np.complex64)
    computed = fft.rfft(whitened[start : start + length], norm="ortho")[: len(spectrum)]
    spectrum[: len(computed)] = computed
    return spectrum
