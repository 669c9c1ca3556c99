"""The training set: its held-out rows, its noise and its subspaces."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.constants import golden_ratio
from torch import Tensor

from .._torch.inference import read_rows, sample_row_indices
from .._torch.noise import Noise
from ._subspace import (
    MAX_AXES,
    Subspace,
    choose_axis_count,
    compute_principal_axes,
    find_significant_axes,
)

#: The standard deviation for ``noise="auto"``, relative to the scale of the targets.
AUTO_NOISE_STD = 0.25

_MAX_SUBSAMPLE_ROWS, _MAX_SUBSAMPLE_VALUES = 8192, 2**26
_MAX_PAIR_VALUES = 2**22
_MAX_INTERFERENCE_AXES = 128


@dataclass
class TrainingSet:
    """Rows of ``X`` that are observed through ``noise``, with targets ``y`` or else ``X``."""

    X: NDArray
    y: NDArray | None
    noise: Noise

    def __post_init__(self) -> None:
        n_rows = len(self.X)
        # A threshold at a false-alarm rate of 1% needs 100 rows.
        n_held_out = min(max(n_rows // 10, min(n_rows // 5, 100), 1), 2000)
        # Evenly spaced and unseeded, so that a warm start on added rows holds out no trained row.
        order = np.argsort(np.arange(n_rows) * golden_ratio % 1)
        self.held_out_indices, self.train_indices = map(np.sort, np.split(order, [n_held_out]))

    @property
    def targets(self) -> NDArray:
        return self.X if self.y is None else self.y

    @property
    def is_subtractable(self) -> bool:
        """Whether a target has the shape of an observation, and so can be subtracted from it."""
        return self.targets.shape == self.X.shape

    @property
    def has_white_noise(self) -> bool:
        """Whether an observation is its target plus independent Gaussian noise, or plus none."""
        return self.y is None and self.noise.function is None

    @property
    def has_known_noise(self) -> bool:
        """Whether an observation is its target plus independent Gaussian noise that is not zero."""
        return self.has_white_noise and bool(self.noise)

    @property
    def is_corrupted(self) -> bool:
        """Whether ``y`` or ``noise`` makes an observation differ from its target."""
        return self.y is not None or bool(self.noise)

    def subsample_indices(self, indices: NDArray, max_rows: int = _MAX_SUBSAMPLE_ROWS) -> NDArray:
        """Return up to ``max_rows`` of ``indices``, repeated if they are few and there is noise."""
        n_values = max(math.prod(array.shape[1:]) for array in (self.X, self.targets))
        max_rows = min(max_rows, _MAX_SUBSAMPLE_VALUES // n_values)
        if self.noise and 2 * len(indices) <= max_rows:
            return indices.repeat(min(max_rows // len(indices), 20))
        return indices[sample_row_indices(len(indices), max_rows)]

    def read_subsample(self, indices: NDArray) -> Tensor:
        """Return the rows of ``X`` at a subsample of ``indices``, once each and without noise."""
        return read_rows(self.X, np.unique(self.subsample_indices(indices)))

    def draw_observations(self, indices: NDArray) -> Tensor:
        """Return the rows at ``indices``, with newly drawn noise."""
        clean = read_rows(self.X, indices)
        return self.noise(clean.double()) if self.noise else clean

    def draw_pairs(self, indices: NDArray, max_rows: int = 2000) -> tuple[Tensor, Tensor]:
        """Return flat float64 observations and targets for a subsample of ``indices``."""
        max_rows = min(max(_MAX_PAIR_VALUES // math.prod(self.X.shape[1:]), 128), max_rows)
        indices = self.subsample_indices(indices, max_rows)
        pairs = self.draw_observations(indices), read_rows(self.targets, indices)
        return pairs[0].double().flatten(1), pairs[1].double().flatten(1)

    def fit_subspaces(self, standardize: bool | str, min_axes: int) -> tuple[Subspace, Subspace]:
        """Return the subspaces of the observations and of the targets."""
        indices = self.subsample_indices(self.train_indices)
        unique = np.unique(indices)
        outputs = self._fit_outputs(unique, standardize, min_axes)
        inputs = self._fit_inputs(unique if self.has_white_noise else indices, standardize, outputs)
        indices = self.subsample_indices(self.held_out_indices, 512)
        inputs.fit_residual_variance(self.draw_observations(indices))
        outputs.fit_residual_variance(read_rows(self.targets, indices))
        return inputs, outputs

    def _fit_outputs(self, indices: NDArray, standardize: bool | str, min_axes: int) -> Subspace:
        targets = read_rows(self.targets, indices)
        space = Subspace(targets[0].numel())
        zeros = torch.zeros_like(space.scale)
        noise_std = self.noise.flat_std if self.y is None else zeros
        space.fit_scale(targets, standardize, noise_std)
        scaled = space.scale_rows(targets)
        axes, variances = compute_principal_axes(scaled, max(MAX_AXES, min_axes))
        n_axes = choose_axis_count(variances, (noise_std / space.scale).square().mean().item())
        space.fit_components(axes[:, : max(n_axes, min_axes)], scaled, zeros)
        return space

    def _fit_inputs(self, indices: NDArray, standardize: bool | str, outputs: Subspace) -> Subspace:
        observed = self.noise.apply_function(read_rows(self.X, indices))
        space = Subspace(observed[0].numel())
        if self.has_white_noise:
            # After whitening the noise, the coordinates on the targets' axes are sufficient.
            space.mean, space.scale = outputs.mean, self.noise.flat_std.maximum(outputs.scale / 100)
        else:
            space.fit_scale(observed, standardize, self.noise.flat_std)
        scaled = space.scale_rows(observed)
        if self.is_subtractable:
            axes = outputs.components * (outputs.scale / space.scale)[:, None]
            axes = torch.linalg.qr(axes).Q.float()
            if not self.has_white_noise and (n_remaining := len(axes) - axes.shape[1]):
                residuals = scaled - scaled @ axes @ axes.T
                extra_axes = find_significant_axes(residuals, n_remaining, _MAX_INTERFERENCE_AXES)
                axes = torch.cat([axes, extra_axes], 1)
        else:
            axes, variances = compute_principal_axes(scaled, MAX_AXES)
            axes = axes[:, : choose_axis_count(variances, 0.0)]
        space.fit_components(axes, scaled, self.noise.flat_std)
        return space
