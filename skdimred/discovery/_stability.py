"""The stability of clusters under resampling."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ._hierarchy import Hierarchy
from ._microclusters import N_CELLS
from ._partition import Cluster, Partitioner, label_cells
from ._points import Floats

_N_RESAMPLES = 5
_RESAMPLED_FRACTION = 0.7


def measure_stability(
    partitioner: Partitioner,
    clusters: list[Cluster],
    find_clusters: Callable[[Partitioner], list[Cluster]],
    rng: np.random.Generator,
) -> Floats:
    """Return each cluster's mean Jaccard index over subsamples of the cells (Hennig, 2007)."""
    cells, jaccards = partitioner.tree.cells, []
    original = label_cells(clusters, len(cells))
    for _ in range(max(2, _N_RESAMPLES * N_CELLS // max(len(cells), N_CELLS))):
        kept = rng.permutation(len(cells))[: 1 + int(_RESAMPLED_FRACTION * len(cells))]
        resampled = replace(
            partitioner,
            tree=Hierarchy.from_cells(cells[kept]),
            distance_test=partitioner.distance_test.select_cells(kept),
            min_size=max(1, int(_RESAMPLED_FRACTION * partitioner.min_size)),
        )
        found = find_clusters(resampled)
        overlaps = np.zeros((len(clusters) + 1, len(found) + 1))  # The last are the strays.
        np.add.at(overlaps, (original[kept], label_cells(found, len(kept))), cells.sizes[kept])
        sizes = overlaps.sum(axis=1, keepdims=True)
        best = (overlaps / (sizes + overlaps.sum(axis=0) - overlaps).clip(min=1))[:-1, :-1]
        jaccards.append(np.ma.array(best.max(axis=1), mask=sizes[:-1, 0] == 0))
    return np.ma.stack(jaccards).mean(axis=0).filled(0)
