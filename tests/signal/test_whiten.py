import numpy as np
import pytest
from scipy import signal

from skdimred.signal._qtransform import FREQUENCIES
from skdimred.signal._whiten import compute_mean_power, whiten

RATE = 1024


@pytest.fixture
def colored_noise():
    return signal.lfilter([1e-21], [1, -0.99], np.random.default_rng(0).normal(size=64 * RATE))


def test_whitened_noise_is_flat_with_unit_variance(colored_noise):
    whitened = whiten(colored_noise, RATE)
    power = compute_mean_power(whitened, RATE)
    assert whitened[RATE:-RATE].var() == pytest.approx(1, abs=0.05)
    for low, high in (10, 50), (50, 200), (200, 500):
        assert power[slice(*np.searchsorted(FREQUENCIES, [low, high]))].mean() == pytest.approx(
            1, abs=0.1
        )
    assert not power[np.searchsorted(FREQUENCIES, 513) :].any()


def test_impulse_is_not_shifted_and_does_not_bias_filter(colored_noise):
    colored_noise[30 * RATE] += 1e-17
    whitened = whiten(colored_noise, RATE)
    assert whitened.argmax() == 30 * RATE
    assert whitened[RATE : 28 * RATE].var() == pytest.approx(1, abs=0.1)
