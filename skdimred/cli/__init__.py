"""The ``skdimred`` command."""

from ._commands import main

__all__ = ["main"]
