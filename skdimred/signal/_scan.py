"""From strain files to triggers and their views."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import NDArray
from sklearn.utils import Bunch
from tqdm.auto import tqdm

from .._utils.sklearn_private import Interval, StrOptions, validate_params
from . import _scan_directory
from ._files import DEFAULT_FLAGS, Paths, Stream, index_file, list_strain_files, make_streams
from ._qscan import MARGIN_SECONDS, TIMES_PER_TASK, iter_views
from ._render import allocate_views
from ._search import STRIDE_SECONDS, TRIGGER_DTYPE, cluster_triggers, search_interval
from ._segments import is_near, merge_segments
from ._strain import Strain
from ._trigger_tables import list_trigger_files, read_triggers
from ._views import DURATIONS
from ._whiten import BLOCK_SECONDS, Normalisation

DEFAULT_SNR = 6.0

_MIN_SEARCH_SNR = 5  # At 4.5, Gaussian noise alone triggers about once a second.
_SEARCH_TASK_SECONDS = 8 * STRIDE_SECONDS
_MIN_PARALLEL_TASKS = 6  # Fewer take less time than processes take to start.
_COLUMNS = ["id", "detector", *(TRIGGER_DTYPE.names or ())]


@validate_params(
    {
        "out": [str, PathLike, None],
        "snr": [Interval(Real, 0, None, closed="left"), None],
        "normalisation": [StrOptions({"mean", "median"})],
        "overwrite": ["boolean"],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=True,
)
def scan_strain(
    strain: Paths,
    out: str | PathLike[str] | None = None,
    *,
    channel: str | Sequence[str] | None = None,
    triggers: pd.DataFrame | Paths | None = None,
    snr: float | None = None,
    require: str | Sequence[str] | None = None,
    normalisation: Normalisation = "mean",
    overwrite: bool = False,
    n_jobs: int | None = -1,
    verbose: bool = False,
) -> Bunch:
    """Find the triggers in strain files, and compute Gravity Spy's four views of each.

    A trigger is a cluster of Q-transform tiles with excess energy. The consecutive files of a
    detector are one series, of which only a few minutes are in memory at a time.

    Parameters
    ----------
    strain : path-like or list of path-like
        GWOSC HDF5, gwpy HDF5 or GWF files; directories of them; or .txt, .lst, .lcf or .cache
        files that list them. GWF files need the ``gwpy`` extra.
    out : path-like, optional
        A directory to write, which :func:`~skdimred.datasets.load_samples` and the command line
        read. Without it, the views are kept in memory.
    channel : str or list of str, optional
        The channel to read, one per detector. It is needed for files that have several.
    triggers : DataFrame, path-like or list of path-like, optional
        Tables to use instead of searching: text, spreadsheets, or Omicron's ROOT, HDF5 or XML.
    snr : float, optional
        The minimum SNR of a trigger. For the search it is at least 5, and 6 by default. A table is
        not filtered by default.
    require : str or list of str, optional
        The GWOSC flags that must pass. Data that fail a quality flag are a gap, and a trigger is
        skipped if its views overlap an injection. By default, those that a file has of ``DATA``,
        ``CBC_CAT1``, ``BURST_CAT1``, ``NO_CBC_HW_INJ``, ``NO_BURST_HW_INJ`` and
        ``NO_DETCHAR_HW_INJ``. Pass ``[]`` to ignore the masks.
    normalisation : {"mean", "median"}, default="mean"
        As in :func:`qscan`. It affects only the views.
    overwrite : bool, default=False
        Whether to replace a previous scan in ``out``.
    n_jobs : int or None, default=-1
        The number of processes, with -1 for every core. The result does not depend on it.
        Under joblib's Dask backend, the cluster searches and renders.
    verbose : bool, default=False
        Show progress bars.

    Returns
    -------
    glitches : Bunch
        Sorted by detector and time, with these attributes.

        data : uint8 array of shape (n_glitches, 4, 140, 170)
            The views, as from :func:`qscan`. With ``out`` it is an h5py dataset.
        ids : object ndarray of shape (n_glitches,)
            The table's ids, or else the detector and time, such as ``H1_1126259462.421``.
        metadata : DataFrame
            ``detector``, ``gps_time``, ``start_time``, ``end_time``, ``peak_frequency``, ``q`` and
            ``snr``. Those that a table lacks are NaN.
        durations : tuple of float
            The seconds that each view spans.
        skipped : DataFrame
            The triggers without views: ``id``, the same columns, and ``reason``.
        searched : DataFrame
            The ``detector``, ``start_time`` and ``end_time`` of each segment that was searched.

    Examples
    --------
    >>> import h5py, numpy as np, tempfile
    >>> from skdimred.signal import scan_strain
    >>> strain = np.random.default_rng(0).normal(size=16 * 1024)
    >>> strain[[2 * 1024, 8 * 1024]] += 30
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with h5py.File(f"{directory}/H-H1_STRAIN-1000-16.hdf5", "w") as file:
    ...         file["strain/Strain"] = strain
    ...         file["strain/Strain"].attrs.update(Xstart=1000, Xspacing=1 / 1024)
    ...     glitches = scan_strain(directory)
    >>> glitches.ids.tolist(), glitches.data.shape
    (['H1_1008.000'], (1, 4, 140, 170))
    >>> glitches.skipped[["id", "reason"]].values.tolist()
    [['H1_1002.000', 'edge']]
    """
    if triggers is None and snr is not None and snr < _MIN_SEARCH_SNR:
        raise ValueError(
            f"snr must be at least {_MIN_SEARCH_SNR} for the search, not {snr:g}: "
            "below that, noise triggers merge with each other."
        )
    paths, table_paths = list_strain_files(strain), list_trigger_files(triggers)
    directory = None if out is None else Path(out).expanduser().resolve()
    flags = DEFAULT_FLAGS if require is None else [flag.upper() for flag in _to_list(require)]
    runner = _TaskRunner(n_jobs, verbose)
    with ExitStack() as stack:
        staged = directory and stack.enter_context(
            _scan_directory.stage_scan(directory, overwrite=overwrite, inputs=paths + table_paths)
        )
        scratch = Path(stack.enter_context(TemporaryDirectory(dir=staged and staged.parent)))
        streams = _open_streams(paths, _to_list(channel), flags, scratch, runner)
        if require is not None:
            _check_flags(streams, flags)

        if triggers is None:
            table, searched = _search_streams(streams, snr or DEFAULT_SNR, runner)
        else:
            sources = [triggers] if isinstance(triggers, pd.DataFrame) else table_paths
            table = read_triggers(sources, [stream.detector for stream in streams], snr)
            searched = pd.DataFrame(columns=["detector", "start_time", "end_time"])
        table = _assign_ids(table)
        table["reason"] = _find_skip_reasons(table, streams, flags)

        max_rows = int(table["reason"].isna().sum())
        with (
            _scan_directory.create_glitch_file(staged, max_rows)
            if staged
            else nullcontext(allocate_views(max_rows))
        ) as data:
            table["reason"] = _render_triggers(table, streams, normalisation, data, runner)
            kept = table.loc[table["reason"].isna(), _COLUMNS].reset_index(drop=True)
            if staged:
                _scan_directory.finish_glitch_file(data, kept)
        result = Bunch(
            ids=kept["id"].to_numpy(dtype=object),
            metadata=kept.drop(columns="id"),
            durations=DURATIONS,
            skipped=table.dropna(subset="reason").reset_index(drop=True),
            searched=searched,
        )
        if staged:
            _scan_directory.write_tables(staged, kept, result)
    if directory:
        return Bunch(data=h5py.File(directory / _scan_directory.GLITCHES, "r")["X"], **result)
    return Bunch(data=data[: len(kept)], **result)


@dataclass(frozen=True)
class _TaskRunner:
    """Runs a function on argument tuples in parallel, and yields the results in order."""

    n_jobs: int | None
    verbose: bool

    def run(self, function: Callable, tasks: Sequence[tuple], title: str) -> Iterator[Any]:
        n_jobs = self.n_jobs if len(tasks) >= _MIN_PARALLEL_TASKS else 1
        # joblib scatters unbound arguments to a Dask worker, and cannot recover them if it dies.
        jobs = (delayed(partial(function, *arguments))() for arguments in tasks)
        results = Parallel(n_jobs, return_as="generator")(jobs)
        yield from tqdm(results, title, len(tasks), disable=not self.verbose)


def _to_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _is_injection_flag(flag: str) -> bool:
    return flag.endswith("_INJ")


def _open_streams(
    paths: list[Path], channels: list[str], flags: Sequence[str], scratch: Path, runner: _TaskRunner
) -> list[Stream]:
    tasks = [(path, channels, scratch / f"{i}.h5") for i, path in enumerate(paths)]
    if not any(path.suffix.lower() == ".gwf" for path in paths):
        runner = _TaskRunner(1, runner.verbose)  # Only headers are read.
    files = [file for found in runner.run(index_file, tasks, "Opening") for file in found]
    found_names = {file.channel for file in files}
    for channel in channels:
        if found_names.isdisjoint([channel, channel.partition(":")[0]]):
            raise ValueError(f"None of the strain files has the channel {channel}.")
    return make_streams(files, [flag for flag in flags if not _is_injection_flag(flag)])


def _check_flags(streams: list[Stream], flags: Sequence[str]) -> None:
    for stream in streams:
        for file in stream.files:
            if missing := [flag for flag in flags if flag not in file.failed_segments]:
                raise ValueError(
                    f"The required flag {missing[0]} is not in the {stream.detector} file that "
                    f"starts at {file.start_time:.0f}. "
                    f"Its flags are: {', '.join(file.failed_segments) or 'none'}."
                )


def _select_strain(stream: Stream, start_time: float, end_time: float) -> Strain:
    """Return the strain of one task, which may read up to a block beyond either time."""
    return stream.select_files(start_time - BLOCK_SECONDS, end_time + BLOCK_SECONDS).to_strain()


def _search_streams(
    streams: list[Stream], min_snr: float, runner: _TaskRunner
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the triggers and the searched segments of all detectors."""
    tables, searched = [], []
    for stream in streams:
        tasks = []
        for start_time, end_time in stream.get_coverage():
            for start in np.arange(start_time, end_time, _SEARCH_TASK_SECONDS):
                end = min(start + _SEARCH_TASK_SECONDS, end_time)
                indices = stream.get_index(start), stream.get_index(end)
                tasks.append((_select_strain(stream, start, end), *indices, min_snr))
        results = list(runner.run(search_interval, tasks, f"Searching {stream.detector}"))
        triggers = np.concatenate([np.empty(0, TRIGGER_DTYPE), *(found for found, _ in results)])
        tables.append(pd.DataFrame(cluster_triggers(triggers)).assign(detector=stream.detector))
        segments = merge_segments([segment for _, segments in results for segment in segments])
        searched += [(stream.detector, *segment) for segment in segments.tolist()]
    return pd.concat(tables), pd.DataFrame(searched, columns=["detector", "start_time", "end_time"])


def _assign_ids(table: pd.DataFrame) -> pd.DataFrame:
    """Sort the triggers, and give those without an id one from their detector and time."""
    table = table.reindex(columns=_COLUMNS).sort_values(["detector", "gps_time"], ignore_index=True)
    table["id"] = [
        f"{detector}_{time:.3f}" if pd.isna(id) else id
        for id, detector, time in table[["id", "detector", "gps_time"]].itertuples(index=False)
    ]
    return table


def _find_skip_reasons(
    table: pd.DataFrame, streams: list[Stream], flags: Sequence[str]
) -> pd.Series:
    """Return why each trigger is skipped, or None, as far as the files' headers tell."""
    reasons = pd.Series("no strain", table.index, dtype=object)
    for stream in streams:
        is_selected = table["detector"] == stream.detector
        times, coverage = table.loc[is_selected, "gps_time"].to_numpy(), stream.get_coverage()
        edges = np.repeat(coverage.reshape(-1, 1), 2, axis=1)
        conditions = {
            "no strain": ~is_near(times, coverage, 1 / stream.sample_rate),
            "edge": is_near(times, edges, MARGIN_SECONDS),
        }
        for flag in flags:
            distance = max(DURATIONS) / 2 if _is_injection_flag(flag) else MARGIN_SECONDS
            conditions[f"fails {flag}"] = is_near(times, stream.get_failed_segments(flag), distance)
        reasons[is_selected] = np.select(
            list(conditions.values()), list(conditions), np.array(None)
        )
    is_duplicate = table["id"].where(reasons.isna()).duplicated() & reasons.isna()
    return reasons.mask(is_duplicate, "duplicate id")


def _render_triggers(
    table: pd.DataFrame,
    streams: list[Stream],
    normalisation: Normalisation,
    data: Any,
    runner: _TaskRunner,
) -> pd.Series:
    """Fill the first rows of ``data`` with views, and return the completed skip reasons."""
    reasons, tasks = table["reason"].copy(), []
    for stream in streams:
        times = table.loc[reasons.isna() & (table["detector"] == stream.detector), "gps_time"]
        for start in range(0, len(times), TIMES_PER_TASK):
            batch = times.iloc[start : start + TIMES_PER_TASK]
            tasks.append((_select_strain(stream, batch.min(), batch.max()), batch, normalisation))
    n_rows = 0
    for views, batch_reasons in runner.run(_render_batch, tasks, "Rendering"):
        data[n_rows : n_rows + len(views)] = views
        n_rows += len(views)
        reasons.loc[list(batch_reasons)] = list(batch_reasons.values())
    return reasons


def _render_batch(
    strain: Strain, times: pd.Series, normalisation: Normalisation
) -> tuple[NDArray[np.uint8], dict[int, str]]:
    """Return the views of the usable ``times``, and the others' skip reasons by index label."""
    views, reasons = allocate_views(len(times)), {}

    def record_reason(index: int, reason: str, _error: ValueError) -> None:
        reasons[times.index[index]] = reason

    for index, rendered in iter_views(strain, times.to_numpy(), normalisation, record_reason):
        views[index] = rendered
    return views[~times.index.isin(reasons)], reasons
