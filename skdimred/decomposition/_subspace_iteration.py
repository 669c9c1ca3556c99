"""The leading singular vectors, by subspace iteration (Halko, Martinsson and Tropp, 2011)."""

import numpy as np
from numpy.typing import NDArray

from ._matrix import Basis, IncrementalQR, WaveformMatrix, orthonormalise_rows

_MAX_EXACT_OPERATIONS = 2**29
_MAX_PASSES = 10
#: Iteration stops when no squared singular value increases by more than this fraction in a pass.
_RELATIVE_TOLERANCE = 0.005


def compute_truncated_basis(
    waveforms: WaveformMatrix, n_components: int, rng: np.random.Generator
) -> Basis:
    """Return the first ``n_components`` right singular vectors, in the waveforms' precision."""
    rank = min(len(waveforms), waveforms.length)
    if n_components > min(rank, waveforms.max_components):
        raise ValueError(
            f"n_components={n_components} is too many: {len(waveforms):,} waveforms of "
            f"{waveforms.length:,} values allow at most {min(rank, waveforms.max_components):,}."
        )
    sketch_size = n_components + max(10, n_components // 4)
    if sketch_size < rank and len(waveforms) * waveforms.length * rank > _MAX_EXACT_OPERATIONS:
        span = _iterate_subspace(
            waveforms, _compute_sketch(waveforms, sketch_size, rng), n_components
        )
    elif rank < waveforms.length:
        span = orthonormalise_rows(np.vstack(list(waveforms)))
    else:
        span = np.eye(rank, dtype=waveforms.dtype)

    qr, adjoint = IncrementalQR(len(span)), span.conj().T
    for chunk in waveforms:
        qr.add_rows(chunk @ adjoint)
    rotation, singular_values = qr.compute_svd()
    return Basis(rotation[:n_components] @ span, singular_values[:n_components])


def _compute_sketch(
    waveforms: WaveformMatrix, sketch_size: int, rng: np.random.Generator
) -> NDArray:
    """Return ``sketch_size`` Gaussian random linear combinations of the waveforms."""
    sums = np.zeros((sketch_size, waveforms.length), waveforms.dtype)
    real_view = sums.view(sums.real.dtype)  # Real weights halve the work for complex waveforms.
    for chunk in waveforms:
        real_view += rng.standard_normal((sketch_size, len(chunk)), real_view.dtype) @ chunk.view(
            real_view.dtype
        )
    return sums


def _iterate_subspace(waveforms: WaveformMatrix, sketch: NDArray, n_components: int) -> NDArray:
    """Iterate from the span of ``sketch`` until ``n_components`` singular values converge."""
    # A pass squares the waveforms, which underflows or overflows float32 unless they are rescaled.
    scale = float(abs(sketch).max()) or 1.0
    span = orthonormalise_rows(sketch)
    for _ in range(_MAX_PASSES):
        qr, adjoint, image = IncrementalQR(len(span)), span.conj().T, np.zeros_like(sketch)
        for chunk in waveforms:
            coefficients = chunk @ adjoint / scale
            qr.add_rows(coefficients)
            image += coefficients.conj().T @ chunk
        rotation, values = qr.compute_svd()
        rotation, image = rotation.astype(image.dtype), image / scale
        gains = np.linalg.norm(rotation[:n_components] @ image, axis=1) - values[:n_components] ** 2
        rounding_error = 10 * np.finfo(image.dtype).eps * values[0] ** 2
        # Shifting the discarded part of the spectrum to be centred on zero speeds up convergence.
        span = orthonormalise_rows(rotation @ (image - float(values[-1] ** 2 / 2) * span))
        if np.all(gains <= _RELATIVE_TOLERANCE * values[:n_components] ** 2 + rounding_error):
            break
    return span
