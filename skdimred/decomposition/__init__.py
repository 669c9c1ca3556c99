"""Linear reduced bases for waveforms."""

from ._estimator import WaveformSVD

__all__ = ["WaveformSVD"]
