import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skdimred.signal import _search
from skdimred.signal._search import find_tiles, search_interval
from skdimred.signal._strain import Strain


def find_triggers(strain, rate=512):
    return search_interval(Strain(strain, rate, 0), 0, len(strain), 6)[0]


@settings(max_examples=15)
@given(frequency=st.floats(60, 500), q=st.floats(4, 40), offset=st.floats(5, 11))
def test_burst_has_its_time_frequency_and_snr(make_strain, frequency, q, offset):
    whitened = make_strain(16, [offset], rate=2048, frequency=frequency, q=q, snr=40)
    (trigger,) = _search.cluster_triggers(find_tiles(whitened.astype("f4"), 2048, 6, 100))
    # Noise moves the peak of a long burst by about its duration over its SNR.
    timing_error = q / (2 * np.pi * frequency) / 40
    assert trigger["gps_time"] == pytest.approx(100 + offset, abs=0.005 + 3 * timing_error)
    assert trigger["start_time"] < trigger["gps_time"] < trigger["end_time"]
    assert trigger["peak_frequency"] == pytest.approx(frequency, rel=0.15)
    assert trigger["snr"] == pytest.approx(38, rel=0.15)


def test_screening_loses_no_tile(make_strain, monkeypatch):
    whitened = make_strain(32, rate=2048).astype("f4")
    whitened[4096:-4096:1001] += 7
    screened = find_tiles(whitened, 2048, 5, 0)
    monkeypatch.setattr(_search, "_SCREENING_FRACTION", 0)
    expected = find_tiles(whitened, 2048, 5, 0)
    assert len(expected) > 50
    np.testing.assert_allclose(screened.tolist(), expected.tolist(), rtol=1e-5)


@pytest.mark.parametrize("offset", [7.02, 7.25, 10.97])
def test_loud_glitch_at_frame_boundary_is_one_trigger(make_strain, offset):
    strain = make_strain(20, [offset], rate=2048, frequency=300, snr=1e5)
    assert find_triggers(strain, 2048)["gps_time"] == pytest.approx([offset], abs=0.001)


def test_fractional_sample_rate_keeps_times(make_strain):
    triggers = find_triggers(make_strain(70, [8, 62], rate=1000.5, frequency=200), 1000.5)
    assert triggers["gps_time"] == pytest.approx([8, 62], abs=0.002)


def test_stationary_excess_noise_raises_the_row_threshold(make_strain):
    assert len(find_tiles(3 * make_strain(32).astype("f4"), 512, 7, 0)) == 0
