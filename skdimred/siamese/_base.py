"""The fit that the Siamese transformers share.

It is one pass: scale, extract and select features, build the neighbour graph, then train.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._arrays.dask import blockwise
from .._io.tables import convert_to_pandas
from .._torch.devices import copy_to_device, get_module_on_device, make_row_reader, resolve_device
from .._torch.inference import predict_rows
from .._training import Batch, Batches, FitContext, Terms, TrainingConfig
from .._utils.sklearn_private import Interval, StrOptions
from .._validation.labels import encode_labels
from ..base import WEIGHT_CONSTRAINT, NeuralEstimator
from ..nn import Descriptor, Embedder, Projection, PrototypeMLP, RangeScaler
from ..nn.convolutional import downsample_samples
from ._encoders import (
    CONVOLUTIONAL,
    NAMED_ENCODERS,
    build_descriptor,
    build_sample_encoder,
    check_layout,
    get_candidate_names,
    is_slow_to_describe,
)
from ._features import FeatureExtractor, Features, join_descriptors
from ._graph import compute_graph_targets
from ._inputs import encode_categories, find_categories, fit_scaler, get_finite_check
from ._pretraining import Pretrainer
from ._sampler import PairSampler, sample_systematically
from ._terms import VAT_STEP_INTERVAL, LossTerm, NeighborTerm, PairTerm, Step, WeightPenaltyTerm

_MIN_GPU_ROWS = 50_000
_MAX_REGRESSED_ROWS = 20_000
#: After regression, `max_epochs="auto"` makes two passes over the rows, in this many short epochs.
_N_REFINEMENT_EPOCHS = 4
_MAX_REFINEMENT_STEPS = 128
_MIN_RELATIVE_VARIANCE = 0.02
#: A sound fit stays below this, plus the mean squared cosine of random vectors.
_MAX_NEIGHBOR_LOSS = 0.02


@dataclass(kw_only=True, repr=False, eq=False)
class PoolParameters:
    """The parameters of the transformers that also learn from unlabelled rows."""

    objective: str = "neighbors"
    n_neighbors: int = 10
    neighbor_weight: float = 3.0
    augment: bool = True

    _pool_constraints: ClassVar[dict] = {
        "objective": [StrOptions({"neighbors", "paper"})],
        "n_neighbors": [Interval(Integral, 1, 500, closed="both")],
        "neighbor_weight": WEIGHT_CONSTRAINT,
        "augment": ["boolean"],
    }


@dataclass(kw_only=True, repr=False, eq=False)
class SiameseBase(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeuralEstimator):
    """An encoder trained on a list of loss terms, to which a subclass adds its own."""

    n_components: int = 32
    encoder: Any = "auto"
    metric: str = "cosine"
    pair_weight: float = 0.1
    weight_penalty: float = 0.0
    unlabelled: Any = None

    _parameter_constraints: ClassVar[dict] = {
        **NeuralEstimator._parameter_constraints,
        "n_components": [Interval(Integral, 1, 4096, closed="both")],
        "encoder": [StrOptions({"auto", "search", *NAMED_ENCODERS}), list, nn.Module],
        "metric": [StrOptions({"cosine", "euclidean"})],
        "pair_weight": WEIGHT_CONSTRAINT,
        "weight_penalty": WEIGHT_CONSTRAINT,
        "unlabelled": "no_validation",
    }
    _architecture_parameters = ("n_components", "encoder", "metric")
    _saved_keys: ClassVar[dict[str, str]] = {
        "scaler": "describer_.0",
        "descriptor": "describer_.1",
        "projection": "describer_.2",
    }

    if TYPE_CHECKING:  # annotations outside this block would be parameters
        describer_: Any = field(init=False)
        descriptor_names_: list[str] = field(init=False)
        feature_selection_: pd.DataFrame | None = field(init=False)

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[np.float32]:
        """Fit, and embed the rows of ``X`` without extracting their features again.

        Parameters
        ----------
        X, y : array-like
            As for `fit`.

        Returns
        -------
        ndarray of shape (n, n_components)
        """
        features = self._fit(X, y)
        if self._trains_on_samples:
            return np.asarray(self.transform(X))
        return predict_rows(self.net_.module_, features.numpy())

    @blockwise
    def transform(self, X: Any) -> NDArray[np.float32]:
        """Embed the rows of ``X``, each on its own.

        Parameters
        ----------
        X : array-like
            Samples of the shape that ``fit`` saw. A Dask array gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n, n_components)
            Rows have unit length if ``metric="cosine"``, so that their Euclidean distance is
            the square root of twice their cosine distance.
        """
        check_is_fitted(self)
        X = self._check_samples(X, reset=False)
        device = resolve_device(self.device, is_large=is_slow_to_describe(self.encoder, X.shape))
        reads_features = isinstance(self.net_.module_.encoder, PrototypeMLP)
        preprocess = self.describer_ if reads_features else self.describer_[0]
        preprocess = get_module_on_device(preprocess, device)
        network = get_module_on_device(self.net_.module_, device)
        return predict_rows(
            lambda x: network(preprocess(x)), X, finite=get_finite_check(X), device=device
        )

    def _check_samples(self, X: Any, *, reset: bool) -> NDArray:
        X = convert_to_pandas(X)
        if reset:
            self.categories_ = find_categories(X)
        return super()._check_samples(encode_categories(X, self.categories_), reset=reset)

    def _is_large_fit(self, X: NDArray) -> bool:
        return len(X) >= _MIN_GPU_ROWS or is_slow_to_describe(self.encoder, X.shape)

    def _prepare_training(self, X: NDArray, y: Any, context: FitContext) -> TrainingConfig:
        labels = encode_labels(y, n_samples=len(X), unlabelled=self.unlabelled)
        class_indices = torch.from_numpy(labels.codes)
        self._check_labels(y, class_indices)
        check_layout(self.encoder, X.shape)
        previous = self.describer_ if self._is_warm_start else None
        scaler = fit_scaler(X, context.n_threads) if previous is None else previous[0]
        extractor = FeatureExtractor(X, class_indices, scaler, context)
        model_terms = self._make_loss_terms(extractor)
        features = self._extract_features(extractor, previous, model_terms)

        terms: list[LossTerm] = [PairTerm(self.pair_weight, self.metric)]
        sampling_weights = torch.ones(len(X))
        if (pool := self._neighbor_parameters) and pool.neighbor_weight:
            points = features.values.to(context.device)
            graph = compute_graph_targets(
                points, pool.n_neighbors, context.n_threads, class_indices
            )
            terms.append(NeighborTerm(pool.neighbor_weight, graph.embeddings))
            sampling_weights = graph.sampling_weights
        if self.weight_penalty:
            terms.append(WeightPenaltyTerm(self.weight_penalty))
        terms += model_terms

        self.describer_ = nn.Sequential(scaler, features.descriptor, features.projection).eval()
        self.descriptor_names_ = features.descriptor_names
        self.feature_selection_ = features.selection
        return self._configure_training(extractor, features, terms, sampling_weights)

    def _extract_features(
        self, extractor: FeatureExtractor, previous: Any, terms: list[LossTerm]
    ) -> Features:
        shape = extractor.X.shape[1:]
        names = get_candidate_names(self.encoder, shape)
        if self.encoder == CONVOLUTIONAL and self._trains_on_samples:
            names = ["raw"]  # The network is trained end to end, and reads no features.
        candidates = {name: build_descriptor(name, self.encoder, shape) for name in names}
        if pool := self._neighbor_parameters:
            previous = None if previous is None else previous[1:]
            pretrainer = Pretrainer(
                extractor, terms, self._build_decoder, self.get_params(deep=False)
            )
            pretrainer.train_without_labels(candidates, previous)
            return extractor.extract_selected(
                candidates, augment=pool.augment, previous=previous, fine_tune=pretrainer.fine_tune
            )
        if names[0] == CONVOLUTIONAL:
            raise ValueError(
                f"The paper's objective does not choose among encoder={self.encoder!r}. "
                f"Pass encoder={CONVOLUTIONAL!r} to train the network end to end."
            )
        if previous is None:
            return extractor.extract_fixed(names[0], candidates[names[0]])
        features = extractor.extract_fixed("previous", *previous[1:])
        return features._replace(descriptor_names=self.descriptor_names_)

    def _configure_training(
        self,
        extractor: FeatureExtractor,
        features: Features,
        terms: list[LossTerm],
        sampling_weights: Tensor,
    ) -> TrainingConfig:
        n_rows, (device, n_threads, _) = len(extractor.X), extractor.context
        values = features.values.to(device)
        targets = {t.name: v.to(device) for t in terms if (v := t.get_targets()) is not None}
        sampler = PairSampler(
            features.class_indices,
            self.batch_size,
            use_pool=isinstance(self, PoolParameters),
            weights=sampling_weights,
        )
        n_batches, n_steps, learning_rate = self._plan_schedule(n_rows)
        read_samples = self._make_sample_reader(extractor) if self._trains_on_samples else None

        def iter_epoch() -> Iterator[Batch]:
            batches = sampler(n_batches)
            classes = features.class_indices[batches[:, : sampler.n_labelled]]
            on_device = copy_to_device(batches, device), copy_to_device(classes, device)
            for number, (rows, class_indices) in enumerate(zip(*on_device, strict=True)):
                x = read_samples(batches[number]) if read_samples else values.index_select(0, rows)
                yield x, {"rows": rows, "class_indices": class_indices, "number": number}

        def select_targets(term: LossTerm, rows: Tensor) -> Tensor | None:
            return targets[term.name].index_select(0, rows) if term.name in targets else None

        def compute_terms(module: Any, x: Tensor, z: Tensor, batch: dict[str, Any]) -> Terms:
            step = Step(module, x, z, batch["class_indices"], batch["number"])
            return {
                term.name: (term.weight, loss)
                for term in terms
                if (loss := term.compute_loss(step, select_targets(term, batch["rows"])))
                is not None
            }

        def initialize(module: Any) -> None:
            count = min(math.ceil(sampling_weights.sum()), _MAX_REGRESSED_ROWS)
            rows = sample_systematically(sampling_weights, count).to(device)
            for term in terms:
                term.prepare(module, values[rows], select_targets(term, rows), n_threads)

        return TrainingConfig(
            compute_terms,
            Batches(iter_epoch, n_batches),
            n_steps=n_steps,
            learning_rate=learning_rate,
            use_all_threads=self._trains_on_samples,
            initialize=initialize if self._starts_from_regression else None,
            data=features.values,
        )

    def _plan_schedule(self, n_rows: int) -> tuple[int, float, float]:
        """Return the steps in an epoch, and the "auto" values of all steps and of the rate."""
        is_refinement = self._starts_from_regression and self.max_epochs == "auto"
        n_batches: Any = n_rows / self.batch_size
        if is_refinement:
            n_batches = min(2 * n_batches, _MAX_REFINEMENT_STEPS) / _N_REFINEMENT_EPOCHS
        n_batches = self._vat_step_interval * math.ceil(n_batches / self._vat_step_interval)
        if not is_refinement:
            return n_batches, 150 + 6 * math.sqrt(n_rows), 3e-3 if self._trains_on_samples else 1e-2
        n_steps = _N_REFINEMENT_EPOCHS * n_batches
        # Adam's first steps are noise, from which a short run would not recover at the full rate.
        return n_batches, n_steps, 1e-2 * n_steps / _MAX_REFINEMENT_STEPS

    def _make_sample_reader(self, extractor: FeatureExtractor) -> Any:
        """Return a function from row indices to samples, scaled and augmented on the device."""
        device, shape = extractor.context.device, extractor.X.shape[1:]
        read = make_row_reader(extractor.X, device, finite=get_finite_check(extractor.X))
        scale = get_module_on_device(extractor.scaler, device)
        if self.encoder == CONVOLUTIONAL:
            return lambda rows: downsample_samples(scale(read(rows)))
        default = build_descriptor(get_candidate_names(self.encoder, shape)[0], self.encoder, shape)
        pool = self._neighbor_parameters
        augment = (pool and pool.augment and default.augmentation) or nn.Identity()
        return lambda rows: augment(scale(read(rows)))

    def _calibrate(self, data: Tensor) -> None:
        """Raise if a ``learning_rate`` that the user chose has collapsed the embedding."""
        if isinstance(self.learning_rate, str) or self._trains_on_samples:
            return
        features = data[:: 1 + len(data) // 512]
        z = torch.from_numpy(predict_rows(self.net_.module_, features.numpy()))
        has_collapsed = bool(z.var(0).sum() < _MIN_RELATIVE_VARIANCE * z.square().sum(1).mean())
        if self._starts_from_regression:
            limit = _MAX_NEIGHBOR_LOSS + 1 / self.n_components
            has_collapsed |= self.history_["neighbors"].iloc[-1] > limit
        if self.n_components > 1 and features.var(0).any() and has_collapsed:
            raise ValueError(
                "The embedding collapsed in training. "
                f"Try a learning_rate below {self.learning_rate:g}."
            )

    def _check_labels(self, y: Any, class_indices: Tensor) -> None:
        """Raise if this model cannot learn from these labels."""

    def _make_loss_terms(self, extractor: FeatureExtractor) -> list[LossTerm]:
        """Return the terms that are particular to this model."""
        return []

    def _build_decoder(self) -> nn.Module | None:
        return None

    def _build_network(self) -> Embedder:
        if self._trains_on_samples:
            encoder = build_sample_encoder(self.encoder, self.sample_shape_, self.n_components)
        else:
            encoder = PrototypeMLP(self.describer_[2].out_features, self.n_components)
        self._n_features_out = self.n_components
        return Embedder(encoder, spherical=self.metric == "cosine", decoder=self._build_decoder())

    def _build_fixed_modules(self, weights: dict[str, Tensor]) -> None:
        shape = self.sample_shape_
        descriptors = [build_descriptor(n, self.encoder, shape) for n in self.descriptor_names_]
        axes = weights["projection.components"]
        projection = Projection.from_axes(weights["projection.mean"], axes)
        self.describer_ = nn.Sequential(
            RangeScaler(shape), join_descriptors(descriptors), projection
        )
        self.describer_.eval()[0].imputation_centers = weights["scaler.imputation_centers"]

    def _get_architecture(self) -> dict[str, str]:
        architecture = super()._get_architecture()
        if self.encoder == CONVOLUTIONAL and isinstance(self, PoolParameters):
            architecture["objective"] = repr(self.objective)
        return architecture

    @property
    def _neighbor_parameters(self) -> PoolParameters | None:
        """The parameters of ``objective="neighbors"``, or None for the paper's objective."""
        return self if isinstance(self, PoolParameters) and self.objective == "neighbors" else None

    @property
    def _trains_on_samples(self) -> bool:
        """Whether the trained network reads samples rather than features."""
        if self.encoder == CONVOLUTIONAL:
            return self._neighbor_parameters is None
        return not isinstance(self.encoder, str | list | Descriptor)

    @property
    def _starts_from_regression(self) -> bool:
        pool = self._neighbor_parameters
        has_targets = pool is not None and pool.neighbor_weight > 0
        return has_targets and self.metric == "cosine" and not self._trains_on_samples

    @property
    def _vat_step_interval(self) -> int:
        return VAT_STEP_INTERVAL if self._starts_from_regression else 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
