"""Linear algebra on a matrix of waveforms that is read in chunks of rows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .._torch.inference import read_rows

MAX_COMPONENTS = 4096
MAX_BASIS_VALUES = 2**27

_MAX_CHUNK_ROWS = 256
_MAX_CHUNK_VALUES = 2**22


class Basis(NamedTuple):
    """Orthonormal rows, and the norm of the waveforms' coefficients along each."""

    components: NDArray
    singular_values: NDArray


class WaveformMatrix:
    """The selected ``rows`` of ``X``, flattened. Iteration yields them in chunks."""

    def __init__(self, X: NDArray, rows: NDArray[np.intp] | None = None) -> None:
        self.X = X
        self.rows = np.arange(len(X)) if rows is None else rows
        self.length = math.prod(X.shape[1:])
        self.dtype = read_rows(X, self.rows[:1]).numpy().dtype
        self.max_components = min(MAX_COMPONENTS, MAX_BASIS_VALUES // self.length)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[NDArray]:
        chunk_size = min(_MAX_CHUNK_ROWS, math.ceil(_MAX_CHUNK_VALUES / self.length))
        for chunk in gen_batches(len(self), chunk_size):
            yield read_rows(self.X, self.rows[chunk]).flatten(1).numpy()

    def take(self, rows: NDArray) -> WaveformMatrix:
        return WaveformMatrix(self.X, self.rows[rows])


class IncrementalQR:
    """The R factor of a tall matrix's QR decomposition, accumulated over chunks of rows.

    R has the matrix's singular values, including small ones that a Gram matrix loses to rounding.
    """

    def __init__(self, n_columns: int) -> None:
        self._blocks: list[NDArray] = [np.zeros((0, n_columns))]

    def add_rows(self, rows: NDArray) -> None:
        self._blocks.append(rows)
        if sum(map(len, self._blocks)) > 4 * rows.shape[1]:
            self._blocks = [np.asarray(np.linalg.qr(np.vstack(self._blocks), mode="r"))]

    def compute_svd(self, n_columns: int | None = None) -> Basis:
        """Return the right singular vectors and values of the first ``n_columns`` columns."""
        _, values, vectors = np.linalg.svd(
            np.vstack(self._blocks)[:, :n_columns], full_matrices=False
        )
        return Basis(vectors, values)


def orthonormalise_rows(rows: NDArray) -> NDArray:
    """Return orthonormal rows, of which the first k span the first k of ``rows``."""
    return np.linalg.qr(rows.T)[0].T


def compute_energies(rows: NDArray) -> NDArray:
    """Return each row's squared norm in float64, where strain does not underflow."""
    real_view = np.ascontiguousarray(rows).view(rows.real.dtype)
    return np.einsum("ij,ij->i", real_view, real_view, dtype=np.float64)


def normalise_rows(rows: NDArray) -> tuple[NDArray, NDArray]:
    """Return ``rows`` at unit norm in float64, and a column of norms. Zero rows stay zero."""
    norms = np.sqrt(compute_energies(rows))[:, None]
    return rows * (1 / np.where(norms > 0, norms, 1)), norms


def compute_mismatches(waveforms: WaveformMatrix, components: NDArray) -> NDArray:
    """Return one minus the overlap of each waveform with its projection on ``components``."""
    components = components.astype(np.result_type(components, np.float64), copy=False)
    adjoint = components.conj().T
    unit_chunks = (normalise_rows(chunk)[0] for chunk in waveforms)
    losses = [compute_energies(rows - rows @ adjoint @ components) for rows in unit_chunks]
    loss = np.minimum(np.concatenate(losses), 1)
    return loss / (1 + np.sqrt(1 - loss))  # 1 - sqrt(1 - loss), without the cancellation
