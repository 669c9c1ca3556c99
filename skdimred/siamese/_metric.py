"""Learning a metric from the known classes: whitening, and the weight of each feature set."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ._neighbors import find_nearest_points

#: What is added to the within-class covariance, whose mean eigenvalue is 1.
_LOW_SHRINKAGE, _HIGH_SHRINKAGE = 0.25, 4.0
#: The high shrinkage suits features whose minor components are noise, so it also drops those.
_N_MAJOR_COMPONENTS = 32
#: Their minor components are not noise, so they are always whitened strongly. Retrieval of a few
#: known classes underrates that: it does not reward merging the styles of a class.
_ALWAYS_WHITENED = ("image", "spectrogram", "convolutions", "segment_convolutions")
#: If there are too few labels to score them, these are weighted like the default.
_LEARNED = ("convolutional", "pretrained")
_AUGMENTATION_WEIGHT = 0.2
_MIN_SCORED_ROWS = 20
_MAX_SCORED_ROWS = 400
_N_CLASS_FOLDS = 3
_N_RETRIEVED = 64
_DEFAULT_PRIOR = 2.5
_ERROR_EXPONENT = 10
#: Added to the number of retrieval errors, so that a difference of a few counts for little.
_PSEUDO_ERRORS = 10
_MIN_RELATIVE_WEIGHT = 0.45
_N_PROPAGATED_NEIGHBORS = 3


class FeatureSet(NamedTuple):
    """The principal components of one descriptor, for some rows."""

    values: Tensor
    #: How augmentation changed some rows of ``values``, if the descriptor has one.
    augmentation_residuals: Tensor | None = None


def propagate_labels(features: Tensor, class_indices: Tensor, n_threads: int = 1) -> Tensor:
    """Give each label to its row's nearest neighbours, and not to the row itself.

    Whatever is fitted to the result is independent of whether a given row was labelled. Labelled
    rows then embed like the others of their class, which `ClassDiscovery` relies on. A row whose
    own label differs from the one that it receives is left out.
    """
    propagated = torch.full_like(class_indices, -1)
    (labelled,) = (class_indices >= 0).nonzero(as_tuple=True)
    if not len(labelled):
        return propagated
    nearest = find_nearest_points(
        features[labelled], features, _N_PROPAGATED_NEIGHBORS + 1, n_threads
    )
    for neighbors in nearest.T.flip(0):  # The nearest are written last.
        own = class_indices[neighbors]
        accepted = (neighbors != labelled) & ((own < 0) | (own == class_indices[labelled]))
        propagated[neighbors[accepted]] = class_indices[labelled[accepted]]
    return propagated


def compute_whitening(features: FeatureSet, class_indices: Tensor, shrinkage: float) -> Tensor:
    """Return a matrix that shrinks the directions in which a sample varies within its class.

    Variation that is irrelevant to the known classes is mostly irrelevant to new ones too, which
    is how labels carry over. The whitened values have unit mean square.
    """
    n_features = features.values.shape[1]
    labelled = features.values[class_indices >= 0]
    _, groups, sizes = class_indices[class_indices >= 0].unique(
        return_inverse=True, return_counts=True
    )
    means = labelled.new_zeros(len(sizes), n_features).index_add(0, groups, labelled)
    residuals = labelled - (means / sizes[:, None])[groups]
    # A few labelled rows say little about many directions.
    degrees_of_freedom = len(labelled) - len(sizes)
    scatter = degrees_of_freedom / (degrees_of_freedom + n_features) * _compute_scatter(residuals)
    if features.augmentation_residuals is not None:
        scatter += _AUGMENTATION_WEIGHT * _compute_scatter(features.augmentation_residuals)
    scatter.diagonal().add_(shrinkage)
    factor = torch.linalg.cholesky(scatter)
    whitening = torch.linalg.inv(factor).T.float()
    if shrinkage == _HIGH_SHRINKAGE:
        whitened = features.values @ whitening
        whitening = (
            whitening @ torch.linalg.eigh(whitened.T @ whitened)[1][:, -_N_MAJOR_COMPONENTS:]
        )
    return whitening / (features.values @ whitening).square().mean().sqrt().clamp(min=1e-3)


def _compute_scatter(residuals: Tensor) -> Tensor:
    """Return the covariance of ``residuals``, scaled to a mean eigenvalue of one."""
    scatter = (residuals.T @ residuals).double()
    return scatter / scatter.diagonal().mean().clamp(min=1e-6)


def can_select(class_indices: Tensor) -> bool:
    """Return whether there are enough labels to compare metrics."""
    sizes = class_indices[class_indices >= 0].bincount()
    return bool((sizes > 1).sum() > 1 and sizes[sizes > 1].sum() >= _MIN_SCORED_ROWS)


def select_metric(candidates: Mapping[str, FeatureSet], class_indices: Tensor) -> pd.DataFrame:
    """Weight each pair of a feature set and a shrinkage by how well it retrieves held-out classes.

    A pair's weight is a prior, which favours the first, times a negative power of its retrieval
    error. Similar pairs are so averaged, which is more reliable than picking one by a few classes.

    Returns
    -------
    DataFrame
        The columns are ``descriptor``, ``shrinkage``, ``score`` (the mean average precision of
        that pair alone; NaN with too few labels) and ``weight``.
    """
    options = [(name, _LOW_SHRINKAGE) for name in candidates]
    options += [(name, _HIGH_SHRINKAGE) for name in candidates if name not in _ALWAYS_WHITENED]
    table = pd.DataFrame(options, columns=["descriptor", "shrinkage"]).assign(score=float("nan"))
    weights = np.where(table.index == 0, _DEFAULT_PRIOR, 1.0)
    if can_select(class_indices):
        scored, training_labels = _split_rows(class_indices)
        labels = class_indices[scored]
        table["score"] = [
            _score_held_out_classes(candidates[name], shrinkage, scored, labels, training_labels)
            for name, shrinkage in options
        ]
        errors = 1 - table["score"].to_numpy() + _PSEUDO_ERRORS / len(scored)
        weights *= errors**-_ERROR_EXPONENT
    else:
        weights[table["descriptor"].isin(_LEARNED) & (table.index < len(candidates))] = weights[0]
    weights[weights < _MIN_RELATIVE_WEIGHT * weights.max()] = 0
    return table.assign(weight=weights / weights.sum())


def _split_rows(class_indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows to score, and the labels to whiten with: those of other rows, if enough."""
    (labelled,) = (class_indices >= 0).nonzero(as_tuple=True)
    scored = labelled[torch.linspace(0, len(labelled) - 1, _MAX_SCORED_ROWS).long().unique()]
    if len(labelled) < 1.5 * _MAX_SCORED_ROWS:
        return scored, class_indices
    return scored, class_indices.index_fill(0, scored, -1)


def _score_held_out_classes(
    features: FeatureSet, shrinkage: float, scored: Tensor, labels: Tensor, training_labels: Tensor
) -> float:
    """Return the mean average precision among ``scored``, each row's class unseen by its metric."""
    distances = features.values.new_empty(len(scored), len(scored))
    for fold in range(_N_CLASS_FOLDS):
        others = training_labels.where(training_labels % _N_CLASS_FOLDS != fold, -1)
        whitened = features.values[scored] @ compute_whitening(features, others, shrinkage)
        queries = labels % _N_CLASS_FOLDS == fold
        distances[queries] = torch.cdist(whitened[queries], whitened)
    distances.fill_diagonal_(torch.inf)
    nearest = distances.topk(min(_N_RETRIEVED, len(labels) - 1), largest=False).indices
    hits = (labels[nearest] == labels[:, None]).float()
    n_relevant = (labels.bincount()[labels] - 1).clamp(1, hits.shape[1])
    precisions = hits * hits.cumsum(1) / torch.arange(1, hits.shape[1] + 1)
    return (precisions.sum(1) / n_relevant).mean().item()
