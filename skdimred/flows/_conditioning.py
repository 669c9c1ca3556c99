"""Conditioning a flow on observations: noise, gaps, compression and scaling."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._torch.devices import get_module_on_device, make_row_reader
from .._torch.inference import map_rows, read_rows, sample_row_indices
from .._torch.noise import Noise
from .._training import Batch, FitContext, TrainingConfig
from .._utils.sklearn_private import follows_pipeline_step, is_search_candidate
from .._validation.simulations import fill_masked_values, find_finite_simulations
from ..decomposition import WaveformSVD
from ..nn._shape_inference import infer_output_width
from ._base import SimulationFlow
from ._gaps import GAPS_REMEDY, Gaps
from ._networks import Conditioner, Flow, RidgeBaseline
from ._out_of_distribution import compute_log_basis_residual
from ._simulations import compute_real_features, fit_basis
from ._support import LogScaler, SoftScaler

_MAX_STATISTICS_ROWS, _MAX_STATISTICS_VALUES = 10_000, 2**24
_CHUNK_SIZE = 256


@dataclass(kw_only=True, repr=False, eq=False)
class ObservationFlow(SimulationFlow):
    """A flow of the parameters, whose network reads an observation. `FlowPosterior` queries it."""

    embedding: Any = None
    noise: Any = None
    gaps: Any = None

    _parameter_constraints: ClassVar[dict] = {
        **SimulationFlow._parameter_constraints,
        "embedding": [WaveformSVD, nn.Module, None],
        "noise": [Real, "array-like", callable, None],
        "gaps": ["array-like", None],
    }

    _architecture_parameters = (*SimulationFlow._architecture_parameters, "embedding", "gaps")
    _saved_keys: ClassVar[dict[str, str]] = {"baseline": "guess_"}
    _accepts_complex = True

    if TYPE_CHECKING:  # annotations outside this block would be parameters
        is_complex_: bool = field(init=False)
        gaps_: Gaps | None = field(init=False)
        log_scaler_: LogScaler | None = field(init=False)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as for any scikit-learn estimator."""
        self._is_noise_varied = "noise" in params
        return super().set_params(**params)

    def _check_samples(self, X: Any, *, reset: bool) -> NDArray:
        return super()._check_samples(fill_masked_values(X), reset=reset)

    def _prepare_training(self, X: NDArray, y: Any, context: FitContext) -> TrainingConfig:
        """Return a configuration whose ``data`` are ``X``, ``theta`` and their finite rows."""
        self._check_options()
        theta = self._check_training_parameters(y)
        finite_rows = find_finite_simulations(X, theta)
        standard = self._standardise_parameters(
            torch.from_numpy(theta[finite_rows]), self.parameter_names_
        )
        if self._is_warm_start:
            self._check_observations(X)
        else:
            self._fit_compression(X, finite_rows)
        read_features = self._make_feature_reader(X, finite_rows, context.device)
        if not self._is_warm_start:
            self._fit_scaling(read_features, standard)
        scaler = self._get_scaler(context.device)

        def fetch(rows: Tensor) -> Batch:
            features = scaler(read_features(rows).to(context.device))
            return features.float(), {"standard": standard[rows]}

        is_long = self.noise is not None or self.gaps is not None or self._trains_embedding
        n_steps = 9 * math.sqrt(len(finite_rows)) * (1.75 if is_long else 1)
        config = self._build_training_config(fetch, len(finite_rows), n_steps)
        return config._replace(use_all_threads=self._trains_embedding, data=(X, theta, finite_rows))

    def _check_options(self) -> None:
        if self._parse_noise() and follows_pipeline_step(self):
            raise ValueError(
                "noise would be added after the earlier steps of the Pipeline, in the units of "
                "their output. Remove them: FlowPosterior scales X itself, and takes a WaveformSVD "
                "as embedding. Or add the noise to X before the Pipeline, and set noise=None."
            )
        if getattr(self, "_is_noise_varied", False) and is_search_candidate(self):
            raise ValueError(
                "noise cannot be searched: X is clean, so the least noise always scores highest. "
                "Set it in the constructor. To select it, fit a model for each value and compare "
                "their scores on observed rows."
            )
        if self.gaps is not None and self._trains_embedding:
            raise ValueError("gaps requires embedding to be None or a WaveformSVD, not a module.")

    def _fit_compression(self, X: NDArray, finite_rows: NDArray[np.intp]) -> None:
        self.__dict__.pop("embedding_", None)
        self.is_complex_, self.gaps_ = X.dtype.kind == "c", None
        if isinstance(self.embedding, WaveformSVD):
            is_clean = self.noise is not None
            self.embedding_ = fit_basis(self.embedding, X, finite_rows, is_clean=is_clean)
        if self.gaps is not None:
            rows = read_rows(X, finite_rows[sample_row_indices(len(finite_rows), _CHUNK_SIZE)])
            names = getattr(self, "feature_names_in_", None)
            self.gaps_ = Gaps.from_parameter(self.gaps, rows, names)

    def _fit_scaling(self, read_features: Callable[[Tensor], Tensor], standard: Tensor) -> None:
        self.feature_shape_ = tuple(read_features(torch.arange(1)).shape[1:])
        rows = torch.from_numpy(sample_row_indices(len(standard), self._max_statistics_rows))
        features = torch.cat([read_features(chunk).cpu() for chunk in rows.split(_CHUNK_SIZE)])
        self._build_scaling()
        log_scaler = LogScaler(self.scaler_.scale.shape)
        log_scaler.fit_statistics(features)
        self.log_scaler_ = log_scaler if log_scaler.scale.any() else None
        features = log_scaler(features)
        self.scaler_.fit_statistics(features)
        if not self._trains_embedding:
            scaled = self.scaler_(features)
            self.guess_.fit_statistics(scaled, standard[rows], self.support_.periodic)

    def _build_scaling(self) -> None:
        first, *others = self.feature_shape_
        self.scaler_ = SoftScaler((first, *[1] * len(others)))
        self.guess_ = RidgeBaseline(0 if self._trains_embedding else first, len(self.support_.low))

    def _build_network(self) -> Flow:
        body = deepcopy(self.embedding) if self._trains_embedding else nn.Identity()
        embedding = nn.Sequential(body, nn.Flatten()).to("cpu", torch.float32).eval()
        n_features = infer_output_width(embedding, self.feature_shape_, "embedding")
        conditioner = Conditioner(n_features, deepcopy(self.guess_), self.width_)
        return self._build_flow(embedding, conditioner)

    def _build_fixed_modules(self, weights: dict[str, Tensor]) -> None:
        self._load_support(weights)
        self._build_scaling()
        self.gaps_ = Gaps.from_saved_weights(weights, "gaps")
        if "log_scaler.scale" in weights:
            self.log_scaler_ = LogScaler(self.scaler_.scale.shape)

    def _make_feature_reader(
        self, X: NDArray, finite_rows: NDArray[np.intp], device: torch.device
    ) -> Callable[[Tensor], Tensor]:
        """Return a function from indices into ``finite_rows`` to newly corrupted features."""
        rows, noise, embedding = torch.from_numpy(finite_rows), self._parse_noise(), self._embedding
        if noise.function is not None or self.gaps_ is not None:
            return lambda indices: self._compute_features(
                self._corrupt(read_rows(X, finite_rows[indices.numpy()]))
            )[0]
        if isinstance(embedding, WaveformSVD) and (noise.std is None or not noise.std.ndim):
            # An orthonormal basis maps white noise to white noise, so project only once.
            X = map_rows(lambda x: compute_real_features(x, embedding), X, finite_rows).numpy()
            rows, embedding = torch.arange(len(X)), None
        read_batch = make_row_reader(X, device, finite=False)
        return lambda indices: compute_real_features(noise(read_batch(rows[indices])), embedding)

    def _corrupt(self, x: Tensor) -> Tensor:
        """Turn training rows into observations, by adding noise and gaps."""
        x = self._parse_noise()(x)
        return x if self.gaps_ is None else self.gaps_.mask_randomly(x)

    def _compute_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unscaled features of ``x``, and its log energy outside any SVD basis."""
        if self.gaps_ is not None:
            x, codes = self.gaps_(x)
        elif x.isnan().any():
            raise ValueError(GAPS_REMEDY)
        features = compute_real_features(x, self._embedding)
        residual = torch.zeros(len(x), dtype=torch.float64)
        if isinstance(self._embedding, WaveformSVD):
            residual = compute_log_basis_residual(x, features)
        return features if self.gaps_ is None else torch.hstack([features, codes]), residual

    def _check_observations(self, X: Any) -> NDArray:
        check_is_fitted(self)
        X = self._check_samples(X, reset=False)
        if (X.dtype.kind == "c") != self.is_complex_:
            fitted = "complex" if self.is_complex_ else "real"
            raise ValueError(f"FlowPosterior was fitted on {fitted} values, but X is {X.dtype}.")
        return X

    def _parse_noise(self) -> Noise:
        names = getattr(self, "feature_names_in_", None)
        return Noise.from_parameter(self.noise, self.sample_shape_, names)

    def _get_scaler(self, device: torch.device) -> nn.Module:
        scalers = filter(None, (self.log_scaler_, self.scaler_))
        return get_module_on_device(nn.Sequential(*scalers), device)

    @property
    def _max_statistics_rows(self) -> int:
        max_rows = _MAX_STATISTICS_VALUES // math.prod(self.feature_shape_)
        return min(_MAX_STATISTICS_ROWS, max(2, max_rows))

    @property
    def _embedding(self) -> Any:
        return getattr(self, "embedding_", self.embedding)

    @property
    def _trains_embedding(self) -> bool:
        return isinstance(self.embedding, nn.Module)

    def __sklearn_clone__(self) -> Self:
        cloned = super().__sklearn_clone__()
        if hasattr(self.embedding, "components_"):
            cloned.embedding = deepcopy(self.embedding)  # A search must not refit it on noisy rows.
        return cloned
