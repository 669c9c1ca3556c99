"""Measure the glitch simulator's speed, clustering difficulty and similarity to real glitches."""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import cholesky
from sklearn.cluster import KMeans
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import KNeighborsClassifier

from skdimred.datasets import make_glitches

EXCLUDED_CLASSES = ["No_Glitch", "None_of_the_Above"]


def flatten_pixels(X: np.ndarray) -> np.ndarray:
    return X.reshape(len(X), -1).astype(np.float32)


def pool_block_maxima(X: np.ndarray) -> np.ndarray:
    """Return the brightest pixel in each block of 5 x 10."""
    return flatten_pixels(
        X.reshape(len(X), 4, 28, 5, 170).max(axis=3).reshape(len(X), -1, 10).max(axis=2)
    )


def compute_kmeans_nmi(X: np.ndarray, y: np.ndarray) -> float:
    """NMI of k-means on raw pixels, run on n coordinates that keep every distance."""
    rows = flatten_pixels(X)
    rows -= rows.mean(axis=0)
    gram = (rows @ rows.T).astype(np.float64)
    gram.flat[:: len(gram) + 1] *= 1.0001  # centring leaves it just short of full rank
    points = cholesky(gram, lower=True).astype(np.float32)
    clusters = KMeans(len(set(y)), n_init=10, random_state=0).fit_predict(points)
    return normalized_mutual_info_score(y, clusters, average_method="geometric")


def report_difficulty(X: np.ndarray, y: np.ndarray) -> None:
    names = sorted(set(y) - set(EXCLUDED_CLASSES))
    splits = {"last ten": names[10:], "first ten": names[:10], "odd indices": names[1::2]}
    print("Raw-pixel k-means on ten simulated classes, NMI (the paper has 0.43 on real ones)")
    for split, classes in splits.items():
        mask = np.isin(y, classes)
        print(f"  {split}: {compute_kmeans_nmi(X[mask], y[mask]):.3f} on {mask.sum()} glitches")


def report_background(X: np.ndarray, y: np.ndarray, real_X: np.ndarray, real_y: np.ndarray) -> None:
    print("Grey level in the outer 60 columns of the 4 s view, mean and sd by band of 35 rows")
    for name in ("Blip", "Whistle"):
        for source, views in ("real", real_X[real_y == name]), ("simulated", X[y == name]):
            bands = np.split(views[:, 3][..., np.r_[:30, -30:0]], 4, axis=1)
            print(f"  {name:8}{source:10}", *(f"{b.mean():6.1f} {b.std():4.1f}" for b in bands))


def report_transfer(X: np.ndarray, y: np.ndarray, real_X: np.ndarray, real_y: np.ndarray) -> None:
    """Classify real glitches from simulated ones, with held-out simulated ones as the control."""
    in_both = np.isin(real_y, y)
    held_out = np.arange(len(y)) % 10 == 0
    tests = {"real": (real_X[in_both], real_y[in_both]), "simulated": (X[held_out], y[held_out])}
    trees = ExtraTreesClassifier(class_weight="balanced", random_state=0, n_jobs=-1)
    classifiers = {
        "nearest": (flatten_pixels, KNeighborsClassifier(1)),
        "trees": (pool_block_maxima, trees),
    }
    is_correct = {}
    for method, (features, classifier) in classifiers.items():
        classifier.fit(features(X[~held_out]), y[~held_out])
        for source, (views, names) in tests.items():
            is_correct[method, source] = pd.Series(
                classifier.predict(features(views)) == names, names
            )
    table = pd.DataFrame(
        {key: matches.groupby(level=0).mean() for key, matches in is_correct.items()}
    )
    table.loc["mean over classes"] = table.mean()
    table.loc["all glitches"] = [matches.mean() for matches in is_correct.values()]
    print(f"Accuracy on {in_both.sum()} real and {held_out.sum()} simulated")
    print(table.round(2).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    directory = os.environ.get("SKDIMRED_DATA")
    parser.add_argument("--data", type=Path, default=directory, required=not directory)
    parser.add_argument("--n-samples", type=int, default=2000, help="the training set has 7932")
    parser.add_argument("--load", nargs=2, metavar=("X.npy", "y.npy"), help="skip the simulation")
    args = parser.parse_args()
    real = np.load(args.data / "glitches" / "four_views.npz")

    if args.load:
        X, y = map(np.load, args.load)
    else:
        make_glitches(20, n_jobs=1)
        start = time.process_time()
        make_glitches(200, n_jobs=1, random_state=0)
        print(f"One core: {(time.process_time() - start) / 200 * 1e3:.1f} ms of CPU per glitch")
        start = time.perf_counter()
        glitches = make_glitches(args.n_samples, random_state=0)
        rate = args.n_samples / (time.perf_counter() - start)
        print(f"{os.cpu_count()} cores: {rate:.0f} glitches per second, with the workers' start-up")
        X, y = glitches.data, glitches.target.astype(str)
    report_difficulty(X, y)
    report_background(X, y, real["X"], real["y"])
    report_transfer(X, y, real["X"], real["y"])


if __name__ == "__main__":
    main()
