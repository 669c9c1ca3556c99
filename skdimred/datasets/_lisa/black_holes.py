"""Waveforms of massive black-hole binaries around the merger."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

from .instrument import ORBIT_RADIUS, YEAR, compute_whitened_response, import_lisabeta
from .parameters import ANGLES, Columns, Parameter

_SOLAR_MASS = 4.925491e-6  # seconds
_MERGER_FRACTION = 7 / 8  # of the segment
_PADDING_FACTOR = 3  # segments in the Fourier transform's period


@dataclass
class BlackHoleBinaries:
    """IMRPhenomD signals in a segment of ``duration`` seconds and ``n_times`` samples."""

    duration: float
    n_times: int

    first_frequency: ClassVar = 0.0
    scale_parameter: ClassVar = ("log10_distance", -1)  # a signal scales as 10 ** (-log10_distance)

    @property
    def parameters(self) -> dict[str, Parameter]:
        before, after = _MERGER_FRACTION * self.duration, (1 - _MERGER_FRACTION) * self.duration
        return {
            "log10_chirp_mass": Parameter((6.0, 6.5), (4, 9)),
            "mass_ratio": Parameter((0.25, 1.0), (0.05, 1)),
            "spin1": Parameter((-0.8, 0.8), (-0.99, 0.99)),
            "spin2": Parameter((-0.8, 0.8), (-0.99, 0.99)),
            "merger_time": Parameter((-self.duration / 128, self.duration / 128), (-before, after)),
            "log10_distance": Parameter((4.5, 5.0), (-30, 30)),
            **ANGLES,
        }

    def check_sources(self, sources: Columns) -> None:
        """Raise if the segment is too short or too coarsely sampled for any merger."""
        heavier, lighter = _compute_masses(sources)
        total = heavier + lighter
        spin = (heavier * sources["spin1"] + lighter * sources["spin2"]) / total
        # A total mass M, in seconds, rings at about 0.09 / M, or up to 0.15 / M with spin.
        intervals = (4 - 1.5 * np.maximum(spin, 0)) * total * _SOLAR_MASS
        if (interval := self.duration / self.n_times) > intervals.min():
            raise ValueError(
                f"A binary of {total[intervals.argmin()]:.3g} total solar masses merges too fast "
                f"for a sample every {interval:.3g} s: it needs one every {intervals.min():.3g} s. "
                "Raise n_times or log10_chirp_mass, or shorten duration."
            )
        if self.duration < (min_duration := 200 * total.max() * _SOLAR_MASS):
            raise ValueError(
                f"A binary of {total.max():.3g} total solar masses merges too slowly for a "
                f"duration of {self.duration:g} s: it needs {min_duration:.3g} s."
            )

    def simulate(self, sources: Columns) -> NDArray:
        """Return whitened series of shape (n_sources, 2, n_times)."""
        n_padded, interval = _PADDING_FACTOR * self.n_times, self.duration / self.n_times
        frequencies = fft.rfftfreq(n_padded, interval)[1:]
        amplitude, phase, times, lead = self._compute_mode(frequencies, sources)

        # The transform is periodic, so the inspiral is tapered within the padding, which is then
        # discarded. A taper below the Nyquist frequency prevents ringing.
        padding = (_PADDING_FACTOR - 1) * self.duration
        amplitude *= ndtr(((times - lead[:, None]) / padding + 0.55) / 0.12)
        amplitude *= ndtr((0.94 - frequencies / frequencies[-1]) / 0.015)

        # The response is smooth, and costs far more than the waveform.
        nodes = self._select_response_nodes(len(frequencies))
        node_times = np.maximum(times[:, nodes], -4 * padding)
        transfer, delay = compute_whitened_response(frequencies[nodes], node_times, sources)
        transfer = CubicSpline(frequencies[nodes], transfer, axis=-1)(frequencies)
        phase += CubicSpline(frequencies[nodes], delay, axis=-1)(frequencies)

        spectra = np.zeros((len(phase), 2, len(frequencies) + 1), complex)
        spectra[..., 1:] = transfer * (amplitude * np.exp(-1j * phase))[:, None]
        return fft.irfft(spectra, n_padded)[..., : self.n_times] * np.sqrt(2 / interval)

    def compute_spectra(self, frequencies: NDArray, sources: Columns) -> NDArray:
        """Return whitened Fourier transforms of shape (n_sources, 2, n_frequencies)."""
        amplitude, phase, times, _ = self._compute_mode(frequencies, sources)
        transfer, delay = compute_whitened_response(frequencies, times, sources)
        return transfer * (amplitude * np.exp(-1j * (phase + delay)))[:, None]

    def _compute_mode(self, frequencies: NDArray, sources: Columns) -> tuple[NDArray, ...]:
        """Return the amplitude, phase and time at the Sun, and LISA's lead at the merger."""
        at_lisa = _MERGER_FRACTION * self.duration + sources["merger_time"]
        lead = _compute_orbital_lead(at_lisa, sources)
        return *_compute_waveforms(frequencies, at_lisa + lead, sources), lead

    def _select_response_nodes(self, n_bins: int) -> NDArray[np.intp]:
        """Return the indices of the frequency bins from which the response is interpolated."""
        # The response varies with the orbit at low frequencies, and with the arm length at high.
        orbit_nodes = np.geomspace(1, n_bins, 32 + round(self.duration / 3600))
        arm_nodes = np.arange(1, n_bins, 2e-3 * _PADDING_FACTOR * self.duration)
        return np.union1d(orbit_nodes.round(), arm_nodes.round()).astype(np.intp) - 1


def _compute_orbital_lead(time: NDArray, sources: Columns) -> NDArray:
    """Return the time by which each wave reaches LISA before the Sun."""
    cos_latitude = np.sqrt(1 - sources["sin_latitude"] ** 2)
    return ORBIT_RADIUS * cos_latitude * np.cos(2 * np.pi * time / YEAR - sources["longitude"])


def _compute_waveforms(frequencies: NDArray, merger_times: NDArray, sources: Columns) -> NDArray:
    """Return the (2, 2) mode's amplitude, phase and time at the Sun, by source and frequency."""
    phenom = import_lisabeta("waveforms.bbh.pyIMRPhenomD").IMRPhenomDh22AmpPhase
    spins, distances = (sources["spin1"], sources["spin2"]), 10 ** sources["log10_distance"]
    waveforms = np.empty((3, len(merger_times), len(frequencies)))
    for i, binary in enumerate(zip(*_compute_masses(sources), *spins, distances, strict=True)):
        mode = phenom(frequencies, *binary, Deltat=merger_times[i]).get_waveform()[2, 2]
        waveforms[:, i] = mode["amp"], mode["phase"] + sources["phase"][i], mode["tf"]
    return waveforms


def _compute_masses(sources: Columns) -> tuple[NDArray, NDArray]:
    """Return the primary and the secondary mass."""
    # Just below 1, lisabeta's symmetric mass ratio can round to more than 1/4, which it rejects.
    ratio = np.where(sources["mass_ratio"] > 1 - 1e-7, 1.0, sources["mass_ratio"])
    heavier = 10 ** sources["log10_chirp_mass"] * (1 + ratio) ** 0.2 / ratio**0.6
    return heavier, ratio * heavier
