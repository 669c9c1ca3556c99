"""Validating samples without copying them."""

import warnings
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from .._arrays.limits import MAX_ROWS, check_size
from .._arrays.missing_storage import describe_missing_storage
from .._arrays.out_of_core import (
    get_known_shape,
    is_out_of_core,
    make_placeholder_array,
    wrap_out_of_core,
)
from .._io.tables import convert_to_pandas
from .._utils.errors import LayoutError


def check_samples(
    estimator: BaseEstimator, X: Any, *, reset: bool, allow_complex: bool = False
) -> NDArray:
    """Return ``X`` as an array of its own dtype; record its sample shape, or compare with it.

    Values are checked as they are read, by `read_rows`, which saves a pass over a large file.
    An HDF5, Zarr or Dask array becomes an `OutOfCoreArray`, which has a shape and can be indexed.
    """
    if not reset and _can_skip_validation(estimator, X):
        return X
    X = check_array_like(X)
    if is_out_of_core(X):
        check_samples(
            estimator, make_placeholder_array(X), reset=reset, allow_complex=allow_complex
        )
        return wrap_out_of_core(X)
    if allow_complex and np.iscomplexobj(X if hasattr(X, "dtype") else np.asarray(X)):
        # scikit-learn rejects complex numbers; their real parts are a view of the same shape.
        check_samples(estimator, np.real(X), reset=reset)
        return np.asarray(X)
    if isinstance(X, pd.DataFrame):
        numeric = X.infer_objects().dtypes.map(pd.api.types.is_numeric_dtype)
        if non_numeric := [name for name, is_numeric in numeric.items() if not is_numeric]:
            raise ValueError(f"X must hold real numbers, but its columns {non_numeric} do not.")
    if not reset:
        expected, shape = estimator.sample_shape_, getattr(X, "shape", None) or np.asarray(X).shape
        if shape[1:] != expected and (len(expected) > 1 or len(shape) > 2):
            hint = " For one sample, pass X[None]." * (shape == expected)
            if len(shape) == 4 and (shape[3], *shape[1:3]) == expected:
                hint = " Channels come first: pass X.transpose(0, 3, 1, 2)."
            raise LayoutError(
                f"{type(estimator).__name__} was fitted on samples of shape {expected}, so X must "
                f"have shape (n, {', '.join(map(str, expected))}), not {shape}.{hint}"
            )
    X = validate_data(
        estimator,
        X,
        reset=reset,
        allow_nd=True,
        ensure_all_finite=False,
        ensure_min_samples=2 if reset else 1,
    )
    if X.dtype.kind == "O":
        X = X.astype(np.float64)
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, but its dtype is {X.dtype}.")
    if X.ndim > 4 or not X[0].size:
        raise ValueError(
            "X must be a table (n, features), series (n, channels, time) or images "
            f"(n, channels, height, width), but its shape is {X.shape}."
        )
    check_size(X.shape)
    if reset:
        estimator.sample_shape_ = X.shape[1:]
    return X


def _can_skip_validation(estimator: BaseEstimator, X: Any) -> bool:
    """Return whether ``X`` trivially passes; full validation is slower than embedding one row."""
    return (
        type(X) is np.ndarray
        and X.shape[1:] == estimator.sample_shape_
        and X.dtype.kind in "biuf"
        and 0 < len(X) <= MAX_ROWS
        and not hasattr(estimator, "feature_names_in_")
    )


def check_embedding(X: Any, width: int, dtype: Any) -> NDArray:
    """Validate the input of ``inverse_transform``: a 2-D array with ``width`` columns."""
    X = check_array(convert_to_pandas(X), dtype=dtype, order="C", input_name="X")
    if X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} columns, but transform gives {width}.")
    return X


def check_array_like(X: Any, name: str = "X") -> Any:
    """Reject or report inputs that NumPy would convert incorrectly, and return ``X``.

    A polars, pyarrow or astropy table is returned as a pandas DataFrame.
    """
    if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        raise ValueError(
            f"{name} has masked values, which count as NaN. Fill them or drop their rows."
        )
    if isinstance(X, str | PathLike):
        raise ValueError(
            f"{name} must be an array, not a path. skdimred.datasets.load_samples reads files."
        )
    if isinstance(X, Mapping) or hasattr(type(X), "array_keys"):  # the latter is a Zarr group
        raise ValueError(
            f"{name} must be an array, not a {type(X).__name__}. "
            f"Select one of its items: {', '.join(map(str, X))[:200]}."
        )
    if isinstance(X, list | tuple) and X and all(isinstance(row, np.ndarray) for row in X):
        for index, row in enumerate(X):
            if row.shape != X[0].shape:
                raise ValueError(
                    f"The samples of {name} must have one shape, but {name}[0] has {X[0].shape} "
                    f"and {name}[{index}] has {row.shape}. Crop, pad or resample them."
                )
    if is_out_of_core(X) and len(X.shape) > 1 and X.dtype.kind in "biufc":
        check_size(get_known_shape(X), name)
        if message := describe_missing_storage(X, name):
            warnings.warn(f"{message}.", UserWarning, stacklevel=3)
    return convert_to_pandas(X)
