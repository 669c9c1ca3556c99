"""Cross-validation on held-out classes."""

import math
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_scalar

from ._arrays.out_of_core import LazyRows, get_selection, is_out_of_core
from ._utils.random_state import draw_seed
from ._validation.arrays import check_array_like
from ._validation.labels import UNLABELLED, encode_labels

__all__ = ["ClassHoldoutSplit", "hide_labels", "lazy_rows"]


def hide_labels(
    y: Any,
    *,
    classes: Iterable | None = None,
    share: float = 0.0,
    unlabelled: Any = None,
    random_state: Any = None,
) -> NDArray:
    """Copy ``y`` with whole classes, or a fraction of each class's rows, marked as unlabelled.

    Parameters
    ----------
    y : array-like of shape (n,)
        Labels, which may already be partial.
    classes : list of labels, optional
        Classes whose labels are all hidden.
    share : float, default=0.0
        The fraction of every other class's rows to hide, rounded to the nearest row.
    unlabelled : label or list of labels, optional
        Additional label values that mark a row as unlabelled.
    random_state : int, RandomState or None, default=None
        Seeds the choice of rows to hide.

    Returns
    -------
    ndarray of shape (n,)
        Integers with -1 for unlabelled rows, or names with "-1". Unlike None, these are sortable,
        as scikit-learn's splitters require.

    Examples
    --------
    >>> hide_labels([0, 0, 1, 2], classes=[1])
    array([ 0,  0, -1,  2])
    """
    _check_fraction(share, "share")
    labels = encode_labels(y, unlabelled=unlabelled)
    hidden_classes = labels.get_class_indices([] if classes is None else classes)
    class_indices = np.where(np.isin(labels.codes, hidden_classes), UNLABELLED, labels.codes)
    rng = np.random.default_rng(draw_seed(random_state))
    for class_index in range(len(labels.classes)):
        rows = rng.permutation(np.flatnonzero(class_indices == class_index))
        class_indices[rows[: round(share * len(rows))]] = UNLABELLED
    return np.array([*labels.classes, UNLABELLED])[class_indices]


def _check_fraction(value: float, name: str) -> None:
    if math.isnan(check_scalar(value, name, Real, min_val=0, max_val=1)):
        raise ValueError(f"{name} must be from 0 to 1, not NaN.")


def lazy_rows(X: Any) -> LazyRows:
    """Wrap an out-of-core array, so that cross-validation slices it without reading it.

    scikit-learn builds a fold with ``X[rows]``, which copies those rows into memory. The wrapper
    only stores their indices, and skdimred's estimators read them in chunks. Worker processes
    receive the file's path, so it must be valid for them too.

    Parameters
    ----------
    X : memmap, HDF5 dataset, Zarr array or Dask array

    Returns
    -------
    LazyRows

    Examples
    --------
    >>> fold = lazy_rows(np.eye(4))[[3, 0]]
    >>> fold
    LazyRows(shape=(2, 4), dtype=float64)
    >>> np.asarray(fold).argmax(axis=1)
    array([3, 0])
    """
    X = check_array_like(X)
    X = X if is_out_of_core(X) else np.asarray(X)
    if not X.shape:
        raise ValueError(f"X must have rows, but its shape is {X.shape}.")
    return LazyRows(*get_selection(X))


class ClassHoldoutSplit(BaseCrossValidator):
    """Cross-validation that tests on whole labelled classes. Unlabelled rows always train.

    Each split holds out the classes that have been held out least often so far.

    Parameters
    ----------
    n_splits : int, default=3
        The number of splits.
    test_classes : int or float, default=0.5
        The number or the fraction of labelled classes that each split holds out. A fraction is
        rounded up to at least two classes, since a clustering of one class cannot be scored.
    unlabelled : label or list of labels, optional
        Additional label values that mark a row as unlabelled.
    random_state : int, RandomState or None, default=0

    Examples
    --------
    >>> y = ["a", "b", "c", "d", None]
    >>> train, test = next(ClassHoldoutSplit().split(y, y))
    >>> len(test), 4 in train
    (2, True)
    """

    def __init__(
        self,
        n_splits: int = 3,
        *,
        test_classes: int | float = 0.5,
        unlabelled: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_splits = n_splits
        self.test_classes = test_classes
        self.unlabelled = unlabelled
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return ``n_splits``. The arguments are ignored."""
        return check_scalar(self.n_splits, "n_splits", Integral, min_val=1)

    def _iter_test_masks(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator:
        check_consistent_length(X, y)
        labels = encode_labels(y, unlabelled=self.unlabelled)
        n_test_classes = self._get_n_test_classes(len(labels.classes))
        rng = np.random.default_rng(draw_seed(self.random_state))
        holdout_counts = np.zeros(len(labels.classes))
        for _ in range(self.get_n_splits()):
            held_out = np.argsort(holdout_counts + rng.random(len(holdout_counts)))[:n_test_classes]
            holdout_counts[held_out] += 1
            yield np.isin(labels.codes, held_out)

    def _get_n_test_classes(self, n_classes: int) -> int:
        if isinstance(self.test_classes, Integral):
            count = check_scalar(self.test_classes, "test_classes", Integral, min_val=2)
        else:
            _check_fraction(self.test_classes, "test_classes")
            count = max(2, math.ceil(self.test_classes * n_classes))
        if count >= n_classes:
            raise ValueError(
                f"Holding out {count} classes needs at least {count + 1} labelled classes, "
                f"but y has {n_classes}."
            )
        return count
