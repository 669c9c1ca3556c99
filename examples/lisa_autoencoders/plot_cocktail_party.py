"""
The cocktail-party problem
==========================

LISA observes every source at once, in two channels. Independent component analysis (ICA) can undo a
linear mixture of as many sources as there are channels. An autoencoder that is trained on mixtures
and their black holes has no such limit.
"""

import matplotlib.pyplot as plt
import numpy as np
from signals import HOURS, N_SIGNALS, SETTINGS, make_mergers
from sklearn.decomposition import FastICA

from skdimred import DenoisingAutoencoder
from skdimred.datasets import make_lisa_signals

rng = np.random.default_rng(0)
mergers = make_mergers(N_SIGNALS + 1, snr=(40, 100))
tones = make_lisa_signals(N_SIGNALS + 1, source="galactic_segment", snr=(20, 40), random_state=1)[0]
foregrounds = sum(tones[rng.permutation(len(tones))] for _ in range(20))
mixtures = rng.normal(mergers + foregrounds)

model = DenoisingAutoencoder(**SETTINGS).fit(mixtures[1:], mergers[1:])


def separate_by_ica(mixture, source):
    """Return the independent component that best matches ``source``, at its fitted amplitude."""
    components = FastICA(2, random_state=0).fit_transform(mixture.T).T
    amplitudes = components @ source / np.sum(components**2, axis=1)
    best = np.abs(amplitudes).argmax()
    return amplitudes[best] * components[best]


# %%
# On the left, the textbook case: two sources, two channels and no noise. On the right, LISA's:
# a merger that was not trained on, twenty Galactic binaries and the instrument's noise.

merger = mergers[0, 0]
textbook = np.array([[1, 3], [0.4, -4]]) @ [merger, tones[0, 0]]
panels = {
    (0, 0): ("Two sources in two channels", textbook[0]),
    (1, 0): ("ICA", separate_by_ica(textbook, merger)),
    (0, 1): ("21 sources and noise in two channels", mixtures[0, 0]),
    (1, 1): ("ICA", separate_by_ica(mixtures[0], merger)),
    (2, 1): ("Autoencoder", model.predict(mixtures[:1])[0, 0]),
    (2, 0): ("The merger alone", merger),
}
figure, axes = plt.subplots(3, 2, figsize=(11, 6.5), sharex=True, sharey=True, layout="constrained")
for index, (title, series) in panels.items():
    if index[0] and series is not merger:
        mismatch = 1 - series @ merger / np.linalg.norm(series) / np.linalg.norm(merger)
        title += f": mismatch {mismatch:.3f}"
        axes[index].plot(HOURS, merger, color="0.8", linewidth=3)
    axes[index].plot(HOURS, series, linewidth=0.9)
    axes[index].set(title=title, xlim=(5, HOURS[-1]))
figure.supxlabel("hours")
figure.supylabel("whitened TDI A")
plt.show()
