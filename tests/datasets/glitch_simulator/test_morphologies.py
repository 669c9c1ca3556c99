import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skdimred.datasets._glitch_simulator.morphologies import CLASSES, draw_lognormal
from skdimred.datasets._glitch_simulator.waveforms import (
    TIME,
    compute_snr,
    make_envelope,
    make_inspiral,
    make_pulse,
    make_time_shift,
    make_tone,
    to_time_series,
)

seeds = st.integers(0, 2**32)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sorted(CLASSES.keys() - {"No_Glitch"}))
@settings(max_examples=10)
@given(seed=seeds)
def test_every_glitch_has_finite_snr_above_threshold(name, seed):
    glitch = CLASSES[name].draw(np.random.default_rng(seed))
    assert 5 < compute_snr(glitch.spectrum) < 1e5
    assert glitch.frequency > 0
    assert glitch.duration > 0
    assert 0 <= glitch.duty_cycle <= 1


def test_draw_lognormal_matches_percentiles():
    rng = np.random.default_rng(0)
    draws = [draw_lognormal(rng, 10, 20, 80) for _ in range(5000)]
    np.testing.assert_allclose(np.percentile(draws, [16, 50, 84]), [10, 20, 80], rtol=0.1)


@settings(max_examples=20)
@given(seed=seeds, frequency=st.floats(40, 500), time=st.floats(-2, 2))
def test_shifted_pulse_has_unit_energy_at_its_time(seed, frequency, time):
    energy = (
        to_time_series(
            make_pulse(np.random.default_rng(seed), frequency, 1) * make_time_shift(time)
        )
        ** 2
    )
    assert energy.sum() == pytest.approx(1, abs=1e-3)
    assert TIME[energy.argmax()] == pytest.approx(time, abs=1 / frequency)


def test_tone_is_centered_on_its_envelope():
    energy = (
        to_time_series(
            make_tone(np.random.default_rng(0), np.full_like(TIME, 100), make_envelope(1, 0.2))
        )
        ** 2
    )
    assert energy @ TIME == pytest.approx(1, abs=0.01)


def test_inspiral_precedes_merger():
    energy = to_time_series(make_inspiral(np.random.default_rng(0), 20, 1)[0]) ** 2
    assert energy[np.abs(TIME + 0.5) < 0.45].sum() > 100 * energy[np.abs(TIME - 0.5) < 0.45].sum()
