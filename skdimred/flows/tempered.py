"""A posterior fitted to a known likelihood, by adaptive importance sampling."""

import math
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from .._utils.fitting import rollback_on_error
from .._utils.sklearn_private import Interval
from .._validation.simulations import evaluate_in_chunks, find_finite_simulations
from ._heavy_tails import HeavyTailedDensity, HeavyTailedMixture
from ._prior import Prior
from ._simulations import check_theta
from ._single_observation import SingleObservationPosterior, fill_single_observation_docstring
from .density import FlowDensity

_BETAS = np.geomspace(1e-15, 1, 301)
_N_POOLED_ROUNDS = 4
#: Each flow in ``proposal_`` has this many times the weight of the previous one.
_WEIGHT_RATIO = 4.0
_TRAINING_FRACTION = 0.2
_MIN_EFFECTIVE_SIZE = 10


@fill_single_observation_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class TemperedPosterior(SingleObservationPosterior):
    r"""A flow fitted to one posterior through its likelihood: a proposal for ``reweight``.

    Each round draws from the latest flow, and fits a new one to the last four rounds' draws,
    weighted towards :math:`p(\theta) L(\theta)^\beta`. :math:`\beta \le 1` is the highest value
    that leaves an effective sample size of a fifth of a round. `sample` and `score_samples` use the
    last flow, which approximates the posterior; ``reweight`` uses the wider ``proposal_``.

    Parameters
    ----------
    log_likelihood : callable, default=None
        Maps up to 1,000 parameters (n, parameters) to values (n,). -inf is a likelihood of zero,
        and so are NaN and +inf, with a ``FailedSimulationsWarning``. It is not saved.
    {prior}
    n_draws : int, default=5000
        The number of likelihood evaluations in each round. Increase it to keep small modes.
    target_efficiency : float, default=0.2
        Stop when two consecutive rounds' draws have this effective sample size, as a fraction of
        their number, for the untempered posterior.
    max_rounds : int, default=40
        There is a ``ConvergenceWarning`` if the target is not reached by then.
    density : FlowDensity, optional
        The settings of each flow; by default ``FlowDensity(whiten=True)``. Its ``bounds``,
        ``periodic`` and ``random_state`` are replaced.
    {run}

    Attributes
    ----------
    {densities}
    history_ : DataFrame
        For each round, the ``efficiency`` of its draws for the untempered posterior, and the
        ``beta`` and ``effective_size`` of the weights that its flow was fitted to.

    Examples
    --------
    >>> from scipy.stats import norm
    >>> from skdimred import FlowDensity, TemperedPosterior
    >>> from skdimred.diagnostics import reweight
    >>> def log_likelihood(theta):
    ...     return norm(3, 0.01).logpdf(theta).sum(axis=1)
    >>> posterior = TemperedPosterior(
    ...     log_likelihood=log_likelihood,
    ...     prior=[(0, 10), (0, 10)],
    ...     n_draws=1000,
    ...     density=FlowDensity(whiten=True, n_couplings=0, max_epochs=1),
    ...     random_state=0,
    ... ).fit()
    >>> round(reweight(posterior, log_likelihood).log_evidence, 1)  # log(1 / 100)
    -4.6
    """

    log_likelihood: Any = None
    n_draws: int = 5000
    target_efficiency: float = 0.2
    max_rounds: int = 40

    _parameter_constraints: ClassVar[dict] = {
        **SingleObservationPosterior._parameter_constraints,
        "log_likelihood": [callable],
        "n_draws": [Interval(Integral, 100, None, closed="left")],
        "target_efficiency": [Interval(Real, 0, 1, closed="neither")],
        "max_rounds": [Interval(Integral, 1, None, closed="left")],
    }

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Run the rounds. A failed or interrupted fit leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like of shape (n, parameters), optional
            Approximate posterior draws, as from a `FlowPosterior`, to start from instead of the
            prior. This saves rounds, but a mode that they miss may stay missing.
        y : ignored

        Returns
        -------
        self
        """
        with rollback_on_error(self):
            prior, rng = self._begin_fit()
            template = self.density or FlowDensity(whiten=True)
            theta, log_proposal = prior.sample(self.n_draws, rng), prior.log_prob
            if X is not None:
                flow = _fit_starting_draws(self._clone_flow(template, prior, rng), X, prior)
                theta, log_proposal = self._propose_draws(flow, rng)
            flows: deque[FlowDensity] = deque(maxlen=_N_POOLED_ROUNDS)
            rounds: deque[tuple] = deque(maxlen=_N_POOLED_ROUNDS)
            for _ in range(self.max_rounds):
                theta, log_prior, log_likelihood = self._evaluate_draws(theta, prior)
                log_weights = log_prior + log_likelihood - log_proposal(theta)
                efficiency = _compute_effective_size(log_weights) / self.n_draws
                rounds.append((log_proposal, theta, log_prior, log_likelihood))
                pooled, beta, log_weights = self._weight_rounds(*zip(*rounds, strict=True))
                flow = self._clone_flow(template, prior, rng)
                flows.append(flow.fit(pooled, sample_weight=softmax(log_weights)))
                size = _compute_effective_size(log_weights)
                self._record_round(efficiency=efficiency, beta=beta, effective_size=size)
                # One round's estimate is noisy, since it may contain none of the rare high weights.
                if (self.history_["efficiency"].tail(2) >= self.target_efficiency).sum() == 2:
                    break
                theta, log_proposal = self._propose_draws(flow, rng)
            else:
                warnings.warn(
                    f"After max_rounds={self.max_rounds}, beta is {beta:.3g} and the efficiency is "
                    f"{efficiency:.3g}; target_efficiency is {self.target_efficiency}. Increase "
                    "max_rounds or n_draws, or marginalise some parameters.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
            self.densities_ = list(flows)
        return self

    @property
    def proposal_(self) -> HeavyTailedMixture:
        """The mixture of the last four flows, each with a Student's t as its base distribution.

        It has ``sample`` and ``score_samples``, for importance sampling.
        """
        check_is_fitted(self)
        return HeavyTailedMixture(
            [HeavyTailedDensity(density) for density in self.densities_],
            softmax(np.log(_WEIGHT_RATIO) * np.arange(len(self.densities_))),
            self._get_seeds(),
        )

    def _propose_draws(self, flow: FlowDensity, rng: Generator) -> tuple[NDArray, Callable]:
        proposal = HeavyTailedDensity(flow)
        return proposal.sample(self.n_draws, random_state=rng), proposal.score_samples

    def _evaluate_draws(self, theta: NDArray, prior: Prior) -> tuple[NDArray, NDArray, NDArray]:
        """Return the rows of positive posterior density, their log prior and log-likelihood."""
        log_prior = prior.log_prob(theta)
        theta, log_prior = theta[log_prior > -np.inf], log_prior[log_prior > -np.inf]
        values = evaluate_in_chunks(self.log_likelihood, theta, "log_likelihood")
        if (rows := np.isfinite(values)).sum() < _MIN_EFFECTIVE_SIZE:
            raise ValueError(
                f"log_likelihood is finite at only {rows.sum()} of n_draws={self.n_draws} points. "
                "Increase n_draws, narrow the prior, or pass approximate posterior draws to fit."
            )
        find_finite_simulations(np.maximum(values, 0))  # Warns of NaN and +inf, but not of -inf.
        return theta[rows], log_prior[rows], values[rows]

    def _weight_rounds(
        self, log_proposals: tuple[Callable, ...], *columns: tuple[NDArray, ...]
    ) -> tuple[NDArray, float, NDArray]:
        """Pool the rounds; return their draws, the highest usable beta, and their log weights."""
        theta, log_prior, log_likelihood = map(np.concatenate, columns)
        # Dividing by the mixture of all the proposals bounds the weights in any one's tails.
        log_ratio = log_prior - logsumexp([function(theta) for function in log_proposals], axis=0)
        target_size = _TRAINING_FRACTION * self.n_draws
        rank = min(math.isqrt(int(target_size)), len(theta))

        def clip_log_weights(beta: float) -> NDArray:
            """Clip the highest weights, so that a few outliers cannot stall the schedule."""
            log_weights = log_ratio + beta * log_likelihood
            return np.minimum(log_weights, np.partition(log_weights, -rank)[-rank])

        sizes = np.array([_compute_effective_size(clip_log_weights(beta)) for beta in _BETAS])
        beta = _BETAS[sizes >= min(target_size, 0.8 * sizes.max())][-1]
        # For training, clip only at sqrt(n) times the mean, so that the flow extends to outliers.
        log_weights = log_ratio + beta * log_likelihood
        log_limit = logsumexp(clip_log_weights(beta)) - math.log(len(theta)) / 2
        return theta, beta, np.minimum(log_weights, log_limit)


def _fit_starting_draws(flow: FlowDensity, X: Any, prior: Prior) -> FlowDensity:
    try:
        return flow.fit(check_theta(X, prior.names, len(prior.bounds)))
    except ValueError as error:
        raise ValueError(
            f"X holds starting draws, of shape (n, {len(prior.bounds)}), and the observation "
            f"belongs in log_likelihood. Omit X to start from prior. Fitting X failed: {error}"
        ) from error


def _compute_effective_size(log_weights: NDArray) -> float:
    return float(1 / np.square(softmax(log_weights)).sum())
