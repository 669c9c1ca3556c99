"""
Filling gaps
============

Mark what is missing with NaN, and ``impute`` fills it with the signal that it expects. A
variational autoencoder can also draw several imputations, which show its uncertainty.
"""

import matplotlib.pyplot as plt
import numpy as np
from signals import HOURS, N_SIGNALS, SETTINGS, make_mergers

from skdimred import VariationalAutoencoder

model = VariationalAutoencoder(noise=1.0, **SETTINGS).fit(make_mergers(N_SIGNALS, snr=(50, 150)))

merger = make_mergers(1, seed=1, snr=100)[0]
gaps = {
    "In the inspiral": (6.0, 6.85),
    "Just before the peak": (6.9, 7.3),
    "At the peak": (7.3, 7.6),
}
observed = np.random.default_rng(0).normal(merger, size=(len(gaps), *merger.shape))
for row, (start, end) in zip(observed, gaps.values(), strict=True):
    row[:, (start < HOURS) & (end > HOURS)] = np.nan

expected, draws = model.impute(observed), model.impute(observed, n_draws=100)

figure, axes = plt.subplots(len(gaps), sharex=True, figsize=(9, 7), layout="constrained")
for ax, title, row, mean, drawn in zip(axes, gaps, observed, expected, draws, strict=True):
    gap = np.isnan(row[0])
    ax.plot(HOURS, row[0], ".", color="0.6", markersize=4, label="observed")
    ax.plot(HOURS, merger[0], color="k", linewidth=1, label="true signal")
    ax.plot(HOURS[gap], mean[0, gap], color="C1", label="filled")
    band = np.quantile(drawn[:, 0, gap], [0.05, 0.95], axis=0)
    ax.fill_between(HOURS[gap], *band, color="C1", alpha=0.3, linewidth=0, label="90% of draws")
    ax.set(title=title, xlim=(5.8, 7.8))
axes[0].legend(ncols=4, loc="upper left")
figure.supxlabel("hours")
figure.supylabel("whitened TDI A")
plt.show()
