"""The bijections of a flow: circular shift, shear, truncated normal, spline and coupling."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Transform, constraints
from torch.nn.functional import linear, pad
from zuko.transforms import MonotonicAffineTransform

from ..nn import zero_linear

# Distances in standard deviations. The normal CDF underflows float64 beyond 37.
_MAX_LOC_OUTSIDE_BOUNDS = 8.0
_AFFINE_TAIL_START = 25.0
_LARGEST_BELOW_ONE = 1 - 2.0**-52
N_SPLINE_BINS = 10
_SPLINE_BOUND = 5.0
_LOG_SIZE_LIMIT, _LOG_SLOPE_LIMIT = 3.5, 7.0


class _Bijection(Transform):
    """A bijection of vectors, with the interface that zuko's ``ComposedTransform`` uses."""

    domain = codomain = constraints.real_vector
    bijective = True

    def call_and_ladj(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image of ``x``, and the log absolute determinant of the Jacobian at ``x``."""
        raise NotImplementedError

    def _call(self, x: Tensor) -> Tensor:
        return self.call_and_ladj(x)[0]


class CircularShiftTransform(_Bijection):
    """Subtract ``center`` from the ``periodic`` coordinates, and wrap them to [-pi, pi)."""

    def __init__(self, center: Tensor, periodic: Tensor) -> None:
        super().__init__()
        self.center, self.periodic = center, periodic

    def call_and_ladj(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._rotate(x, -self.center), x.new_zeros(())

    def _inverse(self, y: Tensor) -> Tensor:
        return self._rotate(y, self.center)

    def _rotate(self, x: Tensor, angle: Tensor) -> Tensor:
        return torch.where(self.periodic, (x + angle + math.pi) % math.tau - math.pi, x)


class ShearTransform(_Bijection):
    """Add to each coordinate a linear combination of the previous ones, by ``matrix.tril(-1)``."""

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
        self.upper = matrix.tril(-1).mT + self.identity

    def call_and_ladj(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x @ self.upper, x.new_zeros(())

    def _inverse(self, y: Tensor) -> Tensor:
        return y @ torch.linalg.solve_triangular(self.upper, self.identity, upper=True)


class TruncatedNormalTransform(_Bijection):
    r"""Map a normal that is truncated at ``low`` and ``high`` onto the standard normal.

    With :math:`r, a, b` the distances of :math:`x` and the bounds from ``loc``, in ``scale``\ s,

    .. math:: f(x) = \Phi^{-1} \left( \frac{\Phi(r) - \Phi(a)}{\Phi(b) - \Phi(a)} \right).

    Far from the bounds this is :math:`r`; for a large ``scale`` it is the probit map of the box.
    So a density can be much narrower than the box, or flat, or end abruptly at an edge. The bounds
    must be finite. The image has the dtype of ``loc``; the computation is in float64.
    """

    def __init__(self, loc: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> None:
        super().__init__()
        self.dtype, loc, scale = loc.dtype, loc.double(), scale.double()
        max_offset = _MAX_LOC_OUTSIDE_BOUNDS * scale
        self.loc, self.scale = loc.clamp(low - max_offset, high + max_offset), scale
        self.a, self.b = (low - self.loc) / scale, (high - self.loc) / scale

    def call_and_ladj(self, x: Tensor) -> tuple[Tensor, Tensor]:
        r = (x - self.loc) / self.scale
        # Only the lower tail of the CDF is precise, so mirror the upper one.
        side = torch.where(r > 0, -1.0, 1.0)
        cdf_a, cdf_b, cdf_r = _normal_cdf(
            side * torch.stack(torch.broadcast_tensors(self.a, self.b, r))
        )
        mass = (cdf_b - cdf_a).abs()
        quantile = (cdf_r - cdf_a.minimum(cdf_b)) / mass
        z = side * torch.special.ndtri(quantile.clamp(1e-200, _LARGEST_BELOW_ONE))
        z = torch.where(r.abs() < _AFFINE_TAIL_START, z, r)
        log_slope = (z - r) * (z + r) / 2 - (mass * self.scale).log()
        return z.to(self.dtype), log_slope.sum(-1)

    def _inverse(self, z: Tensor) -> Tensor:
        z = z.double()
        below, above = _normal_cdf(z), _normal_cdf(-z)
        lower = _normal_cdf(self.a) * above + _normal_cdf(self.b) * below
        upper = _normal_cdf(-self.a) * above + _normal_cdf(-self.b) * below
        r = torch.special.ndtri(lower.minimum(upper)).copysign(lower - upper)
        r = torch.where(z.abs() < _AFFINE_TAIL_START, r, z)
        return self.loc + self.scale * r.clamp(self.a, self.b)


class SplineTransform(Transform):
    """A monotonic rational-quadratic spline on [-5, 5] (Durkan et al., 2019); the identity outside.

    The first axis of ``arguments`` holds the bins' log widths, their log heights and the inner
    knots' log slopes. zuko's ``MonotonicRQSTransform`` is the same function with the knots in the
    last axis, which is too short to vectorise: sampling takes about 25% longer with it.
    """

    domain = codomain = constraints.real
    bijective = True

    def __init__(self, arguments: Tensor) -> None:
        super().__init__()
        no_padding = (0, 0) * (arguments.ndim - 1)
        log_sizes, log_slopes = arguments.split(2 * N_SPLINE_BINS)
        sizes = _soft_clamp(log_sizes, _LOG_SIZE_LIMIT).exp().unflatten(0, (2, N_SPLINE_BINS))
        edges = pad(sizes, (*no_padding, 1, 0)).cumsum(1)
        self.knots = edges * (2 * _SPLINE_BOUND / edges[:, -1:]) - _SPLINE_BOUND
        self.log_slopes = pad(log_slopes, (*no_padding, 1, 1))

    def call_and_ladj(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image of ``x``, and the log of the derivative at ``x``."""
        clamped = x.clamp(-_SPLINE_BOUND, _SPLINE_BOUND)
        x0, y0, width, height, slope, d0, d1 = self._find_bins(clamped, axis=0)
        t = (clamped - x0) / width
        a, b = d0.lerp(slope, t), slope.lerp(d1, t)
        denominator = b.lerp(a, t)
        y = y0.addcmul(height * t, a / denominator) + (x - clamped)
        return y, (a.lerp(b, t) * (slope / denominator).square()).log()

    def _call(self, x: Tensor) -> Tensor:
        return self.call_and_ladj(x)[0]

    def _inverse(self, y: Tensor) -> Tensor:
        clamped = y.clamp(-_SPLINE_BOUND, _SPLINE_BOUND)
        x0, y0, width, height, slope, d0, d1 = self._find_bins(clamped, axis=1)
        offset = clamped - y0
        # The relative position t in the bin is a root of a t² + b t + c.
        curvature = offset * (d0 + d1 - 2 * slope)
        a, b, c = height * (slope - d0) + curvature, height * d0 - curvature, -slope * offset
        t = 2 * c / (-b - (b**2 - 4 * a * c).sqrt())
        return x0 + t * width + (y - clamped)

    def _find_bins(self, values: Tensor, axis: int) -> tuple[Tensor, ...]:
        """Return each bin's first knot, width, height, mean slope, and slopes at both ends."""
        index = (self.knots.detach()[axis, 1:-1] < values).sum(0, dtype=torch.uint8).long()
        ends = torch.stack([index, index + 1])
        first, last = self.knots.gather(1, ends.expand(2, *ends.shape)).unbind(1)
        width, height = (last - first).unbind()
        slopes = _soft_clamp(self.log_slopes.gather(0, ends), _LOG_SLOPE_LIMIT).exp()
        return *first.unbind(), width, height, height / width, *slopes.unbind()


class CouplingTransform(_Bijection):
    """Apply ``build_map(x[..., kept])`` to ``x[..., mapped]``, where both are indices."""

    def __init__(self, build_map: Callable[[Tensor], Any], kept: Tensor, mapped: Tensor) -> None:
        super().__init__()
        self.build_map, self.kept, self.mapped = build_map, kept, mapped

    def call_and_ladj(self, x: Tensor) -> tuple[Tensor, Tensor]:
        monotonic = self.build_map(x.index_select(-1, self.kept))
        y, log_slopes = monotonic.call_and_ladj(x.index_select(-1, self.mapped))
        return x.index_copy(-1, self.mapped, y), log_slopes.sum(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        monotonic = self.build_map(y.index_select(-1, self.kept))
        return y.index_copy(-1, self.mapped, monotonic.inv(y.index_select(-1, self.mapped)))


def _normal_cdf(x: Tensor) -> Tensor:
    return torch.erfc(x * -math.sqrt(0.5)) / 2


def _soft_clamp(values: Tensor, limit: float) -> Tensor:
    return values / (values.abs() / limit + 1)


#: For each kind of coupling: the constructor of its monotonic map, and its number of arguments.
COUPLINGS: dict[str, tuple[Callable[[Tensor], Transform], int]] = {
    "affine": (lambda arguments: MonotonicAffineTransform(*arguments), 2),
    "spline": (SplineTransform, 3 * N_SPLINE_BINS - 1),
}


class Coupling(nn.Module):
    """A coupling layer: half of the coordinates and the context set a monotonic map of the rest.

    It is initialised to the identity.
    """

    kept: Tensor
    mapped: Tensor

    def __init__(
        self, kind: str, n_parameters: int, n_context: int, width: int, layer_index: int
    ) -> None:
        super().__init__()
        mask = _make_coupling_mask(n_parameters, layer_index)
        self.register_buffer("kept", mask.nonzero()[:, 0], persistent=False)
        self.register_buffer("mapped", (~mask).nonzero()[:, 0], persistent=False)
        self.kind, self.sizes = kind, [len(self.kept), n_context]
        self.first = nn.Linear(sum(self.sizes), width)
        self.hidden = nn.Linear(width, width)
        self.last = zero_linear(width, COUPLINGS[kind][1] * len(self.mapped))

    def forward(self, context: Tensor) -> Transform:
        return CouplingTransform(
            partial(self._build_monotonic_map, context), self.kept, self.mapped
        )

    def _build_monotonic_map(self, context: Tensor, x: Tensor) -> Transform:
        monotonic, n_arguments = COUPLINGS[self.kind]
        # The context's term in the first layer is shared by all of an observation's draws.
        input_weight, context_weight = self.first.weight.split(self.sizes, dim=1)
        hidden = linear(x, input_weight) + linear(context, context_weight, self.first.bias)
        # Transposed, so that each argument's values are contiguous.
        hidden = torch.addmm(
            self.hidden.bias[:, None], self.hidden.weight, hidden.relu_().flatten(0, 1).T
        )
        arguments = torch.addmm(self.last.bias[:, None], self.last.weight, hidden.relu_())
        return monotonic(arguments.view(n_arguments, -1, *x.shape[:2]).movedim(1, -1))


def _make_coupling_mask(n_parameters: int, layer_index: int) -> Tensor:
    """Split coordinates by one bit of their index. Layer pairs swap halves, and cycle the bit."""
    if n_parameters == 1:
        return torch.tensor([False])
    bit = layer_index // 2 % (n_parameters - 1).bit_length()
    return (torch.arange(n_parameters) >> bit) % 2 != layer_index % 2
