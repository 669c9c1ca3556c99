"""Finding Q-scan plots on disk, and converting them to the arrays that Gravity Spy trains on."""

import os
from collections.abc import Iterator
from functools import cache
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...signal._views import CROP_X, CROP_Y, DURATIONS, GREY_WEIGHTS, VIEW_SHAPE
from .._directories import iter_files
from .._image_files import SUFFIXES, decode_frames, open_image
from .._storage import InvalidSampleError
from .catalog import View
from .paths import parse_path

_N_SCAN_LINES = 24  # Rows or columns that are sampled to locate and recognise the axes.


class _Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def aspect_ratio(self) -> float:
        return (self.right - self.left) / (self.bottom - self.top)

    def transform(self, source: _Box, target: _Box) -> _Box:
        """Apply to this box the affine map that takes ``source`` to ``target``."""
        x_scale = (target.right - target.left) / (source.right - source.left)
        y_scale = (target.bottom - target.top) / (source.bottom - source.top)
        left, right = (target.left + (x - source.left) * x_scale for x in self[::2])
        top, bottom = (target.top + (y - source.top) * y_scale for y in self[1::2])
        return _Box(left, top, right, bottom)


# All in the pixels of Gravity Spy's original plot.
_FIGURE = _Box(0, 0, 800, 600)
_AXES = _Box(101, 61, 674, 540)
_TRAINING_CROP = _Box(CROP_X[0], CROP_Y[0], CROP_X[1], CROP_Y[1])
_KAGGLE_CROP = _Box(100, 60, 669, 539)


def find_plots(root: Path) -> Iterator[View]:
    """Yield the views in the directory tree, or single image, at ``root``."""
    for directories, path in iter_files(root):
        stem, suffix = os.path.splitext(path.rpartition(os.sep)[2])  # noqa: PTH122 (millions of calls)
        # A plot in an unsupported format is listed, so that it is reported.
        if suffix.lower() not in SUFFIXES and "_spectrogram_" not in stem.lower():
            continue
        parsed_path = parse_path(stem, directories)
        if parsed_path.duration is None and is_animated(path):
            for frame, duration in enumerate(DURATIONS):
                yield View(parsed_path._replace(duration=duration), path, frame, len(DURATIONS))
        else:
            yield View(parsed_path, path)


def read_plot(path: str) -> list[NDArray[np.uint8]]:
    """Read each frame of an image as a grey view, or raise `InvalidSampleError`."""
    return list(map(_extract_view, decode_frames(path, (1, len(DURATIONS)))))


def is_animated(path: str) -> bool:
    """Return whether an image has several frames, without decoding them."""
    try:
        with open_image(path) as image:
            return image.format != "MPO" and getattr(image, "is_animated", False)
    except InvalidSampleError:  # read_plot reports the error.
        return Path(path).suffix.lower() == ".gif"


def _extract_view(image: Image.Image) -> NDArray[np.uint8]:
    crop = _TRAINING_CROP.transform(_AXES, _find_axes(image))
    left, top, right, bottom = int(crop.left), int(crop.top), ceil(crop.right), ceil(crop.bottom)
    plot = image.crop((left, top, min(right, image.width), bottom)).convert("RGB")
    _check_viridis(plot)
    grey = plot.convert("L", matrix=(*GREY_WEIGHTS, 0))
    if right > image.width:  # Kaggle's copy stops two columns short of the training crop.
        padding = [(0, 0), (0, right - image.width)]
        grey = Image.fromarray(np.pad(np.asarray(grey), padding, mode="edge"))
    box = (crop.left - left, crop.top - top, crop.right - left, crop.bottom - top)
    # Of Pillow's filters, Hamming is the nearest to scikit-image's rescale.
    return np.asarray(grey.resize(VIEW_SHAPE[::-1], Image.Resampling.HAMMING, box=box))


def _find_axes(image: Image.Image) -> _Box:
    """Return the bounding box of the axes, which extends beyond a cropped image."""
    width, height = image.size
    rows = _subsample(image, (width, _N_SCAN_LINES))
    left, right = _find_colored_span(rows, background := rows[0, 0])
    columns = _subsample(image, (_N_SCAN_LINES, height), _Box(left, 0, right, height))
    top, bottom = _find_colored_span(columns.swapaxes(0, 1), background)
    detected, image_box = _Box(left, top, right, bottom), _Box(0, 0, width, height)
    if min(right - left, bottom - top) < VIEW_SHAPE[0] / 2:
        raise InvalidSampleError(f"the plot is only {right - left} x {bottom - top} pixels")

    # The standard layout locates the axes more precisely than their blurred edges do.
    tolerance = 1.5 + width / 400
    standard = _AXES.transform(_FIGURE, image_box)
    if np.abs(np.subtract(detected, standard)).max() < tolerance:
        return standard
    if not 0.9 < detected.aspect_ratio < 1.7:
        raise InvalidSampleError("not a Gravity Spy plot: the axes have the wrong aspect ratio")
    if max(left, top) < tolerance and (right, bottom) == (width, height):
        crops = (_KAGGLE_CROP, _AXES, _TRAINING_CROP)
        return _AXES.transform(
            min(crops, key=lambda crop: abs(crop.aspect_ratio - image_box.aspect_ratio)), image_box
        )
    if 0 in (left, top, width - right, height - bottom):
        raise InvalidSampleError("not a complete Gravity Spy plot: the axes are clipped")
    return detected


def _find_colored_span(lines: NDArray[np.int16], background: NDArray[np.int16]) -> tuple[int, int]:
    """Return the longest coloured run along ``lines``. Outside the axes, a plot is achromatic."""
    red, green, blue = np.moveaxis(lines, -1, 0)
    colored_counts = (np.abs(red - green) + np.abs(green - blue) > 45).sum(axis=0)
    if not colored_counts.any():
        raise InvalidSampleError(
            "blank" if np.ptp(green) == 0 else "not a Gravity Spy plot: no colour"
        )
    is_colored = colored_counts > colored_counts.max() / 2
    # At the edge of a loud band, resampling blends yellow and purple into grey. So only white or
    # the figure's background separates two panels.
    is_background = (lines.min(axis=-1) > 150) | (np.abs(lines - background).max(axis=-1) < 20)
    panel_indices = np.cumsum(~is_colored & (is_background.mean(axis=0) > 0.5))
    positions = np.flatnonzero(is_colored)
    panels = np.split(positions, np.flatnonzero(np.diff(panel_indices[positions])) + 1)
    *others, widest = sorted(panels, key=len)
    # The colour bar is a twentieth as wide as the axes.
    if sum(map(len, others)) > len(widest) / 4:
        raise InvalidSampleError("not a Gravity Spy plot: it is not one coloured panel")
    return int(widest[0]), int(widest[-1]) + 1


def _check_viridis(plot: Image.Image) -> None:
    colors = _subsample(plot, (_N_SCAN_LINES, _N_SCAN_LINES)).reshape(-1, 3)
    errors = np.abs(colors - _get_viridis_lookup()[(colors @ GREY_WEIGHTS).astype(int)]).max(axis=1)
    # JPEG, GIF palettes and resizing all move some pixels off the colour map.
    if np.mean(errors > 35) > 0.2:
        raise InvalidSampleError("not a Gravity Spy plot: the colours are not viridis")


@cache
def _get_viridis_lookup() -> NDArray[np.int16]:
    """Return the viridis colour of each grey level. Its luminance is monotonic."""
    from matplotlib import colormaps

    colors = colormaps["viridis"](np.arange(256), bytes=True)[:, :3].astype(np.int16)
    return colors[np.abs(np.arange(256)[:, None] - colors @ GREY_WEIGHTS).argmin(axis=1)]


def _subsample(
    image: Image.Image, size: tuple[int, int], box: _Box | None = None
) -> NDArray[np.int16]:
    sample = image.resize(size, Image.Resampling.NEAREST, box=box)
    return np.asarray(sample.convert("RGB"), dtype=np.int16)
