"""The threshold beyond which a later row is unlike the fitted ones."""

import numpy as np
import pandas as pd

from ._hierarchy import Hierarchy
from ._points import Floats, Indices, Points

_OUTLIER_QUANTILE = 0.99
#: An embedding places the rows that it was fitted to closer together than later rows.
_LATER_ROW_MARGIN = 1.5


def calibrate_outlier_scores(
    X: Points, tree: Hierarchy, cell_of_row: Indices, cluster_of_cell: Indices
) -> tuple[Floats, float]:
    """Return each cell's radius and the lowest ordinary score, from leave-one-out distances."""
    sizes = tree.cells.sizes
    # A row is n / (n - 1) times as far from the mean of the other n - 1 rows of its cell.
    distances = X.compute_distances(tree.cells.centers, cell_of_row)
    distances *= (sizes / np.maximum(sizes - 1, 1))[cell_of_row]
    if len(sizes) > 1:
        to_other_cell = np.partition(tree.distances, 1, axis=1)[cell_of_row, 1]
        distances = np.where(distances > 0, distances, to_other_cell)
    by_cluster = pd.Series(distances).groupby(cluster_of_cell[cell_of_row])
    radii = by_cluster.quantile(0.9).clip(lower=max(np.median(distances), np.finfo("f4").tiny))
    cell_radii = radii[cluster_of_cell].to_numpy()
    scores = -distances / cell_radii[cell_of_row]
    lowest = min(-1, np.quantile(scores, 1 - _OUTLIER_QUANTILE, method="lower"))
    return cell_radii, float(_LATER_ROW_MARGIN * lowest)
