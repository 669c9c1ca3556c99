"""The networks that are trained."""

from contextlib import nullcontext
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._torch.threads import run_in_thread_pool

_WIDTH = 128
_CHUNK_SIZE = 1024
_RIDGE = 0.03
_SHARPNESS = 2.0
_DISPLACEMENT_SLOPE = 3
_MAX_INPUT_RMS = 3
_SMOOTHING = 0.01


class ResidualMLP(nn.Module):
    """A linear map plus a two-layer correction, so that it stays sensible far from its data."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias=False)
        self.correction = nn.Sequential(
            nn.Linear(in_features, _WIDTH),
            nn.ReLU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.ReLU(),
            nn.Linear(_WIDTH, out_features),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x) + self.correction(x)

    @torch.no_grad()
    def regress(self, x: Tensor, target: Tensor, n_threads: int = 1) -> None:
        """Set the last layers by ridge regression from ``x`` to ``target``."""
        weights = [weight for _, weight in self._get_last_layers(x[:1])]
        widths = [*(weight.shape[1] for weight in weights), 1]

        @torch.no_grad()
        def compute_moments(rows: Tensor) -> Tensor:
            inputs = [part for part, _ in self._get_last_layers(x[rows])]
            columns = torch.cat([*inputs, x.new_ones(len(rows), 1), target[rows]], dim=1)
            return columns[:, : sum(widths)].T @ columns

        chunks = torch.arange(len(x), device=x.device).split(_CHUNK_SIZE)
        moments = reduce(torch.add, run_in_thread_pool(compute_moments, chunks, n_threads))
        gram, products = moments.double().tensor_split([sum(widths)], dim=1)
        # The penalty is relative to each input's mean square, since their scales differ widely.
        for part in gram.diagonal().split(widths):
            part += _RIDGE * part.mean().clamp(min=1e-6 * len(x))
        *parts, bias = torch.linalg.solve(gram, products).T.split(widths, dim=1)
        for weight, part in zip(weights, parts, strict=True):
            weight.copy_(part)
        self.correction.get_parameter("4.bias").copy_(bias[:, 0])

    def _get_last_layers(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return the input and the weight of each layer that adds to the output."""
        return [
            (x, self.linear.weight),
            (self.correction[:-1](x), self.correction.get_parameter("4.weight")),
        ]


class PrototypeMLP(ResidualMLP):
    """A `ResidualMLP` plus an inverse-distance interpolation between trained prototype outputs.

    The interpolation gives a new row the output of the training rows near it. A row that is
    far from all of them is displaced instead, so that it does not pass for one. Neither happens
    until `set_prototypes` is called.
    """

    prototypes: Tensor
    #: For each prototype, the log squared distance beyond which a row is unlike the training rows.
    log_radii: Tensor
    #: The power of the squared distance to which a prototype's weight is inversely proportional.
    exponent: Tensor

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        self.register_buffer("prototypes", torch.zeros(0, in_features))
        self.register_buffer("log_radii", torch.zeros(0))
        self.register_buffer("exponent", torch.tensor(1.0))
        self.prototype_outputs = nn.Parameter(torch.zeros(out_features, 0))

    def set_prototypes(self, prototypes: Tensor, x: Tensor, n_threads: int = 1) -> None:
        """Interpolate between ``prototypes``, so that a few of them matter to a row of ``x``."""
        self._allocate_prototypes(prototypes)
        if len(prototypes) < 4:
            return
        nearest = run_in_thread_pool(
            lambda rows: self._compute_log_distances(rows).topk(4, largest=False),
            x.split(_CHUNK_SIZE),
            n_threads,
        )
        logs, indices = (torch.cat(parts) for parts in zip(*nearest, strict=True))
        self.exponent = _SHARPNESS / (logs[:, 3] - logs[:, 1]).median().clamp(min=0.02)
        # A row helped to place its nearest prototype, so the second nearest stands for a new row's.
        median, upper = logs[:, 1].quantile(logs.new_tensor([0.5, 0.9]))
        self.log_radii.fill_(upper + (upper - median) / 2)
        self.log_radii.scatter_reduce_(0, indices[:, 0], logs[:, 0], "amax")

    def forward(self, x: Tensor) -> Tensor:
        if not len(self.prototypes):
            return super().forward(x)
        logs = self._compute_log_distances(x)
        interpolation = F.linear(self._compute_weights(logs), self.prototype_outputs)
        z = super().forward(_limit_norms(x)) + interpolation
        if self.training:  # Training rows are within the radii.
            return z
        excess = (logs - self.log_radii).amin(1, keepdim=True)
        # The leading inputs give the direction, which keeps rows of one unseen class together.
        direction = F.normalize(F.pad(x, (0, z.shape[1] - x.shape[1])))
        return (
            z + (_DISPLACEMENT_SLOPE * excess).clamp(0, 1) * z.norm(dim=1, keepdim=True) * direction
        )

    def _allocate_prototypes(self, prototypes: Tensor) -> None:
        self.prototypes, self.log_radii = prototypes, prototypes.new_full((len(prototypes),), 50)
        outputs = prototypes.new_zeros(self.linear.out_features, len(prototypes))
        self.prototype_outputs = nn.Parameter(outputs)

    def _compute_log_distances(self, x: Tensor) -> Tensor:
        norms = x.square().sum(1, keepdim=True) + (self.prototypes.square().sum(1) + _SMOOTHING)
        return torch.addmm(norms, x, self.prototypes.T, alpha=-2).clamp(min=_SMOOTHING / 2).log()

    def _compute_weights(self, log_distances: Tensor) -> Tensor:
        # Subnormal weights would slow the next product tenfold.
        return F.threshold((-self.exponent * log_distances).softmax(1), 1e-12, 0)

    def _get_last_layers(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        weights = self._compute_weights(self._compute_log_distances(x))
        return [*super()._get_last_layers(_limit_norms(x)), (weights, self.prototype_outputs)]

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        # An optimiser may hold the parameter, so it is replaced only if its shape is wrong.
        if (saved := state_dict[f"{prefix}prototypes"]).shape != self.prototypes.shape:
            self._allocate_prototypes(torch.empty_like(saved))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _limit_norms(x: Tensor) -> Tensor:
    """Shorten distant rows, whose output would otherwise swing widely at each training step."""
    return x.renorm(2, 0, _MAX_INPUT_RMS * x.shape[1] ** 0.5)


class MixedPrecision(nn.Module):
    """Run a module on channels-last images and, while it trains, in bfloat16 if that is native.

    The output is flat and float32. Evaluation is in float32 throughout.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.channels_last = True

    def forward(self, x: Tensor) -> Tensor:
        if self.channels_last and x.ndim == 4:
            x = x.contiguous(memory_format=torch.channels_last)
        half = self.training and has_bfloat16(x.device)
        with torch.autocast(x.device.type, torch.bfloat16) if half else nullcontext():
            return self.module(x).flatten(1).float()


class Embedder(nn.Module):
    """An encoder whose output has unit length if ``spherical``, with an optional decoder."""

    def __init__(self, encoder: nn.Module, *, spherical: bool, decoder: nn.Module | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.spherical = spherical

    def forward(self, x: Tensor) -> Tensor:
        z = self.encoder(x)
        if not self.spherical:
            return z
        length = z.norm(dim=1, keepdim=True)
        # Adding 0 * length turns an overflow into NaN, which is noticed, rather than into zeros.
        return z / (length + (0 * length.detach() + 1e-12))


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
