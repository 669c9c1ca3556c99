"""Default settings must stay ahead of UMAP, whose figures are in docs/benchmarks.md."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

from skdimred import SiameseAETransformer, SiameseVATTransformer
from skdimred.metrics import nmi_score


def score_hidden_classes(model, X, truth, hidden):
    Z = model.fit(X, np.where(hidden, None, truth)).transform(X[hidden])
    kmeans = KMeans(len(set(truth[hidden])), n_init=10, random_state=0)
    return nmi_score(truth[hidden], kmeans.fit_predict(Z))


@pytest.mark.parametrize("cls", [SiameseAETransformer, SiameseVATTransformer])
def test_digits(cls):
    X, digit = load_digits(return_X_y=True)
    splits = digit >= 5, digit < 5, digit % 2 == 1
    assert (
        np.mean([score_hidden_classes(cls(random_state=0), X, digit, split) for split in splits])
        > 0.885
    )


def test_a_rare_class_of_real_glitches(real_data):
    with np.load(real_data / "glitches" / "o3_livingston.npz") as glitches:
        X, truth = glitches["X"], glitches["y"]
    rare = truth == "Fast_Scattering"
    kept = ~rare | (rare.cumsum() <= 12)
    model = SiameseVATTransformer(encoder="spectrogram", random_state=0)
    assert score_hidden_classes(model, X[kept], truth[kept], np.ones(kept.sum(), bool)) > 0.9
