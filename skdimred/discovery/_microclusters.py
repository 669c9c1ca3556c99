"""Micro-clusters: many small cells, so that later steps cost the same for any number of rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._validation.labels import Labels
from ._points import Floats, Indices, Points

N_CELLS = 1024

_N_SEEDING_ROUNDS = 4


@dataclass(frozen=True)
class MicroClusters:
    """The centre, the row count and the labelled rows of each cell."""

    centers: Floats
    sizes: Indices
    #: The number of labelled rows, of shape (cells, classes).
    class_counts: NDArray[np.float32]

    @classmethod
    def from_assignment(cls, X: Points, cell_of_row: Indices, labels: Labels) -> Self:
        is_counted = _find_distinct_rows(X, labels.known)
        rows = np.flatnonzero(is_counted & labels.known)
        sizes = np.bincount(cell_of_row, is_counted).astype(np.intp).clip(min=1)
        class_counts = np.zeros((len(sizes), len(labels.classes)), np.float32)
        np.add.at(class_counts, (cell_of_row[rows], labels.codes[rows]), 1)
        return cls(X.compute_means(cell_of_row), sizes, class_counts)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, cells: Indices) -> Self:
        return type(self)(self.centers[cells], self.sizes[cells], self.class_counts[cells])

    @property
    def label_counts(self) -> Indices:
        return self.class_counts.sum(axis=1).astype(np.intp)


def _find_distinct_rows(X: Points, is_labelled: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the labelled rows, and one of each set of identical rows that has no label.

    Copies are not independent evidence of a class. If most rows are copies, the data are discrete
    and all rows are marked.
    """
    direction = np.random.default_rng(0).normal(size=X[:1].shape[1])
    keys = np.concatenate([(chunk * direction).sum(axis=1) for _, chunk in X.iter_chunks()])
    order = np.argsort(~is_labelled, kind="stable")
    is_first = np.empty(len(X), bool)
    is_first[order] = ~pd.Index(keys[order]).duplicated()
    return is_first | is_labelled | (2 * is_first.sum() < len(X))


def assign_cells(X: Points, n_cells: int, rng: np.random.Generator) -> Indices:
    """Return each row's cell, of at most ``n_cells``.

    Seeds are drawn in rounds, in proportion to their squared distance from the earlier ones
    (k-means||). A small group that is far from all others so gets a cell, in a pool of any size.
    """
    if len(X) <= n_cells:
        return np.unique(X[:], axis=0, return_inverse=True)[1]
    cell_of_row, distances = np.zeros(len(X), np.intp), np.full(len(X), np.inf)
    count, weights = n_cells // _N_SEEDING_ROUNDS, np.ones(len(X))
    for start in range(0, count * _N_SEEDING_ROUNDS, count):
        # The largest of these keys are a weighted sample without replacement.
        seeds = np.sort(np.argpartition(weights / rng.exponential(size=len(X)), -count)[-count:])
        nearest, new_distances = X.find_nearest(X[seeds], np.float32)
        cell_of_row = np.where(new_distances < distances, start + nearest, cell_of_row)
        distances = np.minimum(distances, new_distances)
        weights = distances**2
    return np.unique(cell_of_row, return_inverse=True)[1]
