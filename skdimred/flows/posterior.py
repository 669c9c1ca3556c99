"""A posterior learned from simulations."""

import math
import warnings
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._arrays.dask import blockwise
from .._torch.devices import get_module_on_device, resolve_device
from .._torch.inference import map_rows, sample_row_indices
from .._torch.seeding import seed_context
from .._torch.threads import limit_torch_threads
from .._training import FitContext, TrainingConfig
from .._utils.sklearn_private import Interval
from .._validation.simulations import find_finite_simulations
from ..decomposition import WaveformSVD
from ._base import fill_flow_docstring
from ._buffers import Mixture
from ._conditioning import ObservationFlow
from ._networks import compute_log_density, map_from_base, map_to_base
from ._out_of_distribution import (
    N_STATISTICS,
    OutOfDistributionTest,
    fit_clean_discriminant,
    is_clean,
    warn_if_out_of_distribution,
)
from ._prior import is_uniform
from ._simulations import pair_with_observations
from ._training_prior import compute_log_prior, fit_prior_mixture

_MAX_CALIBRATION_ROWS, _MIN_OOD_TEST_ROWS = 2000, 10
_MAX_DISCRIMINANT_ROWS = 500
_MAX_PRIOR_DRAWS = 20_000
_N_MEAN_DRAWS = 512
_PREDICT_CHUNK_SIZE = 256


@fill_flow_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class FlowPosterior(ObservationFlow):
    r"""A conditional normalising flow: the posterior for any observation, from simulations alone.

    Given pairs with :math:`\theta` from the prior and :math:`x` from the simulator, it maximises
    the mean of :math:`\log q(\theta \mid x)`, whose optimum is the true posterior. 5% of the
    pairs (up to 20% of a small set, and at most 2,000) are held out, and the epoch with the lowest
    validation loss is kept.

    Parameters
    ----------
    {support}
    embedding : WaveformSVD or torch.nn.Module, optional
        Compresses an observation; by default the flow reads all its values. An unfitted SVD
        is fitted on ``X``, and a fitted one is used as it is, unless its parameters have changed:
        then it is truncated or, with ``noise``, refitted. A module is copied and trained with
        the flow. It reads scaled float32 samples; complex ones have their real parts in the
        first half of the channels and their imaginary parts in the second.
    noise : float, array-like or callable, optional
        Noise to resample for every batch, when ``X`` holds clean signals. It is the standard
        deviation of white Gaussian noise in the units of ``X``, in each of the real and imaginary
        parts; or an array of them that broadcasts to a row; or a function ``noise(clean, rng)``
        that returns noisy rows. `fit` adds it, and so does `score` to clean rows; other methods
        take data as observed. It cannot follow another step of a Pipeline, or be searched.
    gaps : array-like of bool, optional
        Patterns of missing values to train on: masks of a row's shape, as from
        ``np.isnan(observed)``. Each training row gets a random one, or none. An observation may
        then have NaN within any one pattern, and its other values in that pattern are ignored.
        Other NaN is an error, and masked values count as NaN. Training rows must be complete. It
        requires ``embedding`` to be None or an SVD.
    ood_alpha : float or None, default=0.01
        The probability that a call to `sample`, `log_prob` or `predict` gives an
        ``OutOfDistributionWarning`` although all its observations are like the simulations. None
        turns the warning off. See `compute_p_values`.
    n_couplings : int, default=3
    max_epochs : int or "auto", default="auto"
        "auto" runs about ``9 * sqrt(n)`` steps; 1.75 times as many with ``noise``, ``gaps`` or a
        module as ``embedding``. It stops early if the validation loss does not improve for 40% of
        them.
    {schedule}
    {training}

    Attributes
    ----------
    embedding_ : WaveformSVD
        The fitted basis, if ``embedding`` is one.
    support_ : torch.nn.Module
        The bounds, as ``low`` and ``high``, and the map to the network's units.
    scaler_, guess_ : torch.nn.Module
        The scaling of the observations, and the ridge regression that the network corrects.
    gaps_ : torch.nn.Module or None
        The distinct patterns of ``gaps``, and the values that fill them.
    log_scaler_ : torch.nn.Module or None
        The logarithmic scaling of the columns that span many decades, if there are any.
    ood_test_ : torch.nn.Module or None
        The test behind `compute_p_values`. It needs at least 10 simulations.
    clean_discriminant_ : ndarray or None
        With ``noise``, the linear classifier by which `score` recognises clean rows.
    prior_is_uniform_ : bool or None
        Whether ``y`` was consistent with a uniform prior within the bounds. None for a model that
        was saved by version 0.1.0.
    prior_mixture_ : torch.nn.Module or None
        If it was not, the Gaussian mixture behind `log_prior`.
    {parameters}
    feature_shape_ : tuple of int
        The shape of one observation as the network reads it.
    is_complex_ : bool
        Whether ``X`` was complex.
    {fitted}

    Examples
    --------
    >>> import numpy as np
    >>> from skdimred import FlowPosterior
    >>> amplitudes = np.random.default_rng(0).uniform(0, 10, (2000, 1))
    >>> clean = amplitudes * np.sin(np.arange(8))
    >>> flow = FlowPosterior(bounds=[[0, 10]], noise=1.0, max_epochs=10, random_state=0)
    >>> draws = flow.fit(clean, amplitudes).sample([4 * np.sin(np.arange(8))], 1000)
    >>> draws.shape, round(float(draws.mean())), round(float(draws.std()), 1)
    ((1, 1000, 1), 4, 0.5)
    """

    ood_alpha: float | None = 0.01

    _parameter_constraints: ClassVar[dict] = {
        **ObservationFlow._parameter_constraints,
        "ood_alpha": [Interval(Real, 0, 1, closed="neither"), None],
    }

    if TYPE_CHECKING:  # annotations outside this block would be parameters
        ood_test_: OutOfDistributionTest | None = field(init=False)
        clean_discriminant_: NDArray | None = field(init=False)
        prior_is_uniform_: bool | None = field(init=False)
        prior_mixture_: Mixture | None = field(init=False)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on simulations. A failed or interrupted fit leaves the estimator unchanged.

        Simulations with NaN or infinity are dropped, and counted in a warning. The posterior is
        then conditional on the simulation succeeding.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Simulated observations: a table, series or images, real or complex, at any scale.
        y : array-like of shape (n, parameters) or (n,)
            The ``theta`` of each, drawn from the prior. There may be up to 256 parameters.

        Returns
        -------
        self
        """
        return super().fit(X, y)

    def sample(
        self, X: Any, n_samples: int = 1000, *, random_state: Any = None
    ) -> NDArray[np.float64]:
        """Draw from each observation's posterior.

        Parameters
        ----------
        X : array-like of shape (observations, ...)
        n_samples : int, default=1000
        random_state : int, RandomState, Generator or None, default=None
            By default each call gives new draws, in a sequence seeded by the estimator's own
            ``random_state``.

        Returns
        -------
        ndarray of shape (observations, n_samples, parameters)
        """
        return self._sample(self._compute_checked_contexts(X), n_samples, random_state)

    def log_prob(self, X: Any, theta: Any) -> NDArray[np.float64]:
        """Compute the log posterior density, in the units of ``theta``.

        Angles are wrapped. Outside any other parameter's bounds it is -inf.

        Parameters
        ----------
        X : array-like of shape (observations, ...)
        theta : array-like of shape (observations, parameters) or (observations, draws, parameters)
            A single row of ``X``, or of ``theta``, is paired with every row of the other.

        Returns
        -------
        ndarray of shape (observations,) or (observations, draws)
        """
        contexts = self._compute_checked_contexts(X)
        points, shape = pair_with_observations(self._check_theta(theta), len(contexts))
        return (
            self._apply_in_blocks(compute_log_density, contexts, points, ()).numpy().reshape(shape)
        )

    @blockwise
    def predict(self, X: Any) -> NDArray[np.float64]:
        """Estimate the posterior mean from 512 fixed quasi-random draws; circular for angles.

        The mean of a multimodal posterior can lie between its modes: use `sample`.

        Parameters
        ----------
        X : array-like of shape (observations, ...)

        Returns
        -------
        ndarray of shape (observations, parameters), or (observations,) if ``y`` was flat
        """
        all_contexts, means = self._compute_checked_contexts(X), []
        sobol = torch.quasirandom.SobolEngine(len(self.support_.low), scramble=True, seed=0)
        normal = torch.special.ndtri(sobol.draw(_N_MEAN_DRAWS, dtype=torch.float64) + 2.0**-31)
        for contexts in all_contexts.split(_PREDICT_CHUNK_SIZE):
            z = normal.expand(len(contexts), -1, -1)
            means.append(
                self.support_.compute_mean(
                    self._apply_in_blocks(map_from_base, contexts, z, z.shape[2:])
                )
            )
        return torch.cat(means).numpy().reshape(-1, *self.parameter_shape_)

    def compute_p_values(self, X: Any) -> NDArray[np.float64]:
        """Test whether each observation is like the simulations.

        The p-value is its rank among up to 2,000 held-out simulations, so it is uniform for new
        ones. Below the smallest rank it is extrapolated. An observation with less noise than the
        simulations is not an outlier.

        Parameters
        ----------
        X : array-like of shape (observations, ...)

        Returns
        -------
        ndarray of shape (observations,)
            Small for an observation outside the prior, with more noise or with another source.
        """
        X = self._check_observations(X)
        if self.ood_test_ is None:
            raise ValueError(
                "This model has no out-of-distribution test: it was saved by version 0.1.0, or "
                f"fitted on fewer than {_MIN_OOD_TEST_ROWS} simulations. Fit it again."
            )
        return self.ood_test_.compute_p_values(self._encode_rows(X)[1])

    def log_prior(self, theta: Any) -> NDArray[np.float64]:
        """Compute the log density of the prior that the training parameters were drawn from.

        It is exact if ``prior_is_uniform_``. Otherwise it is estimated by a Gaussian mixture, after
        a map that removes the bounds.

        Parameters
        ----------
        theta : array-like of shape (n, parameters)

        Returns
        -------
        ndarray of shape (n,)
        """
        check_is_fitted(self)
        points = pair_with_observations(self._check_theta(theta), 1)[0][0]
        return compute_log_prior(self.support_, self.prior_mixture_, points).numpy()

    def score(self, X: Any, y: Any, *, add_noise: bool | str = "auto") -> float:
        """Return the mean log posterior density of the true parameters. Higher is better.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Simulated observations. Failed simulations are dropped, as in `fit`; with ``gaps``,
            only a row that is all NaN has failed.
        y : array-like of shape (n, parameters) or (n,)
            Their true parameters.
        add_noise : bool or "auto", default="auto"
            Whether to add ``noise`` to ``X``, with a fixed seed. "auto" adds it, with a warning,
            if the rows are more like the clean training rows than like the noisy ones, as in
            cross-validation.

        Returns
        -------
        float
        """
        if add_noise not in (True, False, "auto"):
            raise ValueError(f"add_noise must be True, False or 'auto'; got {add_noise!r}.")
        X, theta = self._check_observations(X), self._check_theta(y)
        finite_rows = find_finite_simulations(X, theta, allow_gaps=self.gaps_ is not None)
        points, _ = pair_with_observations(theta[finite_rows], len(finite_rows))
        encoded = self._encode_rows(
            X, finite_rows, add_noise=add_noise != "auto" and bool(add_noise)
        )
        if (
            add_noise == "auto"
            and self.noise is not None
            and self.clean_discriminant_ is not None
            and (self.gaps_ is None or not np.isnan(X[finite_rows]).any())
            and is_clean(self._compute_noise_statistics(*encoded, points), self.clean_discriminant_)
        ):
            warnings.warn(
                "X has no noise, so score adds the model's own. Such scores cannot select a value "
                "of noise, since less always scores higher: score observed rows for that. Pass "
                "add_noise=True or False to silence this warning.",
                stacklevel=2,
            )
            encoded = self._encode_rows(X, finite_rows, add_noise=True)
        return float(self._apply_in_blocks(compute_log_density, encoded[0], points, ()).mean())

    def _prepare_training(self, X: NDArray, y: Any, context: FitContext) -> TrainingConfig:
        config = super()._prepare_training(X, y, context)
        _, theta, finite_rows = config.data
        with seed_context(0):  # The random numbers that training draws do not depend on these.
            self._fit_prior(torch.tensor(theta))
            self._fit_ood_test(X, finite_rows)
            subset = finite_rows[sample_row_indices(len(finite_rows), _MAX_DISCRIMINANT_ROWS)]
        return config._replace(data=(X, theta, subset))

    def _calibrate(self, data: Any) -> None:
        X, theta, rows = data
        self.clean_discriminant_ = None
        if self._parse_noise():
            points = torch.from_numpy(theta[rows])[:, None]
            clean, noisy = (
                self._compute_noise_statistics(*self._encode_rows(X, rows, add_noise=flag), points)
                for flag in (False, True)
            )
            self.clean_discriminant_ = fit_clean_discriminant(clean, noisy)

    def _fit_prior(self, theta: Tensor) -> None:
        """Record the prior. ``theta`` includes the rows whose simulation failed."""
        support = self.support_
        theta = theta[support.contains(theta).all(1)]
        is_bounded = bool((support.high - support.low).isfinite().all())
        self.prior_is_uniform_ = is_bounded and is_uniform(support.map_to_unit_cube(theta).numpy())
        rows = sample_row_indices(len(theta), _MAX_PRIOR_DRAWS)
        self.prior_mixture_ = (
            None if self.prior_is_uniform_ else fit_prior_mixture(support, theta[rows])
        )

    def _fit_ood_test(self, X: NDArray, finite_rows: NDArray[np.intp]) -> None:
        self.ood_test_ = None
        if len(finite_rows) < _MIN_OOD_TEST_ROWS:
            return
        shuffled = finite_rows[torch.randperm(len(finite_rows)).numpy()]
        held_out, rows = np.split(shuffled, [min(_MAX_CALIBRATION_ROWS, len(shuffled) // 3)])
        rows, scaler = rows[: self._max_statistics_rows], self._get_scaler(torch.device("cpu"))

        def simulate_features(x: Tensor) -> tuple[Tensor, Tensor]:
            features, residual = self._compute_features(self._corrupt(x))
            return scaler(features).flatten(1), residual

        weights = torch.ones(math.prod(self.feature_shape_))
        if isinstance(self._embedding, WaveformSVD) and self.log_scaler_ is None:
            # Undo the scaling, so that the principal components are those of the signals.
            weights = (self.scaler_.scale / self.scaler_.scale.median()).nan_to_num(1, posinf=1)
        features = map_rows(lambda x: simulate_features(x)[0], X, np.sort(rows))
        test = self.ood_test_ = OutOfDistributionTest.from_features(features, weights)
        test.calibrate(
            map_rows(lambda x: test.compute_statistics(*simulate_features(x)), X, np.sort(held_out))
        )

    def _build_fixed_modules(self, weights: dict[str, Tensor]) -> None:
        super()._build_fixed_modules(weights)
        self.ood_test_ = OutOfDistributionTest.from_saved_weights(weights, "ood_test")
        self.prior_mixture_ = Mixture.from_saved_weights(weights, "prior_mixture")

    def _encode_rows(
        self, X: NDArray, rows: NDArray | None = None, *, add_noise: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return each row's context, and its statistics for ``ood_test_``."""
        device = resolve_device(self.device)
        scaler, flow = self._get_scaler(device), get_module_on_device(self._float64_flow, device)

        def encode_chunk(x: Tensor) -> Tensor:
            features, residual = self._compute_features(self._parse_noise()(x) if add_noise else x)
            features = scaler(features.to(device))
            contexts = flow(features.float()).cpu()
            if self.ood_test_ is None:
                return torch.hstack([contexts, contexts.new_zeros(len(x), N_STATISTICS)])
            return torch.hstack([contexts, self.ood_test_.compute_statistics(features, residual)])

        with seed_context(1) if add_noise else limit_torch_threads() as n_threads:
            # With several threads, the noise would depend on the order in which chunks run.
            n_threads = 1 if add_noise else n_threads
            encoded = map_rows(encode_chunk, X, rows, n_threads=n_threads, finite="allow-nan")
        return encoded[:, :-N_STATISTICS].contiguous(), encoded[:, -N_STATISTICS:]

    def _compute_checked_contexts(self, X: Any) -> Tensor:
        """Validate ``X``, warn if it is unlike the simulations, and return its contexts."""
        contexts, statistics = self._encode_rows(self._check_observations(X))
        if self.ood_test_ is not None and self.ood_alpha is not None:
            warn_if_out_of_distribution(self.ood_test_.compute_p_values(statistics), self.ood_alpha)
        return contexts

    def _compute_noise_statistics(
        self, contexts: Tensor, statistics: Tensor, points: Tensor
    ) -> Tensor:
        """Append the log norm of the true ``points`` in the base normal. Noise increases all."""
        z = self._apply_in_blocks(map_to_base, contexts, points, points.shape[2:])
        return torch.hstack([statistics, z.square().mean(2).add(1e-2).log()])
