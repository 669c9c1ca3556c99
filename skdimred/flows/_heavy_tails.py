"""Fitted flows with a Student's t in place of their base normal, for use as proposals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import stats
from scipy.special import logsumexp
from torch import Tensor

from .._utils.random_state import make_generator
from ._networks import Flow
from ._support import Support
from .density import FlowDensity


@dataclass(frozen=True)
class HeavyTailedDensity:
    """``density`` with wider tails, which limit the importance weights where it is too low."""

    density: FlowDensity

    def sample(self, n_samples: int, *, random_state: Generator) -> NDArray:
        z = self._base.rvs(n_samples, random_state=random_state)
        return self.density.inverse_transform(np.reshape(z, (n_samples, -1)))

    def score_samples(self, theta: NDArray) -> NDArray:
        columns = self.density._apply_in_blocks(
            _map_with_jacobian,
            self.density._context,
            torch.tensor(theta)[None],
            (theta.shape[1] + 1,),
        )[0].numpy()
        return self._base.logpdf(columns[:, :-1]) + columns[:, -1]

    @property
    def _base(self) -> Any:
        # Degrees of freedom that grow with the dimension keep the loss of efficiency near 15%.
        n_parameters = self.density.n_features_in_
        return stats.multivariate_t(np.zeros(n_parameters), df=5 + n_parameters)


@dataclass(frozen=True)
class HeavyTailedMixture:
    """A defensive mixture, of `HeavyTailedDensity` components."""

    components: list[HeavyTailedDensity]
    weights: NDArray
    #: The default ``random_state`` of `sample`.
    seeds: np.random.RandomState | None

    def sample(self, n_samples: int, *, random_state: Any = None) -> NDArray:
        """Return draws of shape (n_samples, parameters)."""
        # A spawned generator is independent of the one that fit used, even for the same seed.
        rng = make_generator(self.seeds if random_state is None else random_state).spawn(1)[0]
        counts = zip(self.components, rng.multinomial(n_samples, self.weights), strict=True)
        draws = [component.sample(n, random_state=rng) for component, n in counts if n]
        return rng.permutation(np.vstack(draws))

    def score_samples(self, X: Any) -> NDArray:
        """Return the normalised log density of each row, whose columns are as in `sample`."""
        theta = np.asarray(X, np.float64)
        log_densities = [component.score_samples(theta) for component in self.components]
        return logsumexp(log_densities, axis=0, b=self.weights[:, None])


def _map_with_jacobian(flow: Flow, support: Support, contexts: Tensor, theta: Tensor) -> Tensor:
    """Return the base points, with the log Jacobian determinant as a last column."""
    standard, log_slope = support(theta)
    z, log_determinant = flow.build_transform(contexts).call_and_ladj(standard)
    values = torch.where(support.contains(theta).all(-1), log_slope + log_determinant, -torch.inf)
    return torch.cat([z, values[..., None]], dim=-1)
