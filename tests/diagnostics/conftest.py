from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import norm


@dataclass
class GaussianPosterior:
    """The exact posterior for a standard normal prior and unit noise, if ``width`` is 1."""

    width: float = 1.0
    bounds: object = None

    def sample(self, X, n_samples, random_state=None):
        noise = np.random.default_rng(random_state).normal(size=(len(X), n_samples, X.shape[1]))
        return np.asarray(X)[:, None] / 2 + self.width * 0.5**0.5 * noise

    def log_prob(self, X, theta):
        mean = np.asarray(X)[:, None] / 2 if theta.ndim == 3 else np.asarray(X) / 2
        return norm.logpdf(theta, mean, self.width * 0.5**0.5).sum(axis=-1)


@pytest.fixture(scope="session")
def gaussian():
    return GaussianPosterior
