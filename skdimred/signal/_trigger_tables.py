"""Reading trigger tables: delimited text, spreadsheets and Omicron's formats."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from .._io.tables import normalize_name, read_table
from .._utils.optional_imports import import_optional
from ._files import HDF5_SUFFIXES, Paths, expand_paths, find_detector
from ._qscan import check_times
from ._search import TRIGGER_DTYPE, cluster_triggers

_XML_SUFFIXES = (".xml", ".xml.gz")
_SUFFIXES = (*HDF5_SUFFIXES, *_XML_SUFFIXES, ".root", ".csv", ".tsv", ".txt")
_OMICRON_PRINT_TITLES = (b"# raw triggers", b"# time-clustered triggers")

# The accepted names of each column, in order of precedence, besides its own.
_NUMBER_ALIASES = {
    "gps_time": ("event_time", "peak_gps", "gps", "peak_time", "peak time [GPS]", "time"),
    "start_time": ("tstart", "starting time [GPS]"),
    "end_time": ("tend", "ending time [GPS]"),
    "peak_frequency": ("peak frequency [Hz]", "frequency", "central_freq"),
    "q": ("q_value",),
    "snr": (),
}
_TEXT_ALIASES = {"id": ("gravityspy_id", "id"), "detector": ("detector", "ifo")}


def list_trigger_files(triggers: pd.DataFrame | Paths | None) -> list[Path]:
    """Return the files that the ``triggers`` parameter names."""
    if triggers is None or isinstance(triggers, pd.DataFrame):
        return []
    if not (paths := expand_paths(triggers, _SUFFIXES)):
        raise ValueError("triggers must list at least one table, or be None to search the strain.")
    return paths


def read_triggers(
    sources: Sequence[Path | pd.DataFrame], detectors: Sequence[str], min_snr: float | None
) -> pd.DataFrame:
    """Return the triggers with ``id``, ``detector`` and the fields of `TRIGGER_DTYPE`.

    Omicron's files with ``tstart`` and ``tend`` list single tiles. Those rows are clustered.
    """
    triggers = pd.concat([_read_one(s, detectors, min_snr) for s in sources], ignore_index=True)
    is_complete = triggers[["start_time", "end_time", "snr"]].notna().all(axis=1)
    is_tile = triggers.pop("is_tile") & is_complete & triggers["id"].isna()
    clusters = [
        pd.DataFrame(cluster_triggers(tiles[list(_NUMBER_ALIASES)].to_records(index=False))).assign(
            detector=detector
        )
        for detector, tiles in triggers[is_tile].groupby("detector")
    ]
    return pd.concat([triggers[~is_tile], *clusters], ignore_index=True)


def _read_one(
    source: Path | pd.DataFrame, detectors: Sequence[str], min_snr: float | None
) -> pd.DataFrame:
    name = source.name if isinstance(source, Path) else "triggers"
    table = _read_file(source) if isinstance(source, Path) else source.reset_index(drop=True)
    columns = {normalize_name(str(column)): table[column] for column in table}

    def get_column(*aliases: str) -> Any:
        return next((columns[key] for key in map(normalize_name, aliases) if key in columns), None)

    triggers = pd.DataFrame(np.full(len(table), np.nan, TRIGGER_DTYPE))
    if get_column("gps_time", *_NUMBER_ALIASES["gps_time"]) is None:
        raise ValueError(f"{name} needs a column named gps_time, event_time, peak_time or time.")
    for key, aliases in _NUMBER_ALIASES.items():
        if (values := get_column(key, *aliases)) is None:
            continue
        try:
            triggers[key] = check_times(values) if key == "gps_time" else values.astype(float)
        except ValueError as error:
            raise ValueError(f"In {name}, column {values.name!r}: {error}") from error
        if (nanoseconds := get_column(f"{values.name}_ns")) is not None:
            triggers[key] += nanoseconds.astype(float).fillna(0) / 1e9 * (triggers[key] % 1 == 0)
    for key, aliases in _TEXT_ALIASES.items():
        triggers[key] = pd.Series(get_column(*aliases), triggers.index, "str").replace("", None)
    triggers["is_tile"] = get_column(*_NUMBER_ALIASES["start_time"]) is not None

    default = find_detector(name) or (detectors[0] if len(detectors) == 1 else None)
    if not default and triggers["detector"].isna().any():
        raise ValueError(
            f"{name} needs a detector or ifo for each row, "
            f"since the strain is from {' and '.join(detectors)}."
        )
    spellings = {detector.upper(): detector for detector in detectors}
    triggers["detector"] = triggers["detector"].fillna(default or "").str.upper().replace(spellings)
    if min_snr is None:
        return triggers
    if get_column("snr") is None:
        raise ValueError(f"{name} has no snr column to compare with the threshold {min_snr:g}.")
    return triggers[triggers["snr"] >= min_snr]


def _read_file(path: Path) -> pd.DataFrame:
    name = path.name.lower()
    if name.endswith(HDF5_SUFFIXES):
        return _read_hdf5(path)
    if name.endswith(".root"):
        return _read_event_table(path, "uproot", format="root.omicron")
    if name.endswith(_XML_SUFFIXES):
        frame = _read_event_table(path, "igwn_ligolw", format="ligolw", tablename="sngl_burst")
        if {"start_time", "start_time_ns", "duration"} <= set(frame):
            frame["end_time"] = (
                frame["start_time"] + frame["start_time_ns"] / 1e9 + frame["duration"]
            )
        return frame
    with path.open("rb") as file:
        if (title := file.readline(100)).startswith(_OMICRON_PRINT_TITLES):
            # omicron-print names one column on each comment line after the title.
            names = [line[1:].strip().decode() for line in file if line.startswith(b"#")]
            frame = pd.read_csv(path, sep=r"\s+", comment="#", names=names, index_col=False)
            if b"raw" in title and "starting time [GPS]" not in frame:
                frame["tstart"] = frame["tend"] = frame.get("peak time [GPS]")
            return frame
    table = read_table(path, key=["gps_time", *_NUMBER_ALIASES["gps_time"]])
    frame = table.cells.reset_index(drop=True)
    for key, aliases in _NUMBER_ALIASES.items():
        if column := table.find_column([key, *aliases]):
            for numeric in filter(None, [column, table.find_column([f"{column}_ns"])]):
                frame[numeric] = table.parse_numbers([numeric])[:, 0]
    return frame


def _read_hdf5(path: Path) -> pd.DataFrame:
    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not an HDF5 file.")
    with h5py.File(path, "r") as file:
        dataset = file.get("triggers")
        if not isinstance(dataset, h5py.Dataset) or not dataset.dtype.names:
            raise ValueError(f"{path} has no table named 'triggers', as Omicron writes.")
        rows = dataset[()]
    return pd.DataFrame(rows.astype(rows.dtype.newbyteorder("=")))


def _read_event_table(path: Path, backend: str, **options: str) -> pd.DataFrame:
    import_optional(backend, "gwpy")
    event_table = import_optional("gwpy.table", "gwpy").EventTable
    try:
        return event_table.read(str(path), **options).to_pandas()
    except Exception as error:  # uproot and the XML parser raise many exception types.
        raise ValueError(f"Cannot read Omicron triggers from {path}: {error}") from error
