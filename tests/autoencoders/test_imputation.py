import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from skdimred import DenoisingAutoencoder, VariationalAutoencoder, load, save
from skdimred._torch.noise import Noise
from skdimred.autoencoders._data import TrainingSet
from skdimred.autoencoders._subspace import Subspace
from skdimred.autoencoders._templates import Templates


def compute_conditional_mean(covariance, gapped):
    filled = gapped.reshape(len(gapped), -1).copy()
    for row in filled:
        gap = np.isnan(row)
        weights = np.linalg.solve(covariance[~gap][:, ~gap], row[~gap])
        row[gap] = covariance[gap][:, ~gap] @ weights
    return filled.reshape(gapped.shape)


@settings(max_examples=10)
@given(
    seed=st.integers(0, 1000), fraction=st.sampled_from([0, 0.1, 0.9, 1]), is_float32=st.booleans()
)
def test_impute_keeps_observed_values_exactly(denoiser, vae, tones, seed, fraction, is_float32):
    rng = np.random.default_rng(seed)
    X = rng.normal(tones[1][:3]).astype("f4" if is_float32 else "f8")
    X[rng.random(X.shape) < fraction] = np.nan
    before, observed = X.copy(), ~np.isnan(X)
    for filled in denoiser.impute(X), vae.impute(X), *vae.impute(X, 2).swapaxes(0, 1):
        assert np.isfinite(filled).all()
        assert filled[observed].tobytes() == X[observed].tobytes()
    np.testing.assert_array_equal(X, before)


def test_linear_model_matches_gaussian_conditioning():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(6, 6))
    X = rng.normal(size=(8000, 6)) @ mixing
    gapped = np.where(rng.random((200, 6)) < 0.3, np.nan, X[:200])
    model = DenoisingAutoencoder(hidden_layer_sizes=(), max_epochs=1, random_state=0).fit(X)
    expected = compute_conditional_mean(mixing.T @ mixing, gapped)
    assert np.std(model.impute(gapped) - expected) < 0.03 * X.std()


def test_imputation_error_is_below_gaussian_conditioning(denoiser, tones):
    gapped = np.random.default_rng(0).normal(tones[1], 0.3)
    gapped[..., 20:28] = np.nan
    covariance = np.cov(tones[0].reshape(1500, -1).T) + 0.3**2 * np.eye(96)
    errors = [
        np.mean((filled - tones[1])[..., 20:28] ** 2)
        for filled in (denoiser.impute(gapped), compute_conditional_mean(covariance, gapped))
    ]
    assert errors[0] < 0.5 * errors[1]


@pytest.mark.parametrize("scale", [1, 1e-22])
def test_templates_recover_phase_in_long_gap(tones, scale, tmp_path):
    model = DenoisingAutoencoder(noise=0.1 * scale, hidden_layer_sizes=(8,), max_epochs=1)
    model.set_params(random_state=0).fit(scale * tones[0])
    assert model.templates_ is not None
    rng, truth = np.random.default_rng(0), tones[1][:100]
    gap = abs(np.arange(48) - rng.integers(20, 28, (100, 1, 1)).repeat(2, 1)) < 10
    gapped = np.where(gap, np.nan, scale * rng.normal(truth, 0.1))
    filled = model.impute(gapped)
    assert np.mean((filled / scale - truth)[gap] ** 2) < 0.02
    np.testing.assert_allclose(model.impute(gapped[50:51])[0], filled[50], atol=1e-9 * scale)
    one_channel = np.where([[True], [False]], scale * truth, np.nan)
    assert np.mean((model.impute(one_channel) / scale - truth)[:, 1] ** 2) < 0.05
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").impute(gapped), filled)


@pytest.mark.parametrize(("group_size", "stored_fraction", "tolerance"), [(1, 1, 0.3), (4, 0, 0)])
def test_templates_hold_training_rows_only_on_request(
    tones, group_size, stored_fraction, tolerance
):
    data = TrainingSet(tones[0][:30], None, Noise((2, 48)))
    templates = Templates.from_training_set(data, Subspace(96), group_size)
    series = F.normalize(torch.tensor(tones[0][data.train_indices, 0]).float())
    overlaps = (templates.pairs @ templates.basis.T @ series.T).square().sum(0).amax(0)
    assert (overlaps > 0.9999).float().mean() == pytest.approx(stored_fraction, abs=tolerance)


def test_non_oscillating_rows_store_no_templates(make_model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 8)) @ rng.normal(size=(8, 40))
    assert make_model(noise=0.1).fit(X).templates_ is None


def test_draws_have_nominal_coverage():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 6)), 0.5)
    model = VariationalAutoencoder(n_components=2, hidden_layer_sizes=(), max_epochs=15)
    model.set_params(learning_rate=0.01, random_state=0).fit(X[400:])
    gap = rng.random((400, 6)) < 0.3
    draws = model.impute(np.where(gap, np.nan, X[:400]), 19)
    assert draws.shape == (400, 19, 6)
    covered = (draws.min(1) < X[:400]) & (X[:400] < draws.max(1))
    assert covered[gap].mean() == pytest.approx(0.9, abs=0.04)


def test_std_of_draws_matches_imputation_error(vae, tones):
    gapped = np.where(abs(np.arange(48) - 24) < 5, np.nan, tones[1][:40])
    error = (vae.impute(gapped) - tones[1][:40])[..., 20:29]
    std = vae.impute(gapped, 20, random_state=0).std(1)[..., 20:29]
    assert np.sqrt(np.mean(std**2) / np.mean(error**2)) == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_masked_values_are_filled(denoiser, tones, dtype):
    X = (3 * tones[1][:2]).astype(dtype)
    expected = denoiser.impute(np.where(X > 1, np.nan, X))
    np.testing.assert_array_equal(denoiser.impute(np.ma.masked_greater(X, 1)), expected)


@pytest.mark.parametrize("method", ["predict", "transform", "score_samples", "elbo"])
def test_nan_error_message_names_impute(vae, tones, method):
    with pytest.raises(ValueError, match=r"contains NaN, at index .* impute\(X\)"):
        getattr(vae, method)(np.full_like(tones[1][:1], np.nan))


def test_impute_raises_on_infinity(denoiser, tones):
    with pytest.raises(ValueError, match="infinity"):
        denoiser.impute(np.full_like(tones[1][:1], np.inf))


def test_diverged_imputer_gets_zero_weight(tones):
    settings = {"hidden_layer_sizes": (8,), "max_epochs": 1, "learning_rate": 1.0}
    assert DenoisingAutoencoder(random_state=0, **settings).fit(tones[0]).filler_trust_ == 0
