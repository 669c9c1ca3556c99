"""Time `WaveformSVD` against scipy's full SVD and scikit-learn's TruncatedSVD.

    python examples/benchmarks/svd.py

The waveforms are chirps of random frequency, drift and phase. Every basis has the size that
``mismatch=1e-6`` requires. Its error is the fraction of the training set's energy that it loses.
"""

import time

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from scipy.linalg import svd
from sklearn.decomposition import TruncatedSVD

from skdimred import WaveformSVD

N_WAVEFORMS, LENGTH, MISMATCH, MAX_REPEATS = 4000, 2048, 1e-6, 3


def make_chirps(seed: int) -> NDArray:
    frequency, drift, phase = np.random.default_rng(seed).uniform(size=(3, N_WAVEFORMS, 1))
    t = np.linspace(0, 1, LENGTH)
    return 1e-22 * np.exp(2j * np.pi * (phase + (100 + 40 * frequency) * t + 20 * drift * t**2))


def compare_methods(X: NDArray, unseen: NDArray) -> None:
    fitted = WaveformSVD(mismatch=MISMATCH).fit(X)
    n_components, fraction_exceeding = (
        fitted.n_components_,
        np.mean(fitted.mismatches(unseen) > MISMATCH),
    )
    print(f"{X.shape} {X.dtype}: {n_components} components")
    print(f"  {fraction_exceeding:.2%} of new waveforms exceed the mismatch")
    methods = {
        "WaveformSVD(mismatch)": lambda: WaveformSVD(mismatch=MISMATCH).fit(X).components_,
        "WaveformSVD(n_components)": lambda: WaveformSVD(n_components).fit(X).components_,
        "scipy.linalg.svd": lambda: svd(X, full_matrices=False)[2][:n_components],
    }
    if np.isrealobj(X):  # scikit-learn takes no complex numbers.
        methods["TruncatedSVD"] = lambda: (
            TruncatedSVD(n_components, random_state=0).fit(X).components_
        )
    for name, method in methods.items():
        seconds: list[float] = []
        while len(seconds) < MAX_REPEATS and sum(seconds) < 3:
            time.sleep(0.2)  # Lets the previous library's threads stop busy-waiting.
            start = time.perf_counter()
            basis = method()
            seconds.append(time.perf_counter() - start)
        error = (np.linalg.norm(X - X @ basis.conj().T @ basis) / np.linalg.norm(X)) ** 2
        print(f"  {name:26} {np.median(seconds):6.2f} s, error {error:.4g}")


if __name__ == "__main__":
    print(f"{cpu_count()} cores; mismatch {MISMATCH:g}")
    X, unseen = make_chirps(0), make_chirps(1)
    compare_methods(X.real.copy(), unseen.real)
    compare_methods(X, unseen)
