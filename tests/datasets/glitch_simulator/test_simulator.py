import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skdimred.datasets import make_glitches
from skdimred.datasets._glitch_simulator import simulator
from skdimred.datasets._glitch_simulator.morphologies import CLASSES, GlitchWaveform
from skdimred.datasets._glitch_simulator.simulator import add_detector_noise
from skdimred.datasets._glitch_simulator.waveforms import (
    SAMPLE_RATE,
    make_pulse,
    make_white_noise,
    to_time_series,
)
from skdimred.signal import qscan
from skdimred.signal._render import get_view_frequencies, render_views

NAMES = np.array(list(CLASSES), dtype=object)


@pytest.fixture(scope="module")
def glitches():
    return make_glitches(6 * 22, balanced=True, random_state=0)


def test_bunch_fields(glitches):
    assert (glitches.data.shape, glitches.data.dtype) == ((132, 4, 140, 170), np.uint8)
    assert glitches.target.dtype == glitches.ids.dtype == object
    assert pd.Series(glitches.target).value_counts().to_dict() == dict.fromkeys(CLASSES, 6)
    assert len(set(glitches.ids)) == len(glitches.metadata) == 132
    assert list(glitches.metadata) == ["detector", "gps_time", "snr", "frequency", "duration"]
    assert glitches.metadata[glitches.target != "No_Glitch"].notna().all(axis=None)
    assert glitches.durations == (0.5, 1, 2, 4)
    assert set(glitches.metadata.detector[glitches.target == "1080Lines"]) == {"H1"}
    assert set(glitches.metadata.detector[glitches.target == "1400Ripples"]) == {"L1"}


@pytest.mark.parametrize(
    ("name", "frequency"),
    [("1080Lines", 1085), ("1400Ripples", 1520), ("Air_Compressor", 48), ("Power_Line", 60)],
)
def test_lines_are_rendered_at_their_frequency(glitches, name, frequency):
    rows = glitches.data[glitches.target == name, 0, :, 75:95].mean(axis=(0, 2))
    assert get_view_frequencies()[rows.argmax()] == pytest.approx(frequency, rel=0.06)


def test_mean_blip_matches_real_data(real_data):
    real = np.load(real_data / "glitches" / "four_views.npz")
    expected = real["X"][real["y"] == "Blip"].mean(axis=0)
    actual = make_glitches(40, classes=["Blip"], random_state=0).data.mean(axis=0)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.95
    assert actual.mean() == pytest.approx(expected.mean(), abs=1)


def test_segment_simulation_matches_qscan_on_full_block():
    rng = np.random.default_rng(0)
    glitch = GlitchWaveform(300 * make_pulse(rng, 100, 1))
    segment, power = add_detector_noise(rng, glitch)
    before, after = (
        np.concatenate([to_time_series(make_white_noise(rng)) for _ in range(5)]) for _ in "ab"
    )
    block = np.r_[before, segment, after] + rng.normal(0, 1e-3, 66 * SAMPLE_RATE)
    segment_views, (block_views,) = (
        render_views(segment, power),
        qscan(1e-21 * block, SAMPLE_RATE, 33),
    )
    assert np.corrcoef(segment_views.ravel(), block_views.ravel())[0, 1] > 0.9
    assert segment_views[3].mean() == pytest.approx(block_views[3].mean(), abs=1.5)


def test_median_normalisation_brightens_the_background():
    mean, median = (
        make_glitches(2, classes="No_Glitch", normalisation=name, random_state=0).data.mean()
        for name in ("mean", "median")
    )
    assert median > mean + 3


def test_full_size_matches_training_set_counts():
    sizes = simulator._allocate_class_sizes(NAMES, 7932, balanced=False)
    assert sizes.tolist() == [
        hanford_count + livingston_count for _, hanford_count, livingston_count in CLASSES.values()
    ]


@given(st.integers(1, 250_000), st.lists(st.sampled_from(list(CLASSES)), min_size=1, unique=True))
def test_class_sizes_sum_to_n_samples(n_samples, names):
    balanced_sizes = simulator._allocate_class_sizes(names, n_samples, balanced=True)
    assert (
        simulator._allocate_class_sizes(names, n_samples, balanced=False).sum()
        == balanced_sizes.sum()
        == n_samples
    )
    assert np.ptp(balanced_sizes) <= 1


def test_result_is_independent_of_n_jobs(monkeypatch):
    monkeypatch.setattr(simulator, "MIN_PARALLEL_GLITCHES", 1)
    first = make_glitches(6, classes=["Blip", "Helix"], n_jobs=1, random_state=1)
    second = make_glitches(6, classes=["Helix", "Blip"], n_jobs=2, random_state=1)
    other = make_glitches(6, classes=["Blip", "Helix"], n_jobs=1, random_state=2)
    np.testing.assert_array_equal(first.data, second.data)
    pd.testing.assert_frame_equal(first.metadata, second.metadata)
    assert list(first.ids) == list(second.ids)
    assert not set(first.ids) & set(other.ids)


@pytest.mark.parametrize("seed", [None, 0, np.random.RandomState(0), np.random.default_rng(0)])
def test_global_random_state_is_unchanged(seed):
    before = np.random.get_state()  # noqa: NPY002
    make_glitches(1, random_state=seed)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_samples": 0}, "n_samples"),
        ({"n_samples": 2.5}, "n_samples"),
        ({"n_samples": 10**12}, "at most 250,000"),
        ({"classes": ["Blip", "Koi Fish"]}, r"Unknown classes \['Koi Fish'\].*Koi_Fish"),
        ({"classes": []}, "classes is empty"),
        ({"classes": 10}, "classes"),
        ({"random_state": "seed"}, "random_state"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_glitches(**arguments)
