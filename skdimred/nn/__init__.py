"""Plain torch building blocks: scaling, fixed descriptors, networks and augmentation."""

from .augmentation import Distortion, Warp
from .convolutional import ConvolutionalDescriptor, ConvolutionalEncoder
from .descriptors import (
    Descriptor,
    DescriptorUnion,
    HellingerDescriptor,
    ImageDescriptor,
    RandomConvolutionDescriptor,
    RawDescriptor,
    SeriesDescriptor,
    SpectrogramDescriptor,
)
from .gated import GatedFilter, zero_linear
from .networks import Embedder, MixedPrecision, PrototypeMLP, ResidualMLP
from .pretrained import PretrainedDescriptor
from .scaling import Projection, RangeScaler

__all__ = [
    "ConvolutionalDescriptor",
    "ConvolutionalEncoder",
    "Descriptor",
    "DescriptorUnion",
    "Distortion",
    "Embedder",
    "GatedFilter",
    "HellingerDescriptor",
    "ImageDescriptor",
    "MixedPrecision",
    "PretrainedDescriptor",
    "Projection",
    "PrototypeMLP",
    "RandomConvolutionDescriptor",
    "RangeScaler",
    "RawDescriptor",
    "ResidualMLP",
    "SeriesDescriptor",
    "SpectrogramDescriptor",
    "Warp",
    "zero_linear",
]
