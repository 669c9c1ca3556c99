import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from torch.distributions import Normal, kl_divergence

from skdimred import VariationalAutoencoder
from skdimred.losses import gaussian_kl, gaussian_nll


@settings(max_examples=20)
@given(st.integers(0, 1000), st.floats(-5, 5))
def test_loss_terms_match_torch_distributions(seed, log_variance):
    generator = torch.Generator().manual_seed(seed)
    mean, log_std = torch.randn(2, 3, 5, generator=generator, dtype=torch.float64)
    expected = kl_divergence(Normal(mean, log_std.exp()), Normal(0, 1)).sum(1)
    torch.testing.assert_close(gaussian_kl(mean, log_std), expected)
    log_variance = mean.new_tensor(log_variance)
    expected = -Normal(0, (log_variance / 2).exp()).log_prob(mean).sum(1)
    torch.testing.assert_close(gaussian_nll(mean.square().sum(1), log_variance, 5), expected)


def test_linear_elbo_reaches_probabilistic_pca_likelihood():
    rng = np.random.default_rng(0)
    X = 1e-3 * rng.normal(rng.normal(size=(3000, 2)) @ rng.normal(size=(2, 6)), 0.5)
    model = VariationalAutoencoder(n_components=2, hidden_layer_sizes=(), max_epochs=20)
    model.set_params(learning_rate=0.01, random_state=0).fit(X)
    exact, bound = PCA(2).fit(X).score_samples(X), model.elbo(X, n_draws=200)
    assert exact.mean() - 0.03 < bound.mean() <= exact.mean()
    assert np.std(bound - exact) < 0.15 * np.std(exact)


def test_defaults_avoid_posterior_collapse():
    scale = 1e-22
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 40)
    ring = np.column_stack([np.cos(angles), np.sin(angles), np.cos(2 * angles)])
    model = VariationalAutoencoder(batch_size=40, max_epochs=60, random_state=0).fit(scale * ring)
    assert model.history_["kl"].iloc[-1] > 2
    assert np.mean((model.predict(scale * ring) / scale - ring) ** 2) < 0.1 * ring.var()


def test_samples_match_std_of_training_data(vae, tones):
    samples = vae.sample(500, random_state=1)
    np.testing.assert_array_equal(samples, vae.sample(500, random_state=1))
    assert not np.array_equal(vae.sample(), vae.sample())
    assert np.corrcoef(samples.std(0).ravel(), tones[0].std(0).ravel())[0, 1] > 0.9
    assert samples.std() == pytest.approx(tones[0].std(), rel=0.1)
    first, again = (vae.sample(random_state=np.random.default_rng(0)) for _ in range(2))
    np.testing.assert_array_equal(first, again)


def test_interpolate_is_linear_in_latent_space(vae, tones):
    path = vae.interpolate(*tones[1][:2], n_steps=5)
    np.testing.assert_allclose(path[[0, -1]], vae.predict(tones[1][:2]), atol=1e-9)
    middle = vae.transform(tones[1][:2]).mean(0, keepdims=True)
    np.testing.assert_allclose(path[2:3], vae.inverse_transform(middle), atol=1e-5)
    with pytest.raises(ValueError, match="one sample"):
        vae.interpolate(tones[1][:2], tones[1][2:4])


def test_any_y_is_ignored(tones):
    X = tones[0][:20]
    model = VariationalAutoencoder(hidden_layer_sizes=(), max_epochs=1, random_state=0)
    np.testing.assert_array_equal(model.fit_transform(X, X[:, 0, :2]), model.fit_transform(X))
    assert model.score(X, X[:, 0, :2]) == model.elbo(X).mean()
