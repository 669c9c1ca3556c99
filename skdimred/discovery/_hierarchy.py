"""Grouping cells by geometry, at the scale of the known classes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import euclidean_distances

from .._validation.labels import Labels
from ._microclusters import N_CELLS, MicroClusters, assign_cells
from ._points import Floats, Indices, Points

_MAX_CELLS = 16_384
_MIN_CELLS_PER_CLUSTER = 4
#: The known classes' scale is the range of heights that score this fraction of the best.
_PLATEAU = 0.95
#: A few known classes understate how wide a class can be, so the lower end moves up by this
#: fraction of the range, on a logarithmic scale.
_MARGIN = 0.5
#: Without labels, that range as fractions of the 90th percentile of the distances between cells.
_DEFAULT_SCALE = 0.35, 1.0


class Scale(NamedTuple):
    """Groups nearer than ``low`` are one class, and groups farther than ``high`` are two."""

    low: float
    high: float


@dataclass(frozen=True)
class Hierarchy:
    """The average-linkage tree of some cells, which ignores how many rows each cell has.

    A rare class therefore separates as a common one does. Nodes are numbered as in SciPy, and the
    cells of node ``i`` are ``order[starts[i]:stops[i]]``.
    """

    cells: MicroClusters
    distances: Floats
    merges: Floats
    order: Indices
    starts: Indices
    stops: Indices
    #: The height of each node's parent above the node.
    lifetimes: Floats

    @classmethod
    def from_cells(cls, cells: MicroClusters) -> Self:
        n_cells = len(cells)
        distances = euclidean_distances(cells.centers - np.median(cells.centers, axis=0))
        condensed = squareform(distances, checks=False)
        merges = linkage(condensed, "average") if n_cells > 1 else np.empty((0, 4))
        order = leaves_list(merges).astype(np.intp) if n_cells > 1 else np.zeros(1, np.intp)
        children = merges[:, :2].astype(np.intp)
        starts = np.argsort(order).tolist()
        for left, _ in children.tolist():
            starts.append(starts[left])
        stops = starts + np.append(np.ones(n_cells, np.intp), merges[:, 3].astype(np.intp))
        heights, lifetimes = np.append(np.zeros(n_cells), merges[:, 2]), np.zeros(len(starts))
        lifetimes[children] = merges[:, 2:3] - heights[children]
        return cls(cells, distances, merges, order, np.array(starts), stops, lifetimes)

    def sum_nodes(self, values: Indices) -> Indices:
        """Return the sum of ``values``, one for each cell, under each node."""
        cumulative = np.append(0, values[self.order].cumsum())
        return cumulative[self.stops] - cumulative[self.starts]

    def get_cells(self, node: int | np.integer) -> Indices:
        return self.order[self.starts[node] : self.stops[node]]

    @cached_property
    def groups(self) -> list[Indices]:
        """The cells, grouped at the scale of the labelled classes."""
        return self.group_cells(self.scale)

    @cached_property
    def scale(self) -> Scale:
        """The heights at which cutting the tree best reproduces the labelled classes.

        The score of a cut is the F1 of the labelled pairs that it joins.
        """
        totals = self.cells.class_counts.sum(axis=0, dtype=float)
        if len(totals) < 2 or totals.max() < 2 or len(self.cells) < 2:
            return self.get_default_scale()
        counts = list(self.cells.class_counts.astype(float))
        same_class = [np.sum(self.cells.class_counts.astype(float) ** 2) - totals.sum()]
        for left, right in self.merges[:, :2].astype(np.intp).tolist():
            same_class.append(2 * counts[left] @ counts[right])
            counts.append(counts[left] + counts[right])
        labelled, children = self.sum_nodes(self.cells.label_counts), self.merges[:, :2].astype(int)
        in_cells = np.sum(self.cells.label_counts**2) - totals.sum()
        joined = np.append(in_cells, 2 * labelled[children].prod(axis=1)).cumsum()
        scores = np.cumsum(same_class) / (joined + totals @ (totals - 1))
        first, *_, last = np.flatnonzero(scores >= _PLATEAU * scores.max()).repeat(2)
        heights = np.concatenate([[0], self.merges[:, 2], self.merges[-1:, 2]])
        low, high = heights[first], heights[last + 1]
        return Scale(low ** (1 - _MARGIN) * high**_MARGIN, high)

    def get_default_scale(self) -> Scale:
        return Scale(*np.quantile(self.distances, 0.9) * np.array(_DEFAULT_SCALE))

    def group_cells(self, scale: Scale) -> list[Indices]:
        """Cut the tree at ``scale.low``, and then merge the groups that are continuous."""
        if len(self.cells) == 1:
            return [self.order]
        group_of_cell = fcluster(self.merges, scale.low, "distance")[self.order]
        edges = [0, *np.flatnonzero(np.diff(group_of_cell)) + 1, len(self.cells)]
        return self.merge_groups([self.order[a:b] for a, b in pairwise(edges)], scale)

    def merge_groups(self, groups: list[Indices], scale: Scale) -> list[Indices]:
        """Merge by average linkage, except across a density valley or beyond ``scale.high``."""
        if len(groups) < 2:
            return groups
        groups, lengths = list(groups), np.array([len(group) for group in groups])
        members, starts = np.concatenate(groups), lengths.cumsum() - lengths
        block_sums = np.add.reduceat(self.distances[members], starts)[:, members]
        between = np.add.reduceat(block_sums, starts, axis=1) / np.outer(lengths, lengths)
        np.fill_diagonal(between, np.inf)
        for a in np.argsort(lengths, kind="stable"):  # Each group tries to join its nearest.
            b = between[a].argmin()
            is_near = between[a, b] <= scale.low
            if is_near or (
                between[a, b] < scale.high and not self.has_valley(groups[a], groups[b])
            ):
                between[b] = between[:, b] = np.average(between[[a, b]], 0, lengths[[a, b]])
                between[a] = between[:, a] = np.inf
                groups[b] = np.append(groups[b], groups[a])
                lengths[[a, b]] = 0, len(groups[b])
        return [group for group, length in zip(groups, lengths, strict=True) if length]

    def has_valley(self, a: Indices, b: Indices, pseudo_count: float = 3) -> bool:
        """Return whether the density falls below half of both groups' on the line between them.

        ``pseudo_count`` is added to the rows in the valley, so that very few rows show none.
        """
        centers, sizes = self.cells.centers, self.cells.sizes
        start, end = (np.average(centers[cells], 0, sizes[cells]) for cells in (a, b))
        if not (length_squared := np.sum((end - start) ** 2)):
            return False
        # Cells of other groups that lie between the two can fill the valley.
        is_between = np.sum((centers - (start + end) / 2) ** 2, axis=1) < length_squared / 4
        cells = np.union1d(np.append(a, b), np.flatnonzero(is_between))
        positions = (centers[cells] - start) @ (end - start) / length_squared
        counts = (np.abs(positions - np.linspace(0, 1, 13)[:, None]) < 1 / 6) @ sizes[cells]
        return bool(counts.min() + pseudo_count < min(counts[0], counts[-1]) / 2)


def build_hierarchy(
    X: Points, labels: Labels, min_clusters: int, rng: np.random.Generator
) -> tuple[Hierarchy, Indices]:
    """Return a tree with several cells for each of its groups, and each row's cell."""
    n_cells = max(N_CELLS, _MIN_CELLS_PER_CLUSTER * max(min_clusters, len(labels.classes)))
    while True:
        cell_of_row = assign_cells(X, min(n_cells, _MAX_CELLS), rng)
        tree = Hierarchy.from_cells(MicroClusters.from_assignment(X, cell_of_row, labels))
        n_required = _MIN_CELLS_PER_CLUSTER * len(tree.groups)
        if n_cells >= min(len(X), _MAX_CELLS, n_required):
            return tree, cell_of_row
        n_cells = 2 * n_required
