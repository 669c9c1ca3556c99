"""Our time as a ratio of what people would otherwise run, and how all of it grows with size.

python examples/benchmarks/speed.py [--only steps glitches rows imports umap survey]
"""

import argparse
import math
import subprocess
import sys
import timeit
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import peers
import survey
import synthetic
import torch
from protocol import embed_hidden, kmeans_nmi, score, show, timed
from sklearn.datasets import load_digits
from tasks import TASKS, available, read_fashion, three_splits
from torch import nn

from skdimred import SiameseVATTransformer
from skdimred._training import Batches, TrainingConfig
from skdimred.base import NeuralEstimator
from skdimred.nn import PretrainedDescriptor, ResidualMLP

N_FOR_DINO = 24


def quickest(*functions, calls=1, rounds=5):
    """Each function's least seconds a call. They take turns, so that all meet the same machine."""
    times = [[timeit.timeit(call, number=calls) for call in functions] for _ in range(rounds)]
    return np.min(times, axis=0) / calls


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(NeuralEstimator):
    """The least that an estimator can be, so that all beyond the bare loop is the library's."""

    network: Any = None
    large: bool = False

    def _prepare_training(self, X, y, context):
        x, rows = torch.from_numpy(X), torch.arange(len(X))
        batches = Batches.from_shuffled_rows(
            lambda some: (x[some], {"y": y[some]}), rows, self.batch_size
        )
        return TrainingConfig(self._terms, batches, 0, 1e-3, use_all_threads=self.large)

    def _terms(self, module, x, z, target):
        return {"error": (1, nn.functional.mse_loss(z, target["y"]))}

    def _build_network(self):
        return self.network()

    def _build_fixed_modules(self, weights):
        pass


def bare_loop(network, x, y, n_epochs, n_threads):
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    module = network()
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0, fused=True)
    for _ in range(n_epochs):
        for rows in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            nn.functional.mse_loss(module(x[rows]), y[rows]).backward()
            optimizer.step()
    torch.set_num_threads(before)


def convolutions():
    sizes = (1, 32), (32, 64), (64, 64)
    layers = [part for size in sizes for part in (nn.Conv2d(*size, 3, 2, 1), nn.ReLU())]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 6 * 6, 32))


def steps():
    for size, network, shape, n_epochs in [
        ("small", partial(ResidualMLP, 64, 32), (64,), 30),
        ("large", convolutions, (1, 48, 48), 1),
    ]:
        x, y, large = torch.randn(2048, *shape), torch.randn(2048, 32), size == "large"
        model = Regressor(network=network, large=large, max_epochs=n_epochs, device="cpu")
        bare = partial(bare_loop, network, x, y, n_epochs, torch.get_num_threads() if large else 1)
        seconds = quickest(partial(model.fit, x.numpy(), y), bare) / (n_epochs * len(x) / 128)
        yield f"a training step, {size} network", "a bare torch loop", *seconds


def glitches():
    X, truth = synthetic.glitches(7932)
    y = three_splits(X, truth)[0].y
    extract, some = PretrainedDescriptor(), torch.from_numpy(X[:N_FOR_DINO]) / 255
    with torch.no_grad():
        extract(some[:1])
        dino = timed(extract, some)[1] / len(some) * len(X)
    peer = f"DINOv2-small features, scaled from {N_FOR_DINO} glitches"
    model = SiameseVATTransformer(random_state=0)
    fit, transform = timed(model.fit, X, y)[1], timed(model.transform, X)[1]
    yield "fit, then transform, 7,932 glitches", peer, fit + transform, dino
    yield "transform, 7,932 glitches", peer, transform, dino


def rows():
    for kind, encoder, X in [
        ("row of a table", "auto", load_digits().data),
        ("glitch", "spectrogram", synthetic.glitches(64)[0]),
    ]:
        model = SiameseVATTransformer(encoder=encoder, max_epochs=1, device="cpu").fit(X)
        network = torch.no_grad()(nn.Sequential(model.describer_, model.net_.module_))
        calls = partial(model.transform, X[:1]), partial(network, torch.tensor(X[:1]).float())
        yield f"transform of one {kind}", "the bare network", *quickest(*calls, calls=100)


def imports():
    def python(line):
        return partial(subprocess.run, [sys.executable, "-c", line], check=True)

    lines = "import skdimred", "from skdimred import SiameseVATTransformer"
    peer = python("import torch, skorch, sklearn")
    *ours, theirs = quickest(*map(python, lines), peer, rounds=3)
    for line, seconds in zip(lines, ours, strict=True):
        yield f"`{line}`", "importing torch, skorch and scikit-learn", seconds, theirs


def umap():
    from umap import UMAP

    peers.compile_umap()
    for task, (split, *_) in available(name for name in TASKS if "simulated" not in name):
        model, truth = SiameseVATTransformer(random_state=0), split.truth[split.hidden]
        our_result = min((timed(embed_hidden, model, split) for _ in "12"), key=lambda r: r[1])
        results = our_result, timed(peers.pca_umap, split.X[split.hidden], 0)
        scores = [score(task, embedding, truth) for embedding, _ in results]
        work, peer = f"fit and embed `{task}`", "UMAP on the hidden rows alone"
        yield f"{work}: {scores[0]:.2f}", f"{peer}: {scores[1]:.2f}", *(r[1] for r in results)

    # Without a seed UMAP uses every core, and those paths need compiling too.
    split = three_splits(*read_fashion("train"))[0]
    flat = peers.pca(split.X[:10_000])
    reducer = UMAP(n_components=10, min_dist=0).fit(flat[:5000])
    model = SiameseVATTransformer(random_state=0).fit(flat[:5000])
    calls = (partial(fitted.transform, flat[5000:]) for fitted in (model, reducer))
    yield "transform, 5,000 flat rows", "`UMAP.transform`", *quickest(*calls, rounds=2)

    results = timed(embed_hidden, model, split), timed(peers.pca_umap, split.X, None)
    truth = split.truth[split.hidden]
    scores = kmeans_nmi(results[0][0], truth), kmeans_nmi(results[1][0][split.hidden], truth)
    work = f"fit and embed 60,000 Fashion images: {scores[0]:.2f}"
    yield work, f"UMAP: {scores[1]:.2f}", *(seconds for _, seconds in results)


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 0.1 else ("ms", 1000)
    digits = max(0, 2 - math.floor(math.log10(seconds * scale)))
    return f"{seconds * scale:,.{digits}f} {unit}"


def main():
    parts = {part.__name__: part for part in (steps, glitches, rows, imports, umap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*parts, "survey"], default=[*parts, "survey"])
    chosen = parser.parse_args().only
    SiameseVATTransformer(max_epochs=1).fit(np.eye(9))  # Torch imports much on its first fit.

    table = {
        work: [peer, duration(ours), duration(theirs), ours / theirs]
        for name in chosen
        if name in parts
        for work, peer, ours, theirs in parts[name]()
    }
    if table:
        columns = ["Against", "Ours", "Theirs", "Ratio"]
        show("A score follows a colon", pd.DataFrame.from_dict(table, "index", columns=columns))
    if "survey" in chosen:
        show("Seconds, at the usual size and ten times it", survey.table(), digits=2)


if __name__ == "__main__":
    main()
