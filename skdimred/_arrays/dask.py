"""Making row-wise methods lazy for Dask arrays."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from .._utils.optional_imports import import_optional


def is_dask_array(X: Any) -> bool:
    """Return whether ``X`` is a Dask array, without importing Dask."""
    return hasattr(type(X), "numblocks")


def blockwise[Method: Callable](method: Method) -> Method:
    """Decorate ``method(self, X, ...)``, so that it maps lazily over a Dask array's blocks.

    Each row of its result must depend on that row of ``X`` alone. Other arguments are passed
    unchanged to every block.
    """

    @wraps(method)
    def wrapper(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dask_array(X):
            return method(self, X, *args, **kwargs)
        if np.isnan(X.shape[1:]).any():
            raise ValueError(f"X has unknown shape {X.shape}. Call X.compute_chunk_sizes() first.")
        # A row of zeros gives the result's shape and dtype, and raises validation errors eagerly.
        example = method(self, np.zeros((1, *X.shape[1:]), X.dtype), *args, **kwargs)
        return _map_blocks(X, np.asarray(example)[:0], (self, method.__name__, args, kwargs))

    return cast(Method, wrapper)


def _map_blocks(X: Any, empty_result: NDArray, call: tuple) -> Any:
    if any(count > 1 for count in X.numblocks[1:]):
        X = X.rechunk(("auto", *X.shape[1:]))
    # As a dependency of all blocks, the model is sent to each worker once. The copy isolates
    # the result from a later fit.
    shared_call = import_optional("dask", "dask").delayed(
        deepcopy(call), traverse=False, pure=False
    )
    return X.map_blocks(
        _apply_to_block,
        shared_call,
        empty_result,
        drop_axis=range(1, X.ndim),
        new_axis=range(1, empty_result.ndim),
        chunks=(X.chunks[0], *empty_result.shape[1:]),
        meta=empty_result,
    )


def _apply_to_block(
    block: NDArray, call: tuple, empty_result: NDArray, block_info: Any = None
) -> NDArray:
    model, name, args, kwargs = call
    try:
        return (
            np.asarray(getattr(model, name)(block, *args, **kwargs)) if len(block) else empty_result
        )
    except ValueError as error:  # Indices in its message are relative to the block.
        start = block_info[0]["array-location"][0][0]
        location = "an unknown row" if np.isnan(start) else f"row {start}"
        raise ValueError(f"In the block that starts at {location}: {error}") from error
