"""Draw the README's picture: the real glitches of the task ``o3``, before and after embedding.

python examples/benchmarks/o3_map.py [--out docs/o3-map.png]
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from protocol import kmeans_nmi, ours
from sklearn.manifold import TSNE
from tasks import o3

from skdimred import SiameseVATTransformer

COLOURS = "#d1495b", "#1f77d0", "#e08a00"


def draw(ax, title, points, split):
    hidden, truth = split.hidden, split.truth
    flat = TSNE(random_state=0).fit_transform(points)
    known = f"{len(set(truth[~hidden]))} labelled classes ({np.sum(~hidden)})"
    ax.scatter(*flat[~hidden].T, s=9, color="#a9b0bd", linewidths=0, label=known)
    for name, colour in zip(np.unique(truth[hidden]), COLOURS, strict=True):
        rows = truth == name
        label = f"{name}, no labels ({rows.sum()})"
        ax.scatter(*flat[rows].T, s=9, color=colour, linewidths=0, label=label)
    score = kmeans_nmi(points[hidden], truth[hidden])
    ax.set(title=f"{title}: NMI {score:.2f}", xticks=[], yticks=[])
    ax.spines[:].set_color("#c9ced8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="o3-map.png")
    path = parser.parse_args().out

    (split,) = o3()
    embedding = ours(SiameseVATTransformer, "o3", seed=0).fit_transform(split.X, split.y)
    figure, (left, right) = plt.subplots(1, 2, figsize=(9.5, 4.2), layout="constrained")
    draw(left, "Raw pixels", split.X.reshape(len(split.X), -1).astype(np.float32), split)
    draw(right, "SiameseVATTransformer", embedding, split)
    figure.legend(
        handles=right.collections,
        loc="outside lower center",
        ncols=4,
        fontsize="small",
        markerscale=2,
        handletextpad=0,
        frameon=False,
    )
    figure.savefig(path, dpi=130)
