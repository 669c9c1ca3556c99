"""One interface to a conditional or an unconditional density."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._parameters import attach_names

LogDensity = Callable[[NDArray], Any]


def get_parameter_names(proposal: Any) -> list | None:
    """Return the column names of the proposal's parameters, if they had any."""
    names = getattr(proposal, "parameter_names_", getattr(proposal, "feature_names_in_", None))
    return None if names is None else list(names)


def condition_on_observation(
    proposal: Any, observation: Any
) -> tuple[Callable[[int, int], NDArray], LogDensity]:
    """Return the functions ``sample(n_samples, seed)`` and ``log_density(theta)``."""
    if observation is None:
        if not hasattr(proposal, "score_samples"):
            raise ValueError(f"A {type(proposal).__name__} needs an observation to condition on.")
        return (
            lambda n, seed: np.asarray(proposal.sample(n, random_state=seed), np.float64),
            lambda theta: proposal.score_samples(
                attach_names(theta, get_parameter_names(proposal))
            ),
        )
    if not hasattr(proposal, "log_prob"):
        raise ValueError(f"A {type(proposal).__name__} has no log_prob, so takes no observation.")
    X = np.atleast_1d(observation)
    sample_shape = getattr(proposal, "sample_shape_", X.shape)
    X = observation if X.shape == (1, *sample_shape) else X[None]
    return (
        lambda n, seed: np.asarray(proposal.sample(X, n, random_state=seed)[0], np.float64),
        lambda theta: proposal.log_prob(X, theta[None])[0],
    )
