"""Pairs and reconstruction (eq. 7)."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._torch.inference import map_rows
from .._validation.arrays import check_embedding
from ..base import WEIGHT_CONSTRAINT
from ..nn import Descriptor, Projection, ResidualMLP
from ._base import PoolParameters, SiameseBase
from ._docs import with_shared_docs
from ._features import FeatureExtractor
from ._terms import LossTerm, ReconstructionTerm


@with_shared_docs
@dataclass(kw_only=True, repr=False, eq=False)
class SiameseAETransformer(PoolParameters, SiameseBase):
    """Embed samples so that classes separate, and so that the samples can be reconstructed.

    Labelled pairs, the pool's neighbours and augmentation shape the space. A decoder keeps in it
    what tells the members of one class apart. It outputs the 64 leading principal components of
    the scaled input: all of a narrow table, and a smooth approximation of an image.

    Parameters
    ----------
    reconstruction_weight : float, default=0.3
        The weight of the reconstruction term: :math:`\\alpha` in eq. 7. Its unit is the
        root-mean-square distance of the samples from their mean.
    {pool}
    {shared}

    Attributes
    ----------
    principal_axes_ : skdimred.nn.Projection
        The components that the decoder reconstructs.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdimred import SiameseAETransformer
    >>> X = load_iris().data
    >>> model = SiameseAETransformer(random_state=0).fit(X)
    >>> model.inverse_transform(model.transform(X)).shape
    (150, 4)
    """

    reconstruction_weight: float = 0.3

    _parameter_constraints: ClassVar[dict] = {
        **SiameseBase._parameter_constraints,
        **PoolParameters._pool_constraints,
        "reconstruction_weight": WEIGHT_CONSTRAINT,
    }
    _saved_keys: ClassVar[dict[str, str]] = {"reconstruction_projection": "principal_axes_"}

    if TYPE_CHECKING:
        principal_axes_: Projection = field(init=False)

    def inverse_transform(self, X: Any) -> NDArray[np.float64]:
        """Reconstruct samples from their embeddings.

        Parameters
        ----------
        X : array-like of shape (n, n_components)

        Returns
        -------
        ndarray of shape (n, *sample_shape_)
            In the units of the data that ``fit`` saw.
        """
        check_is_fitted(self)
        X = check_embedding(X, self._n_features_out, np.float32)

        def decode_chunk(z: Tensor) -> Tensor:
            scaled = self.principal_axes_.inverse(self.net_.module_.decoder(z))
            return self.describer_[0].inverse(scaled.view(-1, *self.sample_shape_))

        return map_rows(decode_chunk, X).numpy()

    def _make_loss_terms(self, extractor: FeatureExtractor) -> list[LossTerm]:
        previous = self.principal_axes_ if self._is_warm_start else None
        components = extractor.extract_fixed("reconstruction", Descriptor(), previous)
        self.principal_axes_ = components.projection
        return [ReconstructionTerm(self.reconstruction_weight, components.values)]

    def _build_fixed_modules(self, weights: dict[str, Tensor]) -> None:
        super()._build_fixed_modules(weights)
        self.principal_axes_ = Projection(*weights["reconstruction_projection.components"].shape)

    def _build_decoder(self) -> nn.Module:
        return ResidualMLP(self.n_components, self.principal_axes_.out_features)
