"""Cluster classes that were never labelled: ours beside the peers, with times.

python examples/benchmarks/clustering.py [--tasks digits o3 ...] [--seeds 3] [--dino | --no-peers]
"""

import argparse
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import peers
from protocol import embed_hidden, means, score, show, timed
from tasks import TASKS, available

from skdimred import SiameseAETransformer, SiameseTransformer, SiameseVATTransformer

SERIES_TASKS = "fsdd", "faces_ucr", "uwave"


def iter_methods(task, split, options):
    """Yield each method's name, its number of seeds, and a function from seed to embedding."""

    def wrap_peer(embed):
        return lambda seed: embed(split.X[split.hidden], seed)

    def wrap_model(cls, **parameters):
        return lambda seed: embed_hidden(cls(random_state=seed, **parameters), split)

    if options.peers:
        yield "raw", 1, wrap_peer(peers.raw)
        yield "UMAP", options.peer_seeds, wrap_peer(peers.pca_umap)
        if not split.hidden.all():
            yield "NCA", options.peer_seeds, partial(peers.nca_umap, split)
        if task in SERIES_TASKS and find_spec("aeon"):
            yield "MiniRocket", options.peer_seeds, wrap_peer(peers.minirocket_umap)
    if options.dino and split.X.ndim == 4 and task != "zoo+simulated":
        yield "DINOv2", 1, wrap_peer(peers.dino)
        yield "DINOv2 + UMAP", options.peer_seeds, wrap_peer(peers.dino_umap)
    if options.ours:
        if not split.hidden.all():
            yield "DIRECT", 1, wrap_model(SiameseTransformer)
        yield "AE", 1, wrap_model(SiameseAETransformer)
        yield "VAT", options.seeds, wrap_model(SiameseVATTransformer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-seeds", type=int, default=1)
    parser.add_argument("--only-peers", dest="ours", action="store_false")
    parser.add_argument("--dino", action="store_true", help="an hour more on the first run")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="ours alone")
    options = parser.parse_args()

    if options.peers:
        peers.compile_umap()
    SiameseVATTransformer(max_epochs=1).fit(np.eye(9))

    records = []
    for task, splits in available(options.tasks):
        for split in splits:
            for method, n_seeds, embed in iter_methods(task, split, options):
                for seed in range(n_seeds):
                    embedding, seconds = timed(embed, seed)
                    if "DINO" in method:
                        rows = split.X[split.hidden]
                        seconds += len(rows) * rows.shape[1] * peers.dino_seconds_an_image()
                    quality = score(task, embedding, split.truth[split.hidden])
                    records.append((task, method, seed, quality, seconds))

    records = pd.DataFrame(records, columns=["task", "method", "seed", "score", "seconds"])
    show("Mean score", means(records, "score", "task", "method"))
    show("Seconds to fit and embed", means(records, "seconds", "task", "method"), digits=1)


if __name__ == "__main__":
    main()
