"""Sampling a prior that is truncated to a posterior's highest-density region."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import stats
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

from .._utils.random_state import draw_seed
from ._prior import Prior
from ._weights import compute_effective_size

_N_COMPONENTS, _N_MIXTURE_DRAWS = 8, 2000
_CANDIDATE_CHUNK_SIZE = 10_000
_MAX_CANDIDATES_PER_DRAW = 1000
#: The effective number of candidates for each draw, which makes duplicates rare.
_OVERSAMPLING = 3


@dataclass
class TruncatedPrior:
    """``prior``, restricted to the region that holds ``1 - excluded_mass`` of a posterior."""

    prior: Prior
    #: Draws from the posterior, and its log density.
    draws: NDArray
    log_posterior: Callable[[NDArray], NDArray]
    excluded_mass: float
    threshold: float = field(init=False)

    def __post_init__(self) -> None:
        self.threshold = np.quantile(self.log_posterior(self.draws), self.excluded_mass)

    def log_prob(self, theta: NDArray) -> NDArray:
        """Return the log density of the whole prior inside the region, and -inf outside."""
        inside = self.log_posterior(theta) >= self.threshold
        return np.where(inside, self.prior.log_prob(theta), -np.inf)

    def sample(self, n_samples: int, rng: Generator) -> tuple[NDArray, float]:
        """Return draws by importance resampling, and the prior mass of the region.

        Half of the candidates come from the prior. The rest come from a Gaussian mixture that
        covers the region, so the cost does not grow as the region shrinks.
        """
        normals, half = self._fit_normals(rng), _CANDIDATE_CHUNK_SIZE // 2
        theta, weights = np.empty((0, self.draws.shape[1])), np.empty(0)
        while (size := _get_effective_size(weights)) < _OVERSAMPLING * n_samples:
            if len(theta) > _MAX_CANDIDATES_PER_DRAW * n_samples:
                raise RuntimeError(
                    f"Sampling the truncated prior has stalled: {len(theta):,} candidates have an "
                    f"effective sample size of {size:,}, and {_OVERSAMPLING * n_samples:,} are "
                    "needed. Choose parameters in which the posterior is less curved, increase "
                    "excluded_mass, or set n_rounds=1."
                )
            blocks = [normal.rvs(half // len(normals), rng) for normal in normals]
            candidates = np.vstack([self.prior.sample(half, rng), *(np.c_[b] for b in blocks)])
            log_normals = logsumexp([normal.logpdf(candidates) for normal in normals], axis=0)
            log_proposal = np.logaddexp(
                self.prior.log_prob(candidates), log_normals - np.log(len(normals))
            )
            theta = np.r_[theta, candidates]
            weights = np.r_[weights, 2 * np.exp(self.log_prob(candidates) - log_proposal)]
        return rng.choice(theta, n_samples, p=weights / weights.sum()), float(weights.mean())

    def _fit_normals(self, rng: Generator) -> list:
        """Fit normals to the posterior, and widen them until typical draws reach the boundary."""
        draws, n_parameters = self.draws[:_N_MIXTURE_DRAWS], self.draws.shape[1]
        center, scale = draws.mean(axis=0), draws.std(axis=0)
        mixture = GaussianMixture(_N_COMPONENTS, tol=1e-2, random_state=draw_seed(rng))
        mixture.fit((draws - center) / scale)
        inflation = stats.chi2.isf(self.excluded_mass, n_parameters) / n_parameters
        factors = scale[:, None] * np.linalg.cholesky(inflation * mixture.covariances_)
        return [
            stats.multivariate_normal(center + scale * mean, stats.Covariance.from_cholesky(factor))
            for mean, factor in zip(mixture.means_, factors, strict=True)
        ]


def _get_effective_size(weights: NDArray) -> int:
    return compute_effective_size(torch.from_numpy(weights)) if weights.any() else 0
