"""Scores of an embedding's labelled rows: pair classification and retrieval."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from sklearn.metrics import balanced_accuracy_score, pairwise_distances_chunked, roc_curve
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_array, check_scalar

from .._validation.arrays import check_array_like
from .._validation.labels import encode_labels

_MAX_PAIRED_ROWS = 2000
_MAX_QUERIES = 10_000


def pair_threshold(embedding: Any, y: Any, *, unlabelled: Any = None) -> float:
    """Return the distance that best separates same-class pairs from others, for `pair_accuracy`.

    Parameters
    ----------
    embedding : array-like of shape (n, n_components)
    y : array-like of shape (n,)
        Partial labels.
    unlabelled : label or list of labels, optional
        Additional label values that mark a row as unlabelled.

    Returns
    -------
    float
    """
    distances, is_same_class = _compute_pair_distances(embedding, y, unlabelled)
    false_positive_rate, true_positive_rate, thresholds = roc_curve(
        is_same_class, -distances, drop_intermediate=False
    )
    best = 1 + np.argmax((true_positive_rate - false_positive_rate)[1:])
    # Midway to the next distance, so that new pairs have a margin on both sides.
    return float(-thresholds[best : best + 2].mean())


def pair_accuracy(embedding: Any, y: Any, threshold: float, *, unlabelled: Any = None) -> float:
    """Return the balanced accuracy of predicting "same class" for distances up to ``threshold``.

    Chance is 0.5. It uses all pairs among at most 2,000 labelled rows, drawn with a fixed seed.

    Parameters
    ----------
    embedding : array-like of shape (n, n_components)
    y : array-like of shape (n,)
        Partial labels.
    threshold : float
        A Euclidean distance, usually the `pair_threshold` of other classes.
    unlabelled : label or list of labels, optional
        Additional label values that mark a row as unlabelled.

    Returns
    -------
    float

    Examples
    --------
    >>> threshold = pair_threshold([[0], [1], [5], [6]], ["a", "a", "b", "b"])
    >>> threshold
    2.5
    >>> pair_accuracy([[0], [2], [9], [12]], ["c", "c", "d", "d"], threshold)
    0.75
    """
    if not isinstance(threshold, Real) or np.isnan(float(threshold)):
        raise ValueError(f"threshold must be a distance, not {threshold!r}.")
    distances, is_same_class = _compute_pair_distances(embedding, y, unlabelled)
    return float(balanced_accuracy_score(is_same_class, distances <= threshold))


def precision_at_k(embedding: Any, y: Any, k: int = 1, *, unlabelled: Any = None) -> float:
    """Return the mean fraction of a row's ``k`` nearest labelled neighbours that have its class.

    At most 10,000 labelled rows are queries, sampled with a fixed seed.

    Parameters
    ----------
    embedding : array-like of shape (n, n_components)
    y : array-like of shape (n,)
        Partial labels.
    k : int, default=1
        The number of neighbours of each query.
    unlabelled : label or list of labels, optional
        Additional label values that mark a row as unlabelled.

    Returns
    -------
    float

    Examples
    --------
    >>> precision_at_k([[0], [1], [3], [9]], ["a", "a", "b", "b"])
    0.75
    """
    points, class_indices = _select_labelled_rows(embedding, y, unlabelled)
    check_scalar(k, "k", Integral, min_val=1, max_val=len(points) - 1)
    queries = _sample_queries(np.arange(len(points)))
    nearest = NearestNeighbors(n_neighbors=k + 1).fit(points).kneighbors(points[queries])[1]
    self_last_order = np.argsort(nearest == queries[:, None], axis=1, kind="stable")
    nearest = np.take_along_axis(nearest, self_last_order[:, :k], axis=1)
    return float(np.mean(class_indices[nearest] == class_indices[queries, None]))


def mean_average_precision(embedding: Any, y: Any, *, unlabelled: Any = None) -> float:
    """Return the mean average precision of ranking the other labelled rows by distance.

    Rows that are alone in their class are ranked, but are not queries. Ties count against the
    query, so a collapsed embedding gains nothing from sorted labels. At most 10,000 rows are
    queries, drawn with a fixed seed.

    Parameters
    ----------
    embedding : array-like of shape (n, n_components)
    y : array-like of shape (n,)
        Partial labels.
    unlabelled : label or list of labels, optional
        Additional label values that mark a row as unlabelled.

    Returns
    -------
    float
    """
    points, class_indices = _select_labelled_rows(embedding, y, unlabelled)

    queries = _sample_queries(np.flatnonzero(np.bincount(class_indices)[class_indices] > 1))

    def compute_average_precisions(distances: NDArray, start: int) -> NDArray:
        chunk_queries = queries[start : start + len(distances)]
        distances[np.arange(len(chunk_queries)), chunk_queries] = -1
        is_same_class = class_indices[chunk_queries, None] == class_indices
        hits = np.take_along_axis(is_same_class, np.lexsort((is_same_class, distances)), axis=1)[
            :, 1:
        ]
        precisions = hits.cumsum(axis=1) / np.arange(1, len(class_indices))
        return (precisions * hits).sum(axis=1) / hits.sum(axis=1)

    chunks = pairwise_distances_chunked(
        points[queries], points, reduce_func=compute_average_precisions, working_memory=64
    )
    return float(np.concatenate(list(chunks)).mean())


def _sample_queries(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_QUERIES])


def _compute_pair_distances(
    embedding: Any, y: Any, unlabelled: Any
) -> tuple[NDArray, NDArray[np.bool_]]:
    points, class_indices = _select_labelled_rows(embedding, y, unlabelled)
    rows = np.random.default_rng(0).permutation(len(points))[:_MAX_PAIRED_ROWS]
    return pdist(points[rows]), pdist(class_indices[rows, None]) == 0


def _select_labelled_rows(
    embedding: Any, y: Any, unlabelled: Any
) -> tuple[NDArray, NDArray[np.intp]]:
    """Return the labelled rows and their class indices; raise if either kind of pair is absent."""
    embedding = check_array(check_array_like(embedding, "embedding"), input_name="embedding")
    labels = encode_labels(y, n_samples=len(embedding), unlabelled=unlabelled)
    class_indices = labels.codes[labels.known]
    if not 2 <= len(labels.classes) < len(class_indices):
        raise ValueError(
            "This score needs two labelled classes, one of them with two rows, but y has "
            f"{len(class_indices)} labelled rows in {len(labels.classes)} classes."
        )
    # The squares of values at strain scale underflow in float32.
    return embedding[labels.known].astype(np.float64, copy=False), class_indices
