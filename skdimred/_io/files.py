"""Atomic file writes."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.lib.format import header_data_from_array_1_0, write_array_header_1_0
from numpy.typing import NDArray

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_path(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a path to write to, which replaces ``path`` only if the block ends without error."""
    path = check_writable(path)
    # In the same directory, since a rename is atomic only within one file system.
    with create_staging_directory(path, inside=path.parent) as directory:
        temporary_path = directory / path.name
        yield temporary_path
        # fsync before the rename; otherwise a crash can leave path incomplete.
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)


@contextmanager
def create_staging_directory(path: Path, *, inside: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory. A disk-full error in it is reported for ``path``."""
    with TemporaryDirectory(prefix=".skdimred-", dir=inside) as directory:
        try:
            yield Path(directory)
        except OSError as error:
            if error.errno in _DISK_FULL_ERRNOS and Path(directory).name in str(
                error.filename or directory
            ):
                error.filename = str(path)
            raise


def check_writable(path: str | os.PathLike) -> Path:
    """Resolve ``path``, and raise if `atomic_path` cannot or must not replace it."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its directory does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its directory is read-only.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a directory.")
    # A rename would silently replace a special or read-only file.
    if path.exists() and not path.is_file():
        raise FileExistsError(f"Cannot write {path}: it is not a regular file.")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    return path


def write_array(array: NDArray, path: Path) -> None:
    """Write a .npy file atomically. Unlike ``np.save``, it keeps the errno of a full disk."""
    array = np.ascontiguousarray(array)
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        write_array_header_1_0(file, header_data_from_array_1_0(array))
        file.write(array.data)
