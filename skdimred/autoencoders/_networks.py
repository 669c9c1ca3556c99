"""The ridge filter, and the networks that start as linear maps and learn a correction."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn

from ..nn import GatedFilter, zero_linear
from ..nn._shape_inference import infer_output_width


class LinearFilter(nn.Module):
    """Maps an observation's coordinates to the encoder's input.

    That is the ridge estimate of the target's coordinates, followed by the observation's own
    leading coordinates for the nonlinear correction; each divided by its `Subspace.axis_scale`.
    """

    weight: Tensor
    bias: Tensor
    #: The estimate's mean squared error on each axis of the target.
    errors: Tensor

    def __init__(self, n_inputs: int, n_features: int, n_outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(n_inputs, n_features))
        self.register_buffer("bias", torch.zeros(n_features))
        self.register_buffer("errors", torch.zeros(n_outputs))

    def fit(self, x: Tensor, y: Tensor, x_scale: Tensor, y_scale: Tensor) -> None:
        """Regress the coordinates ``y`` on ``x``, whose subspaces have these axis scales."""
        n_outputs, n_extra = y.shape[1], len(self.bias) - y.shape[1]
        ridge = RidgeCV(len(x) * np.logspace(-9, 1, 6), alpha_per_target=True)
        ridge.fit((x.double() / x_scale).numpy(), y.double().numpy())
        weight = torch.tensor(ridge.coef_).view(n_outputs, -1).T / y_scale
        self.weight[:] = torch.cat([weight, torch.eye(len(weight), n_extra)], 1) / x_scale[:, None]
        self.bias[:n_outputs] = torch.tensor(ridge.intercept_) / y_scale
        self.errors[:] = -torch.tensor(ridge.best_score_)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class ResidualMap(nn.Module):
    """An encoder or decoder: its leading inputs times ``gains``, plus a scaled ``correction``."""

    correction_scale: Tensor

    def __init__(self, gains: Tensor, correction: nn.Module, correction_scale: float) -> None:
        super().__init__()
        self.gains = nn.Parameter(gains.clone())
        self.correction = correction
        self.register_buffer("correction_scale", torch.tensor(correction_scale))

    def forward(self, x: Tensor) -> Tensor:
        correction = self.correction_scale * self.correction(x)
        linear = x[..., : len(self.gains)] * self.gains
        return correction + F.pad(linear, (0, correction.shape[-1] - len(self.gains)))


class Autoencoder(nn.Module):
    """An encoder, a decoder and, if gaps are learned, an imputer."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, imputer: nn.Module | None) -> None:
        super().__init__()
        self.encoder, self.decoder, self.imputer = encoder, decoder, imputer

    def forward(self, features: Tensor) -> Tensor:
        return self.encoder(features)

    def encode(self, features: Tensor) -> Tensor:
        """Return the deterministic latent vector of each row."""
        return self(features)


class EncoderAdapter(nn.Module):
    """Applies a copy of the user's module to the samples ``features[:, -len(basis):] @ basis``."""

    basis: Tensor

    def __init__(self, module: nn.Module, basis: Tensor, out_features: int) -> None:
        super().__init__()
        self.register_buffer("basis", basis)
        self.module = deepcopy(module).to("cpu", torch.float32).eval()
        width = infer_output_width(self.module, basis.shape[1:], "encoder")
        self.head = zero_linear(width, out_features)

    def forward(self, features: Tensor) -> Tensor:
        samples = torch.tensordot(features[:, -len(self.basis) :], self.basis, 1)
        return self.head(self.module(samples).flatten(1))


def build_correction(in_features: int, out_features: int, hidden_sizes: Sequence[int]) -> nn.Module:
    """Build a network whose output starts at zero. It is linear if ``hidden_sizes`` is empty."""
    if not len(hidden_sizes):
        return zero_linear(in_features, out_features)
    return GatedFilter(in_features, out_features, hidden_sizes)
