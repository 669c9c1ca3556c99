"""
A black-hole binary, from waveforms to a posterior
==================================================

Six parameters of a massive black-hole binary are inferred from four hours of LISA's two channels.
The sky position, the orientation and the second spin are taken as known. It takes about five
minutes on two cores.
"""

import matplotlib.pyplot as plt
import pandas as pd
from binaries import BLACK_HOLES, QUICK, check_calibration, compare_with_emcee

from skdimred import FlowPosterior, WaveformSVD

print(pd.DataFrame(BLACK_HOLES.prior, index=["uniform from", "to"]).T)

# %%
# Clean waveforms, and a basis in which every one has a mismatch below 1e-5.

clean, theta = BLACK_HOLES.simulate(600 if QUICK else 60_000, noise=False, seed=0)
svd = WaveformSVD(mismatch=1e-5).fit(clean)
print(f"{clean[0].size} values become {svd.n_components_} coefficients")

# %%
# The signals are whitened, so the noise that the flow adds in each batch has unit variance.

flow = FlowPosterior(
    bounds=BLACK_HOLES.bounds,
    periodic=["phase"],
    embedding=svd,
    noise=1.0,
    max_epochs=10 if QUICK else "auto",
    random_state=0,
).fit(clean, theta)
print(f"trained in {flow.history_['dur'].sum():.0f} s")

# %%
# One observation, against emcee on the exact likelihood. Importance weights remove the flow's
# remaining error, and their effective sample size measures it.

truth = [6.3, 0.6, 0.3, 20, 5.3, 3]
compare_with_emcee(BLACK_HOLES, flow, truth, n_steps=20 if QUICK else 3000)

# %%
# Calibration over 500 injections from the prior.

check_calibration(BLACK_HOLES, flow)
plt.show()
