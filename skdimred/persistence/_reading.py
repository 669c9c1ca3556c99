"""Reading a saved file, without importing the classes of its estimators."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._io.archive import Archive, ValueDecoder, read_archive
from .._search_table import SearchTable
from ._migrations import FORMAT_VERSION, migrate_state

HEADER_KEY = "estimator"


class MissingEncoderError(ValueError):
    """The model had the user's own module, and `load` got no ``encoder``."""


@contextmanager
def open_model_archive(path: str | os.PathLike) -> Iterator[Archive]:
    """Yield the verified content of ``path``, and attribute the block's errors to that file."""
    path = Path(path).expanduser()
    if not path.is_file():
        hint = " A results directory has its model in model.safetensors." * path.is_dir()
        raise FileNotFoundError(f"There is no file at {path}.{hint}")
    archive = read_archive(path, HEADER_KEY, FORMAT_VERSION, "skdimred model")
    try:
        yield archive
    except MissingEncoderError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot rebuild the model in {path}: {error}") from error


def load_search_table(path: str | os.PathLike) -> SearchTable:
    """Read a saved `SimilarityIndex` that has no transformer."""
    with open_model_archive(path) as archive:
        decode = ValueDecoder(archive.arrays).decode
        state: Any = {key: decode(part) for key, part in archive.encoded["estimator"].items()}
        migrate_state(state["class"], state, archive.version)
        return SearchTable(*(state["fitted"][name] for name in SearchTable._fields))
