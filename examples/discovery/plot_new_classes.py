"""
Finding classes that have no labels
===================================

Eight classes of simulated glitch: half the members of four are labelled, and the other four have
no labels at all. The number of classes is estimated. The classes are equally common, which
makes this easier than real data.
"""

import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skdimred import ClassDiscovery, SiameseVATTransformer
from skdimred.datasets import make_glitches
from skdimred.model_selection import hide_labels
from skdimred.plot import plot_gallery, plot_map

QUICK = "SKDIMRED_QUICK" in os.environ
known = ["Blip", "Koi_Fish", "Low_Frequency_Burst", "Power_Line"]
hidden = ["Helix", "Scattered_Light", "Scratchy", "Whistle"]

n_samples = 240 if QUICK else 800
glitches = make_glitches(n_samples, classes=known + hidden, balanced=True, random_state=0)
y = hide_labels(glitches.target, classes=hidden, share=0.5, random_state=0)

# %%
# Embed all the glitches, labelled or not, and cluster them. New clusters have vivid colours,
# and the legend gives their evidence.

Z = SiameseVATTransformer(encoder="spectrogram", random_state=0).fit_transform(glitches.data, y)
discovery = ClassDiscovery(random_state=0).fit(Z, y)
plot_map(discovery, Z)

# %%
# The three most typical members of each new cluster, in their four views.

new = np.flatnonzero(discovery.is_new_)
figure = plt.figure(figsize=(11, 1.15 * len(new)), layout="constrained")
for cluster, ax in zip(new, figure.subplots(len(new), squeeze=False).flat, strict=True):
    plot_gallery(glitches.data, discovery.exemplars_[cluster][:3], n_columns=3, ax=ax)
    ax.set_title(f"Cluster {cluster}: {discovery.cluster_sizes_[cluster]} glitches", loc="left")

# %%
# Compare with the true classes. Counts outside a class's main column are errors.

names = [
    name if status == "known" else f"{status} {number}"
    for number, (status, name) in enumerate(
        zip(discovery.status_, discovery.known_class_, strict=True)
    )
]
predicted = pd.Series(discovery.labels_, name="predicted").map(dict(enumerate(names)))
print(pd.crosstab(pd.Series(glitches.target, name="truth"), predicted.fillna("stray")).to_string())
plt.show()
