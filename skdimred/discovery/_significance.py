"""Tests of whether a group of rows belongs to a known class.

If rows are labelled at random within a class, any part of that class that is chosen without
looking at the labels holds its share of them, and its rows are as near to them as other rows are.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import xlogy
from scipy.stats import binom, chi2, hypergeom
from sklearn.neighbors import NearestNeighbors

from ._hierarchy import Hierarchy
from ._microclusters import MicroClusters
from ._points import Floats, Indices, Points

#: A group is explained by a known class unless it has less than this fraction of its label rate.
MAX_RATE_RATIO = 0.4

_MIN_COMPLETE_RATE = 0.9
_MAX_REFERENCE_ROWS = 4096
_MIN_REFERENCE_ROWS = 10
_MIN_KAPPA = 0.1
_N_SCORING_LABELS = 3
_N_VOTING_LABELS = 8
_MIN_DISSENTING_FRACTION = 0.85


def compute_count_p_value(
    n_rows: Indices, n_labelled: Indices, reference_rows: Indices, reference_labelled: Indices
) -> Floats:
    """Return the p-value of Fisher's exact test that a group has fewer labels than a reference."""
    return hypergeom.cdf(
        n_labelled, n_rows + reference_rows, n_labelled + reference_labelled, n_rows
    )


def have_equal_rates(n_rows: Indices, n_labelled: Indices, significance: float) -> bool:
    """Return whether the groups could all be labelled at one rate."""
    statistic = 2 * (
        _compute_log_likelihood(n_rows, n_labelled).sum()
        - _compute_log_likelihood(n_rows.sum(keepdims=True), n_labelled.sum(keepdims=True)).sum()
    )
    return len(n_rows) < 2 or bool(chi2.sf(statistic, len(n_rows) - 1) > significance)


def find_label_poor_branch(
    tree: Hierarchy, group: Indices, min_size: int
) -> tuple[Indices, float] | None:
    """Return the branch of ``group`` that most lacks labels, and its p-value against the rest.

    The p-value has a weighted Bonferroni correction for all the branches. A branch's weight is its
    size times its lifetime in the tree, neither of which depends on the labels.
    """
    is_member = np.zeros(len(tree.cells), np.intp)
    is_member[group] = 1
    rows = tree.sum_nodes(tree.cells.sizes * is_member)
    labelled = tree.sum_nodes(tree.cells.label_counts * is_member)
    rest_rows, rest_labelled = rows[-1] - rows, labelled[-1] - labelled
    weights = rows * tree.lifetimes * (rows >= min_size) * (rest_rows > 0)
    is_poor = labelled * rest_rows < MAX_RATE_RATIO * rest_labelled * rows
    if not len(nodes := np.flatnonzero((weights > 0) & is_poor)):
        return None
    counts = rows[nodes], labelled[nodes], rest_rows[nodes], rest_labelled[nodes]
    log_likelihoods = _compute_log_likelihood(*counts[:2]) + _compute_log_likelihood(*counts[2:])
    best = np.argmax(log_likelihoods + np.log(weights[nodes]))
    p_value = compute_count_p_value(*(values[best] for values in counts))
    branch = tree.get_cells(nodes[best])
    return branch[is_member[branch] > 0], min(1.0, p_value * weights.sum() / weights[nodes[best]])


def find_unclaimed_cells(tree: Hierarchy, min_size: int, level: float) -> tuple[Indices, float]:
    """Return the unlabelled cells that a few stray labels would claim, and their largest p-value.

    This applies only if most classes are labelled almost completely, as a curated set is. A class
    with a few labels is then taken to be so too, rather than to own a large unlabelled region.
    """
    cells, is_unclaimed, p_value = tree.cells, np.zeros(len(tree.cells), bool), 0.0
    totals = cells.class_counts.sum(axis=0)
    if len(cells) < 2 or not totals.any():
        return np.flatnonzero(is_unclaimed), 1.0
    neighbors = np.argpartition(tree.distances, 1, axis=1)[:, 1]
    neighbor_rates = (cells.label_counts / cells.sizes)[neighbors] @ cells.class_counts
    if np.median(neighbor_rates[totals > 0] / totals[totals > 0]) < _MIN_COMPLETE_RATE:
        return np.flatnonzero(is_unclaimed), 1.0
    rows, labelled = tree.sum_nodes(cells.sizes), tree.sum_nodes(cells.label_counts)
    p_values = binom.cdf(labelled, rows, _MIN_COMPLETE_RATE) * len(rows)  # Bonferroni
    is_poor = (rows >= min_size) & (labelled < MAX_RATE_RATIO * rows) & (p_values <= level)
    for node in np.flatnonzero(is_poor)[::-1]:  # Parents come before their children.
        branch = tree.get_cells(node)
        most_labels = cells.class_counts[branch].sum(axis=0).max()
        if 0 < most_labels <= _N_VOTING_LABELS and not is_unclaimed[branch].any():
            is_unclaimed[branch], p_value = True, max(p_value, p_values[node])
    return np.flatnonzero(is_unclaimed & (2 * cells.label_counts < cells.sizes)), p_value


def _compute_log_likelihood(n_rows: Indices, n_labelled: Indices) -> Floats:
    """Return the binomial log-likelihood at the observed rate."""
    rate = n_labelled / n_rows
    return xlogy(n_labelled, rate) + xlogy(n_rows - n_labelled, 1 - rate)


@dataclass(frozen=True)
class DistanceTest:
    """Whether a group is too far from all labelled rows, however few it is expected to hold.

    The null hypothesis is that the distance from a known row to the nearest labelled one has a
    Pareto tail. Its index is estimated from the labelled rows themselves (Hill, 1975).
    """

    #: From each cell to the nearest labelled row.
    cell_distances: Floats
    #: The largest distances from a labelled row to another, in increasing order.
    tail: Floats
    #: How many rows would be in that tail if all were known.
    n_expected: float

    @classmethod
    def from_labelled_rows(cls, X: Points, rows: Indices, cells: MicroClusters) -> Self:
        reference = np.unique(X[rows[:: 1 + len(rows) // _MAX_REFERENCE_ROWS]], axis=0)
        if len(reference) < _MIN_REFERENCE_ROWS:
            return cls(np.zeros(len(cells)), np.ones(1), len(X))
        origin = reference.mean(axis=0)
        index = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(reference - origin)
        count = round(len(reference) ** 0.5)
        tail = np.sort(index.kneighbors()[0][:, 0])[-count - 1 :].clip(min=np.finfo(float).tiny)
        distances = index.kneighbors(cells.centers - origin)[0][:, 0]
        return cls(distances, tail, len(X) * count / len(reference))

    def select_cells(self, cells: Indices) -> Self:
        return type(self)(self.cell_distances[cells], self.tail, self.n_expected)

    def compute_p_value(self, group: Indices, sizes: Indices) -> float:
        """Bound the chance that half as many known rows are as distant, by Markov's inequality."""
        distances, weights = self.cell_distances[group], sizes[group]
        distance = np.quantile(distances, 0.5, weights=weights, method="inverted_cdf")
        excesses = np.log(self.tail) - np.log(self.tail[0])
        if distance <= self.tail[-1] or not excesses.any():
            return 1.0
        # The predictive survival function, which allows for the uncertainty of the index.
        survival = (1 + np.log(distance / self.tail[0]) / excesses.sum()) ** (1 - len(excesses))
        return min(1.0, 2 * self.n_expected * survival / weights.sum())


def compute_row_p_values(tree: Hierarchy, rates: Floats) -> Floats:
    """Return a conformal p-value for an unlabelled row of each cell.

    A row's score is how many rows are nearer to it than its nearest few labels, relative to what
    the label rate of its cell predicts. It is ranked among the labelled rows' scores, each
    computed without its own label.
    """
    cells, order = tree.cells, tree.distances.argsort(axis=1)
    rows, labelled = cells.sizes[order].cumsum(axis=1), cells.label_counts[order].cumsum(axis=1)

    def compute_scores(n_own_labels: int) -> Floats:
        last = np.sum(labelled[:, :-1] - n_own_labels < _N_SCORING_LABELS, axis=1)
        ball = np.arange(len(cells)), last
        return rates * rows[ball] / np.maximum(labelled[ball] - n_own_labels, 1)

    calibration = np.sort(compute_scores(1).repeat(cells.label_counts))
    n_higher = len(calibration) - np.searchsorted(calibration, compute_scores(0))
    return (1 + n_higher) / (1 + len(calibration))


def are_classes_separable(tree: Hierarchy) -> bool:
    """Return False if there are enough labels to tell, and the nearest agree only by chance."""
    counts = tree.cells.class_counts[labelled := np.flatnonzero(tree.cells.label_counts)]
    totals = counts.sum(axis=0)
    if np.sum(totals >= _MIN_REFERENCE_ROWS) < 2:
        return True
    if len(labelled) == 1:
        return False
    distances = tree.distances[np.ix_(labelled, labelled)]
    np.fill_diagonal(distances, np.inf)
    # The other labels in a cell vote too, since a whole class may be in one cell.
    votes = counts + counts[distances.argmin(axis=1)] * (counts.sum(axis=1, keepdims=True) == 1)
    agreement = np.sum(counts * (votes - 1) / (votes.sum(axis=1, keepdims=True) - 1)) / totals.sum()
    chance = np.sum((totals / totals.sum()) ** 2)
    return bool(agreement - chance > _MIN_KAPPA * (1 - chance))


def find_suspect_labels(tree: Hierarchy) -> Indices:
    """Return, for a label of each class in each cell, the class that outvotes it, or else -1.

    The voters are the nearest other labels. A class with fewer labels than voters is never
    outvoted, since it could not win anywhere.
    """
    counts, labelled = tree.cells.class_counts, np.flatnonzero(tree.cells.label_counts)
    suggestions = np.full(counts.shape, -1)
    can_win = counts.sum(axis=0) > _N_VOTING_LABELS
    for cell in labelled:
        nearest = labelled[tree.distances[cell, labelled].argsort()[: _N_VOTING_LABELS + 1]]
        n_cells = 1 + np.sum(counts[nearest].sum(axis=1).cumsum() <= _N_VOTING_LABELS)
        votes = counts[nearest[:n_cells]].sum(axis=0)
        if votes.max() >= _MIN_DISSENTING_FRACTION * (votes.sum() - 1):
            suggestions[cell, can_win & (votes < votes.max())] = votes.argmax()
    return suggestions
