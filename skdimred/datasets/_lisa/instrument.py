"""LISA's noise and its response to a wave, in first-generation TDI A and E."""

from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from ..._utils.optional_imports import import_optional
from .parameters import Columns

YEAR = 31558149.763545603  # seconds in LISA's orbit, a sidereal year
ORBIT_RADIUS = 499.00478383615643  # light seconds
_ARM_LENGTH = 2.5e9 / 299_792_458  # light seconds


def import_lisabeta(module: str) -> ModuleType:
    """Import a submodule of lisabeta."""
    return import_optional(f"lisabeta.{module}", "lisa")


def compute_whitened_response(
    frequencies: NDArray, times: NDArray, sources: Columns
) -> tuple[NDArray, NDArray]:
    """Return the response to each source's (2, 2) mode, which has ``frequencies`` at ``times``.

    Returns
    -------
    transfer : complex ndarray of shape (sources, 2, points)
        To A and E, divided by the square root of the noise spectrum, in numpy's Fourier convention.
    delay : ndarray of shape (sources, points)
        The phase by which the wave at LISA lags the wave at the Sun.
    """
    response = import_lisabeta("lisa.pyresponse").LISAFDresponseTDI3Chan
    # Rescaled TDI lacks a factor that signal and noise share, and that vanishes every 60 mHz.
    # Whitening cancels its magnitude, so only its phase is restored.
    tdi_phase = 1j * np.exp(2j * np.pi * frequencies * _ARM_LENGTH)
    whitening = (tdi_phase / np.sqrt(_compute_rescaled_psd(frequencies)))[..., None, :]
    frequencies, times = (np.array(a, order="C") for a in np.broadcast_arrays(frequencies, times))
    angles = zip(
        np.arccos(sources["cos_inclination"]),
        np.zeros(len(times)),  # The waveform applies the phase.
        sources["longitude"],
        np.arcsin(sources["sin_latitude"]),
        sources["polarisation"],
        strict=True,
    )
    transfer = np.empty((len(times), 2, times.shape[1]), complex)
    delay = np.empty(times.shape)
    for i, row in enumerate(angles):
        mode = response(frequencies[i], times[i], 0.0, 2, 2, *row, TDIrescaled=True)
        delay[i], transfer[i, 0], transfer[i, 1], _ = mode.get_response()
    # lisabeta's Fourier transform has the opposite sign to numpy's.
    return np.conj(transfer * whitening), delay


def _compute_rescaled_psd(frequencies: NDArray) -> NDArray:
    """Return the one-sided spectral density of SciRDv1 instrument noise, equal in A and E."""
    model = {"InstrumentalNoise": "SciRDv1", "WDbackground": False}
    spectra = import_lisabeta("lisa.pyLISAnoise").LISANoisePSDFunction3Chan(model, TDIrescaled=True)
    return spectra.apply(frequencies.ravel())[:, 1].reshape(frequencies.shape)
