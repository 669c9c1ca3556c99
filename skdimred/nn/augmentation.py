"""Random transformations that preserve the class of a sample."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_N_KNOTS = 6


@dataclass(frozen=True)
class Warp:
    """Shift and stretch each image at random, and all of its channels alike.

    Parameters
    ----------
    shift, stretch : (float, float)
        The largest change along height and along width, as a fraction of that side.
    """

    shift: tuple[float, float]
    stretch: tuple[float, float]

    def __call__(self, images: Tensor) -> Tensor:
        # Nearest-neighbour sampling: interpolation would reduce the variance of the noise.
        for dim, shift, stretch in zip((2, 3), self.shift, self.stretch, strict=True):
            sources = _sample_source_indices(images, images.shape[dim], shift, stretch)
            sources = sources[:, None, :, None] if dim == 2 else sources[:, None, None]
            images = images.gather(dim, sources.expand_as(images))
        return images


@dataclass(frozen=True)
class Distortion:
    """Warp, rescale, mask and add noise to each series or image, independently at random.

    A time axis is the last one. The first three parameters are fractions of an axis's length.

    Parameters
    ----------
    shift, stretch : (float, float)
        The largest change along height and along width. Series use the second value.
    jitter : float
        The standard deviation of a smooth displacement along width.
    gain : float
        The largest logarithm of the factor by which the amplitude changes.
    offset : float
        The standard deviation of a smooth baseline: along time for series, and along height for
        images. It is a multiple of the channel's standard deviation over the batch.
    noise : float
        The largest standard deviation of white noise, in the same unit.
    mask : float
        The largest fraction of the width that is replaced by the baseline.
    """

    shift: tuple[float, float] = (0.03, 0.1)
    stretch: tuple[float, float] = (0.1, 0.2)
    jitter: float = 0.02
    gain: float = 0.3
    offset: float = 0.3
    noise: float = 0.4
    mask: float = 0.2

    def __call__(self, samples: Tensor) -> Tensor:
        is_series = samples.ndim == 3
        x = samples[:, :, None] if is_series else samples
        n_rows, n_channels, height, width = x.shape
        std = x[:: 1 + n_rows // 32].std((0, 2, 3), correction=0, keepdim=True)
        x = self._warp(x)
        if is_series:
            baseline = x.mean(3, keepdim=True)
            offsets = _sample_curves(x, n_channels, width)[:, :, None]
        else:
            baseline = x.amin((2, 3), keepdim=True)
            offsets = _sample_curves(x, 1, height)[..., None]
        gain, center, mask, noise = torch.rand(4, n_rows, 1, 1, 1, device=x.device)
        is_kept = (torch.linspace(0, 1, width, device=x.device) - center).abs()
        is_kept = is_kept >= mask * (self.mask / 2)
        x = x.sub_(baseline).mul_(is_kept * (self.gain * (2 * gain - 1)).exp())
        x = x.add_(baseline + self.offset * std * offsets)
        return x.addcmul_(torch.randn_like(x), self.noise * noise * std).view_as(samples)

    def _warp(self, x: Tensor) -> Tensor:
        axes = []
        for size, shift, stretch in zip(x.shape[2:], self.shift, self.stretch, strict=True):
            offsets, scales = torch.rand(2, len(x), 1, device=x.device) * 2 - 1
            centers = (2 * torch.arange(size, device=x.device) + 1) / size - 1
            axes.append(centers * (stretch * scales).exp() + 2 * shift * offsets)
        columns = axes[1][:, None] + 2 * self.jitter * _sample_curves(x, 1, x.shape[3])
        grid = torch.stack(torch.broadcast_tensors(columns, axes[0][..., None]), dim=-1)
        return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def _sample_curves(x: Tensor, n_channels: int, length: int) -> Tensor:
    """Return piecewise linear standard normal curves, of shape (len(x), n_channels, length)."""
    knots = torch.randn(len(x), n_channels, _N_KNOTS, device=x.device)
    return F.interpolate(knots, length, mode="linear", align_corners=True)


def _sample_source_indices(images: Tensor, size: int, shift: float, stretch: float) -> Tensor:
    """Return each image's source indices along one axis, reflected at the borders."""
    offsets, scales = torch.rand(2, len(images), 1, device=images.device) * 2 - 1
    centered = torch.arange(size, device=images.device) + (1 - size) / 2
    positions = centered * (stretch * scales).exp() + size * (0.5 + shift * offsets)
    pixels = positions.floor().long() % (2 * size)
    return torch.minimum(pixels, 2 * size - 1 - pixels)
