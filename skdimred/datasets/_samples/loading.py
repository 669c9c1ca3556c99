"""Dispatching a path to the reader for plots, arrays or feature tables."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from ..._io.tables import Table, convert_to_pandas, is_table_file, read_table
from ...signal._scan_directory import GLITCHES, is_scan_directory
from .. import _image_files
from .._columns import COLUMN_ALIASES, find_standard_columns, parse_metadata
from .._gravity_spy import hdf5
from .._gravity_spy.loading import check_durations, load_gravity_spy
from .._metadata import (
    LabelSource,
    Problem,
    SampleInfo,
    build_metadata,
    make_bunch,
    read_label_tables,
    report_label_column,
)
from .arrays import is_array_file, read_arrays
from .images import contains_plots, load_images
from .tables import read_features


def load_samples(
    path: Any,
    *,
    labels: LabelSource | Sequence[LabelSource] | None = None,
    own_labels: bool = True,
    durations: float | Sequence[float] | None = None,
    features: Sequence[str] | None = None,
    exclude_features: Sequence[str] | None = None,
    categorical_features: Sequence[str] | None = None,
    image_shape: Sequence[int] | None = None,
    out: str | PathLike[str] | None = None,
    verbose: bool = True,
) -> Bunch:
    """Load plots, images, arrays or a table of features, with their ids, classes and metadata.

    Parameters
    ----------
    path : path-like, or a pandas, polars, pyarrow or astropy table
        Anything that :func:`load_gravity_spy` reads; a directory of other images; a .npy file or
        Zarr array; a .npz file, HDF5 file or Zarr group with ``X`` and perhaps ``y``, ``id``,
        ``durations`` and metadata; or a CSV, Parquet or spreadsheet file. The samples of a .npy,
        HDF5 or Zarr file stay on disk.
    labels : path-like, data frame, dict or list of them, optional
        Tables of classes and metadata, joined by id. Samples without ids have their row numbers.
    own_labels : bool, default=True
        Whether to use the classes stored in ``path``. If False, only ``labels`` is used.
    durations : float or sequence of float, optional
        The views of each glitch to load, in seconds.
    features : sequence of str, optional
        The columns of a table to use. By default, the numeric ones, except ids, classes, row
        counters and GPS times. The others become metadata. The ``feature_names`` of one table
        select the same features from another.
    exclude_features : sequence of str, optional
        Columns of a table to keep as metadata instead of features.
    categorical_features : sequence of str, optional
        Columns of a table to add as features, with one indicator ``column=value`` per category.
    image_shape : tuple of (int, int, int), optional
        The channels (1 or 3), height and width to which images are converted. By default, their
        median size, at most 224 pixels a side. If given, plots are read as ordinary images too.
    out : path-like, optional
        A .npy file to hold the pixels of plots or images, so that they need not fit in memory.
    verbose : bool, default=True
        Whether to show a progress bar while reading plots or images.

    Returns
    -------
    Bunch
        As from :func:`load_gravity_spy`, with ``feature_names``. That is empty unless the samples
        come from a table, and ``durations`` is empty unless they are views of glitches.
        A missing feature value is NaN, and its column is listed in ``problems``. For ordinary
        images, ``image_shape`` is the value that converts other images in the same way.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skdimred.datasets import load_samples
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "triggers.csv")
    ...     _ = path.write_text("id;snr;label\\n007;7,5;Blip\\n008;12;\\n")
    ...     samples = load_samples(path)
    >>> samples.data.tolist(), samples.ids.tolist(), samples.target.tolist()
    ([[7.5], [12.0]], ['007', '008'], ['Blip', None])
    """
    if not isinstance(source := convert_to_pandas(path), pd.DataFrame):
        source = Path(path).expanduser()
        if not source.exists():
            raise FileNotFoundError(f"{source} does not exist.")
        if is_scan_directory(source):
            source /= GLITCHES
    requested = None if durations is None else check_durations(durations)
    column_options = list(map(_as_name_list, (features, exclude_features, categorical_features)))

    if isinstance(source, pd.DataFrame) or (is_table_file(source) and not source.is_dir()):
        table = read_table(source, known_names=COLUMN_ALIASES["id"] + COLUMN_ALIASES["label"])
        if requested or image_shape:
            raise ValueError(f"{table.name} is a table, so it has no views or images.")
        data, table, feature_names = read_features(table, *column_options)
        return Bunch(
            **_join_rows(data, table, (), labels, own_labels, drop_empty_rows=True),
            feature_names=feature_names,
        )
    if any(column_options):
        columns = ", ".join(name for names in column_options for name in names)
        raise ValueError(f"{source} is not a table with the columns {columns[:200]}.")

    suffix = source.suffix.lower() if source.is_file() else None
    if is_array_file(source):
        bunch = _join_rows(*read_arrays(source, requested), labels, own_labels)
    elif suffix not in {None, *_image_files.SUFFIXES, *hdf5.SUFFIXES}:
        raise ValueError(
            f"Cannot read {source.name}. Pass a directory of images (extract an archive first), a "
            ".h5, .npy, .npz, .csv, .parquet or spreadsheet file, or a Zarr directory."
        )
    elif requested or suffix in hdf5.SUFFIXES or (not image_shape and contains_plots(source)):
        bunch = load_gravity_spy(
            source,
            labels=labels,
            own_labels=own_labels,
            durations=requested,
            out=out,
            verbose=verbose,
        )
    else:
        bunch = load_images(
            source,
            read_label_tables(labels),
            own_labels=own_labels,
            image_shape=image_shape,
            out=None if out is None else Path(out).expanduser(),
            verbose=verbose,
        )
    return Bunch(**bunch, feature_names=[])


def _as_name_list(names: Any) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(map(str, names))


def _join_rows(
    data: Any,
    table: Table,
    durations: Sequence[float | None],
    labels: LabelSource | Sequence[LabelSource] | None,
    own_labels: bool,
    drop_empty_rows: bool = False,
) -> Bunch:
    """Combine ``data`` with ``table``, which has one row per sample, and with ``labels``."""
    embedded, label_tables = parse_metadata(table), read_label_tables(labels)
    problems = [(table.name, note) for note in table.notes]
    if "id" in embedded:
        ids = _check_ids(embedded.pop("id"), table)
    else:
        ids = list(map(str, range(len(data))))
        problems += _report_ambiguous_join(table, label_tables)
    if own_labels:
        problems += report_label_column(table)
    samples = [SampleInfo(sample_id, sample_id) for sample_id in ids]
    metadata, join_problems = build_metadata(
        samples, label_tables, own_labels=own_labels, embedded=embedded
    )
    failures = {}
    if drop_empty_rows and (is_empty := np.isnan(data).all(axis=1)).any():
        if is_empty.all():
            raise ValueError(f"In {table.name}, every feature value is missing.")
        for row in np.flatnonzero(is_empty):
            failures[ids[row]] = f"line {table.cells.index[row]} has no feature values"
        data = data[~is_empty]
    return make_bunch(data, ids, metadata, durations, failures, problems + join_problems)


def _report_ambiguous_join(table: Table, label_tables: Sequence[Table]) -> list[Problem]:
    """Report the columns that the label tables' ids could refer to, instead of row numbers."""
    row_numbers = list(map(str, range(len(table.cells))))
    return [
        (
            label_table.name,
            f"its ids are joined to row numbers, from 0, but also occur in the column {column!r} "
            f"of {table.name}. To join by that column, name it id",
        )
        for label_table in label_tables
        for label_ids in [set(label_table.cells[find_standard_columns(label_table)["id"]])]
        for column, cells in table.cells.items()
        if cells.is_unique and label_ids <= set(cells) and list(cells) != row_numbers
    ]


def _check_ids(ids: pd.Series, table: Table) -> list[str]:
    if (n_blank := ids.isna().sum()) > 0:
        raise ValueError(
            f"In {table.name}, {n_blank:,} of the {len(ids):,} rows have no id, "
            f"first line {ids.isna().idxmax()}."
        )
    if not ids.is_unique:
        repeated = ids[ids.duplicated()].iloc[0]
        raise ValueError(f"In {table.name}, several rows have the id {repeated!r}.")
    return list(ids)
