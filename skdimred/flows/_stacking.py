"""Correcting a learned posterior by learned likelihoods, weighted on held-out simulations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import LinearConstraint, minimize
from scipy.special import log_softmax, softmax

from .posterior import FlowPosterior

_N_CONTRASTIVE_DRAWS = 127


@dataclass
class PosteriorStack:
    r"""The weighted geometric mean of a learned posterior :math:`q` and of each :math:`p L_k`.

    It is :math:`q \prod_k r_k^{w_k}`, with the ratios :math:`r_k = p L_k / q`.
    """

    posterior: FlowPosterior
    #: Densities of an observation's values given the parameters.
    likelihoods: list[Callable[[NDArray, NDArray], NDArray]]
    log_prior: Callable[[NDArray], NDArray]

    def compute_log_ratios(self, x: NDArray, theta: NDArray) -> tuple[NDArray, NDArray]:
        """Return the log of the prior's indicator (n, draws), and the log ratios (n, draws, k).

        ``theta`` has the shape (n, draws, parameters), for the n rows of ``x``.
        """
        points, shape = theta.reshape(-1, theta.shape[2]), theta.shape[:2]
        log_base = self.log_prior(points) - self.posterior.log_prob(x, theta).ravel()
        inside = np.isfinite(log_base)
        log_ratios = np.zeros((len(points), len(self.likelihoods)))
        for column, log_likelihood in zip(log_ratios.T, self.likelihoods, strict=True):
            values = log_base + log_likelihood(points, x.repeat(shape[1], axis=0))
            column[inside] = values[inside]
        return np.where(inside, 0, -np.inf).reshape(shape), log_ratios.reshape(*shape, -1)

    def fit_weights(self, x: NDArray, theta: NDArray) -> NDArray:
        """Return the non-negative weights, of sum at most 1, that best predict ``theta``.

        Each true row is contrasted with draws from the posterior, which gives a lower bound on the
        gain in log density. The loss is convex.
        """
        candidates = np.hstack([theta[:, None], self.posterior.sample(x, _N_CONTRASTIVE_DRAWS)])
        log_indicator, log_ratios = self.compute_log_ratios(x, candidates)
        log_indicator[:, 0] = 0

        def compute_loss(weights: NDArray) -> tuple[float, NDArray]:
            logits = log_indicator + log_ratios @ weights
            gradient = np.vecmat(softmax(logits, axis=1), log_ratios) - log_ratios[:, 0]
            return -log_softmax(logits, axis=1)[:, 0].mean(), gradient.mean(axis=0)

        n_weights = len(self.likelihoods)
        return minimize(
            compute_loss,
            np.zeros(n_weights),
            jac=True,
            bounds=[(0, 1)] * n_weights,
            constraints=LinearConstraint(np.ones(n_weights), ub=1),
        ).x
