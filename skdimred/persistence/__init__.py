"""Saving fitted estimators to one file that holds no code."""

from ._file import load, save
from ._migrations import FORMAT_VERSION

__all__ = ["FORMAT_VERSION", "load", "save"]
