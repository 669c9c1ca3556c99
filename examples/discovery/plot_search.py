"""
Search by example
=================

Given one glitch, find the most similar ones. The three query classes have no labels, and each query
is the first glitch of its class.
"""

import os

import matplotlib.pyplot as plt
import numpy as np

from skdimred import SiameseAETransformer, SimilarityIndex
from skdimred.datasets import make_glitches
from skdimred.model_selection import hide_labels
from skdimred.plot import plot_gallery

QUICK = "SKDIMRED_QUICK" in os.environ
hidden = ["Chirp", "Paired_Doves", "Whistle"]

glitches = make_glitches(220 if QUICK else 880, balanced=True, random_state=0)
y = hide_labels(glitches.target, classes=hidden, share=0.5, random_state=0)
embedder = SiameseAETransformer(encoder="spectrogram", random_state=0).fit(glitches.data, y)
index = SimilarityIndex(embedder).fit(glitches.data)

# %%
# Each row starts with the query, in its 1 s view. Each caption is the glitch's true class.

figure, axes = plt.subplots(len(hidden), figsize=(10, 5), layout="constrained")
for name, ax in zip(hidden, axes, strict=True):
    query = np.argmax(glitches.target == name)
    nearest = index.query_id(query, 7)["id"].astype(int)
    plot_gallery(glitches.data[:, 1:2], [query, *nearest], ids=glitches.target, n_columns=8, ax=ax)
    ax.set_title(f"A {name}, and its seven nearest neighbours", loc="left")
plt.show()
