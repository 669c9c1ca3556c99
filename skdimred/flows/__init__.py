"""Normalising flows: densities of parameters, alone or given an observation."""

from .density import FlowDensity
from .likelihood import FlowLikelihood
from .posterior import FlowPosterior
from .sequential import SequentialPosterior
from .tempered import TemperedPosterior

__all__ = [
    "FlowDensity",
    "FlowLikelihood",
    "FlowPosterior",
    "SequentialPosterior",
    "TemperedPosterior",
]
