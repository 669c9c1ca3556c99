"""Four inference problems of the sbibm suite, whose true posteriors are known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray


@dataclass(frozen=True)
class PosteriorTask:
    """A simulator whose prior is uniform from ``-limit`` to ``limit`` in each parameter."""

    simulator: Callable[[NDArray, Generator], NDArray]
    n_parameters: int
    limit: float

    @property
    def bounds(self) -> NDArray:
        return np.tile([-self.limit, self.limit], (self.n_parameters, 1))

    def simulate(self, n: int, seed: int) -> tuple[NDArray, NDArray]:
        rng = np.random.default_rng(seed)
        theta = rng.uniform(-self.limit, self.limit, (n, self.n_parameters))
        return self.simulator(theta, rng), theta


def simulate_two_moons(theta: NDArray, rng: Generator) -> NDArray:
    angle = rng.uniform(-np.pi / 2, np.pi / 2, len(theta))
    radius = rng.normal(0.1, 0.01, len(theta))
    along, across = theta.sum(axis=1) / 2**0.5, (theta[:, 1] - theta[:, 0]) / 2**0.5
    return np.c_[radius * np.cos(angle) + 0.25 - abs(along), radius * np.sin(angle) + across]


def simulate_gaussian_linear_uniform(theta: NDArray, rng: Generator) -> NDArray:
    return rng.normal(theta, 0.1**0.5)


def simulate_gaussian_mixture(theta: NDArray, rng: Generator) -> NDArray:
    return rng.normal(theta, rng.choice([1.0, 0.1], (len(theta), 1)))


def simulate_slcp(theta: NDArray, rng: Generator) -> NDArray:
    first, second = rng.normal(size=(2, len(theta), 4))
    correlation = np.tanh(theta[:, 4:])
    second = correlation * first + np.sqrt(1 - correlation**2) * second
    points = theta[:, None, :2] + theta[:, None, 2:4] ** 2 * np.stack([first, second], axis=2)
    return points.reshape(len(theta), 8)


TASKS = {
    "two_moons": PosteriorTask(simulate_two_moons, 2, 1.0),
    "gaussian_linear_uniform": PosteriorTask(simulate_gaussian_linear_uniform, 10, 1.0),
    "gaussian_mixture": PosteriorTask(simulate_gaussian_mixture, 2, 10.0),
    "slcp": PosteriorTask(simulate_slcp, 5, 3.0),
}
