"""The denoising autoencoder."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._torch.seeding import seed_context
from .._training import Terms
from .._validation.arrays import check_samples
from ._base import AutoencoderBase
from ._data import AUTO_NOISE_STD, TrainingSet
from ._docs import fill_docstring
from ._imputation import Imputer
from ._networks import Autoencoder, ResidualMap
from ._subspace import Subspace


@fill_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class DenoisingAutoencoder(AutoencoderBase):
    """Remove noise or other sources from signals, compress them, fill gaps and flag anomalies.

    ``fit(X)`` learns to return clean rows from corrupted copies. ``fit(X, y)`` learns to return
    ``y`` from ``X``, such as one source from a mixture. The networks start as the best linear
    filter, in the leading principal subspace of the targets, and learn a correction to it.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The latent dimension. "auto" is that of the subspace, which denoises best; with
        ``noise=0`` and no ``y``, it is half of that and at most 16. To compress, set both.
    noise : float, array-like, callable or "auto", default="auto"
        {noise}
        "auto" trains with noise of a quarter of the data's standard deviation, or with none if
        there is a ``y``, and assumes that later rows are distributed like ``X``.
    {shared}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from skdimred import DenoisingAutoencoder
    >>> rng = np.random.default_rng(0)
    >>> tones = np.sin(rng.uniform(0.2, 0.6, (600, 1)) * np.arange(64))
    >>> model = DenoisingAutoencoder(noise=0.5, max_epochs=10, random_state=0).fit(tones[:500])
    >>> noisy = rng.normal(tones[500:], 0.5)
    >>> bool(np.std(model.predict(noisy) - tones[500:]) < 0.25)
    True
    """

    noise: Any = "auto"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn to return ``y``, or else ``X``, from corrupted rows of ``X``.

        A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array-like
            A table (n, features), series (n, channels, time) or images (n, channels, height,
            width), of any real dtype and scale.
        y : array-like, optional
            A table, series or images, in any shape and units. If ``X - y`` seems independent of
            ``y``, each target is also mixed with the ``X - y`` of other rows. A ``y`` of shape
            (n,) is treated as the labels that a Pipeline passes, and is ignored. Any other ``y``
            that a Pipeline passes, such as a table of parameters, becomes the target.

        Returns
        -------
        self
        """
        return super().fit(X, y)

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the squared error of `predict`, as a fraction of the targets' variance.

        ``X`` is corrupted as in ``fit``, with the same draws for every model, and the error's units
        come from these rows alone. So it compares any settings but ``noise``, which sets the task.

        Parameters
        ----------
        X, y : array-like
            Like those of ``fit``. Up to 2,000 rows are used.

        Returns
        -------
        float
            0 is perfect, and the targets' mean scores about -1.
        """
        predictor, X = self._get_predictor(), check_samples(self, X, reset=False)
        data = TrainingSet(X, self._check_targets(y, len(X)), self._read_noise())
        if (shape := data.targets.shape[1:]) != self.target_shape_:
            raise ValueError(
                f"score needs a y with rows of shape {self.target_shape_}, not {shape}."
            )
        with seed_context(0):
            x, targets = data.draw_pairs(np.arange(len(X)))
            space = Subspace(targets[0].numel())
            space.fit_scale(targets.view(-1, *shape), "auto", torch.zeros_like(space.scale))
            if isinstance(self.noise, str) and data.y is None:
                x += AUTO_NOISE_STD * space.scale * torch.randn_like(x)
        errors = (predictor.predict(x).cpu() - targets) / space.scale
        return -errors.square().mean().item()

    def _choose_n_components(self, *, is_corrupted: bool) -> int:
        n_axes = self.outputs_.n_axes
        return n_axes if is_corrupted else min(math.ceil(n_axes / 2), 16)

    def _build_autoencoder(self, imputer: Imputer | None) -> Autoencoder:
        n, space = self.n_components_, self.outputs_
        std = (space.variances / space.axis_scale**2)[:n].mean().sqrt().expand(min(n, space.n_axes))
        # The smaller the linear filter's error, the less a step may change the output.
        scale = min(4 * math.sqrt(self._linear_error / space.variances.sum()), 1.0)
        encoder, decoder = self._build_corrections(n)
        return Autoencoder(
            ResidualMap(1 / std, encoder, scale), ResidualMap(std, decoder, scale), imputer
        )

    @property
    def _linear_error(self) -> float:
        """The squared error of the best linear autoencoder with ``n_components_``."""
        n, variances = self.n_components_, self.outputs_.variances
        return float(
            self.linear_filter_.errors[:n].sum() + variances[n:].sum() + 1e-6 * variances.sum()
        )

    def _compute_latent_terms(self, module: Any, z: Tensor, targets: Tensor) -> Terms:
        error = module.decoder(z) * self.outputs_.axis_scale.to(z) - targets
        return {"reconstruction": (1.0, error.square().sum(1).mean() / self._linear_error)}
