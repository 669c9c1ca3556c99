"""Locating the header among the rows of a file, and building a `Table` from the rows below it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest

import numpy as np
import pandas as pd

from .table import Table, guess_number, is_missing, is_number, is_numeric, normalize_name

type Rows = dict[int, list[str]]  # The cells on each line, by line number.

_NO_HEADER = 0
_N_INSPECTED_ROWS = 200
_SUMMARY_PATTERN = re.compile(
    r"((grand |sub-?)?totals?|sum|average|avg|mean|median|st(d|andard)?\.? ?dev(iation)?|std)[.:]?",
    re.IGNORECASE,
)


def contains_name(cells: Iterable[str], names: Iterable[str]) -> bool:
    """Return whether any cell equals one of ``names``, ignoring case and spacing."""
    return not set(map(normalize_name, names)).isdisjoint(map(normalize_name, cells))


def build_table(
    name: str,
    rows: Rows,
    key: Sequence[str],
    known_names: Sequence[str] = (),
    delimiter: str = ",",
    header_line: int | None = None,
) -> Table:
    """Split ``rows`` into a header and a body. See `read_table` for ``key`` and ``known_names``."""
    if not rows:
        raise ValueError(f"{name} is empty.")
    if delimiter != "," and _lacks_index_name(list(rows.values())):
        rows[min(rows)].insert(0, "")
    notes: list[str] = []
    if key:
        header_line = _find_header_by_key(name, rows, key)
    elif header_line is None:
        header_line, notes = _infer_header(name, rows, known_names)
    return Table(
        name,
        _build_frame(name, rows, header_line),
        point_is_decimal=delimiter != ";",
        has_header=header_line != _NO_HEADER,
        notes=tuple(notes),
    )


def _lacks_index_name(rows: list[list[str]]) -> bool:
    """Return whether the header omits the cell above the row names, as R's write.table does."""
    header, *body = rows
    return (
        {len(row) for row in body} == {len(header) + 1}
        and not any(map(is_number, header))
        and any(map(is_number, body[0]))
        and any(row[-1] for row in body)
        and len({row[0] for row in body}) == len(body)
    )


def _find_header_by_key(name: str, rows: Rows, key: Sequence[str]) -> int:
    for line, row in rows.items():
        if contains_name(row, key):
            return line
    raise ValueError(
        f"{name} needs a column named {' or '.join(map(repr, key))}. "
        f"Its first row is {', '.join(rows[min(rows)])[:200]!r}."
    )


def _infer_header(name: str, rows: Rows, known_names: Sequence[str]) -> tuple[int, list[str]]:
    """Return the header's line number, or `_NO_HEADER`, and a note if that choice is uncertain."""
    rows = dict(islice(rows.items(), _N_INSPECTED_ROWS))
    line = _find_first_full_line(rows)
    names = [cell for cell in rows[line] if not is_missing(cell)]
    numbers = list(filter(is_number, names))
    is_pandas_default = len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))
    if not numbers or is_pandas_default or contains_name(names, known_names):
        return line, []

    columns = list(zip_longest(*(row for i, row in rows.items() if i >= line), fillvalue=""))
    numeric_columns = [column for column in columns if is_numeric(column[1:])]
    if any(not is_missing(cell) and not is_number(cell) for cell, *_ in numeric_columns):
        return line, []
    if _is_axis(np.array([list(map(guess_number, column)) for column in numeric_columns]).T):
        return line, [f"line {line} is read as column names, since it differs from the rows below"]
    preceding = (row for i, row in rows.items() if i < line)
    if all(len(row) == len(rows[line]) and any(map(is_number, row)) for row in preceding):
        note = (
            f"line {min(rows)} is read as a sample. If it is a header, give its columns text names"
        )
        return _NO_HEADER, [] if numbers == names else [note]
    raise ValueError(
        f"In {name}, line {line} is the first full row, but it contains the number {numbers[0]}. "
        "Add a name for every column above it."
    )


def _find_first_full_line(rows: Rows) -> int:
    """Return the first line that fills the most of the columns that are usually filled."""
    is_filled = np.array(list(zip_longest(*rows.values(), fillvalue="")), dtype=object) != ""
    is_filled = is_filled[is_filled.mean(axis=1) >= 0.5]
    if len(is_filled) > 1:
        is_filled = is_filled[1:]  # pandas and R leave the index unnamed.
    return list(rows)[is_filled.sum(axis=0).argmax()]


def _is_axis(values: np.ndarray) -> bool:
    """Return whether row 0 is monotonic, like a wavelength axis, and unlike the other rows."""
    if (
        values.ndim < 2
        or values.shape[1] < 2
        or values[1:].size < (20 if values.shape[1] == 2 else 6)
    ):
        return False
    with np.errstate(all="ignore"):
        is_monotonic = np.abs(np.sign(np.diff(values)).sum(axis=1)) == values.shape[1] - 1
        low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
        is_outlier = np.maximum(values[0] - high, low - values[0]) > 10 * (high - low)
    # Eight unordered values are monotonic with probability 5e-5.
    is_only_monotonic_row = values.shape[1] >= 8 and is_monotonic.sum() == 1
    return bool(is_monotonic[0] and (is_outlier.all() or is_only_monotonic_row))


def _build_frame(name: str, rows: Rows, header_line: int) -> pd.DataFrame:
    body = {line: row for line, row in rows.items() if line > header_line}
    if not body:
        raise ValueError(f"{name} has column names but no rows.")
    header = rows.get(header_line) or [""] * len(body[min(body)])
    for line, row in body.items():
        if any(row[len(header) :]):
            raise ValueError(
                f"In {name}, line {line} has {len(row)} cells but there are {len(header)} columns. "
                "Quote any value that contains the delimiter."
            )
        row[:] = row[: len(header)] + [""] * (len(header) - len(row))
    _check_no_summary_rows(name, body)

    columns = [title or f"column {index}" for index, title in enumerate(header, start=1)]
    cells = pd.DataFrame(list(body.values()), index=list(body), columns=columns, dtype=object)
    if not (repeated := cells.columns[cells.columns.duplicated()]).empty:
        raise ValueError(f"{name} has two columns named {repeated[0]!r}.")
    is_used = [bool(title) or any(cells.iloc[:, index]) for index, title in enumerate(header)]
    return cells.loc[:, is_used]


def _check_no_summary_rows(name: str, body: Rows) -> None:
    first_cells = {line: next(filter(None, row), "") for line, row in body.items()}
    counts = Counter(first_cells.values())
    for line, cell in first_cells.items():
        # A repeated value is a category, such as the rating 'average'.
        if _SUMMARY_PATTERN.fullmatch(cell) and (counts[cell] == 1 or "total" in cell.lower()):
            raise ValueError(f"In {name}, line {line} ({cell!r}) is a summary row. Remove it.")
