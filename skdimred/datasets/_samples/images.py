"""Samples as ordinary image files, with a subdirectory for each class."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from joblib import Parallel
from numpy.typing import NDArray
from PIL import Image, ImageOps
from sklearn.utils import Bunch

from ..._arrays.limits import check_size
from ..._io.tables import Table
from .._directories import iter_files, normalize_file_name, parse_directories, resolve_classes
from .._gravity_spy.paths import parse_path
from .._gravity_spy.plots import read_plot
from .._image_files import SUFFIXES, decode_frames, open_image
from .._metadata import SampleInfo, build_metadata, make_bunch
from .._storage import InvalidSampleError, check_destination, read_and_stack

_MAX_DEFAULT_SIDE = 224
_N_INSPECTED_FILES = 16
_UNSUPPORTED_SUFFIXES = frozenset({".heic", ".heif", ".avif", ".jfif", ".pgm", ".ppm", ".jp2"})
_EXIF_ORIENTATION = 0x0112


class ImageFile(NamedTuple):
    """An image's path, and the same path relative to the root, normalised."""

    path: str
    relative_path: PurePath


def find_images(root: Path) -> list[ImageFile]:
    """List the images below ``root``, including those in unsupported formats, to report them."""
    files = [
        ImageFile(path, PurePath(*map(normalize_file_name, (*directories, PurePath(path).name))))
        for directories, path in iter_files(root)
        if PurePath(path).suffix.lower() in SUFFIXES | _UNSUPPORTED_SUFFIXES
    ]
    return sorted(files, key=lambda file: file.relative_path.parts)


def contains_plots(root: Path) -> bool:
    """Return whether ``root`` is for `load_gravity_spy`, from file names and a sample of images."""
    paths = []
    for _, path in iter_files(root):
        if (file := PurePath(path)).suffix.lower() in SUFFIXES:
            parsed = parse_path(file.stem)
            if parsed.duration and (parsed.detector or file.stem.endswith("_spectrogram_0.5")):
                return True
            paths.append(path)
    inspected = sorted(paths)[:: max(1, len(paths) // _N_INSPECTED_FILES)]
    n_plots = 0
    for path in inspected:
        with suppress(InvalidSampleError):
            n_plots += bool(read_plot(path))
    return 2 * n_plots >= len(inspected) > 0


def load_images(
    root: Path,
    tables: Sequence[Table],
    *,
    own_labels: bool,
    image_shape: Sequence[int] | None,
    out: Path | None,
    verbose: bool,
) -> Bunch:
    """Load the images below ``root`` as uint8 of shape (n_samples, *image_shape)."""
    if not (files := find_images(root)):
        raise ValueError(
            f"There are no plots or other images in {root}. Pass a directory of PNG, JPEG, GIF, "
            "WebP, BMP or TIFF files (extract an archive first), or the path of a data file."
        )
    if out:
        check_destination(out, overwrite=False)
    shape = _check_image_shape(image_shape) if image_shape else _infer_image_shape(files)
    check_size((len(files), *shape), "The array of images")

    directories = [parse_directories(file.relative_path.parts[:-1]) for file in files]
    labels, directory_problems = resolve_classes([[info.classes] for info in directories])
    samples = [
        SampleInfo(sample_id, file.relative_path.stem, None, info.split, names, aliases)
        for file, sample_id, info, names in zip(
            files, _make_ids(files), directories, labels, strict=True
        )
        for aliases in [(file.relative_path.name, file.relative_path.as_posix())]
    ]
    metadata, problems = build_metadata(samples, tables, own_labels=own_labels)
    metadata["files"] = [(file.path,) for file in files]

    # A Dask worker has another working directory.
    readers = {
        sample.id: partial(_read_image, str(Path(file.path).absolute()), shape)
        for sample, file in zip(samples, files, strict=True)
    }
    pool = Parallel(-1, prefer="threads")
    data, failures = read_and_stack(readers, shape, pool, out=out, verbose=verbose)
    problems = (directory_problems if own_labels else []) + problems
    bunch = make_bunch(data, list(readers), metadata, (), failures, problems)
    return Bunch(**bunch, image_shape=shape)


def _make_ids(files: Sequence[ImageFile]) -> list[str]:
    """Return for each file the first that is unique of its stem, stem with directories, or path."""
    paths = [file.relative_path for file in files]
    options = [(path.stem, (path.parent / path.stem).as_posix(), path.as_posix()) for path in paths]
    counts = Counter(name for names in options for name in set(names))
    return [next((name for name in names if counts[name] == 1), names[-1]) for names in options]


def _check_image_shape(shape: Sequence[int]) -> tuple[int, ...]:
    values = np.asarray(shape)
    if (
        values.shape != (3,)
        or values.dtype.kind not in "iu"
        or values[0] not in (1, 3)
        or values.min() <= 0
    ):
        raise ValueError(f"image_shape must be (1 or 3 channels, height, width), not {shape!r}.")
    return tuple(values.tolist())


def _infer_image_shape(files: Sequence[ImageFile]) -> tuple[int, ...]:
    """Return the channel count and the median size, reduced to at most `_MAX_DEFAULT_SIDE`."""
    sizes, has_color = [], False
    for file in files:
        with suppress(InvalidSampleError), open_image(file.path) as image:
            is_rotated = image.format != "PNG" and image.getexif().get(_EXIF_ORIENTATION, 1) > 4
            sizes.append(image.size if is_rotated else image.size[::-1])
            has_color |= Image.getmodebase(image.mode) != "L"
    size = np.median(sizes or [(1, 1)], axis=0)
    size *= min(1, _MAX_DEFAULT_SIDE / size.max())
    return 3 if has_color else 1, *np.maximum(size.round(), 1).astype(int).tolist()


def _read_image(path: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    n_channels, height, width = shape
    (image,) = decode_frames(path)
    image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F"):
        raise InvalidSampleError("its 32-bit pixels have no fixed range; save them as an array")
    if image.mode.startswith("I;16"):  # Pillow's conversion would clip at 255.
        if 0 < np.asarray(image).max() < 256:
            raise InvalidSampleError(
                "its 16-bit pixels are all below 256, so would be black; save them as an array"
            )
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if n_channels == 3 else "L").resize((width, height))
    return np.asarray(image).reshape(height, width, n_channels).transpose(2, 0, 1)
