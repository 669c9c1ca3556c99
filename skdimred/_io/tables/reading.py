"""Reading delimited text, spreadsheets, Parquet files and data frames as a `Table`."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import chardet
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from ..._utils.optional_imports import import_optional
from .frames import convert_to_pandas
from .header import Rows, build_table, contains_name
from .table import Table, is_number
from .writing import unescape_cell

MAX_BYTES = 10**9
MAX_SPREADSHEET_BYTES = 10**8
MAX_PARQUET_CELLS = 10**8

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat")
_SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
# Short files are often valid in many legacy encodings, so only Excel's are candidates.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_DELIMITERS = ",;\t|"
_SNIFF_LENGTH = 20_000
_DELIMITED_LINE = re.compile(rf"^(?!#).*[{_DELIMITERS}]", re.MULTILINE)
_COMMENT_MARK = re.compile(r"^# *", re.MULTILINE)  # NumPy writes one before the header.


def is_table_file(path: Path) -> bool:
    """Return whether the suffix of ``path`` is that of a format that `read_table` reads."""
    suffixes = _TEXT_SUFFIXES + _SPREADSHEET_SUFFIXES + _PARQUET_SUFFIXES
    return path.name.lower().endswith(suffixes) or _get_text_suffix(path) in _TEXT_SUFFIXES


def read_table(source: Any, *, key: Sequence[str] = (), known_names: Sequence[str] = ()) -> Table:
    """Read a table, with every cell as a string.

    Titles above the header, empty rows and columns, spaces around cells and the apostrophes that
    `write_table` adds are dropped. Unnamed columns are called ``column 1``, ``column 2``, ...

    Parameters
    ----------
    source : path-like, or a pandas, polars, pyarrow or astropy table
        A spreadsheet, a Parquet file, or text delimited by commas, semicolons, tabs or pipes (or
        spaces, in a .txt or .dat file). Text is UTF-8, UTF-16 or Windows-1252, and may be gzipped.
    key : sequence of str, optional
        The accepted names of one required column. The header is the first row with one of them.
    known_names : sequence of str, optional
        Without ``key``, names that identify a row as the header even if it contains numbers.

    Returns
    -------
    Table
    """
    if not isinstance(source, str | PathLike):
        return _read_frame("the table", convert_to_pandas(source), key)
    path = Path(source).expanduser()
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        return _read_frame(path.name, _read_parquet(path), key)
    if path.suffix.lower() in _SPREADSHEET_SUFFIXES:
        return _read_spreadsheet(path, key, known_names)
    text = _read_text(path)
    if _get_text_suffix(path) in (".txt", ".dat") and not _DELIMITED_LINE.search(
        text[:_SNIFF_LENGTH]
    ):
        text, delimiter = _COMMENT_MARK.sub("", text), " "
    else:
        delimiter = _detect_delimiter(text[:_SNIFF_LENGTH], key or known_names)
    rows = _collect_rows(_iter_records(path.name, text, delimiter))
    return build_table(path.name, rows, key, known_names, delimiter)


def _get_text_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"{path.name} is over the limit of {MAX_BYTES:,} bytes of text.")
        encoding = chardet.detect(content, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS)
        text = io.TextIOWrapper(io.BytesIO(content), encoding["encoding"] or "utf-8-sig").read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path.name} is truncated or is not a gzip file: {error}") from error
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not UTF-8, UTF-16 or Windows-1252 text. Save it as 'CSV UTF-8'."
        ) from error
    return text.replace("\0", "")  # Fixed-width exports pad with NUL.


def _detect_delimiter(text: str, column_names: Sequence[str]) -> str:
    """Sniff the delimiter, among those that isolate one of ``column_names`` if any does."""
    candidates = [
        delimiter
        for delimiter in _DELIMITERS
        if contains_name(re.split(f"[{delimiter}\n]", text), column_names)
    ]
    # The sniffer can mistake decimal commas for the delimiter, even where another one fits exactly.
    lines = text.splitlines()[: -1 if len(text) == _SNIFF_LENGTH else None]
    candidates = candidates or [
        delimiter
        for delimiter in _DELIMITERS.replace(",", "")
        for widths in [set(map(len, filter(None, csv.reader(lines, delimiter=delimiter))))]
        if len(widths) == 1 and widths != {1}
    ]
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv  # Slow to import, and seldom needed.

    dialect = clevercsv.Sniffer().sniff(text, delimiters=candidates or list(_DELIMITERS))
    return (dialect and dialect.delimiter) or ","


def _iter_records(name: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # Without strict, one unclosed quote absorbs every row after it.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"In {name}, check the quotes on line {line}: {error}.") from error


def _read_spreadsheet(path: Path, key: Sequence[str], known_names: Sequence[str]) -> Table:
    """Read the first sheet that has the ``key`` column or, without a key, two numeric rows."""
    if path.stat().st_size > MAX_SPREADSHEET_BYTES:
        raise ValueError(f"{path.name} is over the limit of {MAX_SPREADSHEET_BYTES:,} bytes.")
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
            sheets = {}
            for title in book.sheet_names:
                sheet = book.get_sheet_by_name(title, load_merged_cells=False)
                sheets[title] = _collect_rows(enumerate(sheet.to_python(skip_empty_area=False), 1))
    except CalamineError as error:
        raise ValueError(f"{path.name} is corrupt, or is not a spreadsheet: {error}") from error

    def has_data(rows: Rows) -> bool:
        if key:
            return any(contains_name(row, key) for row in rows.values())
        return sum(any(map(is_number, row)) for row in rows.values()) > 1

    candidates = [title for title, rows in sheets.items() if has_data(rows)]
    title = (candidates or sorted(sheets, key=lambda title: -len(sheets[title])))[0]
    table = build_table(f"{path.name} (sheet {title!r})", sheets[title], key, known_names)
    notes = [
        f"only this sheet is read, although {other!r} has more rows. To read that, move it first"
        for other in candidates
        if len(sheets[other]) > len(sheets[title])
    ]
    return replace(table, notes=(*table.notes, *notes))


def _read_parquet(path: Path) -> pd.DataFrame:
    parquet = import_optional("pyarrow.parquet", "parquet")
    with path.open("rb") as file:
        try:
            reader = parquet.ParquetFile(file)
            if reader.metadata.num_rows * reader.metadata.num_columns > MAX_PARQUET_CELLS:
                raise MemoryError(f"{path.name} is over the limit of {MAX_PARQUET_CELLS:,} cells.")
            return reader.read().to_pandas(integer_object_nulls=True)
        except (OSError, ValueError) as error:
            raise ValueError(f"{path.name} is corrupt, or is not Parquet: {error}") from error


def _read_frame(name: str, frame: pd.DataFrame, key: Sequence[str]) -> Table:
    """Convert a data frame. Its header is known, and its empty rows are kept."""
    frame = frame.reset_index(drop=frame.index.name in (None, *frame.columns))
    records = enumerate([frame.columns, *frame.to_numpy(dtype=object)], start=1)
    rows = {line: list(map(_format_cell, cells)) for line, cells in records}
    return build_table(name, rows, key, header_line=1)


def _collect_rows(records: Iterable[tuple[int, Iterable[Any]]]) -> Rows:
    return {line: row for line, cells in records if any(row := list(map(_format_cell, cells)))}


def _format_cell(cell: Any) -> str:
    if type(cell) is str and cell.isascii() and "'" not in cell:  # Nearly every cell.
        return cell.strip()
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", unescape_cell(cell.strip()).strip())
    if pd.isna(cell) is True:  # For a list, it is an array.
        return ""
    # Spreadsheets store every number as a float, including integer ids.
    return str(cell).removesuffix(".0")
