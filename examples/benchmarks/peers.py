"""What people use today. Each peer is fitted on the hidden rows alone, but NCA on labelled ones."""

import time
from functools import cache

import joblib
import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import scale
from tasks import CACHE

from skdimred.nn import PretrainedDescriptor


class CachedDino(PretrainedDescriptor):
    """DINOv2-small, with each row's features kept on disk: they take an hour to extract."""

    def forward(self, x):
        folder = CACHE / "dinov2"
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{joblib.hash(row.cpu().numpy())}.npy" for row in x]
        missing = [i for i, path in enumerate(paths) if not path.exists()]
        if missing:
            for i, features in zip(missing, super().forward(x[missing]), strict=True):
                np.save(paths[i], features.cpu().numpy())
        return torch.from_numpy(np.stack([np.load(path) for path in paths])).to(x.device)


@cache
@torch.no_grad()
def dino_seconds_an_image():
    """Measure afresh the time that the cache hides."""
    extract, images = PretrainedDescriptor(), torch.rand(32, 1, 28, 28)
    extract(images[:1])
    start = time.perf_counter()
    extract(images)
    return (time.perf_counter() - start) / len(images)


def raw(X, seed=None):
    return X.reshape(len(X), -1).astype(np.float32)


def pca(X, seed=None):
    flat = raw(X)
    return PCA(min(50, *flat.shape), random_state=0).fit_transform(flat)


def umap(X, seed):
    from umap import UMAP

    return UMAP(n_components=10, min_dist=0, random_state=seed).fit_transform(X)


def compile_umap():
    """Run both of UMAP's paths, for small and large inputs, so that no timing includes that."""
    for n_rows in 300, 4200:
        umap(np.random.default_rng(0).random((n_rows, 5), np.float32), 0)


def pca_umap(X, seed):
    return umap(pca(X), seed)


def nca_umap(split, seed):
    """Learn a metric on 1,200 labelled rows' principal components, and apply it to the hidden."""
    components = pca(split.X)
    components /= components.std()
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~split.hidden))[:1200]
    classes = np.unique(split.truth[rows], return_inverse=True)[1]
    nca = NeighborhoodComponentsAnalysis(random_state=0).fit(components[rows], classes)
    return umap(nca.transform(components[split.hidden]), seed)


def minirocket_umap(X, seed):
    """An image is read as a series along its width, whose channels are its rows."""
    from aeon.transformations.collection.convolution_based import MiniRocket

    series = X.reshape(len(X), -1, X.shape[-1]).astype(np.float32)
    return pca_umap(scale(np.float64(MiniRocket(2000, random_state=0).fit_transform(series))), seed)


@torch.no_grad()
def dino(X, seed=None):
    return np.concatenate([CachedDino()(rows / 255) for rows in torch.tensor(X).split(16)])


def dino_umap(X, seed):
    return umap(dino(X), seed)
