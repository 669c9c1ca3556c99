"""From groups of cells to clusters that are known, new, variants or untested candidates."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import false_discovery_control

from .._validation.labels import UNLABELLED
from ._hierarchy import Hierarchy, Scale
from ._points import Floats, Indices
from ._significance import (
    MAX_RATE_RATIO,
    DistanceTest,
    compute_count_p_value,
    find_label_poor_branch,
    find_unclaimed_cells,
    have_equal_rates,
)

#: In the order in which clusters are numbered.
STATUSES = NEW, CANDIDATE, VARIANT, KNOWN = "new", "candidate", "variant", "known"

_MAX_VARIANT_SIZE_RATIO = 5


class Cluster(NamedTuple):
    """Some cells, and the verdict on them."""

    cells: Indices
    status: str
    #: Its class if it is known or a variant, and otherwise ``UNLABELLED``.
    class_index: int | np.integer = UNLABELLED
    p_value: float = 1.0


@dataclass(frozen=True)
class Partitioner:
    """Forms and tests the clusters of one tree. Cells that end in none hold stray rows."""

    tree: Hierarchy
    distance_test: DistanceTest
    min_size: int
    false_discovery_rate: float

    def find_clusters(self) -> list[Cluster]:
        """Choose the clusters and their number."""
        scale = self.tree.scale
        groups, unclaimed = self._remove_unclaimed_cells(self.tree.groups, scale)
        groups, branches = self._remove_label_poor_branches(groups)
        clusters = self.judge_groups(groups)
        known = [cluster for cluster in clusters if cluster.status == KNOWN]
        others = [cluster for cluster in clusters if cluster.status != KNOWN]
        small = [cluster for cluster in others if self._count_rows(cluster.cells) < self.min_size]
        others = [cluster for cluster in others if self._count_rows(cluster.cells) >= self.min_size]
        if not known and not others:
            return [Cluster(self.tree.order, NEW)]
        known = self._assign_classes(known)
        others = self._merge_clusters([*others, *branches, *unclaimed], scale)
        clusters = [self._mark_variant(cluster, known, scale) for cluster in others] + known
        return self._absorb_groups(clusters, [cluster.cells for cluster in small], scale.high / 2)

    def judge_groups(self, groups: list[Indices]) -> list[Cluster]:
        """Test each group against the groups that hold the bulk of the known classes' labels."""
        cells = self.tree.cells
        if not cells.class_counts.any():
            return [Cluster(group, NEW) for group in groups]
        class_counts = np.array([cells.class_counts[group].sum(axis=0) for group in groups])
        rows, labelled = np.array(list(map(self._count_rows, groups))), class_counts.sum(axis=1)
        main_groups = class_counts.argmax(axis=0)
        references = np.unique(main_groups[class_counts.any(axis=0)])
        classes = self._vote_classes(np.arange(len(cells)))
        class_indices = [np.bincount(classes[g], cells.sizes[g]).argmax() for g in groups]
        reference: tuple[Any, Any]  # The rows and the labels to compare each group with.
        if have_equal_rates(rows[references], labelled[references], self.false_discovery_rate / 10):
            reference = rows[references].sum(), labelled[references].sum()
        else:
            reference = rows[main_groups[class_indices]], labelled[main_groups[class_indices]]

        p_values = compute_count_p_value(rows, labelled, *reference)
        for index in np.flatnonzero((labelled == 0) & (rows >= self.min_size)):
            # A weighted Bonferroni combination of the two tests.
            by_distance = self.distance_test.compute_p_value(groups[index], cells.sizes)
            p_values[index] = min(1, p_values[index] / 0.8, by_distance / 0.2)
        is_poor = labelled * reference[0] < MAX_RATE_RATIO * reference[1] * rows
        is_poor[references] = False
        p_values[references] = 1
        is_tested = rows >= self.min_size
        is_tested[references] = False
        adjusted = np.ones(len(groups))
        adjusted[is_tested] = false_discovery_control(p_values[is_tested].clip(0, 1))
        is_new = is_poor & (adjusted <= self.false_discovery_rate / 2)
        statuses = np.select([is_new, labelled == 0], [NEW, CANDIDATE], KNOWN).tolist()
        return [
            Cluster(group, status, class_index if status == KNOWN else UNLABELLED, p_value)
            for group, status, class_index, p_value in zip(
                groups, statuses, class_indices, p_values, strict=True
            )
        ]

    def estimate_label_rates(self, known_cells: Indices) -> Floats:
        """Return for each cell the labelled fraction of the nearest class, in ``known_cells``."""
        cells, classes = self.tree.cells, self._vote_classes(np.arange(len(self.tree.cells)))
        rows, labelled = (
            np.bincount(classes[known_cells], counts[known_cells], classes.max() + 1)
            for counts in (cells.sizes, cells.label_counts)
        )
        pooled = (labelled.sum() + 1) / (rows.sum() + 1)
        # Three labels' worth of the pooled rate steadies that of a class with few.
        return ((labelled + 3) / (rows + 3 / pooled))[classes]

    def split_class(self, cluster: Cluster) -> list[Cluster]:
        """Divide a known class by geometry alone."""
        tree = Hierarchy.from_cells(self.tree.cells[cluster.cells])
        groups = tree.group_cells(Scale(tree.get_default_scale().low, np.inf))
        groups = [cluster.cells[group] for group in groups]
        min_size = max(self.min_size, self._count_rows(cluster.cells) ** 0.5)
        large = [cluster._replace(cells=g) for g in groups if self._count_rows(g) >= min_size]
        small = [group for group in groups if self._count_rows(group) < min_size]
        return self._absorb_groups(large, small, np.inf) if large else [cluster]

    def _remove_unclaimed_cells(
        self, groups: list[Indices], scale: Scale
    ) -> tuple[list[Indices], list[Cluster]]:
        """Separate the cells of `find_unclaimed_cells`, and divide them at density valleys."""
        level = self.false_discovery_rate / 100
        cells, p_value = find_unclaimed_cells(self.tree, self.min_size, level)
        if not len(cells):
            return groups, []
        parts = [part for group in groups if len(part := np.intersect1d(group, cells))]
        parts = self.tree.merge_groups(parts, Scale(scale.low, np.inf))
        new = [
            Cluster(p, NEW, p_value=p_value) for p in parts if self._count_rows(p) >= self.min_size
        ]
        is_kept = label_cells(new, len(self.tree.cells)) < 0
        return [group[is_kept[group]] for group in groups if is_kept[group].any()], new

    def _remove_label_poor_branches(
        self, groups: list[Indices]
    ) -> tuple[list[Indices], list[Cluster]]:
        """Find the new rows that are too near a known class to form a group of their own."""
        label_counts, remainders, branches = self.tree.cells.label_counts, [], []
        n_tested = sum(label_counts[group].any() for group in groups)
        level = self.false_discovery_rate / 2 / max(n_tested, 1)
        for group in groups:
            while found := find_label_poor_branch(self.tree, group, self.min_size):
                if found[1] > level:
                    break
                branches.append(Cluster(found[0], NEW, p_value=found[1]))
                group = np.setdiff1d(group, found[0])
            remainders.append(group)
        return remainders, branches

    def _assign_classes(self, known: list[Cluster]) -> list[Cluster]:
        """Regroup the cells of ``known`` into one cluster for each class."""
        if not known:
            return []
        cells = np.concatenate([cluster.cells for cluster in known])
        classes = self._vote_classes(cells)
        return [Cluster(cells[classes == index], KNOWN, index) for index in np.unique(classes)]

    def _vote_classes(self, cells: Indices) -> Indices:
        """Return the class that wins a vote of the labels near each cell, weighted by rank."""
        counts = self.tree.cells.class_counts
        labelled = cells[self.tree.cells.label_counts[cells] > 0]
        nearest = labelled[self.tree.distances[np.ix_(cells, labelled)].argsort(axis=1)[:, :4]]
        return (1 / (2 + np.arange(nearest.shape[1])) @ counts[nearest]).argmax(axis=1)

    def _merge_clusters(self, clusters: list[Cluster], scale: Scale) -> list[Cluster]:
        """Join the fragments of one new class. The most significant decides the status."""
        new = sorted((c for c in clusters if c.status == NEW), key=lambda c: -c.p_value)
        p_values = np.ones(len(self.tree.cells))
        for cluster in new:
            p_values[cluster.cells] = cluster.p_value
        groups = self.tree.merge_groups([cluster.cells for cluster in new], scale)
        merged = [Cluster(group, NEW, p_value=p_values[group].min()) for group in groups]
        return merged + [cluster for cluster in clusters if cluster.status != NEW]

    def _mark_variant(self, cluster: Cluster, known: list[Cluster], scale: Scale) -> Cluster:
        """Make a new cluster a variant of the nearest known class, if it is continuous with it."""
        if cluster.status != NEW or not known:
            return cluster
        distances = self.tree.distances[cluster.cells].mean(axis=0)
        host = min(known, key=lambda other: distances[other.cells].mean())
        if (
            distances[host.cells].mean() > scale.high
            or self._count_rows(cluster.cells)
            > _MAX_VARIANT_SIZE_RATIO * self._count_rows(host.cells)
            or self.tree.has_valley(cluster.cells, host.cells, pseudo_count=0)
        ):
            return cluster
        return cluster._replace(status=VARIANT, class_index=host.class_index)

    def _absorb_groups(
        self, clusters: list[Cluster], groups: list[Indices], max_gap: float
    ) -> list[Cluster]:
        """Add each of ``groups`` to the nearest cluster, unless that is beyond ``max_gap``."""
        cluster_of_cell = label_cells(clusters, len(self.tree.cells))
        assigned = np.flatnonzero(cluster_of_cell >= 0)
        for group in groups:
            gaps = self.tree.distances[np.ix_(group, assigned)].min(axis=0)
            if gaps.min() < max_gap:
                cluster_of_cell[group] = cluster_of_cell[assigned[gaps.argmin()]]
        return [
            cluster._replace(cells=np.flatnonzero(cluster_of_cell == index))
            for index, cluster in enumerate(clusters)
        ]

    def _count_rows(self, cells: Indices) -> int:
        return int(self.tree.cells.sizes[cells].sum())


def label_cells(clusters: list[Cluster], n_cells: int) -> Indices:
    """Return the index of each cell's cluster, or -1."""
    cluster_of_cell = np.full(n_cells, -1)
    for index, cluster in enumerate(clusters):
        cluster_of_cell[cluster.cells] = index
    return cluster_of_cell
