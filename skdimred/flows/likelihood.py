"""A likelihood learned from simulations."""

import math
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._torch.devices import get_module_on_device, resolve_device
from .._torch.inference import predict_rows, read_rows, sample_row_indices
from .._training import FitContext, TrainingConfig
from .._utils.random_state import make_generator
from .._utils.saved_keys import load_saved_weights
from .._validation.simulations import OutOfDistributionWarning, find_finite_simulations
from ._base import SimulationFlow, fill_flow_docstring
from ._networks import Conditioner, Flow, RidgeBaseline, compute_log_density
from ._prior import Prior, parse_prior
from ._simulations import pair_with_observations
from ._smc import sample_posterior
from ._support import MAX_PARAMETERS, Support

_MAX_BASELINE_ROWS = 10_000
#: Up to this fraction of the draws may lie beyond the training range by this fraction of its width.
_MAX_EXTRAPOLATED_FRACTION, _RANGE_MARGIN = 0.01, 0.05
_N_PRIOR_CHECK_DRAWS = 2000


@fill_flow_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class FlowLikelihood(SimulationFlow):
    r"""A flow of the data given the parameters: a likelihood, from simulations alone.

    It maximises the mean of :math:`\log q(x \mid \theta)`. The optimum does not depend on how
    :math:`\theta` was drawn, so one model serves any prior within the training range, and any
    number of independent observations. Rows are held out as in `FlowPosterior`.

    Parameters
    ----------
    {support}
    n_couplings : int, default=3
    max_epochs : int or "auto", default="auto"
        "auto" runs about ``9 * sqrt(n)`` steps, and stops early if the validation loss does not
        improve for 40% of them.
    {schedule}
    {training}

    Attributes
    ----------
    support_, parameter_support_ : torch.nn.Module
        The maps of the data and of the parameters to the network's units.
    baseline_ : torch.nn.Module
        The ridge regression that the network corrects.
    parameter_range_ : ndarray of shape (parameters, 2)
        The lowest and the highest training value of each parameter.
    {parameters}
    {fitted}

    Examples
    --------
    >>> import numpy as np
    >>> from skdimred import FlowLikelihood
    >>> rng = np.random.default_rng(0)
    >>> means = rng.uniform(0, 10, (1000, 1))
    >>> flow = FlowLikelihood(n_couplings=0, max_epochs=3, random_state=0)
    >>> flow = flow.fit(rng.normal(means, 1), means)
    >>> draws = flow.sample_posterior([[3], [4], [4], [5]], prior=(2, 8))
    >>> draws.shape, round(float(draws.mean())), round(float(draws.std()), 1)
    ((1000, 1), 4, 0.5)
    """

    if TYPE_CHECKING:  # annotations outside this block would be parameters
        parameter_support_: Support = field(init=False)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on simulations. A failed or interrupted fit leaves the estimator unchanged.

        Simulations with NaN or infinity are dropped, and counted in a warning. The likelihood is
        then conditional on the simulation succeeding.

        Parameters
        ----------
        X : array-like of shape (n, values)
            Simulated observations, noise included: up to 256 real, continuous values.
        y : array-like of shape (n, parameters) or (n,)
            The ``theta`` of each. They should cover every prior that the model will be used with.

        Returns
        -------
        self
        """
        return super().fit(X, y)

    def log_prob(self, X: Any, theta: Any) -> NDArray[np.float64]:
        """Compute the log density of each observation, in the units of ``X``.

        It is -inf where ``theta`` is outside ``bounds``.

        Parameters
        ----------
        X : array-like of shape (observations, values)
        theta : array-like of shape (observations, parameters) or (observations, draws, parameters)
            A single row of ``X``, or of ``theta``, is paired with every row of the other.

        Returns
        -------
        ndarray of shape (observations,) or (observations, draws)
        """
        x = self._read_observations(X)
        points, shape = pair_with_observations(self._check_theta(theta), len(x))
        x = x.repeat_interleave(points.shape[1], dim=0)
        return self._compute_log_densities(x[:, None], points.flatten(0, 1)).reshape(shape)

    def score(self, X: Any, y: Any) -> float:
        """Return the mean of `log_prob` over simulations; failed ones are dropped, as in `fit`.

        Parameters
        ----------
        X : array-like of shape (n, values)
        y : array-like of shape (n, parameters) or (n,)

        Returns
        -------
        float
        """
        check_is_fitted(self)
        X, theta = self._check_samples(X, reset=False), self._check_theta(y)
        rows = find_finite_simulations(X, theta)
        x, points = read_rows(X, rows)[:, None], torch.from_numpy(theta[rows])
        return float(self._compute_log_densities(x, points).mean())

    def make_log_likelihood(self, X: Any) -> Callable[[Any], NDArray[np.float64]]:
        """Return the joint log likelihood of independent observations, for ``reweight`` or MCMC.

        Parameters
        ----------
        X : array-like of shape (observations, values)

        Returns
        -------
        callable
            Maps parameters (n, parameters) to values (n,).
        """
        return partial(
            self._compute_joint_log_likelihood, self._read_observations(X), torch.float64
        )

    def sample_posterior(
        self, X: Any, n_samples: int = 1000, *, prior: Any, random_state: Any = None
    ) -> NDArray[np.float64]:
        """Draw the parameters that independent observations share, by sequential Monte Carlo.

        The time is at least proportional to the number of observations, and to ``n_samples`` above
        2,000.

        Parameters
        ----------
        X : array-like of shape (observations, values)
        n_samples : int, default=1000
        prior : distribution, list or dict
            A continuous scipy or torch distribution; a pair ``(low, high)`` for a uniform one; a
            list of these, which are independent; or a dict of them by parameter name. It is
            restricted to ``bounds``. If it extends beyond the training range, there is an
            ``OutOfDistributionWarning``.
        random_state : int, RandomState, Generator or None, default=None
            By default each call gives new draws, in a sequence seeded by the estimator's own
            ``random_state``.

        Returns
        -------
        ndarray of shape (n_samples, parameters)
            The columns are in the order of the training parameters.
        """
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        # As for a posterior's draws, the rounding error of float32 is far below the sampling error.
        x = self._read_observations(X)
        log_likelihood = partial(self._compute_joint_log_likelihood, x, torch.float32)
        rng = make_generator(self._seed_generator if random_state is None else random_state)
        return sample_posterior(log_likelihood, self._check_prior(prior, rng), n_samples, rng)

    def _prepare_training(self, X: NDArray, y: Any, context: FitContext) -> TrainingConfig:
        if X.ndim != 2 or X.shape[1] > MAX_PARAMETERS:
            raise ValueError(
                f"X must be a table of at most {MAX_PARAMETERS} columns, but its shape is "
                f"{X.shape}. Compress it first, for example with a WaveformSVD."
            )
        all_theta = self._check_training_parameters(y)
        rows = find_finite_simulations(X, all_theta)
        x, theta = read_rows(X, rows), torch.from_numpy(all_theta[rows])
        if not self._is_warm_start:
            self.support_, self.parameter_support_ = Support(x.shape[1]), Support(theta.shape[1])
            self.support_.fit_statistics(x, None, None, getattr(self, "feature_names_in_", None))
            self.parameter_support_.fit_statistics(
                theta, self.bounds, self.periodic, self.parameter_names_
            )
            self.parameter_range_ = torch.stack(theta.aminmax(dim=0), 1).numpy()
        self.parameter_support_.check_bounds(theta, self.parameter_names_)
        features, standard = self._compute_features(theta), self.support_(x)[0]
        if not self._is_warm_start:
            rows = sample_row_indices(len(x), _MAX_BASELINE_ROWS)
            self.baseline_ = RidgeBaseline(features.shape[1], x.shape[1])
            self.baseline_.fit_statistics(features[rows], standard[rows], self.support_.periodic)
        return self._build_training_config(
            lambda rows: (features[rows].float(), {"standard": standard[rows]}),
            len(x),
            9 * math.sqrt(len(x)),
        )

    def _build_network(self) -> Flow:
        conditioner = Conditioner(self._n_features, deepcopy(self.baseline_), self.width_)
        return self._build_flow(nn.Identity(), conditioner)

    def _build_fixed_modules(self, weights: dict[str, Tensor]) -> None:
        self._load_support(weights)
        self.parameter_support_ = Support(len(self.parameter_range_))
        load_saved_weights(self.parameter_support_, weights, "parameter_support")
        self.baseline_ = RidgeBaseline(self._n_features, self.n_features_in_)

    @property
    def _n_features(self) -> int:
        return len(self.parameter_range_) + int(self.parameter_support_.periodic.sum())

    def _compute_features(self, theta: Tensor) -> Tensor:
        """Return ``theta`` in standard units, with each angle as its cosine and its sine."""
        standard, periodic = self.parameter_support_(theta)[0], self.parameter_support_.periodic
        angles = standard[:, periodic]
        return torch.hstack([standard[:, ~periodic], angles.cos(), angles.sin()])

    def _compute_joint_log_likelihood(
        self, x: Tensor, dtype: torch.dtype, theta: Any
    ) -> NDArray[np.float64]:
        points = pair_with_observations(self._check_theta(theta), 1)[0][0]
        return self._compute_log_densities(x.expand(len(points), -1, -1), points, dtype).sum(1)

    def _compute_log_densities(
        self, x: Tensor, theta: Tensor, dtype: torch.dtype = torch.float64
    ) -> NDArray[np.float64]:
        """Evaluate ``x`` (n, observations, values) given ``theta`` (n, parameters)."""
        device = resolve_device(self.device)
        flow = get_module_on_device(self._float64_flow, device)
        features = self._compute_features(theta).numpy()
        contexts = torch.from_numpy(predict_rows(lambda rows: flow(rows.to(device)), features))
        values = self._apply_in_blocks(compute_log_density, contexts.to(dtype), x, ())
        is_inside = self.parameter_support_.contains(theta).all(1, keepdim=True)
        return values.where(is_inside, -torch.inf).numpy()

    def _read_observations(self, X: Any) -> Tensor:
        check_is_fitted(self)
        X = self._check_samples(X, reset=False)
        return read_rows(X, np.arange(len(X)))

    def _check_prior(self, prior: Any, rng: np.random.Generator) -> Prior:
        """Parse ``prior`` in the training order, and warn if it needs extrapolation."""
        names = self.parameter_names_
        if isinstance(prior, dict) and names is not None:
            if set(prior) != set(names):
                raise ValueError(f"prior names {list(prior)}, but the parameters are {names}.")
            prior = {name: prior[name] for name in names}
        parsed, (low, high) = parse_prior(prior), self.parameter_range_.T
        if len(parsed.bounds) != len(low):
            raise ValueError(f"prior has {len(parsed.bounds)} parameters, not {len(low)}.")
        draws, margin = parsed.sample(_N_PRIOR_CHECK_DRAWS, rng), _RANGE_MARGIN * (high - low)
        is_outside = (draws < low - margin) | (draws > high + margin)
        fraction = is_outside[:, ~self.parameter_support_.periodic.numpy()].any(1).mean()
        if fraction > _MAX_EXTRAPOLATED_FRACTION:
            warnings.warn(
                f"{fraction:.0%} of prior lies outside the range of the training parameters, where "
                "the likelihood is extrapolated or, beyond bounds, zero. Train on the whole prior.",
                OutOfDistributionWarning,
                stacklevel=3,
            )
        return parsed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = False
        return tags
