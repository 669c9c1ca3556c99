"""Joining label tables to samples, and assembling a loader's result."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from .._io.tables import Table, convert_to_pandas, normalize_name, read_table
from ._columns import (
    COLUMN_ALIASES,
    find_standard_columns,
    merge_class_variants,
    normalize_class_name,
    parse_metadata,
)

type Problem = tuple[str, str]  # A sample id or table name, and a message.
type LabelSource = str | PathLike[str] | pd.DataFrame | pd.Series | Mapping[Any, Any]

_GPS_TIME_PATTERN = re.compile(r"([7-9]|1[0-9])[0-9]{8}(\.[0-9]+)?")  # The years 2002 to 2043.
_MAX_LISTED_PROBLEMS = 5


class GlitchDataWarning(UserWarning):
    """Some samples were skipped, or some labels are inconsistent."""


class SampleInfo(NamedTuple):
    """The identity of one sample, and the metadata that its path encodes."""

    id: str
    base_id: str  # The id without the prefix that makes it unique.
    detector: str | None = None
    split: str | None = None
    labels: Sequence[str] = ()  # The class of each directory that contains a copy of the sample.
    aliases: Sequence[str] = ()  # Other ids that a label table may use.


def read_label_tables(labels: LabelSource | Sequence[LabelSource] | None) -> list[Table]:
    """Read the ``labels`` parameter of a loader as a list of tables."""
    if labels is None:
        return []
    sources = labels if isinstance(labels, list | tuple) else [labels]
    return [read_table(_check_label_source(source), key=COLUMN_ALIASES["id"]) for source in sources]


def _check_label_source(source: Any) -> Path | pd.DataFrame:
    if isinstance(source := convert_to_pandas(source), pd.DataFrame):
        return source
    if isinstance(source, Mapping) and any(map(pd.api.types.is_list_like, source.values())):
        return pd.DataFrame(source)
    if isinstance(source, Mapping | pd.Series):
        return pd.DataFrame(source.items(), columns=["id", "label"])
    requirement = "labels must be a table's path, a data frame, or a dict from id to class"
    if not isinstance(source, str | PathLike):
        raise TypeError(f"{requirement}, not {type(source).__name__}.")
    if not (path := Path(source).expanduser()).exists():
        raise FileNotFoundError(f"{path} does not exist: {requirement}.")
    if path.suffix.lower() in (".npy", ".npz"):
        raise ValueError(
            f"{path.name} is not a table. Save the labels as a .csv file with the columns id and "
            "label, or as y in a .npz file that has the samples as X."
        )
    return path


def build_metadata(
    samples: Sequence[SampleInfo],
    tables: Sequence[Table],
    *,
    own_labels: bool,
    embedded: pd.DataFrame | None = None,
) -> tuple[pd.DataFrame, list[Problem]]:
    """Return one metadata row per sample, with a ``label`` column, and all inconsistencies.

    In increasing precedence, values come from ``samples``, from ``embedded`` (the other columns of
    the file that contains the samples), and from each of ``tables``.
    """
    classes = [_deduplicate_classes(sample.labels) for sample in samples]
    metadata = pd.DataFrame(
        {
            "label": [names[0] if len(names) == 1 else None for names in classes],
            "detector": [sample.detector for sample in samples],
            "gps_time": [parse_gps_time(sample.base_id) for sample in samples],
            "split": [sample.split for sample in samples],
        },
        dtype=object,
    )
    problems = [
        (sample.id, f"filed under {' and '.join(names)}, so it is loaded without a label")
        for sample, names in zip(samples, classes, strict=True)
        if len(names) > 1
    ]
    if embedded is not None:
        metadata[list(embedded)] = embedded.reset_index(drop=True)
    if not own_labels:
        metadata["label"], problems = None, []
    for table in tables:
        metadata = _join_table(metadata, samples, table, problems)
    has_labels = metadata["label"].notna().any()
    for table in tables:
        problems += [(table.name, note) for note in table.notes]
        problems += report_label_column(table) + _report_no_label_column(table, has_labels)
    metadata["label"] = merge_class_variants(metadata["label"], problems)
    numeric = metadata.infer_objects().select_dtypes("number").columns
    return metadata.astype(dict.fromkeys([*numeric, "gps_time"], float)), problems


def parse_gps_time(sample_id: str) -> float:
    """Return ``sample_id`` as a GPS time, or NaN if it is not one."""
    return float(sample_id if _GPS_TIME_PATTERN.fullmatch(sample_id) else "nan")


def report_label_column(table: Table) -> list[Problem]:
    """Return a problem if the label column is inferred, or replaces an empty preferred one."""
    preferred = table.find_column(COLUMN_ALIASES["label"])
    used = find_standard_columns(table).get("label")
    reason = f"its column {preferred!r} is empty" if preferred else "it has no column named label"
    message = f"{reason}, so the classes are read from {used!r}"
    return [] if preferred == used else [(table.name, message)]


def _report_no_label_column(table: Table, has_labels: bool) -> list[Problem]:
    """Return a problem if ``table`` lacks a label column, unless it only adds numeric metadata."""
    if "label" in (standard_columns := find_standard_columns(table)):
        return []
    candidates = [
        repr(column)
        for column in table.cells
        if column not in standard_columns.values()
        and (
            not table.is_numeric(column)
            or get_close_matches(normalize_name(column), COLUMN_ALIASES["label"], cutoff=0.75)
        )
    ]
    message = f"no column named {' or '.join(COLUMN_ALIASES['label'])}, so it gives no classes"
    if candidates:
        message += f". If they are in {' or '.join(candidates[:5])}, rename it"
    return [(table.name, message)] if candidates or not has_labels else []


def _deduplicate_classes(labels: Sequence[str]) -> list[str]:
    return list({normalize_class_name(label): label for label in sorted(labels)}.values())


def _join_table(
    metadata: pd.DataFrame, samples: Sequence[SampleInfo], table: Table, problems: list[Problem]
) -> pd.DataFrame:
    """Override ``metadata`` with the values of ``table``, and append its other columns."""
    rows = parse_metadata(table)
    if "label" in rows:
        rows["label"] = merge_class_variants(rows["label"], problems).set_axis(rows.index)
    sample_indices = _match_rows(rows, samples, problems)
    by_sample = rows.drop(columns="id").loc[sample_indices.index].groupby(sample_indices)

    has_conflict = by_sample.nunique() > 1
    for index, columns in has_conflict[has_conflict.any(axis=1)].iterrows():
        names = ", ".join(columns.index[columns])
        problems.append((samples[index].id, f"its rows disagree on {names}, so no value is used"))
    values = by_sample.first().mask(has_conflict).reindex(metadata.index)

    if "label" in values:
        pairs = pd.concat([metadata["label"], values["label"]], axis=1).dropna()
        problems += [
            (samples[index].id, f"filed under {previous}, but the table's {label} overrides it")
            for index, previous, label in pairs.itertuples()
            if normalize_class_name(previous) != normalize_class_name(label)
        ]
        is_blank = by_sample["label"].count().reindex(metadata.index) == 0
        if len(kept := metadata["label"][is_blank].dropna()):
            message = (
                f"no class for {len(kept):,} labelled samples, which keep theirs, such as "
                f"{samples[kept.index[0]].id}. To remove a label, load this table alone, with "
                "own_labels=False (--ignore-own-labels)"
            )
            problems.append((table.name, message))
    for column in values.columns.intersection(metadata.columns):
        has_value = values[column].notna()
        metadata[column] = metadata[column].astype(object).mask(has_value, values[column])
    return metadata.join(values.drop(columns=metadata.columns, errors="ignore"))


def _match_rows(
    rows: pd.DataFrame, samples: Sequence[SampleInfo], problems: list[Problem]
) -> pd.Series:
    """Map the line number of each row that matches exactly one sample to that sample's index."""
    indices_by_id = defaultdict(list)
    for index, sample in enumerate(samples):
        for alias in {
            sample.id,
            sample.base_id,
            f"{sample.detector}_{sample.base_id}",
            *sample.aliases,
        }:
            indices_by_id[alias.casefold()].append(index)

    sample_indices = {}
    keys = rows.reindex(columns=["id", "detector"]).astype(object).fillna("")
    row_ids = set(keys["id"])
    for line, row_id, detector in keys.itertuples():
        indices = [
            index
            for index in dict.fromkeys(indices_by_id.get(row_id.casefold(), []))
            if not detector or samples[index].detector in (None, detector)
        ]
        # Letter case is significant only where it distinguishes two samples or two rows.
        exact = [index for index in indices if row_id.endswith(samples[index].base_id)]
        indices = exact or [index for index in indices if samples[index].base_id not in row_ids]
        if len(indices) == 1:
            sample_indices[line] = indices[0]
        elif indices:
            matches = " or ".join(samples[index].id for index in indices)
            problems.append((row_id, f"line {line} of the table could mean {matches}"))
        else:
            problems.append((row_id, f"line {line} of the table matches no sample"))
    return pd.Series(sample_indices, dtype=int)


def make_bunch(
    data: NDArray,
    ids: Sequence[str],
    metadata: pd.DataFrame,
    durations: Sequence[float | None],
    failures: Mapping[str, str],
    problems: Sequence[Problem],
) -> Bunch:
    """Assemble a loader's result, with one warning if ``failures`` or ``problems`` is not empty.

    ``ids`` and ``metadata`` include the samples in ``failures``, and ``data`` does not.
    """
    is_loaded = np.array([sample_id not in failures for sample_id in ids])
    files = metadata["files"][~is_loaded] if "files" in metadata else [()] * len(failures)
    left_out = [(*failure, paths) for failure, paths in zip(failures.items(), files, strict=True)]
    metadata = metadata[is_loaded].reset_index(drop=True)
    problems = list(dict.fromkeys(problems))
    summaries = [
        format_problems(f"Left out, of {len(ids):,} samples (see .left_out)", [*failures.items()]),
        format_problems("Problems (see .problems)", problems),
    ]
    if any(summaries):
        message = "\n".join(filter(None, summaries))
        warnings.warn(message, GlitchDataWarning, skip_file_prefixes=(str(Path(__file__).parent),))
    return Bunch(
        data=data,
        target=metadata.pop("label").to_numpy(dtype=object, copy=True),
        ids=np.array(ids, dtype=object)[is_loaded],
        metadata=metadata,
        durations=tuple(np.nan if duration is None else duration for duration in durations),
        left_out=pd.DataFrame(left_out, columns=["id", "reason", "files"]),
        problems=pd.DataFrame(problems, columns=["id", "problem"]),
    )


def format_problems(title: str, problems: Sequence[Problem]) -> str:
    """Format the count and the first few of ``problems``; return "" if there are none."""
    if not problems:
        return ""
    lines = [f"{title}: {len(problems):,}", *map(": ".join, problems[:_MAX_LISTED_PROBLEMS])]
    if len(problems) > _MAX_LISTED_PROBLEMS:
        lines.append(f"and {len(problems) - _MAX_LISTED_PROBLEMS:,} more")
    return "\n  ".join(lines)
