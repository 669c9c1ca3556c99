"""The clusterer."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.stats import entropy
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin, silhouette_score
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._arrays.dask import blockwise
from .._utils.fitting import open_fit_task
from .._utils.random_state import draw_seed
from .._utils.sklearn_private import Interval, StrOptions
from .._validation.labels import STRAY, UNLABELLED, Labels, encode_labels
from ..metrics import nmi_score
from ._description import (
    assess_label_density,
    find_nearest_classes,
    list_suspect_labels,
    rank_members,
)
from ._hierarchy import build_hierarchy
from ._outliers import calibrate_outlier_scores
from ._partition import KNOWN, NEW, STATUSES, Cluster, Partitioner, label_cells
from ._points import Floats, Indices, Points
from ._significance import DistanceTest, are_classes_separable
from ._stability import measure_stability

_MAX_SCORED_ROWS = 3000


@dataclass(repr=False, eq=False)
class ClassDiscovery(CallbackSupportMixin, ClusterMixin, BaseEstimator):
    """Cluster an embedding, given partial labels, and test which clusters are new classes.

    The known classes set the scale of the clusters. A cluster is new if it has significantly fewer
    labels than they do, or is significantly far from them, and a density valley separates it from
    the nearest. It expects compact classes, as the Siamese transformers give; it is not meant for
    raw, wide data.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        A number gives that many k-means clusters in all, each of which is then tested.
    false_discovery_rate : float, default=0.1
        The expected fraction of the clusters called new that belong to known classes, if rows are
        labelled at random within each class. With nothing new, it bounds the chance of finding any.
    min_cluster_size : int or "auto", default="auto"
        The fewest rows in a new cluster; "auto" is 5. Smaller groups join a neighbour or are stray.
    split : label or list of labels, optional
        Known classes to divide. Each gets a cluster for every sub-class that is well separated.
    unlabelled : label or list of labels, optional
        Labels that mean unlabelled, besides -1, None, NaN and blank text.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Each row's cluster, or -1 for a stray row. Clusters are numbered by status, and then by
        evidence. With ``n_clusters="auto"``, a labelled row is always in a cluster of its class.
    p_values_ : ndarray of shape (n,)
        For an unlabelled row, the conformal p-value of its belonging to a known class; else NaN.
    typicality_ : ndarray of shape (n,)
        The fraction of its cluster that is no nearer the centre than the row; 0 for a stray.
    suspect_labels_ : DataFrame
        The labels that the nearest other labels contradict, or that lie in a new cluster, by row:
        ``label`` and ``suggestion``, which is None if no known class is suggested.
    n_clusters_ : int
    status_ : ndarray of shape (n_clusters_,)
        "new"; "candidate" if it has no labels, but too few rows for that to be significant;
        "variant" if it lacks labels but is continuous with a known class; or "known".
        If no row is labelled, every cluster is new.
    is_new_ : ndarray of shape (n_clusters_,)
        Whether the status is "new".
    cluster_p_values_ : ndarray of shape (n_clusters_,)
        The p-value of the cluster's being part of a known class, before the correction for the
        number of clusters.
    stability_ : ndarray of shape (n_clusters_,)
        The mean Jaccard index between the cluster and its best match, when the data are resampled.
    min_detectable_size_ : float
        About the fewest rows for which a lack of labels is significant. Infinite without labels.
    known_class_ : ndarray of shape (n_clusters_,)
        The class of a known cluster or a variant, and otherwise None.
    nearest_class_ : ndarray of shape (n_clusters_,)
        Its class, or else the class with the nearest centre. None without labels.
    novelty_ : ndarray of shape (n_clusters_,)
        From 0 to 1: the estimated fraction of its rows that belong to no labelled class, times its
        distance from the nearest labelled class as a fraction of the embedding's extent.
    exemplars_ : list of ndarray
        The indices of up to 12 rows of each cluster, the most typical first.
    cluster_sizes_ : ndarray of shape (n_clusters_,)
    cluster_centers_ : ndarray of shape (n_clusters_, n_features)
    prototypes_, prototype_labels_, prototype_radii_ : ndarray
        About a thousand points, their clusters, and the usual distance of a row from them.
    prototype_indices_ : ndarray of shape (n,)
        Each row's prototype.
    offset_ : float
        `predict` gives -1 to a row whose `score_samples` is lower.
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from skdimred import ClassDiscovery
    >>> X, y = make_blobs(300, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    >>> y[(y == 2) | (np.arange(300) % 2 == 0)] = -1
    >>> ClassDiscovery().fit(X, y).status_.tolist()
    ['new', 'known', 'known']
    """

    n_clusters: int | str = "auto"
    _: KW_ONLY
    false_discovery_rate: float = 0.1
    min_cluster_size: int | str = "auto"
    split: Any = None
    unlabelled: Any = None
    random_state: Any = 0

    _parameter_constraints: ClassVar[dict] = {
        "n_clusters": [Interval(Integral, 1, 2000, closed="both"), StrOptions({"auto"})],
        "min_cluster_size": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "false_discovery_rate": [Interval(Real, 0, 1, closed="neither")],
        "split": "no_validation",
        "unlabelled": "no_validation",
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            A memmap, an HDF5 dataset or a Zarr or Dask array is read in chunks.
        y : array-like of shape (n,), optional
            Each row's label: -1, None, NaN or blank where it has none.

        Returns
        -------
        self
        """
        with open_fit_task(self, X, y):
            self._fit(Points(self, X, reset=True), y)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Indices:
        """Fit, and return ``labels_``.

        Parameters
        ----------
        X, y : array-like
            As for `fit`.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.fit(X, y).labels_

    @blockwise
    def predict(self, X: Any) -> Indices:
        """Return each row's nearest cluster, or -1 if it is unlike all that `fit` clustered.

        Parameters
        ----------
        X : array-like of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n,)
        """
        check_is_fitted(self)
        clusters, scores = self._find_nearest_clusters(Points(self, X, reset=False))
        return np.where(scores < self.offset_, STRAY, clusters)

    @blockwise
    def score_samples(self, X: Any) -> Floats:
        """Return each row's outlier score. As in scikit-learn, lower is more abnormal.

        Parameters
        ----------
        X : array-like of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n,)
            Minus the distance to the nearest prototype, in units of that prototype's radius.
        """
        check_is_fitted(self)
        return self._find_nearest_clusters(Points(self, X, reset=False))[1]

    def score(self, X: Any, y: Any = None) -> float:
        """Return how well ``X`` is clustered, from 0 to 1. A collapsed embedding scores 0.

        It is the product of the labelled rows' NMI, the unlabelled rows' silhouette, and
        ``1 - 1 / k``, where k is the effective number of clusters that the unlabelled rows fill.
        A factor for which ``X`` lacks the rows is omitted.

        Parameters
        ----------
        X, y : array-like
            As for `fit`.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        X = Points(self, X, reset=False)
        clusters = self._find_nearest_clusters(X)[0]
        labels = encode_labels(y, n_samples=len(clusters), unlabelled=self.unlabelled)
        if len(labels.classes) < 2:
            return _score_separation(X, clusters, np.arange(len(X)))
        pool = np.flatnonzero(~labels.known)
        separation = _score_separation(X, clusters, pool) if len(pool) > 2 else 1
        return nmi_score(labels.codes, clusters) * separation

    def get_subclusters(self, cluster: int, n_subclusters: int = 2) -> Indices:
        """Open one cluster's hierarchy, which is Ward's linkage of its prototypes.

        Parameters
        ----------
        cluster : int
        n_subclusters : int, default=2
            The most sub-clusters to return. Each is inside one of those for a smaller number.

        Returns
        -------
        ndarray of shape (n,)
            The sub-cluster of each row that `fit` saw, or -1 if it is not in ``cluster``.
        """
        check_is_fitted(self)
        check_scalar(cluster, "cluster", Integral, min_val=0, max_val=self.n_clusters_ - 1)
        check_scalar(n_subclusters, "n_subclusters", Integral, min_val=1)
        if self.prototype_indices_ is None:
            raise ValueError("A model saved by skdimred 0.1.0 has no sub-clusters. Fit it again.")
        subclusters, is_member = np.full(len(self.labels_), STRAY), self.labels_ == cluster
        prototypes, inverse = np.unique(self.prototype_indices_[is_member], return_inverse=True)
        subclusters[is_member] = 0
        if len(prototypes) > 1:
            merges = linkage(self.prototypes_[prototypes], "ward")
            subclusters[is_member] = fcluster(merges, n_subclusters, "maxclust")[inverse] - 1
        return subclusters

    def _find_nearest_clusters(self, X: Points) -> tuple[Indices, Floats]:
        nearest, distances = X.find_nearest(self.prototypes_)
        return self.prototype_labels_[nearest], -distances / self.prototype_radii_[nearest]

    def _fit(self, X: Points, y: Any) -> None:
        labels = encode_labels(y, n_samples=len(X), unlabelled=self.unlabelled)
        split = [] if self.split is None else labels.get_class_indices(self.split)
        count = 0 if isinstance(self.n_clusters, str) else self.n_clusters
        if count and split:
            raise ValueError("split needs n_clusters='auto'.")
        if count > len(X):
            raise ValueError(f"n_clusters={count} is more than n_samples={len(X)}.")

        rng = np.random.default_rng(draw_seed(self.random_state))
        min_size = 5 if isinstance(self.min_cluster_size, str) else self.min_cluster_size
        tree, cell_of_row = build_hierarchy(X, labels, count, rng)
        if not are_classes_separable(tree):
            warnings.warn(
                "X does not separate the labelled classes, so it cannot show whether any is new.",
                stacklevel=3,
            )
        distance_test = DistanceTest.from_labelled_rows(X, np.flatnonzero(labels.known), tree.cells)
        partitioner = Partitioner(tree, distance_test, min_size, self.false_discovery_rate)
        find_clusters = partial(self._find_clusters, split=split, rng=rng)
        clusters = find_clusters(partitioner)
        stability = measure_stability(partitioner, clusters, find_clusters, rng)
        self.prototypes_, self.prototype_indices_ = tree.cells.centers, cell_of_row
        clusters = self._assign_rows(X, labels, clusters, stability)
        self.cluster_centers_ = X.compute_means(self.labels_)
        distances = X.compute_distances(self.cluster_centers_, self.labels_)
        self.typicality_, self.exemplars_ = rank_members(distances, self.labels_)
        self._compare_with_classes(X, labels, clusters, partitioner)
        is_new_cell = np.append(self.is_new_, False)[self.prototype_labels_]
        self.suspect_labels_ = list_suspect_labels(tree, cell_of_row, labels, is_new_cell)
        self.prototype_radii_, self.offset_ = calibrate_outlier_scores(
            X, tree, cell_of_row, self.prototype_labels_
        )

    def _find_clusters(
        self, partitioner: Partitioner, split: list[int], rng: np.random.Generator
    ) -> list[Cluster]:
        if isinstance(self.n_clusters, str):
            return [
                part
                for cluster in partitioner.find_clusters()
                for part in (
                    partitioner.split_class(cluster)
                    if cluster.status == KNOWN and cluster.class_index in split
                    else [cluster]
                )
            ]
        cells = partitioner.tree.cells
        kmeans = KMeans(min(self.n_clusters, len(cells)), n_init=10, random_state=draw_seed(rng))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            groups = kmeans.fit_predict(cells.centers, sample_weight=cells.sizes)
        return partitioner.judge_groups([np.flatnonzero(groups == g) for g in np.unique(groups)])

    def _assign_rows(
        self, X: Points, labels: Labels, clusters: list[Cluster], stability: Floats
    ) -> list[Cluster]:
        """Set each row's and prototype's cluster, and return the clusters in their final order."""
        cluster_of_cell = label_cells(clusters, len(self.prototypes_))
        cluster_of_row, clusters = cluster_of_cell[self.prototype_indices_], list(clusters)
        if isinstance(self.n_clusters, str):  # A labelled row goes to a cluster of its own class.
            class_of_cluster = np.array(
                [*(cluster.class_index for cluster in clusters), UNLABELLED]
            )
            misplaced = labels.known & (class_of_cluster[cluster_of_row] != labels.codes)
            for class_index in np.unique(labels.codes[misplaced]):
                rows = np.flatnonzero(misplaced & (labels.codes == class_index))
                cells = np.flatnonzero(class_of_cluster[cluster_of_cell] == class_index)
                if len(cells):
                    nearest = pairwise_distances_argmin(X[rows], self.prototypes_[cells])
                    cluster_of_row[rows] = cluster_of_cell[cells[nearest]]
                else:  # It was outvoted in every cell.
                    cluster_of_row[rows] = len(clusters)
                    clusters.append(Cluster(cells, KNOWN, class_index))

        sizes = np.bincount(cluster_of_row[cluster_of_row != STRAY], minlength=len(clusters))
        stability = np.pad(stability, (0, len(clusters) - len(stability)))
        statuses = np.array([STATUSES.index(cluster.status) for cluster in clusters])
        p_values = np.array([cluster.p_value for cluster in clusters])
        evidence = np.log(sizes + 1) - np.log(p_values.clip(min=np.finfo(float).tiny))
        scores = np.where(statuses == STATUSES.index(KNOWN), 0, stability * evidence)
        order = np.lexsort((-sizes, -scores, statuses, sizes == 0))[: np.count_nonzero(sizes)]
        renumbered = np.full(len(clusters) + 1, STRAY)
        renumbered[order] = np.arange(len(order))
        self.labels_, self.prototype_labels_ = (
            renumbered[cluster_of_row],
            renumbered[cluster_of_cell],
        )
        self.n_clusters_, self.cluster_sizes_ = len(order), sizes[order]
        self.cluster_p_values_, self.stability_ = p_values[order], stability[order]
        self.status_ = np.array(STATUSES, dtype=object)[statuses[order]]
        self.is_new_ = self.status_ == NEW
        return [clusters[index] for index in order]

    def _compare_with_classes(
        self, X: Points, labels: Labels, clusters: list[Cluster], partitioner: Partitioner
    ) -> None:
        """Set the attributes that relate the clusters and the rows to the labelled classes."""
        class_indices = np.array([cluster.class_index for cluster in clusters])
        self.known_class_ = self.nearest_class_ = Labels(class_indices, labels.classes).names
        if not labels.known.any():
            self.novelty_, self.p_values_ = np.ones(len(clusters)), np.ones(len(X))
            self.min_detectable_size_ = np.inf
            return
        rates, self.p_values_, self.min_detectable_size_ = assess_label_density(
            partitioner, clusters, self.prototype_indices_, labels
        )
        class_means = X.compute_means(labels.codes)
        nearest, gaps = find_nearest_classes(self.cluster_centers_, class_means, partitioner.tree)
        nearest = np.where(class_indices == UNLABELLED, nearest, class_indices)
        self.nearest_class_ = Labels(nearest, labels.classes).names
        explained = np.bincount(self.labels_ + 1, labels.known / rates)[1:]
        self.novelty_ = (1 - explained / self.cluster_sizes_).clip(min=0) * gaps


def _score_separation(X: Points, clusters: Indices, rows: Indices) -> float:
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_SCORED_ROWS]
    sizes = np.unique(clusters[rows], return_counts=True)[1]
    if not 1 < len(sizes) < len(rows):
        return 0.0
    silhouette = max(0.0, silhouette_score(X[rows], clusters[rows]))
    return float(silhouette * (1 - np.exp(-entropy(sizes))))
