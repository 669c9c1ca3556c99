"""Validating sample weights, and resampling rows in proportion to them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_array
from torch import Tensor


def check_sample_weight(
    sample_weight: Any, n_rows: int, *, min_rows: int = 2
) -> tuple[NDArray[np.intp], Tensor | None]:
    """Return the rows of positive weight, and their weights, or None if these are all equal."""
    if sample_weight is None:
        return np.arange(n_rows), None
    weights = check_array(
        sample_weight,
        dtype=np.float64,
        ensure_2d=False,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {weights.shape}.")
    if len(rows := np.flatnonzero(weights)) < min_rows:
        raise ValueError(f"sample_weight must be non-zero in at least {min_rows} rows.")
    relative = weights[rows] / weights.max()
    return rows, None if relative.min() == 1 else torch.from_numpy(relative)


def compute_effective_size(weights: Tensor) -> int:
    """Return Kish's effective sample size, rounded."""
    return round(float(weights.sum().square() / weights.square().sum()))


def resample_rows(weights: Tensor, n_rows: int) -> Tensor:
    """Return ``n_rows`` sorted row indices by systematic resampling, with torch's generator."""
    cumulative = weights.cumsum(0)
    levels = (torch.arange(n_rows) + torch.rand(1, dtype=torch.float64)) / n_rows
    return torch.searchsorted(cumulative, levels * cumulative[-1])
