"""A discovery as one offline HTML page."""

from ._page import write_report

__all__ = ["write_report"]
