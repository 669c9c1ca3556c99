"""Finding and parsing the id, label, detector, time and split columns of a table."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._io.tables import Table, is_missing, normalize_name
from .._validation.labels import encode_labels, get_label_key

# The accepted names of each standard column, in order of precedence.
COLUMN_ALIASES = {
    "id": ("gravityspy_id", "id", "glitch_id", "unique_id", "sample_id"),
    "label": ("label", "class", "class_name", "target", "ml_label"),
    "detector": ("detector", "ifo"),
    "gps_time": ("gps_time", "event_time", "peak_gps", "gps"),
    "split": ("split", "sample_type"),
}
# These names are aliases of gps_time only if the values are in _GPS_RANGE.
_GENERIC_TIME_ALIASES = ("peak_time", "time")
_TIME_NAME_PATTERN = re.compile(r".*(time|gps).*|t0?|t?(start|end|stop|peak)")
_IDENTIFIER_PATTERN = re.compile(r"0\d+|-?\d{16,}")
_INTEGER_PATTERN = re.compile(r"-?\d+(\.0+)?")
_GPS_RANGE = (7e8, 2e9)  # The years 2002 to 2043.


def parse_metadata(table: Table) -> pd.DataFrame:
    """Return ``table`` with standard column names, parsed numbers, and NaN for empty cells."""
    standard_names = {column: name for name, column in find_standard_columns(table).items()}
    columns = {}
    for column, cells in table.cells.items():
        # A table may have both 'gravityspy_id' and a row number called 'id'.
        name = standard_names.get(column, f"table_{column}" if column in COLUMN_ALIASES else column)
        columns[name] = cells.mask(cells == "")
        if name == "label":
            columns[name] = pd.Series(encode_labels(cells).names, cells.index, object)
        elif name == "detector":
            columns[name] = cells.str.upper().mask(cells == "")
        elif name == "gps_time":
            columns[name] = _parse_gps_times(table, column)
        elif (
            name not in COLUMN_ALIASES
            and not name.lower().endswith("id")
            and _is_plain_number_column(cells)
        ):
            with suppress(ValueError):  # A text column stays text.
                columns[name] = table.parse_numbers([column])[:, 0]
    return pd.DataFrame(columns, index=table.cells.index)


def has_identifiers(cells: Iterable[str]) -> bool:
    """Return whether any cell is an integer that a float would alter: zero-padded or too long."""
    return any(map(_IDENTIFIER_PATTERN.fullmatch, cells))


def _is_plain_number_column(cells: pd.Series) -> bool:
    """Return whether parsing ``cells`` as numbers would preserve what they display."""
    return not has_identifiers(cells) and not any(cell.endswith(("%", "e", "E")) for cell in cells)


def _parse_gps_times(table: Table, column: str) -> NDArray[np.float64]:
    times = table.parse_numbers([column])[:, 0]
    for line, text in table.cells.loc[times > 1e10, column].items():
        raise ValueError(f"In {table.name}, {text} (line {line}) is not a GPS time in seconds.")
    if nanoseconds := table.find_column([f"{column}_ns"]):
        times += np.nan_to_num(table.parse_numbers([nanoseconds])[:, 0]) / 1e9 * (times % 1 == 0)
    return times


def find_time_columns(table: Table) -> list[str]:
    """Return the columns whose name suggests a time and whose values are mostly GPS times."""
    columns = []
    for column in table.cells:
        if _TIME_NAME_PATTERN.fullmatch(normalize_name(column)):
            with suppress(ValueError):  # A text column.
                if pd.Series(table.parse_numbers([column])[:, 0]).between(*_GPS_RANGE).mean() > 0.5:
                    columns.append(column)
    return columns


def find_standard_columns(table: Table) -> dict[str, str]:
    """Map each standard name to the first of its aliases in ``table`` that is not empty."""
    standard_columns = {}
    for name, aliases in COLUMN_ALIASES.items():
        columns = [column for alias in aliases if (column := table.find_column([alias]))]
        if name == "gps_time":
            times = find_time_columns(table)
            generic = (table.find_column([alias]) for alias in _GENERIC_TIME_ALIASES)
            columns += [column for column in generic if column and column in times]
        if name == "label" and not columns:
            columns = _infer_label_columns(table)
        if columns:
            standard_columns[name] = next((c for c in columns if any(table.cells[c])), columns[0])
    return standard_columns


def _infer_label_columns(table: Table) -> list[str]:
    """Return the label column of a table that does not name one, if it follows a convention."""
    if not table.has_header:  # The only column of repeated text, as in the UCI data sets.
        texts = [column for column in table.cells if not table.is_numeric(column)]
        columns = [column for column in texts if not table.cells[column].is_unique]
        return columns if len(columns) == 1 else []
    if not (column := table.find_column(["y"])):
        return []
    # As in an array file, unless y is a coordinate or a continuous target.
    is_integer = all(is_missing(c) or _INTEGER_PATTERN.fullmatch(c) for c in table.cells[column])
    is_label = not table.is_numeric(column) or (is_integer and not table.find_column(["x"]))
    return [column] if is_label else []


def merge_class_variants(
    labels: Iterable[str | None], problems: list[tuple[str, str]]
) -> pd.Series:
    """Replace labels with equal `normalize_class_name` by their most frequent variant.

    Each merged group is appended to ``problems``.
    """
    names = encode_labels(list(labels)).names
    groups = defaultdict(list)
    for name, _ in Counter(filter(None, names)).most_common():
        groups[normalize_class_name(name)].append(name)
    for canonical, *variants in groups.values():
        if variants:
            listed = ", ".join(map(repr, variants))
            problems.append(
                (canonical, f"this class includes {listed}. If they differ, rename one")
            )
    replacements = {name: variants[0] for variants in groups.values() for name in variants}
    return pd.Series([replacements.get(name) for name in names], dtype=object)


def normalize_class_name(name: str) -> str:
    """Return a key that is equal for 'Koi_Fish', 'koi fish' and 'Koi Fish.', or '1' and '1.0'."""
    name = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).casefold().rstrip(" .,;")
    return get_label_key(name)
