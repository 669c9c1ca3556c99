"""
A surrogate waveform
====================

A regression from a binary's parameters to its SVD coefficients replaces the waveform model.
`WaveformSVD` is an ordinary transformer, so scikit-learn does the rest.
"""

import time
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
from binaries import BLACK_HOLES, QUICK, Binary
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from skdimred import WaveformSVD

# Time, distance and phase act on a waveform in closed form, so only the rest need a surrogate.
binary = Binary(
    prior={"log10_chirp_mass": (6.2, 6.4), "mass_ratio": (0.4, 1), "spin1": (-0.8, 0.8)},
    known=BLACK_HOLES.known | {"merger_time": 0, "log10_distance": 5.3, "phase": 0},
    options=BLACK_HOLES.options,
)

# Chebyshev nodes are densest at the edges, where interpolation error is largest.
nodes = (1 - np.cos(np.linspace(0, np.pi, 7 if QUICK else 13))) / 2
theta = np.array(list(product(*(low + (high - low) * nodes for low, high in binary.bounds))))
waveforms = binary.make_signals(theta)

interpolator = make_pipeline(MinMaxScaler(), KernelRidge(kernel="rbf", gamma=10, alpha=1e-10))
surrogate = TransformedTargetRegressor(
    interpolator, transformer=WaveformSVD(mismatch=1e-7), check_inverse=False
).fit(theta, waveforms.reshape(len(theta), -1))

# %%
# Its mismatch and its speed, on binaries that it has not seen.

start = time.perf_counter()
exact, theta = binary.simulate(100 if QUICK else 2000, noise=False, seed=1)
simulation_end = time.perf_counter()
predicted = surrogate.predict(theta.to_numpy()).reshape(exact.shape)
speed_up = (simulation_end - start) / (time.perf_counter() - simulation_end)

norms = np.linalg.norm(exact, axis=(1, 2)) * np.linalg.norm(predicted, axis=(1, 2))
mismatch = 1 - (exact * predicted).sum(axis=(1, 2)) / norms
print(f"{surrogate.transformer_.n_components_} components; {speed_up:.0f} times as fast")
print(f"mismatch: median {np.median(mismatch):.1e}, worst {mismatch.max():.1e}")

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
worst, hours = mismatch.argmax(), (np.arange(512) - 448) * 30 / 3600
left.plot(hours, exact[worst, 0], color="0.7", linewidth=3, label="exact")
left.plot(hours, predicted[worst, 0], linewidth=1, label="surrogate")
left.set(xlim=(-1.5, 0.3), xlabel="hours from merger", ylabel="whitened A", title="The worst case")
left.legend(frameon=False)
right.hist(np.log10(mismatch), bins=40)
right.set(xlabel="log10 of the mismatch", ylabel="binaries", title="All new binaries")
plt.show()
