"""Galactic binaries: slowly drifting tones, modulated by LISA's orbit."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from .instrument import ORBIT_RADIUS, YEAR, compute_whitened_response
from .parameters import ANGLES, Columns, Parameter

_MODE_AMPLITUDE = math.sqrt(16 * math.pi / 5)  # of the (2, 2) mode, for a strain amplitude of 1
_RESPONSE_NODES_PER_YEAR = 128
_PATTERN_HARMONICS = 4  # of the orbit, in the antenna pattern


@dataclass
class GalacticBinaries:
    """Signals over ``duration`` seconds, in ``n_times`` samples.

    With a ``band_centre`` they are heterodyned, which puts it at half the Nyquist frequency.
    """

    duration: float
    n_times: int
    band_centre: float | None = None

    scale_parameter: ClassVar = ("log10_amplitude", 1)  # a signal scales as 10 ** log10_amplitude

    @property
    def first_frequency(self) -> float:
        """The frequency that heterodyning shifts to zero: an integer number of bins."""
        if self.band_centre is None:
            return 0.0
        return max(round(self.band_centre * self.duration) - self.n_times // 4, 0) / self.duration

    @property
    def parameters(self) -> dict[str, Parameter]:
        if self.band_centre is None:
            frequencies = (1e-3, 1e-2)
        else:
            frequencies = (
                self.band_centre - 1 / self.duration,
                self.band_centre + 1 / self.duration,
            )
        return {
            "frequency": Parameter(frequencies, (1e-5, 0.1)),
            "frequency_derivative": Parameter((0.0, 1e-16), (-1e-11, 1e-11)),
            "log10_amplitude": Parameter((-22.5, -21.5), (-50, 0)),
            **ANGLES,
        }

    def check_sources(self, sources: Columns) -> None:
        """Raise if any binary would leave the band and alias."""
        start = sources["frequency"]
        ends = np.stack([start, start + sources["frequency_derivative"] * self.duration])
        sidebands = (2 * np.pi * ORBIT_RADIUS * ends.max() + _PATTERN_HARMONICS) / YEAR
        lowest, highest = ends.min() - sidebands, ends.max() + sidebands
        first, last = self.first_frequency, self.first_frequency + self.n_times / 2 / self.duration
        if lowest <= first or highest >= last:
            raise ValueError(
                f"With their drift and sidebands the binaries span {lowest:.7g} to {highest:.7g} "
                f"Hz, but the band is {first:.7g} to {last:.7g} Hz. Raise n_times to widen it"
                + ("." if self.band_centre is None else ", or move band_centre.")
            )

    def simulate(self, sources: Columns) -> NDArray:
        """Return whitened series of shape (n_sources, 2, n_times)."""
        start, drift = sources["frequency"][:, None], sources["frequency_derivative"][:, None]
        interval = self.duration / self.n_times
        times = interval * np.arange(self.n_times)

        n_nodes = 4 + math.ceil(_RESPONSE_NODES_PER_YEAR * self.duration / YEAR)
        nodes = np.linspace(0, self.duration, n_nodes)
        transfer, delay = compute_whitened_response(start + drift * nodes, nodes, sources)
        transfer = CubicSpline(nodes, transfer, axis=-1)(times)
        delay = CubicSpline(nodes, delay, axis=-1)(times)

        cycles = (start - self.first_frequency + drift * times / 2) * times
        # The signs of the phase and of the strain are those of the LISA Data Challenges.
        phase = 2 * np.pi * cycles - delay - sources["phase"][:, None]
        mode = -_MODE_AMPLITUDE * 10 ** sources["log10_amplitude"][:, None] * np.exp(1j * phase)
        return 2 * (transfer * mode[:, None]).real * np.sqrt(2 * interval)
