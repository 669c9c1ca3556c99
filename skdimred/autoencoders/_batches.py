"""The batches of corrupted examples that the networks are trained on."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .._torch.inference import map_rows
from .._training import Batch, Batches
from ._data import AUTO_NOISE_STD, TrainingSet
from ._imputation import GapBank
from ._networks import LinearFilter
from ._subspace import Subspace

_MAX_REGRESSION_ROWS = 16_384
_MAX_EXTRA_FEATURES = 64
_MIN_CORRELATION_ROWS, _MAX_CORRELATION_ROWS = 50, 8192
_CHUNK_SIZE = 256
_STEPS_PER_GAP_GROUP = 8
_MIN_VALIDATION_ROWS, _MAX_VALIDATION_ROWS = 128, 1024


class Examples(NamedTuple):
    """The input coordinates of rows at each stage of corruption, and their target coordinates."""

    #: Before the Gaussian noise. This is the imputer's target.
    signal: Tensor
    observed: Tensor
    #: ``observed``, plus the training noise of ``noise="auto"``.
    inputs: Tensor
    targets: Tensor


class ExampleSampler:
    """Draws rows with new noise each time.

    Projected Gaussian noise is Gaussian, so it is drawn in the subspace, and the cost of a step is
    independent of the row length. ``auto_noise`` adds noise that real observations do not have.
    """

    def __init__(
        self,
        data: TrainingSet,
        inputs: Subspace,
        outputs: Subspace,
        n_threads: int,
        *,
        auto_noise: bool,
    ) -> None:
        self.data, self.space, self.outputs = data, inputs, outputs
        self.train_indices = torch.from_numpy(data.train_indices)
        self.signal = map_rows(inputs, data.X, n_threads=n_threads)
        self.targets = map_rows(outputs, data.targets, n_threads=n_threads)
        noise_std = data.noise.flat_std
        self.noise = self._factor_noise(noise_std) if noise_std.any() else None
        self.auto_noise = self._factor_noise(AUTO_NOISE_STD * outputs.scale) if auto_noise else None
        self.interference = None
        if data.y is not None and data.is_subtractable and data.noise.function is None:
            interference = self.signal - map_rows(inputs, data.y, n_threads=n_threads)
            if _are_uncorrelated(interference, self.targets):
                self.interference = interference

    def draw_batch(self, size: int) -> Examples:
        """Draw training rows, each with another row's interference if that is independent."""
        indices = self.train_indices[torch.randint(len(self.train_indices), (2, size))]
        return self._corrupt_rows(*indices)

    def draw_validation_examples(self) -> list[Examples]:
        """Draw held-out rows, each with its own interference, in batches."""
        held_out = torch.from_numpy(self.data.held_out_indices)
        indices = held_out[torch.randperm(len(held_out))[:_MAX_VALIDATION_ROWS]]
        n_batches = math.ceil(len(indices) / _MIN_VALIDATION_ROWS)
        indices = indices.repeat(math.ceil(_MIN_VALIDATION_ROWS / len(indices)))
        return [self._corrupt_rows(batch, batch) for batch in indices.tensor_split(n_batches)]

    def draw_regression_set(self) -> tuple[Tensor, Tensor]:
        """Draw inputs and targets without duplicates, which would bias cross-validation."""
        if self.data.noise or self.auto_noise is not None or self.interference is not None:
            n_chunks = min(self.space.n_axes, _MAX_REGRESSION_ROWS // _CHUNK_SIZE)
            chunks = [self.draw_batch(_CHUNK_SIZE) for _ in range(n_chunks)]
        else:
            order = torch.randperm(len(self.train_indices))
            indices = self.train_indices[order[:_MAX_REGRESSION_ROWS]]
            chunks = [self._corrupt_rows(indices, indices)] * (3 if len(indices) < 3 else 1)
        return torch.cat([c.inputs for c in chunks]), torch.cat([c.targets for c in chunks])

    def _corrupt_rows(self, indices: Tensor, interference_indices: Tensor) -> Examples:
        if self.data.noise.function is None:
            signal = self.signal[indices]
        else:
            signal = self.space(self.data.draw_observations(indices.numpy()))
        if self.interference is not None:
            signal += self.interference[interference_indices] - self.interference[indices]
        observed = _add_noise(signal, self.noise)
        inputs = _add_noise(observed, self.auto_noise)
        return Examples(signal, observed, inputs, self.targets[indices])

    def _factor_noise(self, std: Tensor) -> Tensor:
        """Return the matrix that maps standard normals to the coordinates of noise of ``std``."""
        loadings = self.space.components * (std / self.space.scale)[:, None]
        return torch.linalg.qr(loadings, "r").R.float()


@dataclass
class BatchSource:
    """Converts examples to batches, with gaps of up to ``max_gap_fraction`` unless that is 0."""

    sampler: ExampleSampler
    linear_filter: LinearFilter
    max_gap_fraction: float

    def build_training_batches(self, batch_size: int, n_batches: int, n_steps: int) -> Batches:
        """Build epochs of ``n_batches``, for a fit of ``n_steps`` in all."""
        bank = self._build_gap_bank(n_groups=math.ceil(n_steps / _STEPS_PER_GAP_GROUP))

        def draw_batch() -> Batch:
            examples = self.sampler.draw_batch(batch_size)
            return self._make_batch(examples, bank, int(torch.randint(2**31, ())))

        return Batches.from_sampler(draw_batch, n_batches)

    def build_validation_batches(self) -> Batches:
        """Draw the batches once, so that epochs are compared in the same noise and gaps."""
        examples = self.sampler.draw_validation_examples()
        bank = self._build_gap_bank(n_groups=len(examples))
        batches = [self._make_batch(batch, bank, index) for index, batch in enumerate(examples)]
        return Batches(lambda: iter(batches), len(batches))

    def _build_gap_bank(self, n_groups: int) -> GapBank | None:
        if not self.max_gap_fraction:
            return None
        shape = self.sampler.data.X.shape[1:]
        return GapBank(self.sampler.space, shape, self.max_gap_fraction, n_groups)

    def _make_batch(self, examples: Examples, bank: GapBank | None, index: int) -> Batch:
        gaps = bank.mask_batch(examples.observed, examples.signal, index) if bank else {}
        return self.linear_filter(examples.inputs), {"targets": examples.targets} | gaps


def fit_linear_filter(sampler: ExampleSampler, *, keep_inputs: bool) -> LinearFilter:
    """Regress targets on inputs. If ``keep_inputs``, the encoder sees every input coordinate."""
    inputs, outputs = sampler.space, sampler.outputs
    n_extra = 0 if sampler.data.has_white_noise else min(inputs.n_axes, _MAX_EXTRA_FEATURES)
    n_features = outputs.n_axes + (inputs.n_axes if keep_inputs else n_extra)
    linear_filter = LinearFilter(inputs.n_axes, n_features, outputs.n_axes)
    linear_filter.fit(*sampler.draw_regression_set(), inputs.axis_scale, outputs.axis_scale)
    return linear_filter


def _add_noise(coordinates: Tensor, factor: Tensor | None) -> Tensor:
    return coordinates if factor is None else coordinates + torch.randn_like(coordinates) @ factor


def _are_uncorrelated(a: Tensor, b: Tensor) -> bool:
    """Test the rank correlations of the leading coordinates, their magnitudes and the norms."""

    def compute_ranks(x: Tensor) -> Tensor:
        x = x[:_MAX_CORRELATION_ROWS] - x[:_MAX_CORRELATION_ROWS].mean(0)
        features = torch.cat([x[:, :16], x[:, :16].abs(), x.norm(dim=1, keepdim=True)], dim=1)
        ranks = features.argsort(0).argsort(0).float()
        return (ranks - ranks.mean(0)) / ranks.std(0)

    if len(a) < _MIN_CORRELATION_ROWS:  # The test has almost no power.
        return False
    a, b = compute_ranks(a), compute_ranks(b)
    return bool((a.T @ b).abs().max() < 4.5 * math.sqrt(len(a)))
