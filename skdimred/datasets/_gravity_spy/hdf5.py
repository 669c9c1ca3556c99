"""Gravity Spy's training-set file: ``/<label>/<split>/<id>/<duration>.png``."""

import re
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from ...signal._views import VIEW_SHAPE
from .._storage import InvalidSampleError
from .catalog import View
from .paths import ParsedPath

SUFFIXES = frozenset({".h5", ".hdf5", ".hdf"})

_VIEW_NAME_PATTERN = re.compile(r"(\d+(?:\.\d+)?)\.png", re.IGNORECASE)


def open_file(path: Path) -> h5py.File:
    """Open the file for reading."""
    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise ValueError(f"{path} is truncated, unreadable or not HDF5: {error}") from error


def find_views(file: h5py.File) -> Iterator[View]:
    """List the views in the file."""
    for label, splits in _iter_groups(file):
        for split, glitches in _iter_groups(splits):
            for glitch_id, group in _iter_groups(glitches):
                parsed_path = ParsedPath(glitch_id, None, None, (label,), split)
                views = [
                    View(parsed_path._replace(duration=float(match[1])), f"{group.name}/{key}")
                    for key in group
                    if (match := _VIEW_NAME_PATTERN.fullmatch(key))
                ]
                # An empty group is listed too, so that it is reported.
                yield from views or [
                    View(parsed_path._replace(duration=0.5), f"{group.name}/0.5.png")
                ]


def read_view(file: h5py.File, location: str) -> list[NDArray[np.uint8]]:
    """Read a dataset as a list of one frame, or raise `InvalidSampleError`."""
    dataset = file.get(location)
    if not isinstance(dataset, h5py.Dataset):
        raise InvalidSampleError("missing")
    if dataset.shape not in (VIEW_SHAPE, (1, *VIEW_SHAPE)):
        raise InvalidSampleError(f"its shape is {dataset.shape}, not {(1, *VIEW_SHAPE)}")
    try:
        view = dataset[()].reshape(VIEW_SHAPE)
    except OSError as error:
        raise InvalidSampleError(f"unreadable ({error})") from error
    if view.dtype == np.uint8:
        return [view]
    if view.dtype.kind != "f" or not 0 <= view.min() <= view.max() <= 1.001:
        raise InvalidSampleError("its values are not all numbers from 0 to 1")
    return [np.rint(view * 255).astype(np.uint8)]


def _iter_groups(group: h5py.Group) -> Iterator[tuple[str, h5py.Group]]:
    return ((key, item) for key, item in group.items() if isinstance(item, h5py.Group))
