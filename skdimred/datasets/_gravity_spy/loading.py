"""Loading Gravity Spy's plots and training set as arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
from joblib import Parallel
from sklearn.utils import Bunch

from ...signal._views import VIEW_SHAPE
from .._metadata import (
    LabelSource,
    Problem,
    build_metadata,
    format_problems,
    make_bunch,
    read_label_tables,
)
from .._storage import InvalidSampleError, Pixels, check_destination, read_and_stack
from . import hdf5
from .catalog import (
    Glitch,
    View,
    describe_glitches,
    format_durations,
    get_default_durations,
    group_views,
)
from .plots import find_plots, read_plot

type FrameReader = Callable[[str], list[Pixels]]  # From a view's location to its frames.

_BLANK_MAX_STD = 2  # In grey levels. Noise alone has a standard deviation of 5 or more.


def load_gravity_spy(
    path: str | PathLike[str],
    *,
    labels: LabelSource | Sequence[LabelSource] | None = None,
    own_labels: bool = True,
    durations: float | Sequence[float] | None = None,
    errors: Literal["warn", "raise"] = "warn",
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    n_jobs: int | None = -1,
    verbose: bool = True,
) -> Bunch:
    """Load glitches from a directory of Gravity Spy plots, or from its training-set HDF5 file.

    Parameters
    ----------
    path : path-like
        The HDF5 file, one plot, or a directory of plots. Subdirectories name the classes.
    labels : path-like, data frame, dict or list of them, optional
        A table of classes and metadata, joined by its ``id`` or
        ``gravityspy_id`` column. Its classes take precedence over directory names, and a later
        table's over an earlier one's. A dict or Series gives the class of each id.
    own_labels : bool, default=True
        Whether to use directory names as classes. If False, only ``labels`` is used.
    durations : float or sequence of float, optional
        The views to load, in seconds. By default, those of 0.5, 1, 2 and 4 s that occur.
    errors : {"warn", "raise"}, default="warn"
        Whether invalid glitches and inconsistent labels are reported in one warning, or raise.
    out : path-like, optional
        A .npy file to hold the pixels, so that they need not fit in memory.
    overwrite : bool, default=False
        Whether ``out`` may replace an existing file.
    n_jobs : int or None, default=-1
        The number of threads. -1 means one for each core. Under joblib's Dask backend, plots are
        read by the cluster's workers, which must have access to the same path.
    verbose : bool, default=True
        Whether to show a progress bar on loads that take over a second.

    Returns
    -------
    Bunch
        data : uint8 array of shape (n_glitches, n_views, 140, 170)
            Grey spectrograms in order of id, with the highest frequency in row 0. With ``out``,
            a read-only memory map.
        target : object array of shape (n_glitches,)
            Class names, and None where there is none.
        ids : object array of shape (n_glitches,)
            Unique ids, as text.
        metadata : DataFrame
            ``detector``, ``gps_time``, ``split``, the other columns of ``labels``, and
            ``files``, which holds the file of each view.
        durations : tuple of float
            Each view's duration; NaN if the file names do not specify it.
        left_out : DataFrame
            The ``id``, ``reason`` and ``files`` of each glitch that could not be loaded.
        problems : DataFrame
            The ``id`` and ``problem`` of each conflict, unmatched row and assumed duration.

    Warns
    -----
    GlitchDataWarning
        If ``left_out`` or ``problems`` has any rows.

    Examples
    --------
    >>> glitches = load_gravity_spy("plots", labels="labels.csv")  # doctest: +SKIP
    >>> X, y = glitches.data, glitches.target  # doctest: +SKIP
    """
    if errors not in ("warn", "raise"):
        raise ValueError(f"errors must be 'warn' or 'raise', not {errors!r}.")
    requested_durations = None if durations is None else check_durations(durations)
    if out is not None:
        out = Path(out).expanduser()
        check_destination(out, overwrite=overwrite)
    tables = read_label_tables(labels)

    with _open_source(Path(path).expanduser()) as (glitches, read_frames, is_picklable):
        view_durations = requested_durations or get_default_durations(glitches)
        samples, directory_problems = describe_glitches(glitches)
        metadata, problems = build_metadata(samples, tables, own_labels=own_labels)
        problems += directory_problems if own_labels else []
        problems += _report_assumed_durations(glitches, view_durations)
        if problems and errors == "raise":
            raise ValueError(format_problems("Problems", problems))
        views = format_durations(view_durations)
        hint = f"\nA glitch needs its views of {views} in one directory or GIF."
        data, failures = read_and_stack(
            {
                item.id: partial(_read_glitch, item, view_durations, read_frames)
                for item in glitches
            },
            (len(view_durations), *VIEW_SHAPE),
            # Threads suffice, since decoding and resizing release the GIL.
            Parallel(n_jobs, prefer="threads", require=None if is_picklable else "sharedmem"),
            out=out,
            overwrite=overwrite,
            errors=errors,
            verbose=verbose,
            hint=hint if len(view_durations) > 1 else "",
        )

    metadata["files"] = [
        tuple(dict.fromkeys(view.location for view in glitch.views))
        if glitch.id in failures
        else tuple(copies[0].location for copies in glitch.select_views(view_durations))
        for glitch in glitches
    ]
    ids = [glitch.id for glitch in glitches]
    return make_bunch(data, ids, metadata, view_durations, failures, problems)


def check_durations(durations: float | Sequence[float]) -> tuple[float, ...]:
    """Return ``durations`` as a tuple of distinct positive floats."""
    values = np.ravel(durations)
    is_valid = values.dtype.kind in "iuf" and np.all(values > 0)
    if not (is_valid and 0 < len(values) == len(set(values))):
        raise ValueError(
            f"durations must be distinct seconds, such as [0.5, 4], not {durations!r}."
        )
    return tuple(map(float, values))


@contextmanager
def _open_source(path: Path) -> Iterator[tuple[list[Glitch], FrameReader, bool]]:
    """Yield the glitches at ``path``, their frame reader, and whether the reader is picklable."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if path.is_file() and path.suffix.lower() in hdf5.SUFFIXES:
        with hdf5.open_file(path) as file:
            if not (glitches := group_views(hdf5.find_views(file))):
                raise ValueError(
                    f"{path} does not have the layout of Gravity Spy's training set, "
                    "/<label>/<split>/<id>/<duration>.png. Store other samples in a top-level "
                    "dataset X. For strain, use skdimred.signal.qscan."
                )
            yield glitches, partial(hdf5.read_view, file), False
    elif glitches := group_views(find_plots(path)):
        yield glitches, partial(_read_plot_relative_to, Path.cwd()), True
    else:
        raise ValueError(
            f"There are no plots in {path}. Pass a directory of PNG, JPEG or GIF files (extract "
            "an archive first), or the path of the training set's .h5 file."
        )


def _read_plot_relative_to(directory: Path, location: str) -> list[Pixels]:
    return read_plot(str(directory / location))  # A worker has another working directory.


def _report_assumed_durations(
    glitches: list[Glitch], durations: Sequence[float | None]
) -> list[Problem]:
    if len(durations) > 1 or durations[0] is None:
        return []
    message = f"no duration in its name; assumed to be {format_durations(durations)}"
    return [(glitch.id, message) for glitch in glitches if glitch.durations == {None}]


def _read_glitch(
    glitch: Glitch, durations: Sequence[float | None], read_frames: FrameReader
) -> Pixels:
    """Return the stacked views of ``glitch``, or raise `InvalidSampleError`."""
    read_frames = cache(read_frames)  # An animation contains all four views.
    views = []
    for first, *copies in glitch.select_views(durations):
        views.append(_read_view(first, read_frames))
        for copy in copies:
            if not np.array_equal(_read_view(copy, read_frames), views[-1]):
                raise InvalidSampleError(
                    f"{first.location} and {copy.location} name the same view but differ"
                )
    return np.stack(views)


def _read_view(view: View, read_frames: FrameReader) -> Pixels:
    try:
        frames = read_frames(view.location)
        if len(frames) != view.n_frames:
            raise InvalidSampleError(f"{len(frames)} frames instead of {view.n_frames}")
        if frames[view.frame].std(dtype=np.float32) < _BLANK_MAX_STD:
            raise InvalidSampleError("blank")
    except InvalidSampleError as error:
        raise InvalidSampleError(f"{Path(view.location).name}: {error}") from error
    return frames[view.frame]
