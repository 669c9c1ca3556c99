import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris

from skdimred import DenoisingAutoencoder
from skdimred.autoencoders._scoring import compute_lower_threshold


def test_thresholds_give_their_false_alarm_rates_on_new_rows(denoiser, tones):
    noise = np.random.default_rng(0).normal(0, 0.3, (2000, 2, 48))
    signals = denoiser.score_samples(tones[1].repeat(4, axis=0) + noise)
    background = np.random.default_rng(1).normal(tones[1], 0.3)
    threshold = denoiser.anomaly_threshold(0.05, background=background)
    assert np.mean(signals < threshold) == pytest.approx(0.05, abs=0.025)
    noise_scores = denoiser.score_samples(noise)
    for rate in 0.01, 0.05:
        threshold = denoiser.anomaly_threshold(rate)
        assert np.mean(noise_scores < threshold) == pytest.approx(rate, abs=0.005 + rate / 4)
        assert np.mean(signals < threshold) < rate
    alarms = noise_scores > denoiser.detection_threshold(0.05)
    assert alarms.mean() == pytest.approx(0.05, abs=0.025)
    background_alarms = noise_scores > denoiser.detection_threshold(0.05, background=noise)
    assert background_alarms.sum() == 99


def test_score_detects_weak_signals_and_flags_bursts(denoiser, tones):
    noise = np.random.default_rng(0).normal(0, 0.3, tones[1].shape)
    score = denoiser.score_samples
    assert np.mean(score(noise + 0.5 * tones[1]) > denoiser.detection_threshold()) > 0.9
    burst = np.zeros((2, 48))
    burst[0, 30:32] = 1.7, -1.7
    assert np.mean(score(noise + tones[1] + burst) < denoiser.anomaly_threshold()) > 0.9
    assert np.mean(score(noise + burst) < denoiser.anomaly_threshold()) > 0.9


@pytest.mark.parametrize("gain", [3, 10, 1e4])
def test_high_snr_row_is_detected_only_with_trained_shape(denoiser, tones, gain):
    noise = np.random.default_rng(0).normal(0, 0.3, tones[1].shape)
    score = denoiser.score_samples
    assert np.mean(score(noise + gain * tones[1]) > denoiser.detection_threshold()) > 0.99
    spiked = tones[1] + 2 * (np.arange(48) == 30)
    for anomaly in spiked, tones[1][:, ::-1], noise:
        assert np.mean(score(noise + gain * anomaly) < denoiser.anomaly_threshold()) > 0.95


def test_weak_source_is_detected_among_other_sources():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 48)

    def make_waves(lowest, highest):
        phase = rng.uniform(lowest, highest, (1500, 1)) * t + rng.uniform(0, 7, (1500, 1))
        return np.sin(phase)

    packets = (
        3 * np.exp(-(((t - rng.uniform(0.3, 0.7, (1500, 1))) / 0.12) ** 2)) * make_waves(30, 50)
    )
    others = rng.normal(2 * make_waves(20, 75), 0.3)
    small = {"hidden_layer_sizes": (48,), "max_epochs": 30, "learning_rate": 0.01, "gaps": 0}
    model = DenoisingAutoencoder(random_state=0, **small)
    model.fit((packets + others)[500:], packets[500:])
    scores = model.score_samples((0.7 * packets + others)[:500])
    assert np.mean(scores > model.detection_threshold(0.02, others[:500])) > 0.9


def test_threshold_raises_on_array_as_false_alarm_rate(denoiser, tones):
    for threshold in denoiser.anomaly_threshold, denoiser.detection_threshold:
        with pytest.raises(TypeError, match="background=rows"):
            threshold(tones[1])


def test_outliers_score_below_all_training_rows(make_model):
    X = load_iris().data
    X -= X.mean(0)
    model = make_model(noise=0.1).fit(X)
    outliers = np.array([10 * X[0], [0, 0, 3, -2], [1e30, 0, 0, 0]])
    assert model.score_samples(outliers).max() < model.score_samples(X).min()
    with pytest.raises(ValueError, match="search=True"):
        model.detection_threshold()


@settings(max_examples=30)
@given(st.integers(1, 500), st.floats(1e-3, 0.999))
def test_threshold_is_highest_within_false_alarm_rate(n, rate):
    scores = np.random.default_rng(n).permutation(n)
    if (n + 1) * rate < 1 - 1e-9:
        with pytest.raises(ValueError, match="Pass more as background"):
            compute_lower_threshold(scores, rate)
    else:
        # A new row is as likely to fall in any of the n + 1 intervals between the scores.
        intervals_below = compute_lower_threshold(scores, rate) + 1
        assert intervals_below - 1e-6 <= rate * (n + 1) < intervals_below + 1
