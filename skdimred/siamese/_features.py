"""From samples to the features that the graph and the network read."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils import gen_batches
from torch import Tensor, nn

from .._arrays.cluster import distribute_chunks, should_distribute
from .._torch.devices import get_module_on_device, resolve_device
from .._torch.inference import map_rows, sample_row_indices
from .._torch.threads import limit_torch_threads
from .._training import FitContext
from ..nn import Descriptor, DescriptorUnion, Projection, RangeScaler
from ._columns import compute_column_weights
from ._inputs import get_finite_check
from ._metric import FeatureSet, can_select, compute_whitening, propagate_labels, select_metric

_N_COMPONENTS = 64
_N_SELECTED_COMPONENTS = 96
_MAX_SAMPLED_ROWS = 8192
_MAX_SAMPLED_VALUES = 2**25
_MAX_SCREENED_ROWS = 700
_N_PROBED_ROWS = 16
_N_AUGMENTED_ROWS = 256
_CHECKPOINT_CHUNK_VALUES = 2**26


class Features(NamedTuple):
    """The features of every row, and the map from scaled samples to them."""

    descriptor: Descriptor
    projection: Projection
    values: Tensor
    #: The labels to train on.
    class_indices: Tensor
    descriptor_names: list[str]
    #: The table of `select_metric`, if the metric was learned.
    selection: pd.DataFrame | None = None


def join_descriptors(descriptors: list[Descriptor]) -> Descriptor:
    """Return one descriptor whose output joins those of ``descriptors``."""
    return descriptors[0] if len(descriptors) == 1 else DescriptorUnion(descriptors)


def fit_rotation(source: Tensor, target: Tensor) -> Tensor:
    """Return the orthogonal matrix that brings ``source`` nearest to ``target`` (Procrustes)."""
    left, _, right = torch.linalg.svd((source.T @ target).double(), full_matrices=False)
    return (left @ right).float()


@dataclass(frozen=True)
class FeatureExtractor:
    """Reads ``X`` in chunks, which a checkpoint keeps: that is most of a large fit's time."""

    X: NDArray
    class_indices: Tensor
    scaler: RangeScaler
    context: FitContext

    def extract_fixed(
        self, name: str, descriptor: Descriptor, projection: Projection | None = None
    ) -> Features:
        """Project every row's description on its principal components, or with ``projection``."""
        rows = self._sample_rows([descriptor])
        descriptions = self._describe_rows(f"fixed/{name}", descriptor, rows)
        if projection is None:
            projection = Projection(descriptions.shape[1], _N_COMPONENTS)
            projection.measure(descriptions)
        values = self._project_all_rows(f"fixed/{name}", descriptor, projection, rows, descriptions)
        return Features(descriptor, projection, values, self.class_indices, [name])

    def extract_selected(
        self,
        candidates: Mapping[str, Descriptor],
        *,
        augment: bool,
        previous: nn.Module | None,
        fine_tune: Callable[[Mapping[str, Descriptor]], None],
    ) -> Features:
        """Choose among ``candidates`` and learn a metric, both from the known classes.

        ``previous`` maps scaled samples to the features of an earlier fit. The new ones are then
        rotated to match those, so that the earlier network still applies. ``fine_tune`` receives
        the chosen descriptors, and may train them on the labels, which have been scored by then.
        """
        selection = self._screen_candidates(candidates)
        chosen = selection[selection["weight"] > 0]
        descriptors = {name: candidates[name] for name in chosen["descriptor"]}
        fine_tune(descriptors)
        rows = self._sample_rows(list(descriptors.values()))
        labels = self.class_indices[rows]
        descriptions = {
            name: self._describe_rows(name, descriptor, rows)
            for name, descriptor in descriptors.items()
        }
        projections = {name: self._fit_projection(x, labels) for name, x in descriptions.items()}
        sets = {name: FeatureSet(projections[name](x)) for name, x in descriptions.items()}
        if augment:
            for name, descriptor in descriptors.items():
                residuals = self._augment_rows(descriptor, projections[name], rows, sets[name])
                sets[name] = sets[name]._replace(augmentation_residuals=residuals)
        if selection["descriptor"].nunique() == 1:
            selection = select_metric(sets, labels)
            chosen = selection[selection["weight"] > 0]

        joined = torch.cat([features.values for features in sets.values()], dim=1)
        propagated = propagate_labels(joined, labels, self.context.n_threads)
        whitenings: dict[str, list[Tensor]] = {name: [] for name in sets}
        for name, shrinkage, weight in chosen[["descriptor", "shrinkage", "weight"]].to_numpy():
            whitening = compute_whitening(sets[name], propagated, shrinkage)
            whitenings[name].append(whitening * (weight / whitening.shape[1]) ** 0.5)
        metric = torch.block_diag(*(torch.cat(parts, dim=1) for parts in whitenings.values()))
        reduction = Projection(metric.shape[1], min(len(metric), _N_SELECTED_COMPONENTS))
        reduction.measure(joined @ metric)
        metric = metric @ reduction.axes
        # The median keeps a few distant rows from setting the scale.
        scale = (joined @ metric).square().mean(1).median().sqrt()
        metric /= scale.where(scale > 1e-3, 1)
        if previous is not None:
            first = slice(0, None, math.ceil(len(rows) / _MAX_SCREENED_ROWS))
            target = self._describe_rows("previous", previous, rows[first])
            metric = metric @ fit_rotation(joined[first] @ metric, target)

        axes = torch.block_diag(*(part.axes for part in projections.values())) @ metric
        projection = Projection.from_axes(torch.cat([p.mean for p in projections.values()]), axes)
        descriptor = join_descriptors(list(descriptors.values()))
        sampled = torch.cat(list(descriptions.values()), dim=1)
        values = self._project_all_rows("selected", descriptor, projection, rows, sampled)
        class_indices = torch.full_like(self.class_indices, -1)
        class_indices[rows] = propagated
        return Features(descriptor, projection, values, class_indices, list(sets), selection)

    def _screen_candidates(self, candidates: Mapping[str, Descriptor]) -> pd.DataFrame:
        """Compare ``candidates`` on some labelled rows, so that only the chosen read all rows."""
        (_, default), *others = candidates.items()
        if others and self._is_degenerate(default):
            return self._screen_candidates(dict(others))
        rows = self.sample_labelled_rows(_MAX_SCREENED_ROWS)
        labels = self.class_indices[rows]
        if len(candidates) == 1 or not can_select(labels):
            return select_metric(dict.fromkeys(candidates, FeatureSet(labels)), labels[:0])
        sets = {}
        for name, descriptor in candidates.items():
            descriptions = self._describe_rows(f"screen/{name}", descriptor, rows)
            sets[name] = FeatureSet(self._fit_projection(descriptions, labels)(descriptions))
        return select_metric(sets, labels)

    def _is_degenerate(self, descriptor: Descriptor) -> bool:
        """Return whether ``descriptor`` maps most distinct rows to one description.

        The spectrogram descriptor does so if nothing in the images rises above their noise.
        """
        rows = np.unique(np.linspace(0, len(self.X) - 1, _N_PROBED_ROWS, dtype=int))
        pipeline = nn.Sequential(self.scaler, descriptor)
        descriptions = _describe_samples(pipeline, self.X, rows, self.context.device)
        return 2 * len(descriptions.unique(dim=0)) < len({row.tobytes() for row in self.X[rows]})

    def _fit_projection(self, descriptions: Tensor, class_indices: Tensor) -> Projection:
        weights = torch.ones(descriptions.shape[1])
        if self.X.ndim == 2:
            weights = compute_column_weights(descriptions, class_indices)
        weighted = Projection(descriptions.shape[1], _N_SELECTED_COMPONENTS)
        weighted.measure(descriptions * weights)
        return Projection.from_axes(descriptions.mean(0), weighted.axes * weights[:, None])

    def _augment_rows(
        self, descriptor: Descriptor, projection: Projection, rows: NDArray, features: FeatureSet
    ) -> Tensor | None:
        """Return how augmentation changes the ``features`` of some of ``rows``."""
        if (augment := descriptor.augmentation) is None:
            return None
        device = self.context.device
        scale = get_module_on_device(self.scaler, device)
        describe = get_module_on_device(nn.Sequential(descriptor, projection), device)
        indices = sample_row_indices(len(rows), _N_AUGMENTED_ROWS)
        # One thread keeps the random draws in one order.
        copies = map_rows(
            lambda x: describe(augment(scale(x))),
            self.X,
            rows[indices],
            finite=get_finite_check(self.X),
            device=device,
        )
        return copies - features.values[indices]

    def sample_labelled_rows(self, max_rows: int) -> NDArray:
        labelled = np.flatnonzero(self.class_indices >= 0)
        return labelled[
            np.unique(np.linspace(0, len(labelled), max_rows, False, dtype=int))[: len(labelled)]
        ]

    def _sample_rows(self, descriptors: list[Descriptor]) -> NDArray:
        """Return random rows, and labelled ones, whose descriptions fit in memory together."""
        pipeline = nn.Sequential(self.scaler, join_descriptors(descriptors))
        width = _describe_samples(pipeline, self.X, np.arange(1), self.context.device).shape[1]
        count = min(_MAX_SAMPLED_ROWS, 1 + math.ceil(_MAX_SAMPLED_VALUES / width))
        random_rows = sample_row_indices(len(self.X), count)
        return np.union1d(random_rows, self.sample_labelled_rows(count // 2))

    def _describe_rows(self, key: str, descriptor: nn.Module, rows: NDArray) -> Tensor:
        describe = partial(_describe_samples, nn.Sequential(self.scaler, descriptor))
        chunk_size = math.ceil(_CHECKPOINT_CHUNK_VALUES / math.prod(self.X.shape[1:]))
        chunks = [rows[chunk] for chunk in gen_batches(len(rows), chunk_size)]
        device, n_threads = self.context.device, self.context.n_threads
        if should_distribute(self.X):
            worker_device = "auto" if device.type == "cuda" else device  # It may have no GPU.
            tasks = distribute_chunks(partial(describe, device=worker_device), self.X, chunks)
        else:
            tasks = [partial(describe, self.X, chunk, device, n_threads) for chunk in chunks]
        keys = [f"{key}/{chunk[0]}" for chunk in chunks]
        return torch.cat(list(map(self.context.get_or_compute, keys, tasks, strict=True)))

    def _project_all_rows(
        self,
        key: str,
        descriptor: Descriptor,
        projection: Projection,
        described_rows: NDArray,
        descriptions: Tensor,
    ) -> Tensor:
        values = torch.empty(len(self.X), projection.out_features)
        values[described_rows] = projection(descriptions)
        if len(rest := np.delete(np.arange(len(self.X)), described_rows)):
            values[torch.from_numpy(rest)] = self._describe_rows(
                key, nn.Sequential(descriptor, projection), rest
            )
        return values


def _describe_samples(
    pipeline: nn.Module, X: NDArray, rows: NDArray, device: str | torch.device, n_threads: int = 1
) -> Tensor:
    device = resolve_device(device, is_large=True)
    pipeline = get_module_on_device(pipeline, device)

    def describe_chunk(x: Tensor) -> Tensor:
        descriptions = pipeline(x).flatten(1).float()
        if not descriptions.sum().isfinite():
            raise ValueError("The encoder's descriptions of X contain NaN or infinity.")
        return descriptions

    with limit_torch_threads():
        return map_rows(
            describe_chunk, X, rows, n_threads=n_threads, finite=get_finite_check(X), device=device
        )
