"""Detecting storage that is missing from an on-disk array, which its library reads as zeros."""

import os
from bisect import bisect_left
from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

_N_INSPECTED_ROWS = 64


def check_not_truncated(array: Any) -> None:
    """Raise if ``array`` is in an HDF5 file that has shrunk since it was opened."""
    if (
        isinstance(array, h5py.Dataset)
        and (file := array.file).driver == "sec2"
        and file.mode == "r"
    ):
        size, expected = os.fstat(file.id.get_vfd_handle()).st_size, file.id.get_filesize()
        if size < expected:
            raise OSError(f"{file.filename} was truncated from {expected:,} to {size:,} bytes.")


def find_unstored_rows(array: Any) -> NDArray[np.bool_]:
    """Return the mask of rows that lack a chunk, in an HDF5 dataset or a local Zarr array."""
    is_hdf5 = isinstance(array, h5py.Dataset)
    root = getattr(getattr(array, "store", None), "root", None)
    if 0 in array.shape or not (is_hdf5 or isinstance(root, Path)):
        return np.zeros(len(range(array.shape[0])), bool)
    if is_hdf5 and not array.chunks:
        return np.full(len(array), not (array.is_virtual or array.id.get_storage_size()))
    if is_hdf5:
        is_stored = np.zeros(-(-np.array(array.shape) // array.chunks), bool)
        offsets: list[tuple[int, ...]] = []
        array.id.chunk_iter(lambda chunk: offsets.append(chunk.chunk_offset))
        is_stored[*(np.reshape(offsets, (-1, array.ndim)).astype(int) // array.chunks).T] = True
        row_counts = array.chunks[0]
    else:
        grid_shape = tuple(map(len, array.write_chunk_sizes))
        keys = map(array.metadata.encode_chunk_key, product(*map(range, grid_shape)))
        is_stored = np.reshape([Path(root, array.path, key).exists() for key in keys], grid_shape)  # type: ignore[arg-type]
        row_counts = array.write_chunk_sizes[0]
    is_stored = is_stored.reshape(len(is_stored), -1)
    # A region that no row stores, such as a constant border, does not distinguish rows.
    is_complete = is_stored[:, is_stored.any(axis=0)].all(axis=1) & is_stored.any(axis=1)
    return np.repeat(~is_complete, row_counts)[: array.shape[0]]


def describe_missing_storage(array: Any, name: str) -> str | None:
    """Describe the rows of ``array`` that are probably missing; return None if there are none.

    Zarr does not store a chunk that equals the fill value, so an absent chunk may be legitimate.
    It is reported unless the stored rows show that empty rows are common. HDF5 stores every chunk
    that is written, so dense rows followed only by unwritten ones raise a ValueError.
    """
    is_unstored = find_unstored_rows(array)
    fill_value = getattr(array, "fillvalue" if isinstance(array, h5py.Dataset) else "fill_value", 0)
    stored_rows = np.flatnonzero(~is_unstored)
    start = stored_rows[0] if len(stored_rows) else len(is_unstored)
    if not is_unstored.any():
        return _describe_trailing_zeros(array, name)

    # The first run of stored rows shows whether the array is sparse.
    n_rows = np.append(is_unstored[start : start + _N_INSPECTED_ROWS], True).argmax()
    values = np.asarray(array[start : start + n_rows])
    is_fill = (values == fill_value) | (values != values)
    if n_rows and is_fill.reshape(n_rows, -1).all(axis=1).mean() >= 0.5:
        return None
    first, count = is_unstored.argmax(), is_unstored.sum()
    message = f"{count:,} rows of {name}, starting at row {first}, are not stored"
    is_dense = not n_rows or is_fill.mean() < 0.5
    if isinstance(array, h5py.Dataset) and is_dense and is_unstored[first:].all():
        raise ValueError(
            f"{message}: the writer stopped early. Write them, or resize the array to {first} rows."
        )
    return f"{message}, and are read as {fill_value}. Unless they are empty, restore their chunks"


def _describe_trailing_zeros(array: Any, name: str) -> str | None:
    """Detect an interrupted write to a preallocated file, which has no record of its chunks."""

    def is_empty(row: int) -> bool:
        return not np.any(array[row])

    is_contiguous = isinstance(array, h5py.Dataset | np.memmap) and not getattr(array, "chunks", 0)
    if not is_contiguous or array.ndim < 2 or (n_rows := len(array)) < 3:
        return None
    inspected = np.asarray(array[: min(n_rows, _N_INSPECTED_ROWS)])
    if not (is_empty(-1) and is_empty(-2)):
        return None
    first = bisect_left(range(n_rows), True, key=is_empty)
    if (
        not inspected[:first]
        .reshape(min(first, len(inspected)), inspected[0].size)
        .any(axis=1)
        .all()
    ):
        return None  # Empty rows also occur among the others.
    return f"the rows of {name} from {first} on are all zero. Check that its writer finished"
