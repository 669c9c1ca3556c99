"""The flow module, and the conditioners that compute its context."""

import math
from copy import deepcopy
from typing import NamedTuple, Self

import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn
from torch.nn.functional import layer_norm
from zuko.transforms import ComposedTransform

from ..nn import zero_linear
from ._support import Support
from ._transforms import CircularShiftTransform, Coupling, ShearTransform, TruncatedNormalTransform

_LOG_SCALE_LIMIT = 12.0
_ZERO_DIRECTION_PRIOR = 0.5
_N_GATED_BLOCKS = 3
_MAX_BASELINE_FEATURES = 256
_MIN_ROWS_PER_FEATURE = 20
_MIN_RESIDUAL_STD = 1e-3
# Adam's step size is the same for every weight, so inputs with more features are scaled down.
_MAX_UNSCALED_FEATURES = 16


class Context(NamedTuple):
    """The parameters of each observation's bijection. All have the shape (n, 1, ...)."""

    #: The centre of a truncated normal that roughly matches the density.
    loc: Tensor
    #: The mean cosine and sine of each angle.
    cos: Tensor
    sin: Tensor
    #: The log of that normal's scale.
    log_scale: Tensor
    #: A flattened matrix that removes linear correlations.
    shear: Tensor
    #: The context vector of the coupling layers.
    summary: Tensor

    @staticmethod
    def get_sizes(n_parameters: int) -> list[int]:
        """Return the length of each field except ``summary``."""
        return [*[n_parameters] * 4, n_parameters**2]

    @classmethod
    def unpack(cls, flat: Tensor, n_parameters: int) -> Self:
        sizes = cls.get_sizes(n_parameters)
        return cls(*flat[:, None].split([*sizes, flat.shape[1] - sum(sizes)], dim=2))


class Flow(nn.Module):
    """A circular shift, a truncated normal, a shear and coupling layers, applied in that order.

    The first three map any smooth unimodal density to about a standard normal, however narrow it
    is. The couplings, whose splines act on [-5, 5] only, then learn its shape.
    """

    low: Tensor
    high: Tensor
    periodic: Tensor

    def __init__(
        self,
        embedding: nn.Module,
        conditioner: nn.Module,
        support: Support,
        couplings: list[Coupling],
    ) -> None:
        super().__init__()
        self.embedding, self.conditioner = embedding, conditioner
        self.couplings = nn.ModuleList(couplings)
        low, high = support.get_standard_bounds()
        for name, values in {"low": low, "high": high, "periodic": support.periodic}.items():
            self.register_buffer(name, values.clone())
        self.has_angles = bool(support.periodic.any())

    def forward(self, x: Tensor) -> Tensor:
        """Return the flattened `Context` of each row."""
        return self.conditioner(self.embedding(x))

    def copy_as_float64(self) -> Self:
        """Return a float64 copy. The embedding stays float32, since it may be the user's module."""
        flow = deepcopy(self).double()
        flow.embedding.float()
        return flow

    def build_transform(self, contexts: Tensor) -> ComposedTransform:
        """Build the map from standard parameters (n, draws, parameters) to the base normal."""
        context = Context.unpack(contexts, len(self.low))
        log_scale = context.log_scale / (1 + context.log_scale.abs() / _LOG_SCALE_LIMIT)
        return ComposedTransform(
            *[CircularShiftTransform(_compute_mean_direction(context), self.periodic)]
            if self.has_angles
            else [],
            TruncatedNormalTransform(context.loc, log_scale.exp(), self.low, self.high),
            ShearTransform(context.shear[:, 0].unflatten(1, (len(self.low), -1))),
            *(coupling(context.summary) for coupling in self.couplings),
        )

    def compute_log_density(self, contexts: Tensor, standard: Tensor) -> Tensor:
        z, log_determinant = self.build_transform(contexts).call_and_ladj(standard)
        return log_determinant - (z.double().square() + math.log(math.tau)).sum(-1) / 2

    def compute_direction_loss(self, contexts: Tensor, standard: Tensor) -> Tensor:
        """Return the squared error of the predicted cosines and sines, which set the branch cut."""
        context = Context.unpack(contexts, len(self.low))
        error = (context.cos - standard.cos()).square() + (context.sin - standard.sin()).square()
        return (error * self.periodic).sum(-1)


def _compute_mean_direction(context: Context) -> Tensor:
    """Return the mean direction, shrunk to zero where it is undefined, as for opposite modes."""
    circular_variance = (1 - context.cos.square() - context.sin.square()).clamp(min=0).detach()
    return torch.atan2(
        context.sin, context.cos + _ZERO_DIRECTION_PRIOR * circular_variance
    ).double()


class ConstantConditioner(nn.Module):
    """A single learned context, independent of the input."""

    n_summary = 1

    def __init__(self, n_parameters: int) -> None:
        super().__init__()
        self.context = nn.Parameter(torch.zeros(1, sum(Context.get_sizes(n_parameters)) + 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.context


class RidgeBaseline(nn.Module):
    """Ridge regression, on the first features, of the parameters or their cosines and sines.

    The network predicts a correction in units of ``residual_std``, so training starts from the
    accuracy of a linear model.
    """

    slope: Tensor
    intercept: Tensor
    residual_std: Tensor

    def __init__(self, n_features: int, n_parameters: int) -> None:
        super().__init__()
        n_inputs, n_outputs = min(n_features, _MAX_BASELINE_FEATURES), 3 * n_parameters
        self.register_buffer("slope", torch.zeros(n_inputs, n_outputs))
        self.register_buffer("intercept", torch.zeros(n_outputs))
        self.register_buffer("residual_std", torch.ones(n_outputs))

    def fit_statistics(self, x: Tensor, standard: Tensor, periodic: Tensor) -> None:
        targets = standard * ~periodic, standard.cos() * periodic, standard.sin() * periodic
        ridge = RidgeCV([1e-2, 1, 1e2, 1e4], alpha_per_target=True)
        # With more features, the training residuals would underestimate the error on new rows.
        n_used = min(len(self.slope), max(1, len(x) // _MIN_ROWS_PER_FEATURE))
        ridge.fit(x[:, :n_used].numpy(), torch.hstack(targets).numpy())
        self.slope[:n_used] = torch.tensor(ridge.coef_).T
        self.intercept[:] = torch.tensor(ridge.intercept_)
        errors = torch.tensor(-ridge.best_score_).sqrt().clamp(_MIN_RESIDUAL_STD, 1).view(3, -1)
        errors[0] = torch.where(periodic, errors[1].hypot(errors[2]), errors[0])
        self.residual_std[:] = errors.flatten()

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.intercept, x[:, : len(self.slope)], self.slope)


class GatedBlock(nn.Module):
    """A gated residual block. Its products can represent variances and changes of frame."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand, self.mix = nn.Linear(width, 2 * width), nn.Linear(width, width)

    def forward(self, h: Tensor) -> Tensor:
        gate, value = self.expand(layer_norm(h, h.shape[1:])).chunk(2, dim=1)
        return h + self.mix(gate.relu() * value)


class Conditioner(nn.Module):
    """Computes an observation's flattened `Context` from its features."""

    def __init__(self, n_features: int, baseline: RidgeBaseline, width: int) -> None:
        super().__init__()
        n_outputs = len(baseline.intercept)
        self.n_parameters, self.n_summary = n_outputs // 3, width // 2
        self.baseline, self.gain = baseline, min(1, _MAX_UNSCALED_FEATURES / n_features) ** 0.5
        self.trunk = nn.Sequential(
            nn.Linear(n_features, width), *(GatedBlock(width) for _ in range(_N_GATED_BLOCKS))
        )
        self.shortcut = nn.Parameter(torch.zeros(n_features, n_outputs))
        self.correction = zero_linear(width, n_outputs)
        self.log_scale = zero_linear(width, self.n_parameters)
        self.shear = zero_linear(width, self.n_parameters**2)
        self.summary = nn.Linear(width, self.n_summary)

    def forward(self, x: Tensor) -> Tensor:
        x, residual_std = x.to(self.shortcut), self.baseline.residual_std
        scaled = self.gain * x
        h = self.trunk(scaled)
        location = self.baseline(x) + residual_std * torch.addmm(
            self.correction(h), scaled, self.shortcut
        )
        log_scale = self.log_scale(h) + residual_std[: self.n_parameters].log()
        return torch.hstack(
            [location, log_scale, self.shear(h) / self.n_parameters, self.summary(h)]
        )


def map_from_base(flow: Flow, support: Support, contexts: Tensor, z: Tensor) -> Tensor:
    """Map base points ``z`` (contexts, draws, parameters) to the user's units."""
    return support.inverse(flow.build_transform(contexts).inv(z.to(contexts)))


def map_to_base(flow: Flow, support: Support, contexts: Tensor, theta: Tensor) -> Tensor:
    """Map ``theta`` (contexts, draws, parameters), in the user's units, to the base normal."""
    return flow.build_transform(contexts)(support(theta)[0])


def compute_log_density(flow: Flow, support: Support, contexts: Tensor, theta: Tensor) -> Tensor:
    """Return the log density of ``theta`` in the user's units: -inf outside the support."""
    standard, log_determinant = support(theta)
    values = flow.compute_log_density(contexts, standard) + log_determinant
    return torch.where(support.contains(theta).all(-1), values, -torch.inf)
