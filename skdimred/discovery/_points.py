"""The embedding, read in chunks so that it may be on disk."""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import validate_data

from .._arrays.limits import check_size
from .._arrays.out_of_core import is_out_of_core, make_placeholder_array, wrap_out_of_core
from .._validation.arrays import check_array_like

_CHUNK_VALUES = 2**20
_BLOCK_VALUES = 2**18

type Indices = NDArray[np.intp]
type Floats = NDArray[np.float64]


class Points:
    """The rows of ``X``, validated for ``estimator``. They are read as float64."""

    def __init__(self, estimator: BaseEstimator, X: Any, *, reset: bool) -> None:
        X = check_array_like(X)
        array = make_placeholder_array(X) if is_out_of_core(X) else X
        checked = validate_data(estimator, array, reset=reset, ensure_all_finite=False)
        check_size(checked.shape)
        self._X = wrap_out_of_core(X) if is_out_of_core(X) else checked
        for _, chunk in self.iter_chunks():
            assert_all_finite(chunk, input_name="X")

    def __len__(self) -> int:
        return len(self._X)

    def __getitem__(self, rows: Indices | slice) -> Floats:
        return np.asarray(self._X[rows], np.float64)

    def iter_chunks(self, max_rows: int = 4096) -> Iterator[tuple[slice, Floats]]:
        """Yield the rows in order, in chunks, each with its slice."""
        size = max(1, min(max_rows, _CHUNK_VALUES // self._X.shape[1]))
        for start in range(0, len(self), size):
            yield (rows := slice(start, start + size)), self[rows]

    def find_nearest(self, centers: Floats, dtype: type = np.float64) -> tuple[Indices, Floats]:
        """Return each row's nearest centre, by a search in ``dtype``, and its distance."""
        nearest, distances = np.empty(len(self), np.intp), np.empty(len(self))
        origin = np.median(centers, axis=0)  # The search expands products, which round best at 0.
        scale = np.abs(centers - origin).max() or 1
        shifted: NDArray = ((centers - origin) / scale).astype(dtype)
        half_norms = np.sum(shifted**2, axis=1) / 2
        # Small blocks of scores stay in the cache.
        for rows, chunk in self.iter_chunks(max(16, _BLOCK_VALUES // len(centers))):
            scores = ((chunk - origin) / scale).astype(dtype) @ shifted.T
            scores -= half_norms
            nearest[rows] = scores.argmax(axis=1)
            distances[rows] = _compute_norms(chunk - centers[nearest[rows]])
        return nearest, distances

    def compute_distances(self, centers: Floats, groups: Indices) -> Floats:
        """Return the distance from each row to the centre of its group."""
        offsets = (chunk - centers[groups[rows]] for rows, chunk in self.iter_chunks())
        return np.concatenate(list(map(_compute_norms, offsets)))

    def compute_means(self, groups: Indices) -> Floats:
        """Return the mean of each group, numbered from 0. Rows of a negative group are in none."""
        (members,) = np.nonzero(groups >= 0)
        sizes = np.bincount(groups[members])
        entries = 1 / sizes[groups[members]], (groups[members], members)
        weights = sparse.csc_array(entries, (len(sizes), len(self)))
        return reduce(add, (weights[:, rows] @ chunk for rows, chunk in self.iter_chunks()))


def _compute_norms(rows: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))
