"""Reopening a file-backed array in another process, so that its values need not be pickled."""

import mmap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import h5py
import numpy as np
from numpy.typing import NDArray

from .._utils.optional_imports import import_optional


class RemappedArray:
    """A memmap that is mapped anew for each read, so that its pages do not stay resident."""

    def __init__(self, array: NDArray) -> None:
        self.shape, self.dtype, self.open = array.shape, array.dtype, make_opener(array)

    def __getitem__(self, rows: NDArray[np.intp]) -> NDArray:
        return self.open()[rows]  # type: ignore[misc]


def make_opener(array: Any) -> Callable[[], Any] | None:
    """Return a picklable function that reopens ``array``, or None if it is not file-backed."""
    if isinstance(array, RemappedArray):
        return array.open
    opener = _make_unverified_opener(array)
    return opener and partial(_open_and_verify, opener, _compute_fingerprint(array))


def _make_unverified_opener(array: Any) -> Callable[[], Any] | None:
    if isinstance(array, h5py.Dataset) and array.file.driver not in ("core", "fileobj"):
        return partial(_open_dataset, Path(array.file.filename).resolve(), array.name)
    # Zarr's own pickle keeps a relative path, and reads zeros where it finds no chunks.
    if isinstance(root := getattr(getattr(array, "store", None), "root", None), Path):
        return partial(open_zarr, root.resolve(), array.path)
    base_array = array
    while isinstance(getattr(base_array, "base", None), np.ndarray):
        base_array = base_array.base
    is_mapped = isinstance(base_array, np.memmap) and isinstance(base_array.base, mmap.mmap)
    if is_mapped and base_array.filename and base_array.mode != "c":  # "c" is copy-on-write.
        offset = base_array.offset + array.ctypes.data - base_array.ctypes.data
        return partial(
            _open_memmap, base_array.filename, array.shape, array.dtype, offset, array.strides
        )
    return None


def _compute_fingerprint(array: Any) -> tuple:
    """Return the shape and the middle row's checksum, to detect a replaced file."""
    middle = array.shape[0] // 2
    return array.shape, crc32(np.asarray(array[middle : middle + 1]).tobytes())


def _open_and_verify(opener: Callable[[], Any], fingerprint: tuple) -> Any:
    if _compute_fingerprint(array := opener()) != fingerprint:
        raise OSError("The file at that path contains different values.")
    return array


def open_zarr(root: Path, name: str = "") -> Any:
    """Open a Zarr array read-only, or a group as a dict of its arrays."""
    zarr = import_optional("zarr", "zarr")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        node = zarr.open(root, path=name, mode="r")
        return node if isinstance(node, zarr.Array) else dict(node.arrays())


def _open_dataset(path: Path, name: str) -> h5py.Dataset:
    return h5py.File(path, "r")[name]


def _open_memmap(path: str, shape: tuple, dtype: np.dtype, offset: int, strides: tuple) -> NDArray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
