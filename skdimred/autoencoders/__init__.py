"""Autoencoders that denoise, separate, compress, fill gaps and flag anomalies."""

from .denoising import DenoisingAutoencoder
from .variational import VariationalAutoencoder

__all__ = ["DenoisingAutoencoder", "VariationalAutoencoder"]
