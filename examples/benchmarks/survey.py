"""Every estimator, loader and command, at its usual size and ten times that. See speed.py."""

import os
import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pandas as pd
import synthetic
from loading import DURATIONS, draw_plots
from protocol import timed

import skdimred
from skdimred.datasets import load_gravity_spy, load_samples, make_glitches, make_lisa_signals
from skdimred.signal import qscan


# Each yields names and calls that are timed in turn, for n rows, in an empty folder.
def siamese(n):
    X, y = synthetic.make_labelled_table(n)
    for name in "SiameseTransformer", "SiameseAETransformer", "SiameseVATTransformer":
        model = getattr(skdimred, name)(random_state=0)
        yield f"`{name}.fit`, table", partial(model.fit, X, y)
    yield "`save`, then `load`", lambda: (skdimred.save(model, "model"), skdimred.load("model"))
    Z, index = model.transform(X), skdimred.SimilarityIndex()
    yield "`ClassDiscovery.fit`", partial(skdimred.ClassDiscovery().fit, Z, y)
    yield "`SimilarityIndex.fit`, 100 queries", lambda: list(map(index.fit(Z).query, Z[:100]))
    yield "`SiameseVATTransformer.fit`, series", partial(model.fit, synthetic.make_chirps(n)[0])


def spectrograms(n):
    X = synthetic.glitches(n)[0]
    for name in "SiameseAETransformer", "SiameseVATTransformer":
        model = getattr(skdimred, name)(encoder="spectrogram", random_state=0)
        yield f"`{name}.fit`, glitches", partial(model.fit, X)


def lisa(n):
    (X, theta), svd = synthetic.make_chirps(n), skdimred.WaveformSVD(32)
    yield "`WaveformSVD.fit_transform`", partial(svd.fit_transform, X)
    density = skdimred.FlowDensity(random_state=0)
    yield "`FlowDensity.fit`", partial(density.fit, theta)
    yield "`FlowDensity.score_samples`", partial(density.score_samples, theta)
    posterior = skdimred.FlowPosterior(embedding=svd, noise=1.0, random_state=0)
    yield "`FlowPosterior.fit`", partial(posterior.fit, X, theta)
    yield "`FlowPosterior.sample`, 100 a row", partial(posterior.sample, X, 100)
    for name in "DenoisingAutoencoder", "VariationalAutoencoder":
        model = getattr(skdimred, name)(noise=1.0, random_state=0)
        yield f"`{name}.fit`", partial(model.fit, X)
        yield f"`{name}.predict`", partial(model.predict, X)


def loaders(n):
    plots, folder = draw_plots(Path()), Path("plots")
    folder.mkdir()
    with h5py.File("set.h5", "w") as file:
        for number, views in enumerate(synthetic.glitches(n)[0]):
            for duration, plot, view in zip(DURATIONS, plots, views, strict=True):
                os.link(plot, folder / f"H1_{number:010}_spectrogram_{duration}.png")
                file[f"Blip/train/{number}/{duration}.png"] = view[None] / np.float32(255)
    yield "`load_gravity_spy`, plots", partial(load_gravity_spy, folder, verbose=False)
    yield "`load_gravity_spy`, HDF5", partial(load_gravity_spy, "set.h5", verbose=False)
    yield "`make_glitches`", partial(make_glitches, n, random_state=0)
    yield "`make_lisa_signals`", partial(make_lisa_signals, n, random_state=0)


def strain(n):
    noise = np.random.default_rng(0).normal(0, 1e-21, 4096 * (64 + n))
    yield "`qscan`", partial(qscan, noise, 4096, 32 + np.arange(n), start_time=0)


def command(line):
    arguments = [sys.executable, "-m", "skdimred", *line.split(), "--quiet"]
    return partial(subprocess.run, arguments, check=True, stdout=subprocess.DEVNULL)


def commands(n):
    X, y = synthetic.make_labelled_table(n)
    pd.DataFrame(X[:, :16]).add_prefix("x").assign(label=y).to_csv("table.csv", index=False)
    yield "`load_samples`, CSV", partial(load_samples, "table.csv")
    yield "`skdimred discover`, CSV", command("discover table.csv --out found")
    yield "`skdimred embed`, CSV", command("embed found table.csv --out new.csv")
    yield "`skdimred similar`", command("similar found --id 0")


def demo(n):
    yield "`skdimred demo`", command(f"demo --size {n}")


USUAL_ROWS = {
    siamese: 5000,
    spectrograms: 500,
    lisa: 500,
    loaders: 40,
    strain: 10,
    commands: 5000,
    demo: 200,
}


def table():
    records = {}
    for jobs, n in USUAL_ROWS.items():
        for column, size in ("Usual", n), ("Ten times", 10 * n):
            with TemporaryDirectory() as folder, chdir(folder):
                for name, call in jobs(size):
                    records.setdefault(name, {"Usual rows": f"{n:,}"})[column] = timed(call)[1]
    times = pd.DataFrame.from_dict(records, "index")
    return times.assign(Growth=times["Ten times"] / times["Usual"])
