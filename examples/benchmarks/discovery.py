"""Find new classes in a mixed pool, without being told how many: ours beside UMAP + HDBSCAN.

    python examples/benchmarks/discovery.py [--tasks digits o3 ...] [--no-peers]

Half the classes are known, and 10% or 50% of their rows are labelled. Each condition has five
seeds, which are spread over the task's splits.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
import peers
from protocol import show
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.pipeline import make_pipeline
from tasks import TASKS, Split, available, first_rows

from skdimred import ClassDiscovery, SiameseVATTransformer
from skdimred.metrics import nmi_score
from skdimred.model_selection import hide_labels

LABELLED_FRACTIONS = 0.1, 0.5
#: The split of each seed. Seeds of one split share their labels, so that they can be compared.
SPLIT_OF_SEED = 0, 0, 1, 1, 2
WRONG_FRACTION = 0.02
N_NOISE_COLUMNS = 100


def draw_labels(split, fraction, seed):
    classes = np.unique(split.truth, return_inverse=True)[1]
    return hide_labels(np.where(split.hidden, -1, classes), share=1 - fraction, random_state=seed)


def find_clusters(X, y, seed):
    """Return each row's cluster, and the same with -1 wherever the cluster is not new."""
    steps = SiameseVATTransformer(random_state=seed), ClassDiscovery(random_state=seed)
    discovery = make_pipeline(*steps).fit(X, y)[-1]
    is_new = np.append(discovery.is_new_, False)[discovery.labels_]
    return discovery.labels_, np.where(is_new, discovery.labels_, -1)


def find_peer_clusters(X, y, truth):
    """HDBSCAN gets the best of four cluster sizes. Its clusters without a label are new."""
    embedding = peers.pca_umap(X, 0)
    clusters = max(
        (HDBSCAN(size, copy=True).fit_predict(embedding) for size in (5, 15, 30, 60)),
        key=lambda clusters: normalized_mutual_info_score(truth, clusters),
    )
    return clusters, np.where(np.isin(clusters, clusters[y >= 0]), -1, clusters)


def score_clusters(split, y, clusters, new_clusters):
    """A class is found if one new cluster holds most of it, and it fills most of that cluster."""
    table = pd.crosstab(split.truth, new_clusters)
    is_match = (2 * table).gt(table.sum(axis=1), axis=0) & (2 * table > table.sum())
    hidden_classes, is_new = np.unique(split.truth[split.hidden]), new_clusters >= 0
    return {
        "NMI": nmi_score(split.truth[y < 0], clusters[y < 0]),
        "found": is_match.drop(columns=-1, errors="ignore").loc[hidden_classes].any(axis=1).mean(),
        "count": len(set(new_clusters[is_new])) / len(hidden_classes),
        "recall": is_new[split.hidden].mean(),
        "false": np.sum(is_new & ~split.hidden) / max(1, is_new.sum()),
    }


def iter_null_inputs(split, fraction, seed):
    """Yield the known classes alone: as they are, and with wrong labels and noise columns."""
    X, y = split.X[~split.hidden], draw_labels(split, fraction, seed)[~split.hidden]
    yield "alarm", X, y
    rng = np.random.default_rng(seed)
    is_wrong = (y >= 0) & (rng.random(len(y)) < WRONG_FRACTION)
    if X.ndim == 2:
        X = np.c_[X, rng.normal(size=(len(X), N_NOISE_COLUMNS))]
    yield "noisy alarm", X, np.where(is_wrong, rng.choice(y[y >= 0], len(y)), y)


def measure_task(splits, fraction, with_peers):
    """Yield one record for each seed of ours, and one for the peer."""
    previous = {}
    for seed, index in enumerate(SPLIT_OF_SEED):
        split, y = splits[index], draw_labels(splits[index], fraction, index)
        clusters, new_clusters = find_clusters(split.X, y, seed)
        record = {"method": "ours"} | score_clusters(split, y, clusters, new_clusters)
        if (other := previous.setdefault(index, new_clusters)) is not new_clusters:
            rows = (other >= 0) | (new_clusters >= 0)
            record["ARI"] = adjusted_rand_score(other[rows], new_clusters[rows])
        record["largest alarm"] = 0
        for name, X, labels in iter_null_inputs(split, fraction, seed):
            is_new = find_clusters(X, labels, seed)[1][labels < 0] >= 0
            record[name] = float(is_new.any())
            record["largest alarm"] = max(record["largest alarm"], is_new.mean())
        yield record
    if with_peers:
        split, y = splits[0], draw_labels(splits[0], fraction, 0)
        scores = score_clusters(split, y, *find_peer_clusters(split.X, y, split.truth))
        known = ~split.hidden
        new_clusters = find_peer_clusters(split.X[known], y[known], split.truth[known])[1]
        yield {"method": "UMAP + HDBSCAN", "alarm": float(new_clusters.max() >= 0)} | scores


def make_o3_splits(split, n_rare_rows):
    """Use the three O3 classes alone, each known in turn. The next one may be cut to be rare."""
    X, truth = split.X[split.hidden], split.truth[split.hidden]
    classes = np.unique(truth)
    for known, rare in zip(classes, np.roll(classes, 1), strict=True):
        rows = (truth != rare) | first_rows(truth, n_rare_rows)
        yield Split(X[rows], truth[rows], truth[rows] != known)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    suite = [name for name in TASKS if "zoo" not in name]
    parser.add_argument("--tasks", nargs="+", choices=suite, default=suite[:-1])
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="ours alone")
    options = parser.parse_args()
    records = []
    for (task, splits), fraction in product(available(options.tasks), LABELLED_FRACTIONS):
        if task.startswith("o3"):
            splits = list(make_o3_splits(TASKS["o3"]()[0], 12 if task == "o3-rare" else np.inf))
        for record in measure_task(splits * 3, fraction, options.peers):
            records.append({"task": task, "labelled": fraction} | record)
    table = pd.DataFrame(records)
    summary = dict.fromkeys(table.columns[3:], "mean") | {"largest alarm": "max"}
    for keys in ["method", "labelled", "task"], ["method", "labelled"]:
        show(", ".join(keys), table.groupby(keys).agg(summary).reset_index(), digits=2)


if __name__ == "__main__":
    main()
