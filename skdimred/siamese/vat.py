"""Pairs and virtual adversarial smoothness (eq. 8)."""

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from .._utils.sklearn_private import Interval
from ..base import WEIGHT_CONSTRAINT
from ._base import PoolParameters, SiameseBase
from ._docs import with_shared_docs
from ._features import FeatureExtractor
from ._terms import LossTerm, VATTerm


@with_shared_docs
@dataclass(kw_only=True, repr=False, eq=False)
class SiameseVATTransformer(PoolParameters, SiameseBase):
    """Embed samples so that classes separate, whether or not they were labelled.

    Labelled pairs, the pool's neighbours and augmentation shape the space. Virtual adversarial
    training keeps it smooth: a perturbation of norm ``vat_radius`` should not change a sample's
    similarity distribution over the batch.

    Parameters
    ----------
    vat_weight : float, default=0.5
        The weight of the adversarial term: :math:`1 - \\alpha` in eq. 8. By default, with the
        neighbours' targets to start from, it is taken at every fourth step.
    vat_radius : float, default=0.5
        The length of the perturbation, :math:`\\varepsilon`, as a fraction of the median distance
        from one of the network's inputs to the nearest other in its batch.
    {pool}
    {shared}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.cluster import KMeans
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.metrics import normalized_mutual_info_score
    >>> from skdimred import SiameseVATTransformer
    >>> X, digit = load_digits(return_X_y=True)
    >>> new = digit >= 5
    >>> Z = SiameseVATTransformer(random_state=0).fit_transform(X, np.where(new, -1, digit))
    >>> clusters = KMeans(5, n_init=10, random_state=0).fit_predict(Z[new])
    >>> bool(normalized_mutual_info_score(digit[new], clusters) > 0.85)
    True
    """

    vat_weight: float = 0.5
    vat_radius: float = 0.5

    _parameter_constraints: ClassVar[dict] = {
        **SiameseBase._parameter_constraints,
        **PoolParameters._pool_constraints,
        "vat_weight": WEIGHT_CONSTRAINT,
        "vat_radius": [Interval(Real, 0, None, closed="neither")],
    }

    def _make_loss_terms(self, extractor: FeatureExtractor) -> list[LossTerm]:
        interval, is_deterministic = self._vat_step_interval, not self._trains_on_samples
        term = VATTerm(self.vat_weight, self.vat_radius, interval, is_deterministic)
        return [term] if self.vat_weight else []
