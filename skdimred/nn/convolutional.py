"""A convolutional network for images, multi-view spectrograms and series."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ._pooling import downsample_images
from .descriptors import Descriptor

_MAX_IMAGE_SIZE = 64
_MAX_SERIES_LENGTH = 512
_WIDTHS = (24, 48, 48, 96, 96)
#: The maximum side of each layer's output, which determines the layer's stride.
_IMAGE_MAP_SIZES = (32, 16, 8, 8, 4)
_SERIES_MAP_SIZES = (96, 48, 24, 12, 12)
_SERIES_KERNEL_SIZE = 9
#: The last layer's output is averaged on this grid to form the description.
_IMAGE_GRID, _SERIES_GRID = (3, 3), (1, 6)
_HEAD_WIDTH = 256


def downsample_samples(x: Tensor) -> Tensor:
    """Average images or series down to the network's input size. This is idempotent."""
    if x.ndim == 4:
        return downsample_images(x, _MAX_IMAGE_SIZE)
    return F.adaptive_avg_pool1d(x, _MAX_SERIES_LENGTH) if x.shape[2] > _MAX_SERIES_LENGTH else x


class ConvolutionalDescriptor(Descriptor):
    """Describe series or images by the pooled activations of five convolutional layers.

    The weights are random until a transformer with ``encoder="convolutional"`` trains them.

    Parameters
    ----------
    sample_shape : tuple of int
        (channels, time) or (channels, height, width).
    """

    def __init__(self, sample_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.ndim = len(sample_shape) + 1
        is_series = self.ndim == 3
        n_channels, *size = self._convert_to_images(torch.zeros(1, *sample_shape)).shape[1:]
        self.standardize = nn.BatchNorm2d(n_channels, affine=False)
        self.layers = nn.Sequential()
        n_channels += 1  # The coordinate channel.
        map_sizes = _SERIES_MAP_SIZES if is_series else _IMAGE_MAP_SIZES
        for width, max_size in zip(_WIDTHS, map_sizes, strict=True):
            side = 3 if self.layers else 5
            kernel = (1, _SERIES_KERNEL_SIZE) if is_series else (side, side)
            stride = math.ceil(size[0] / max_size), math.ceil(size[1] / max_size)
            padding = kernel[0] // 2, kernel[1] // 2
            convolution = nn.Conv2d(n_channels, width, kernel, stride, padding, bias=False)
            self.layers.append(nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(True)))
            n_channels, size = width, [math.ceil(n / s) for n, s in zip(size, stride, strict=True)]
        self.output_shape = n_channels, *size
        self.eval()

    def compute_feature_maps(self, x: Tensor) -> Tensor:
        """Return the last layer's output, of shape (n, channels, height, width)."""
        x = self.standardize(self._convert_to_images(x))
        # The position along time, or along height, which in a spectrogram is frequency.
        axis = 3 if self.ndim == 3 else 2
        position = torch.linspace(-1, 1, x.shape[axis], dtype=x.dtype, device=x.device)
        position = position.view(-1, *[1] * (3 - axis)).expand_as(x[:, :1])
        x = torch.cat([x, position], dim=1)
        return self.layers(x.contiguous(memory_format=torch.channels_last))

    def forward(self, x: Tensor) -> Tensor:
        grid = _SERIES_GRID if self.ndim == 3 else _IMAGE_GRID
        return F.normalize(F.adaptive_avg_pool2d(self.compute_feature_maps(x), grid).flatten(1))

    @staticmethod
    def _convert_to_images(x: Tensor) -> Tensor:
        return downsample_samples(x)[:, :, None] if x.ndim == 3 else downsample_samples(x)


class ConvolutionalEncoder(nn.Module):
    """The layers of ``body``, followed by two fully connected layers: the paper's Figure 4."""

    def __init__(self, body: ConvolutionalDescriptor, out_features: int) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(math.prod(body.output_shape), _HEAD_WIDTH, bias=False),
            nn.BatchNorm1d(_HEAD_WIDTH),
            nn.ReLU(True),
            nn.Linear(_HEAD_WIDTH, out_features),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body.compute_feature_maps(x))
