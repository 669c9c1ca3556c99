"""Importing the packages that only an extra installs."""

from importlib import import_module
from types import ModuleType


def import_optional(module: str, extra: str) -> ModuleType:
    """Import ``module``, or raise an ImportError that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f'To install it, run `pip install "skdimred[{extra}]"`.'
        ) from error
