"""Converting simulations to tensors: observations to features, and ``theta`` to points."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import check_array
from torch import Tensor, nn

from .._io.tables import convert_to_pandas
from .._torch.inference import sample_row_indices
from .._validation.simulations import fill_masked_values
from ..decomposition import WaveformSVD

_MAX_COPIED_VALUES = 2**27


def fit_basis(
    svd: WaveformSVD, X: NDArray, finite_rows: NDArray[np.intp], *, is_clean: bool
) -> WaveformSVD:
    """Return a fitted copy of ``svd`` with ``whiten=False``, so that white noise stays white.

    A fitted ``svd`` whose parameters have changed is truncated, or refitted if ``X`` is clean.
    """
    svd, is_fitted = deepcopy(svd), hasattr(svd, "components_")
    if is_fitted and svd._adapt_to_parameters():
        svd.__dict__.pop("feature_names_in_", None)
    elif is_fitted and not is_clean:
        raise ValueError(
            f"embedding is {svd!r}, but was fitted with {svd.n_components_} components and "
            f"mismatch={svd.mismatch_}. Without noise, X cannot be assumed clean enough to refit "
            "it: set n_components to at most that number, or refit it on clean waveforms."
        )
    elif len(finite_rows) == len(X):
        svd = clone(svd).fit(X)
    else:
        max_rows = _MAX_COPIED_VALUES // int(np.prod(X.shape[1:]))
        svd = clone(svd).fit(X[finite_rows[sample_row_indices(len(finite_rows), max_rows)]])
    return svd.set_params(whiten=False).set_output(transform="default")


def compute_real_features(x: Tensor, embedding: Any) -> Tensor:
    """Return real-valued features: the coefficients for an SVD ``embedding``, else the samples.

    Imaginary parts become additional channels. Samples are flattened unless it is a module.
    """
    if isinstance(embedding, WaveformSVD):
        return torch.from_numpy(embedding.transform(x.numpy(force=True))).to(x.device)
    if x.is_complex():
        channels = x[:, None] if x.ndim == 2 else x
        x = torch.cat([channels.real, channels.imag], dim=1)
    return x if isinstance(embedding, nn.Module) else x.flatten(1)


def check_theta(theta: Any, names: list | None = None, n_parameters: int | None = None) -> NDArray:
    """Return ``theta`` as a float array, which may contain NaN.

    If ``n_parameters`` is given, the last axis must have that length. If ``names`` is given, those
    columns of a DataFrame are selected, in that order.
    """
    if theta is None:
        raise ValueError("The estimator requires y to be passed, but the target y is None.")
    theta = convert_to_pandas(theta)
    if names is not None and isinstance(theta, pd.Series) and theta.index.isin(names).any():
        theta = theta.to_frame().T  # one row of a table
    if names is not None and isinstance(theta, pd.DataFrame):
        if missing := [name for name in names if name not in theta]:
            raise ValueError(f"theta lacks the columns {missing}.")
        theta = theta[names]
    values = check_array(
        fill_masked_values(theta),
        dtype=[np.float64, np.float32],
        ensure_2d=False,
        allow_nd=True,
        ensure_all_finite=False,
        input_name="theta",
    )
    if n_parameters is None:
        return values
    if values.ndim == 1:
        values = values[:, None] if n_parameters == 1 else values[None]
    if values.ndim > 3 or values.shape[-1] != n_parameters:
        raise ValueError(
            f"theta must have {n_parameters} parameters in its last axis, but its shape is "
            f"{np.shape(theta)}."
        )
    return values


def pair_with_observations(theta: NDArray, n_observations: int) -> tuple[Tensor, tuple[int, ...]]:
    """Broadcast ``theta`` to (observations, draws, parameters); also return the output shape."""
    if np.isnan(theta).any():
        raise ValueError(f"theta contains NaN, in row {np.argwhere(np.isnan(theta))[0, 0]}.")
    if 1 not in (len(theta), n_observations) and len(theta) != n_observations:
        raise ValueError(f"X has {n_observations:,} rows, but theta has {len(theta):,}.")
    points = torch.from_numpy(theta.copy())
    points = points.view(min(len(theta), n_observations), -1, theta.shape[-1])
    shape = max(len(theta), n_observations), *theta.shape[1:-1]
    return points.expand(n_observations, -1, -1), shape
