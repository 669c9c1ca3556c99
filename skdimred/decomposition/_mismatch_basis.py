"""A basis that keeps every waveform within a mismatch, found in two passes.

A waveform that loses a fraction ``2 m - m ** 2`` of its energy has a mismatch of ``m``.
"""

import numpy as np
from numpy.typing import NDArray

from ._matrix import (
    Basis,
    IncrementalQR,
    WaveformMatrix,
    compute_energies,
    compute_mismatches,
    normalise_rows,
    orthonormalise_rows,
)

_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT = 500
# Fractions of max_loss. A waveform whose loss exceeds the threshold extends the span until its
# loss is below the target. The margin lets the final SVD choose the best directions.
_EXTENSION_THRESHOLD, _EXTENSION_TARGET = 0.2, 0.01
_ROUNDING_MARGIN = 0.999


def compute_mismatch_basis(
    waveforms: WaveformMatrix, mismatch: float, rng: np.random.Generator
) -> tuple[Basis, NDArray]:
    """Return the basis, and held-out waveforms' mismatches in an equally large one without them."""
    max_loss = _ROUNDING_MARGIN * mismatch * (2 - mismatch)
    n_held_out = np.clip(int(_HELD_OUT_FRACTION * len(waveforms)), 1, _MAX_HELD_OUT)
    is_held_out = rng.permutation(len(waveforms)) < n_held_out
    held_out = waveforms.take(is_held_out)

    span = _IncrementalSpan(waveforms, max_loss)
    span.add_waveforms(waveforms.take(~is_held_out))
    previous_rotation = span.compute_svd_rotation()
    span.add_waveforms(held_out)
    basis = _truncate_basis(waveforms, span.compute_svd_rotation() @ span.vectors, max_loss)
    validation_basis = (
        previous_rotation[: len(basis.components)] @ span.vectors[: len(previous_rotation)]
    )
    return basis, compute_mismatches(held_out, validation_basis)


class _IncrementalSpan:
    """Orthonormal ``vectors`` that represent every waveform added so far within ``max_loss``."""

    def __init__(self, waveforms: WaveformMatrix, max_loss: float) -> None:
        self.vectors = np.zeros((0, waveforms.length), np.result_type(waveforms.dtype, np.float64))
        self._gram = np.zeros((0, 0), self.vectors.dtype)
        self._max_loss = max_loss
        self._max_size = waveforms.max_components

    def add_waveforms(self, waveforms: WaveformMatrix) -> None:
        for chunk in waveforms:
            unit_rows, norms = normalise_rows(chunk)
            coefficients = unit_rows @ self.vectors.conj().T
            loss = (norms[:, 0] > 0) - compute_energies(coefficients)
            if (exceeds_threshold := loss > _EXTENSION_THRESHOLD * self._max_loss).any():
                new_vectors = self._extend_span(
                    unit_rows[exceeds_threshold] - coefficients[exceeds_threshold] @ self.vectors
                )
                coefficients = np.hstack([coefficients, unit_rows @ new_vectors.conj().T])
                self._gram = np.pad(self._gram, (0, len(new_vectors)))
            self._gram += coefficients.conj().T @ coefficients

    def compute_svd_rotation(self) -> NDArray:
        """Return the rotation from ``vectors`` to the unit-norm waveforms' singular vectors."""
        return np.linalg.eigh(self._gram)[1][:, ::-1].conj().T

    def _extend_span(self, residuals: NDArray) -> NDArray:
        eigenvalues, eigenvectors = np.linalg.eigh(residuals @ residuals.conj().T)
        loss_if_dropped = np.cumsum(abs(eigenvectors) ** 2 * eigenvalues, axis=1).max(axis=0)
        new_vectors = (
            eigenvectors[:, loss_if_dropped > _EXTENSION_TARGET * self._max_loss].conj().T
            @ residuals
        )
        if len(self.vectors) + len(new_vectors) > self._max_size:
            raise ValueError(
                f"This mismatch requires searching more than {self._max_size:,} components, the "
                "limit for waveforms of this length. Fit noise-free waveforms, increase mismatch, "
                "or set n_components."
            )
        new_vectors = orthonormalise_rows(
            new_vectors - (new_vectors.conj() @ self.vectors.T).conj() @ self.vectors
        )
        self.vectors = np.vstack([self.vectors, new_vectors])
        return new_vectors


def _truncate_basis(waveforms: WaveformMatrix, vectors: NDArray, max_loss: float) -> Basis:
    """Keep the fewest ``vectors`` within ``max_loss``; rotate them to the unnormalised SVD."""
    qr, adjoint = IncrementalQR(len(vectors)), vectors.conj().T
    peak_loss = np.zeros(len(vectors))
    for chunk in waveforms:
        coefficients, energy = chunk @ adjoint, compute_energies(chunk)[:, None]
        loss = energy - np.cumsum(abs(coefficients) ** 2, axis=1)
        peak_loss = np.maximum(peak_loss, (loss / np.where(energy > 0, energy, 1)).max(axis=0))
        qr.add_rows(coefficients)
    n_components = 1 + int(np.count_nonzero(peak_loss > max_loss))
    rotation, singular_values = qr.compute_svd(n_components)
    return Basis(rotation @ vectors[:n_components], singular_values)
