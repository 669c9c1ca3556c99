"""A posterior for one observation, from simulations that concentrate on it in rounds."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import softmax

from .._utils.fitting import rollback_on_error
from .._utils.sklearn_private import Interval
from .._validation.simulations import fill_masked_values, find_finite_simulations
from ._out_of_distribution import warn_if_out_of_distribution
from ._prior import Prior
from ._single_observation import SingleObservationPosterior, fill_single_observation_docstring
from ._stacking import PosteriorStack
from ._transforms import COUPLINGS
from ._truncation import TruncatedPrior
from .density import FlowDensity
from .likelihood import FlowLikelihood
from .posterior import FlowPosterior

_MIN_ROUND_SIZE = 50
_N_EXCLUDED_DRAWS, _MIN_REGION_DRAWS = 5, 2000
_MIN_P_VALUE = 1e-4
_MAX_LIKELIHOOD_VALUES = 32
_MAX_HELD_OUT_ROWS = 200
_MAX_CANDIDATE_CHUNKS = 30
#: With fewer draws, the final flow is too smooth to separate narrow modes.
_MIN_FINAL_DRAWS = 10_000


@fill_single_observation_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class SequentialPosterior(SingleObservationPosterior):
    """The posterior of one observation, from a simulator and a prior that is truncated in rounds.

    Each round fits a `FlowPosterior`, truncates the prior to that posterior's highest-density
    region, and simulates there. The last posterior is corrected by learned likelihoods, as far as
    held-out simulations support that, and a `FlowDensity` is fitted to the result. So sampling
    needs no rejection or MCMC, and the density is normalised.

    Parameters
    ----------
    simulator : callable, default=None
        ``simulator(theta, rng)`` maps parameters (n, parameters) and a NumPy ``Generator`` to
        observations (n, ...). It is called once a round. Rows with NaN or infinity are dropped,
        with a ``FailedSimulationsWarning``. It is not saved.
    {prior}
    n_simulations : int, default=10000
        The total, which the rounds share equally.
    n_rounds : int, default=4
    excluded_mass : float, default=0.0001
        The posterior mass that each truncation leaves out.
    learn_likelihood : bool, default=True
        Whether to try the correction. It applies to real observations of up to 32 values, if
        ``posterior`` has no ``noise``.
    posterior : FlowPosterior, optional
        The settings of each round's flow, such as ``embedding``, which is refitted each round,
        ``noise``, ``ood_alpha`` and ``device``. Its ``bounds``, ``periodic`` and ``random_state``
        are replaced.
    density : FlowDensity, optional
        The same for the final flow.
    {run}

    Attributes
    ----------
    {densities}
    likelihood_weight_ : float
        The weight of the learned likelihoods, from 0 (the posterior flow alone) to 1.
    history_ : DataFrame
        For each round: ``prior_mass``, that of the region in which it simulated; ``n_rows``, the
        number of simulations so far in that region; and the observation's ``p_value`` among them.

    Examples
    --------
    >>> from scipy.stats import norm
    >>> from skdimred import FlowDensity, FlowPosterior, SequentialPosterior
    >>> posterior = SequentialPosterior(
    ...     simulator=lambda theta, rng: rng.normal(theta, 0.1),
    ...     prior={"mean": norm(0, 10)},
    ...     n_simulations=400,
    ...     n_rounds=2,
    ...     posterior=FlowPosterior(max_epochs=2, n_couplings=0),
    ...     density=FlowDensity(max_epochs=1, n_couplings=0),
    ...     random_state=0,
    ... ).fit([3.0])
    >>> draws = posterior.sample(1000)
    >>> round(float(draws.mean())), round(float(draws.std()), 1)
    (3, 0.1)
    """

    simulator: Any = None
    n_simulations: int = 10_000
    n_rounds: int = 4
    excluded_mass: float = 1e-4
    learn_likelihood: bool = True
    posterior: FlowPosterior | None = None

    _parameter_constraints: ClassVar[dict] = {
        **SingleObservationPosterior._parameter_constraints,
        "simulator": [callable],
        "n_simulations": [Interval(Integral, 1, None, closed="left")],
        "n_rounds": [Interval(Integral, 1, None, closed="left")],
        "excluded_mass": [Interval(Real, 1e-6, 0.5, closed="both")],
        "learn_likelihood": ["boolean"],
        "posterior": [FlowPosterior, None],
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Run the rounds. A failed or interrupted fit leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like
            The observation: one row of the simulator's output.
        y : ignored

        Returns
        -------
        self
        """
        with rollback_on_error(self):
            prior, rng = self._begin_fit()
            first_size, *other_sizes = self._get_round_sizes()
            _check_signature(self.simulator)
            if not np.isfinite(X := np.asarray(fill_masked_values(X))).all():
                raise ValueError("The observation X contains NaN or infinity.")
            theta, x = self._simulate(prior.sample(first_size, rng), X, rng)
            observation = X.reshape(1, *x.shape[1:])
            log_prior, prior_mass = prior.log_prob, 1.0
            for size in other_sizes:
                posterior = self._fit_posterior(theta, x, prior, rng)
                self._check_observation(posterior, observation, prior_mass, len(x))
                region = self._truncate_prior(prior, posterior, observation)
                log_prior, (new_theta, prior_mass) = region.log_prob, region.sample(size, rng)
                new_theta, new_x = self._simulate(new_theta, X, rng)
                # Earlier rows inside the region are also draws from the truncated prior.
                kept = log_prior(theta) > -np.inf
                theta, x = np.r_[theta[kept], new_theta], np.r_[x[kept], new_x]
            stack, weights = self._fit_stack(theta, x, prior, log_prior, rng)
            p_value = self._check_observation(stack.posterior, observation, prior_mass, len(x))
            if (alpha := self._template.ood_alpha) is not None:
                warn_if_out_of_distribution(np.array([p_value]), alpha)
            draws, draw_weights = self._sample_stack(stack, weights, observation)
            density = self._clone_flow(self.density or FlowDensity(), prior, rng)
            self.densities_ = [density.fit(draws, sample_weight=draw_weights)]
            self.likelihood_weight_ = float(weights.sum())
        return self

    @property
    def _template(self) -> FlowPosterior:
        return self.posterior or FlowPosterior()

    def _get_round_sizes(self) -> list[int]:
        if self.n_simulations < _MIN_ROUND_SIZE * self.n_rounds:
            raise ValueError(
                f"n_simulations must be at least {_MIN_ROUND_SIZE} for each of the "
                f"n_rounds={self.n_rounds}; got {self.n_simulations}."
            )
        return [len(rows) for rows in np.array_split(range(self.n_simulations), self.n_rounds)]

    def _simulate(self, theta: NDArray, X: NDArray, rng: Generator) -> tuple[NDArray, NDArray]:
        """Return the parameters and the outputs of the successful simulations."""
        x = np.asarray(fill_masked_values(self.simulator(theta.copy(), rng)))
        row_shape = x[0].squeeze().shape if x.shape[:1] == theta.shape[:1] else None
        if X.ndim and len(X) > 1 and X[0].squeeze().shape == row_shape:
            raise ValueError(
                f"X must be one observation, of shape {x.shape[1:]} like a row of the simulator's "
                f"output, but it holds {len(X):,}. Fit each separately or, if they share their "
                "parameters, use FlowLikelihood.sample_posterior."
            )
        if row_shape != X.squeeze().shape:
            raise ValueError(
                f"simulator must return one row like the observation X, of shape {X.shape}, for "
                f"each of {len(theta):,} rows of parameters; got shape {x.shape}."
            )
        if len(rows := find_finite_simulations(x)) < _MIN_ROUND_SIZE // 2:
            raise ValueError(
                f"Only {len(rows)} of a round's {len(x):,} simulations are finite; at least "
                f"{_MIN_ROUND_SIZE // 2} are needed. Narrow the prior, or increase n_simulations."
            )
        return theta[rows], (x[:, None] if x.ndim == 1 else x)[rows]

    def _fit_posterior(
        self, theta: NDArray, x: NDArray, prior: Prior, rng: Generator
    ) -> FlowPosterior:
        return self._clone_flow(self._template, prior, rng).set_params(ood_alpha=None).fit(x, theta)

    def _check_observation(
        self, posterior: FlowPosterior, observation: NDArray, prior_mass: float, n_rows: int
    ) -> float:
        """Record the round, and return the observation's p-value; raise if it is negligible."""
        p_value = float(posterior.compute_p_values(observation)[0])
        self._record_round(prior_mass=prior_mass, n_rows=n_rows, p_value=p_value)
        if p_value < _MIN_P_VALUE and self._template.ood_alpha is not None:
            raise ValueError(
                f"The observation is unlike the simulations of round {len(self.history_)} (p-value "
                f"{p_value:.2g}): its parameters are outside the prior, or the simulator cannot "
                "produce it. Pass posterior=FlowPosterior(ood_alpha=None) to fit it regardless."
            )
        return p_value

    def _truncate_prior(
        self, prior: Prior, posterior: FlowPosterior, observation: NDArray
    ) -> TruncatedPrior:
        n_draws = max(_MIN_REGION_DRAWS, math.ceil(_N_EXCLUDED_DRAWS / self.excluded_mass))
        draws = posterior.sample(observation, n_draws)[0]
        log_posterior = partial(posterior.log_prob, observation)
        return TruncatedPrior(prior, draws, log_posterior, self.excluded_mass)

    def _fit_stack(
        self, theta: NDArray, x: NDArray, prior: Prior, log_prior: Callable, rng: Generator
    ) -> tuple[PosteriorStack, NDArray]:
        """Fit the last round's flows; return them, and the weights of the likelihoods."""
        is_simple = x[0].size <= _MAX_LIKELIHOOD_VALUES and not np.iscomplexobj(x)
        if not (self.learn_likelihood and is_simple and self._template.noise is None):
            posterior = self._fit_posterior(theta, x, prior, rng)
            return PosteriorStack(posterior, [], log_prior), np.zeros(0)
        n_held_out = min(_MAX_HELD_OUT_ROWS, len(x) // 10)
        rows, held_out = slice(-n_held_out), slice(-n_held_out, None)
        stack = PosteriorStack(
            self._fit_posterior(theta[rows], x[rows], prior, rng),
            [
                self._fit_likelihood(theta[rows], x[rows], coupling, prior, rng)
                for coupling in COUPLINGS
            ],
            log_prior,
        )
        return stack, stack.fit_weights(x[held_out], theta[held_out])

    def _fit_likelihood(
        self, theta: NDArray, x: NDArray, coupling: str, prior: Prior, rng: Generator
    ) -> Callable[[NDArray, NDArray], NDArray]:
        """Return ``log_likelihood(theta, x)``, which ignores the constant values of ``x``."""
        is_varying = (x != x[0]).any(axis=0)
        template = FlowLikelihood(
            coupling=coupling,
            n_couplings=min(2, self._template.n_couplings),
            max_epochs=self._template.max_epochs,
            device=self._template.device,
        )
        flow = self._clone_flow(template, prior, rng).fit(x[:, is_varying], theta)
        return lambda theta, x: flow.log_prob(x[:, is_varying], theta)

    def _sample_stack(
        self, stack: PosteriorStack, weights: NDArray, observation: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Return weighted draws, if possible of effective sample size ``n_draws``."""
        draws, log_weights, n_draws = [], [], max(self.n_simulations, _MIN_FINAL_DRAWS)
        for _ in range(_MAX_CANDIDATE_CHUNKS):
            draws.append(stack.posterior.sample(observation, n_draws))
            log_indicator, log_ratios = stack.compute_log_ratios(observation, draws[-1])
            log_weights.append(log_indicator + log_ratios @ weights)
            draw_weights = softmax(np.ravel(log_weights))
            if 1 / np.square(draw_weights).sum() >= n_draws:
                break
        return np.hstack(draws)[0], draw_weights


def _check_signature(simulator: Callable) -> None:
    try:
        inspect.signature(simulator, follow_wrapped=False).bind(None, None)
    except ValueError:
        return  # A compiled function may have no signature.
    except TypeError as error:
        raise TypeError(
            "simulator is called as simulator(theta, rng), with parameters (n, parameters) and a "
            f"NumPy Generator, but its signature does not match: {error}."
        ) from error
