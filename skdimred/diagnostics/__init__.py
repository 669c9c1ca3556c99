"""Posterior diagnostics: a two-sample test, coverage, importance sampling and export."""

from .._validation.simulations import FailedSimulationsWarning, OutOfDistributionWarning
from ._arviz import to_arviz
from ._c2st import c2st
from ._coverage import Coverage, coverage, coverage_of_draws, tarp
from ._importance import ReweightingWarning, WeightedDraws, reweight, reweight_draws

__all__ = [
    "Coverage",
    "FailedSimulationsWarning",
    "OutOfDistributionWarning",
    "ReweightingWarning",
    "WeightedDraws",
    "c2st",
    "coverage",
    "coverage_of_draws",
    "reweight",
    "reweight_draws",
    "tarp",
    "to_arviz",
]
