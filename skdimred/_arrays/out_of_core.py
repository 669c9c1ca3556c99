"""Reading rows of HDF5, Zarr and Dask arrays, which are never loaded whole."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .limits import check_size
from .missing_storage import check_not_truncated
from .reopening import RemappedArray, make_opener

_MIN_BLOCK_BYTES = 2**17
_MAX_BLOCK_BYTES = 2**27
_CACHE_BYTES = 2**28
_CHUNK_BYTES = 2**22


class OutOfCoreArray:
    """A lazy view of ``array[rows][:, *within]``. Indexing reads values, with NumPy's semantics.

    Rows may come in any order and may repeat. A pickle stores the file's path, not its values.
    """

    _reopen: Callable[[], Any] | None = None

    def __init__(self, array: Any, rows: NDArray | None = None, within: tuple = ()) -> None:
        check_size(get_known_shape(array))
        self.array, self.within = array, within
        self.rows = np.arange(array.shape[0]) if rows is None else rows
        self.dtype = np.dtype(array.dtype)
        self.shape = (len(self.rows), *np.empty((0, *array.shape[1:]))[:, *within].shape[1:])
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    @cached_property
    def array(self) -> Any:
        # Opened lazily, since Dask hangs if a worker fails to unpickle its input.
        try:
            return self._reopen()  # type: ignore[misc]
        except (OSError, KeyError, TypeError) as error:  # no such dataset; a shorter file
            raise OSError(
                "Another process could not open the samples. It needs their file at the same "
                f"path, and an HDF5 file must not be open for writing. {error}"
            ) from error

    @cached_property
    def _source(self) -> Any:
        has_random_access = isinstance(self.array, np.ndarray | RemappedArray)
        return self.array if has_random_access else _BlockCache(self.array)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: Any) -> Any:
        first, *within = key if isinstance(key, tuple) else (key,)
        rows = self.rows[first]
        values = np.asarray(self._source[np.ravel(rows)])[:, *self.within]
        return values[0 if rows.ndim == 0 else slice(None), *within]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self[:], dtype)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_source"}
        if not self._reopen and (reopen := make_opener(self.array)):
            state["_reopen"] = reopen
        if "_reopen" in state:
            state.pop("array", None)
        return state

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"


class LazyRows(OutOfCoreArray):
    """An `OutOfCoreArray` that stays lazy under fancy row indexing, so that folds copy nothing."""

    def __getitem__(self, key: Any) -> Any:
        first, *within = key if isinstance(key, tuple) else (key,)
        if np.ndim(first) == 1 and all(value is Ellipsis for value in within):
            return LazyRows(self.array, self.rows[first], self.within)
        return super().__getitem__(key)


def is_out_of_core(X: Any) -> bool:
    """Return whether ``X`` is a chunked array that must be read before NumPy can use it."""
    return isinstance(X, OutOfCoreArray) or all(
        hasattr(type(X), name) for name in ("chunks", "shape", "dtype")
    )


def get_selection(X: Any) -> tuple[Any, NDArray | None, tuple]:
    """Return the constructor arguments of an `OutOfCoreArray` or `LazyRows` equivalent to ``X``."""
    return (X.array, X.rows, X.within) if isinstance(X, OutOfCoreArray) else (X, None, ())


def wrap_out_of_core(X: Any) -> Any:
    """Return an `OutOfCoreArray` over ``X`` if it `is_out_of_core`, and otherwise ``X``."""
    return OutOfCoreArray(*get_selection(X)) if is_out_of_core(X) else X


def map_per_read(X: Any) -> Any:
    """Return ``X`` over a `RemappedArray` if it is over a memmap, and otherwise unchanged."""
    array, *selection = get_selection(X)
    return LazyRows(RemappedArray(array), *selection) if isinstance(array, np.memmap) else X  # type: ignore[arg-type]


def get_known_shape(X: Any) -> tuple[int, ...]:
    """Return the shape of ``X``; raise if it is unknown, as for a filtered Dask array."""
    if any(map(math.isnan, X.shape)):
        raise ValueError(f"X has unknown shape {X.shape}. Call X.compute_chunk_sizes() first.")
    return tuple(X.shape)


def make_placeholder_array(X: Any) -> NDArray:
    """Return a zero-stride array with the shape and dtype of ``X``, to validate instead of it."""
    if np.dtype(X.dtype).kind not in "biufc":
        raise ValueError(f"X must hold real numbers, but its dtype is {X.dtype}.")
    return np.broadcast_to(np.zeros((), X.dtype), get_known_shape(X))


def iter_chunks(X: Any) -> Iterator[tuple[slice, NDArray]]:
    """Yield the row slice and the values of consecutive chunks of ``X``, of a few megabytes."""
    for rows in gen_batches(len(X), max(1, _CHUNK_BYTES // _get_row_bytes(X))) if len(X) else ():
        yield rows, np.asarray(X[rows])


class _BlockCache:
    """Reads rows in blocks that are aligned with the store's chunks, through an LRU cache."""

    def __init__(self, array: Any) -> None:
        self._array, self._edges = array, (edges := _compute_block_edges(array))
        max_block_bytes = int(np.diff(edges).max(initial=1)) * _get_row_bytes(array)
        cached = lru_cache(max(2, _CACHE_BYTES // max_block_bytes))
        self._get_block = cached(
            lambda block_index: _read_block(array, *edges[block_index : block_index + 2])
        )
        self._lock = threading.Lock()  # Prevents threads from reading one block concurrently.

    def __getitem__(self, rows: NDArray) -> NDArray:
        values = np.empty((len(rows), *self._array.shape[1:]), self._array.dtype)
        blocks = np.searchsorted(self._edges, rows, "right") - 1
        order = np.argsort(blocks, kind="stable")
        unique_blocks, starts = np.unique(blocks[order], return_index=True)
        for block_index, positions in zip(
            unique_blocks.tolist(), np.split(order, starts)[1:], strict=True
        ):
            with self._lock:
                block = self._get_block(block_index)
            values[positions] = block[rows[positions] - self._edges[block_index]]
        return values


def _read_block(array: Any, start: int, stop: int) -> NDArray:
    try:
        rows = array[start:stop]
        check_not_truncated(array)
    except MemoryError:
        raise
    except Exception as error:  # Each codec raises its own exception types.
        raise OSError(
            f"Rows {start} to {stop - 1} of the samples are corrupt or unreadable: {error}"
        ) from error
    return np.asarray(rows)  # Dask computes here, so its errors propagate unwrapped.


def _compute_block_edges(array: Any) -> NDArray[np.intp]:
    try:
        chunk = array.chunks[0] if array.chunks else 1
    except NotImplementedError:  # Zarr with rectilinear chunks
        chunk = array.read_chunk_sizes[0]
    if isinstance(chunk, tuple):  # Dask lists each chunk's length
        return np.cumsum([0, *chunk])
    step = chunk * max(1, _MIN_BLOCK_BYTES // (chunk * _get_row_bytes(array)))
    step = min(step, max(1, _MAX_BLOCK_BYTES // _get_row_bytes(array)))
    return np.append(np.arange(0, array.shape[0], step), array.shape[0])


def _get_row_bytes(array: Any) -> int:
    return max(1, math.prod(array.shape[1:]) * array.dtype.itemsize)
