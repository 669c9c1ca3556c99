"""
Denoising, anomalies and a search
=================================

One autoencoder, trained on clean mergers with a known noise level, denoises new ones. Its
score separates a merger both from noise alone and from a merger that a burst contaminates.
"""

import matplotlib.pyplot as plt
import numpy as np
from signals import HOURS, N_SIGNALS, SETTINGS, make_mergers

from skdimred import DenoisingAutoencoder

training = make_mergers(N_SIGNALS, snr=(20, 100))
model = DenoisingAutoencoder(noise=1.0, gaps=0, **SETTINGS).fit(training)

rng = np.random.default_rng(0)
mergers = make_mergers(N_SIGNALS // 6, seed=1, snr=25)
noise = rng.standard_normal(mergers.shape)
noisy = mergers + noise

figure, axes = plt.subplots(3, sharex=True, figsize=(9, 6), layout="constrained")
for ax, *rows in zip(axes, noisy, mergers, model.predict(noisy[:3]), strict=False):
    ax.plot(HOURS, rows[0][0], color="0.8", linewidth=0.8, label="observed")
    ax.plot(HOURS, rows[1][0], color="k", label="true")
    ax.plot(HOURS, rows[2][0], color="C1", linestyle="--", label="denoised")
axes[0].legend(ncols=3, loc="upper left")
axes[0].set(title="Three mergers of SNR 25", xlim=(6, 8))
figure.supxlabel("hours")
figure.supylabel("whitened TDI A")

# %%
# The scores, with the two thresholds that each give 1% false alarms; and the fraction of weak
# mergers that are detected. The benchmark has a tuned excess-power search, which comes much closer.

delay = HOURS - rng.uniform(0.5, 8, (len(mergers), 1, 1))
bursts = np.exp(-((delay / 0.1) ** 2)) * np.sin(100 * delay + rng.uniform(0, 7, (len(delay), 2, 1)))
bursts *= 14 / np.linalg.norm(bursts, axis=(1, 2), keepdims=True)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for label, X in {"merger": noisy, "noise alone": noise, "merger and burst": noisy + bursts}.items():
    left.hist(model.score_samples(X), np.arange(-60, 20), alpha=0.6, label=label)
left.axvline(model.anomaly_threshold(0.01), color="k", label="anomaly threshold")
left.axvline(model.detection_threshold(0.01), color="k", linestyle=":", label="detection threshold")
left.set(xlabel="score_samples", ylabel="rows")
left.legend()

snrs = np.arange(13)
weak = [noise + snr / 25 * mergers for snr in snrs]
powers = [np.sum(X[..., -256:] ** 2, axis=(1, 2)) for X in weak]
detected = [model.score_samples(X) > model.detection_threshold(0.01) for X in weak]
right.plot(snrs, np.mean(detected, axis=1), label="autoencoder")
right.plot(snrs, np.mean(powers > np.quantile(powers[0], 0.99), 1), label="power in the last 2 h")
right.set(xlabel="SNR", ylabel="fraction detected at 1% false alarms")
right.legend()
plt.show()
