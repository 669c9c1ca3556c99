"""Preparing samples: categorical columns, missing values and scaling."""

import warnings
from functools import partial
from typing import Any

import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .._torch.inference import FiniteCheck, map_rows, sample_row_indices
from ..nn import RangeScaler
from ._neighbors import fit_centers

MAX_CATEGORIES = 64

_MAX_IMPUTATION_CENTERS = 128
_MAX_IMPUTATION_VALUES = 2**20
_N_IMPUTATION_ROUNDS = 3


def get_finite_check(X: NDArray) -> FiniteCheck:
    """A table may have missing values; series and images may not."""
    return "allow-nan" if X.ndim == 2 else True


def find_categories(X: Any) -> dict[Any, list[str]]:
    """Return the distinct values of each text or categorical column, if ``X`` is a DataFrame."""
    if not isinstance(X, pd.DataFrame):
        return {}
    columns = X.infer_objects().select_dtypes(["category", "str", "string"])
    categories = {name: sorted(set(map(str, column.dropna()))) for name, column in columns.items()}
    for name, values in categories.items():
        if len(values) > min(MAX_CATEGORIES, len(X) / 2):
            raise ValueError(
                f"Column {name!r} of X has {len(values)} distinct values in {len(X)} rows. A "
                f"categorical column may have {MAX_CATEGORIES}, and one for every two rows. Drop "
                "it if it is an id, or convert it if it holds numbers."
            )
    return categories


def encode_categories(X: Any, categories: dict[Any, list[str]]) -> Any:
    """Replace each of these columns by indicators named ``column=value``, NaN where it is missing.

    A value that is not among its ``categories`` counts as missing, with a warning.
    """
    if not categories:
        return X
    if not isinstance(X, pd.DataFrame) or any(name not in X for name in categories):
        raise ValueError(f"X must be a DataFrame with the categorical columns {list(categories)}.")
    is_known = {name: X[name].astype(str).isin(values) for name, values in categories.items()}
    for name, mask in is_known.items():
        if len(unknown := X[name][~mask].dropna().unique()):
            message = f"Column {name!r} has values that fit did not see, such as {unknown[0]!r}."
            warnings.warn(f"{message} They count as missing.", stacklevel=2)
    indicators = {
        f"{name}={value}": (X[name].astype(str) == value).astype("f4").where(is_known[name])
        for name, values in categories.items()
        for value in values
    }
    return X.drop(columns=list(categories)).rename(columns=str).assign(**indicators)


def fit_scaler(X: NDArray, n_threads: int) -> RangeScaler:
    """Fit a `RangeScaler`, and for a table its imputation, to a sample of the rows."""
    scaler = RangeScaler(X.shape[1:])
    rows = sample_row_indices(len(X), 10 + min(2**22 // X.shape[1], 2**27 // X[0].size))
    read = partial(map_rows, X=X, rows=rows, n_threads=n_threads, finite=get_finite_check(X))
    if X.ndim > 2:
        scaler.measure(read(scaler.extremes))
        return scaler
    table = read(nn.Identity())
    filled = _fill_from_marginals(table)
    scaler.measure(filled[:, None])
    count = min(
        _MAX_IMPUTATION_CENTERS, 1 + len(table) // 8, 1 + _MAX_IMPUTATION_VALUES // X.shape[1]
    )
    scaler.imputation_centers = fit_centers(scaler(filled), count)
    for _ in range(_N_IMPUTATION_ROUNDS if table.isnan().any() else 0):
        scaler.imputation_centers = fit_centers(scaler(table), count)
    return scaler


def _fill_from_marginals(table: Tensor) -> Tensor:
    """Replace each NaN by a random observed value of its column, or by 0 if there is none."""
    if not (is_missing := table.isnan()).any():
        return table
    indices = (torch.rand(table.shape) * (~is_missing).sum(0)).long()
    observed = table.sort(dim=0).values.gather(0, indices)  # NaN sorts last.
    return table.where(~is_missing, observed.nan_to_num())
