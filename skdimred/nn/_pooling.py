"""Soft pooling and edge detection, from which the descriptors are built."""

import math
from collections.abc import Iterator
from functools import lru_cache, reduce

import torch
import torch.nn.functional as F
from torch import Tensor


def pool_bins(x: Tensor, n_bins: int, dim: int = -1) -> Tensor:
    """Average the last axis of ``x``, or the one before it, down to ``n_bins`` equal bins."""
    weights = _build_linear_bins(x.shape[dim], n_bins, x.device)
    if dim == -2:
        return weights.T @ x
    # This is x @ weights, but BLAS is several times faster if the output is wide rather than tall.
    return (weights.T @ x.flatten(0, -2).T).unflatten(1, x.shape[:-1]).movedim(0, -1)


def pool_log_bins(spectrum: Tensor, n_bins: int, *, total: bool = False) -> Tensor:
    """Average (sum, if ``total``) the last axis of ``spectrum`` in ``n_bins`` log-spaced bins."""
    return spectrum @ _build_log_bins(spectrum.shape[-1], n_bins, total, spectrum.device)


@lru_cache(maxsize=32)
def _build_linear_bins(size: int, n_bins: int, device: torch.device) -> Tensor:
    positions = (torch.arange(size, dtype=torch.float32, device=device) + 0.5) / size
    return _normalize_weights(_compute_log_weights(positions, n_bins), 0)


@lru_cache(maxsize=32)
def _build_log_bins(size: int, n_bins: int, total: bool, device: torch.device) -> Tensor:
    frequencies = torch.arange(1, size + 1, dtype=torch.float32, device=device)
    return _normalize_weights(
        _compute_log_weights(frequencies.log() / math.log(size + 1), n_bins), 1 if total else 0
    )


def _normalize_weights(log_weights: Tensor, dim: int) -> Tensor:
    # Flush the tails to zero: subnormal numbers slow a matrix product tenfold.
    return F.threshold(log_weights.softmax(dim), 1e-20, 0)


def _compute_log_weights(positions: Tensor, n_bins: int) -> Tensor:
    """Return the log weight of each position in each of ``n_bins`` Gaussian bins of [0, 1]."""
    n_bins = min(n_bins, len(positions))
    centers = torch.arange(n_bins, dtype=positions.dtype, device=positions.device) + 0.5
    return -2 * (positions[:, None] * n_bins - centers).square()


def downsample_images(images: Tensor, max_size: int) -> Tensor:
    """Average blocks of pixels until neither side is longer than ``max_size``."""
    block_height, block_width = (math.ceil(side / max_size) for side in images.shape[2:])
    if images.shape[2] % block_height or images.shape[3] % block_width:
        return F.avg_pool2d(images, (block_height, block_width), ceil_mode=True)
    # If the blocks divide the image, adding slices is several times as fast as avg_pool2d.
    strips = reduce(torch.add, images.unflatten(2, (-1, block_height)).unbind(3))
    return reduce(torch.add, strips.unflatten(3, (-1, block_width)).unbind(4)) / (
        block_height * block_width
    )


def compute_median_and_std(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the median and scaled MAD of (n, channels, values), with shape (n, channels, 1, 1)."""
    median = values.median(2, keepdim=True).values
    deviation = (values - median).abs().median(2, keepdim=True).values
    return median[..., None], 1.4826 * deviation[..., None]


def iter_oriented_edges(images: Tensor) -> Iterator[Tensor]:
    """Split each pixel's gradient between its nearest axis and its nearest diagonal: four maps.

    The maps are yielded lazily, so that each is pooled while it is in the CPU cache.
    """
    dx, dy = _compute_gradient(images)
    diagonal = (dx + dy).abs_().sub_((dx - dy).abs_()).div_(math.sqrt(2))
    for difference in dx.abs_().sub_(dy.abs_()), diagonal:
        yield difference.relu()
        yield difference.neg_().relu_()


def iter_directed_edges(images: Tensor) -> Iterator[Tensor]:
    """As `iter_oriented_edges`, but with a map for each of the eight directions."""
    dx, dy = _compute_gradient(images)
    dx_abs, dy_abs = dx.abs(), dy.abs()
    for right, below, left in (dx, dy, -dx), (-dx, -dy, dx):
        yield (right - dy_abs).relu_()
        yield (below - dx_abs).relu_()
        yield torch.minimum(right, below).relu_().mul_(math.sqrt(2))
        yield torch.minimum(left, below).relu_().mul_(math.sqrt(2))


def _compute_gradient(images: Tensor) -> tuple[Tensor, Tensor]:
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    return dx, padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def normalize_hellinger(energy: Tensor) -> Tensor:
    """Map each row of ``energy`` to a unit vector, so that distances are Hellinger distances."""
    return F.normalize(energy.flatten(1).sqrt(), eps=1e-4)
