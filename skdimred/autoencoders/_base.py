"""The base class of both autoencoders: all but the latent space and its loss."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._arrays.dask import blockwise
from .._torch.devices import get_module_on_device, resolve_device
from .._torch.inference import map_rows, predict_rows
from .._torch.noise import Noise
from .._torch.seeding import seed_context
from .._torch.threads import limit_torch_threads
from .._training import FitContext, Terms, TrainingConfig
from .._utils.sklearn_private import Interval, StrOptions, follows_pipeline_step
from .._validation.arrays import check_embedding, check_samples
from ..base import NeuralEstimator
from ._alignment import Aligner
from ._batches import BatchSource, ExampleSampler, fit_linear_filter
from ._calibration import (
    calibrate_scores,
    estimate_detail_gain,
    fit_aligner,
    fit_mixture,
    fit_scorer,
    select_imputation,
)
from ._data import TrainingSet
from ._imputation import Imputer
from ._mixture import ScaleMixture
from ._networks import Autoencoder, EncoderAdapter, LinearFilter, build_correction
from ._predictor import Predictor
from ._scoring import Scorer, compute_lower_threshold
from ._subspace import Subspace
from ._templates import Templates

_MAX_ROW_VALUES = 2**18
_MIN_TWO_LAYER_ROWS = 2000
_MIN_SEARCH_VALUES = 32
_IMPUTE_CHUNK_SIZE = 32
#: The fitted attribute that holds each of the predictor's calibrated attributes.
_CALIBRATION_ATTRIBUTES = {
    "mixture": "mixture_",
    "aligner": "aligner_",
    "scorer": "scorer_",
    "templates": "templates_",
    "imputer_weight": "filler_trust_",
    "n_refinements": "n_refinements_",
    "detail_gain": "detail_share_",
}


@dataclass(kw_only=True, repr=False, eq=False)
class AutoencoderBase(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeuralEstimator):
    """An encoder and a decoder that start as the best linear filter, in a principal subspace."""

    n_components: int | str = "auto"
    encoder: Any = "auto"
    hidden_layer_sizes: tuple[int, ...] | str = "auto"
    noise: Any = 0.0
    gaps: float = 0.25
    standardize: bool | str = "auto"
    search: bool | str = "auto"
    align: bool | str = "auto"
    rows_per_template: int = 4

    _parameter_constraints: ClassVar[dict] = {
        **NeuralEstimator._parameter_constraints,
        "n_components": [Interval(Integral, 1, 1024, closed="both"), StrOptions({"auto"})],
        "encoder": [StrOptions({"auto"}), nn.Module],
        "hidden_layer_sizes": [tuple, list, StrOptions({"auto"})],
        "noise": [Real, "array-like", callable, StrOptions({"auto"})],
        "gaps": [Interval(Real, 0, 1, closed="left")],
        "standardize": ["boolean", StrOptions({"auto"})],
        "search": ["boolean", StrOptions({"auto"})],
        "align": ["boolean", StrOptions({"auto"})],
        "rows_per_template": [Interval(Integral, 1, None, closed="left")],
    }
    _architecture_parameters = (
        "n_components",
        "encoder",
        "hidden_layer_sizes",
        "gaps",
        "standardize",
    )
    _saved_keys: ClassVar[dict[str, str]] = {
        "imputer_weight": "filler_trust_",
        "detail_gain": "detail_share_",
    }

    if TYPE_CHECKING:  # annotations outside this block would be parameters
        inputs_: Subspace = field(init=False)
        outputs_: Subspace = field(init=False)
        linear_filter_: LinearFilter = field(init=False)
        mixture_: ScaleMixture | None = field(init=False)
        aligner_: Aligner | None = field(init=False)
        scorer_: Scorer = field(init=False)
        templates_: Templates | None = field(init=False)
        hidden_layer_sizes_: tuple[int, ...] = field(init=False)
        target_shape_: tuple[int, ...] = field(init=False)
        sample_shape_: tuple[int, ...] = field(init=False)

    @blockwise
    def transform(self, X: Any) -> NDArray[np.float32]:
        """Encode the rows of ``X``, as they are: ``align`` does not apply.

        Parameters
        ----------
        X : array-like
            Samples of the shape that ``fit`` saw.

        Returns
        -------
        ndarray of shape (n, n_components_)
        """
        return self._map_rows(lambda predictor, x: predictor.encode(x).float(), X)

    def inverse_transform(self, X: Any) -> NDArray[np.float64]:
        """Decode latent vectors.

        Parameters
        ----------
        X : array-like of shape (n, n_components_)

        Returns
        -------
        ndarray of shape (n, *target_shape_)
            In the user's units.
        """
        predictor, X = self._get_predictor(), check_embedding(X, self.n_components_, np.float64)
        return predict_rows(predictor.decode, X).reshape(-1, *self.target_shape_)

    @blockwise
    def predict(self, X: Any) -> NDArray[np.float64]:
        """Estimate the signal in each row.

        That is the decoded latent vector, plus ``detail_share_`` of the row's part outside the
        subspace. If ``noise`` is a standard deviation, an estimate that the row contradicts is
        corrected to the posterior mean, so the SNR may be far from the training signals'. The error
        grows with the SNR, and can exceed the noise at an SNR of about a million.

        Parameters
        ----------
        X : array-like
            Samples of the shape that ``fit`` saw.

        Returns
        -------
        ndarray of shape (n, *target_shape_)
            In the user's units.
        """
        return self._map_rows(Predictor.predict, X).reshape(-1, *self.target_shape_)

    @blockwise
    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Score each row: the higher, the more it resembles the training signals.

        A row scores low if its residual is significant in a window of any size, from one value to
        the whole row. With ``search``, a typical signal scores its evidence against noise alone,
        noise alone scores lower, and an anomaly in either scores lowest.

        Parameters
        ----------
        X : array-like
            Samples of the shape that ``fit`` saw.

        Returns
        -------
        ndarray of shape (n,)
            To compare with `anomaly_threshold` or `detection_threshold`.
        """
        return self._map_rows(Predictor.score_samples, X)

    def anomaly_threshold(self, false_alarm_rate: float = 0.01, background: Any = None) -> float:
        """Return the score *below* which a row is an anomaly.

        Parameters
        ----------
        false_alarm_rate : float, default=0.01
            The fraction of normal rows that may fall below it.
        background : array-like, optional
            Normal rows that were not trained on. By default, the held-out rows plus ``noise``.
            With ``search``, noise alone is normal too, and neither kind exceeds the rate.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        if background is not None:
            return compute_lower_threshold(self.score_samples(background), false_alarm_rate)
        groups: list[Any] = [self.signal_scores_]
        if self.scorer_.accepts_noise:
            groups.append(self.noise_scores_)
        return min(compute_lower_threshold(scores, false_alarm_rate) for scores in groups)

    def detection_threshold(self, false_alarm_rate: float = 0.01, background: Any = None) -> float:
        """Return the score *above* which a row contains a signal.

        A signal of a trained shape is detected at any higher SNR, unless it is among the 0.5% that
        the model fits worst. A row that contains anything unlike the training signals scores low
        and is *not* detected, even at high SNR: check `anomaly_threshold` too.

        Parameters
        ----------
        false_alarm_rate : float, default=0.01
            The fraction of noise-only rows that may exceed it.
        background : array-like, optional
            Noise-only rows. By default, the held-out observations minus their targets.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        if self.noise_scores_ is None:
            raise ValueError(
                "This model does not score against noise alone. Fit it with search=True, and with "
                "noise as a number or a function, or with y."
            )
        scores = self.noise_scores_ if background is None else self.score_samples(background)
        return -compute_lower_threshold(-scores, false_alarm_rate)

    def impute(self, X: Any) -> NDArray[np.floating]:
        """Fill the NaN or masked values in ``X`` with their expected values.

        For draws, use `VariationalAutoencoder.impute` with ``n_draws``.

        Parameters
        ----------
        X : array-like
            Samples of the shape that ``fit`` saw, with gaps anywhere.

        Returns
        -------
        ndarray
            A copy of ``X``, in which every other value is unchanged.
        """
        return self._impute_rows(X, Predictor.impute, 1)[:, 0]

    def _impute_rows(
        self, X: Any, impute: Callable[[Predictor, Tensor, Tensor], Tensor], n_draws: int
    ) -> NDArray[np.floating]:
        if np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(np.promote_types(X.dtype, np.float32)), np.nan)
        predictor, X = self._get_predictor(), check_samples(self, X, reset=False)

        def impute_chunk(x: Tensor) -> Tensor:
            if x.isinf().any():
                raise ValueError("X contains infinity. Only NaN marks a gap.")
            missing = x.isnan().flatten(1)
            draws = x.flatten(1)[:, None].repeat(1, n_draws, 1)
            gapped = missing.any(1).nonzero()[:, 0]
            # Sort by the start of the gap, since overlapping gaps share the templates' products.
            gapped = gapped[missing[gapped].byte().argmax(1).argsort(stable=True)]
            for indices in filter(len, gapped.split(_IMPUTE_CHUNK_SIZE)):
                draws[indices] = impute(predictor, draws[indices], missing[indices]).to(x)
            return draws.unflatten(2, x.shape[1:])

        with limit_torch_threads():
            return map_rows(impute_chunk, X, finite=False).numpy()

    def _map_rows(self, function: Callable[[Predictor, Tensor], Tensor], X: Any) -> NDArray:
        predictor, X = self._get_predictor(), check_samples(self, X, reset=False)
        try:
            return predict_rows(lambda x: function(predictor, x), X)
        except ValueError as error:
            if str(error).startswith("X contains NaN"):
                raise ValueError(f"{error} Call impute(X) first to fill the gaps.") from None
            raise

    def _get_predictor(self) -> Predictor:
        """Return the predictor on ``device``, with the current weights of ``net_.module_``."""
        check_is_fitted(self)
        weights = self.net_.module_.state_dict()
        for name, copy in self._predictor.network.state_dict().items():
            copy.copy_(weights[name])
        return get_module_on_device(self._predictor, resolve_device(self.device))

    def _build_predictor(self) -> Predictor:
        modules = self.inputs_, self.linear_filter_, self.net_.module_, self.outputs_
        calibration = {key: getattr(self, name) for key, name in _CALIBRATION_ATTRIBUTES.items()}
        is_subtractable = self.target_shape_ == self.sample_shape_
        with torch.inference_mode(False):  # `_get_predictor` writes to the weights.
            return Predictor(*modules, is_subtractable=is_subtractable, **calibration)

    def _read_noise(self) -> Noise:
        names = getattr(self, "feature_names_in_", None)
        return Noise.from_parameter(self.noise, self.sample_shape_, names)

    def _check_targets(self, y: Any, n_rows: int) -> NDArray | None:
        """Return ``y`` as samples, or None for the one-dimensional labels of a Pipeline."""
        if y is None or len(getattr(y, "shape", None) or np.asarray(y).shape) < 2:
            return None
        try:
            y = check_samples(BaseEstimator(), y, reset=True)
            map_rows(lambda rows: rows[:, :0], y)
        except ValueError as error:
            raise ValueError(f"y must be valid by the same rules as X: {error}") from error
        if len(y) != n_rows:
            raise ValueError(f"X has {n_rows} rows, but y has {len(y)}.")
        return y

    def _build_training_set(self, X: NDArray, y: Any) -> TrainingSet:
        sizes = () if isinstance(self.hidden_layer_sizes, str) else self.hidden_layer_sizes
        if not all(isinstance(size, Integral) and size > 1 for size in sizes):
            raise ValueError(
                f"hidden_layer_sizes must be integers above 1; got {self.hidden_layer_sizes}."
            )
        data = TrainingSet(X, self._check_targets(y, len(X)), self._read_noise())
        for name, shape in ("X", X.shape), ("y", data.targets.shape):
            if math.prod(shape[1:]) > _MAX_ROW_VALUES:
                raise ValueError(
                    f"{name} has shape {shape}; the limit is {_MAX_ROW_VALUES:,} values in a row."
                )
        if self._is_warm_start and data.targets.shape[1:] != self.target_shape_:
            raise ValueError(
                f"A warm start needs targets with rows of shape {self.target_shape_}; got "
                f"{data.targets.shape[1:]}."
            )
        if data.noise and follows_pipeline_step(self):
            raise ValueError(
                "noise would be added after the earlier steps of the Pipeline, in the units of "
                f"their output. Remove them: {type(self).__name__} scales X itself. If noise is "
                "in those units, fit it on their output, outside the Pipeline."
            )
        if self.align and self.align != "auto" and not (self.search and data.has_known_noise):
            raise ValueError("align=True needs noise as a standard deviation, no y, and search.")
        if (
            self.search
            and self.search != "auto"
            and not (data.is_subtractable and data.is_corrupted)
        ):
            raise ValueError(
                "search=True needs the noise distribution. Pass noise as a number or a function, "
                "or pass y in the shape of X."
            )
        return data

    def _prepare_training(self, X: NDArray, y: Any, context: FitContext) -> TrainingConfig:
        data = self._build_training_set(X, y)
        if not self._is_warm_start:
            min_axes = 1 if isinstance(self.n_components, str) else self.n_components
            self.inputs_, self.outputs_ = data.fit_subspaces(self.standardize, min_axes)
            self.target_shape_ = data.targets.shape[1:]
            self.hidden_layer_sizes_ = self._choose_hidden_sizes(len(X))
        auto_noise = isinstance(self.noise, str) and data.y is None
        sampler = ExampleSampler(
            data, self.inputs_, self.outputs_, context.n_threads, auto_noise=auto_noise
        )
        if not self._is_warm_start:
            self.linear_filter_ = fit_linear_filter(
                sampler, keep_inputs=isinstance(self.encoder, nn.Module)
            )
            self.n_components_ = (
                self._choose_n_components(is_corrupted=auto_noise or data.is_corrupted)
                if isinstance(self.n_components, str)
                else int(self.n_components)
            )

        auto_steps = min(max(0.7 * len(X), 350), 40 * math.sqrt(len(X)), 8000)
        n_batches = math.ceil(len(X) / self.batch_size)
        n_steps = auto_steps if isinstance(self.max_epochs, str) else self.max_epochs * n_batches
        # A short fit needs a higher rate. Dividing the decay by this keeps the decay per step.
        is_auto_rate = isinstance(self.learning_rate, str)
        rate_factor = min(max(60 / math.sqrt(auto_steps), 1), 10 / 3) if is_auto_rate else 1
        source = BatchSource(sampler, self.linear_filter_, self.gaps * self._has_imputer)
        return TrainingConfig(
            self._compute_terms,
            source.build_training_batches(self.batch_size, n_batches, math.ceil(n_steps)),
            n_steps=auto_steps,
            learning_rate=3e-3 * rate_factor,
            # The decay time is a fixed number of epochs, which regularises small data sets.
            weight_decay=min(3000 / len(X), 4) / rate_factor,
            validation_batches=source.build_validation_batches(),
            average_weights=True,
            data=data,
        )

    def _choose_hidden_sizes(self, n_rows: int) -> tuple[int, ...]:
        if not isinstance(self.hidden_layer_sizes, str):
            return tuple(map(int, self.hidden_layer_sizes))
        # In the few steps that few rows get, one layer reaches a lower loss than two.
        return (128,) if n_rows < _MIN_TWO_LAYER_ROWS else (128, 128)

    def _compute_terms(self, module: Any, x: Tensor, z: Tensor, batch: dict[str, Tensor]) -> Terms:
        terms = self._compute_latent_terms(module, z, batch["targets"])
        if module.imputer is not None:
            terms["gaps"] = 1.0, module.imputer.compute_loss(batch)
        return terms

    @property
    def _has_imputer(self) -> bool:
        return self.gaps > 0 and len(self.hidden_layer_sizes_) > 0

    def _build_network(self) -> Autoencoder:
        imputer = Imputer(self.inputs_, self.hidden_layer_sizes_) if self._has_imputer else None
        return self._build_autoencoder(imputer)

    def _build_corrections(self, n_encoded: int) -> tuple[nn.Module, nn.Module]:
        """Build the corrections of an encoder with ``n_encoded`` outputs, and of the decoder."""
        space, sizes = self.inputs_, self.hidden_layer_sizes_
        if isinstance(self.encoder, str):
            encoder = build_correction(len(self.linear_filter_.bias), n_encoded, sizes)
        else:
            rms = (space.variances.sum() / space.n_values).sqrt()
            basis = (space.components * space.axis_scale / rms).T.unflatten(1, self.sample_shape_)
            encoder = EncoderAdapter(self.encoder, basis.contiguous(), n_encoded)
        return encoder, build_correction(self.n_components_, self.outputs_.n_axes, sizes)

    @abstractmethod
    def _choose_n_components(self, *, is_corrupted: bool) -> int:
        """Return the value of ``n_components="auto"``."""

    @abstractmethod
    def _build_autoencoder(self, imputer: Imputer | None) -> Autoencoder:
        """Build the untrained network."""

    @abstractmethod
    def _compute_latent_terms(self, module: Any, z: Tensor, targets: Tensor) -> Terms:
        """Return the loss terms of the encoder's output ``z``, for the coordinates ``targets``."""

    def _calibrate(self, data: TrainingSet) -> None:
        search = bool(self.search) and data.is_subtractable and data.is_corrupted
        # A normal row with few values can be near zero.
        if self.search == "auto" and (not self.align or self.align == "auto"):
            search &= self.inputs_.n_values >= _MIN_SEARCH_VALUES
        self.mixture_ = self.aligner_ = self.templates_ = None
        self.scorer_ = Scorer(self.sample_shape_, self.inputs_.n_axes, search=search)
        self.filler_trust_, self.n_refinements_, self.detail_share_ = 0.0, 0, 0.0
        predictor = self._build_predictor()
        with seed_context(self.random_state), torch.no_grad():
            self.mixture_ = predictor.mixture = fit_mixture(predictor, data, search=search)
            if search and self.align:
                self.aligner_ = fit_aligner(predictor, data, is_required=self.align != "auto")
                predictor.aligner = self.aligner_
            self.scorer_ = predictor.scorer = fit_scorer(predictor, data, search=search)
            self.signal_scores_, self.noise_scores_ = calibrate_scores(predictor, data)
            self.detail_share_ = estimate_detail_gain(predictor, data)
            self.templates_, self.filler_trust_, self.n_refinements_ = select_imputation(
                predictor, data, self.gaps or 0.1, self.rows_per_template
            )
        self._predictor = self._build_predictor()

    def _build_fixed_modules(self, weights: dict[str, Tensor]) -> None:
        self.inputs_ = Subspace(*weights["inputs.components"].shape)
        self.outputs_ = Subspace(*weights["outputs.components"].shape)
        n_inputs, n_features = weights["linear_filter.weight"].shape
        self.linear_filter_ = LinearFilter(n_inputs, n_features, self.outputs_.n_axes)
        search = self.noise_scores_ is not None
        self.scorer_ = Scorer(self.sample_shape_, n_inputs, search=search).double()
        components, filters = (
            weights.get("mixture.space.components"),
            weights.get("aligner.filters"),
        )
        self.mixture_ = None if components is None else ScaleMixture(*components.shape).double()
        self.aligner_ = None if filters is None else Aligner(*filters.shape)
        pairs, n_times = weights.get("templates.pairs"), self.sample_shape_[-1]
        self.templates_ = None if pairs is None else Templates(n_times, *pairs.shape[1:])

    def _load_state_dict(self, weights: dict[str, Tensor]) -> None:
        super()._load_state_dict(weights)
        self._predictor = self._build_predictor()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the predictor, which would triple the size of a pickle."""
        return {k: v for k, v in super().__getstate__().items() if k != "_predictor"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._predictor = self._build_predictor()

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
