"""The signals that these examples share."""

import os

import numpy as np

from skdimred.datasets import make_lisa_signals

QUICK = "SKDIMRED_QUICK" in os.environ
N_SIGNALS = 400 if QUICK else 6000
SETTINGS = {"random_state": 0} | ({"max_epochs": 5} if QUICK else {})
HOURS = np.linspace(0, 30_720, 1024, endpoint=False) / 3600


def make_mergers(n, seed=0, **options):
    """Simulate mergers (n, 2, 1024), whitened so that the instrument's noise has unit variance."""
    return make_lisa_signals(n, random_state=seed, **options)[0]
