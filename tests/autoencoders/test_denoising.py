import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

from skdimred import DenoisingAutoencoder

SMALL = {"hidden_layer_sizes": (48,), "gaps": 0, "learning_rate": 0.01, "random_state": 0}


def flatten_rows(X):
    return X.reshape(len(X), -1)


def compute_mse(a, b):
    return np.mean((flatten_rows(a) - flatten_rows(b)) ** 2)


def compute_linear_mse(X, y, X_test, y_test):
    return compute_mse(
        LinearRegression().fit(flatten_rows(X), flatten_rows(y)).predict(flatten_rows(X_test)),
        y_test,
    )


def test_linear_noiseless_model_recovers_pca_subspace():
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(3000, 12))
        * 0.7 ** np.arange(12)
        @ np.linalg.qr(rng.normal(size=(12, 12))).Q
    )
    model = DenoisingAutoencoder(n_components=3, hidden_layer_sizes=(), noise=0, max_epochs=10)
    model.set_params(random_state=0).fit(X + 5)
    directions = model.inverse_transform(np.eye(3)) - model.inverse_transform(np.zeros((1, 3)))
    pca = PCA(3).fit(X + 5)
    assert subspace_angles(directions.T, pca.components_.T).max() < 0.03
    best = compute_mse(pca.inverse_transform(pca.transform(X + 5)), X + 5)
    assert compute_mse(model.predict(X + 5), X + 5) == pytest.approx(best, rel=2e-3)


def test_denoising_error_is_below_linear_regression(denoiser, tones):
    rng = np.random.default_rng(1)
    clean, noisy = tones[0].repeat(5, axis=0), rng.normal(tones[1], 0.3)
    linear = compute_linear_mse(rng.normal(clean, 0.3), clean, noisy, tones[1])
    assert compute_mse(denoiser.predict(noisy), tones[1]) < 0.5 * linear
    decoded = denoiser.inverse_transform(denoiser.transform(noisy))
    np.testing.assert_allclose(decoded, denoiser.predict(noisy), atol=1e-5)


def test_score_is_negative_unexplained_variance_fraction(denoiser, tones):
    mse = compute_mse(denoiser.predict(np.random.default_rng(1).normal(tones[1], 0.3)), tones[1])
    assert denoiser.score(tones[1]) == pytest.approx(-mse / tones[1].var(), rel=0.1)
    with pytest.raises(ValueError, match=r"y with rows of shape \(2, 48\)"):
        denoiser.score(tones[1], tones[1][:, 0])


def test_separates_source_with_other_shape_and_units(tones):
    rng = np.random.default_rng(1)
    interferences = [rng.normal(size=(len(y), 2, 1)) * np.sin(0.8 * np.arange(48)) for y in tones]
    X, X_test = (
        rng.normal(y + interference, 0.3)
        for y, interference in zip(tones, interferences, strict=True)
    )
    linear = compute_linear_mse(X, tones[0], X_test, tones[1])
    model = DenoisingAutoencoder(max_epochs=20, **SMALL).fit(X, tones[0])
    assert compute_mse(model.predict(X_test), tones[1]) < 0.6 * linear
    model.set_params(max_epochs=10).fit(X, 1e-22 * tones[0][:, 0])
    assert compute_mse(1e22 * model.predict(X_test), tones[1][:, 0]) < linear


def test_signal_dependent_noise_is_not_swapped_between_rows():
    rng = np.random.default_rng(0)
    y = rng.uniform(1, 10, (2000, 1)) * np.ones(4)
    X = y + (y > 5.5) * rng.normal(0, 2, y.shape)
    model = DenoisingAutoencoder(max_epochs=15, **SMALL).fit(X, y)
    noiseless = np.linspace(1.2, 4, 20)[:, None] * np.ones(4)
    swapped = DenoisingAutoencoder(max_epochs=15, **SMALL).fit(y + rng.permutation(X - y), y)
    assert compute_mse(model.predict(X), y) < compute_mse(swapped.predict(X), y)
    assert compute_mse(model.predict(noiseless), noiseless) < 0.05


def test_noise_function_is_redrawn_for_every_batch(tones):
    offsets = []

    def add_offset(clean, rng):
        offsets.append(rng.normal(size=(len(clean), 2, 1)))
        return clean + offsets[-1]

    model = DenoisingAutoencoder(noise=add_offset, max_epochs=2, **SMALL).fit(tones[0])
    assert len({offset.flat[0] for offset in offsets}) == len(offsets) > 24
    assert compute_mse(model.predict(tones[1] + 1.5), tones[1]) < 1e-3


def test_noisy_channel_is_reconstructed_from_low_noise_channel(tones):
    std = np.array([[0.02], [3.0]])
    model = DenoisingAutoencoder(noise=std, max_epochs=1, **SMALL).fit(tones[0])
    assert (
        compute_mse(model.predict(np.random.default_rng(0).normal(tones[1], std)), tones[1]) < 1e-3
    )


def test_predict_keeps_high_snr_detail_outside_subspace():
    images = load_digits().images[:, None]
    noisy = np.random.default_rng(0).normal(images[100:], 0.5)
    model = DenoisingAutoencoder(noise=0.5, max_epochs=1, **SMALL).fit(images[:30])
    decoded = model.inverse_transform(model.transform(noisy))
    assert compute_mse(model.predict(noisy), images[100:]) < 1.1 * 0.5**2
    assert compute_mse(decoded, images[100:]) > 5 * 0.5**2


def test_small_latent_space_compresses_better_than_pca(tones):
    model = DenoisingAutoencoder(n_components=4, noise=0, max_epochs=25, **SMALL).fit(tones[0])
    pca = PCA(4).fit(flatten_rows(tones[0]))
    linear = compute_mse(pca.inverse_transform(pca.transform(flatten_rows(tones[1]))), tones[1])
    assert compute_mse(model.inverse_transform(model.transform(tones[1])), tones[1]) < 0.33 * linear
