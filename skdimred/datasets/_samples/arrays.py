"""Samples as an array in a NumPy, HDF5 or Zarr file. Nothing is unpickled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._arrays.limits import check_size
from ..._arrays.missing_storage import describe_missing_storage, find_unstored_rows
from ..._arrays.out_of_core import LazyRows, get_selection, is_out_of_core
from ..._arrays.reopening import open_zarr
from ..._io.tables import Table, read_table
from ..._utils.optional_imports import import_optional
from ..._validation.labels import encode_labels
from ...signal._views import DURATIONS, VIEW_SHAPE
from .._gravity_spy import hdf5
from .._gravity_spy.catalog import format_durations

MAX_NPZ_BYTES = 16 * 10**9

_SAMPLE_KEYS = ("X", "x", "data")
_COLUMN_NAMES = {"y": "label", "ids": "id"}
_ZARR_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def is_array_file(path: Path) -> bool:
    """Return whether `read_arrays` handles ``path``. It excludes Gravity Spy's HDF5 layout."""
    if path.is_dir():
        return any((path / name).is_file() for name in _ZARR_METADATA_FILES)
    if path.is_file() and path.suffix.lower() in hdf5.SUFFIXES:
        with hdf5.open_file(path) as file:
            return _find_sample_key(_get_datasets(file)) is not None and not any(
                hdf5.find_views(file)
            )
    return path.is_file() and path.suffix.lower() in (".npy", ".npz")


def read_arrays(
    path: Path, durations: Sequence[float] | None
) -> tuple[Any, Table, Sequence[float | None]]:
    """Return the samples, a table of their metadata, and the durations of their views.

    The samples stay on disk, unless the file is a .npz.
    """
    arrays = _open_arrays(path)
    if (name := _find_sample_key(arrays)) is None:
        available = ", ".join(arrays) or "none"
        raise ValueError(f"{path.name} needs an array named X. It has: {available}.")
    data = arrays.pop(name)
    if data.ndim >= 2 and data.shape[0] == 0:
        noun = "glitches" if data.shape[-2:] == VIEW_SHAPE else "samples"
        raise ValueError(f"{path.name} has no {noun}: its array has shape {data.shape}.")
    if data.ndim < 2 or 0 in data.shape or data.dtype.kind not in "biuf":
        raise ValueError(
            f"{path.name} must hold rows of real numbers, not {data.dtype} of shape {data.shape}."
            + " Its first axis must index the samples, even if there is one." * (data.ndim < 2)
        )
    check_size(data.shape, path.name)
    note = describe_missing_storage(data, path.name)
    if data.shape[1:] == VIEW_SHAPE:
        data = LazyRows(data, within=(None,)) if is_out_of_core(data) else data[:, None]
    elif is_out_of_core(data):
        data = LazyRows(data)
    stored_durations = _load_array(path, arrays.pop("durations")) if "durations" in arrays else None
    data, view_durations = _select_views(path, data, stored_durations, durations)
    return data, _read_metadata(path, arrays, len(data), [note] if note else []), view_durations


def _find_sample_key(arrays: dict[str, Any]) -> str | None:
    return next(
        (name for name in (arrays if len(arrays) == 1 else _SAMPLE_KEYS) if name in arrays), None
    )


def _open_arrays(path: Path) -> dict[str, Any]:
    if path.is_dir():
        import_optional("zarr", "zarr")
        with _translate_errors(path, "Zarr"):
            node = open_zarr(path.resolve())
            arrays = node if isinstance(node, dict) else {"X": node}
            if any(map(_is_pickled, arrays.values())):
                raise ValueError("pickled objects")
            return arrays
    if path.suffix.lower() in hdf5.SUFFIXES:
        return _get_datasets(hdf5.open_file(path.resolve()))  # Closed with its last dataset.
    if path.suffix.lower() == ".npy":
        with _translate_errors(path, "NumPy"):
            return {"X": np.lib.format.open_memmap(path, mode="r")}
    with _translate_errors(path, "NumPy"), path.open("rb") as file:
        if (size := sum(member.file_size for member in ZipFile(file).infolist())) > MAX_NPZ_BYTES:
            raise MemoryError(
                f"{path.name} unpacks to {size:,} bytes, over the limit of {MAX_NPZ_BYTES:,}."
                " A .npy, HDF5 or Zarr file is read in place."
            )
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive}


def _is_pickled(array: Any) -> bool:
    """Return whether any codec is Pickle. Zarr itself checks only the object codec."""
    codecs = (*array.filters, *array.compressors)
    return any(getattr(codec, "codec_id", None) == "pickle" for codec in codecs)


def _get_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    return {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}


@contextmanager
def _translate_errors(path: Path, library: str) -> Iterator[None]:
    try:
        yield
    except OSError, MemoryError:
        raise
    except Exception as error:  # numpy, zipfile and zlib raise many exception types.
        if "object" in str(error).lower():
            raise ValueError(
                f"{path.name} holds Python objects, which are not safe to read. "
                "Save ids and classes as text, with .astype(str)."
            ) from error
        raise ValueError(
            f"{path.name} is truncated, corrupt or not a {library} file: {error}"
        ) from error


def _load_array(path: Path, array: Any) -> NDArray:
    with _translate_errors(path, "Zarr" if path.is_dir() else "HDF5"):
        return np.asarray(array)


def _select_views(
    path: Path, data: Any, stored_durations: NDArray | None, requested: Sequence[float] | None
) -> tuple[Any, Sequence[float | None]]:
    if data.shape[2:] != VIEW_SHAPE:
        if requested:
            raise ValueError(f"{path.name} has no durations: its shape is {data.shape}.")
        return data, ()
    n_views = data.shape[1]
    available: list[float | None] = (
        list(DURATIONS) if n_views == len(DURATIONS) else [None] * n_views
    )
    if stored_durations is not None:
        if stored_durations.size != n_views or stored_durations.dtype.kind not in "iuf":
            raise ValueError(f"In {path.name}, durations must be seconds for its {n_views} views.")
        available = [
            None if np.isnan(seconds) else float(seconds) for seconds in stored_durations.flat
        ]
    if not requested or list(requested) == available or available == [None] * len(requested):
        return data, requested or available
    if not set(requested) <= set(available):
        raise ValueError(
            f"{path.name} has views of {format_durations(available)}, "
            f"not {format_durations(requested)}."
        )
    view_indices = [available.index(seconds) for seconds in requested]
    if type(data) is np.ndarray:
        return data[:, view_indices], requested
    return LazyRows(get_selection(data)[0], within=(view_indices,)), requested


def _read_metadata(path: Path, arrays: dict[str, Any], n_rows: int, notes: list[str]) -> Table:
    """Return the arrays that have one value per row as a table, with ``notes``."""
    columns = {}
    for key, array in arrays.items():
        name = _COLUMN_NAMES.get(key, key)
        if array.shape in [(n_rows,), (n_rows, 1)] and _is_scalar_dtype(array.dtype):
            values = _decode_text(_load_array(path, array)).ravel()
            if (is_unstored := find_unstored_rows(array)).any():
                values = _mask_unstored_values(key, values, is_unstored, notes)
            columns[name] = encode_labels(values).names if name == "label" else values
        elif name in _COLUMN_NAMES.values():
            raise ValueError(
                f"{path.name} has {n_rows} rows, but {key} has shape {array.shape} "
                f"and dtype {array.dtype}, not one number or name for each."
            )
    table = read_table(pd.DataFrame(columns, index=range(n_rows)))
    return Table(path.name, table.cells, notes=tuple(notes))


def _mask_unstored_values(
    key: str, values: NDArray, is_unstored: NDArray, notes: list[str]
) -> NDArray:
    """Mark unstored values as missing, unless long runs of one value are typical of the array."""
    fill_value, stored = values[is_unstored.argmax()], values[~is_unstored]
    is_label = _COLUMN_NAMES.get(key, key) == "label"
    is_fill_missing = pd.isna(fill_value) or fill_value == "" or (is_label and fill_value == -1)
    if is_fill_missing or not (is_label or len(stored)):
        return values
    is_plausible = len(stored) > 1 and np.mean(stored[1:] == stored[:-1]) >= 0.8
    notes.append(
        f"{is_unstored.sum():,} values of {key}, starting at row {is_unstored.argmax()}, are not "
        f"stored, and are read as {fill_value if is_plausible else 'missing'}"
    )
    return values if is_plausible else np.where(is_unstored, np.array(None), values)


def _is_scalar_dtype(dtype: np.dtype) -> bool:
    """Return whether an item is a number or a string, rather than a record or a ragged list."""
    return dtype.kind != "V" and not isinstance(h5py.check_vlen_dtype(dtype), np.dtype)


def _decode_text(values: NDArray) -> NDArray:
    """Convert HDF5's bytes and Zarr's StringDType, which pandas cannot read, to str objects."""
    if values.dtype.kind not in "OST":
        return values
    texts = [text.decode() if isinstance(text, bytes) else text for text in values.ravel().tolist()]
    return np.array(texts, dtype=object)
