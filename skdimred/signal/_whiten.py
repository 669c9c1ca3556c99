"""Whitening, and the power spectra that normalise each frequency's energy."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import fft, signal

from ._qtransform import FREQUENCIES, SEGMENT_SECONDS

BLOCK_SECONDS = 64  # The duration over which the noise spectrum is estimated.
FILTER_SECONDS = 2  # The length of the whitening filter and of Welch's segments.

Normalisation = Literal["mean", "median"]

_MIN_DENSITY = 1e-28  # The rounding noise of float64, for a peak amplitude of 1.


class NoNoiseError(ValueError):
    """The strain has no noise, so it cannot be whitened."""


def whiten(strain: NDArray[np.float64], sample_rate: float) -> NDArray[np.float32]:
    """Filter strain so that its noise is white with unit variance.

    The spectrum is Welch's, with the median, so that a glitch does not bias the estimate.
    The first and last ``FILTER_SECONDS / 2``, where the convolution is not valid, are zero.
    """
    strain = strain - strain.mean()
    strain /= np.abs(strain).max() or 1  # Prevents underflow and overflow of the squares.
    half_length = round(FILTER_SECONDS * sample_rate / 2)
    _, density = signal.welch(strain, nperseg=2 * half_length, average="median")
    if density[1:-1].min() < _MIN_DENSITY:
        raise NoNoiseError(
            "The strain has no noise in most of the interval around a requested time. "
            "Add noise to a noiseless waveform, and mark missing data with NaN."
        )
    gain = np.pad(np.sqrt(2 / density[1:-1]), 1)
    taps = fft.fftshift(fft.irfft(gain)) * signal.get_window("hann", 2 * half_length)
    whitened = signal.oaconvolve(strain, taps[1:], mode="valid")
    return np.pad(whitened.astype(np.float32), half_length - 1)


def compute_mean_power(whitened: NDArray[np.float32], sample_rate: float) -> NDArray[np.float32]:
    """Return the periodogram of ``whitened``, including glitches, averaged onto ``FREQUENCIES``."""
    n_valid = len(whitened) - FILTER_SECONDS * sample_rate
    periodogram = np.abs(fft.rfft(whitened.astype(np.float64))) ** 2 / n_valid
    step = sample_rate / len(whitened)
    upper_edges = (np.arange(len(periodogram)) + 0.5) * step
    area = np.interp(FREQUENCIES + 0.5 / SEGMENT_SECONDS, upper_edges, periodogram.cumsum() * step)
    return (np.diff(area, prepend=0) * SEGMENT_SECONDS).astype(np.float32)


def compute_median_power(sample_rate: float) -> NDArray[np.float32]:
    """Return the median energy of whitened noise: ln 2, since it is exponential with mean 1."""
    return np.where(sample_rate / 2 > FREQUENCIES, np.log(2), 0).astype(np.float32)
