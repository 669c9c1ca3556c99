"""Importance sampling: correcting approximate draws with the exact likelihood."""

import math
import warnings
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax
from sklearn.utils import check_scalar

from .._utils.random_state import draw_seed
from .._validation.simulations import (
    check_log_densities,
    evaluate_in_chunks,
    find_finite_simulations,
)
from ._beyond_bounds import find_open_sides, sample_beyond_bounds
from ._parameters import attach_names, check_parameter_table
from ._proposals import LogDensity, condition_on_observation, get_parameter_names

_MIN_RELIABLE_SIZE, _MIN_SIZE_FOR_ERROR = 100, 10


class ReweightingWarning(UserWarning):
    """The importance weights may not give the exact posterior or evidence."""


@dataclass(frozen=True, eq=False)
class WeightedDraws:
    """The result of `reweight`.

    Attributes
    ----------
    draws : ndarray of shape (n, parameters)
    weights : ndarray of shape (n,)
        The normalised importance weights.
    effective_sample_size : float
        The equivalent number of independent draws, ``1 / sum(weights ** 2)``.
    efficiency : float
        ``effective_sample_size / n``.
    log_evidence : float
        The log of the integral of likelihood times prior.
    log_evidence_error : float
        Its standard error. It is underestimated when the effective sample size is below 100,
        which gives a `ReweightingWarning`, and is infinite below 10. It does not account for a
        mode that the proposal misses.
    parameter_names : list or None
        The names of the draws' columns, if they had any.
    """

    draws: NDArray = field(repr=False)
    weights: NDArray = field(repr=False)
    effective_sample_size: float
    efficiency: float
    log_evidence: float
    log_evidence_error: float
    parameter_names: list | None = None

    def resample(self, n_samples: int | None = None, *, random_state: Any = None) -> NDArray:
        """Sample equally weighted draws, with replacement.

        Parameters
        ----------
        n_samples : int, optional
            By default, the effective sample size.
        random_state : int, RandomState or None, default=None

        Returns
        -------
        ndarray of shape (n_samples, parameters)
        """
        n_samples = round(self.effective_sample_size) if n_samples is None else n_samples
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng = np.random.default_rng(draw_seed(random_state))
        return rng.choice(self.draws, n_samples, p=self.weights)


def reweight(
    proposal: Any,
    log_likelihood: LogDensity,
    *,
    observation: Any = None,
    log_prior: LogDensity | None = None,
    n_samples: int = 10_000,
    random_state: Any = None,
) -> WeightedDraws:
    """Draw from an approximate posterior, and weight the draws so that they follow the exact one.

    Parameters
    ----------
    proposal : FlowPosterior or FlowDensity
        Or any object with ``sample(X, n_samples, random_state=...)`` and ``log_prob(X, theta)``;
        or, without an observation, ``sample(n_samples, random_state=...)`` and ``score_samples``.
        A ``TemperedPosterior`` is sampled through its heavy-tailed ``proposal_``.
    log_likelihood : callable
        Maps parameters (n, parameters) to values (n,). It receives up to 1,000 draws per call,
        all with a positive prior density. -inf is a likelihood of zero. NaN or +inf is a failed
        simulation: it counts as zero, with a `FailedSimulationsWarning`.
    observation : array-like, optional
        The one row that a ``FlowPosterior`` is conditioned on.
    log_prior : callable, optional
        Called in the same way, and normalised if the evidence matters. By default it is the
        proposal's own ``log_prior``, if it has one, and otherwise uniform within its
        ``bounds``. If it is a proper density beyond those bounds, there is a `ReweightingWarning`,
        and a posterior that reaches them gets half its draws from a Student's t that crosses them.
    n_samples : int, default=10000
        The number of draws from ``proposal``.
    random_state : int, RandomState or None, default=None

    Returns
    -------
    WeightedDraws

    See Also
    --------
    reweight_draws : The same weighting for precomputed draws.
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    if not hasattr(proposal, "sample"):
        raise TypeError(
            f"proposal must be a fitted flow with a sample method; got {type(proposal).__name__}."
        )
    seed = draw_seed(random_state)
    sample, log_density = condition_on_observation(
        getattr(proposal, "proposal_", proposal), observation
    )
    draws, names = sample(n_samples, seed), get_parameter_names(proposal)
    bounds, periodic = _get_support(proposal, draws.shape[1])
    prior = _get_default_log_prior(proposal, bounds) if log_prior is None else log_prior

    def compute_log_prior(theta: NDArray) -> NDArray:
        return evaluate_in_chunks(prior, theta, "log_prior")

    def compute_log_target(theta: NDArray) -> NDArray:
        values = compute_log_prior(theta)
        in_support = np.isfinite(values)
        values[in_support] += evaluate_in_chunks(
            log_likelihood, theta[in_support], "log_likelihood"
        )
        return values

    is_open = np.zeros(bounds.shape, bool)
    if log_prior is not None:
        is_open = find_open_sides(compute_log_prior, draws, bounds, periodic)
    if is_open.any():
        labels = [i if names is None else names[i] for i in np.flatnonzero(is_open.any(1)).tolist()]
        warnings.warn(
            f"log_prior extends beyond the proposal's bounds of the parameters {labels}. The "
            "posterior is followed across them, but a separate mode there would be missed. Train "
            "on the whole prior, or return -inf outside the bounds.",
            ReweightingWarning,
            stacklevel=2,
        )
    draws, log_target, log_proposal = sample_beyond_bounds(
        draws, log_density, compute_log_target, bounds, is_open, np.random.default_rng([seed, 1])
    )
    if not np.isfinite(log_target).any() and not np.isneginf(log_target).all():
        name = "log_likelihood" if np.isfinite(compute_log_prior(draws)).any() else "log_prior"
        raise ValueError(
            f"{name} returned NaN or infinity for all {len(draws):,} draws. If the observation has "
            "gaps, exclude them from the log-likelihood."
        )
    return reweight_draws(attach_names(draws, names), log_target, log_proposal)


def reweight_draws(draws: Any, log_target: Any, log_proposal: Any) -> WeightedDraws:
    """Weight draws from one density so that they follow another.

    Parameters
    ----------
    draws : array-like of shape (n, parameters) or (n,)
    log_target : array-like of shape (n,)
        Log-likelihood plus log-prior. -inf gets zero weight. So do NaN and +inf, with a
        `FailedSimulationsWarning`.
    log_proposal : array-like of shape (n,)
        The normalised log density that the draws came from.

    Returns
    -------
    WeightedDraws

    Examples
    --------
    >>> from scipy.stats import norm
    >>> from skdimred.diagnostics import reweight_draws
    >>> draws = norm(0, 2).rvs(10_000, random_state=0)
    >>> result = reweight_draws(draws, norm.logpdf(draws) + 3, norm(0, 2).logpdf(draws))
    >>> round(result.log_evidence, 1), round(result.efficiency, 1)
    (3.0, 0.7)
    """
    names = list(draws.columns) if isinstance(draws, pd.DataFrame) else None
    draws = check_parameter_table(draws, "draws").to_numpy(copy=True)
    log_target = check_log_densities(log_target, draws, "log_target")
    log_proposal = check_log_densities(log_proposal, draws, "log_proposal")
    # The maximum keeps -inf, a density of zero, from counting as a failed simulation.
    rows = find_finite_simulations(draws, np.maximum(log_target, 0), log_proposal)
    log_weights = np.full(len(draws), -np.inf)
    log_weights[rows] = log_target[rows] - log_proposal[rows]
    if np.isneginf(log_weights).all():
        raise ValueError(f"The likelihood or the prior is zero at all {len(draws):,} draws.")
    weights = softmax(log_weights)
    effective_size = float(1 / np.sum(weights**2))
    error = math.sqrt(max(0, 1 / effective_size - 1 / len(draws)))
    if round(effective_size) < _MIN_RELIABLE_SIZE:
        warnings.warn(
            f"The effective sample size is {effective_size:.1f}, from {len(draws):,} draws. Below "
            f"{_MIN_RELIABLE_SIZE}, the weighted draws and log_evidence are unreliable. Use more "
            "draws, or a proposal that is closer to the posterior.",
            ReweightingWarning,
            skip_file_prefixes=(str(Path(__file__).parent),),
        )
    return WeightedDraws(
        draws,
        weights,
        effective_sample_size=effective_size,
        efficiency=effective_size / len(draws),
        log_evidence=float(logsumexp(log_weights)) - math.log(len(draws)),
        log_evidence_error=error if effective_size >= _MIN_SIZE_FOR_ERROR else math.inf,
        parameter_names=names,
    )


def _get_support(proposal: Any, n_parameters: int) -> tuple[NDArray, NDArray]:
    """Return the proposal's bounds (parameters, 2), and the mask of its periodic parameters."""
    if (support := getattr(proposal, "support_", None)) is not None:
        return np.c_[support.low.numpy(), support.high.numpy()], support.periodic.numpy()
    bounds = getattr(proposal, "bounds", None)
    box = np.asarray([-np.inf, np.inf] if bounds is None else bounds, float)
    return np.broadcast_to(box, (n_parameters, 2)), np.zeros(n_parameters, bool)


def _get_default_log_prior(proposal: Any, bounds: NDArray) -> LogDensity:
    if hasattr(proposal, "prior") and hasattr(proposal, "log_prior"):
        return proposal.log_prior  # The user gave the prior, so it is exact.
    is_uniform = getattr(proposal, "prior_is_uniform_", True)
    if is_uniform is not False and not np.isfinite(bounds).all():
        raise ValueError("log_prior is required, because the proposal has no finite bounds.")
    if not is_uniform:
        reason = (
            "The model does not record its training prior, so a uniform one is assumed."
            if is_uniform is None
            else "The training prior is not uniform, so it is estimated from its draws, with an "
            "error that log_evidence_error does not include."
        )
        warnings.warn(
            f"{reason} Pass log_prior for an exact result.", ReweightingWarning, stacklevel=3
        )
    if hasattr(proposal, "prior_is_uniform_"):
        return proposal.log_prior
    low, high = bounds.T
    log_density = -np.log(high - low).sum()
    return lambda theta: np.where(
        np.all((low <= theta) & (theta <= high), axis=1), log_density, -np.inf
    )
