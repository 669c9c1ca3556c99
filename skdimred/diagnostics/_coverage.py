"""Empirical coverage of a posterior's credible regions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_scalar, gen_batches

from .._utils.random_state import draw_seed
from .._validation.simulations import fill_masked_values, find_finite_simulations
from ._parameters import check_levels, check_parameter_table

_MAX_CHUNK_VALUES = 2**21
_MAX_NEIGHBOR_FEATURES = 64


@dataclass(frozen=True, eq=False)
class Coverage:
    """The result of `coverage` or `tarp`.

    Attributes
    ----------
    table : DataFrame
        A row for each ``parameter`` and ``level``. ``coverage`` is the fraction of injections in
        that central interval or, for the parameter "joint", inside that highest-density region.
        ``error`` is its binomial standard deviation for a calibrated posterior. Coverage below
        the level means that the posterior is too narrow or biased; above it, too wide.
    credible_levels : DataFrame
        A row for each injection that was used, with its row index: the posterior's mass
        below the true value of each parameter and, under "joint", its mass of higher density than
        the true value. Every column is uniform for a calibrated posterior; see ``plot_pp``.
        For `tarp`, the only column is "tarp": the mass that is nearer to the reference point.
    """

    table: pd.DataFrame
    credible_levels: pd.DataFrame = field(repr=False)


def coverage(
    posterior: Any,
    X: Any,
    theta: Any,
    *,
    levels: Any = (0.5, 0.9),
    n_samples: int = 1000,
    random_state: Any = 0,
) -> Coverage:
    """Check a posterior's calibration on injections, which are processed in chunks.

    Calibration is necessary but not sufficient: the prior itself passes.

    Parameters
    ----------
    posterior : FlowPosterior
        Or any object with ``sample(X, n_samples, random_state=...)``, returning (observations,
        draws, parameters), and ``log_prob(X, theta)`` for ``theta`` with or without the draws axis.
    X : array-like of shape (n, ...)
        Simulated observations, noise included, that the posterior was not trained on.
    theta : array-like of shape (n, parameters) or (n,)
        Their parameters, drawn from the prior. Injections with NaN or infinity in ``X`` or
        ``theta`` are dropped, with a `FailedSimulationsWarning`. If the posterior has ``gaps``,
        NaN in part of a row of ``X`` is a gap.
    levels : sequence of float, default=(0.5, 0.9)
        The probabilities of the credible regions.
    n_samples : int, default=1000
        The number of draws for each injection.
    random_state : int, RandomState or None, default=0
        Seeds the draws and the tie-breaking.

    Returns
    -------
    Coverage

    See Also
    --------
    coverage_of_draws : The same check for precomputed draws.
    """
    levels = check_levels(levels)
    X, table = _check_injections(posterior, "log_prob", X, theta)
    finite_rows = _find_finite_injections(posterior, X, table.to_numpy())
    rng = np.random.default_rng(draw_seed(random_state))

    def rank_chunk(rows: NDArray, draws: NDArray) -> NDArray:
        observed, truth = _take_rows(X, rows), table.to_numpy()[rows]
        densities = posterior.log_prob(observed, draws), posterior.log_prob(observed, truth)
        joint = _compute_ranks(-np.asarray(densities[0]), -np.asarray(densities[1]), rng)
        return np.c_[_compute_ranks(draws, truth, rng), joint]

    chunks = _sample_in_chunks(posterior, X, table.to_numpy(), finite_rows, n_samples, rng)
    ranks = np.vstack([rank_chunk(*chunk) for chunk in chunks])
    return _build_coverage(
        pd.DataFrame(ranks, finite_rows, [*table, "joint"]), table.shape[1], levels
    )


def coverage_of_draws(
    draws: Any, theta: Any, *, levels: Any = (0.5, 0.9), random_state: Any = 0
) -> Coverage:
    """Check the calibration of each parameter, from any sampler's draws.

    Without a density there is no joint region. To check one, append the negative log density as
    another parameter, and read its ``credible_levels``.

    Parameters
    ----------
    draws : array-like of shape (n, draws, parameters)
        Independent posterior draws for each injection.
    theta : array-like of shape (n, parameters) or (n,)
        The true parameters. Injections with NaN or infinity in ``draws`` or ``theta`` are
        dropped, with a `FailedSimulationsWarning`.
    levels : sequence of float, default=(0.5, 0.9)
        The probabilities of the central intervals.
    random_state : int, RandomState or None, default=0
        Seeds the uniform jitter that makes the ranks continuous.

    Returns
    -------
    Coverage

    Examples
    --------
    >>> import numpy as np
    >>> from skdimred.diagnostics import coverage_of_draws
    >>> rng = np.random.default_rng(0)
    >>> theta, too_narrow = rng.normal(size=2000), rng.normal(0, 0.5, (2000, 200, 1))
    >>> coverage_of_draws(too_narrow, theta).table["coverage"].round(1).tolist()
    [0.3, 0.6]
    """
    levels, table = check_levels(levels), check_parameter_table(theta, "theta")
    draws, truth = draws if hasattr(draws, "shape") else np.asarray(draws), table.to_numpy()
    _check_draws(draws, truth)
    finite_rows = find_finite_simulations(draws, truth)
    rng = np.random.default_rng(draw_seed(random_state))
    chunks = _split_rows(finite_rows, math.prod(draws.shape[1:]))
    ranks = np.vstack([_compute_ranks(draws[rows], truth[rows], rng) for rows in chunks])
    return _build_coverage(pd.DataFrame(ranks, finite_rows, table.columns), table.shape[1], levels)


def tarp(
    posterior: Any,
    X: Any,
    theta: Any,
    *,
    references: Any = None,
    levels: Any = (0.5, 0.9),
    n_samples: int = 1000,
    random_state: Any = 0,
) -> Coverage:
    """Run the test of accuracy with random points (TARP; Lemos et al., 2023).

    Its regions are balls around a reference point, with each parameter scaled by its standard
    deviation in ``theta``. It needs no density. With references that depend on the observation it
    also detects a posterior that ignores the observation, which passes `coverage`.

    Parameters
    ----------
    posterior : FlowPosterior
        Or any object with ``sample(X, n_samples, random_state=...)``.
    X : array-like of shape (n, ...)
        Simulated observations, noise included, that the posterior was not trained on.
    theta : array-like of shape (n, parameters) or (n,)
        Their parameters, drawn from the prior. Injections with NaN or infinity are dropped, with a
        `FailedSimulationsWarning`.
    references : array-like of shape (n, parameters) or (n,), optional
        A point for each injection, which may depend on its observation but not on its ``theta``.
        By default, the ``theta`` of the other injection whose observation is nearest.
    levels : sequence of float, default=(0.5, 0.9)
        The probabilities of the balls.
    n_samples : int, default=1000
        The number of draws for each injection.
    random_state : int, RandomState or None, default=0

    Returns
    -------
    Coverage
        Its only parameter is "tarp". A deviation in either direction is a miscalibration, and
        its sign does not say whether the posterior is too narrow or too wide.
    """
    levels = check_levels(levels)
    X, table = _check_injections(posterior, "sample", X, theta)
    truth, rng = table.to_numpy(), np.random.default_rng(draw_seed(random_state))
    if references is None:
        finite_rows = _find_finite_injections(posterior, X, truth)
        centers = truth.copy()
        centers[finite_rows] = truth[_find_nearest_observations(X, finite_rows, rng)]
    else:
        names = (
            table.columns
            if isinstance(theta, pd.DataFrame)
            else getattr(posterior, "parameter_names_", None)
        )
        centers = check_parameter_table(references, "references", names).to_numpy()
        if centers.shape != truth.shape:
            raise ValueError(f"references has shape {centers.shape}, but theta has {truth.shape}.")
        finite_rows = _find_finite_injections(posterior, X, truth, centers)
    std = truth[finite_rows].std(axis=0)

    def compute_distances(rows: NDArray, points: NDArray) -> NDArray:
        return np.linalg.norm((points - centers[rows, None]) / np.where(std, std, 1), axis=2)

    ranks = [
        _compute_ranks(
            compute_distances(rows, draws), compute_distances(rows, truth[rows, None])[:, 0], rng
        )
        for rows, draws in _sample_in_chunks(posterior, X, truth, finite_rows, n_samples, rng)
    ]
    return _build_coverage(pd.DataFrame({"tarp": np.concatenate(ranks)}, finite_rows), 0, levels)


def _find_nearest_observations(X: Any, rows: NDArray[np.intp], rng: np.random.Generator) -> NDArray:
    """Return the nearest other one of ``rows`` to each. Long rows are randomly projected."""
    if len(rows) < 2:
        raise ValueError("tarp needs at least 2 finite injections, or references.")
    n_values = math.prod(X.shape[1:])
    is_long = n_values > _MAX_NEIGHBOR_FEATURES
    projection = (
        rng.normal(size=(n_values, _MAX_NEIGHBOR_FEATURES)) if is_long else np.eye(n_values)
    )
    chunks = (np.nan_to_num(_take_rows(X, chunk)) for chunk in _split_rows(rows, n_values))
    features = np.vstack([chunk.reshape(len(chunk), -1) @ projection for chunk in chunks])
    ranks = rankdata(np.c_[features.real, features.imag], axis=0)
    return rows[NearestNeighbors(n_neighbors=1).fit(ranks).kneighbors(return_distance=False)[:, 0]]


def _check_injections(posterior: Any, method: str, X: Any, theta: Any) -> tuple[Any, pd.DataFrame]:
    if not hasattr(posterior, method):
        raise TypeError(
            f"A {type(posterior).__name__} has no {method}. Pass a FlowPosterior, with any SVD "
            "as its embedding rather than before it in a Pipeline."
        )
    table = check_parameter_table(theta, "theta", getattr(posterior, "parameter_names_", None))
    X = fill_masked_values(X)
    return X if hasattr(X, "shape") else np.asarray(X), table


def _find_finite_injections(posterior: Any, *arrays: Any) -> NDArray[np.intp]:
    return find_finite_simulations(*arrays, allow_gaps=getattr(posterior, "gaps", None) is not None)


def _sample_in_chunks(
    posterior: Any, X: Any, truth: NDArray, rows: NDArray, n_samples: int, rng: np.random.Generator
) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield chunks of ``rows``, each with its posterior draws."""
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    for chunk in _split_rows(rows, math.prod(X.shape[1:]) + n_samples * truth.shape[1]):
        seed = int(rng.integers(2**31))
        draws = posterior.sample(_take_rows(X, chunk), n_samples, random_state=seed)
        _check_draws(draws, truth[chunk])
        yield chunk, draws


def _take_rows(X: Any, rows: NDArray[np.intp]) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def _split_rows(rows: NDArray[np.intp], values_per_row: int) -> list[NDArray[np.intp]]:
    chunk_size = math.ceil(_MAX_CHUNK_VALUES / values_per_row)
    return [rows[chunk] for chunk in gen_batches(len(rows), chunk_size)]


def _check_draws(draws: NDArray, truth: NDArray) -> None:
    if len(draws.shape) != 3 or draws.shape[::2] != truth.shape or not draws.shape[1]:
        raise ValueError(
            f"draws has shape {draws.shape}, but theta requires "
            f"({len(truth)}, draws, {truth.shape[1]})."
        )


def _compute_ranks(draws: NDArray, truth: NDArray, rng: np.random.Generator) -> NDArray:
    """Return the fraction of ``draws`` below ``truth``, jittered to be uniform if calibrated."""
    draws, truth = np.asarray(draws), truth[:, None]
    if np.isnan(draws).any() or np.isnan(truth).any():
        raise ValueError("The posterior returned NaN for a finite observation.")
    below, tied = (draws < truth).sum(axis=1), (draws == truth).sum(axis=1)
    return (below + rng.random(below.shape) * (tied + 1)) / (draws.shape[1] + 1)


def _build_coverage(ranks: pd.DataFrame, n_parameters: int, levels: list[float]) -> Coverage:
    min_covering_levels = ranks.to_numpy(copy=True)
    min_covering_levels[:, :n_parameters] = abs(2 * min_covering_levels[:, :n_parameters] - 1)
    rows = [
        (name, level, np.mean(min_levels <= level), math.sqrt(level * (1 - level) / len(ranks)))
        for name, min_levels in zip(ranks, min_covering_levels.T, strict=True)
        for level in levels
    ]
    return Coverage(pd.DataFrame(rows, columns=["parameter", "level", "coverage", "error"]), ranks)
