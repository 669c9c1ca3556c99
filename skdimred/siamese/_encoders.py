"""The ``encoder`` parameter: candidate descriptors, and a module to train."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import nn

from .._utils.errors import LayoutError
from ..nn import (
    ConvolutionalDescriptor,
    ConvolutionalEncoder,
    Descriptor,
    HellingerDescriptor,
    ImageDescriptor,
    MixedPrecision,
    PretrainedDescriptor,
    RandomConvolutionDescriptor,
    RawDescriptor,
    SeriesDescriptor,
    SpectrogramDescriptor,
)
from ..nn._shape_inference import infer_output_width

type Shape = tuple[int, ...]
type Encoder = str | list[str] | nn.Module

#: The name of the descriptor that is trained.
CONVOLUTIONAL = "convolutional"
NAMED_ENCODERS = ("table", "series", "image", "spectrogram", CONVOLUTIONAL)
#: The name of a descriptor that the user passed.
CUSTOM = "custom"

#: Saved models refer to descriptors by these names. Each factory takes the shape of a sample.
_FACTORIES: dict[str, Callable[[Shape], Descriptor]] = {
    "table": lambda shape: Descriptor(),
    "hellinger": lambda shape: HellingerDescriptor(),
    "raw": lambda shape: RawDescriptor(),
    "series": lambda shape: SeriesDescriptor(),
    "image": lambda shape: ImageDescriptor(),
    "spectrogram": lambda shape: SpectrogramDescriptor(),
    "convolutions": partial(RandomConvolutionDescriptor, n_segments=1),
    "segment_convolutions": partial(RandomConvolutionDescriptor, n_segments=6),
    CONVOLUTIONAL: ConvolutionalDescriptor,
    "pretrained": lambda shape: PretrainedDescriptor(),
}
#: What ``encoder="search"`` adds to the candidates, by the number of axes of a sample.
_SLOW_CANDIDATES = {2: [CONVOLUTIONAL], 3: [CONVOLUTIONAL, "pretrained"]}
_SERIES_OR_IMAGE_NAMES = ("raw", "convolutions", "segment_convolutions", CONVOLUTIONAL)
_MIN_SLOW_VALUES = 2**28
_MIN_SLOW_ROWS = 64
_LAYOUTS = {3: "series (n, channels, time)", 4: "images (n, channels, height, width)"}


def get_candidate_names(encoder: Encoder, sample_shape: Shape) -> list[str]:
    """Return the descriptors to choose from, the default first."""
    if isinstance(encoder, Descriptor):
        return [CUSTOM]
    if isinstance(encoder, list):
        return encoder
    if encoder in NAMED_ENCODERS:
        return [str(encoder)]
    if encoder == "search":
        slow_names = _SLOW_CANDIDATES.get(len(sample_shape), [])
        return [*get_candidate_names("auto", sample_shape), *slow_names]
    if len(sample_shape) == 1:
        return ["table", "hellinger"]
    if len(sample_shape) == 2:
        return ["series", "raw", "convolutions", "segment_convolutions"]
    if sample_shape[0] in (1, 3):
        return ["image", "spectrogram", "raw", "convolutions"]
    # The channels are neither grey nor colour, so they are probably views of a spectrogram.
    return ["spectrogram", "image", "raw", "convolutions"]


def is_slow_to_describe(encoder: Encoder, shape: Shape) -> bool:
    """Return whether ``encoder`` takes a CPU several seconds on an ``X`` of this ``shape``."""
    names = get_candidate_names(encoder, shape[1:])
    is_network = isinstance(encoder, nn.Module) or CONVOLUTIONAL in names or "pretrained" in names
    return math.prod(shape) >= _MIN_SLOW_VALUES or (is_network and shape[0] >= _MIN_SLOW_ROWS)


def build_descriptor(name: str, encoder: Encoder, sample_shape: Shape) -> Descriptor:
    """Build the descriptor that `get_candidate_names` calls ``name``."""
    if name == CUSTOM and isinstance(encoder, Descriptor):
        return deepcopy(encoder).eval()
    return _FACTORIES[name](sample_shape)


def check_layout(encoder: Encoder, shape: Shape) -> None:
    """Raise if ``X`` of this ``shape`` does not suit ``encoder``, or is ambiguous."""
    names = get_candidate_names(encoder, shape[1:])
    if isinstance(encoder, list) and not (names and all(n in list(_FACTORIES) for n in names)):
        raise ValueError(f"encoder must list some of {list(_FACTORIES)}; got {encoder!r}.")
    layouts = [_get_allowed_ndims(name, encoder, shape) for name in names]
    for allowed in layouts:
        if allowed and len(shape) not in allowed:
            expected = " or ".join(_LAYOUTS[ndim] for ndim in allowed)
            lacks_channels = len(shape) + 1 in allowed and shape[1] > 1
            hint = " For one channel, pass X[:, None]." if lacks_channels else ""
            raise LayoutError(
                f"encoder={encoder!r} reads {expected}, but X has shape {shape}.{hint}"
            )
    is_automatic = encoder in ("auto", "search")
    if len(shape) == 3 and (
        (is_automatic and shape[1] >= min(8, max(2, shape[2] / 2)))
        or (encoder == CONVOLUTIONAL and shape[1] >= max(8, shape[2]))
    ):
        raise LayoutError(
            f"X has shape {shape}, which could be images or series. For images (n, height, "
            "width), pass X[:, None]. For series (n, channels, time), set encoder='series' or, "
            f"in Python, the candidates: encoder={names}. If they are (n, time, channels), pass "
            "X.transpose(0, 2, 1)."
        )
    reads_images = len(shape) == 4 and 4 in layouts[0]
    if reads_images and shape[3] <= 4 < min(shape[1:3]):
        raise LayoutError(
            f"X has shape {shape}, which looks like (n, height, width, channels). "
            "Channels come first: pass X.transpose(0, 3, 1, 2)."
        )


def _get_allowed_ndims(name: str, encoder: Encoder, shape: Shape) -> list[int]:
    """Return the numbers of axes that the descriptor ``name`` reads; none if it reads any."""
    if name in _SERIES_OR_IMAGE_NAMES:
        return list(_LAYOUTS)
    ndim = build_descriptor(name, encoder, shape[1:]).ndim
    return [] if ndim is None else [ndim]


def build_sample_encoder(
    module: str | nn.Module, sample_shape: Shape, n_components: int
) -> nn.Module:
    """Return the convolutional network, or a copy of the user's module with a linear last layer."""
    if isinstance(module, str):
        return ConvolutionalEncoder(ConvolutionalDescriptor(sample_shape), n_components)
    body = MixedPrecision(deepcopy(module).to("cpu", torch.float32)).eval()
    try:
        width = infer_output_width(body, sample_shape, "encoder")
    except ValueError:
        # A module that flattens with view() works on channels-first images only.
        body.channels_last = False
        width = infer_output_width(body, sample_shape, "encoder")
    return nn.Sequential(body, nn.Linear(width, n_components))
