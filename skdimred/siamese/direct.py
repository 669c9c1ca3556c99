"""DIRECT: labelled pairs alone."""

from dataclasses import dataclass
from typing import Any

from sklearn.utils import Tags
from torch import Tensor

from ._base import SiameseBase
from ._docs import with_shared_docs


@with_shared_docs
@dataclass(kw_only=True, repr=False, eq=False)
class SiameseTransformer(SiameseBase):
    """Embed samples by pulling labelled pairs of one class together and pushing others apart.

    This is the paper's DIRECT baseline (eqs. 1 to 4). It keeps only what tells the labelled
    classes apart, so to find new classes use `SiameseVATTransformer`.

    Parameters
    ----------
    {shared}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdimred import SiameseTransformer
    >>> X, y = load_iris(return_X_y=True)
    >>> SiameseTransformer(n_components=4, random_state=0).fit_transform(X, y).shape
    (150, 4)
    """

    def _check_labels(self, y: Any, class_indices: Tensor) -> None:
        sizes = class_indices[class_indices >= 0].bincount()
        if y is None:
            reason = "requires y to be passed, but the target y is None"
        elif not len(sizes):
            reason = "has no pairs, since no row is labelled"
        elif len(sizes) == 1:
            reason = "has no negative pairs, since only one class is labelled"
        elif sizes.max() == 1:
            reason = "has no positive pairs, since each labelled class has a single row"
        else:
            return
        raise ValueError(
            f"SiameseTransformer learns from labelled pairs alone, and {reason}. "
            "SiameseVATTransformer and SiameseAETransformer also learn from unlabelled rows."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
