import numpy as np
import pytest

from skdimred import DenoisingAutoencoder, VariationalAutoencoder


@pytest.fixture(scope="session")
def tones():
    """Training and test series (n, 2, 48): one tone, of random frequency, in two channels."""
    rng = np.random.default_rng(0)
    phases = rng.uniform(0.3, 1.5, (2000, 1, 1)) * np.arange(48) + rng.uniform(0, 7, (2000, 1, 1))
    return np.split(np.sin(phases + np.array([[0], [1.5]])) * np.hanning(50)[1:-1], [1500])


@pytest.fixture(scope="session")
def denoiser(tones):
    settings = {"hidden_layer_sizes": (48,), "max_epochs": 25, "learning_rate": 0.01}
    return DenoisingAutoencoder(noise=0.3, random_state=0, **settings).fit(tones[0])


@pytest.fixture(scope="session")
def vae(tones):
    settings = {"hidden_layer_sizes": (48,), "max_epochs": 25, "learning_rate": 0.01}
    return VariationalAutoencoder(random_state=0, **settings).fit(tones[0])


@pytest.fixture(params=[DenoisingAutoencoder, VariationalAutoencoder])
def make_model(request):
    """A factory of either estimator, with a small network and one epoch."""
    defaults = {"hidden_layer_sizes": (8,), "max_epochs": 1, "random_state": 0}
    return lambda **settings: request.param(**defaults | settings)
