"""A fixed first bijection that removes linear correlations and respects the bounds."""

import torch
from torch import Tensor, nn
from zuko.transforms import ComposedTransform

from ._networks import Flow
from ._support import Support
from ._transforms import Coupling, TruncatedNormalTransform, _Bijection

_UNBOUNDED = 1e3
_MIN_CONDITIONAL_VARIANCE = 1e-10


class AutoregressiveNormalTransform(_Bijection):
    """Apply a `TruncatedNormalTransform` whose ``loc`` is linear in the previous coordinates.

    ``loc`` is ``x @ slope + intercept``, where ``slope`` is strictly upper triangular.
    """

    def __init__(self, slope: Tensor, intercept: Tensor, scale: Tensor, bounds: Tensor) -> None:
        super().__init__()
        self.slope, self.intercept, self.scale, self.bounds = slope, intercept, scale, bounds

    def call_and_ladj(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._condition_on(x).call_and_ladj(x)

    def _inverse(self, z: Tensor) -> Tensor:
        x = torch.zeros_like(z)
        for _ in self.scale:  # Each pass fixes one more coordinate.
            x = self._condition_on(x).inv(z)
        return x

    def _condition_on(self, x: Tensor) -> TruncatedNormalTransform:
        loc = x.to(self.slope) @ self.slope + self.intercept
        return TruncatedNormalTransform(loc, self.scale, *self.bounds)


class WhitenedFlow(Flow):
    """An `AutoregressiveNormalTransform` fitted by least squares, and then an unbounded flow."""

    slope: Tensor
    intercept: Tensor
    scale: Tensor
    bounds: Tensor

    def __init__(
        self,
        embedding: nn.Module,
        conditioner: nn.Module,
        support: Support,
        couplings: list[Coupling],
    ) -> None:
        super().__init__(embedding, conditioner, support, couplings)
        n_parameters = len(self.low)
        self.register_buffer("slope", torch.zeros(n_parameters, n_parameters))
        self.register_buffer("intercept", torch.zeros(n_parameters))
        self.register_buffer("scale", torch.ones(n_parameters))
        self.register_buffer("bounds", support.get_standard_bounds())
        self.low[:], self.high[:], self.has_angles = -_UNBOUNDED, _UNBOUNDED, False

    def fit_statistics(self, standard: Tensor, weights: Tensor | None) -> None:
        """Regress each column of ``standard`` on the previous ones."""
        weights = torch.ones_like(standard[:, 0]) if weights is None else weights
        identity = torch.eye(len(self.scale), dtype=standard.dtype)
        covariance = standard.T.cov(correction=0, aweights=weights)
        cholesky = torch.linalg.cholesky(covariance + _MIN_CONDITIONAL_VARIANCE * identity)
        residual_map = cholesky.inverse().T * cholesky.diagonal()
        self.slope[:], self.scale[:] = -residual_map.triu(1), cholesky.diagonal()
        self.intercept[:] = weights @ standard / weights.sum() @ residual_map

    def build_transform(self, contexts: Tensor) -> ComposedTransform:
        return ComposedTransform(
            AutoregressiveNormalTransform(self.slope, self.intercept, self.scale, self.bounds),
            super().build_transform(contexts),
        )
