"""
A Galactic binary over a year
=============================

Six parameters of a white-dwarf binary near AM CVn's frequency and position are inferred from 64
complex frequency bins in each channel. The frequency's drift and the polarisation are taken as
known. It takes about four minutes on two cores.
"""

import matplotlib.pyplot as plt
import pandas as pd
from binaries import QUICK, WHITE_DWARFS, check_calibration, compare_with_emcee

from skdimred import FlowPosterior, WaveformSVD

print(pd.DataFrame(WHITE_DWARFS.prior, index=["uniform from", "to"]).T.to_string(float_format=str))

# %%
# The flow fits the SVD itself. It accepts complex values, and a frequency whose prior width is
# 1e-5 of its value, without preprocessing.

clean, theta = WHITE_DWARFS.simulate(600 if QUICK else 50_000, noise=False, seed=0)
flow = FlowPosterior(
    bounds=WHITE_DWARFS.bounds,
    periodic=["phase"],
    embedding=WaveformSVD(),
    noise=1.0,
    max_epochs=10 if QUICK else "auto",
    random_state=0,
).fit(clean, theta)
print(f"{flow.embedding_.n_components_} components; trained in {flow.history_['dur'].sum():.0f} s")

# %%
# One observation, against emcee on the exact likelihood.

truth = [1.944e-3, -22.0, 0.5, 2.97, 0.61, 3]
compare_with_emcee(WHITE_DWARFS, flow, truth, n_steps=20 if QUICK else 3000)

# %%
# Calibration over 500 injections from the prior.

check_calibration(WHITE_DWARFS, flow)
plt.show()
