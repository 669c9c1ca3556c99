"""Checks of simulations and of log densities, and the warnings about simulations."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

_CHUNK_VALUES = 2**22
_DRAW_CHUNK_SIZE = 1000


class FailedSimulationsWarning(UserWarning):
    """Some simulations hold NaN or infinity, and were left out."""


class OutOfDistributionWarning(UserWarning):
    """Some observations are unlike the simulations, so their posteriors are unreliable."""


def fill_masked_values(X: Any) -> Any:
    """Replace masked values by NaN in a masked array or a list of them; return others as is."""
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        X = np.ma.stack(X)
    if not np.ma.isMaskedArray(X):
        return X
    return np.ma.filled(X if X.dtype.kind in "fc" else X.astype(float), np.nan)


def find_finite_simulations(*arrays: NDArray, allow_gaps: bool = False) -> NDArray[np.intp]:
    """Return the indices of rows that are finite in all ``arrays``; warn if any are dropped.

    With ``allow_gaps``, a row of the first array may have NaN, unless it has nothing else.
    """
    if len(lengths := {array.shape[0] for array in arrays}) > 1:
        raise ValueError(f"The arrays need one row a simulation, but have {sorted(lengths)} rows.")
    if 0 in lengths:
        raise ValueError("There are no simulations: the arrays have no rows.")
    is_finite = np.logical_and.reduce(
        [_get_finite_mask(array, allow_gaps and not i) for i, array in enumerate(arrays)]
    )
    failed = np.flatnonzero(~is_finite)
    if not is_finite.any():
        raise ValueError(f"All {len(is_finite):,} simulations contain NaN or infinity.")
    if len(failed):
        warnings.warn(
            f"{len(failed):,} of {len(is_finite):,} simulations contain NaN or infinity and are "
            f"left out. The first is row {failed[0]}.",
            FailedSimulationsWarning,
            stacklevel=3,
        )
    return np.flatnonzero(is_finite)


def _get_finite_mask(array: NDArray, allow_gaps: bool) -> NDArray[np.bool_]:
    def check_chunk(chunk: NDArray) -> NDArray:
        rows = chunk.reshape(len(chunk), -1)
        is_finite = np.isfinite(rows)
        return (
            is_finite.any(axis=1) & ~np.isinf(rows).any(axis=1)
            if allow_gaps
            else is_finite.all(axis=1)
        )

    chunk_size = max(1, _CHUNK_VALUES // max(1, math.prod(array.shape[1:])))
    chunks = gen_batches(array.shape[0], chunk_size)
    return np.concatenate([check_chunk(np.asarray(array[chunk])) for chunk in chunks])


def evaluate_in_chunks(log_density: Callable, draws: NDArray, name: str) -> NDArray:
    """Call the user's ``log_density`` on 1,000 draws at a time; ``name`` is for error messages."""
    values = np.empty(len(draws))
    for chunk in gen_batches(len(draws), _DRAW_CHUNK_SIZE) if len(draws) else ():
        # Pass a copy, since a likelihood may modify its argument in place.
        values[chunk] = check_log_densities(log_density(draws[chunk].copy()), draws[chunk], name)
    return values


def check_log_densities(values: Any, draws: NDArray, name: str) -> NDArray:
    """Return ``values`` as a float64 vector; raise unless there is one for each draw."""
    values = np.asarray(values)
    if values.dtype.kind not in "iuf" or np.squeeze(values).shape != draws[:, 0].squeeze().shape:
        raise ValueError(
            f"{name} must give one real number for each of {len(draws):,} draws, "
            f"not {values.dtype} of shape {values.shape}."
        )
    return values.astype(np.float64).ravel()
