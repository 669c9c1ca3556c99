"""Priors: one interface to scipy's and torch's distributions, and a test of uniformity."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import stats
from torch.distributions import Distribution

from .._torch.seeding import seed_context

_UNIFORMITY_ALPHA = 1e-4


@dataclass(frozen=True)
class Prior:
    """A distribution of float64 tables of shape (n, parameters)."""

    #: The support's bounding box, of shape (parameters, 2).
    bounds: NDArray
    sample: Callable[[int, Generator], NDArray]
    #: The normalised log density of each row; -inf outside the support.
    log_prob: Callable[[NDArray], NDArray]
    names: list | None = None


def parse_prior(prior: Any) -> Prior:
    """Convert the user's ``prior``.

    It is a continuous scipy or torch distribution; a pair ``(low, high)`` for a uniform one; a
    list of these, which are independent; or a dict of them by parameter name.
    """
    match prior.tolist() if isinstance(prior, np.ndarray) else prior:
        case [Real() as low, Real() as high]:
            if not -np.inf < float(low) < float(high) < np.inf:
                raise ValueError(f"A uniform prior needs finite bounds, low < high; got {prior}.")
            return _wrap_scipy(stats.uniform(low, float(high) - float(low)))
        case [_, *_]:
            _check_pair_order(prior)
            return _concatenate([parse_prior(factor) for factor in prior])
        case Mapping() if prior:
            product = _concatenate([parse_prior(factor) for factor in prior.values()], list(prior))
            if len(product.bounds) != len(prior):
                raise ValueError(
                    f"prior has {len(prior)} names for {len(product.bounds)} parameters. "
                    "Pass a list if a distribution is multivariate."
                )
            return product
        case Distribution() if not prior.support.is_discrete:
            return _wrap_torch(prior)
        case _ if hasattr(prior, "logpdf"):
            return _wrap_scipy(prior)
    raise TypeError(
        "prior must be a continuous scipy or torch distribution, a pair (low, high), or a list or "
        f"dict of these; got {prior!r}."
    )


def _check_pair_order(prior: Any) -> None:
    """Raise if ``prior`` is also valid as ``(lows, highs)``, and would then be another prior."""
    if isinstance(prior, list) and all(isinstance(factor, tuple) for factor in prior):
        return
    match [factor.tolist() if isinstance(factor, np.ndarray) else factor for factor in prior]:
        case [[Real() as a, Real() as b], [Real() as c, Real() as d]] if a < c and b < d and b != c:
            raise ValueError(
                f"prior={prior!r} is ambiguous. Pass a list of (low, high) tuples, or a dict of "
                f"them by parameter name: [({a}, {c}), ({b}, {d})] if it is (lows, highs), or "
                f"[({a}, {b}), ({c}, {d})] if it is one range for each parameter."
            )


def _concatenate(factors: list[Prior], names: list | None = None) -> Prior:
    splits = np.cumsum([len(factor.bounds) for factor in factors])[:-1]

    def compute_log_density(theta: NDArray) -> NDArray:
        blocks = zip(factors, np.hsplit(theta, splits), strict=True)
        return np.sum([factor.log_prob(block) for factor, block in blocks], axis=0)

    return Prior(
        np.vstack([factor.bounds for factor in factors]),
        lambda n, rng: np.hstack([factor.sample(n, rng) for factor in factors]),
        compute_log_density,
        names,
    )


def _wrap_scipy(distribution: Any) -> Prior:
    # Univariate distributions have a support, whose shape is that of their arguments.
    low, high = distribution.support() if hasattr(distribution, "support") else (-np.inf, np.inf)

    def sample(n: int, rng: Generator) -> NDArray:
        if hasattr(distribution, "rvs"):
            return distribution.rvs(size=(n, *np.shape(low)), random_state=rng).reshape(n, -1)
        return distribution.sample(n, rng=rng).reshape(n, -1)

    n_parameters = sample(2, np.random.default_rng(0)).shape[1]
    return Prior(
        np.broadcast_to(np.c_[low, high].astype(float), (n_parameters, 2)),
        sample,
        lambda theta: np.reshape(distribution.logpdf(theta), (len(theta), -1)).sum(axis=1),
    )


def _wrap_torch(distribution: Distribution) -> Prior:
    with seed_context(0):
        example = distribution.sample()
    support: Any = distribution.support
    interval = getattr(support, "base_constraint", support)
    bounds = [
        torch.as_tensor(getattr(interval, name, default)).expand(example.shape).numpy(force=True)
        for name, default in (("lower_bound", -np.inf), ("upper_bound", np.inf))
    ]

    def sample(n: int, rng: Generator) -> NDArray:
        with seed_context(rng, example.device):
            return distribution.sample((n,)).reshape(n, -1).double().numpy(force=True)

    def compute_log_density(theta: NDArray) -> NDArray:
        points = torch.tensor(theta).to(example).reshape(-1, *example.shape)
        # log_prob raises for a value outside the support, so substitute a valid one.
        inside = support.check(points).reshape(len(theta), -1).all(1)
        points[~inside] = example
        values = distribution.log_prob(points).reshape(len(theta), -1).sum(1)
        return values.where(inside, -np.inf).double().numpy(force=True)

    return Prior(np.stack(bounds, -1).reshape(-1, 2).astype(float), sample, compute_log_density)


def is_uniform(unit: NDArray) -> bool:
    """Return whether the rows of ``unit`` are consistent with uniform draws in the unit cube.

    It tests each marginal, each gap to a bound, and the correlations of the first two Legendre
    polynomials of the columns, with a Bonferroni correction.
    """
    n_rows = len(unit)
    marginal = stats.ks_1samp(unit, stats.uniform.cdf, method="asymp").pvalue
    gaps = np.r_[1 - unit.min(0), unit.max(0)] ** n_rows
    linear = 12**0.5 * (unit - 0.5)
    polynomials = np.hstack([linear, 1.25**0.5 * (linear**2 - 1)])
    products = (polynomials.T @ polynomials)[np.triu_indices(polynomials.shape[1], 1)]
    dependence = 2 * stats.norm.sf(abs(products) / n_rows**0.5)
    return all(p.min() * len(p) > _UNIFORMITY_ALPHA / 3 for p in (marginal, gaps, dependence))
