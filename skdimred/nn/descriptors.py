"""Fixed first layers, which describe a sample by a short vector.

They have nothing to learn, so each row is described once and the network trains on the result.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._torch.inference import scale_chunk_size
from ._pooling import (
    compute_median_and_std,
    downsample_images,
    iter_directed_edges,
    iter_oriented_edges,
    normalize_hellinger,
    pool_bins,
    pool_log_bins,
)
from .augmentation import Warp

_NOISE_WIDTHS = 3
_GRID = 10
_FINE_BANDS = 12
_COARSE_BANDS = 8
_N_DILATIONS = 6
_N_KERNELS = 48
_KERNEL_SIZE = 9
_MAX_SERIES_LENGTH = 160
_SERIES_CHUNK_SIZE = 64
#: A steep ramp replaces the step function, so that rounding cannot change a description.
_STEP_SLOPE = 10


class Descriptor(nn.Module):
    """A fixed map from samples, scaled to about [0, 1], to vectors. This one only flattens.

    Subclass it, and pass an instance as ``encoder``, to train on features of your own.
    """

    #: The number of axes that the input must have, rows included; None for any.
    ndim: int | None = None
    #: A random change to samples that leaves their class alone, if one is known.
    augmentation: Callable[[Tensor], Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1)


class DescriptorUnion(Descriptor):
    """Join the outputs of several descriptors.

    Parameters
    ----------
    descriptors : list of Descriptor
    """

    def __init__(self, descriptors: list[Descriptor]) -> None:
        super().__init__()
        self.descriptors = nn.ModuleList(descriptors)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([descriptor(x).flatten(1) for descriptor in self.descriptors], dim=1)


class HellingerDescriptor(Descriptor):
    """Describe counts or intensities by their proportions, under the Hellinger distance."""

    def forward(self, x: Tensor) -> Tensor:
        return normalize_hellinger(x.relu())


class RawDescriptor(Descriptor):
    """Describe series or images by their values, averaged down to 64 or 32 x 32 a channel."""

    def forward(self, x: Tensor) -> Tensor:
        return (downsample_images(x, 32) if x.ndim == 4 else pool_bins(x, 64)).flatten(1)


class RandomConvolutionDescriptor(Descriptor):
    """Describe series by pooled responses to random dilated kernels, as MiniRocket does.

    An image is read as a series along its width, whose channels are bands of rows.

    Parameters
    ----------
    sample_shape : tuple of int
        (channels, time) or (channels, height, width).
    n_segments : int, default=1
        The number of time segments to pool in. With one, the position of a pattern is ignored.
    """

    kernels: Tensor

    def __init__(self, sample_shape: tuple[int, ...], n_segments: int = 1) -> None:
        super().__init__()
        self.sample_shape, self.n_segments = sample_shape, n_segments
        n_channels, length = self._convert_to_series(torch.zeros(1, *sample_shape)).shape[1:]
        dilations = torch.logspace(0, math.log2(max(1, (length - 1) / 8)), _N_DILATIONS, base=2)
        self.dilations = dilations.round().long().unique().tolist()
        generator = torch.Generator().manual_seed(0)
        shape = len(self.dilations), _N_KERNELS, n_channels
        kernels = torch.randn(*shape, _KERNEL_SIZE, generator=generator)
        # Each kernel has zero mean and reads about three channels.
        priorities = torch.rand(*shape, 1, generator=generator)
        is_read = (priorities < 3 / n_channels) | (priorities == priorities.amin(2, keepdim=True))
        kernels = (kernels - kernels.mean(3, keepdim=True)) * is_read
        self.register_buffer("kernels", F.normalize(kernels, dim=(2, 3)))

    def forward(self, x: Tensor) -> Tensor:
        chunks = self._convert_to_series(x).split(scale_chunk_size(_SERIES_CHUNK_SIZE, x.device))
        return torch.cat([self._describe_series(series, is_image=x.ndim == 4) for series in chunks])

    def _describe_series(self, series: Tensor, *, is_image: bool) -> Tensor:
        series = series - series.mean(2, keepdim=True)
        thresholds = torch.linspace(-_STEP_SLOPE, _STEP_SLOPE, _N_KERNELS, device=series.device)[
            :, None
        ]
        parts = []
        for kernels, dilation in zip(self.kernels, self.dilations, strict=True):
            padded = F.pad(series, (dilation * (_KERNEL_SIZE // 2),) * 2, mode="replicate")
            responses = F.conv1d(padded, kernels, dilation=dilation)
            if is_image:
                parts.append(normalize_hellinger(pool_bins(responses.relu_(), self.n_segments)))
            else:
                # The fraction of the time above a threshold, in units of the row's own amplitude.
                rms = responses.norm(dim=(1, 2), keepdim=True) / responses[0].numel() ** 0.5
                above = (
                    responses.mul_(_STEP_SLOPE / rms.clamp(min=1e-6)).sub_(thresholds).clamp_(-1, 1)
                )
                parts.append(pool_bins(above, self.n_segments).flatten(1))
        return torch.cat(parts, dim=1)

    @staticmethod
    def _convert_to_series(x: Tensor) -> Tensor:
        if x.ndim == 4:
            return pool_bins(downsample_images(x, 64), max(8, 48 // x.shape[1]), dim=-2).flatten(
                1, 2
            )
        return (
            F.adaptive_avg_pool1d(x, _MAX_SERIES_LENGTH) if x.shape[2] > _MAX_SERIES_LENGTH else x
        )


class SeriesDescriptor(Descriptor):
    """Describe (n, channels, time) by its outline, and by what a shift in time leaves alone."""

    ndim = 3

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[2]
        outline = F.adaptive_avg_pool1d(x, min(length, 128))
        outline = outline / outline.shape[2] ** 0.5
        spectrum = torch.fft.rfft(x - x.mean(2, keepdim=True), norm="forward").abs()
        amplitudes = pool_log_bins(2 * spectrum.square(), 32, total=True).sqrt()
        levels = pool_bins(x.sort().values, 16) / 4
        # Unless series are aligned in time their outlines are noise, so the spectrum weighs more.
        return torch.cat([outline, 3 * amplitudes, levels], dim=2).flatten(1)


class ImageDescriptor(Descriptor):
    """Describe (n, channels, height, width) by the directions of its edges on a coarse grid."""

    ndim = 4
    augmentation = Warp(shift=(0.04, 0.04), stretch=(0.08, 0.08))

    def forward(self, x: Tensor) -> Tensor:
        x = downsample_images(x, 64)
        border = torch.cat([x[..., 0, :], x[..., -1, :], x[..., 0], x[..., -1]], dim=2)
        background = compute_median_and_std(border)[0]
        noise = compute_median_and_std(border - border.roll(3, 2))[1]
        contrast = x - background
        # The logarithm makes a faint outline count nearly as much as a bright one, noise allowing.
        excess = (contrast.abs() - _NOISE_WIDTHS * noise).relu()
        figure = contrast.sign() * (excess / (0.01 + 10 * noise)).log1p()
        shape = normalize_hellinger(
            torch.cat([_cells(edges) for edges in iter_directed_edges(figure)], dim=1)
        )
        tone = _cells(x).flatten(1)
        return torch.cat([shape, 0.5 * tone / tone.shape[1] ** 0.5], dim=1)


class SpectrogramDescriptor(Descriptor):
    """Describe (n, views, frequency, time) by what rises above the noise in each band.

    Position in frequency is kept. Position in time is not, except relative to the loudest moment.
    """

    ndim = 4
    augmentation = Warp(shift=(0.02, 0.1), stretch=(0, 0.2))

    def forward(self, x: Tensor) -> Tensor:
        x = downsample_images(x, 96)
        background, noise = compute_median_and_std(x.flatten(2)[..., :: 1 + x[0, 0].numel() // 900])
        excess = (x - background - _NOISE_WIDTHS * noise).relu_()
        windows = _around_peak(excess)
        over_time = [
            (edges.mean(3), edges.amax(3), (edges.flatten(1, 2) @ windows).view(*x.shape[:3], -1))
            for edges in iter_oriented_edges(excess)
        ]
        mean, peak, windowed = (torch.cat(maps, dim=1) for maps in zip(*over_time, strict=True))
        bands = pool_bins(excess, _COARSE_BANDS, dim=-2)

        usual = normalize_hellinger(pool_bins(mean, _FINE_BANDS))
        strongest = normalize_hellinger(pool_bins(peak, _FINE_BANDS))
        sequence = normalize_hellinger(pool_bins(windowed, _COARSE_BANDS, dim=-2))
        repetition = normalize_hellinger(pool_log_bins(torch.fft.rfft(bands).abs(), 6))
        duration = normalize_hellinger(pool_log_bins(bands.sort(descending=True).values, 7))
        # The first two say much the same, and share one part's weight.
        return torch.cat([0.7 * usual, 0.7 * strongest, sequence, repetition, duration], dim=1)


def _cells(maps: Tensor) -> Tensor:
    return pool_bins(pool_bins(maps, _GRID).movedim(-1, 0), _GRID).movedim(0, -1)


def _around_peak(excess: Tensor) -> Tensor:
    """Windows before, at and after each row's loudest time, of shape (n, time, 3)."""
    loudness = excess.sum((1, 2))
    time = torch.linspace(0, 1, loudness.shape[1], dtype=excess.dtype, device=excess.device)
    peak = F.normalize(F.normalize(loudness, p=torch.inf) ** 4, p=1) @ time
    in_widths = (time - peak[:, None]) / 0.15
    offsets = torch.arange(-2, 3, 2, device=excess.device)
    return torch.exp(-0.5 * (in_widths[..., None] - offsets).square())
