"""
Interpolation in latent space
=============================

Two latent dimensions sort these mergers by mass, and ``interpolate`` follows the line between
two of them. The latent vectors lie along an arc, so a long line crosses a region without signals.
There the decoder gives a blend of the two ends, much as averaging the waveforms does.
"""

import matplotlib.pyplot as plt
import numpy as np
from signals import HOURS, N_SIGNALS, SETTINGS, make_mergers

from skdimred import VariationalAutoencoder

known = {"spin1": 0, "spin2": 0, "merger_time": 0, "phase": 0, "polarisation": 0}
known |= {"cos_inclination": 1, "longitude": 1, "sin_latitude": 0.5}
rng = np.random.default_rng(0)
n = N_SIGNALS // 2
masses = {"log10_chirp_mass": rng.uniform(6, 6.5, n), "mass_ratio": rng.uniform(0.25, 1, n)}
mergers = make_mergers(n, parameters=known | masses, snr=50)
model = VariationalAutoencoder(n_components=2, gaps=0, **SETTINGS).fit(mergers)

ends = {"log10_chirp_mass": [6.05, 6.45], "mass_ratio": 0.6}
light, heavy = make_mergers(2, parameters=known | ends, snr=50)
interpolated = model.interpolate(light, heavy, 7)

figure, (space, latent, direct) = plt.subplots(1, 3, figsize=(13, 4.5), layout="constrained")
points = space.scatter(*model.transform(mergers).T, c=masses["log10_chirp_mass"], s=4)
figure.colorbar(points, label="log10 chirp mass")
space.plot(*np.linspace(*model.transform(np.stack([light, heavy])), 7).T, "ko-")
space.set(title="Training signals in latent space", xlabel="latent 1", ylabel="latent 2")
for ax, title, steps in [
    (latent, "Between the latent vectors", interpolated),
    (direct, "Between the waveforms", np.linspace(light, heavy, 7)),
]:
    ax.plot(HOURS, (steps[:, 0] - 16 * np.arange(7)[:, None]).T, color="C0", linewidth=1)
    ax.set(title=title, xlabel="hours", xlim=(6.4, 7.8), yticks=[])
plt.show()
