"""Inputs of any size, for timing."""

import numpy as np
from tasks import cache

from skdimred.datasets import make_glitches
from skdimred.model_selection import hide_labels

N_SIMULATED = 440


def glitch_parts(n_rows, rows_at_once=256):
    """Yield views and classes: a few hundred simulated glitches, shifted in time, in fresh noise.

    Simulating each would take longer than all that is measured. These cost as much to process.
    """
    simulated = cache(make_glitches)(N_SIMULATED, balanced=True, random_state=0)
    views, rng = np.minimum(simulated.data, 239), np.random.default_rng(0)
    noise = rng.integers(16, size=(2 * rows_at_once, *views.shape[1:]), dtype=np.uint8)
    for start in range(0, n_rows, rows_at_once):
        rows = rng.integers(N_SIMULATED, size=min(rows_at_once, n_rows - start))
        part = np.stack([np.roll(views[row], rng.integers(-20, 21), axis=2) for row in rows])
        yield part + noise[rng.integers(rows_at_once) :][: len(rows)], simulated.target[rows]


def glitches(n_rows):
    return tuple(map(np.concatenate, zip(*glitch_parts(n_rows), strict=True)))


def curved_classes(sizes, n_features=64):
    """A table in which each class is a bent sheet of six dimensions, in noise; and the classes."""
    rng = np.random.default_rng(0)

    def sheet(size):
        places = np.tanh(rng.normal(size=(size, 6)) @ rng.normal(0, 0.5, (6, 24)))
        bent = places @ rng.normal(0, 0.25, (24, n_features)) + rng.normal(0, 0.7, n_features)
        return (bent + rng.normal(0, 0.3, bent.shape)).astype(np.float32)

    order = rng.permutation(sum(sizes))
    X = np.concatenate([sheet(size) for size in sizes])
    return X[order], np.repeat(np.arange(len(sizes)), sizes)[order]


def make_labelled_table(n):
    X, truth = curved_classes([n // 10] * 10)
    return X, hide_labels(truth, classes=range(5), share=0.5, random_state=0)


def make_chirps(n):
    """Series of shape (n, 1, 512), and the three parameters of each."""
    theta, time = np.random.default_rng(0).random((n, 3)), np.linspace(0, 1, 512)
    start, growth, phase = theta.T[..., None, None]
    return np.sin(2 * np.pi * ((5 + 3 * start) * time + 4 * growth * time**3 + phase)), theta
