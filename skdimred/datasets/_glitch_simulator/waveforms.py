"""The waveform primitives from which simulated glitches are built.

Each is a whitened spectrum, with a signal-to-noise ratio of 1, of a segment centred on time 0.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft

from ...signal._qtransform import FREQUENCIES, SEGMENT_SECONDS

Spectrum = NDArray[np.inexact]
Series = NDArray[np.floating]

SAMPLE_RATE = 8192
TIME = (
    np.arange(SEGMENT_SECONDS * SAMPLE_RATE, dtype=np.float32) / SAMPLE_RATE - SEGMENT_SECONDS / 2
)
FREQUENCY = np.maximum(FREQUENCIES, FREQUENCIES[1]).astype(np.float32)  # never 0, for the logs

# The first observing run's noise, relative to its lowest: controls, thermal and shot noise.
NOISE_FLOOR = np.sqrt((34 / FREQUENCY) ** 9 + (70 / FREQUENCY) ** 2 + 0.6 + (FREQUENCY / 400) ** 2)

_SOLAR_MASS = 4.925e-6  # seconds
# Long signals are tapered beyond the longest view, to avoid a step where the segment wraps.
_EDGE_TAPER = np.sin(np.pi / 2 * np.clip((SEGMENT_SECONDS / 2 - np.abs(TIME)) / 0.5, 0, 1)) ** 2


def make_pulse(rng: Generator, frequency: float, width: float) -> Spectrum:
    """Return a one-cycle pulse with a log-Gaussian spectrum, ``width`` e-folds wide."""
    # A sharp edge in time gives a faint high-frequency tail.
    tail = rng.uniform(0.03, 0.2) * _make_band(2 * frequency, 1.3 * width)
    spectrum = _make_band(frequency, width) + tail
    # Control noise rises steeply at low frequencies, so whitening suppresses them.
    spectrum /= np.hypot(1, (rng.uniform(1.8, 3.3) * frequency**0.5 / FREQUENCY) ** 4)
    dispersion = rng.normal(0, 0.5) * np.log(FREQUENCY / float(frequency))
    return scale_to_snr(spectrum * _compute_phasor(rng.uniform(0, 2 * np.pi) + dispersion))


def make_tone(rng: Generator, frequency: Series, envelope: Series) -> Spectrum:
    """Return a sinusoid with instantaneous ``frequency`` and amplitude ``envelope``."""
    cycles = np.cumsum(frequency, dtype=np.float64) / SAMPLE_RATE + rng.random()
    phase = (cycles - np.floor(cycles)).astype(np.float32) * (2 * np.pi)
    return scale_to_snr(_to_spectrum(envelope * np.sin(phase)))


def make_resonance(rng: Generator, frequency: float, duration: float) -> Spectrum:
    """Return a resonance that rises and decays, slightly asymmetrically, within ``duration``."""
    detuning = (FREQUENCY - float(frequency)) * float(np.pi * duration / 2)
    skew = rng.normal(0, 0.35) * detuning**2 + rng.uniform(0, 2 * np.pi)
    return scale_to_snr(_compute_gaussian(detuning) * _compute_phasor(skew))


def make_noise_band(rng: Generator, frequency: float, width: float, envelope: Series) -> Spectrum:
    """Return noise in ``width`` e-folds around ``frequency``, modulated by ``envelope``."""
    noise = to_time_series(make_white_noise(rng) * _make_band(frequency, width))
    return scale_to_snr(_to_spectrum(noise * envelope))


def make_inspiral(
    rng: Generator, total_mass: float, mass_ratio: float
) -> tuple[Spectrum, float, float]:
    """Return a binary's leading-order chirp, its merger frequency, and its time from 30 Hz."""
    mass = total_mass * _SOLAR_MASS
    chirp_mass = mass * (mass_ratio / (1 + mass_ratio) ** 2) ** 0.6
    merger, ringdown = 0.04 / mass, 0.085 / mass

    def get_time_to_merger(frequency: float) -> float:
        return 5 / 256 * chirp_mass * (np.pi * chirp_mass * frequency) ** (-8 / 3)

    amplitude = FREQUENCY ** (-7 / 6) * np.sqrt(np.maximum(FREQUENCY / merger, 1))
    amplitude /= NOISE_FLOOR * (1 + (FREQUENCY / ringdown) ** 8)
    phase = 3 / 128 * (np.pi * chirp_mass * FREQUENCY) ** (-5 / 3) + rng.uniform(0, 2 * np.pi)
    phase += (
        2 * np.pi * FREQUENCY * get_time_to_merger(min(merger, 150))
    )  # centred where it is loudest
    return scale_to_snr(amplitude * _compute_phasor(-phase)), merger, get_time_to_merger(30)


def make_impulse_train(delays: Series, heights: Series) -> Spectrum:
    """Return the transfer function that repeats a signal at ``delays``, scaled by ``heights``."""
    spikes = np.zeros_like(TIME)
    np.add.at(spikes, np.round(delays * SAMPLE_RATE).astype(np.intp), heights)
    return fft.rfft(spikes)[: len(FREQUENCY)]


def make_time_shift(seconds: float) -> Spectrum:
    """Return the transfer function that delays a signal by ``seconds``."""
    return _compute_phasor(FREQUENCY * float(-2 * np.pi * seconds))


def make_white_noise(rng: Generator) -> Spectrum:
    """Return the spectrum of Gaussian noise of unit variance."""
    return rng.standard_normal(2 * len(FREQUENCY), np.float32).view(np.complex64) * 0.5**0.5


def make_smooth_noise(rng: Generator, rate: float) -> Series:
    """Return band-limited noise of about unit variance, with ``rate`` knots per second."""
    n_knots = int(SEGMENT_SECONDS * rate) + 2
    coarse = fft.irfft(fft.rfft(rng.standard_normal(n_knots)), 16 * n_knots) * 16
    return np.interp(TIME, np.linspace(TIME[0], TIME[-1], len(coarse)), coarse).astype(np.float32)


def make_envelope(center: float, duration: float) -> Series:
    """Return a Gaussian envelope whose full width at 1 / e of its maximum is ``duration``."""
    return _compute_gaussian((TIME - float(center)) * float(2 / duration))


def scale_to_snr(spectrum: NDArray, snr: float = 1.0) -> Spectrum:
    """Scale a spectrum to this matched-filter signal-to-noise ratio."""
    spectrum = spectrum.astype(np.complex64, copy=False)
    return spectrum * float(snr / (compute_snr(spectrum) or 1))


def compute_snr(spectrum: Spectrum) -> float:
    """Return the matched-filter signal-to-noise ratio, including the negative frequencies."""
    return float(np.sqrt(2 * np.sum(np.abs(spectrum) ** 2)))


def to_time_series(spectrum: Spectrum) -> NDArray[np.float32]:
    """Return the inverse Fourier transform of ``spectrum``, sampled at ``TIME``."""
    return fft.fftshift(fft.irfft(spectrum, len(TIME), norm="ortho"))


def _to_spectrum(series: Series) -> Spectrum:
    return fft.rfft(fft.ifftshift(series * _EDGE_TAPER).astype(np.float32))[: len(FREQUENCY)]


def _make_band(frequency: float, width: float) -> Series:
    """Return the amplitude whose energy per octave is log-Gaussian around ``frequency``."""
    return (
        _compute_gaussian(np.log(FREQUENCY / float(frequency)) / float(1.5 * width))
        / FREQUENCY**0.5
    )


def _compute_gaussian(x: Series) -> Series:
    # The tails are cut short of subnormal numbers, on which arithmetic is many times slower.
    return np.exp(-np.minimum(x**2, 30))


def _compute_phasor(phase: Series) -> Spectrum:
    """Return ``exp(i phase)``, several times faster than NumPy's complex exponential."""
    phase = phase.astype(np.float32, copy=False)
    return np.cos(phase) + 1j * np.sin(phase)
