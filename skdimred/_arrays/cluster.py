"""Applying a function to chunks of rows on a Dask cluster."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
from joblib.parallel import get_active_backend
from numpy.typing import NDArray

from .._utils.optional_imports import import_optional
from .dask import is_dask_array
from .out_of_core import OutOfCoreArray, get_selection, wrap_out_of_core
from .reopening import make_opener

_TASKS_PER_GRAPH = 256


def should_distribute(X: Any) -> bool:
    """Return whether ``X`` is a Dask array, or is on disk under joblib's Dask backend.

    A Dask worker never distributes: its tasks would wait for the threads that other fits hold.
    """
    array = get_selection(X)[0]
    if not (is_dask_array(array) or (_get_joblib_client() and make_opener(array))):
        return False
    with suppress(ValueError, ImportError):
        return not import_optional("distributed", "dask").get_worker()
    return True


def distribute_chunks[Result](
    function: Callable[[Any, NDArray], Result], X: Any, row_chunks: Sequence[NDArray]
) -> list[Callable[[], Result]]:
    """Return, for each of ``row_chunks``, a callable that returns ``function(X, rows)``.

    A call computes `_TASKS_PER_GRAPH` consecutive chunks with Dask, and the next calls reuse them.
    """
    dask = import_optional("dask", "dask")
    share = partial(dask.delayed, traverse=False, pure=False)  # sent to each worker once
    X = OutOfCoreArray(*get_selection(X))
    source = X.array if is_dask_array(X.array) else share(OutOfCoreArray(X.array))
    apply = partial(share(_apply_to_rows), share(function))

    @lru_cache(1)
    def compute_graph(start: int) -> tuple[Result, ...]:
        chunks = row_chunks[start : start + _TASKS_PER_GRAPH]
        tasks = [apply(source[X.rows[rows]], rows, X.within) for rows in chunks]
        return dask.compute(*tasks, scheduler=_get_joblib_client())

    def get_result(index: int) -> Result:
        offset = index % _TASKS_PER_GRAPH
        return compute_graph(index - offset)[offset]

    return [partial(get_result, index) for index in range(len(row_chunks))]


def to_dask_array(samples: Any) -> Any:
    """Wrap ``samples`` in a Dask array. Each worker reads its own blocks of an on-disk array."""
    samples = wrap_out_of_core(samples)
    chunks = ("auto", *samples.shape[1:])
    return import_optional("dask.array", "dask").from_array(
        samples, chunks, name=False, meta=np.ndarray
    )


def _apply_to_rows(function: Callable, values: NDArray, rows: NDArray, within: tuple) -> Any:
    """Call ``function`` on a view in which ``values`` keep their indices, for error messages."""
    positions = np.zeros(rows.max() + 1, np.intp)
    positions[rows] = np.arange(len(rows))
    return function(OutOfCoreArray(values, positions, within), rows)


def _get_joblib_client() -> Any:
    return getattr(get_active_backend()[0], "client", None)
