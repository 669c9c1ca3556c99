"""Samples as the rows of a table: selecting and encoding the feature columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._io.tables import Table, guess_number, is_missing, normalize_name
from ..._validation.labels import get_label_key
from .._columns import COLUMN_ALIASES, find_standard_columns, find_time_columns, has_identifiers

MAX_CATEGORIES = 100

_COUNTER_NAME_PATTERN = re.compile(
    r"(row)?(index|idx|row|no|nr|num|rownumber)|level0|unnamed\d+|indexlevel\d|"
)
_UNNAMED_PATTERN = re.compile(r"column \d+|Unnamed: \d+")
_ID_NAME_PATTERN = re.compile(r".*([ _][iI][dD]|[a-z]I[dD])")
_QUANTITY_PATTERN = re.compile(r"[$£€<>~]? ?[-+]?\d[\d.,]* ?[^\d\s]{0,5}")
# With fewer rows, measurements often form such a sequence by chance.
_MIN_CONSECUTIVE_ROWS = 5
_MIN_MONOTONIC_ROWS = 20


def read_features(
    table: Table, features: Sequence[str], excluded: Sequence[str], categorical: Sequence[str]
) -> tuple[NDArray[np.float64], Table, list[str]]:
    """Return the feature matrix, a table of the other columns, and the feature names.

    A feature named ``column=value`` is 1 where ``column`` has that value, and otherwise 0.
    """
    categorical = [_get_column(table, name) for name in categorical]
    ignored = [*categorical, *(_get_column(table, name) for name in excluded)]
    notes: list[str] = []
    requested = features or _find_feature_columns(table, ignored, notes)
    specs = [
        _parse_feature(table, name)
        for name in requested
        if table.find_column([name]) not in ignored
    ]
    for column in dict.fromkeys(categorical):
        specs += [(column, value) for value in _list_categories(table, column)]
    if not specs:
        raise ValueError(
            f"{table.name} has no column of numbers to use as a feature. "
            f"Its columns are: {', '.join(table.cells)[:200]}. {'. '.join(notes)[:500]}".strip()
        )

    data = _encode_features(table, specs, notes)
    metadata = table.cells.drop(columns=[column for column, value in specs if value is None])
    names = [column if value is None else f"{column}={value}" for column, value in specs]
    return data, replace(table, cells=metadata, notes=(*table.notes, *notes)), names


def _get_column(table: Table, name: str) -> str:
    if (column := table.find_column([name])) is None:
        raise ValueError(
            f"{table.name} has no column {name!r}. It has: {', '.join(table.cells)[:200]}."
        )
    return column


def _parse_feature(table: Table, name: str) -> tuple[str, str | None]:
    """Return the column that ``name`` refers to and, for an indicator, its category."""
    if name not in table.cells:
        for match in re.finditer("=", name):
            if table.find_column([name[: match.start()]]):
                return _get_column(table, name[: match.start()]), name[match.end() :]
    column = _get_column(table, name)
    if not table.is_numeric(column) and (values := _drop_missing(table.cells[column])).size:
        raise ValueError(
            f"In {table.name}, the feature {column!r} contains text, such as {values.iloc[0]!r}. "
            "To use its categories, name it in categorical_features or --categorical-feature."
        )
    return column, None


def _drop_missing(cells: pd.Series) -> pd.Series:
    return cells[~np.fromiter(map(is_missing, cells.to_numpy()), bool)]


def _list_categories(table: Table, column: str) -> list[str]:
    if column in map(find_standard_columns(table).get, ("id", "label")):
        raise ValueError(f"In {table.name}, {column!r} has the ids or classes, not a feature.")
    values = _drop_missing(table.cells[column])
    if not 0 < values.nunique() <= min(MAX_CATEGORIES, len(values) - 1):
        raise ValueError(
            f"In {table.name}, {column!r} has {values.nunique():,} distinct values in "
            f"{len(values):,} cells. A categorical feature repeats 1 to {MAX_CATEGORIES} values."
        )
    return sorted(set(map(get_label_key, values.unique())))


def _encode_features(
    table: Table, specs: Sequence[tuple[str, str | None]], notes: list[str]
) -> NDArray[np.float64]:
    """Return the values of ``specs``, and append missing and unknown values to ``notes``."""
    data = np.empty((len(table.cells), len(specs)))
    is_number = [value is None for _, value in specs]
    data[:, is_number] = table.parse_numbers([column for column, value in specs if value is None])
    for row, index in np.argwhere(np.isinf(data) & is_number)[:1].tolist():
        line, column = table.cells.index[row], specs[index][0]
        raise ValueError(f"In {table.name}, {column!r} is infinite on line {line}.")

    indices_by_column: dict[str, list[int]] = {}
    for index, (column, _) in enumerate(specs):
        indices_by_column.setdefault(column, []).append(index)
    for column, indices in indices_by_column.items():
        if categories := {specs[i][1]: i for i in indices if not is_number[i]}:
            values = _drop_missing(table.cells[column]).map(get_label_key)
            for category, index in categories.items():
                data[:, index] = (values == category).astype(float).reindex(table.cells.index)
            if len(unknown := values[~values.isin(list(categories))]):
                notes.append(
                    f"{column!r} has a category that is not a feature in {len(unknown):,} rows, "
                    f"first {unknown.iloc[0]!r} on line {unknown.index[0]}"
                )
        if len(lines := table.cells.index[np.isnan(data[:, indices[0]])]):
            notes.append(
                f"{column!r} is missing (NaN) in {len(lines):,} rows, first on line {lines[0]}"
            )
    return data


def _find_feature_columns(table: Table, ignored: Sequence[str], notes: list[str]) -> list[str]:
    """Return the columns of measurements, and append the uncertain exclusions to ``notes``."""
    times = find_time_columns(table)
    excluded: set[str | None] = {*ignored, *find_standard_columns(table).values(), *times}
    excluded |= {table.find_column([name]) for name in chain(*COLUMN_ALIASES.values())}
    excluded |= {table.find_column([f"{column}_ns"]) for column in times}
    if table.has_header and _UNNAMED_PATTERN.fullmatch(first := table.cells.columns[0]):
        excluded.add(first)  # The index that pandas and R write.

    features = []
    for column in table.cells:
        if column in excluded or _ID_NAME_PATTERN.fullmatch(column):
            continue
        is_numeric, cells = table.is_numeric(column), table.cells[column]
        if is_numeric and any(guess_number(cell) % 1 > 0 for cell in cells):
            features.append(column)
            continue
        values, reason = _drop_missing(cells), None
        if not is_numeric:
            reason = _explain_text_column(values)
        elif has_identifiers(values):
            reason = "it contains zero-padded or very long integers, like ids"
        elif _COUNTER_NAME_PATTERN.fullmatch(normalize_name(column)):
            reason = None if values.is_unique else "its name suggests a row number"
        elif _is_counter(values.map(guess_number).to_numpy()):
            reason = "it is a running number"
        else:
            features.append(column)
        if reason:
            notes.append(f"column {column!r} is metadata, not a feature: {reason}")
    return features


def _explain_text_column(values: pd.Series) -> str | None:
    """Return why a text column that could be meant as a feature is not one, or else None."""
    if 2 * sum(map(bool, map(_QUANTITY_PATTERN.fullmatch, values[:1000]))) > len(values[:1000]):
        return f"{values.iloc[0]!r} is not a number. Remove any unit"
    if 1 < values.nunique() <= min(MAX_CATEGORIES, len(values) / 2):
        return (
            "it is text. To use it, name it in categorical_features or --categorical-feature, or "
            "rename it to label"
        )
    return None


def _is_counter(values: NDArray[np.float64]) -> bool:
    """Return whether integers count the rows, perhaps after filtering, shuffling or joining."""
    steps = np.diff(values)
    if len(values) < _MIN_MONOTONIC_ROWS:
        return len(values) >= _MIN_CONSECUTIVE_ROWS and set(steps) in ({1}, {-1})
    is_monotonic = max(np.mean(steps > 0), np.mean(steps < 0)) >= 0.9
    is_dense_unique = len(np.unique(values)) == len(values) > np.ptp(values) / 2
    return bool(is_monotonic or is_dense_unique)
