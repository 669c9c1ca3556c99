"""A density learned from draws."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._arrays.dask import blockwise
from .._torch.inference import read_rows
from .._training import FitContext, TrainingConfig
from .._validation.arrays import check_embedding, check_samples
from ._base import FlowBase, fill_flow_docstring
from ._networks import ConstantConditioner, Flow, compute_log_density, map_from_base, map_to_base
from ._support import check_parameter_count
from ._weights import check_sample_weight, compute_effective_size
from ._whitening import WhitenedFlow


@fill_flow_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class FlowDensity(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, FlowBase):
    r"""A normalising flow fitted to draws, for use as a population prior or an MCMC proposal.

    It learns a bijection :math:`f` onto a standard normal :math:`q`, by maximising the density

    .. math:: p(\theta) = q(f(\theta)) \, |\det J_f(\theta)|.

    ``X`` is a table of up to 256 parameters, at any scale. 5% of the rows (up to 20% of a small
    table, and at most 2,000) are held out, and the epoch with the lowest validation loss is kept.

    Parameters
    ----------
    {support}
    n_couplings : int, default=6
    whiten : bool, default=False
        Remove linear correlations by least squares before training, which then learns only the
        remaining shape. Use it if the correlations exceed about 0.99.
    max_epochs : int or "auto", default="auto"
        "auto" runs about ``4.5 * sqrt(n)`` steps, and stops early if the validation loss does not
        improve for 40% of them.
    {schedule}
    {training}

    Attributes
    ----------
    support_ : torch.nn.Module
        The bounds, as ``low`` and ``high``, and the map to the network's units.
    {fitted}

    Examples
    --------
    >>> import numpy as np
    >>> from skdimred import FlowDensity
    >>> spins = np.random.default_rng(0).beta(5, 1, (500, 1))
    >>> flow = FlowDensity(bounds=[[0, 1]], max_epochs=20, random_state=0).fit(spins)
    >>> draws = flow.sample(1000)
    >>> bool(0 <= draws.min() and draws.max() <= 1), round(float(draws.mean()), 1)
    (True, 0.8)
    >>> flow.score_samples([[1.2]])
    array([-inf])
    """

    n_couplings: int = 6
    whiten: bool = False

    _parameter_constraints: ClassVar[dict] = {
        **FlowBase._parameter_constraints,
        "whiten": ["boolean"],
    }

    _architecture_parameters = (*FlowBase._architecture_parameters, "whiten")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on draws. A failed or interrupted fit leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like of shape (n, parameters)
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Relative weights, as from nested sampling or ``reweight``. Rows are sampled in
            proportion to them, and an epoch has as many as their effective sample size. Rows of
            zero weight are ignored.

        Returns
        -------
        self
        """
        self._fit(X, sample_weight)  # As the target, the weights identify a checkpoint's data.
        return self

    @blockwise
    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Compute the log density of each row, in the units of ``X``.

        Angles are wrapped. Outside any other parameter's bounds it is -inf.

        Parameters
        ----------
        X : array-like of shape (n, parameters)

        Returns
        -------
        ndarray of shape (n,)
        """
        theta = self._check_table(X)
        return self._apply_in_blocks(compute_log_density, self._context, theta[None], ())[0].numpy()

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean of `score_samples`.

        Parameters
        ----------
        X : array-like of shape (n, parameters)
        y : ignored
        sample_weight : array-like of shape (n,), optional

        Returns
        -------
        float
        """
        log_densities = self.score_samples(X)
        rows, weights = check_sample_weight(sample_weight, len(log_densities), min_rows=1)
        return float(
            np.average(log_densities[rows], weights=None if weights is None else weights.numpy())
        )

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> NDArray[np.float64]:
        """Draw from the density.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState, Generator or None, default=None
            By default each call gives new draws, in a sequence seeded by the estimator's own
            ``random_state``.

        Returns
        -------
        ndarray of shape (n_samples, parameters)
        """
        check_is_fitted(self)
        return self._sample(self._context, n_samples, random_state)[0]

    @blockwise
    def transform(self, X: Any) -> NDArray[np.float64]:
        """Map rows, which must be within the bounds, to the base normal.

        Parameters
        ----------
        X : array-like of shape (n, parameters)

        Returns
        -------
        ndarray of shape (n, parameters)
        """
        theta = self._check_table(X)
        self.support_.check_bounds(theta, getattr(self, "feature_names_in_", None))
        return self._apply_in_blocks(map_to_base, self._context, theta[None], theta.shape[1:])[
            0
        ].numpy()

    def inverse_transform(self, X: Any) -> NDArray[np.float64]:
        """Map points of the base normal to parameters.

        Parameters
        ----------
        X : array-like of shape (n, parameters)

        Returns
        -------
        ndarray of shape (n, parameters)
        """
        check_is_fitted(self)
        z = torch.tensor(check_embedding(X, self.n_features_in_, np.float64))
        return self._apply_in_blocks(map_from_base, self._context, z[None], z.shape[1:])[0].numpy()

    def _prepare_training(self, X: NDArray, y: Any, context: FitContext) -> TrainingConfig:
        if X.ndim != 2:
            raise ValueError(f"X must be a table (n, parameters), but its shape is {X.shape}.")
        check_parameter_count(X.shape[1])
        used_rows, weights = check_sample_weight(y, len(X))
        theta, names = read_rows(X, used_rows), getattr(self, "feature_names_in_", None)
        standard = self._standardise_parameters(theta, names, weights)
        n_effective = len(theta) if weights is None else compute_effective_size(weights)
        config = self._build_training_config(
            lambda rows: (rows, {"standard": standard[rows]}),
            len(theta),
            4.5 * math.sqrt(n_effective),
            weights,
        )
        if self.whiten and not self._is_warm_start:
            return config._replace(initialize=lambda flow: flow.fit_statistics(standard, weights))
        return config

    def _build_network(self) -> Flow:
        self._n_features_out = self.n_features_in_
        flow_class = WhitenedFlow if self.whiten else Flow
        return self._build_flow(nn.Identity(), ConstantConditioner(self.n_features_in_), flow_class)

    def _build_fixed_modules(self, weights: dict[str, Tensor]) -> None:
        self._load_support(weights)

    def _check_table(self, X: Any) -> Tensor:
        check_is_fitted(self)
        X = check_samples(self, X, reset=False)
        return read_rows(X, np.arange(len(X)))

    @property
    def _context(self) -> Tensor:
        return self._float64_flow(None).detach()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = False
        return tags
