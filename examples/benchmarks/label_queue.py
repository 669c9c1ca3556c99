"""Compare the labelling queue of ``skdimred review`` with a random choice of samples.

    python examples/benchmarks/label_queue.py [--tasks digits omicron ...]

Half the classes are known, and half of their rows are labelled. The embedding is trained once. In
the "rare" pools, the hidden classes keep from all down to a twentieth of their rows.
"""

import argparse

import numpy as np
import pandas as pd
from protocol import ours, show
from tasks import TASKS, available, cache, first_rows

from skdimred import ClassDiscovery, SiameseVATTransformer
from skdimred.review._queue import LabelQueue

BUDGET = 20
N_RANDOM_ORDERS = 200
N_RANDOM_REFITS = 2
MAX_ROWS = 3000
MIN_CLASS_SIZE = 5


@cache
def embed_samples(task, X, y):
    return ours(SiameseVATTransformer, task, 0).fit_transform(X, y)


def select_pool(split, is_rare, rng):
    rows = rng.permutation(len(split.truth))[:MAX_ROWS]
    truth, hidden_classes = split.truth[rows], rng.permutation(np.unique(split.truth[split.hidden]))
    fractions = np.geomspace(1, 0.05 if is_rare else 1, len(hidden_classes))
    is_kept = ~split.hidden[rows]
    for name, fraction in zip(hidden_classes, fractions, strict=True):
        count = max(MIN_CLASS_SIZE, round(fraction * np.sum(truth == name)))
        is_kept |= (truth == name) & first_rows(truth, count)
    return rows[is_kept]


def count_labels_needed(order, truth, hidden_classes):
    """Return the length of the shortest prefix of ``order`` that has every hidden class."""
    positions = [np.flatnonzero(truth[order] == name) for name in hidden_classes]
    return max(indices[0] + 1 if len(indices) else np.inf for indices in positions)


def count_found_classes(embedding, y, order, truth, hidden_classes):
    """Label ``order``, refit, and count the classes that are over half of their named cluster."""
    y = y.copy()
    y[order] = truth[order]
    discovery = ClassDiscovery().fit(embedding, y)
    names = np.append(discovery.known_class_, None)
    predicted = names[discovery.labels_]
    return sum(
        2 * np.sum((predicted == name) & (truth == name))
        > max(np.sum(predicted == name), np.sum(truth == name))
        for name in hidden_classes
    )


def measure_split(task, split, is_rare):
    rng = np.random.default_rng(0)
    rows = select_pool(split, is_rare, rng)
    truth, is_hidden = split.truth[rows].astype(str).astype(object), split.hidden[rows]
    is_labelled = ~is_hidden & (rng.random(len(rows)) < 0.5)
    y, hidden_classes = np.where(is_labelled, truth, None), np.unique(truth[is_hidden])
    embedding = embed_samples(task, split.X[rows], y)
    queue = LabelQueue.from_discovery(ClassDiscovery().fit(embedding, y), embedding)
    queued = queue.select_rows(is_labelled, len(rows))
    shuffled = [rng.permutation(np.flatnonzero(~is_labelled)) for _ in range(N_RANDOM_ORDERS)]

    def average_needed(orders):
        return np.median([count_labels_needed(order, truth, hidden_classes) for order in orders])

    def average_found(orders, budget):
        return np.mean(
            [
                count_found_classes(embedding, y, order[:budget], truth, hidden_classes)
                for order in orders[:N_RANDOM_REFITS]
            ]
        )

    return {
        "hidden classes": len(hidden_classes),
        "labels, queue": average_needed([queued]),
        "labels, random": average_needed(shuffled),
        f"found, queue {BUDGET}": average_found([queued], BUDGET),
        f"found, random {BUDGET}": average_found(shuffled, BUDGET),
        f"found, random {2 * BUDGET}": average_found(shuffled, 2 * BUDGET),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tasks", nargs="+", choices=TASKS, default=["digits", "omicron", "pendigits"]
    )
    results = {}
    for task, splits in available(parser.parse_args().tasks):
        for is_rare in False, True:
            for number, split in enumerate(splits, start=1):
                results[f"{task}{', rare' * is_rare} {number}"] = measure_split(
                    task, split, is_rare
                )
    title = "Labels until every hidden class has one; classes found after that many labels"
    show(title, pd.DataFrame.from_dict(results, orient="index"), digits=1)


if __name__ == "__main__":
    main()
