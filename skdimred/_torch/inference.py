"""Reading rows into tensors, and applying a function to them in chunks."""

import math
from collections.abc import Callable
from itertools import pairwise, starmap
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .precision import disable_autocast
from .threads import limit_torch_threads, run_in_thread_pool

_MAX_CHUNK_VALUES = 2**20
_MAX_CHUNK_ROWS = 1024
_MAX_UNSPLIT_ROWS = 256
_N_FIRST_ROWS = 8
_GPU_CHUNK_FACTOR = 64
_CPU = torch.device("cpu")

# Once glibc has freed a block this large, it reuses smaller ones instead of unmapping them.
# Otherwise page faults take a quarter of the time of feature extraction.
np.empty(30 * 2**20, np.uint8)


#: As scikit-learn's ``ensure_all_finite``.
type FiniteCheck = bool | Literal["allow-nan"]


def scale_chunk_size(size: int, device: torch.device) -> int:
    """Return ``size``, which fits a CPU's cache, or a multiple that hides a GPU's launch time."""
    return size if device.type == "cpu" else _GPU_CHUNK_FACTOR * size


def read_rows(
    X: NDArray, rows: NDArray[np.intp], *, finite: FiniteCheck = True, device: torch.device = _CPU
) -> Tensor:
    """Copy ``rows`` into a tensor of the smallest float or complex type that holds them exactly.

    If ``finite`` is True, NaN and infinity raise ValueError.
    """
    if X.dtype == np.uint8:  # Converted on the device, so that a quarter of the bytes are copied.
        return torch.from_numpy(np.ascontiguousarray(X[rows])).to(device).float()
    single, double = ("c8", "c16") if X.dtype.kind == "c" else ("f4", "f8")
    values = np.ascontiguousarray(X[rows], single if np.can_cast(X.dtype, single) else double)
    is_invalid = np.isinf if finite == "allow-nan" else lambda array: ~np.isfinite(array)
    if finite and X.dtype.kind in "fc" and (invalid := is_invalid(values)).any():
        row, *position = np.argwhere(invalid)[0].tolist()
        value_name = "NaN" if np.isnan(values[row, *position]) else "infinity"
        raise ValueError(f"X contains {value_name}, at index {(int(rows[row]), *position)}.")
    sample_axes = tuple(range(1, values.ndim))
    if finite == "allow-nan" and (is_empty := np.isnan(values).all(axis=sample_axes)).any():
        raise ValueError(f"Row {rows[is_empty.argmax()]} of X is all NaN. Drop such rows.")
    return torch.from_numpy(values).to(device)


def map_rows(
    function: Callable[[Tensor], Tensor],
    X: NDArray,
    rows: NDArray[np.intp] | None = None,
    *,
    n_threads: int = 1,
    finite: FiniteCheck = True,
    device: torch.device = _CPU,
) -> Tensor:
    """Apply ``function``, without gradients, to chunks of ``rows`` that are on ``device``.

    The outputs are concatenated on the CPU.
    """
    rows = np.arange(len(X)) if rows is None else rows
    first_chunk, *other_chunks = _split_rows(len(rows), math.prod(X.shape[1:]), device)

    def compute_chunk(chunk: slice) -> Tensor:
        with torch.no_grad(), disable_autocast():
            return function(read_rows(X, rows[chunk], finite=finite, device=device)).cpu()

    first_output = compute_chunk(first_chunk)
    if not other_chunks:
        return first_output
    # Preallocate: keeping each chunk's small output would fragment the heap.
    result = first_output.new_empty(len(rows), *first_output.shape[1:])
    result[first_chunk] = first_output

    def write_chunk(chunk: slice) -> None:
        result[chunk] = compute_chunk(chunk)

    run_in_thread_pool(write_chunk, other_chunks, n_threads)
    return result


def _split_rows(n_rows: int, row_size: int, device: torch.device) -> list[slice]:
    """Return a short chunk, which runs alone, then equal ones for the threads to share.

    They do not depend on the number of threads, so neither does the rounding of a result.
    """
    max_size = scale_chunk_size(
        min(_MAX_CHUNK_ROWS, math.ceil(_MAX_CHUNK_VALUES / row_size)), device
    )
    if n_rows <= min(max_size, scale_chunk_size(_MAX_UNSPLIT_ROWS, device)):
        return [slice(None)]
    n_first = min(_N_FIRST_ROWS, max_size)
    n_chunks = min(2 * math.ceil((n_rows - n_first) / (2 * max_size)), n_rows - n_first)
    bounds = [0, *np.linspace(n_first, n_rows, n_chunks + 1, dtype=int).tolist()]
    return list(starmap(slice, pairwise(bounds)))


def predict_rows(
    function: Callable[[Tensor], Tensor],
    X: NDArray,
    *,
    finite: FiniteCheck = True,
    device: torch.device = _CPU,
) -> NDArray:
    """Run `map_rows` on all threads. A single row skips the thread setup, for low latency."""
    if len(X) == 1:
        return map_rows(function, X, finite=finite, device=device).numpy()
    with limit_torch_threads() as n_threads:
        return map_rows(function, X, n_threads=n_threads, finite=finite, device=device).numpy()


def sample_row_indices(n_rows: int, max_rows: int) -> NDArray[np.intp]:
    """Sample up to ``max_rows`` distinct row indices with torch's generator, and sort them."""
    return np.sort(torch.randperm(n_rows)[:max_rows].numpy())
