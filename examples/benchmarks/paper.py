"""Reproduce Tables II and III and Figure 6 of Bahaadini et al.

    python examples/benchmarks/paper.py [--training-set trainingsetv1d1.h5] [--figure nmi.png]

Without a training set (the HDF5 file, or a directory of plots), the glitches are simulated.
By default it fits 38 convolutional networks, so use a GPU and --jobs, or reduce the options.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import peers
from joblib import Parallel, delayed
from protocol import kmeans_nmi, means, show
from tasks import cache, paper_split

from skdimred import SiameseAETransformer, SiameseTransformer, SiameseVATTransformer
from skdimred.datasets import load_gravity_spy, make_glitches
from skdimred.metrics import pair_accuracy, pair_threshold
from skdimred.model_selection import hide_labels

TABLE_II = {0.1: 49.07, 1: 49.07, 30: 79.12, 50: 79.49, 85: 82.62}
TABLE_III = {"raw": 0.43, "PCA": 0.43, "DIRECT": 0.53, "AE": 0.55, "VAT": 0.61}
MODELS = {
    "DIRECT": (SiameseTransformer, {}),
    "AE, paper's objective": (SiameseAETransformer, {"objective": "paper"}),
    "VAT, paper's objective": (SiameseVATTransformer, {"objective": "paper"}),
    "VAT, defaults": (SiameseVATTransformer, {}),
}
SETTINGS = ("in the pool", "never seen")


def evaluate_model(split, name, setting, percent, options):
    """Label ``percent`` of the known classes' rows; score the hidden classes."""
    y = hide_labels(split.y, share=1 - percent / 100, random_state=options.seed)
    rows = slice(None) if setting == "in the pool" else ~split.hidden
    record = {"setting": setting, "model": name, "percent": percent}
    cls, parameters = MODELS[name]
    model = cls(
        encoder="convolutional",
        max_epochs=options.epochs or "auto",
        random_state=options.seed,
        **parameters,
    )
    try:
        Z = model.fit(split.X[rows], y[rows]).transform(split.X)
        threshold = pair_threshold(Z, y)
    except ValueError as error:  # too few labels for a pair
        print(f"{name} at {percent}%: {error}")
        return record | {"NMI": np.nan, "accuracy": np.nan}
    hidden, truth = Z[split.hidden], split.truth[split.hidden]
    return record | {
        "NMI": kmeans_nmi(hidden, truth),
        "accuracy": 100 * pair_accuracy(hidden, truth, threshold),
    }


def plot_curves(curves, source, path):
    settings = curves.index.unique("setting")
    size = 1 + 4.5 * len(settings), 3.6
    figure, (axes,) = plt.subplots(
        1, len(settings), sharey=True, squeeze=False, figsize=size, layout="constrained"
    )
    for ax, setting in zip(axes, settings, strict=True):
        curves.loc[setting].rename_axis(None).T.plot(
            ax=ax, marker="o", logx=True, legend=ax is axes[0]
        )
        ax.set(title=f"Hidden classes {setting}", xlabel="Known classes' rows labelled (%)")
    axes[0].set(ylabel="NMI on the hidden classes", ylim=(0, 1))
    figure.suptitle(f"Figure 6, on {source}")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--training-set")
    parser.add_argument("--figure", default="nmi-by-fraction-labelled.png")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="number of processes")
    parser.add_argument("--size", type=int, default=7932, help="number of simulated glitches")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--percents", type=float, nargs="+", default=[*TABLE_II, 100])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    options = parser.parse_args()
    if options.training_set:
        glitches = load_gravity_spy(options.training_set)
        labelled = np.not_equal(glitches.target, None)
        split = paper_split(glitches.data[labelled], glitches.target[labelled])
        source = "real glitches"
    else:
        glitches = cache(make_glitches)(options.size, random_state=options.seed)
        split, source = paper_split(glitches.data, glitches.target), "simulated glitches"
    print(f"Our figures are on {len(split.X):,} {source}; the paper's are on its 7,932 real ones.")

    records = Parallel(options.jobs)(
        delayed(evaluate_model)(split, name, setting, percent, options)
        for setting in options.settings
        for name in options.models
        for percent in ([100] if "AE" in name else sorted({*options.percents, 100}))
    )
    curves = means(records, "NMI", ["setting", "model"], "percent").sort_index(axis=1)

    table = curves[100].unstack("setting")
    for name, embed in {"PCA": peers.pca, "raw": peers.raw}.items():
        table.loc[name] = kmeans_nmi(embed(split.X[split.hidden]), split.truth[split.hidden])
    table = table.loc[["raw", "PCA", *options.models]]
    table["the paper"] = [
        TABLE_III.get(name.removesuffix(", paper's objective")) for name in table.index
    ]
    show("Table III: NMI on the hidden classes", table)

    vat = [record for record in records if "VAT" in record["model"]]
    table = means(vat, "accuracy", ["model", "setting"], "percent")
    table.index = table.index.map("; ".join)
    table.loc["the paper"] = pd.Series(TABLE_II)
    show("Table II: same-or-different accuracy (%), by the percentage labelled", table, digits=1)
    plot_curves(
        curves.drop(index=[name for name in options.models if "AE" in name], level=1),
        source,
        options.figure,
    )


if __name__ == "__main__":
    main()
