"""Write the fixtures of the current format version, with the outputs that they must reproduce.

Usage: python tests/persistence/write_fixtures.py [NAME ...]

Run it only while that version is unreleased.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline

import skdimred
from skdimred.persistence import FORMAT_VERSION
from skdimred.siamese._encoders import _FACTORIES

PIPELINES = {
    "table": ("SiameseAETransformer", "auto", (4,)),
    "series": ("SiameseTransformer", "auto", (1, 32)),
    "image": ("SiameseVATTransformer", "auto", (1, 12, 14)),
    "spectrogram": ("SiameseVATTransformer", "spectrogram", (1, 12, 14)),
}
NAMES = [*PIPELINES, "index", "discovery", "svd", "density", "posterior"]
NAMES += ["denoising", "variational", "likelihood", "sequential", "tempered"]
TRAINING = {"max_epochs": 2, "random_state": 0}


def fit_pipeline(name):
    class_name, encoder, shape = PIPELINES[name]
    classes = np.arange(24) % 3
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(3, *shape))[classes], 0.1).astype(np.float32)
    transformer = getattr(skdimred, class_name)(n_components=4, encoder=encoder, **TRAINING)
    pipeline = make_pipeline(transformer, KMeans(3, random_state=0))
    pipeline.fit(X, np.where(classes == 2, -1, classes))
    X = X[:3]
    outputs = {"X": X, "embedding": transformer.transform(X), "clusters": pipeline.predict(X)}
    if name == "table":
        outputs["rebuilt"] = transformer.inverse_transform(outputs["embedding"])
    return pipeline, outputs


def fit_fixture(name):
    """Return the fitted estimator, and its input followed by each method's output."""
    if name in PIPELINES:
        return fit_pipeline(name)
    rng = np.random.default_rng(0)
    theta = rng.uniform(0, [1, 6.28], (120, 2))
    waves = theta[:, :1] * np.exp(1j * (theta[:, 1:] + np.arange(6)))
    flow = {"bounds": [[0, 1], [0, 6.28]], "periodic": [1], "n_couplings": 2, "width": 8} | TRAINING
    autoencoder = {"noise": 0.1, "hidden_layer_sizes": (4,)} | TRAINING
    match name:
        case "index":
            metadata = {"detector": ["H1", "L1"], "gps_time": [1e9, 1e9 + 60]}
            index = skdimred.SimilarityIndex()
            return index.fit([[0, 0], [3, 4]], ids=["001", "002"], metadata=metadata), {}
        case "discovery":
            X, methods = rng.normal(5 * (np.arange(30)[:, None] % 3), 0.1, (30, 2)), ["predict"]
            model = skdimred.ClassDiscovery(random_state=0).fit(X, [0, 1, -1] * 10)
        case "svd":
            X, methods = waves, ["transform"]
            model = skdimred.WaveformSVD(n_components=1, whiten=True, random_state=0).fit(X)
        case "density":
            X, methods = theta, ["transform", "score_samples"]
            model = skdimred.FlowDensity(**flow).fit(X)
        case "posterior":
            X, methods = waves, ["predict"]
            embedding = skdimred.WaveformSVD(random_state=0)
            model = skdimred.FlowPosterior(embedding=embedding, noise=0.1, **flow).fit(X, theta)
        case "likelihood":
            X = rng.normal(theta, 0.1)
            model = skdimred.FlowLikelihood(**flow).fit(X, theta)
            return model, {
                "X": X[:3],
                "theta": theta[:3],
                "log_prob": model.log_prob(X[:3], theta[:3]),
            }
        case "sequential":
            X, methods = theta / 7, ["score_samples"]
            model = skdimred.SequentialPosterior(
                simulator=lambda theta, rng: rng.normal(theta, 0.1),
                prior=[(0, 1), (0, 1)],
                n_simulations=100,
                n_rounds=1,
                posterior=skdimred.FlowPosterior(n_couplings=0, width=8, max_epochs=1),
                density=skdimred.FlowDensity(n_couplings=0, width=8, max_epochs=1),
                random_state=0,
            ).fit([0.5, 0.5])
        case "tempered":
            X, methods = theta / 7, ["score_samples"]
            model = skdimred.TemperedPosterior(
                log_likelihood=lambda theta: -theta.sum(axis=1),
                prior=[(0, 1), (0, 1)],
                n_draws=500,
                density=skdimred.FlowDensity(n_couplings=0, width=8, max_epochs=1),
                random_state=0,
            ).fit()
        case "denoising":  # These series use the matched filter and the templates.
            X = np.sin((0.5 + 0.2 * theta[:, :1]) * np.arange(32) + theta[:, 1:])
            methods = ["transform", "predict", "score_samples"]
            model = skdimred.DenoisingAutoencoder(**autoencoder).fit(X)
        case "variational":
            X, methods = waves.real, ["transform", "predict", "score_samples", "elbo"]
            model = skdimred.VariationalAutoencoder(**autoencoder).fit(X)
    return model, {"X": X[:3]} | {method: getattr(model, method)(X[:3]) for method in methods}


def describe_fixed_samples():
    """Return some outputs of each descriptor, whose code a saved model refers to by name."""
    outputs = {}
    for name, shape in product(sorted(_FACTORIES.keys() - {"pretrained"}), [(2, 200), (2, 70, 90)]):
        descriptor, rng = _FACTORIES[name](shape), np.random.default_rng(0)
        if descriptor.ndim in (None, 1 + len(shape)):
            for key, weight in descriptor.state_dict().items():
                if key.endswith(("weight", "kernels")):
                    weight.copy_(torch.tensor(rng.normal(0, 0.3, weight.shape)))
            values = descriptor(torch.tensor(rng.random((1, *shape)) ** 9).float())[0].detach()
            outputs[f"{name} {shape}"] = values[:: 1 + len(values) // 100].numpy()
    return outputs


if __name__ == "__main__":
    directory = Path(__file__).parent / "formats" / str(FORMAT_VERSION)
    directory.mkdir(exist_ok=True)
    np.savez(directory / "descriptors.npz", **describe_fixed_samples())
    for name in sys.argv[1:] or NAMES:
        model, outputs = fit_fixture(name)
        skdimred.save(model, directory / f"{name}.safetensors")
        if outputs:
            np.savez(directory / f"{name}.npz", **outputs)
