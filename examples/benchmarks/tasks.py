"""The clustering tasks: data, and which classes are labelled in each split."""

import gzip
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from joblib import Memory
from sklearn.datasets import load_digits
from sklearn.preprocessing import StandardScaler

from skdimred.datasets import make_glitches

DATA = Path(os.environ.get("SKDIMRED_DATA", Path(__file__).parents[3] / "shared" / "data"))
FASHION = Path(os.environ.get("SKDIMRED_FASHION", "/usr/share/datasets/fashion-mnist"))
CACHE = pooch.os_cache("skdimred") / "benchmarks"
NOT_GLITCH_TYPES = ["No_Glitch", "None_of_the_Above"]

cache = Memory(CACHE, verbose=0).cache


@dataclass
class Split:
    """Rows, their true classes, and which rows' labels are hidden from ``fit``."""

    X: np.ndarray
    truth: np.ndarray
    hidden: np.ndarray

    @property
    def y(self):
        return np.where(self.hidden, None, self.truth)


def three_splits(X, truth):
    """Label the first half of the sorted classes, the second half, and every other one."""
    classes = np.unique(truth)
    half = len(classes) // 2
    labelled = classes[:half], classes[half:], classes[::2]
    return [Split(X, truth, ~np.isin(truth, names)) for names in labelled]


def digits():
    return three_splits(*load_digits(return_X_y=True))


def read_fashion(part):
    def read(name, offset):
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, -1, offset)

    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return images, read(f"{part}-labels-idx1-ubyte.gz", 8)


def fashion():
    images, truth = read_fashion("t10k")
    return three_splits(images[:5000], truth[:5000])


def omicron():
    table = pd.read_csv(DATA / "glitches" / "o1_omicron.csv")
    table = table[~table["label"].isin(NOT_GLITCH_TYPES)]
    features = np.log(table[["peakFreq", "snr", "centralFreq", "duration", "bandwidth"]])
    return three_splits(StandardScaler().fit_transform(features), table["label"].to_numpy(str))


def read_glitches(name):
    with np.load(DATA / "glitches" / f"{name}.npz") as arrays:
        return arrays["X"], arrays["y"]


def o3():
    views, names = read_glitches("four_views")
    known = ~np.isin(names, ["None_of_the_Above", "Koi_Fish", "Scattered_Light", "Crown"])
    pool, pool_names = read_glitches("o3_livingston")
    X, truth = np.concatenate([views[known, 3:], pool]), np.concatenate([names[known], pool_names])
    return [Split(X, truth, np.arange(len(X)) >= known.sum())]


def first_rows(truth, count):
    """Mark the first ``count`` rows of each class."""
    return pd.Series(truth).groupby(truth).cumcount().to_numpy() < count


def o3_rare():
    (whole,) = o3()
    kept = [
        (whole.truth != rare) | first_rows(whole.truth, 12)
        for rare in np.unique(whole.truth[whole.hidden])
    ]
    return [Split(whole.X[rows], whole.truth[rows], whole.hidden[rows]) for rows in kept]


def zoo():
    views, names = read_glitches("four_views")
    rows = first_rows(names, 4) & (names != "None_of_the_Above")
    return [Split(views[rows], names[rows], np.ones(rows.sum(), bool))]


def load_suite_task(name, sample_shape=None):
    with np.load(DATA / "suite" / f"{name}.npz") as arrays:
        X, truth = arrays["X"], arrays["y"]
    return three_splits(X.reshape(len(X), *(sample_shape or X.shape[1:])), truth)


def paper_split(X, truth):
    """Label the first ten of the twenty proper classes, in sorted order, and hide the rest."""
    proper = ~np.isin(truth, NOT_GLITCH_TYPES)
    return three_splits(X[proper], truth[proper].astype(str))[0]


def simulated():
    glitches = cache(make_glitches)(7932, random_state=0)
    return [paper_split(glitches.data, glitches.target)]


def zoo_with_simulated():
    (real,), extra = zoo(), make_glitches(880, balanced=True, random_state=1)
    proper = extra.target != "None_of_the_Above"
    X, truth = np.vstack([real.X, extra.data[proper]]), np.append(real.truth, extra.target[proper])
    return [Split(X, truth.astype(str), np.arange(len(X)) < len(real.X))]


def available(names):
    """Load each task whose data is here, and say which are not."""
    for name in names:
        try:
            splits = TASKS[name]()
        except FileNotFoundError as error:
            print(f"Skipping {name}: {error}")
        else:
            yield name, splits


TASKS = {
    "digits": digits,
    "fashion": fashion,
    "omicron": omicron,
    "o3": o3,
    "o3-rare": o3_rare,
    "zoo": zoo,
    "mnist": partial(load_suite_task, "mnist", (1, 28, 28)),
    "mnist-flat": partial(load_suite_task, "mnist"),
    **{
        name: partial(load_suite_task, name) for name in ("fsdd", "faces_ucr", "uwave", "pendigits")
    },
    "zoo+simulated": zoo_with_simulated,
    "simulated": simulated,
}
GLITCH_TASKS = ("o3", "o3-rare", "zoo", "zoo+simulated", "simulated")
