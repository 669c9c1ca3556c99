"""The variational autoencoder."""

import math
import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_array, check_is_fitted
from torch import Tensor, nn

from .._torch.devices import get_module_on_device
from .._torch.inference import map_rows, sample_row_indices
from .._torch.seeding import seed_context
from .._training import Terms
from .._utils.random_state import make_seed_generator
from ..losses import gaussian_kl, gaussian_nll
from ._base import AutoencoderBase
from ._data import TrainingSet
from ._docs import fill_docstring
from ._draws import ErrorSampler
from ._imputation import Imputer
from ._mixture import ScaleMixture
from ._networks import Autoencoder, ResidualMap
from ._predictor import Predictor
from ._subspace import Subspace

#: Multiplies the learning rate of the log-variance, which must change more than a weight does.
_LOG_VARIANCE_SCALE = 5
_MAX_MIXTURE_ROWS, _MAX_GAUSSIANS, _MAX_EM_STEPS = 4096, 32, 20
_MIXTURE_ROWS_PER_DIMENSION = 4


class VariationalNetwork(Autoencoder):
    """A Gaussian encoder, and a Gaussian decoder with one learned variance."""

    axis_scale: Tensor

    def __init__(self, space: Subspace, n_components: int, *networks: Any) -> None:
        super().__init__(*networks)
        # Near probabilistic PCA, with a variance small enough that no latent dimension collapses.
        variances = space.variances[:n_components]
        variance = 0.05 * variances.mean()
        log_std = (variance / variances).log().clamp(max=0) / 2
        self.log_std = nn.Parameter(F.pad(log_std, (0, n_components - len(log_std))))
        self.unscaled_log_variance = nn.Parameter(variance.log() / _LOG_VARIANCE_SCALE)
        self.register_buffer("axis_scale", space.axis_scale)

    def encode(self, features: Tensor) -> Tensor:
        return self(features).chunk(2, dim=1)[0]

    def compute_losses(self, encoded: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's negative log-likelihood for one latent draw, and its KL divergence."""
        mean, log_std = encoded.chunk(2, dim=1)
        log_std = (log_std + self.log_std).clamp(-12, 4)
        latent = mean + log_std.exp() * torch.randn(mean.shape).to(mean)
        error = (self.decoder(latent) * self.axis_scale - targets).square().sum(1)
        log_variance = _LOG_VARIANCE_SCALE * self.unscaled_log_variance
        return gaussian_nll(error, log_variance, targets.shape[1]), gaussian_kl(mean, log_std)


class LatentMixture(nn.Module):
    """A Gaussian mixture. Unlike the prior, it avoids regions that decode to weak blends."""

    weights: Tensor
    means: Tensor
    #: The Cholesky factors of the covariances.
    scale_tril: Tensor

    def __init__(self, n_gaussians: int, n_components: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.ones(n_gaussians))
        self.register_buffer("means", torch.zeros(n_gaussians, n_components))
        self.register_buffer("scale_tril", torch.zeros(n_gaussians, n_components, n_components))

    @classmethod
    def from_latents(cls, latents: Tensor) -> Self:
        """Fit as many Gaussians as the number of ``latents`` supports."""
        n_gaussians = len(latents) // (_MIXTURE_ROWS_PER_DIMENSION * (latents.shape[1] + 1))
        fitted = GaussianMixture(
            min(max(n_gaussians, 1), _MAX_GAUSSIANS),
            max_iter=_MAX_EM_STEPS,
            init_params="k-means++",
            random_state=int(torch.randint(2**31, ())),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted.fit(latents.numpy())
        mixture = cls(*fitted.means_.shape)
        mixture.weights[:] = torch.from_numpy(fitted.weights_)
        mixture.means[:] = torch.from_numpy(fitted.means_)
        mixture.scale_tril[:] = torch.from_numpy(np.linalg.cholesky(fitted.covariances_))
        return mixture

    def sample(self, count: int) -> Tensor:
        assignments = torch.multinomial(self.weights, count, replacement=True)
        latents = torch.randn(count, self.means.shape[1])
        for index, (mean, factor) in enumerate(zip(self.means, self.scale_tril, strict=True)):
            latents[assignments == index] = mean + latents[assignments == index] @ factor.T
        return latents


@fill_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class VariationalAutoencoder(AutoencoderBase):
    r"""Model signals as decoded standard normal draws, to sample, interpolate and impute.

    Training maximises the evidence lower bound,
    :math:`E_q[\log p(x|z)] - D_{KL}[q(z|x) \| p(z)]`. The variance of :math:`p(x|z)` is learned,
    so the two terms need no weight, and the posterior does not collapse at any scale.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The latent dimension. "auto" is 16, or that of the subspace if that is less.
    noise : float, array-like or callable, default=0.0
        {noise}
        The encoder sees the noisy rows, and the decoder models the clean ones.
    {shared}

    Attributes
    ----------
    code_mixture_ : torch.nn.Module
        A Gaussian mixture fitted to the training latents, which ``sample`` draws from.
    error_sampler_ : torch.nn.Module
        The statistics of the imputation errors on held-out rows, which ``impute`` draws from.
    held_out_rows_ : None
        Only a model that was saved by version 0.1.0 has rows here, in place of ``error_sampler_``.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdimred import VariationalAutoencoder
    >>> X = load_iris().data
    >>> model = VariationalAutoencoder(n_components=2, max_epochs=20, random_state=0).fit(X)
    >>> model.sample(5).shape, model.interpolate(X[0], X[100], 8).shape
    ((5, 4), (8, 4))
    """

    _saved_keys: ClassVar[dict[str, str]] = {"latent_mixture": "code_mixture_"}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn a model of the rows of ``X``. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array-like
            A table (n, features), series (n, channels, time) or images (n, channels, height,
            width), of any real dtype and scale.
        y : optional
            Ignored.

        Returns
        -------
        self
        """
        return super().fit(X, y)

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> NDArray[np.float64]:
        """Generate signals, by decoding draws from a mixture fitted to the training latents.

        Parameters
        ----------
        n_samples : int, default=1
            The number of signals.
        random_state : int, RandomState or Generator, optional
            By default each call gives new draws, in a sequence that the estimator's own
            ``random_state`` fixes.

        Returns
        -------
        ndarray of shape (n_samples, *sample_shape_)
        """
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        with self._seed_draws(random_state):
            latents = self.code_mixture_.sample(n_samples)
        return self.inverse_transform(latents.numpy())

    def interpolate(self, start: Any, end: Any, n_steps: int = 10) -> NDArray[np.float64]:
        """Interpolate linearly between two signals in the latent space.

        Parameters
        ----------
        start, end : array-like of shape sample_shape_
            The first and the last signal.
        n_steps : int, default=10
            The number of signals to return, including both ends.

        Returns
        -------
        ndarray of shape (n_steps, *sample_shape_)
        """
        check_is_fitted(self)
        check_scalar(n_steps, "n_steps", Integral, min_val=2)
        if not np.shape(start) == np.shape(end) == self.sample_shape_:
            raise ValueError(
                f"start and end must each be one sample, of shape {self.sample_shape_}, but their "
                f"shapes are {np.shape(start)} and {np.shape(end)}."
            )
        predictor, ends = self._get_predictor(), check_array(np.stack([start, end]), allow_nd=True)
        first, last = predictor.encode(torch.from_numpy(ends.astype(float))).cpu().numpy()
        return self.inverse_transform(np.linspace(first, last, n_steps))

    def elbo(self, X: Any, *, n_draws: int = 16, random_state: Any = None) -> NDArray[np.float64]:
        """Bound each row's log-density from below, under the model of the clean signals.

        Parameters
        ----------
        X : array-like
            Samples like those that ``fit`` was given.
        n_draws : int, default=16
            The number of latent draws that the expected log-likelihood is averaged over.
        random_state : int, RandomState or Generator, optional
            By default, the estimator's.

        Returns
        -------
        ndarray of shape (n,)
            The evidence lower bound in nats, for a density in the user's units.
        """
        check_scalar(n_draws, "n_draws", Integral, min_val=1)

        def compute_elbo(predictor: Predictor, x: Tensor) -> Tensor:
            space, network = predictor.outputs, predictor.network
            encoded, targets = network(predictor.compute_features(x)), space(x.to(space.mean))
            losses = (sum(network.compute_losses(encoded, targets)) for _ in range(n_draws))
            loss = sum(losses) / n_draws
            if n_residual_axes := space.n_values - space.n_axes:
                error = predictor.compute_detail(x).square().sum(1)
                log_variance = space.residual_variance.clamp(min=1e-12).log()
                loss += gaussian_nll(error, log_variance, n_residual_axes)
            return -loss - space.scale.log().sum()

        with seed_context(self.random_state if random_state is None else random_state):
            return self._map_rows(compute_elbo, X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean `elbo` of the rows of ``X``, with the same draws for every model.

        Parameters
        ----------
        X : array-like
            Samples like those that ``fit`` was given.
        y : optional
            Ignored.

        Returns
        -------
        float
        """
        return float(self.elbo(X, random_state=0).mean())

    def impute(
        self, X: Any, n_draws: int | None = None, *, random_state: Any = None
    ) -> NDArray[np.floating]:
        """Fill the NaN or masked values in ``X`` with their expected values, or with draws.

        The draws scatter as the Gaussian posterior does for that row and gap, scaled to the errors
        on held-out rows of similar amplitude. They estimate the signal, without ``noise``.

        Parameters
        ----------
        X : array-like
            Samples of the shape that ``fit`` saw, with gaps anywhere.
        n_draws : int, optional
            The number of draws for each row. By default, return the expected values.
        random_state : int, RandomState or Generator, optional
            By default each call gives new draws, in a sequence that the estimator's own
            ``random_state`` fixes.

        Returns
        -------
        ndarray of the shape of ``X``, or (n, n_draws, *sample_shape_)
            Every value that was not NaN is unchanged.
        """
        if n_draws is None:
            return super().impute(X)
        check_is_fitted(self)
        check_scalar(n_draws, "n_draws", Integral, min_val=1)

        def draw_imputations(predictor: Predictor, rows: Tensor, missing: Tensor) -> Tensor:
            if self.error_sampler_ is None:
                return self._draw_from_held_out_rows(predictor, rows, missing)
            sampler = get_module_on_device(self.error_sampler_, predictor.inputs.mean.device)
            return sampler(predictor, rows, missing)

        with self._seed_draws(random_state):
            return self._impute_rows(X, draw_imputations, n_draws)

    def _draw_from_held_out_rows(
        self, predictor: Predictor, rows: Tensor, missing: Tensor
    ) -> Tensor:
        """Draw as a model that was saved in format 1 does, which has no `error_sampler_`."""
        held_out = torch.tensor(self.held_out_rows_, dtype=torch.float64)
        signals = held_out[torch.randint(len(held_out), (rows.shape[:2].numel(),))]
        observed = self._read_noise()(signals).view(rows.shape)
        imputed = predictor.impute(torch.cat([rows[:, :1], observed], dim=1), missing)
        errors = signals.view(rows.shape) - imputed[:, 1:]
        # A random rotation of two errors keeps their variance, and makes every draw distinct.
        angles = math.tau * torch.rand(*rows.shape[:2], 1)
        errors = angles.cos() * errors + angles.sin() * errors.roll(1, 1)
        return torch.where(missing[:, None], imputed[:, :1] + errors, rows)

    def _seed_draws(self, random_state: Any) -> Any:
        return seed_context(self._seeds if random_state is None else random_state)

    def _set_fitted_network(self, module: nn.Module, history: pd.DataFrame) -> None:
        super()._set_fitted_network(module, history)
        self._seeds = make_seed_generator(self.random_state)

    def _check_targets(self, y: Any, n_rows: int) -> None:
        return None

    def _calibrate(self, data: TrainingSet) -> None:
        super()._calibrate(data)
        with seed_context(self.random_state):
            indices = sample_row_indices(len(data.X), _MAX_MIXTURE_ROWS)
            latents = map_rows(self._get_predictor().encode, data.X, indices)
            self.code_mixture_ = LatentMixture.from_latents(latents)
            self.error_sampler_: ErrorSampler | None = ErrorSampler.from_predictor(
                self._predictor, data, self.gaps or 0.1
            )
        self.held_out_rows_ = None

    def _build_fixed_modules(self, weights: dict[str, Tensor]) -> None:
        super()._build_fixed_modules(weights)
        self.code_mixture_ = LatentMixture(*weights["latent_mixture.means"].shape)
        self.error_sampler_ = None
        if (ratios := weights.get("error_sampler.ratios")) is not None:
            mixture = ScaleMixture(*weights["error_sampler.mixture.space.components"].shape)
            self.error_sampler_ = ErrorSampler(mixture, len(ratios))

    def _choose_n_components(self, *, is_corrupted: bool) -> int:
        return min(self.outputs_.n_axes, 16)

    def _build_autoencoder(self, imputer: Imputer | None) -> VariationalNetwork:
        n, space = self.n_components_, self.outputs_
        std = (space.variances.sqrt() / space.axis_scale)[:n]
        encoder, decoder = self._build_corrections(2 * n)
        return VariationalNetwork(
            space, n, ResidualMap(1 / std, encoder, 1.0), ResidualMap(std, decoder, 1.0), imputer
        )

    def _compute_latent_terms(self, module: Any, z: Tensor, targets: Tensor) -> Terms:
        reconstruction, kl = module.compute_losses(z, targets)
        weight = 1 / targets.shape[1]
        return {"reconstruction": (weight, reconstruction.mean()), "kl": (weight, kl.mean())}
