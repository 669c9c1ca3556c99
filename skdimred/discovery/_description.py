"""Describing the final clusters: their typical rows, their novelty and the suspect labels."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_argmin_min

from .._validation.labels import UNLABELLED, Labels
from ._hierarchy import Hierarchy
from ._partition import KNOWN, Cluster, Partitioner
from ._points import Floats, Indices
from ._significance import compute_row_p_values, find_suspect_labels

_N_EXEMPLARS = 12


def rank_members(distances: Floats, cluster_of_row: Indices) -> tuple[Floats, list[Indices]]:
    """Return each row's typicality and each cluster's exemplars, by distance from its centre."""
    typicality, exemplars = np.zeros(len(distances)), []
    order = np.argsort(cluster_of_row, kind="stable")
    _strays, *members = np.split(order, np.bincount(cluster_of_row + 1).cumsum()[:-1])
    for rows in members:
        rows = rows[distances[rows].argsort(kind="stable")]
        typicality[rows] = np.arange(len(rows), 0, -1) / len(rows)
        exemplars.append(rows[:_N_EXEMPLARS].copy())
    return typicality, exemplars


def assess_label_density(
    partitioner: Partitioner, clusters: list[Cluster], cell_of_row: Indices, labels: Labels
) -> tuple[Floats, Floats, float]:
    """Return each row's label rate and p-value, and the size of the smallest detectable class."""
    tree = partitioner.tree
    known = [cluster.cells for cluster in clusters if cluster.status == KNOWN]
    rates = partitioner.estimate_label_rates(np.concatenate([tree.order[:0], *known]))
    p_values = np.where(labels.known, np.nan, compute_row_p_values(tree, rates)[cell_of_row])
    level = partitioner.false_discovery_rate / (2 * len(clusters))
    rate = min(np.median(rates[cell_of_row[labels.known]]), 0.99)
    min_size = max(partitioner.min_size, np.ceil(np.log(level) / np.log1p(-rate)))
    return rates[cell_of_row], p_values, float(min_size)


def find_nearest_classes(
    centers: Floats, class_means: Floats, tree: Hierarchy
) -> tuple[Indices, Floats]:
    """Return each centre's nearest class, and its distance relative to the embedding's extent."""
    nearest, gaps = pairwise_distances_argmin_min(centers, class_means)
    return nearest, gaps / max(gaps.max(), np.quantile(tree.distances, 0.9), np.finfo(float).tiny)


def list_suspect_labels(
    tree: Hierarchy, cell_of_row: Indices, labels: Labels, is_new_cell: NDArray[np.bool_]
) -> pd.DataFrame:
    """Return the labels that are outvoted or lie in a new cluster, with the class that wins."""
    rows = np.flatnonzero(labels.known)
    cells, codes = cell_of_row[rows], labels.codes[rows]
    suggestions = find_suspect_labels(tree)[cells, codes]
    is_suspect = (suggestions != UNLABELLED) | is_new_cell[cells]
    columns = {"label": codes[is_suspect], "suggestion": suggestions[is_suspect]}
    names = {name: Labels(indices, labels.classes).names for name, indices in columns.items()}
    return pd.DataFrame(names, rows[is_suspect], dtype=object)
