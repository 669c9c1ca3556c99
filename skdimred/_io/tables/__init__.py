"""Reading and writing tables."""

from .frames import convert_to_pandas
from .reading import is_table_file, read_table
from .table import Table, guess_number, is_missing, normalize_name
from .writing import NEEDS_ESCAPE_PATTERN, escape_cell, unescape_cell, write_table

__all__ = [
    "NEEDS_ESCAPE_PATTERN",
    "Table",
    "convert_to_pandas",
    "escape_cell",
    "guess_number",
    "is_missing",
    "is_table_file",
    "normalize_name",
    "read_table",
    "unescape_cell",
    "write_table",
]
