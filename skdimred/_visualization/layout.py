"""The 2-D layout of an embedding."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from .._arrays.out_of_core import is_out_of_core, wrap_out_of_core
from .clusters import RowIndices, check_row_counts
from .tsne import compute_tsne

MAX_POINTS = 1500


class Layout(NamedTuple):
    """The sampled ``rows``, their ``clusters``, and their ``positions`` in the unit square."""

    rows: RowIndices
    clusters: NDArray[np.intp]
    positions: NDArray[np.float64]

    def find_label_position(self, cluster: int) -> NDArray[np.float64]:
        """Return the member nearest the cluster's median, which may itself lie in a gap."""
        points = self.positions[self.clusters == cluster]
        return points[np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin()]


def compute_layout(
    embedding: Any, clusters: NDArray[np.intp], max_points: int = MAX_POINTS, seed: int = 0
) -> Layout:
    """Project up to ``max_points`` rows to 2-D, oversampling small clusters."""
    embedding = wrap_out_of_core(embedding) if is_out_of_core(embedding) else np.asarray(embedding)
    if embedding.ndim != 2 or not embedding.size:
        raise ValueError(f"embedding must be (n_samples, n_components), not {embedding.shape}.")
    check_row_counts(len(clusters), embedding=embedding)
    rows = _sample_stratified_rows(clusters, max_points, seed)
    points = embedding[rows].astype(np.float64)
    if not (is_finite := np.isfinite(points).all(axis=1)).all():
        raise ValueError(f"embedding contains NaN or infinity, in row {rows[~is_finite][0]}.")
    return Layout(rows, clusters[rows], _scale_to_unit_range(_project_to_2d(points, seed)))


def _sample_stratified_rows(clusters: NDArray[np.intp], max_rows: int, seed: int) -> RowIndices:
    """Sample from each cluster in proportion to the square root of its size."""
    shuffled = np.random.default_rng(seed).permutation(len(clusters))
    groups = pd.Series(shuffled).groupby(clusters[shuffled])
    priority = groups.cumcount() / np.sqrt(groups.transform("size"))
    return np.sort(shuffled[np.argsort(priority.to_numpy(), kind="stable")[:max_rows]])


def _project_to_2d(points: NDArray[np.float64], seed: int) -> NDArray[np.float64]:
    if points.shape[1] <= 2 or len(points) < 4:
        return np.pad(points, [(0, 0), (0, 1)])[:, :2]
    # Classes lie along orthogonal axes, so a linear projection maps most of them to the origin.
    with threadpool_limits(1):  # The products are too small for threads.
        return compute_tsne(_scale_to_unit_range(points), seed)


def _scale_to_unit_range(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Centre and scale the points, by one factor for all axes."""
    low, high = points.min(axis=0), points.max(axis=0)
    return (points - (low + high) / 2) / ((high - low).max() or 1) + 0.5
