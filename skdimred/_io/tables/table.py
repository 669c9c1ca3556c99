"""A table of strings, and number parsing."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MISSING_VALUES = frozenset(
    {"", "nan", "na", "n/a", "#n/a", "none", "null", "<na>", "?", "-", "--"}
)
_PLAIN_NUMBERS_PATTERN = re.compile(r"[-+.0-9eE]*")
_BOOLEANS = {"true": 1.0, "false": 0.0}


class _NumberFormat:
    """A decimal separator, and the thousands separators that can accompany it."""

    def __init__(self, decimal: str, grouping: str) -> None:
        grouping += "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
        integer_part = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+"
        sign = "[-+\N{MINUS SIGN}]?"
        unsigned = rf"(?:(?:{integer_part})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e{sign}\d+)?"
        number = rf"{sign}(?:{unsigned}(?:\s?%)?|(?a:inf|infinity))"
        self.match = re.compile(rf"{number}|(?a:true|false)", re.IGNORECASE).fullmatch
        self._to_python = str.maketrans(decimal + "\N{MINUS SIGN}", ".-", grouping + "%")

    def find_mismatch(self, cells: Iterable[str]) -> str | None:
        return next((cell for cell in cells if not self.match(cell)), None)

    def parse(self, cell: str) -> float:
        if cell[-1] in "eE":
            return _BOOLEANS[cell.lower()]
        return float(cell.translate(self._to_python)) / (100 if cell[-1] == "%" else 1)


_NUMBER_FORMATS = {".": _NumberFormat(".", ","), ",": _NumberFormat(",", ".")}


@dataclass(frozen=True)
class Table:
    """A table whose cells are all still text.

    Attributes
    ----------
    name : str
        The name to use in messages.
    cells : DataFrame of str
        Indexed by line number in the file. An empty cell is ``""``.
    point_is_decimal : bool
        Whether the file format implies that the point in ``1.234`` is a decimal separator.
    has_header : bool
        Whether the source names its columns.
    notes : tuple of str
        The assumptions that were made in reading, for the caller to report.
    """

    name: str
    cells: pd.DataFrame
    point_is_decimal: bool = True
    has_header: bool = True
    notes: tuple[str, ...] = ()

    def find_column(self, names: Iterable[str]) -> str | None:
        """Return the column for the first of ``names`` that exists, ignoring case and spacing."""
        for name in names:
            if name in self.cells:  # An exact match first, since 'x+' and 'x-' normalise equally.
                return name
            if column := self._columns_by_normalized_name.get(normalize_name(name)):
                return column
        return None

    @cached_property
    def _columns_by_normalized_name(self) -> dict[str, str]:
        return {normalize_name(column): column for column in reversed(self.cells.columns)}

    def is_numeric(self, column: str) -> bool:
        """Return `is_numeric` of a column."""
        return is_numeric(self.cells[column])

    def parse_numbers(self, columns: Sequence[str]) -> NDArray[np.float64]:
        """Read columns as numbers, with NaN for missing values, 0.12 for 12% and 1 for True.

        Parameters
        ----------
        columns : sequence of str
            The columns to read. They must share one decimal mark.

        Returns
        -------
        ndarray of shape (n_rows, len(columns))

        Raises
        ------
        ValueError
            If a cell is not a number, or could be two different numbers.
        """
        cells = self.cells[list(columns)]
        texts = cells.to_numpy(dtype=object).ravel()
        if self.point_is_decimal and _PLAIN_NUMBERS_PATTERN.fullmatch("".join(texts)):
            with suppress(ValueError):  # The general path names the cell.
                return np.where(texts == "", "nan", texts).astype(float).reshape(cells.shape)
        codes, unique_values = pd.factorize(texts)
        is_present = np.array([not is_missing(text) for text in unique_values], dtype=bool)
        present = unique_values[is_present]
        number_format = self._infer_number_format(cells, present)
        values = np.full(len(unique_values), np.nan)
        values[is_present] = [number_format.parse(text) for text in present]
        return values[codes].reshape(cells.shape)

    def _infer_number_format(self, cells: pd.DataFrame, present: Collection[str]) -> _NumberFormat:
        """Return the number format that parses all of ``present`` unambiguously."""

        def format_cell(text: str) -> str:
            row, column = np.argwhere(cells.to_numpy(dtype=object) == text)[0]
            return f"{text!r} (line {cells.index[row]}, column {cells.columns[column]!r})"

        mismatches = {
            mark: number_format.find_mismatch(present)
            for mark, number_format in _NUMBER_FORMATS.items()
        }
        matching = [mark for mark, mismatch in mismatches.items() if mismatch is None]
        if not matching:
            for text in present:
                if not is_number(text):
                    raise ValueError(f"In {self.name}, {format_cell(text)} is not a number.")
            with_comma, with_point = (format_cell(text) for text in mismatches.values() if text)
            raise ValueError(
                f"{self.name} mixes decimal marks: {with_point} but {with_comma}. Use one of them."
            )
        if len(matching) == 2:
            for text in present:
                if "," in text or ("." in text and not self.point_is_decimal):
                    raise ValueError(
                        f"In {self.name}, {format_cell(text)} could be "
                        f"{_NUMBER_FORMATS['.'].parse(text):g} or "
                        f"{_NUMBER_FORMATS[','].parse(text):g}. "
                        "Save the numbers with no thousands "
                        "marks and a fourth decimal place."
                    )
        return _NUMBER_FORMATS[matching[0]]


def is_missing(text: str) -> bool:
    """Return whether a cell is empty or a marker of a missing value."""
    return text.lower() in _MISSING_VALUES


def is_numeric(cells: Iterable[str]) -> bool:
    """Return whether at least half of the first 1,000 non-missing cells are numbers."""
    present = list(islice(filterfalse(is_missing, cells), 1000))
    return 2 * sum(map(is_number, present)) >= len(present) > 0


def guess_number(text: str) -> float:
    """Parse a cell in the first number format that matches it; return NaN if none does."""
    return next((f.parse(text) for f in _NUMBER_FORMATS.values() if f.match(text)), np.nan)


def is_number(text: str) -> bool:
    """Return whether a cell is a number in any format."""
    return any(number_format.match(text) for number_format in _NUMBER_FORMATS.values())


def normalize_name(name: str) -> str:
    """Return a column name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()
