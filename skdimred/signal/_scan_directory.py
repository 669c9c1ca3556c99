"""The directory that a scan writes."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from .._io.files import atomic_path, check_writable, create_staging_directory
from .._io.tables import write_table
from ._views import DURATIONS, VIEW_SHAPE

GLITCHES = "glitches.h5"
TRIGGERS = "triggers.csv"
SKIPPED = "skipped.csv"
SEARCHED = "searched.csv"

_FILE_NAMES = (TRIGGERS, SKIPPED, SEARCHED, GLITCHES)
_GENERATOR = "skdimred scan"


def is_scan_directory(path: Path) -> bool:
    """Return whether ``path`` is a directory that a scan wrote."""
    if not (path / GLITCHES).is_file() or not h5py.is_hdf5(path / GLITCHES):
        return False
    with h5py.File(path / GLITCHES, "r") as file:
        return file.attrs.get("generator") == _GENERATOR


@contextmanager
def stage_scan(directory: Path, *, overwrite: bool, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield an empty directory whose files are moved to ``directory`` if the block succeeds.

    Its parent is a temporary directory on the same file system.
    """
    inputs = list(inputs)
    _check_replaceable(directory, overwrite, inputs)
    parent = directory if directory.is_dir() else directory.parent
    with create_staging_directory(directory, inside=parent) as staging:
        (staged := staging / "new").mkdir()
        yield staged
        _check_replaceable(directory, overwrite, inputs)  # A scan may take hours.
        if not directory.exists():
            staged.rename(directory)
            return
        for name in _FILE_NAMES:
            with suppress(FileNotFoundError):
                shutil.copymode(directory / name, staged / name)
            (staged / name).replace(directory / name)


def _check_replaceable(directory: Path, overwrite: bool, inputs: list[Path]) -> None:
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"Cannot write to {directory}: it is not a directory.")
    check_writable(directory / GLITCHES if directory.is_dir() else directory)
    for path in (path for name in _FILE_NAMES if (path := directory / name).exists()):
        if not is_scan_directory(directory):
            raise FileExistsError(f"{path} is not from a scan, so it will not be overwritten.")
        if any(map(path.samefile, inputs)):
            raise FileExistsError(f"{path} is an input, so it will not be overwritten.")
        if not overwrite:
            raise FileExistsError(
                f"{directory} already holds a scan. Choose another directory, "
                "or use --overwrite (in Python, overwrite=True)."
            )
        check_writable(path)


@contextmanager
def create_glitch_file(directory: Path, max_rows: int) -> Iterator[h5py.Dataset]:
    """Yield a dataset for up to ``max_rows`` glitches, which can be resized to fewer."""
    shape = (len(DURATIONS), *VIEW_SHAPE)
    required_bytes = max_rows * len(DURATIONS) * VIEW_SHAPE[0] * VIEW_SHAPE[1]
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise OSError(
            f"The views of {max_rows:,} triggers need {required_bytes / 1e9:.1f} GB, "
            f"but only {free_bytes / 1e9:.1f} GB is free."
        )
    with atomic_path(directory / GLITCHES) as path, h5py.File(path, "w") as file:
        file.attrs["generator"] = _GENERATOR
        file["durations"] = DURATIONS
        yield file.create_dataset(
            "X", (max_rows, *shape), "u1", chunks=(1, *shape), maxshape=(None, *shape)
        )


def finish_glitch_file(views: h5py.Dataset, triggers: pd.DataFrame) -> None:
    """Drop the unused rows of ``views``, and store the non-empty columns beside it as metadata."""
    views.resize(len(triggers), axis=0)
    file = views.file
    for name, column in triggers.items():
        if name in ("id", "detector"):
            values: NDArray = column.to_numpy(dtype=object)
            file.create_dataset(name, data=values, dtype=h5py.string_dtype())
        elif column.notna().any():
            file[name] = column.to_numpy()


def write_tables(directory: Path, triggers: pd.DataFrame, result: Bunch) -> None:
    """Write the CSV files."""
    write_table(triggers, directory / TRIGGERS)
    write_table(result.skipped, directory / SKIPPED)
    write_table(result.searched, directory / SEARCHED)
