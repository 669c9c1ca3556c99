"""The order in which to label samples, so that every class soon has a label."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import (
    euclidean_distances,
    pairwise_distances_argmin,
    pairwise_distances_argmin_min,
)

from .._visualization.clusters import RowIndices

_MAX_CANDIDATES = 1024


class LabelQueue:
    """Greedy facility location on a discovery's prototypes, each represented by its nearest row.

    A step selects the prototype whose label would most reduce the sum, over all rows, of the
    squared distance to the nearest labelled prototype.
    """

    def __init__(self, prototypes: NDArray, prototype_indices: NDArray, embedding: NDArray) -> None:
        residuals = np.linalg.norm(embedding - prototypes[prototype_indices], axis=1)
        representatives = pd.Series(residuals).groupby(prototype_indices).idxmin()
        self.rows = representatives.to_numpy()
        self.prototypes = prototypes[representatives.index]
        self.prototype_indices = representatives.index.to_numpy().searchsorted(prototype_indices)
        self.sizes = np.bincount(self.prototype_indices)

    @classmethod
    def from_discovery(cls, discovery: Any, embedding: NDArray) -> Self:
        indices = discovery.prototype_indices_
        if indices is None:  # Saved by version 0.1.0.
            indices = pairwise_distances_argmin(embedding, discovery.prototypes_)
        return cls(discovery.prototypes_, indices, embedding)

    def select_rows(self, is_labelled: NDArray[np.bool_], max_count: int) -> RowIndices:
        """Return unlabelled rows, each the best choice once its predecessors are labelled."""
        is_covered = np.bincount(self.prototype_indices, is_labelled) > 0
        if is_covered.all():
            return self.rows[:0]
        if is_covered.any():
            costs = pairwise_distances_argmin_min(self.prototypes, self.prototypes[is_covered])[1]
        else:  # An upper bound on every distance.
            costs = np.full(len(self.rows), np.linalg.norm(np.ptp(self.prototypes, axis=0)))
        costs = np.where(is_covered, -1, costs**2)
        candidates = np.argsort(-costs, kind="stable")[: min(_MAX_CANDIDATES, np.sum(~is_covered))]
        costs, sizes = costs[candidates], self.sizes[candidates].astype(float)
        distances = euclidean_distances(self.prototypes[candidates], squared=True)
        gains = np.maximum(costs - distances, 0) @ sizes
        selected = []
        for _ in range(min(max_count, len(candidates))):
            selected.append(index := gains.argmax())
            changed = np.flatnonzero(distances[index] < costs)
            nearer = np.maximum(distances[:, changed], distances[index, changed])
            gains -= np.maximum(costs[changed] - nearer, 0) @ sizes[changed]
            costs[changed], gains[index] = distances[index, changed], -np.inf
        return self.rows[candidates[selected]]
