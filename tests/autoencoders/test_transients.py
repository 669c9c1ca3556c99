"""Signals at another SNR or another time than the training signals', in unit noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skdimred import DenoisingAutoencoder, VariationalAutoencoder, load, save

N_TIMES, PEAK_TIME = 128, 100
NOISE = np.random.default_rng(0).normal(size=(200, 1, N_TIMES))
SMALL = {"noise": 1.0, "hidden_layer_sizes": (16,), "max_epochs": 8, "random_state": 0}


def make_transients(count, snr, *, shift=0, seed=1):
    """Return chirps that end abruptly, within 2 samples of ``PEAK_TIME + shift``."""
    delay, frequency, phase = np.random.default_rng(seed).random((3, count, 1, 1))
    times = np.arange(N_TIMES) - PEAK_TIME - shift + 4 * delay - 2
    envelope = 1 / (np.exp(-times / 6) + np.exp(times / 1.5))
    signals = envelope * np.sin((5 + 3 * frequency) * np.arcsinh(times / 8) + 2 * np.pi * phase)
    return snr * signals / np.linalg.norm(signals, axis=2, keepdims=True)


def compute_energy(X):
    return np.sum(X**2, axis=(-2, -1))


@pytest.fixture(scope="module")
def low_snr_denoiser():
    snr = np.linspace(20, 100, 600)[:, None, None]
    return DenoisingAutoencoder(gaps=0, **SMALL).fit(make_transients(600, snr, seed=0))


@pytest.fixture(scope="module")
def high_snr_vae():
    snr = np.geomspace(250, 2000, 1000)[:, None, None]
    return VariationalAutoencoder(n_components=4, **SMALL).fit(make_transients(1000, snr, seed=0))


@pytest.fixture(params=["low_snr_denoiser", "high_snr_vae"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("snr", [20, 200, 2000])
def test_predict_removes_noise_and_score_flags_bursts_at_any_snr(model, snr):
    signals = make_transients(200, snr)
    errors = compute_energy(model.predict(signals + NOISE) - signals)
    assert errors.mean() < 0.25 * N_TIMES
    assert (errors < compute_energy(NOISE)).all()
    assert np.mean(model.score_samples(signals + NOISE) > model.detection_threshold()) > 0.95
    burst = (
        10 / np.sqrt(8) * np.sign(np.sin(2 * np.arange(N_TIMES))) * (np.arange(N_TIMES) // 8 == 5)
    )
    assert np.mean(model.score_samples(signals + NOISE + burst) < model.anomaly_threshold()) > 0.9


@settings(max_examples=8)
@given(shift=st.integers(-80, 15), snr=st.sampled_from([20, 200]))
def test_signal_is_detected_and_cleaned_at_any_time(low_snr_denoiser, shift, snr):
    model, signals = low_snr_denoiser, make_transients(50, snr, shift=shift)
    noisy = signals + NOISE[:50]
    assert np.mean(model.score_samples(noisy) > model.detection_threshold()) > 0.9
    assert compute_energy(model.predict(noisy) - signals).mean() < 0.2 * N_TIMES


@pytest.mark.parametrize("first_time", [32, 44])
def test_gap_in_shifted_signal_is_covered_by_draws(high_snr_vae, first_time):
    signals = make_transients(30, 1000, shift=-50)
    gap = slice(first_time, first_time + 10)
    gapped = signals + NOISE[:30]
    gapped[..., gap] = np.nan
    draws = high_snr_vae.impute(gapped, 19, random_state=0)
    assert np.mean(((draws.min(1) < signals) & (signals < draws.max(1)))[..., gap]) > 0.75
    errors = (high_snr_vae.impute(gapped) - signals)[..., gap]
    assert compute_energy(errors).mean() < 0.1 * compute_energy(signals[..., gap]).mean()


@pytest.mark.parametrize("snr", [20, 200, 2000])
def test_draws_have_nominal_coverage_at_any_snr(high_snr_vae, snr):
    signals = make_transients(150, snr)
    offsets = np.arange(N_TIMES) - np.random.default_rng(0).integers(60, 110, (150, 1, 1))
    gap = (offsets >= 0) & (offsets < 13)
    draws = high_snr_vae.impute(np.where(gap, np.nan, signals + NOISE[:150]), 19, random_state=0)
    covered = (draws.min(1) < signals) & (signals < draws.max(1))
    assert covered[gap].mean() == pytest.approx(0.9, abs=0.06)


def test_draws_in_noise_alone_hold_no_strong_signal(high_snr_vae):
    gap = abs(np.arange(N_TIMES) - PEAK_TIME) < 7
    draws = high_snr_vae.impute(np.where(gap, np.nan, NOISE[:30]), 10, random_state=0)
    assert np.quantile(np.linalg.norm(draws[..., gap], axis=-1), 0.9) < 10


@pytest.mark.parametrize("shift", [0, -50])
def test_draws_for_fully_hidden_signal_have_training_snr(high_snr_vae, shift):
    gap = abs(np.arange(N_TIMES) - PEAK_TIME - shift + 12) < 38
    gapped = np.where(gap, np.nan, make_transients(8, 500, shift=shift) + NOISE[:8])
    draws = high_snr_vae.impute(gapped, 19, random_state=0)
    max_snrs = np.sqrt(compute_energy(draws[..., gap])).max(1)
    assert max_snrs.min() > 100
    assert max_snrs.max() < 5000


def test_saved_model_has_equal_outputs_and_no_training_rows(high_snr_vae, tmp_path):
    save(high_snr_vae, tmp_path / "model")
    loaded, X = load(tmp_path / "model"), make_transients(3, 500, shift=-40) + NOISE[:3]
    np.testing.assert_array_equal(loaded.predict(X), high_snr_vae.predict(X))
    X[..., 50:55] = np.nan
    draws = (model.impute(X, 2, random_state=0) for model in (loaded, high_snr_vae))
    np.testing.assert_array_equal(*draws)
    content = (tmp_path / "model").read_bytes()
    rows = make_transients(1000, np.geomspace(250, 2000, 1000)[:, None, None], seed=0)
    assert not any(row[0, 98:102].tobytes() in content for row in rows)


def test_only_transient_series_are_aligned_by_default(denoiser):
    assert denoiser.aligner_ is None
    X = make_transients(40, 50)
    for rows, align, expected in (X, False, False), (X[:, 0], "auto", False), (X[:, 0], True, True):
        model = DenoisingAutoencoder(noise=1.0, align=align, hidden_layer_sizes=(), max_epochs=1)
        assert (model.fit(rows).aligner_ is not None) == expected
