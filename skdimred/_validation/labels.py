"""Encoding partial labels as class indices."""

import re
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._io.tables import convert_to_pandas

UNLABELLED = -1
#: The cluster index of a row that belongs to no cluster.
STRAY = -1

#: Strings that mean unlabelled: -1 and missing values as text, and their spreadsheet forms.
UNLABELLED_TEXT = frozenset(
    {"", "-1", "-1.0", "nan", "none", "null", "<na>", "na", "n/a", "#n/a"}
    | {"unlabelled", "unlabeled"}
)


class Labels(NamedTuple):
    """Partial labels: row ``i`` is of ``classes[codes[i]]``, or its code is ``UNLABELLED``.

    Classes are numbered as they first appear, so that renaming them cannot change a fit.
    """

    codes: NDArray[np.intp]
    classes: NDArray[np.object_]

    @property
    def known(self) -> NDArray[np.bool_]:
        """The mask of labelled rows."""
        return self.codes != UNLABELLED

    @property
    def names(self) -> NDArray[np.object_]:
        """Each row's class, or None."""
        return np.append(self.classes, np.array([None]))[self.codes]

    def get_class_indices(self, classes: Any) -> list[int]:
        """Return the indices of one or several ``classes``; raise if any is absent."""
        index_by_name = {get_label_key(name): index for index, name in enumerate(self.classes)}
        names = _format_labels(classes)
        if missing := [name for name in names if name not in index_by_name]:
            raise ValueError(
                f"No row is labelled {missing}. The classes are {sorted(index_by_name)}."
            )
        return [index_by_name[name] for name in names]


def encode_labels(y: Any, *, n_samples: int | None = None, unlabelled: Any = None) -> Labels:
    """Encode labels of any type as class indices.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or None
        -1, None, NaN, ``pd.NA``, masked entries, blank text, and any of these written as text
        mean unlabelled. None leaves every row unlabelled.
    n_samples : int, optional
        The number of rows that the labels must match.
    unlabelled : label or list of labels, optional
        More labels that mean unlabelled, in any letter case and with spaces for underscores.
    """
    values = np.full(n_samples or 0, None) if y is None else _to_object_column(y)
    if n_samples is not None and len(values) != n_samples:
        raise ValueError(
            f"X has {n_samples} rows but y has {len(values)} labels. "
            "Give every row a label, with -1 for the unlabelled ones."
        )
    ignored = set(map(_make_match_key, _format_labels(unlabelled)))

    try:
        value_indices, unique_values = pd.factorize(values)
    except TypeError as error:
        raise ValueError(f"y must hold one name or number for each row ({error}).") from error
    names = [
        None if _make_match_key(name) in ignored else name
        for name in map(_normalize_label, unique_values)
    ]
    # Labels with equal keys are one class, which is named after the first of them.
    keys = [None if name is None else get_label_key(name) for name in names]
    first_names = dict(zip(reversed(keys), reversed(names), strict=True))
    # factorize encodes a missing value as -1, which indexes the appended None.
    class_indices, class_keys = pd.factorize(np.array([*keys, None], dtype=object))
    classes = np.fromiter(map(first_names.get, class_keys), object)
    return Labels(class_indices[value_indices], classes)


def get_label_key(label: Any) -> str:
    """Return a string that is equal for 3, 3.0, "3" and "3.0"."""
    return re.sub(r"^(-?\d+)(\.0+|,0)$", r"\1", str(label))


def _format_labels(labels: Any) -> list[str]:
    """Convert one or several labels to strings, so that 3, 3.0 and "3" are equal."""
    is_collection = isinstance(labels, Iterable) and not isinstance(labels, str | bytes)
    return [
        get_label_key(_normalize_label(label)) for label in (labels if is_collection else [labels])
    ]


def _make_match_key(label: Any) -> str:
    return re.sub(r"[\s_]+", " ", get_label_key(label)).casefold()


def _to_object_column(y: Any) -> NDArray[np.object_]:
    """Convert ``y`` to a 1-D object array, preserving missing values."""
    if isinstance(y, list | tuple):
        values = np.array(y, dtype=object)
    else:
        array = np.asarray(y := convert_to_pandas(y))
        from_pandas = isinstance(y, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray)
        values = np.array(y.astype(object) if from_pandas else array, dtype=object)
        if np.ma.isMaskedArray(y):
            values[np.ma.getmaskarray(y)] = None
        if array.dtype.kind == "u":
            # Casting -1 to an unsigned type wraps around to the maximum value.
            values[array == np.iinfo(array.dtype).max] = None
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"y must hold one label for each row, but its shape is {values.shape}.")
    return values


def _normalize_label(label: Any) -> Any:
    """Return the canonical form of ``label``, or None if it means unlabelled."""
    if isinstance(label, bytes):
        label = label.decode()
    if isinstance(label, str):
        return (
            None if get_label_key(label.strip().lower()) in UNLABELLED_TEXT else str(label).strip()
        )
    if isinstance(label, Real) and not isinstance(label, bool):
        if label == UNLABELLED or pd.isna(label):
            return None
        if not float(label).is_integer():
            raise ValueError(
                f"Unknown label type: y holds the continuous value {label}, "
                "but labels must be integers or strings."
            )
        return int(label)  # type: ignore[call-overload]
    return label
