"""Scores of the agreement between clusters and classes."""

from dataclasses import dataclass, field
from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.metrics import normalized_mutual_info_score
from sklearn.pipeline import Pipeline
from sklearn.utils import column_or_1d

from .._validation.labels import encode_labels
from ..model_selection import hide_labels


def nmi_score(y: Any, clusters: Any, *, unlabelled: Any = None) -> float:
    """Normalised mutual information with the geometric mean (eq. 14), over the labelled rows.

    Parameters
    ----------
    y : array-like of shape (n,)
        Partial labels.
    clusters : array-like of shape (n,)
        Each row's cluster. Noise rows (-1) count as one more cluster.
    unlabelled : label or list of labels, optional
        Additional label values that mark a row as unlabelled.

    Returns
    -------
    float

    Examples
    --------
    >>> nmi_score(["Blip", "Blip", "Tomte", None], [0, 0, 1, 0])
    1.0
    """
    clusters = column_or_1d(clusters)
    labels = encode_labels(y, n_samples=len(clusters), unlabelled=unlabelled)
    if len(labels.classes) < 2:
        raise ValueError(
            f"NMI needs at least two labelled classes, but y has {len(labels.classes)}: "
            "with one, a model that merges everything would score best."
        )
    true_classes, predicted_clusters = labels.codes[labels.known], clusters[labels.known]
    return float(
        normalized_mutual_info_score(true_classes, predicted_clusters, average_method="geometric")
    )


def discovery_score(estimator: BaseEstimator, X: Any, y: Any, *, unlabelled: Any = None) -> float:
    """Score a fitted ``estimator`` by the `nmi_score` of its clusters of ``X``.

    Parameters
    ----------
    estimator : clusterer, or Pipeline that ends in one
        A Pipeline embeds ``X``, and a clone of its last step clusters the result without labels,
        since the fitted step has no centres for held-out classes. A bare clusterer uses
        ``predict`` if it has one.
    X : array-like
    y : array-like of shape (n,)
        Partial labels, used only to score.
    unlabelled : label or list of labels, optional
        Additional label values that mark a row as unlabelled.

    Returns
    -------
    float
    """
    should_refit = isinstance(estimator, Pipeline)
    while isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    if hasattr(estimator, "fit_predict") and (should_refit or not hasattr(estimator, "predict")):
        return nmi_score(y, clone(estimator).fit_predict(X), unlabelled=unlabelled)
    if hasattr(estimator, "predict"):
        return nmi_score(y, estimator.predict(X), unlabelled=unlabelled)
    raise TypeError(
        f"{type(estimator).__name__} is not a clusterer. Score a Pipeline that ends in one."
    )


@dataclass(eq=False)
class PooledScorer:
    """A `discovery_score` with the held-out classes among the unlabelled training rows.

    A search cannot pass rows to ``fit`` without their labels. This scorer therefore stores the
    data, and refits the candidate with the labels of the test classes hidden.

    Parameters
    ----------
    X, y : array-like
        The same data that the search is given.
    unlabelled : label or list of labels, optional
        Additional label values that mark a row as unlabelled.
    """

    X: Any = field(repr=False)
    y: Any = field(repr=False)
    unlabelled: Any = None

    def __call__(self, estimator: BaseEstimator, X: Any, y: Any) -> float:
        held_out = encode_labels(y, unlabelled=self.unlabelled).classes
        partial_labels = hide_labels(self.y, classes=held_out, unlabelled=self.unlabelled)
        refitted = clone(estimator).fit(self.X, partial_labels)
        return discovery_score(refitted, X, y, unlabelled=self.unlabelled)
