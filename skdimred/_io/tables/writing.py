"""Writing CSV files that are safe to open in a spreadsheet."""

import re
from os import PathLike
from typing import Any

import pandas as pd

from ..files import atomic_path

# Text that a spreadsheet would evaluate or convert. It is written with an apostrophe prefix, which
# read_table removes. The pattern is equivalent in JavaScript, with the flag "i".
NEEDS_ESCAPE_PATTERN = re.compile(
    r"^['\s]*(?:"
    r"[-+=@]"  # A formula.
    r"|(?!(?:0|[1-9]\d{0,10})$)"  # Short integers are preserved,
    r"[$(.,]?\d[-\d\s.,:/%)]*(?:e[-+]?\d+|[ap]m)?$"  # unlike other numbers, dates and times.
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)[-/ ]?\d{1,4}$"
    r"|(?:true|false)$"
    r")",
    re.IGNORECASE,
)


def write_table(frame: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a CSV file atomically, escaping text that a spreadsheet would evaluate or convert.

    Parameters
    ----------
    frame : DataFrame
        The table. Its index is not written.
    path : path-like
        The file to write or replace.
    """
    escaped = frame.rename(columns=escape_cell)
    for column in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[column] = escaped[column].astype(object).map(escape_cell)
    with atomic_path(path) as temporary_path:
        # Without the byte-order mark, Excel assumes the system's legacy encoding.
        escaped.to_csv(temporary_path, index=False, encoding="utf-8-sig")


def escape_cell(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate or convert.

    Examples
    --------
    >>> print(*map(escape_cell, ["Blip", "1080Lines", "42", "0042", "12e45", "=cmd"]))
    Blip 1080Lines 42 '0042 '12e45 '=cmd
    """
    return f"'{cell}" if isinstance(cell, str) and NEEDS_ESCAPE_PATTERN.match(cell) else cell


def unescape_cell(text: str) -> str:
    """Undo `escape_cell`."""
    return text[1:] if text.startswith("'") and NEEDS_ESCAPE_PATTERN.match(text) else text
