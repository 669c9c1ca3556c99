import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skdimred.signal._qtransform import (
    FREQUENCIES,
    SEGMENT_SECONDS,
    find_loudest_plane,
    get_planes,
)

RATE = 8192
TIME = np.arange(SEGMENT_SECONDS * RATE) / RATE - SEGMENT_SECONDS / 2
WHITE = np.ones(len(FREQUENCIES), np.float32)


def make_sine_gaussian(frequency, q, snr, time=0):
    phase = 2 * np.pi * frequency * (TIME - time)
    burst = np.exp(-((phase / q) ** 2)) * np.cos(phase)
    return (snr * burst / np.linalg.norm(burst)).astype(np.float32)


@settings(max_examples=20)
@given(frequency=st.floats(20, 1500), index=st.integers(0, 3))
def test_sine_gaussian_selects_its_plane_and_preserves_energy(frequency, index):
    q = get_planes()[index].q
    plane, energy = find_loudest_plane(make_sine_gaussian(frequency, q, snr=10), WHITE)
    assert plane.q == q
    assert 0.8 <= energy.max() / (10**2 / 2) <= 1.01


def test_only_central_tiles_select_the_plane():
    center, off_center = (
        make_sine_gaussian(200, 45, snr=10),
        make_sine_gaussian(200, 5, snr=100, time=0.4),
    )
    assert find_loudest_plane(center + off_center, WHITE)[0] is get_planes()[-1]


def test_white_noise_has_unit_energy():
    noise = np.random.default_rng(0).standard_normal(len(TIME), np.float32)
    assert find_loudest_plane(noise, WHITE)[1].mean() == pytest.approx(1, abs=0.05)
