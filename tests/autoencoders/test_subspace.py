import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer

from skdimred.autoencoders._subspace import Subspace

TIMES = np.linspace(0, 1, 64)
NORMAL = np.random.default_rng(0).normal(size=(300, 40))


def make_packets(width, frequency, *, fixed=False):
    rng = np.random.default_rng(0)
    amplitude, (shift, phase) = rng.uniform(2, 4, (300, 1)), rng.random((2, 300, 1)) * (not fixed)
    envelope = amplitude * np.exp(-(((TIMES - 0.4 - 0.2 * shift) / width) ** 2))
    return envelope * np.cos(frequency * TIMES + 2 * np.pi * phase)


def is_standardized(X):
    space = Subspace(X.shape[1])
    space.fit_scale(torch.from_numpy(X), "auto", torch.zeros(X.shape[1]))
    return len(space.scale.unique()) > 1


@settings(max_examples=30)
@given(st.floats(0.02, 0.2), st.floats(0, 190), st.sampled_from([1e-22, 1]))
def test_tapered_waveform_is_not_standardized(width, frequency, scale):
    assert not is_standardized(scale * make_packets(width, frequency))


@pytest.mark.parametrize("frequency", [10, 40, 21 * np.pi / 2])
def test_waveform_with_nodes_is_not_standardized(frequency):
    assert not is_standardized(make_packets(0.1, frequency, fixed=True))


@pytest.mark.parametrize(
    "X",
    [
        load_breast_cancer().data,
        NORMAL * np.repeat([1, 1e-3], 20),
        NORMAL * np.where(np.arange(40) == 7, 1e-22, 1),
        NORMAL * 10 ** np.random.default_rng(0).uniform(0, 2.5, 40),
        (NORMAL[:, :1] + 0.1 * NORMAL) * np.tile([1, 1e3], 20),
        np.column_stack([make_packets(0.1, 40), 1e6 * NORMAL[:, 0]]),
    ],
)
def test_table_with_mixed_units_is_standardized(X):
    assert is_standardized(X)


def test_small_noise_in_tails_is_not_amplified(make_model):
    X = make_packets(0.08, 40)
    model = make_model(gaps=0).fit(X)
    noisy = np.random.default_rng(1).normal(X, 1e-3)
    assert np.std(model.predict(noisy) - model.predict(X)) < 0.01
