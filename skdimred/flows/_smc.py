"""Sequential Monte Carlo with adaptive tempering, for a cheap vectorised likelihood."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import softmax

from ._prior import Prior

_MIN_PARTICLES = 2000
#: Each stage keeps this fraction of the effective sample size.
_RETAINED_FRACTION = 0.5
_MAX_STAGES = 200
_MIN_LOG_STEP = -60


def sample_posterior(
    log_likelihood: Callable[[NDArray], NDArray], prior: Prior, n_samples: int, rng: Generator
) -> NDArray:
    """Move a population from ``prior`` to the posterior, by raising the likelihood's exponent."""

    def evaluate(theta: NDArray) -> NDArray:
        """Return the columns of ``theta``, then its log prior and its log likelihood."""
        values = np.c_[theta, prior.log_prob(theta), np.full(len(theta), -np.inf)]
        if (inside := np.isfinite(values[:, -2])).any():
            values[inside, -1] = log_likelihood(theta[inside])
        return values

    particles, exponent = evaluate(prior.sample(max(n_samples, _MIN_PARTICLES), rng)), 0.0
    n_particles, n_moves = len(particles), 6 + 2 * len(prior.bounds)
    if not len(particles := particles[np.isfinite(particles[:, -1])]):
        raise ValueError(
            "The likelihood is zero at every draw from prior. Check it against bounds."
        )
    for _ in range(_MAX_STAGES):
        step = _find_exponent_step(particles[:, -1], 1 - exponent)
        is_last, exponent = step == 1 - exponent, exponent + step
        particles = rng.choice(particles, n_particles, p=softmax(step * particles[:, -1]))
        for _ in range(n_moves * (2 if is_last else 1)):
            proposals = evaluate(_propose(particles[:, :-2], rng))
            log_ratios = (proposals[:, -2:] - particles[:, -2:]) @ [1, exponent]
            is_accepted = log_ratios > -rng.exponential(size=n_particles)
            particles[is_accepted] = proposals[is_accepted]
        if is_last:
            return particles[:n_samples, :-2]
    raise RuntimeError(
        f"The likelihood's exponent is {exponent:.2g} after {_MAX_STAGES} stages. The observations "
        "may be far from the simulations."
    )


def _find_exponent_step(log_likelihoods: NDArray, max_step: float) -> float:
    def compute_excess(log_step: float) -> float:
        weights = softmax(np.exp(log_step) * log_likelihoods)
        return 1 / (weights @ weights) - _RETAINED_FRACTION * len(weights)

    if compute_excess(np.log(max_step)) >= 0:
        return max_step
    return np.exp(brentq(compute_excess, _MIN_LOG_STEP, np.log(max_step), xtol=0.01))


def _propose(theta: NDArray, rng: Generator) -> NDArray:
    """Differential evolution. Small scales suit narrow modes; a scale of one jumps between them."""
    first, second = rng.integers(len(theta), size=(2, len(theta)))
    scales = np.minimum(1, 10 ** rng.uniform(-1.5, 0.3, (len(theta), 1)))
    return theta + scales * (theta[first] - theta[second])
